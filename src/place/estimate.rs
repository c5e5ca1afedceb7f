//! A collective's time within a small allowance of work: simulated where that fits, and otherwise bounded.

use crate::bound::{Bound, lower_bound, quick_bound};
use crate::collective::{Collective, Job};
use crate::synth::{self, Effort, Options, Solution, SynthError};
use crate::topology::Topology;
use crate::units::Picos;

/// About a second of one core, in the units of [`synth::least_work`].
pub const ALLOWANCE: f64 = 1e9;

#[derive(Clone, Debug)]
pub struct Estimate {
    /// The simulated time if there is a solution, and otherwise the bound's.
    pub time: Picos,
    pub bound: Bound,
    pub solution: Option<Solution>,
}

impl From<Solution> for Estimate {
    fn from(solution: Solution) -> Self {
        Self { time: solution.report.time, bound: solution.report.bound.clone(), solution: Some(solution) }
    }
}

/// Synthesizes if that fits `share` of the allowance. [`Effort::Thorough`] synthesizes whatever fits in memory.
pub fn estimate(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    share: f64,
) -> Result<Estimate, SynthError> {
    let (job, work) = (Job::new(collective, topology)?, share * ALLOWANCE);
    let bound =
        || if synth::bound_work(topology) <= work { lower_bound(topology, &job) } else { quick_bound(topology, &job) };
    let solution = match options.effort {
        Effort::Thorough => synth::synthesize(topology, collective, options).map(Some),
        _ => synth::synthesize_within(topology, collective, options.seed, work, bound),
    };
    match solution {
        Ok(Some(solution)) => Ok(solution.into()),
        Ok(None) | Err(SynthError::TooLarge { .. }) => {
            let bound = bound();
            Ok(Estimate { time: bound.time, bound, solution: None })
        }
        Err(error) => Err(error),
    }
}
