//! `tacos predict`.

mod report;

use crate::cli::CheckFailed;
use crate::cli::args::inputs::{CollectiveArgs, FaultArgs, MatrixArgs};
use crate::cli::args::{Given, ImportArgs, RoutingArgs};
use crate::cli::output::{self, Format, words};
use crate::model::collective::Chunking;
use crate::support::units::Picos;
use crate::tools::cluster::Cluster;
use crate::tools::compare::Sizes;
use crate::tools::predict::{Algorithms, Forecast, Predictor, Question, Routing, Settings};
use anyhow::{Result, bail, ensure};

const EXAMPLES: &str = "\
Examples:
  tacos predict dgx-h100 all-reduce
  tacos predict dgx-h100 all-reduce --nodes 128 --sizes 1MiB..8GiB --format csv
  tacos predict dgx-h100 all-reduce --nodes 16 --size 8GiB --fail-nic 3 --max-time 60ms
  tacos predict dgx-h100 all-gather --nodes 64 --fabric leaf-spine --size 8GiB --routing ecmp
  tacos predict dgx-h100 send-recv --nodes 2 --ranks 0,8 --size 256MiB";

const OWN_CHUNKS: &str = "the library cuts its buffers itself";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// Sizes and ranges, such as 1KiB..1GiB or 4MB,25MB; --size or a collective file's size gives just one
    #[arg(long, value_name = "SIZES", allow_hyphen_values = true, conflicts_with_all = ["size", "matrix"])]
    #[arg(default_value = "1KiB..8GiB")]
    sizes: Sizes,
    /// The step from one size of a range to the next
    #[arg(long, value_name = "N", default_value_t = 2.0, allow_negative_numbers = true, conflicts_with = "size")]
    factor: f64,
    /// The algorithms to choose among, as in NCCL_ALGO: ring, tree, collnet, nvls, nvls-tree, pat, a list, or ^nvls for
    /// all others
    #[arg(long, value_name = "NAMES")]
    algorithm: Option<Algorithms>,
    #[command(flatten)]
    routing: RoutingArgs,
    /// Seed of the hashes of --routing ecmp
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    seed: u64,
    /// Exit with 1 if the predicted time of any size is longer than this, such as 2ms
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    max_time: Option<Picos>,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    collective: CollectiveArgs,
    #[command(flatten)]
    matrix: MatrixArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let Cluster { topology, machine, .. } = args.import.open_machine(&args.topology)?;
    let topology = args.faults.apply(topology)?;
    let (loaded, _) = args.matrix.load(&args.collective, &topology)?;
    let (sweep, collective, is_shift) = (loaded.sweep(&args.given, &args.sizes), &loaded.collective, loaded.is_shift);
    ensure!(
        sweep.is_none() || is_shift || !collective.kind.is_custom(),
        "--sizes: each chunk of a custom collective has its own; remove it"
    );
    let sizes = sweep.map(|sizes| sizes.list(args.factor)).transpose()?;
    if !sweep.is_some_and(Sizes::has_range) {
        args.given.note_idle("factor", "there is no range of sizes to step through");
    }
    args.given.note_idle("chunks", OWN_CHUNKS);
    if collective.chunks != Chunking::Auto && !args.given.is_typed("chunks") {
        output::note(format_args!("the collective's `chunks` changes nothing: {OWN_CHUNKS}"));
    }

    let predictor = Predictor::new(&topology, &machine);
    let routing = args.routing.on(&predictor, args.seed, &args.given);
    let settings = Settings { algorithms: args.algorithm.clone(), routing };
    let forecast = predictor.forecast(&Question { collective, is_shift, sizes: sizes.as_deref(), settings });
    let forecast = forecast.map_err(|error| output::advice::naming_hosts(error.into(), &topology))?;
    if routing == Routing::Adaptive {
        args.given.note_idle("seed", "only --routing ecmp draws hashes");
    }
    if machine.constants().is_none() {
        output::note(
            "the GPU is of no generation that tacos has constants for, so this is the plain model: nominal links, and no \
             cost of the library's own; set `gpu` in the topology, or fit it with `tacos calibrate`",
        );
    }
    report::Report::new((&topology, &machine), &loaded, routing, &forecast).print(args.format)?;
    args.max_time.map_or(Ok(()), |most| check(&forecast, most))
}

fn check(forecast: &Forecast, most: Picos) -> Result<()> {
    let Some(row) = forecast.rows.iter().filter(|row| row.time > most).min_by_key(|row| row.size) else {
        return Ok(());
    };
    bail!(CheckFailed(format!("at {} the predicted time of {}", row.size, words::over_max_time(row.time, most))))
}
