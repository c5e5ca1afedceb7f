//! `tacos probe`.

use crate::cli::args::Given;
use crate::cli::args::launch::LaunchArgs;
use crate::cli::output::progress::with_bar;
use crate::cli::output::{self, Align, Format, OutputFile, field, print_csv, words, write_table};
use crate::formats::topology::write_toml;
use crate::runtime::Rank;
use crate::support::units::Picos;
use crate::tools::probe::{self, Survey};
use anyhow::{Context, ensure};
use itertools::Itertools;
use serde::Serialize;
use std::path::PathBuf;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  tacos probe --ranks 2 --duration 10ms -o fabric.toml
  tacos probe --ranks 4 --rank 1 --id-file /shared/job.id -o fabric.toml
  TACOS_SECRET=... torchrun --no-python --nnodes 4 tacos probe -o fabric.toml";

/// The report lists every pair.
const MOST_RANKS: u32 = 128;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    /// Where rank 0 writes the topology; with `-` it replaces the report on standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many ranks there are [default: as many as the launcher has started]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    ranks: Option<u32>,
    /// About how long one timed flow lasts
    #[arg(long, value_name = "TIME", default_value = "40ms", allow_hyphen_values = true)]
    duration: Picos,
    /// How to print the results
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    launch: LaunchArgs,
}

#[derive(Serialize)]
struct Row {
    from: usize,
    to: usize,
    bandwidth_gb_per_s: f64,
    latency_us: f64,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let ranks = args.ranks.or(args.launch.launched_size()?);
    let ranks = ranks.context(
        "no launcher tells how many ranks there are; add --ranks, or start it with torchrun, mpirun or srun",
    )?;
    ensure!(
        (2..=MOST_RANKS).contains(&ranks),
        "a probe takes from 2 to {MOST_RANKS} ranks, not {ranks}; change --ranks"
    );
    let duration = Duration::from_secs_f64(args.duration.seconds());
    ensure!(
        duration >= Duration::from_millis(1) && duration < args.launch.timeout() / ranks,
        "--duration {} is out of range; give at least 1ms, and less than --timeout over the ranks",
        args.duration
    );
    let writes = args.launch.own_ranks(ranks as usize)?.contains(&Rank(0));
    let file = args.output.as_deref().filter(|_| writes).map(OutputFile::open).transpose()?;
    let (rank, Survey { paths, topology }) = with_bar("Probing", |done| {
        args.launch.first_rank(ranks as usize, |communicator| {
            let is_first = communicator.rank() == Rank(0);
            probe::survey(communicator, duration, if is_first { done } else { &|_| () })
        })
    })?;
    if let Some(file) = &file {
        file.write(|mut out| write_toml(&topology, &mut out))?;
    }
    if file.as_ref().is_some_and(OutputFile::is_stdout) {
        args.given.note_idle("format", "with `-o -` the topology replaces the report");
        return Ok(());
    }
    let pairs =
        (0..paths.len()).flat_map(|from| (0..paths.len()).map(move |to| (from, to))).filter(|(from, to)| from != to);
    let row = |(from, to): (usize, usize)| {
        let path = paths[from][to];
        Row { from, to, bandwidth_gb_per_s: path.bytes_per_second / 1e9, latency_us: path.seconds * 1e6 }
    };
    let rows: Vec<_> = pairs.map(row).collect();
    match args.format {
        _ if !args.launch.reports(rank) => Ok(()),
        Format::Json => {
            output::print_json(&serde_json::json!({"ranks": ranks, "switches": topology.switches(), "rows": rows}))
        }
        Format::Csv => print_csv(&rows),
        Format::Table => output::print(|out| {
            let speed = |row: &Row| format!("{:.1}", row.bandwidth_gb_per_s * 8e3);
            let by_speed = rows.iter().minmax_by(|a, b| a.bandwidth_gb_per_s.total_cmp(&b.bandwidth_gb_per_s));
            let (slowest, fastest) = by_speed.into_option().expect("there are two ranks");
            for (label, row) in [("Slowest pair", slowest), ("Fastest pair", fastest)] {
                field(out, label, format_args!("{} Mb/s from rank {} to rank {}", speed(row), row.from, row.to))?;
            }
            output::summary::write_topology(&topology, out)?;
            writeln!(out, "\nMeasured over TCP:")?;
            let cells = |row: &Row| [row.from.to_string(), row.to.to_string(), speed(row), words::time(row.latency_us)];
            write_table(["From", "To", "Mb/s", "Latency"], rows.iter().map(cells), Align::Right, out)
        }),
    }
}
