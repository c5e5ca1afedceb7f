//! Writing out a whole schedule, which may be far larger than the form in which it was found.
//!
//! The limit counts moves, one for each chunk of each transfer, because a job's least number is known before any work.

use super::file::OutputFile;
use super::progress::Lines;
use crate::formats::schedule;
use crate::model::collective::{Chunking, Collective, Job};
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use crate::support::units::Bytes;
use crate::synth::{Options, Solution};
use anyhow::{Result, bail};

/// A line of the schedule file, for one chunk on one link.
const LINE_BYTES: f64 = 85.0;

#[derive(clap::Args)]
pub struct ExpansionArgs {
    /// Refuse to write or list a whole schedule that moves chunks more often than this
    #[arg(long, value_name = "N", default_value = "5e7", value_parser = moves, allow_hyphen_values = true)]
    #[arg(help_heading = "Output")]
    max_moves: f64,
}

/// What asks for every transfer.
#[derive(Clone, Copy)]
pub enum Expansion {
    File,
    Listing,
}

/// A schedule is too long to write or list whole.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TooManyMoves(String);

fn moves(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|&moves| moves >= 1.0).ok_or("give a number from 1 up, such as 2e8")
}

impl ExpansionArgs {
    /// Refuses, before the synthesis, a job whose every schedule is too long.
    pub fn check_job(
        &self,
        expansion: Option<Expansion>,
        topology: &Topology,
        collective: &Collective,
        options: &Options,
    ) -> Result<()> {
        let Some(expansion) = expansion else { return Ok(()) };
        let pieces = match collective.chunks {
            Chunking::Fixed(pieces) if !collective.kind.is_custom() => pieces.get(),
            // Trees cut the buffer itself, into fewer chunks than there are ranks.
            _ if collective.kind.reduces_and_spreads() && options.algorithm.is_some() => 0,
            _ => 1,
        };
        self.check(expansion, Job::new(collective, topology)?.least_moves() * f64::from(pieces))
    }

    /// Refuses a schedule of `transfers` that is too long.
    pub fn check_schedule(&self, expansion: Option<Expansion>, schedule: &Schedule, transfers: u64) -> Result<()> {
        let Some(expansion) = expansion else { return Ok(()) };
        let (job, chunks) = (&schedule.layout.job, schedule.layout.chunks.len() as f64);
        let pieces = if job.kind.is_custom() { 1.0 } else { chunks / job.share_count().max(1) as f64 };
        self.check(expansion, (job.least_moves() * pieces).round().max(transfers as f64))
    }

    /// Checks a solution and writes its schedule file.
    pub fn save(&self, Solution { schedule, report, .. }: &Solution, target: &OutputFile) -> Result<()> {
        self.check_schedule(Some(Expansion::File), schedule, report.usage.transfers)?;
        write(schedule, report.usage.transfers, target)
    }

    fn check(&self, expansion: Expansion, moves: f64) -> Result<()> {
        let (asker, other) = match expansion {
            Expansion::File => ("-o would write", "leave -o out"),
            Expansion::Listing => ("the listing would have", "choose a part with --npu or --chunk"),
        };
        let figure = |moves: f64| if moves < 1e6 { format!("{moves:.0}") } else { format!("{moves:.2e}") };
        if moves <= self.max_moves {
            return Ok(());
        }
        let (size, moves, limit) = (Bytes((moves * LINE_BYTES) as u64), figure(moves), figure(self.max_moves));
        bail!(TooManyMoves(format!(
            "{asker} at least {moves} moves of a chunk, about {size} at a line each, but the limit is {limit}; \
             {other}, raise --max-moves, or use fewer chunks or ranks"
        )))
    }
}

/// Streams the schedule file of a schedule with so many `transfers`.
pub fn write(schedule: &Schedule, transfers: u64, target: &OutputFile) -> Result<()> {
    let lines = transfers + (schedule.topology().links().len() + schedule.layout.chunks.len()) as u64;
    target.write_with_bar(|out, done| schedule::write(schedule, Lines::new(out, lines, done)))
}
