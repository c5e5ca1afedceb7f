//! `tacos predict`.

use crate::cli::args::import;
use crate::cli::args::inputs::{CollectiveArgs, FaultArgs};
use crate::cli::args::{Given, ImportArgs};
use crate::cli::output::{self, Align, Format, print_csv, write_table};
use crate::model::collective::Chunking;
use crate::support::units::Bytes;
use crate::tools::cluster::Cluster;
use crate::tools::compare::Sizes;
use crate::tools::predict::{self, Algorithms, Prediction};
use anyhow::Result;
use serde::Serialize;
use std::io::{self, Write};

const EXAMPLES: &str = "\
Examples:
  tacos predict dgx-h100 all-reduce
  tacos predict dgx-h100 all-reduce --nodes 128 --sizes 1MiB..8GiB --format csv
  tacos predict dgx-b200 all-reduce --ranks 0-3 --algorithm ring";

const OWN_CHUNKS: &str = "the library cuts its buffers itself";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// A topology file, `-` for standard input, or a preset that `tacos topo` lists
    topology: String,
    /// Sizes and ranges, such as 1KiB..1GiB or 4MB,25MB; --size or a collective file's size gives just one
    #[arg(long, value_name = "SIZES", allow_hyphen_values = true, conflicts_with = "size")]
    #[arg(default_value = "1KiB..8GiB")]
    sizes: Sizes,
    /// The step from one size of a range to the next
    #[arg(long, value_name = "N", default_value_t = 2.0, allow_negative_numbers = true, conflicts_with = "size")]
    factor: f64,
    /// The algorithms to choose among, as in NCCL_ALGO: ring, tree, nvls, nvls-tree, a list, or ^nvls for all others
    #[arg(long, value_name = "NAMES")]
    algorithm: Option<Algorithms>,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    collective: CollectiveArgs,
    #[command(flatten)]
    import: ImportArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(Serialize)]
struct Report {
    topology: String,
    collective: &'static str,
    library: Option<&'static str>,
    /// A generation, `fitted` or `plain`.
    model: &'static str,
    ranks: usize,
    nodes: usize,
    rings: Option<u32>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    size_bytes: u64,
    time_us: f64,
    algbw_gb_per_s: f64,
    busbw_gb_per_s: f64,
    algorithm: &'static str,
    protocol: &'static str,
    lower_bound_us: f64,
    limit: String,
    /// Always `predicted`, so that a row still says so in a spreadsheet.
    basis: &'static str,
}

pub fn run(args: &Args) -> Result<()> {
    let Cluster { topology, machine, .. } = args.import.open(&args.topology)?;
    let topology = args.faults.apply(topology)?;
    let loaded = args.collective.load(&topology)?;
    let (sweep, collective) = (loaded.sweep(&args.given, &args.sizes), loaded.collective);
    let topology = import::narrow(topology, &collective);
    let sizes = sweep.map_or(Ok(vec![collective.size]), |sizes| sizes.list(args.factor))?;
    if !sweep.is_some_and(Sizes::has_range) {
        args.given.note_idle("factor", "there is no range of sizes to step through");
    }
    args.given.note_idle("chunks", OWN_CHUNKS);
    if collective.chunks != Chunking::Auto && !args.given.is_typed("chunks") {
        output::note(format_args!("the collective's `chunks` changes nothing: {OWN_CHUNKS}"));
    }

    let (view, predictions) = predict::at_sizes(&topology, &machine, &collective, &sizes, args.algorithm.as_ref())?;
    if predict::constants_of(&machine).is_none() {
        output::note(
            "the GPU is of no generation that tacos has constants for, so this is the plain model: nominal links, and no \
             cost of the library's own; set `gpu` in the topology, or fit it with `tacos calibrate`",
        );
    }
    let rows = sizes.iter().zip(predictions).map(|(size, Prediction { time, bound, limit, line })| {
        let algbw = size.0 as f64 / time.seconds() / 1e9;
        Row {
            size_bytes: size.0,
            time_us: time.micros(),
            algbw_gb_per_s: algbw,
            busbw_gb_per_s: algbw * collective.kind.bus_factor(view.ranks),
            algorithm: line.algorithm.name(),
            protocol: line.protocol.name(),
            lower_bound_us: bound.micros(),
            limit: output::printable(&limit),
            basis: "predicted",
        }
    });
    let report = Report {
        topology: topology.name().to_owned(),
        collective: collective.kind.name(),
        library: predict::library_name(&machine),
        model: predict::model_name(&machine),
        ranks: view.ranks,
        nodes: view.nodes,
        rings: view.inner.rings,
        rows: rows.collect(),
    };
    match args.format {
        Format::Table => output::print(|out| report.write(out)),
        Format::Json => output::print_json(&report),
        Format::Csv => print_csv(&report.rows),
    }
}

impl Report {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { library, collective, ranks, model, .. } = self;
        let name =
            if self.topology.is_empty() { String::new() } else { format!(" on {}", output::printable(&self.topology)) };
        let nodes = output::count(self.nodes, "node");
        let library = library.map(|name| format!("{name} ")).unwrap_or_default();
        writeln!(out, "Predicted {library}{collective}{name}: {ranks} ranks in {nodes}, by the {model} model\n")?;
        let heading = [
            "size\n",
            "time\n(us)",
            "algbw\n(GB/s)",
            "busbw\n(GB/s)",
            "algo\n",
            "proto\n",
            "bound\n(us)",
            "limited by\n",
        ];
        let rows = self.rows.iter().map(|row| {
            [
                Bytes(row.size_bytes).to_string(),
                format!("{:.1}", row.time_us),
                format!("{:.2}", row.algbw_gb_per_s),
                format!("{:.2}", row.busbw_gb_per_s),
                row.algorithm.to_owned(),
                row.protocol.to_owned(),
                format!("{:.1}", row.lower_bound_us),
                row.limit.clone(),
            ]
        });
        write_table(heading, rows, Align::RightButLast, out)?;
        writeln!(out, "\nThese times are predicted, not measured. No schedule is faster than the bound.")
    }
}
