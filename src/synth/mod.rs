//! The engines, and the portfolio that chooses among their schedules.

mod algorithm;
mod cost;
mod engine;
pub mod engines;
mod error;
mod mirror;
mod pipeline;
mod plan;
mod portfolio;
mod problem;
mod reach;
mod reducing;
pub mod rounds;
pub mod routes;
mod scale;
mod scheduler;
mod target;
mod timed;
mod tuning;
mod what_if;

pub use error::SynthError;
pub use portfolio::Found;
pub use problem::Budget;
pub use target::{Fitted, Target, synthesize_for};
pub use tuning::portfolio::bound_work;
pub use what_if::{Loss, WhatIf, what_if};

use crate::judge::report::Report;
use crate::model::collective::{Collective, Job};
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use algorithm::Algorithm;
use problem::Problem;
use std::fmt;
use std::sync::Arc;

/// How much work the search may spend. It is counted in steps, never in seconds, so results repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// A few candidates.
    Quick,
    /// Seconds at most on a cluster of servers.
    #[default]
    Normal,
    /// About ten times the work of `Normal`.
    Thorough,
}

/// How to search.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// One seed gives the same schedule at any thread count.
    pub seed: u64,
    /// How much work to spend.
    pub effort: Effort,
    /// A textbook algorithm to use in place of the search. It takes no notice of the seed or the effort.
    pub algorithm: Option<Algorithm>,
    /// The one engine to run, named as [`Search::engine`] names it.
    pub engine: Option<String>,
}

/// Why the search stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The schedule is so near the lower bound that this effort looks no further.
    MetLowerBound,
    /// No schedule with this chunk count and one chunk per message is faster.
    MetRoundBound,
    /// Every candidate that the effort pays for was tried.
    EffortSpent,
}

impl Stop {
    /// A stable name for scripts.
    pub fn name(self) -> &'static str {
        match self {
            Self::MetLowerBound => "met-lower-bound",
            Self::MetRoundBound => "met-round-bound",
            Self::EffortSpent => "effort-spent",
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MetLowerBound => "near enough to the lower bound for this effort",
            Self::MetRoundBound => "met the round bound for this chunk count",
            Self::EffortSpent => "spent its effort",
        })
    }
}

/// What the search did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Search {
    /// The engine that won.
    pub engine: &'static str,
    /// The pieces per share of the winner.
    pub chunks: u32,
    /// How many candidates were tried.
    pub candidates: u32,
    /// Why no more were.
    pub stop: Stop,
    /// The work that was spent on them, in the units of a budget.
    pub(crate) work: u64,
}

/// A verified and simulated schedule.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solution {
    /// The schedule, with the simulator's times.
    pub schedule: Schedule,
    /// Its figures.
    pub report: Report,
    /// How it was found.
    pub search: Search,
}

/// Finds a fast schedule for `collective` on `topology`, on rayon's current thread pool.
///
/// On a fabric with faults the job is first solved without them, and the result is no slower than that schedule's
/// replay, where it can still run.
pub fn synthesize(topology: &Topology, collective: &Collective, options: &Options) -> Result<Solution, SynthError> {
    let may_replay = engines::chosen(options)?.is_none_or(|engine| engine == engines::replay::NAME);
    let has_same_job = |intact: &&Topology| Job::new(collective, intact) == Job::new(collective, topology);
    let healthy = topology.intact().map(Arc::as_ref).filter(|intact| may_replay && has_same_job(intact));
    Ok(what_if((topology, healthy), collective, options, &|_| {})?.solution)
}

/// One search on the fabric as it is. The workers call `progress` with the share of the work that is done.
pub fn solve(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    solve_beside(None, topology, collective, options, progress)
}

/// Searches with the replay of a `related` solution, from a fabric with the same nodes, among the candidates.
pub fn solve_beside(
    related: Option<&Solution>,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    let found = search_beside(related, topology, collective, options, Budget::of(options.effort), progress)?;
    Ok(found.into_solution()?.expect("only a strict budget ends without a schedule"))
}

/// Runs the portfolio on `budget`, which stands for the options' effort.
pub fn search(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    budget: Budget,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Found, SynthError> {
    search_beside(None, topology, collective, options, budget, progress)
}

fn search_beside(
    related: Option<&Solution>,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    budget: Budget,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Found, SynthError> {
    let (job, topology) = (Job::new(collective, topology)?, Arc::new(topology.clone()));
    reach::check(&topology, &job)?;
    let mut problem = Problem::new((&topology, &job), collective.chunks, options, budget);
    problem.related = related;
    problem.solve_part = Some(|part, progress| portfolio::search(part, progress)?.into_solution());
    match topology.reducing_switches() {
        [] => portfolio::search(&problem, progress),
        _ => reducing::search(&problem, budget, progress),
    }
}
