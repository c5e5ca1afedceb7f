//! `tacos synth`.

use super::synth_for::{ROUND_COST, Runtime, synthesize_for};
use crate::cli::args::import;
use crate::cli::args::inputs::MatrixArgs;
use crate::cli::args::{CollectiveArgs, FaultArgs, Given, ImportArgs, ResultArgs, SearchArgs, search};
use crate::cli::output::Summary;
use crate::support::units::Picos;
use crate::synth::Choice;
use crate::synth::engines::textbook::Algorithm;
use anyhow::Context;
use std::time::Instant;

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
    // First, because each later field takes its values out of the matches.
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    #[command(flatten)]
    collective: CollectiveArgs,
    #[command(flatten)]
    matrix: MatrixArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
    #[command(flatten)]
    search: SearchArgs,
    /// Use a textbook algorithm in place of the search: ring, bidirectional-ring, direct,
    /// recursive-halving-doubling, double-binary-tree, dimension-by-dimension or in-switch
    #[arg(long, value_name = "NAME", help_heading = "Search")]
    algorithm: Option<Algorithm>,
    /// Run only this engine, named as the report names it: replay, groups, symmetry, matching, ports, gossip, overlay, shortest-paths, routing or textbook
    #[arg(long, value_name = "NAME", conflicts_with = "algorithm", help_heading = "Search")]
    engine: Option<String>,
    /// Search among schedules that this runtime can run, and report the time that they take there
    #[arg(long = "for", value_name = "RUNTIME", ignore_case = true, help_heading = "Search")]
    runtime: Option<Runtime>,
    /// With --for torch or jax: what each round costs on top of its transfers
    #[arg(long, value_name = "TIME", default_value = ROUND_COST, allow_hyphen_values = true, help_heading = "Search")]
    round_cost: Picos,
    #[command(flatten)]
    results: ResultArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut options = args.search.start()?;
    options.engine.clone_from(&args.engine);
    options.algorithm = args.algorithm;
    if let Choice::Algorithm(algorithm) = options.choice().context("--engine")? {
        options.algorithm = Some(algorithm);
    }
    let topology = args.faults.apply(args.import.open_fabric(&args.topology)?)?;
    let (loaded, hot_rank) = args.matrix.load(&args.collective, &topology)?;
    let collective = loaded.at_one_size();
    let healthy = import::healthy(&topology, &collective);
    let topology = import::narrow(topology, &collective);
    [&args.topology]
        .into_iter()
        .chain(&args.collective.file)
        .chain(&args.matrix.matrix)
        .try_for_each(|input| args.results.protect(input))?;
    let results = args.results.prepare(&topology)?;
    results.note_idle_flags(&args.given);
    if options.algorithm.is_some() {
        ["seed", "effort"].iter().for_each(|id| args.given.note_idle(id, "a textbook algorithm replaces the search"));
    }
    let has_outsiders = collective.groups.iter().any(|ranks| ranks.len() < topology.healthy_npus().count());
    if args.runtime.is_some() && has_outsiders {
        args.given.note_idle("no_relay", "with --for, only ranks forward data");
    }
    if !matches!(args.runtime, Some(Runtime::Torch | Runtime::Jax)) {
        args.given.note_idle("round_cost", "only --for torch and --for jax have rounds");
    }
    results.check_job(&topology, &collective, &options)?;

    let began = Instant::now();
    let (solution, loss) = match args.runtime {
        Some(runtime) => (synthesize_for((runtime, args.round_cost), &topology, &collective, &options)?, None),
        None => search::what_if((&topology, healthy.as_deref()), &collective, &options)?,
    };
    log::info!("synthesized, verified and simulated in {:.1?}", began.elapsed());
    results.deliver(&Summary { loss, hot_rank, ..Summary::of(&solution) })
}
