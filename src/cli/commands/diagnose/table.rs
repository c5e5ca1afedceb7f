//! A diagnosis as text, and its suspects as CSV.

use super::report::{Report, SuspectRow};
use crate::cli::output::{self, Align, count, printable};
use crate::support::host_list::compress;
use crate::support::units::Bytes;
use anyhow::Result;
use itertools::Itertools;
use std::io::{self, Write};
use std::path::Path;

/// The text lists no more than so many suspects, and runs or tests.
const SUSPECTS: usize = 20;
const LISTED: usize = 5;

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

    let file = |log: &str| Path::new(log).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let unexplained =
        report.unexplained.iter().map(|run| format!("{} {} ({})", compress(&run.hosts), run.outcome, file(run.log)));
    let hosts = |hosts: &[String], why: &str| Vec::from_iter((!hosts.is_empty()).then(|| compress(hosts) + why));
    let alone = report.tests.iter().filter(|test| !test.compared).count();
    let alone = (alone > 0).then(|| format!("{} with no peer", count(alone, "run")));
    // Hosts that are all slow look healthy to each other.
    let is_unpredicted = suspects.is_empty() && report.tests.iter().all(|test| test.predicted_busbw_gb_per_s.is_none());
    let unpredicted =
        is_unpredicted.then(|| "the healthy runs with the prediction; add --server, such as dgx-h100".into());
    let lists = [
        ("Not explained", unexplained.collect_vec()),
        (
            "Not cleared",
            [hosts(&report.hidden_hosts, ", for want of a healthy run"), report.hidden_uplinks.clone()].concat(),
        ),
        ("Not tested", hosts(&report.untested_hosts, "")),
        ("Not compared", alone.into_iter().chain(unpredicted).collect()),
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
    let tests = report.tests.iter().filter(|test| test.compared).collect_vec();
    if tests.is_empty() {
        return Ok(());
    }
    let is_predicted = tests.iter().any(|test| test.predicted_busbw_gb_per_s.is_some());
    let speed = |busbw: Option<f64>| busbw.map_or("-".to_owned(), |busbw| format!("{busbw:.1} GB/s"));
    let rows = tests.iter().map(|it| {
        let counts = [it.hosts, it.ranks, it.runs].map(|count| count.to_string());
        let speeds = [it.healthy_busbw_gb_per_s, it.slowest_busbw_gb_per_s].map(Some).into_iter();
        let speeds = speeds.chain(is_predicted.then_some(it.predicted_busbw_gb_per_s)).map(speed);
        [printable(it.test), Bytes(it.size_bytes).to_string()].into_iter().chain(counts).chain(speeds)
    });
    let heading = ["Test", "Size", "Hosts", "Ranks", "Runs", "Healthy busbw", "Slowest"].into_iter();
    writeln!(out)?;
    output::write_table(heading.chain(is_predicted.then_some("Predicted")), rows, Align::Right, out)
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
