//! `tacos compare`.

mod failures;
mod repairs;
mod sweep;

use crate::cli::args::import;
use crate::cli::args::inputs::{CollectiveArgs, FaultArgs, MatrixArgs, protect_input};
use crate::cli::args::search::{SearchArgs, with_exit_status};
use crate::cli::args::{Given, ImportArgs};
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Format, OutputFile};
use crate::formats::text::Note;
use crate::model::collective::Collective;
use crate::model::topology::Topology;
use crate::synth::Effort;
use crate::tools::cluster::Cluster;
use crate::tools::compare::{self, Runner, Sizes};
use anyhow::{Result, ensure};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  tacos compare dgx1
  tacos compare a100-2x8 all-reduce --sizes 1MiB..1GiB --factor 2 --format csv
  tacos compare mesh-4x3 --size 64MiB --each-link-failure
  tacos compare dgx-h100 all-reduce --nodes 8 --slow-nic node2:0=0.5 --fail-nic node5:3 --each-repair";

const USUAL_SIZES: &str = "1KiB..1GiB";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// Sizes and ranges, such as 1KiB..1GiB or 4MB,25MB; --size or a collective file's size gives just one
    #[arg(long, value_name = "SIZES", allow_hyphen_values = true, conflicts_with = "size")]
    #[arg(default_value = USUAL_SIZES)]
    sizes: Sizes,
    /// The step from one size of a range to the next
    #[arg(long, value_name = "N", default_value_t = 16.0, allow_negative_numbers = true, conflicts_with = "size")]
    factor: f64,
    /// Rank the cables by what losing each costs, at one size and by default at quick effort
    #[arg(long, conflicts_with_all = ["sizes", "factor"])]
    each_link_failure: bool,
    /// Fail only the cables at these NPUs or switches, such as 0-7,leaf0, or at these hosts
    #[arg(long, value_name = "NODES", requires = "each_link_failure")]
    cables_at: Option<String>,
    /// Rank the present faults by what mending each gains, at one size: for NCCL if the GPU is known
    #[arg(long, conflicts_with_all = ["sizes", "factor", "each_link_failure", "html"])]
    each_repair: bool,
    /// Rank the repairs for a synthesized schedule, even if the GPU is known
    #[arg(long, requires = "each_repair")]
    synthesized: bool,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Also plot bus bandwidth against size, as one HTML page
    #[arg(long, value_name = "FILE", conflicts_with = "each_link_failure")]
    html: Option<PathBuf>,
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
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.search.start_at(if args.each_link_failure || args.each_repair {
        Effort::Quick
    } else {
        Effort::Normal
    })?;
    let Cluster { topology, machine, .. } = args.import.open_machine(&args.topology)?;
    let topology = args.faults.apply(topology)?;
    let (loaded, hot_rank) = args.matrix.load(&args.collective, &topology)?;
    if args.each_link_failure {
        return failures::run(&topology, &loaded.at_one_size(), args.cables_at.as_deref(), &options, args.format);
    }
    if args.each_repair {
        let is_predicted = machine.constants().is_some() && !args.synthesized;
        if is_predicted {
            let reason = "the library's time needs no search; add --synthesized";
            let flags = args.given.flags::<SearchArgs>().into_iter().filter(|flag| flag != "--threads");
            flags.for_each(|flag| output::note(Note::idle(&flag, reason)));
            args.given.note_idle("chunks", "the library cuts its buffers itself");
        }
        let runner = if is_predicted { Runner::Library(&machine) } else { Runner::Synthesized(&options) };
        return repairs::run(&topology, &loaded.at_one_size(), runner, args.format);
    }
    let (sweep, collective) = (loaded.sweep(&args.given, &args.sizes), loaded.collective);
    let topology = import::narrow(topology, &collective);
    let sizes = match sweep {
        Some(sizes) if collective.kind.is_custom() => {
            ensure!(
                *sizes == USUAL_SIZES.parse()?,
                "--sizes: each chunk of a custom collective has its own; remove it"
            );
            args.given.note_idle("sizes", "each chunk of a custom collective has its own size");
            vec![collective.size]
        }
        Some(sizes) => sizes.list(args.factor)?,
        None => vec![collective.size],
    };
    if collective.kind.is_custom() || !sweep.is_some_and(Sizes::has_range) {
        args.given.note_idle("factor", "there is no range of sizes to step through");
    }
    for input in [&args.topology].into_iter().chain(&args.collective.file).chain(&args.matrix.matrix) {
        let is_spared = protect_input(input, args.html.as_deref()).is_ok();
        ensure!(is_spared, "--html would overwrite the input {input}; give another file name");
    }
    let page = args.html.as_deref().map(OutputFile::open).transpose()?;
    let points = with_bar("Comparing", |done| compare::sweep(&topology, &collective, &sizes, &options, done));
    let mut points = points.map_err(|error| output::advice::naming_hosts(with_exit_status(error), &topology))?;
    with_bar("Predicting", |done| {
        compare::add_library((&topology, &machine), &collective, &options, &mut points, done)
    })
    .map_err(with_exit_status)?;
    if let Some(page) = page {
        page.write(|out| compare::plot::write_comparison(&topology, collective.kind, &points, out))?;
        if page.is_stdout() {
            args.given.note_idle("format", "the page takes standard output, so there is no report");
            return Ok(());
        }
    }
    sweep::print(&topology, &collective, (&points, hot_rank), args.format)
}

/// The job in words, such as "all-gather on dgx1 (8 NPUs)".
fn title(topology: &Topology, collective: &Collective) -> String {
    let npus = output::count(topology.npus(), "NPU");
    match output::printable(topology.name()) {
        name if name.is_empty() => format!("{} on {npus}", collective.kind),
        name => format!("{} on {name} ({npus})", collective.kind),
    }
}
