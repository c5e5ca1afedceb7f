//! `tacos export`.

use super::export_msccl::{self, MscclArgs};
use super::inputs::protect_input;
use super::output::{self, count};
use super::output_file::OutputFile;
use super::progress::{Lines, with_bar};
use super::schedule_arg::ScheduleArg;
use anyhow::{Context, ensure};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use tacos::collective::ChunkId;
use tacos::export::msccl::Dialect;
use tacos::export::{chakra, html, perfetto};
use tacos::report::Report;
use tacos::schedule::Schedule;

const EXAMPLES: &str = "\
Examples:
  tacos export schedule.json --to html -o schedule.html
  tacos export schedule.json --to msccl --in-place -o algo.xml
  tacos export schedule.json --to perfetto -o trace.json
  tacos export schedule.json --to chakra -o all-reduce";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// XML for Microsoft's MSCCL runtime
    Msccl,
    /// MSCCL XML in RCCL's dialect
    Rccl,
    /// One Chakra trace for each rank, for ASTRA-sim
    Chakra,
    /// A page that draws the schedule and works offline
    Html,
    /// A Chrome trace with a track for each link
    Perfetto,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArg,
    /// The format
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Target,
    /// The file, or `-` for standard output; for chakra, the prefix of PREFIX.RANK.et, or a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// For html, the chunk whose path the page opens on
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    chunk: Option<u32>,
    #[command(flatten)]
    msccl: MscclArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(
        matches!(args.to, Target::Msccl | Target::Rccl) || !args.msccl.is_set(),
        "the flags for placement, sizes, protocol and name need --to msccl or --to rccl; leave them out"
    );
    ensure!(args.chunk.is_none() || args.to == Target::Html, "--chunk is only for --to html; remove it");
    protect_input(&args.schedule.name(), Some(&args.output))?;
    let (schedule, file) = (args.schedule.load_verified()?, || OutputFile::open(&args.output));
    match args.to {
        Target::Msccl => export_msccl::run(&args.msccl, Dialect::Msccl, &schedule, &file()?),
        Target::Rccl => export_msccl::run(&args.msccl, Dialect::Rccl, &schedule, &file()?),
        Target::Chakra => write_chakra(&schedule, &args.output),
        Target::Html => write_html(&schedule, args.chunk.map(ChunkId), &file()?),
        Target::Perfetto => write_perfetto(&schedule, &file()?),
    }
}

fn write_perfetto(schedule: &Schedule, file: &OutputFile) -> anyhow::Result<()> {
    let (topology, hops) = (schedule.topology(), schedule.transfers().hops().len());
    let events = (topology.nodes() + topology.links().len() + hops) as u64;
    file.write_with_bar(|out, done| {
        let mut out = BufWriter::new(Lines::new(out, events, done));
        perfetto::write(schedule, &mut out).and_then(|()| out.flush())
    })
}

fn write_html(schedule: &Schedule, chunk: Option<ChunkId>, file: &OutputFile) -> anyhow::Result<()> {
    if let Some(chunk) = chunk {
        let last = schedule.layout.ids().next_back().context("--chunk: the schedule has no chunks; remove it")?;
        ensure!(chunk <= last, "--chunk: the schedule has no chunk {chunk}; give one from 0 to {last}");
    }
    file.write(|out| html::write_schedule(schedule, &Report::of(schedule), chunk, out))
}

fn write_chakra(schedule: &Schedule, path: &Path) -> anyhow::Result<()> {
    ensure!(path != Path::new("-"), "chakra needs a file for each rank; give -o a prefix or a folder");
    let (traces, kind) = (with_bar("Exporting", |_| chakra::traces(schedule))?, schedule.layout.job.kind);
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
    let prefix = if is_folder { path.join(kind.name()) } else { path.to_owned() };
    let prefix = prefix.to_str().context("ASTRA-sim's system file cannot name this path; give -o one that is UTF-8")?;
    // Every path is checked before the first is written.
    let files = (0..traces.len()).map(|rank| OutputFile::open(Path::new(&format!("{prefix}.{rank}.et"))));
    OutputFile::write_set(&files.collect::<anyhow::Result<Vec<_>>>()?, &traces)?;
    let (written, size) = (count(traces.len(), "trace"), schedule.layout.job.size);
    output::note(format_args!("wrote {written} for {size}; ASTRA-sim picks its own routes. Its system file needs:"));
    output::print_data(|out| {
        writeln!(out, "\"{}\": {},", chakra::system_key(kind), serde_json::json!([prefix]))?;
        writeln!(out, "\"preferred-dataset-splits\": 1")
    })
}
