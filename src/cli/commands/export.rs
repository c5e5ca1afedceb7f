//! `tacos export`.

use super::export_msccl::{self, MscclArgs};
use super::synth_for::ROUND_COST;
use crate::cli::args::Given;
use crate::cli::args::inputs::protect_input;
use crate::cli::args::schedule_arg::{Content, ScheduleArg};
use crate::cli::output::progress::{Lines, with_bar};
use crate::cli::output::{self, OutputFile, count};
use crate::formats::msccl::Dialect;
use crate::formats::{chakra, html, perfetto, rounds};
use crate::judge::report::Report;
use crate::model::collective::ChunkId;
use crate::model::schedule::Schedule;
use crate::support::units::Picos;
use crate::synth::rounds::Rounds;
use anyhow::{Context, bail, ensure};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "\
Examples:
  tacos export schedule.json --to html -o schedule.html
  tacos export schedule.json --to msccl --in-place -o algo.xml
  tacos export schedule.json --to perfetto -o trace.json
  tacos export schedule.json --to chakra -o all-reduce";

/// As a share of the schedule's time.
const NOTABLE_LAG: f64 = 0.02;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormat {
    /// XML for Microsoft's MSCCL runtime (microsoft/msccl)
    Msccl,
    /// MSCCL XML for RCCL before 2.28.3, and for Azure's MSCCL executor
    Rccl,
    /// One Chakra trace for each NPU, for ASTRA-sim
    Chakra,
    /// A page that draws the schedule and works offline
    Html,
    /// A Chrome trace with a track for each link
    Perfetto,
    /// JSON of the rounds of sends and receives that the Python package runs
    Rounds,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    schedule: ScheduleArg,
    /// The format
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: ExportFormat,
    /// The file, or `-` for standard output; for chakra, the prefix of PREFIX.N.et, or a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// For html, the chunk whose path the page opens on
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    chunk: Option<u32>,
    /// For rounds, what each costs on top of its transfers [default: what the schedule was searched with, or 2us]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    round_cost: Option<Picos>,
    #[command(flatten)]
    msccl: MscclArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let dialect = match args.to {
        ExportFormat::Msccl => Some(Dialect::Msccl),
        ExportFormat::Rccl => Some(Dialect::Rccl),
        ExportFormat::Chakra | ExportFormat::Html | ExportFormat::Perfetto | ExportFormat::Rounds => None,
    };
    if let (None, Some(flag)) = (dialect, args.given.flags::<MscclArgs>().first()) {
        bail!("{flag} is only for --to msccl and --to rccl; remove it");
    }
    ensure!(args.chunk.is_none() || args.to == ExportFormat::Html, "--chunk is only for --to html; remove it");
    if args.to != ExportFormat::Rounds {
        args.given.note_idle("round_cost", "only --to rounds has rounds");
    }
    protect_input(&args.schedule.name(), Some(&args.output))?;
    // Chakra's files are known only from the schedule.
    let file = (args.to != ExportFormat::Chakra).then(|| OutputFile::open(&args.output)).transpose()?;
    let Content::Schedule(schedule) = args.schedule.read()? else {
        bail!("{} is XML, not a schedule; give the file that `tacos synth -o` wrote", args.schedule.name());
    };
    dialect.map_or(Ok(()), |dialect| export_msccl::check_limits(&schedule, dialect))?;
    if args.to == ExportFormat::Rounds {
        Rounds::check_limits(&schedule).with_context(|| args.schedule.name())?;
    }
    let schedule = args.schedule.verified(schedule)?;
    let Some(file) = file else { return write_chakra(&schedule, &args.output) };
    match args.to {
        ExportFormat::Msccl => export_msccl::run(&args.msccl, Dialect::Msccl, &schedule, &file),
        ExportFormat::Rccl => export_msccl::run(&args.msccl, Dialect::Rccl, &schedule, &file),
        ExportFormat::Chakra => unreachable!("it has no one file"),
        ExportFormat::Html => write_html(&schedule, args.chunk.map(ChunkId), &file),
        ExportFormat::Perfetto => write_perfetto(&schedule, &file),
        ExportFormat::Rounds => {
            let cost = args.round_cost.or(schedule.layout.job.round_cost).map_or_else(|| ROUND_COST.parse(), Ok)?;
            let rounds = Rounds::of(&schedule, cost).with_context(|| args.schedule.name())?;
            file.write(|out| rounds::write(&schedule.layout, &rounds, out))
        }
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
    ensure!(path != Path::new("-"), "chakra needs a file for each NPU; give -o a prefix or a folder");
    let (traces, kind) = (with_bar("Exporting", |_| chakra::traces(schedule))?, schedule.layout.job.kind);
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
    let prefix = if is_folder { path.join(kind.name()) } else { path.to_owned() };
    let prefix = prefix.to_str().context("ASTRA-sim's system file cannot name this path; give -o one that is UTF-8")?;
    // Every path is checked before the first is written.
    let files = (0..traces.files.len()).map(|at| OutputFile::open(Path::new(&format!("{prefix}.{at}.et"))));
    OutputFile::write_set(&files.collect::<anyhow::Result<Vec<_>>>()?, &traces.files)?;
    describe_chakra(&traces, schedule);
    output::note(format_args!(
        "wrote {} for {}; in ASTRA-sim's system file, these lines must replace any with the same keys:",
        count(traces.files.len(), "trace"),
        schedule.layout.job.size
    ));
    output::print_data(|out| {
        writeln!(out, "\"{}\": {},", chakra::system_key(kind), serde_json::json!([prefix]))?;
        writeln!(out, "\"preferred-dataset-splits\": 1")
    })
}

fn describe_chakra(traces: &chakra::Traces, schedule: &Schedule) {
    if traces.npus.len() < schedule.topology().npus() as usize {
        let npus: Vec<_> = traces.npus.iter().map(|npu| npu.0).collect();
        output::note(format_args!(
            "the traces are for some of the NPUs, so the workload must use this communicator group, in this order: {}",
            serde_json::json!({"1": npus})
        ));
    }
    if traces.split > 0 {
        output::note(format_args!(
            "ASTRA-sim's switches store and forward, so {} became up to 32 messages each",
            count(traces.split, "transfer")
        ));
    }
    if traces.lag.0 as f64 > NOTABLE_LAG * schedule.time().0 as f64 {
        output::note(format_args!(
            "ASTRA-sim starts a link's next transfer only when the last has arrived, which may add {} to the \
             schedule's {}",
            traces.lag,
            schedule.time()
        ));
    }
}
