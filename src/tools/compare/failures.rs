//! What the loss of each cable costs.

use super::cable::Cable;
use crate::model::collective::Collective;
use crate::model::topology::{NodeId, Topology};
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use crate::synth::{Healthy, Options, Solution, SynthError, solve, solve_beside};
use std::cmp::Reverse;

/// A synthesized time and its bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    pub time: Picos,
    pub bound: Picos,
}

/// What the job comes to without a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Survived(Outcome),
    /// Data can no longer get from one to the other.
    Disconnected {
        from: NodeId,
        to: NodeId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub cable: Cable,
    /// Its position in the list of classes.
    pub class: usize,
    pub loss: Loss,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failures {
    pub intact: Outcome,
    /// The worst first; of equals, the first cable.
    pub losses: Vec<Failure>,
}

/// Synthesizes `collective` on the whole fabric and without the first cable of each class, all with the same options.
pub fn each_link_failure(
    topology: &Topology,
    collective: &Collective,
    classes: &[Vec<Cable>],
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Failures, SynthError> {
    let share = 1.0 / (classes.len() + 1) as f64;
    let whole = solve(topology, collective, options, &|done| progress(done * share))?;
    let outcome = |Solution { report, .. }: &Solution| Outcome { time: report.time, bound: report.bound.time };
    let without = |cable: Cable| match solve_beside(
        Healthy { solution: Some(&whole), work: 0 },
        &cable.cut_from(topology),
        collective,
        options,
        &|_| {},
    ) {
        Ok(solution) => Ok(Loss::Survived(outcome(&solution))),
        Err(SynthError::Unreachable { from, to, .. }) => Ok(Loss::Disconnected { from, to }),
        Err(error) => Err(error),
    };
    let numbered: Vec<_> = classes.iter().enumerate().collect();
    let losses = in_parallel(&numbered, &|done| progress(share + done * (1.0 - share)), |&(class, cables)| {
        let first = without(cables[0])?;
        // Each cable cuts off NPUs of its own, and finding them takes no search.
        let loss = |cable| if let Loss::Survived(_) = first { Ok(first) } else { without(cable) };
        let failures = cables.iter().map(|&cable| Ok(Failure { cable, class, loss: loss(cable)? }));
        failures.collect::<Result<Vec<_>, SynthError>>()
    })?;
    let mut losses = losses.concat();
    losses.sort_by_key(|&Failure { cable, loss, .. }| match loss {
        Loss::Disconnected { .. } => (None, cable.link),
        Loss::Survived(outcome) => (Some(Reverse(outcome)), cable.link),
    });
    // A schedule that does without a cable runs with it too, so the loss of one never saves time.
    let times =
        losses.iter().filter_map(|it| if let Loss::Survived(outcome) = it.loss { Some(outcome.time) } else { None });
    Ok(Failures { intact: Outcome { time: times.fold(whole.report.time, Picos::min), ..outcome(&whole) }, losses })
}
