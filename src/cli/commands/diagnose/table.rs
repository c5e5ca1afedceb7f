//! A diagnosis as text, and its suspects as CSV.

use super::report::{Report, SuspectRow};
use crate::cli::output::{self, Align, count, printable};
use crate::support::host_list::compress;
use crate::support::units::Bytes;
use anyhow::Result;
use itertools::Itertools;
use std::io::{self, Write};

/// The text lists no more than so many suspects, and runs or tests.
const SUSPECTS: usize = 20;
const LISTED: usize = 6;

pub fn write(report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    let Report { hosts, logs, runs, suspects, failed, .. } = report;
    output::field(out, "Verdict", printable(&report.verdict))?;
    let failures = if failed.is_empty() { String::new() } else { format!(", {} with a failed run", failed.len()) };
    output::field(
        out,
        "Measured",
        format!("{} on {} in {}{failures}", count(runs, "run"), count(hosts, "host"), count(logs, "log")),
    )?;
    if !suspects.is_empty() {
        writeln!(out)?;
        output::write_table(
            ["Suspect", "Kind", "Loss", "Certain", "Evidence"],
            suspects.iter().take(SUSPECTS).map(row),
            Align::Left,
            out,
        )?;
        more(suspects.len(), SUSPECTS).iter().try_for_each(|more| writeln!(out, "{more}"))?;
    }
    write_tests(report, out)?;

    let unexplained =
        report.unexplained.iter().map(|run| format!("{} {} in {}", run.hosts.join(","), run.outcome, run.log));
    let lists = [
        ("Not explained", unexplained.collect_vec()),
        (
            "Not cleared",
            Vec::from_iter(
                (!report.hidden_hosts.is_empty())
                    .then(|| format!("{}, which never ran without a suspect", compress(&report.hidden_hosts))),
            ),
        ),
        ("Not tested", Vec::from_iter((!report.untested_hosts.is_empty()).then(|| compress(&report.untested_hosts)))),
        ("Not read", report.skipped.to_vec()),
        ("Test next", report.next_tests.iter().map(|test| test.join(",")).collect()),
    ];
    if lists.iter().any(|list| !list.1.is_empty()) {
        writeln!(out)?;
    }
    for (label, lines) in lists {
        let shown = lines.iter().take(LISTED).cloned().chain(more(lines.len(), LISTED));
        shown
            .enumerate()
            .try_for_each(|(at, line)| output::field(out, if at == 0 { label } else { "" }, printable(&line)))?;
    }
    if !report.next_tests.is_empty() {
        output::field(out, "", "Add --plan for a script that runs them.")?;
    }
    Ok(())
}

fn more(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| format!("... and {} more, which --format json lists", all - shown))
}

fn row(suspect: &SuspectRow) -> [String; 5] {
    let SuspectRow { kind, name, slowdown_percent, certain, evidence, rivals, .. } = suspect;
    let rivals = match &rivals[..] {
        [] => String::new(),
        [one] => format!("; or else {one}"),
        several => format!("; or else one of {} others", several.len()),
    };
    let certain = if *certain { "yes" } else { "no" };
    [
        printable(name),
        kind.to_string(),
        format!("{slowdown_percent:.0}%"),
        certain.into(),
        printable(&format!("{evidence}{rivals}")),
    ]
}

fn write_tests(report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    if report.tests.is_empty() {
        return Ok(());
    }
    let is_predicted = report.tests.iter().any(|test| test.predicted_busbw_gb_per_s.is_some());
    let speed = |busbw: Option<f64>| busbw.map_or("-".to_owned(), |busbw| format!("{busbw:.1} GB/s"));
    let rows = report.tests.iter().map(|it| {
        let cells = [printable(it.test), it.hosts.to_string(), it.ranks.to_string(), Bytes(it.size_bytes).to_string()];
        let cells = cells.into_iter().chain([it.runs.to_string(), speed(Some(it.healthy_busbw_gb_per_s))]);
        let noise = it.noise_percent.map_or("no peer".to_owned(), |noise| format!("{noise:.1}%"));
        cells.chain(is_predicted.then(|| speed(it.predicted_busbw_gb_per_s))).chain([noise])
    });
    let heading = ["Test", "Hosts", "Ranks", "Size", "Runs", "Healthy busbw"].into_iter();
    writeln!(out)?;
    output::write_table(heading.chain(is_predicted.then_some("Predicted")).chain(["Noise"]), rows, Align::Right, out)
}

pub fn print_csv(suspects: &[SuspectRow]) -> Result<()> {
    let heading = ["kind", "name", "hosts", "slowdown_percent", "certain", "evidence"].map(String::from);
    let rows = suspects.iter().map(|it| {
        [
            it.kind.into(),
            it.name.clone(),
            it.hosts.join(" "),
            it.slowdown_percent.to_string(),
            it.certain.to_string(),
            it.evidence.clone(),
        ]
    });
    output::print_cells([heading].into_iter().chain(rows).map(Vec::from))
}
