//! `tacos halo --run`: solves on the partition over the communicator, and holds each part against a serial solve.

use crate::cli::CheckFailed;
use crate::cli::args::launch::LaunchArgs;
use crate::cli::output::progress::{Done, with_bar};
use crate::cli::output::{GOOD, count, field, words};
use crate::runtime::{self, Communicator, Element, Rank, Reduction, RunError};
use crate::tools::halo::{HaloPlan, Parts, Poisson, Real, Serial, Stencil};
use anyhow::{Result, bail};
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Run")]
pub struct RunArgs {
    /// Solve Poisson's equation by Jacobi iteration on the 2D partition, and compare it with a serial solve
    #[arg(long)]
    run: bool,
    /// The Jacobi steps of --run [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), allow_negative_numbers = true)]
    steps: Option<u32>,
    #[command(flatten)]
    launch: LaunchArgs,
}

/// What a run found.
#[derive(Serialize)]
pub struct Outcome {
    /// The first rank of this process.
    #[serde(skip)]
    pub rank: Rank,
    correct: bool,
    steps: u32,
    /// With the NPUs that only relay.
    run_ranks: usize,
    different_cells: u64,
    different_ranks: Vec<usize>,
    last_change: f64,
    /// Of the slowest rank, on the CPUs that ran it.
    measured_step_us: f64,
}

impl RunArgs {
    /// The problem to solve, if the flags ask for a run.
    pub fn problem(&self, stencil: Stencil) -> Result<Option<Poisson>> {
        match self.steps.map(|_| "--steps").or(self.launch.any_flag()).filter(|_| !self.run) {
            Some("--rank") => bail!("--rank is this process's rank in a run; add --run, or choose NPUs with --ranks"),
            Some(flag) => bail!("{flag} is for a run; add --run, or remove it"),
            None => {}
        }
        Ok(self.run.then(|| Poisson::new(stencil, self.steps.unwrap_or(10))).transpose()?)
    }

    pub fn reports(&self, outcome: &Outcome) -> bool {
        self.launch.reports(outcome.rank)
    }

    pub fn solve(&self, poisson: &Poisson, plan: &HaloPlan) -> Result<Outcome> {
        if poisson.is_single_precision() {
            self.solve_in::<f32>(poisson, plan)
        } else {
            self.solve_in::<f64>(poisson, plan)
        }
    }

    fn solve_in<T: Real + Element>(&self, poisson: &Poisson, plan: &HaloPlan) -> Result<Outcome> {
        let (exchange, serial) = (runtime::Plan::new(&plan.solution.schedule)?, OnceLock::new());
        let ranks = self.launch.own_ranks(exchange.ranks())?;
        poisson.check_memory(&plan.layout, ranks.into_iter().map(Rank::index))?;
        with_bar("Solving", |done| {
            let work = |comm: &mut Communicator| solve_rank::<T>(comm, poisson, &plan.layout, &exchange, &serial, done);
            Ok(self.launch.first_rank(exchange.ranks(), work)?.1)
        })
    }
}

fn solve_rank<T: Real + Element>(
    comm: &mut Communicator,
    poisson: &Poisson,
    layout: &Parts,
    exchange: &runtime::Plan,
    serial: &OnceLock<Serial<T>>,
    done: Done<'_>,
) -> Result<Outcome, RunError> {
    let (parts, rank) = (&layout.partition.parts, comm.rank().0 as usize);
    // Ranks must also agree on the parts: different speeds can lead to the same schedule.
    comm.agree(&format!("{poisson}, parts {:016x}", FxBuildHasher.hash_one(parts)))?;
    // The serial solve has as many steps again.
    let mut steps = 0.0;
    let mut step = || {
        steps += 1.0;
        done(steps / 2.0 / f64::from(poisson.steps));
    };
    let mut run = |sent: &[T], received: &mut [T]| {
        step();
        if parts.len() == 1 { Ok(()) } else { comm.run(exchange, sent, received, Reduction::Sum) }
    };
    let (part, elapsed) = match rank < parts.len() {
        true => poisson.part(layout, rank, run).map(|(part, elapsed)| (Some(part), elapsed))?,
        false => (0..poisson.steps).try_for_each(|_| run(&[], &mut [])).map(|()| (None, Duration::ZERO))?,
    };
    let times = comm.share(&(elapsed.as_secs_f64() * 1e6 / f64::from(poisson.steps)))?;

    // Relays wait for it too, so that they do not time out on those who do.
    let serial = serial.get_or_init(|| poisson.serial(step));
    let differences = comm.share(&part.map_or(0, |part| part.differences(&serial.field)))?;
    let different_ranks: Vec<_> = (0..differences.len()).filter(|&rank| differences[rank] > 0).collect();
    Ok(Outcome {
        rank: comm.rank(),
        correct: different_ranks.is_empty(),
        steps: poisson.steps,
        run_ranks: differences.len(),
        different_cells: differences.iter().sum(),
        different_ranks,
        last_change: serial.last_change,
        measured_step_us: times.into_iter().fold(0.0, f64::max),
    })
}

impl Outcome {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.check() {
            Ok(()) => {
                field(out, "Result", format_args!("{GOOD}correct{GOOD:#}: equal to the serial solve, bit for bit"))
            }
            Err(wrong) => field(out, "Result", format_args!("wrong: {wrong}")),
        }?;
        let (steps, ranks) = (count(self.steps, "Jacobi step"), count(self.run_ranks, "rank"));
        field(out, "Poisson run", format_args!("{steps} on {ranks}; RMS change {:.3e} in the last", self.last_change))?;
        field(out, "Measured step", format_args!("{}, on CPUs", words::time(self.measured_step_us)))
    }

    pub fn check(&self) -> Result<(), CheckFailed> {
        let Some(first) = self.different_ranks.first() else { return Ok(()) };
        let (cells, ranks) = (count(self.different_cells, "cell"), count(self.different_ranks.len(), "rank"));
        Err(CheckFailed(format!("the run differs from the serial solve in {cells} on {ranks}, first on rank {first}")))
    }
}
