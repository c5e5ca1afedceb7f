//! Prints what mending each fault would gain.

use super::title;
use crate::cli::args::search::with_exit_status;
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Align, Format};
use crate::model::collective::Collective;
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::tools::compare::{self, RepairError, Repairs, Runner, State};
use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};

/// A smaller gain, in percent, shows as none.
const LEAST_GAIN: f64 = 0.05;

#[derive(Serialize)]
struct Row {
    fault: String,
    time_us: Option<f64>,
    gain_percent: Option<f64>,
    loss_alone_percent: Option<f64>,
    ranks: usize,
    basis: &'static str,
}

/// By how many percent `after` is longer.
fn change(before: State, after: State) -> Option<f64> {
    Some(100.0 * (after.time?.micros() / before.time?.micros() - 1.0)).filter(|percent| percent.is_finite())
}

fn gain(before: State, after: State) -> Option<f64> {
    change(before, after).map(|percent| 0.0 - percent)
}

pub fn run(topology: &Topology, collective: &Collective, runner: Runner<'_>, format: Format) -> Result<()> {
    let faults = topology.damage();
    ensure!(
        !faults.is_empty(),
        "--each-repair: the fabric has no fault to mend; give some, such as --slow-nic gpu01:3=0.5, or the file that \
         `tacos diagnose -o` wrote"
    );
    let found = with_bar("Mending", |done| compare::each_repair((topology, faults), collective, runner, done));
    let found = found.map_err(|error| match error {
        RepairError::Synth(error) => with_exit_status(error),
        RepairError::Predict(error) => error.into(),
    })?;
    let (basis, whose) = match runner {
        Runner::Library(machine) => {
            ("predicted", format!("as predicted for {}", machine.library_name().unwrap_or("the library")))
        }
        Runner::Synthesized(_) => ("simulated", "synthesized and simulated".to_owned()),
    };
    let rows = found.each.iter().map(|repair| Row {
        fault: repair.fault.to_string(),
        time_us: repair.mended.time.map(Picos::micros),
        gain_percent: gain(found.now, repair.mended),
        loss_alone_percent: change(found.healthy, repair.alone),
        ranks: repair.mended.ranks,
        basis,
    });
    let (rows, size) = (rows.collect::<Vec<_>>(), (!collective.kind.is_custom()).then_some(collective.size));
    match format {
        Format::Table => output::print(|out| {
            let size = size.map(|size| format!("{size} ")).unwrap_or_default();
            table(&found, &format!("{size}{}, {whose}", title(topology, collective)), out)
        }),
        Format::Csv => output::print_csv(&rows),
        Format::Json => output::print_json(&json!({
            "topology": topology.name(),
            "collective": collective.kind.name(),
            "size_bytes": size.map(|size| size.0),
            "ranks": found.now.ranks,
            "time_us": found.now.time.map(Picos::micros),
            "healthy_time_us": found.healthy.time.map(Picos::micros),
            "rows": rows,
        })),
    }
}

fn table(&Repairs { now, healthy, ref each }: &Repairs, heading: &str, out: &mut dyn Write) -> io::Result<()> {
    let time = |state: State| state.time.map_or("cannot run".to_owned(), |time| time.to_string());
    let percent = |percent: Option<f64>| percent.map_or("-".to_owned(), |percent| format!("{percent:.1}%"));
    let (best, name) = (&each[0], output::printable(&each[0].fault.name));
    let gains = |after: State| gain(now, after).map_or(after.time.is_some(), |percent| percent >= LEAST_GAIN);
    let verdict = match (gains(best.mended), gains(healthy)) {
        (true, _) => format!(
            "{name}, for {} in place of {}",
            time(best.mended),
            now.time.map_or("no run".into(), |it| it.to_string())
        ),
        (false, true) => format!("{name}, though no single repair gains: the faults hide each other"),
        (false, false) => "no repair makes this job faster".to_owned(),
    };
    output::field(out, "Mend first", verdict)?;
    output::field(out, "Job", heading)?;
    writeln!(out)?;

    let has_ranks = healthy.ranks != now.ranks;
    let row = |name: String, after: State, alone: Option<State>| {
        let alone = alone.map(|it| if it.time.is_some() { percent(change(healthy, it)) } else { time(it) });
        let cells = [time(after), percent(gain(now, after)), alone.unwrap_or_default()];
        cells.into_iter().chain(has_ranks.then(|| after.ranks.to_string())).chain([name]).collect::<Vec<_>>()
    };
    let rows = each.iter().map(|it| row(output::printable(&it.fault.to_string()), it.mended, Some(it.alone)));
    let rows = [row("nothing".into(), now, None)].into_iter().chain(rows).chain([row("all".into(), healthy, None)]);
    let heading = ["Time", "Gain", "Loss alone"].into_iter().chain(has_ranks.then_some("Ranks")).chain(["Mended"]);
    output::write_table(heading, rows, Align::RightButLast, out)
}
