//! `tacos halo`.

mod report;
mod solve;

use crate::cli::args::inputs::{self, FaultArgs, protect_input};
use crate::cli::args::search::{SearchArgs, with_exit_status};
use crate::cli::args::{Given, ImportArgs};
use crate::cli::output::expansion::ExpansionArgs;
use crate::cli::output::{Format, OutputFile, progress};
use crate::runtime::{Rank, RunError};
use crate::support::units::Bytes;
use crate::synth::Effort;
use crate::tools::halo::{self, CellRate, Dims, HaloError, HaloPlan, HaloRequest, Periodic, Speeds, Stencil, Style};
use anyhow::Result;
use report::Report;
use solve::{Outcome, RunArgs};
use std::path::PathBuf;

const EXAMPLES: &str = "\
The search runs at --effort quick unless told otherwise.

Examples:
  tacos halo mesh-4x3 --grid 8192x8192
  tacos halo torus-4x4x4 --grid 512x512x512 --halo 2 --stencil box --periodic -o exchange.json
  tacos halo dgx1 --ranks 0,1 --grid 8192x8192 --speeds 2,1
  tacos halo mesh-4x3 --grid 1024x1024 --run --steps 100";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    #[command(flatten)]
    stencil: StencilArgs,
    #[command(flatten)]
    parts: PartArgs,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
    #[command(flatten)]
    search: SearchArgs,
    /// table or json: the parts and the times; csv: the parts
    #[arg(long, default_value = "table", ignore_case = true, help_heading = "Output")]
    format: Format,
    /// Write the exchange's schedule file here; with `-` it replaces the report on standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limit: ExpansionArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stencil")]
struct StencilArgs {
    /// The cells along x and y, and z if there is one, such as 8192x8192 or 512x512x512
    #[arg(long, value_name = "SIZES", allow_hyphen_values = true)]
    grid: Dims,
    /// The halo's width: how many cells away an update reads
    #[arg(long, value_name = "CELLS", default_value_t = 1, allow_negative_numbers = true)]
    halo: u32,
    /// Which cells an update reads
    #[arg(long, value_name = "SHAPE", default_value = "star", ignore_case = true)]
    stencil: StencilKind,
    /// The bytes of one cell
    #[arg(long, value_name = "BYTES", default_value = "8", allow_hyphen_values = true)]
    element_size: Bytes,
    /// The axes that wrap round, such as x or x,y; without a value, all of them
    #[arg(long, value_name = "AXES", num_args = 0..=1, default_value = "none", default_missing_value = "all")]
    periodic: Periodic,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum StencilKind {
    /// Only those along the axes, so no corners travel
    Star,
    /// The diagonal ones too, so corners travel
    Box,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Parts")]
struct PartArgs {
    /// auto (whichever is fastest), strips, blocks, or the parts along each axis, such as 4x3
    #[arg(long, value_name = "STYLE", default_value = "auto", allow_hyphen_values = true)]
    partition: Style,
    /// The cells that a rank of speed 1 updates in a second, such as 2.5e9 or 40G
    #[arg(long, value_name = "RATE", default_value = "10G", allow_hyphen_values = true)]
    cell_rate: CellRate,
    /// Each rank's speed, which sizes its part, such as 2,1; 2x8,1x8 is eight ranks at each [default: all 1]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    speeds: Option<Speeds>,
    /// The NPUs that get a part, in rank order, such as 0-3,8 [default: all healthy NPUs]
    #[arg(long, value_name = "NPUS", allow_hyphen_values = true)]
    ranks: Option<String>,
    /// Keep NPUs without a part from forwarding borders
    #[arg(long)]
    no_relay: bool,
}

fn note_idle_flags(args: &Args, request: &HaloRequest<'_>, plan: &HaloPlan, target: Option<&OutputFile>) {
    let note = |idle: bool, ids: &[&str], reason: &str| {
        ids.iter().filter(|_| idle).for_each(|id| args.given.note_idle(id, reason));
    };
    let (ranks, unsearched) =
        (request.npus.len(), "a job this large is not searched, and each border takes a shortest path");
    note(ranks == 1, &["seed", "effort", "partition", "no_relay"], "a single rank exchanges nothing");
    note(ranks > 1 && ranks == request.topology.healthy_npus().count(), &["no_relay"], "every healthy NPU has a part");
    note(!plan.searched, &["seed"], unsearched);
    note(!plan.searched && matches!(request.style, Style::Given(_)), &["effort"], unsearched);
    note(target.is_none(), &["max_moves"], "it limits what -o writes");
    let piped = target.is_some_and(OutputFile::is_stdout);
    note(piped, &["format"], "-o - prints the schedule file in place of the report");
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.search.start_at(Effort::Quick)?;
    let StencilArgs { grid, halo, stencil, element_size, periodic } = args.stencil;
    let stencil = Stencil::new(grid, halo, stencil == StencilKind::Box, element_size, periodic)?;
    let poisson = args.run.problem(stencil)?;
    let topology = &args.faults.apply(args.import.open_fabric(&args.topology)?)?;
    let npus = inputs::ranks(args.parts.ranks.as_deref(), topology)?;
    if poisson.is_some() {
        RunError::check_size(npus.len())?;
    }
    protect_input(&args.topology, args.output.as_deref())?;
    let target = args.output.as_deref().map(OutputFile::open).transpose()?;

    let PartArgs { partition: style, cell_rate: rate, no_relay, .. } = args.parts;
    let speeds = args.parts.speeds.clone().unwrap_or_else(|| Speeds::even(npus.len()));
    let request = HaloRequest { topology, npus, relay: !no_relay, stencil, style, rate, speeds, options };
    let plan = progress::with_bar("Planning", |done| halo::plan(&request, done)).map_err(|error| match error {
        HaloError::Synth(error) => with_exit_status(error),
        _ => error.into(),
    })?;
    note_idle_flags(args, &request, &plan, target.as_ref());

    let outcome = poisson.map(|poisson| args.run.solve(&poisson, &plan)).transpose()?;
    let run = outcome.as_ref();

    if let Some(target) = target.as_ref().filter(|_| run.is_none_or(|run| run.rank == Rank(0))) {
        args.limit.save(&plan.solution, target)?;
    }
    if !target.as_ref().is_some_and(OutputFile::is_stdout) && run.is_none_or(|run| args.run.reports(run)) {
        Report { request: &request, plan: &plan, run }.print(args.format)?;
    }
    Ok(run.map_or(Ok(()), Outcome::check)?)
}
