//! Synthesis: planners choose routes, a scheduler times them, and the portfolio keeps the fastest. `solve` is the way in.

mod algorithm;
mod cost;
mod engine;
pub mod engines;
mod error;
mod groups;
mod mirror;
mod pipeline;
mod plan;
mod portfolio;
mod problem;
mod reach;
mod record;
mod reducing;
mod replay;
mod resize;
pub mod rounds;
pub mod routes;
mod scale;
pub mod scheduler;
mod sketch;
mod solve;
mod target;
pub mod timed;
mod what_if;

pub use error::SynthError;
pub use portfolio::Choice;
pub use problem::Budget;
pub use record::Found;
pub use sketch::{Sketch, sketch};
pub use solve::{Healthy, search, solve, solve_beside};
pub use target::{Fitted, Target, synthesize_for};
pub use what_if::{Loss, WhatIf, synthesize, what_if};

use crate::judge::report::Report;
use crate::model::schedule::Schedule;
use algorithm::Algorithm;
use std::fmt;

/// How much work the search may spend. It is counted in steps, never in seconds, so results repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// A fifth of the work of `Normal`.
    Quick,
    /// About a second up to 128 NPUs.
    #[default]
    Normal,
    /// About thirty times the work of `Normal`.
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
