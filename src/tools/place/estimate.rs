//! A collective's time within a small allowance of work: simulated where that fits, and otherwise bounded.

use crate::judge::bound::{Bound, quick_bound};
use crate::judge::sim::SimError;
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::{self, Budget, Effort, Found, Options, Solution, SynthError};

/// About a second of one core, in the portfolio's units of work.
pub const ALLOWANCE: f64 = 1e9;

#[derive(Clone, Debug)]
pub struct Estimate {
    /// The bound's, unless `simulated`.
    pub time: Picos,
    pub simulated: bool,
    pub bound: Bound,
    /// Only where a schedule was asked for.
    pub solution: Option<Solution>,
}

impl From<Solution> for Estimate {
    fn from(solution: Solution) -> Self {
        let (time, bound) = (solution.report.time, solution.report.bound.clone());
        Self { time, simulated: true, bound, solution: Some(solution) }
    }
}

/// Synthesizes if that fits `share` of the allowance. [`Effort::Thorough`] synthesizes whatever fits in memory.
pub fn estimate(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    share: f64,
) -> Result<Estimate, SynthError> {
    let budget =
        if options.effort == Effort::Thorough { Budget::of(options.effort) } else { Budget::within(share * ALLOWANCE) };
    let Found { bound, best, .. } = match synth::search(topology, collective, options, budget, &|_| {}) {
        Err(SynthError::TooLarge { .. }) => {
            Found { bound: quick_bound(topology, &Job::new(collective, topology)?), best: None, work: 0 }
        }
        found => found?,
    };
    if bound.time > Picos::LIMIT {
        return Err(SimError::TooLong.into());
    }
    let time = best.map(|(timed, _)| timed.verified_time()).transpose()?;
    Ok(Estimate { time: time.unwrap_or(bound.time), simulated: time.is_some(), bound, solution: None })
}
