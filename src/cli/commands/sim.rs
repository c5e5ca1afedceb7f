//! `tacos sim`.

use super::xml::{self, XmlArgs};
use crate::cli::args::results::{Listing, ResultArgs};
use crate::cli::args::schedule_arg::{Content, ScheduleArg};
use crate::cli::args::{FaultArgs, Given, ImportArgs, Thresholds};
use crate::cli::output::progress::with_bar;
use crate::cli::output::summary::{Origin, Summary};
use crate::cli::output::{Format, ReportFormat};
use crate::formats::text::Source;
use crate::judge::report::Report;
use crate::judge::sim;
use anyhow::{Context, bail, ensure};
use clap::FromArgMatches;
use std::sync::Arc;

const EXAMPLES: &str = "\
Examples:
  tacos sim schedule.json --npu 3
  tacos sim schedule.json --critical-path
  tacos sim schedule.json --slow-link 0-1=0.5 --max-time 20ms
  tacos sim schedule.json --topology faster.toml -o retimed.json
  tacos sim algo.xml --topology cluster.toml --size 64MiB";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    schedule: ScheduleArg,
    /// Replay on this topology file or preset, not on the schedule's own; MSCCL XML needs one
    #[arg(long, value_name = "OTHER")]
    topology: Option<String>,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
    /// List the chain of transfers that sets the time, and why each waited
    #[arg(long, conflicts_with_all = ["npu", "chunk"], help_heading = "Output")]
    critical_path: bool,
    #[command(flatten)]
    results: ResultArgs,
    #[command(flatten)]
    xml: XmlArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(
        !(args.schedule.is_stdin() && args.topology.as_deref() == Some("-")),
        "the schedule and the topology cannot both come from standard input; give one as a file"
    );
    if let (None, Some(flag)) = (&args.topology, args.given.flags::<ImportArgs>().first()) {
        bail!("{flag} says how to read --topology, which is missing; add --topology, or remove {flag}");
    }
    let (same_bits, written) = match args.schedule.read()? {
        Content::Xml(source) => return run_xml(args, &source),
        Content::Schedule(schedule) => (args.schedule.same_bits(&schedule)?, schedule),
    };
    if let Some(flag) = args.given.flags::<XmlArgs>().first() {
        bail!("{flag} is for XML, and {} is a schedule; remove it", args.schedule.name());
    }
    let topology = args.faults.apply(match &args.topology {
        Some(other) => args.results.protect(other).and_then(|()| args.import.open_fabric(other))?,
        None => written.topology().clone(),
    })?;
    let listing = if args.critical_path { Listing::CriticalPath } else { Listing::Transfers };
    let results = args.results.prepare_for(&topology, listing)?;
    results.note_idle_flags(&args.given);

    let (written_time, context) = (written.time(), || format!("cannot replay {}", args.schedule.name()));
    let (same_bits, schedule) = if sim::leaves_alone(&written, &topology) {
        (same_bits, written)
    } else {
        let replayed =
            with_bar("Simulating", |_| sim::simulate_on(written, Arc::new(topology))).with_context(context)?;
        (args.schedule.same_bits(&replayed)?, replayed)
    };
    let origin = Origin::File { written: written_time, same_bits };
    sim::check_report_memory(&schedule, args.critical_path).with_context(context)?;
    let summary = Summary { schedule: &schedule, report: &Report::of(&schedule), origin, loss: None, hot_rank: None };
    results.deliver(&summary)
}

fn run_xml(args: &Args, source: &Source) -> anyhow::Result<()> {
    let (Some(topology), Some(size)) = (&args.topology, args.xml.size) else {
        bail!("{} is XML, which names no fabric and no size; give both --topology and --size", source.name);
    };
    let (mut flags, limits) = (args.given.flags::<ResultArgs>(), args.given.flags::<Thresholds>());
    flags.extend(args.critical_path.then(|| "--critical-path".to_owned()));
    if let Some(flag) = flags.iter().find(|&flag| flag != "--format" && !limits.contains(flag)) {
        bail!("{flag} needs a schedule's transfers, and XML gets only a summary; remove it");
    }
    let format = match args.given.0.get_one("format") {
        Some(Format::Csv) => bail!("--format csv lists transfers, and XML gets only a summary; use table or json"),
        Some(Format::Json) => ReportFormat::Json,
        _ => ReportFormat::Table,
    };
    let topology = args.faults.apply(args.import.open_fabric(topology)?)?;
    let report = xml::simulate(source, &args.xml, &topology, size, format)?;
    Thresholds::from_arg_matches(&args.given.0)?.check(report.time, report.efficiency())
}
