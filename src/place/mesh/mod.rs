//! Maps the logical axes of a device mesh onto chips, so that all their collectives together take the least time.

mod axes;
mod mapping;
mod model;

pub use axes::{Axis, AxisError, parse};

use super::estimate::ALLOWANCE;
use super::wiring::Wiring;
use crate::bound::quick_bound;
use crate::collective::{Chunk, Chunking, Collective, Job, Kind};
use crate::parallel::in_parallel;
use crate::synth::{self, Effort, Options, SynthError};
use crate::topology::{NodeId, Topology};
use crate::units::{Bytes, Picos};
use model::Cost;
use rayon::prelude::*;

/// A smaller gain is within the noise of synthesis, and not worth a special order.
const LEAST_GAIN: f64 = 0.01;

/// The chips that the model may look at over all mappings, and the most mappings.
const MODEL_WORK: usize = 2_000_000;
const MAPPINGS: usize = 4000;

#[derive(Debug, thiserror::Error)]
pub enum MeshError {
    #[error(transparent)]
    Axes(#[from] AxisError),
    #[error(transparent)]
    Synth(#[from] SynthError),
}

/// What the times of a [`Plan`] rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Schedules for so many orders, row-major included.
    Simulated(usize),
    /// The link-load model alone.
    Modelled,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The chip at each position of the mesh, the last axis fastest.
    pub order: Vec<NodeId>,
    /// Never more than `row_major`.
    pub time: Picos,
    /// The time with the chips in the order of their numbers.
    pub row_major: Picos,
    pub basis: Basis,
    /// How many mappings the model ranked.
    pub ranked: usize,
}

impl Plan {
    /// The share of the row-major time that is saved.
    pub fn gain(&self) -> f64 {
        (self.row_major - self.time).0 as f64 / self.row_major.0.max(1) as f64
    }
}

/// The best order found. `topology` is that of `wiring`; the simulations take `share` of the allowance in all.
pub fn plan(
    wiring: &Wiring,
    topology: &Topology,
    axes: &[Axis],
    chunks: Chunking,
    options: &Options,
    share: f64,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Plan, MeshError> {
    let chips = topology.npus();
    axes::check(axes, chips)?;
    let looks: u32 = axes.iter().map(|axis| chips.min(axis.size * model::SAMPLES)).sum();
    let mappings = mapping::all(wiring, axes, (MODEL_WORK / looks as usize).clamp(16, MAPPINGS));
    let cost = |mapping| (model::cost(wiring, axes, |at| mapping::Mapping::chip(mapping, axes, at)), mapping);
    let mut ranked: Vec<_> = mappings.par_iter().map(cost).collect();
    ranked.sort_by(|(a, _), (b, _)| a.time.total_cmp(&b.time).then(a.total.total_cmp(&b.total)));

    let most = if options.effort == Effort::Thorough { 8 } else { 4 };
    let mut finalists: Vec<(Cost, Vec<_>)> =
        vec![(model::cost(wiring, axes, NodeId), (0..chips).map(NodeId).collect())];
    for (cost, mapping) in ranked {
        if finalists.len() < most && !finalists.iter().any(|(other, _)| cost.is_like(other)) {
            finalists.push((cost, (0..chips).map(|at| mapping.chip(axes, at)).collect()));
        }
    }
    let work = share * ALLOWANCE / most as f64;
    let simulated =
        in_parallel(&finalists, progress, |(_, order)| simulate(topology, axes, order, chunks, options, work))?;
    let (times, basis) = match simulated.into_iter().collect::<Option<Vec<_>>>() {
        Some(times) => (times, Basis::Simulated(finalists.len())),
        None => (finalists.iter().map(|(cost, _)| Picos::from_micros(cost.time * 1e6)).collect(), Basis::Modelled),
    };
    let gains = |&index: &usize| (times[index].0 as f64) < times[0].0 as f64 * (1.0 - LEAST_GAIN);
    let best = (1..times.len()).filter(gains).min_by_key(|&index| times[index]).unwrap_or(0);
    let order = finalists.swap_remove(best).1;
    Ok(Plan { order, time: times[best], row_major: times[0], basis, ranked: mappings.len() })
}

/// The time of all the groups at once, unless that takes more than `work`.
fn simulate(
    topology: &Topology,
    axes: &[Axis],
    order: &[NodeId],
    chunks: Chunking,
    options: &Options,
    work: f64,
) -> Result<Option<Picos>, SynthError> {
    // No engine takes less than this for a share, so larger jobs are not even listed.
    const SHARE_WORK: f64 = 5e3;
    const THOROUGH_SHARES: f64 = 1e6;
    let thorough = options.effort == Effort::Thorough;
    let Some(mut collective) =
        together(topology, axes, order, if thorough { THOROUGH_SHARES } else { work / SHARE_WORK })?
    else {
        return Ok(None);
    };
    collective.chunks = chunks;
    let job = Job::new(&collective, topology)?;
    let solution = match thorough {
        true => synth::synthesize(topology, &collective, options).map(Some),
        false => synth::synthesize_within(topology, &collective, options.seed, work, || quick_bound(topology, &job)),
    };
    match solution {
        Err(SynthError::TooLarge { .. }) => Ok(None),
        other => Ok(other?.map(|solution| solution.report.time)),
    }
}

/// One collective with the groups of every axis, if there are any, and no more than `most` shares.
fn together(topology: &Topology, axes: &[Axis], order: &[NodeId], most: f64) -> Result<Option<Collective>, SynthError> {
    let mut jobs = Vec::new();
    for (index, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.size > 1) {
        let group = |group| axes::group(axes, index, group).map(|at| order[at as usize]).collect();
        let groups = (0..topology.npus() / axis.size).map(group).collect();
        jobs.push(Job::new(&Collective { groups, ..Collective::new(axis.kind, axis.bytes) }, topology)?);
    }
    let Some(first) = jobs.first().filter(|_| jobs.iter().map(Job::share_count).sum::<u64>() as f64 <= most) else {
        return Ok(None);
    };
    // More engines apply to a collective of one kind.
    let alike = jobs.iter().all(|job| (job.kind, job.size) == (first.kind, first.size));
    let mut all = Collective::new(if alike { first.kind } else { Kind::Custom }, first.size);
    for job in jobs {
        if !alike {
            let before = all.groups.len() as u32;
            all.custom.extend(job.shares().into_iter().map(|share| Chunk { group: before + share.group, ..share }));
        }
        all.groups.extend(job.groups);
    }
    Ok((all.custom.iter().map(|chunk| chunk.bytes).sum::<Bytes>() <= Bytes::LIMIT).then_some(all))
}
