//! A collective's time within a small allowance of work: simulated where that fits, and otherwise bounded.

use crate::bound::{Bound, lower_bound, quick_bound};
use crate::collective::{Collective, Job};
use crate::synth::{self, Effort, Options, Solution, SynthError};
use crate::topology::Topology;
use crate::units::Picos;

/// About a second of one core, in the units of [`synth::least_work`].
pub const ALLOWANCE: f64 = 1e9;

/// A schedule by symmetry is final within this multiple of the bound, and always on more NPUs than this.
const NEAR: f64 = 1.05;
const SEARCHED_NPUS: u32 = 256;

#[derive(Clone, Debug)]
pub struct Estimate {
    /// The bound's, unless `simulated`.
    pub time: Picos,
    pub simulated: bool,
    pub bound: Bound,
    /// A schedule found by symmetry is simulated without being unfolded into one.
    pub solution: Option<Solution>,
}

impl From<Solution> for Estimate {
    fn from(solution: Solution) -> Self {
        Self {
            time: solution.report.time,
            simulated: true,
            bound: solution.report.bound.clone(),
            solution: Some(solution),
        }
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
    let thorough = options.effort == Effort::Thorough;
    let bound = if thorough || synth::bound_work(topology) <= work {
        lower_bound(topology, &job)
    } else {
        quick_bound(topology, &job)
    };
    let folded = synth::symmetric_time(
        topology,
        &job,
        collective.chunks,
        options.seed,
        if thorough { 10.0 * ALLOWANCE } else { work / 2.0 },
        thorough,
    )?;
    let solution = match folded {
        Some(time) if topology.npus() > SEARCHED_NPUS || (!thorough && time.0 as f64 <= bound.time.0 as f64 * NEAR) => {
            Ok(None)
        }
        _ if thorough => synth::synthesize(topology, collective, options).map(Some),
        _ => synth::synthesize_within(
            topology,
            collective,
            options.seed,
            if folded.is_some() { work / 2.0 } else { work },
            || bound.clone(),
        ),
    };
    match solution {
        Ok(Some(solution)) if folded.is_none_or(|time| solution.report.time < time) => Ok(solution.into()),
        Ok(_) | Err(SynthError::TooLarge { .. }) => {
            Ok(Estimate { time: folded.unwrap_or(bound.time), simulated: folded.is_some(), bound, solution: None })
        }
        Err(error) => Err(error),
    }
}
