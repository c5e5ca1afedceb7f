//! The engines, and the search that chooses among their schedules.

mod candidate;
mod error;
mod folded;
mod gossip;
mod judge;
mod matching;
mod mirror;
mod reach;
mod routing;
mod search;
pub mod textbook;
mod trials;
mod within;

pub use error::SynthError;
pub use within::{bound_work, least_work, symmetric_time, synthesize_within};

use crate::baseline::Algorithm;
use crate::collective::{Collective, Job};
use crate::report::Report;
use crate::schedule::Schedule;
use crate::topology::Topology;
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
pub fn synthesize(topology: &Topology, collective: &Collective, options: &Options) -> Result<Solution, SynthError> {
    synthesize_with_progress(topology, collective, options, &|_| {})
}

/// As [`synthesize`], calling `progress` from the workers with the share of the work that is done.
pub fn synthesize_with_progress(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    let job = Job::new(collective, topology)?;
    reach::check(topology, &job)?;
    if let Some(algorithm) = options.algorithm {
        return textbook::run(&Arc::new(topology.clone()), &job, collective.chunks, algorithm);
    }
    search::run(&Arc::new(topology.clone()), &job, collective.chunks, options, progress)
}
