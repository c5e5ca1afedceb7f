//! The textbook algorithms as candidates of the search, or alone.

use super::judge::Timed;
use super::{Search, Solution, Stop, SynthError};
use crate::baseline::{self, Algorithm, Allowance, Draft, Refusal};
use crate::bound::lower_bound;
use crate::collective::{Chunking, Job};
use crate::report::Report;
use crate::sim::SimError;
use crate::topology::Topology;
use crate::units::Picos;
use std::sync::Arc;

/// The fastest textbook schedule.
pub struct Winner {
    pub timed: Timed,
    pub algorithm: Algorithm,
    /// Pieces per share.
    pub pieces: u32,
    /// How many variants were built.
    pub built: u32,
}

impl Winner {
    fn new(Draft { schedule, algorithm, pieces, built }: Draft) -> Result<Self, SynthError> {
        Ok(Self { timed: Timed::new(&schedule)?, algorithm, pieces, built })
    }
}

/// The fastest variant of `algorithms` that is strictly faster than `beat`. Algorithms that do not apply, or that are
/// past the work budget, are left out.
pub fn best(
    topology: &Arc<Topology>,
    job: &Job,
    chunking: Chunking,
    algorithms: &[Algorithm],
    beat: Picos,
) -> Result<Option<Winner>, SynthError> {
    let draft = baseline::fastest(topology, job, chunking, algorithms, beat, Allowance::Usual);
    draft.unwrap_or(None).map(Winner::new).transpose()
}

/// The fastest variant of one algorithm, or `None` if it is past the allowance.
pub fn alone(
    topology: &Arc<Topology>,
    job: &Job,
    chunking: Chunking,
    algorithm: Algorithm,
    allowance: Allowance,
) -> Result<Option<Winner>, SynthError> {
    match baseline::fastest(topology, job, chunking, &[algorithm], Picos::NEVER, allowance) {
        Ok(draft) => Winner::new(draft.ok_or(SimError::TooLong)?).map(Some),
        Err(Refusal::OverBudget) => Ok(None),
        Err(Refusal::Mismatch(reason)) => Err(SynthError::NotApplicable { algorithm, reason }),
        Err(Refusal::TooLarge { transfers, needed, limit }) => Err(SynthError::TooLarge { transfers, needed, limit }),
        Err(Refusal::Sim(error)) => Err(error.into()),
    }
}

/// One algorithm in place of the search.
pub(super) fn run(
    topology: &Arc<Topology>,
    job: &Job,
    chunking: Chunking,
    algorithm: Algorithm,
) -> Result<Solution, SynthError> {
    let winner = alone(topology, job, chunking, algorithm, Allowance::Unlimited)?.expect("there is no budget to pass");
    let (schedule, usage) = winner.timed.verified()?;
    let search =
        Search { engine: algorithm.name(), chunks: winner.pieces, candidates: winner.built, stop: Stop::EffortSpent };
    Ok(Solution { report: Report::new(&schedule, lower_bound(topology, job), usage), schedule, search })
}
