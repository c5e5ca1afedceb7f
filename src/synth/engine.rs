//! What an engine is to the portfolio: whether it applies, what it would cost, what it proposes, and how that runs.

use super::SynthError;
pub use super::cost::Cost;
use super::problem::Problem;
use super::timed::Timed;
use crate::support::units::Picos;

/// The most candidates that run side by side. By hand: wider waves learn less from each other.
pub const WAVE: usize = 4;

/// An engine at work on the problem, or the reason why it does not apply.
pub type Started<'a> = Result<Box<dyn Engine<'a> + 'a>, &'static str>;

/// Starts an engine.
pub type Start = for<'a> fn(&'a Problem<'a>) -> Started<'a>;

/// One engine's search on one problem.
pub trait Engine<'a> {
    /// The cost of its cheapest candidate.
    fn least_cost(&self) -> Cost;

    /// The candidates to try next. An engine keeps its turn until it proposes none, and the search ends when no
    /// engine has proposed any in a whole round.
    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>>;
}

/// What an engine is told when it is asked.
pub struct Turn {
    /// The fastest time so far, or never.
    pub best: Picos,
    /// The work that it may plan for.
    pub work: f64,
    /// Whether there is no schedule yet, so that a first candidate runs whatever it costs.
    pub needs_schedule: bool,
    /// The time of each of its last candidates; never, if that was not run or gave no schedule.
    pub times: Vec<Picos>,
}

/// What a running candidate may use.
#[derive(Clone, Copy)]
pub struct Worker<'w> {
    /// Whether it runs alone, and so may take a second thread.
    pub spare_core: bool,
    /// Hears of each further share of the candidate's work that is done.
    pub progress: &'w (dyn Fn(f64) + Sync),
}

/// A candidate's schedule. There is none if its settings do not suit the fabric, or it cannot beat the best.
pub type Outcome = Result<Option<Timed>, SynthError>;

/// One run of an engine.
pub struct Candidate<'a> {
    pub cost: Cost,
    pub run: Box<dyn Fn(Worker<'_>) -> Outcome + Sync + 'a>,
}

impl<'a> Candidate<'a> {
    pub fn new(cost: Cost, run: impl Fn(Worker<'_>) -> Outcome + Sync + 'a) -> Self {
        Self { cost, run: Box::new(run) }
    }
}
