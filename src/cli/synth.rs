//! `tacos synth`.

use super::import::ImportArgs;
use super::inputs::{CollectiveArgs, FaultArgs};
use super::output;
use super::results::ResultArgs;
use super::search::{self, SearchArgs};
use super::summary::Summary;
use super::synth_for::{Runtime, synthesize_for};
use std::time::Instant;
use tacos::Algorithm;

const EXAMPLES: &str = "\
Examples:
  tacos synth mesh-4x3 --size 12MiB --chunks 3
  tacos synth mesh-4x3 --collective all-reduce --fail-link 0-1 -o schedule.json
  tacos synth dgx1 all-reduce --algorithm ring
  tacos synth dgx1 all-reduce --for msccl -o schedule.json
  tacos synth mesh-4x3 --format json --min-efficiency 0.8";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    #[command(flatten)]
    collective: CollectiveArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
    #[command(flatten)]
    search: SearchArgs,
    /// Use a textbook algorithm in place of the search: ring, bidirectional-ring, direct,
    /// recursive-halving-doubling, double-binary-tree or dimension-by-dimension
    #[arg(long, value_name = "NAME", help_heading = "Search")]
    algorithm: Option<Algorithm>,
    /// Search only among schedules that `tacos export` can hand to this runtime
    #[arg(long = "for", value_name = "RUNTIME", ignore_case = true, help_heading = "Search")]
    runtime: Option<Runtime>,
    #[command(flatten)]
    results: ResultArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut options = args.search.start()?;
    options.algorithm = args.algorithm;
    let topology = args.faults.apply(args.import.load(&args.topology)?)?;
    let collective = args.collective.load(&topology)?;
    [&args.topology].into_iter().chain(&args.collective.file).try_for_each(|input| args.results.protect(input))?;
    let results = args.results.prepare(&topology)?;
    results.check_job(&topology, &collective, &options)?;

    let began = Instant::now();
    let solution = match args.runtime {
        Some(runtime) => synthesize_for(runtime, &topology, &collective, &options)?,
        None => search::synthesize(&topology, &collective, &options)?,
    };
    output::note(format_args!("synthesized, verified and simulated in {:.1?}", began.elapsed()));
    results.deliver(&Summary::of(&solution))
}
