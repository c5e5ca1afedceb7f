//! `tacos place hosts`.

mod emit;
mod free;
mod job;
mod report;

use crate::cli::CheckFailed;
use crate::cli::args::inputs::{FaultArgs, protect_input};
use crate::cli::args::{Given, ImportArgs, RoutingArgs};
use crate::cli::output::{self, ReportFormat};
use crate::tools::cluster::Cluster;
use crate::tools::place::hosts::{BUDGET, Survey, place};
use crate::tools::predict::{PredictError, Predictor, Routing};
use crate::tools::step::Library;
use anyhow::{Result, ensure};
use emit::EmitArgs;
use free::FreeArgs;
use job::JobArgs;
use report::Report;

const EXAMPLES: &str = "\
Examples:
  tacos place hosts dgx-h100 --nodes 64 --count 16 --slow-nic node3:1=0.5
  tacos place hosts topology.conf --server dgx-h100 --sinfo sinfo.txt --count 12
  tacos place hosts topology.conf llama3-70b --server dgx-h100 --count 16 --emit torchrun -o launch.sh";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// How many hosts the job needs
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    #[command(flatten)]
    routing: RoutingArgs,
    /// Seed of the hashes of --routing ecmp
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    seed: u64,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: ReportFormat,
    #[command(flatten)]
    free: FreeArgs,
    #[command(flatten)]
    emit: EmitArgs,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let inputs = || [&args.topology].into_iter().chain(&args.free.sinfo).chain(args.job.files());
    ensure!(inputs().filter(|&name| name == "-").count() < 2, "two inputs are `-`, standard input; give one as a file");
    inputs().try_for_each(|input| protect_input(input, args.emit.output.as_deref()))?;
    let file = args.emit.open(&args.given)?;

    let Cluster { topology, machine, .. } = args.import.open_machine(&args.topology)?;
    let topology = args.faults.apply(topology)?;
    let (names, count) = (topology.host_names(), args.count as usize);
    ensure!(
        !names.all().is_empty(),
        "{} has no hosts to choose among; give a cluster's file, or join copies of a server with --nodes",
        args.topology
    );
    let predictor = Predictor::new(&topology, &machine);
    let routing = args.routing.on(&predictor, args.seed, &args.given);
    if routing == Routing::Adaptive {
        args.given.note_idle("seed", "only --routing ecmp draws hashes");
    }
    let (survey, request) = (Survey::new(&predictor, &names), args.job.read(&args.given)?);
    let (mut hosts, partition) = args.free.read(&names)?;
    hosts.keep_usable(&topology, &survey, count);
    ensure!(hosts.free.len() >= count, CheckFailed(free::too_few(&names, &hosts, count, partition.as_deref())));

    let npus: Vec<_> = hosts.free[..count].iter().flat_map(|&host| &names[host].npus).copied().collect();
    let library = Library::new(&predictor, routing, &npus);
    let (job, label) = args.job.on(request, &args.given, (&library, machine.gpu), npus.len() as u32)?;
    let placement =
        place((&predictor, routing), (&survey, &hosts.free), (&job, count), BUDGET).map_err(|error| match error {
            PredictError::Apart(from, to) => {
                let [from, to] = [from, to].map(|npu| names.of(npu).map_or("", |host| &names[host].name));
                let cause =
                    format!("found no {count} free hosts that all reach each other: {from} does not reach {to}");
                CheckFailed(output::printable(&cause) + "; mend the faults, or lower --count").into()
            }
            other => anyhow::Error::from(other),
        })?;

    let report = Report::new((&names, &survey, &machine), (&hosts, partition.as_deref()), (label, routing), &placement);
    if let Some(file) = file {
        args.emit.write(&file, &report)?;
        if file.is_stdout() {
            return Ok(());
        }
    }
    report.print(args.format)
}
