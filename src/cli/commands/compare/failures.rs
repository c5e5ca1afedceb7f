//! Prints what the loss of each cable costs.

use super::title;
use crate::cli::args::search::with_exit_status;
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Align, Format, print_csv, write_table};
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::model::topology::nodes::Nodes;
use crate::support::units::Picos;
use crate::synth::{Effort, Options};
use crate::tools::compare::{self, Cable, Failure, Failures, Loss, Outcome};
use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::json;
use std::io::{self, Write};

/// With more classes than this, the note says how to try fewer.
const MANY_CLASSES: usize = 16;

/// Ends are numbers, as in the schedule file, so no CSV cell holds a user's text.
#[derive(Serialize)]
struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    cable: Option<String>,
    from: u32,
    to: u32,
    link: u32,
    reverse_link: Option<u32>,
    disconnects: bool,
    time_us: Option<f64>,
    time_change_percent: Option<f64>,
    lower_bound_us: Option<f64>,
    bound_change_percent: Option<f64>,
    class: usize,
}

fn change(before: Picos, after: Picos) -> Option<f64> {
    let percent = if before == after { 0.0 } else { (after.0 as f64 / before.0 as f64 - 1.0) * 100.0 };
    percent.is_finite().then_some(percent)
}

/// Fails the cables `at` some nodes, or else all.
pub fn run(
    topology: &Topology,
    collective: &Collective,
    at: Option<&str>,
    options: &Options,
    format: Format,
) -> anyhow::Result<()> {
    let mut cables = Cable::all(topology);
    if let Some(text) = at {
        let mut nodes = Vec::new();
        Nodes::new(&topology.to_builder()).extend(&mut nodes, text).context("--cables-at")?;
        nodes.sort_unstable();
        let ends = |cable: &Cable| [topology.link(cable.link).from, topology.link(cable.link).to];
        cables.retain(|cable| ends(cable).iter().any(|end| nodes.binary_search(&end.0).is_ok()));
        ensure!(!cables.is_empty(), "--cables-at {text}: no working cable ends there; name other NPUs or switches");
    }
    let job = Job::new(collective, topology)?;
    let classes = with_bar("Sorting cables", |_| compare::classes(topology, &job, &cables));
    let advice =
        if classes.len() > MANY_CLASSES { "; --cables-at tries only those at some NPUs or switches" } else { "" };
    let (all, searches) = (output::count(cables.len(), "cable"), output::count(classes.len(), "search"));
    output::note(format_args!("{all}, {searches}: one for each class of like cables{advice}"));
    if options.effort == Effort::Quick {
        output::note("every time is from a search at quick effort; --effort normal is slower and less noisy");
    }
    let found =
        with_bar("Failing links", |done| compare::each_link_failure(topology, collective, &classes, options, done));
    print(topology, collective, &found.map_err(with_exit_status)?, format)
}

fn print(topology: &Topology, collective: &Collective, found: &Failures, format: Format) -> anyhow::Result<()> {
    let Failures { intact, losses } = found;
    let row = |&Failure { cable, class, loss }: &Failure| {
        let outcome = if let Loss::Survived(outcome) = loss { Some(outcome) } else { None };
        Row {
            cable: (format == Format::Json).then(|| cable.label(topology)),
            from: topology.link(cable.link).from.0,
            to: topology.link(cable.link).to.0,
            link: cable.link.0,
            reverse_link: cable.reverse.map(|id| id.0),
            disconnects: outcome.is_none(),
            time_us: outcome.map(|outcome| outcome.time.micros()),
            time_change_percent: outcome.and_then(|outcome| change(intact.time, outcome.time)),
            lower_bound_us: outcome.map(|outcome| outcome.bound.micros()),
            bound_change_percent: outcome.and_then(|outcome| change(intact.bound, outcome.bound)),
            class,
        }
    };
    let rows: Vec<_> = losses.iter().map(row).collect();
    let size = (!collective.kind.is_custom()).then_some(collective.size);
    match format {
        Format::Table => output::print(|out| {
            let size = size.map(|size| format!("{size} ")).unwrap_or_default();
            writeln!(out, "Simulated time of {size}{} without each cable\n", title(topology, collective))?;
            table(topology, found, out)
        }),
        Format::Csv => print_csv(&rows),
        Format::Json => output::print_json(&json!({
            "topology": topology.name(),
            "npus": topology.npus(),
            "collective": collective.kind.name(),
            "size_bytes": size.map(|size| size.0),
            "time_us": intact.time.micros(),
            "lower_bound_us": intact.bound.micros(),
            "failures": rows,
        })),
    }
}

fn table(topology: &Topology, Failures { intact, losses }: &Failures, out: &mut dyn Write) -> io::Result<()> {
    let percent = |change: Option<f64>| change.map_or("-".into(), |percent| format!("{percent:+.1}%"));
    let name = |cable: Cable| output::printable(&cable.label(topology));
    let mut rows =
        vec![["none", "", &intact.time.to_string(), "", &intact.bound.to_string(), "", ""].map(String::from).to_vec()];
    let mut fatal = Vec::new();
    for &Failure { cable, class, loss } in losses {
        match loss {
            Loss::Disconnected { from, to } => fatal.push((cable, from, to)),
            Loss::Survived(Outcome { time, bound }) => rows.push(vec![
                name(cable),
                topology.link(cable.link).bandwidth.to_string(),
                time.to_string(),
                percent(change(intact.time, time)),
                bound.to_string(),
                percent(change(intact.bound, bound)),
                class.to_string(),
            ]),
        }
    }
    write_table(
        ["Lost cable", "Bandwidth", "Time", "Change", "Lower bound", "Change", "Class"],
        rows,
        Align::Right,
        out,
    )?;
    if fatal.is_empty() {
        return writeln!(out, "\nNo single cable disconnects the job.");
    }
    writeln!(out, "\nThe job cannot run without {}:", output::count(fatal.len(), "cable"))?;
    fatal
        .into_iter()
        .try_for_each(|(cable, from, to)| writeln!(out, "  {}: NPU {from} would not reach NPU {to}", name(cable)))
}
