//! `tacos run`.

use crate::cli::CheckFailed;
use crate::cli::args::launch::LaunchArgs;
use crate::cli::args::{Given, ScheduleArg};
use crate::cli::output::progress::with_bar;
use crate::cli::output::summary::{self, GIGA};
use crate::cli::output::{self, BAD, GOOD, ReportFormat, count, field, words};
use crate::judge::report::bandwidths;
use crate::model::schedule::Schedule;
use crate::runtime::trial::{Outcome, Times, Trial};
use crate::runtime::{ElementType, Merge, Plan, Rank, Reduction};
use crate::support::names::{self, UnknownName};
use anyhow::{Context, bail};
use serde::Serialize;
use std::io::{self, Write};
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  tacos run schedule.json
  tacos run schedule.json --dtype i64 --op max --format json
  tacos run schedule.json --rank 1 --id-file /shared/job.id
  mpirun -np 8 tacos run schedule.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    typed: Given,
    #[command(flatten)]
    schedule: ScheduleArg,
    /// The buffers' elements: f16, bf16, f32, f64, u8, i8, i32 or i64
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = element)]
    dtype: ElementType,
    /// How values are reduced: sum, avg, product, min, max, minimum, maximum, band, bor or bxor
    #[arg(long, default_value = "sum", value_parser = reduction)]
    op: Reduction,
    /// Timed runs, after one that warms up
    #[arg(long, value_name = "N", default_value_t = 5, allow_hyphen_values = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    iterations: u32,
    /// What carries the data
    #[arg(long, default_value = "tcp", ignore_case = true)]
    transport: Transport,
    /// How to report
    #[arg(long, default_value = "table", ignore_case = true)]
    format: ReportFormat,
    #[command(flatten)]
    launch: LaunchArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Transport {
    /// Built in, and not encrypted
    Tcp,
    /// The system's MPI, in a build with the feature `mpi`. It also checks and times MPI's own collective
    Mpi,
}

fn element(name: &str) -> Result<ElementType, UnknownName> {
    names::choose("type", name, ElementType::ALL, ElementType::name)
}

fn reduction(name: &str) -> Result<Reduction, UnknownName> {
    names::choose("reduction", name, Reduction::ALL, Reduction::name)
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    Merge::new(args.dtype, args.op)?;
    let schedule = args.schedule.load_verified()?;
    let plan = Plan::new(&schedule).with_context(|| args.schedule.name())?;
    let trial = Trial { element: args.dtype, reduction: args.op, iterations: args.iterations };
    let (rank, outcome) = match args.transport {
        Transport::Tcp => {
            trial
                .check_fits(&plan, args.launch.own_ranks(plan.ranks())?, false)
                .with_context(|| args.schedule.name())?;
            with_bar("Running", |done| {
                args.launch.first_rank(plan.ranks(), |communicator| trial.run(communicator, &plan, None, done))
            })?
        }
        Transport::Mpi => match args.launch.tcp_flag() {
            Some(flag) => bail!("{flag} is for --transport tcp, and MPI finds its ranks itself; remove it"),
            None => over_mpi(&plan, &trial, args.launch.timeout())?,
        },
    };
    let report = Report { args, schedule: &schedule, ranks: plan.ranks(), rank, outcome: &outcome };
    if args.launch.reports(rank) {
        let job = &schedule.layout.job;
        let reduces = job.kind.reduces();
        if !reduces && job.custom.iter().all(|chunk| chunk.sources.npus(&job.groups[chunk.group as usize]).len() < 2) {
            args.typed.note_idle("op", &format!("this {} schedule reduces no values", job.kind));
        }
        match args.format {
            ReportFormat::Table => output::print(|out| report.write(out))?,
            ReportFormat::Json => output::print_json(&report.json())?,
        }
    }
    let Some((rank, how)) = outcome.mismatches.first() else { return Ok(()) };
    let wrong = count(outcome.mismatches.len(), "rank");
    bail!(CheckFailed(format!("the result is wrong on {wrong}; on rank {rank}, {how}")))
}

#[cfg(feature = "mpi")]
fn over_mpi(plan: &Plan, trial: &Trial, timeout: Duration) -> anyhow::Result<(Rank, Outcome)> {
    let give_up = |error| -> ! {
        output::error(error);
        std::process::exit(1)
    };
    with_bar("Running", |done| crate::runtime::mpi::run(plan, trial, timeout, give_up, done))
        .map_err(crate::cli::args::launch::failure)
}

#[cfg(not(feature = "mpi"))]
fn over_mpi(_: &Plan, _: &Trial, _: Duration) -> anyhow::Result<(Rank, Outcome)> {
    bail!(
        "this tacos was built without MPI; install it with the cargo feature `mpi`, or use --transport tcp, which mpirun can launch too"
    )
}

struct Report<'a> {
    args: &'a Args,
    schedule: &'a Schedule,
    ranks: usize,
    rank: Rank,
    outcome: &'a Outcome,
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

impl Report<'_> {
    fn bandwidths(&self) -> (f64, f64) {
        bandwidths(&self.schedule.layout.job, self.outcome.times.median().as_secs_f64())
    }

    fn json(&self) -> serde_json::Value {
        let (Self { args, outcome, .. }, job, (algbw, busbw)) = (self, &self.schedule.layout.job, self.bandwidths());
        serde_json::json!({
            "correct": outcome.mismatches.is_empty(),
            "ranks": self.ranks,
            "rank": self.rank,
            "collective": job.kind.name(),
            "size_bytes": job.size.0,
            "dtype": args.dtype.name(),
            "op": args.op.name(),
            "transport": args.transport,
            "iterations": args.iterations,
            "time_us": micros(outcome.times.median()),
            "fastest_time_us": micros(outcome.times.fastest()),
            "slowest_time_us": micros(outcome.times.slowest()),
            "algbw_gb_per_s": algbw / GIGA,
            "busbw_gb_per_s": busbw / GIGA,
            "simulated_time_us": self.schedule.time().micros(),
            "mpi_time_us": outcome.rival_times.as_ref().map(|times| micros(times.median())),
            "checksum": format!("{:016x}", outcome.checksum),
        })
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (Self { args, outcome, .. }, (algbw, busbw)) = (self, self.bandwidths());
        let spread = |times: &Times| {
            let [median, fastest, slowest] =
                [times.median(), times.fastest(), times.slowest()].map(micros).map(words::time);
            format!("{median} (median of {}; {fastest} to {slowest})", count(args.iterations, "run"))
        };
        match outcome.mismatches.len() {
            0 => field(out, "Result", format_args!("{GOOD}correct{GOOD:#} on every rank"))?,
            wrong => field(out, "Result", format_args!("{BAD}wrong{BAD:#} on {}", count(wrong, "rank")))?,
        }
        field(out, "Measured time", spread(&outcome.times))?;
        match &outcome.rival_times {
            Some(times) => field(out, "MPI's own", spread(times))?,
            None if args.transport == Transport::Mpi => field(out, "MPI's own", "none: MPI has no call for this job")?,
            None => {}
        }
        summary::write_bandwidths(algbw, busbw, out)?;
        field(out, "Simulated time", format_args!("{} on the schedule's own fabric", self.schedule.time()))?;
        summary::write_job(self.schedule, out)?;
        let over = if args.transport == Transport::Mpi { "MPI" } else { "TCP" };
        let relays = match self.ranks - self.schedule.layout.job.ranks() {
            0 => String::new(),
            relays => format!(" ({})", count(relays, "relay")),
        };
        field(
            out,
            "Run",
            format_args!("{}{relays} over {over}, {} {}", count(self.ranks, "rank"), args.dtype.name(), args.op.name()),
        )?;
        field(out, "Checksum", format_args!("{:016x}", outcome.checksum))
    }
}
