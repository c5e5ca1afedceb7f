//! Ranks the shapes of one size of slice, fastest first.

use super::estimate::Estimate;
use super::mesh::{Basis, MeshPlan};
use super::tpu::{Network, TpuPlan, Version};
use super::wiring::Wiring;
use crate::model::topology::{Topology, TopologyError};
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use itertools::Itertools;
use std::collections::HashMap;

/// The time of one job on one shape.
#[derive(Clone, Copy)]
pub struct Score {
    simulated: Option<Picos>,
    /// A collective's lower bound, or a mesh's modelled time.
    pub estimate: Picos,
}

impl Score {
    pub fn of_collective(found: &Estimate) -> Self {
        Self { simulated: found.simulated.then_some(found.time), estimate: found.bound.time }
    }

    pub fn of_mesh(plan: &MeshPlan) -> Self {
        Self { simulated: (plan.basis != Basis::Modelled).then_some(plan.time), estimate: plan.modelled }
    }

    pub fn is_simulated(self) -> bool {
        self.simulated.is_some()
    }

    pub fn time(self) -> Picos {
        self.simulated.unwrap_or(self.estimate)
    }
}

pub struct Ranked {
    pub plan: TpuPlan,
    pub network: Network,
    /// One for each job. A job is simulated on all shapes or on none, so that its times compare.
    pub scores: Vec<Score>,
}

/// Sorts by the sum of the times that `score` gives. It gets one shape, and that shape's share of the work.
pub fn rank<E: From<TopologyError> + Send>(
    shapes: Vec<(TpuPlan, Network)>,
    progress: &(dyn Fn(f64) + Sync),
    score: impl Fn((Version, &Wiring, &Topology), f64) -> Result<Vec<Score>, E> + Sync,
) -> Result<Vec<Ranked>, E> {
    // The order of a shape's axes does not change its speed, so only one order is timed.
    let sorted_axes = |(plan, network): &(TpuPlan, Network)| {
        plan.slice.shape().axes().iter().copied().zip(network.wraparound.value.clone()).sorted().collect_vec()
    };
    let distinct = shapes.iter().unique_by(|shape| sorted_axes(shape)).collect_vec();
    let mut scores = in_parallel(&distinct, progress, |(plan, network)| {
        let wiring = plan.wiring(network);
        score((plan.slice.version(), &wiring, &wiring.topology("")?), 1.0 / distinct.len() as f64)
    })?;
    for job in 0..scores[0].len() {
        if !scores.iter().all(|own| own[job].is_simulated()) {
            scores.iter_mut().for_each(|own| own[job].simulated = None);
        }
    }
    let scores: HashMap<_, _> = distinct.into_iter().map(sorted_axes).zip(scores).collect();
    let ranked = shapes.into_iter().map(|shape| Ranked {
        scores: scores[&sorted_axes(&shape)].clone(),
        plan: shape.0,
        network: shape.1,
    });
    // On a tie, the shape nearer to a cube wins, since its paths are shorter.
    let axis_sum = |row: &Ranked| row.plan.slice.shape().axes().iter().sum::<u32>();
    Ok(ranked.sorted_by_key(|row| (row.scores.iter().map(|it| it.time()).sum::<Picos>(), axis_sum(row))).collect())
}
