//! What mending each fault would gain.

use crate::formats::topology::Machine;
use crate::model::collective::{Collective, Job};
use crate::model::topology::{Damage, Topology};
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use crate::synth::{Options, SynthError, solve};
use crate::tools::predict::{PredictError, Predictor};
use itertools::Itertools;
use std::cmp::Reverse;

/// Whose time counts.
#[derive(Clone, Copy)]
pub enum Runner<'a> {
    /// Predicted.
    Library(&'a Machine),
    /// Simulated.
    Synthesized(&'a Options),
}

#[derive(Debug, thiserror::Error)]
pub enum RepairError {
    #[error(transparent)]
    Predict(#[from] PredictError),
    #[error(transparent)]
    Synth(#[from] SynthError),
}

/// The job on one state of the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// `None` if some ranks cannot reach each other.
    pub time: Option<Picos>,
    /// A job on all healthy NPUs grows when a host is mended.
    pub ranks: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Repair {
    pub fault: Damage,
    /// With all the other faults left.
    pub mended: State,
    /// With no other fault. A worse fault may hide this one until it is mended itself.
    pub alone: State,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Repairs {
    pub now: State,
    pub healthy: State,
    /// The best first, and of equals the one that costs most alone.
    pub each: Vec<Repair>,
}

impl Runner<'_> {
    fn state(self, topology: &Topology, collective: &Collective) -> Result<State, RepairError> {
        let ranks = Job::new(collective, topology).map_err(SynthError::from)?.groups.iter().flatten().unique().count();
        let time = match self {
            Self::Library(machine) => match Predictor::new(topology, machine).time(collective) {
                Err(PredictError::Apart(..)) => None,
                time => Some(time?),
            },
            Self::Synthesized(options) => {
                let narrowed = topology.without_fallback(&collective.groups);
                match solve(narrowed.as_ref().unwrap_or(topology), collective, options, &|_| {}) {
                    Err(SynthError::Unreachable { .. }) => None,
                    solution => Some(solution?.report.time),
                }
            }
        };
        Ok(State { time, ranks })
    }
}

/// `faults` are those of `topology`.
pub fn each_repair(
    (topology, faults): (&Topology, Vec<Damage>),
    collective: &Collective,
    runner: Runner<'_>,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Repairs, RepairError> {
    let all = || 0..faults.len();
    let (without, only) = (|at| all().filter(|&other| other != at).collect_vec(), |at| vec![at]);
    let cases = [all().collect(), Vec::new()].into_iter().chain(all().map(without)).chain(all().map(only));
    let cases = cases.unique().collect_vec();
    let states = in_parallel(&cases, progress, |left| {
        runner.state(&topology.with_only(left.iter().map(|&at| &faults[at])), collective)
    })?;
    let state = |left: Vec<usize>| states[cases.iter().position(|case| *case == left).expect("it was listed")];
    let now = state(all().collect());
    let repair = |at: usize| {
        let mut mended = state(without(at));
        // What runs now also runs once a part is mended.
        if let (Some(after), Some(before), true) = (&mut mended.time, now.time, mended.ranks == now.ranks) {
            *after = before.min(*after);
        }
        Repair { fault: faults[at].clone(), mended, alone: state(only(at)) }
    };
    let time = |state: State| state.time.unwrap_or(Picos::LIMIT);
    let each = all().map(repair).sorted_by_key(|it| (time(it.mended), Reverse(time(it.alone)))).collect();
    Ok(Repairs { now, healthy: state(Vec::new()), each })
}
