//! `tacos sim`.

use super::import::ImportArgs;
use super::inputs::FaultArgs;
use super::results::{Listing, ResultArgs};
use super::summary::{Origin, Summary};
use super::verify::ScheduleArg;
use anyhow::{Context, ensure};
use std::sync::Arc;
use tacos::report::Report;
use tacos::sim;

const EXAMPLES: &str = "\
Examples:
  tacos sim schedule.json --npu 3
  tacos sim schedule.json --critical-path
  tacos sim schedule.json --slow-link 0-1=0.5 --max-time 20ms
  tacos sim schedule.json --topology faster.toml -o retimed.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArg,
    /// Replay on this topology file or preset, not on the schedule's own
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
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(
        !(args.schedule.is_stdin() && args.topology.as_deref() == Some("-")),
        "the schedule and the topology cannot both come from standard input; give one as a file"
    );
    let written = args.schedule.load_verified()?;
    let topology = args.faults.apply(match &args.topology {
        Some(other) => args.results.protect(other).and_then(|()| args.import.load(other))?,
        None => written.topology().clone(),
    })?;
    let listing = if args.critical_path { Listing::CriticalPath } else { Listing::Transfers };
    let results = args.results.prepare_for(&topology, listing)?;

    let replayed = if topology == *written.topology() {
        sim::simulate(&written)
    } else {
        sim::simulate_on(&written, Arc::new(topology))
    };
    let schedule = replayed.with_context(|| format!("cannot replay {}", args.schedule.name()))?;
    let summary = Summary { schedule: &schedule, report: &Report::of(&schedule), origin: Origin::File(written.time()) };
    results.deliver(&summary)
}
