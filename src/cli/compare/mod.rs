//! `tacos compare`.

mod failures;
mod sweep;

use super::import::ImportArgs;
use super::inputs::{CollectiveArgs, FaultArgs, protect_input};
use super::output::{self, Format};
use super::output_file::OutputFile;
use super::progress::with_bar;
use super::search::{SearchArgs, with_exit_status};
use anyhow::{Result, ensure};
use clap::builder::ArgPredicate;
use std::path::PathBuf;
use tacos::compare::{self, Sizes};
use tacos::export::html;
use tacos::{Collective, Effort, Kind, Topology};

const EXAMPLES: &str = "\
Examples:
  tacos compare dgx1
  tacos compare a100-2x8 all-reduce --sizes 1MiB..1GiB --factor 2 --format csv
  tacos compare mesh-4x3 --size 64MiB --each-link-failure";

const USUAL_SIZES: &str = "1KiB..1GiB";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// Sizes and ranges, such as 1KiB..1GiB or 4MB,25MB; --size gives just one
    #[arg(long, value_name = "SIZES", allow_hyphen_values = true, conflicts_with = "size")]
    #[arg(default_value = USUAL_SIZES, default_value_if("size", ArgPredicate::IsPresent, None))]
    sizes: Option<Sizes>,
    /// The step from one size of a range to the next
    #[arg(long, value_name = "N", default_value_t = 16.0, allow_negative_numbers = true, conflicts_with = "size")]
    factor: f64,
    /// Rank the cables by what losing each costs, at one size and by default at quick effort
    #[arg(long, conflicts_with_all = ["sizes", "factor"])]
    each_link_failure: bool,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Also plot bus bandwidth against size, as one HTML page
    #[arg(long, value_name = "FILE", conflicts_with = "each_link_failure")]
    html: Option<PathBuf>,
    #[command(flatten)]
    collective: CollectiveArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
    #[command(flatten)]
    search: SearchArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.search.start_at(if args.each_link_failure { Effort::Quick } else { Effort::Normal })?;
    let topology = args.faults.apply(args.import.load(&args.topology)?)?;
    let collective = args.collective.load(&topology)?;
    if args.each_link_failure {
        if options.effort == Effort::Quick {
            output::note("every time is from a search at quick effort; --effort normal is slower and less noisy");
        }
        let found =
            with_bar("Failing links", |done| compare::each_link_failure(&topology, &collective, &options, done));
        return failures::print(&topology, &collective, &found.map_err(with_exit_status)?, args.format);
    }
    let sizes = match &args.sizes {
        Some(sizes) if collective.kind == Kind::Custom => {
            ensure!(
                *sizes == USUAL_SIZES.parse()?,
                "--sizes: each chunk of a custom collective has its own; remove it"
            );
            vec![collective.size]
        }
        Some(sizes) => sizes.list(args.factor)?,
        None => vec![collective.size],
    };
    for input in [&args.topology].into_iter().chain(&args.collective.file) {
        let is_spared = protect_input(input, args.html.as_deref()).is_ok();
        ensure!(is_spared, "--html would overwrite the input {input}; give another file name");
    }
    let page = args.html.as_deref().map(OutputFile::open).transpose()?;
    let points = with_bar("Comparing", |done| compare::sweep(&topology, &collective, &sizes, &options, done));
    let points = points.map_err(with_exit_status)?;
    if let Some(page) = page {
        page.write(|out| html::write_comparison(&topology, collective.kind, &points, out))?;
        if page.is_stdout() {
            return Ok(());
        }
    }
    sweep::print(&topology, &collective, &points, args.format)
}

/// The job in words, such as "all-gather on dgx1 (8 NPUs)".
fn title(topology: &Topology, collective: &Collective) -> String {
    let npus = output::count(topology.npus(), "NPU");
    match output::printable(topology.name()) {
        name if name.is_empty() => format!("{} on {npus}", collective.kind),
        name => format!("{} on {name} ({npus})", collective.kind),
    }
}
