//! Prints what the loss of each cable costs.

use super::title;
use crate::cli::args::search::with_exit_status;
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Align, Format, field, print_csv, write_line, write_table};
use crate::model::collective::{Collective, Job};
use crate::model::topology::{HostNames, Topology};
use crate::support::units::Picos;
use crate::synth::{Effort, Options};
use crate::tools::compare::{self, Cable, Failure, Failures, Loss, Outcome};
use anyhow::{Context, ensure};
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;
use std::cmp::Reverse;
use std::io::{self, Write};

/// With more classes than this, a note says how to try fewer.
const MANY_CLASSES: usize = 16;

/// Ends are numbers, as in the schedule file, so no CSV cell holds a user's text.
#[derive(Serialize)]
struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    cable: Option<String>,
    /// The cable by its hosts' names.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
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
        let mut nodes = topology.host_names().nodes(text).context("--cables-at")?;
        nodes.sort_unstable();
        let ends = |cable: &Cable| [topology.link(cable.link).from, topology.link(cable.link).to];
        cables.retain(|cable| ends(cable).iter().any(|end| nodes.binary_search(end).is_ok()));
        ensure!(!cables.is_empty(), "--cables-at {text}: no working cable ends there; name other NPUs or switches");
    }
    let job = Job::new(collective, topology)?;
    let classes = with_bar("Sorting cables", |_| compare::classes(topology, &job, &cables));
    if classes.len() > MANY_CLASSES {
        let (all, searches) = (cables.len(), classes.len());
        output::note(format_args!(
            "{all} cables need {searches} searches; --cables-at tries only those at some hosts, NPUs or switches"
        ));
    }
    let found =
        with_bar("Failing links", |done| compare::each_link_failure(topology, collective, &classes, options, done));
    print(topology, collective, (&found.map_err(with_exit_status)?, options.effort), format)
}

fn print(
    topology: &Topology,
    collective: &Collective,
    (found, effort): (&Failures, Effort),
    format: Format,
) -> anyhow::Result<()> {
    let (Failures { intact, losses }, hosts) = (found, topology.host_names());
    let row = |&Failure { cable, class, loss }: &Failure| {
        let outcome = if let Loss::Survived(outcome) = loss { Some(outcome) } else { None };
        Row {
            cable: (format == Format::Json).then(|| cable.label(topology)),
            name: (format == Format::Json).then(|| cable.name(topology, &hosts)),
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
            let effort = if effort == Effort::Quick { ", searched at --effort quick" } else { "" };
            write_verdict(topology, &hosts, found, out)?;
            let job = title(topology, collective);
            write_line(out, format_args!("\nSimulated time of {size}{job} without each cable{effort}"))?;
            table(topology, &hosts, found, out)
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

fn write_verdict(topology: &Topology, hosts: &HostNames<'_>, found: &Failures, out: &mut dyn Write) -> io::Result<()> {
    let (mut fatal, mut survived) = (0, Vec::new());
    for &Failure { cable, loss, .. } in &found.losses {
        match loss {
            Loss::Disconnected { .. } => fatal += 1,
            Loss::Survived(Outcome { time, .. }) => survived.push((cable, time)),
        }
    }
    let (all, classes) = (found.losses.len(), found.losses.iter().map(|it| it.class).unique().count());
    let (all, classes) = (output::count(all, "cable"), output::count(classes, "search"));
    let verdict = if fatal == 0 {
        "no single one disconnects the job".into()
    } else {
        format!("the job cannot run without {fatal} of them")
    };
    field(out, "Cables", format_args!("{all} in {classes}, one for each class; {verdict}"))?;
    let Some((cable, time)) = survived.into_iter().min_by_key(|it| Reverse(it.1)) else { return Ok(()) };
    let cost = change(found.intact.time, time).map(|percent| format!(", {percent:+.1}%")).unwrap_or_default();
    let name = output::printable(&cable.name(topology, hosts));
    field(out, "Costliest loss", format_args!("{name}: {time} in place of {}{cost}", found.intact.time))
}

fn table(
    topology: &Topology,
    hosts: &HostNames<'_>,
    Failures { intact, losses }: &Failures,
    out: &mut dyn Write,
) -> io::Result<()> {
    let percent = |change: Option<f64>| change.map_or("-".into(), |percent| format!("{percent:+.1}%"));
    let name = |cable: Cable| output::printable(&cable.name(topology, hosts));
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
        return Ok(());
    }
    writeln!(out, "\nThe job cannot run without {}:", output::count(fatal.len(), "cable"))?;
    fatal.into_iter().try_for_each(|(cable, from, to)| {
        let [from, to] = [from, to].map(|npu| output::printable(&hosts.noun(npu)));
        write_line(out, format_args!("  {}: {from} would not reach {to}", name(cable)))
    })
}
