//! Lays the axes of a step onto TPU slices. A cheap model picks a few mappings, and `tools::step` times them beside JAX's own.

mod inline;
mod jax;
mod mapping;
mod model;

pub use inline::Inline;

use super::estimate::ALLOWANCE;
use super::tpu::Version;
use super::wiring::{Wiring, coordinates};
use crate::model::collective::Chunking;
use crate::model::step::Step;
use crate::model::topology::{NodeId, Topology};
use crate::support::divisors::factorings;
use crate::support::units::Picos;
use crate::synth::{Effort, Options};
use crate::tools::step::{Clock, LineError, TooLong};
use itertools::Itertools;
use model::Cost;
use petgraph::unionfind::UnionFind;
use rayon::prelude::*;
use std::sync::Arc;

/// A smaller gain is within the noise of synthesis, and not worth a special order.
const LEAST_GAIN: f64 = 0.01;

/// The chips that the model may look at over all mappings, and the most mappings.
const MODEL_WORK: usize = 2_000_000;
const MAPPINGS: usize = 4000;

/// No engine takes less work than this for each pair of ranks in a group, so larger jobs are not even tried.
const PAIR_WORK: f64 = 500.0;

#[derive(Debug, thiserror::Error)]
pub enum MeshError {
    #[error("the axes cannot be spread over {0} slices as they are pinned; let one cross whose size {0} divides")]
    Pins(u32),
    #[error(transparent)]
    Line(#[from] LineError),
    #[error(transparent)]
    TooLong(#[from] TooLong),
}

pub struct Request<'a> {
    pub version: Version,
    pub wiring: &'a Wiring,
    /// That of `wiring`, with any faults.
    pub topology: &'a Topology,
    pub step: &'a Arc<Step>,
    /// By axis: whether it must cross between slices, or must not.
    pub crosses: &'a [Option<bool>],
    pub chunks: Chunking,
    pub options: &'a Options,
    /// Of the allowance, for all the simulations together.
    pub share: f64,
}

/// What the times of a [`MeshPlan`] rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Schedules for so many orders.
    Simulated(usize),
    /// The link-load model alone.
    Modelled,
}

#[derive(Clone, Debug)]
pub struct MeshPlan {
    /// The chip at each position of the step.
    pub order: Vec<NodeId>,
    /// By axis: the slices that it lies over.
    pub slices: Vec<u32>,
    /// Never more than `baseline`.
    pub time: Picos,
    /// The model's time for `order`, whatever the basis.
    pub modelled: Picos,
    /// The order that JAX picks, and its time.
    pub jax_order: Vec<NodeId>,
    pub jax_splits_axes: bool,
    pub baseline: Picos,
    pub basis: Basis,
    /// How many mappings the model ranked.
    pub ranked: usize,
}

impl MeshPlan {
    /// The share of the baseline's time that is saved.
    pub fn gain(&self) -> f64 {
        (self.baseline - self.time).0 as f64 / self.baseline.0.max(1) as f64
    }
}

struct Finalist {
    cost: Cost,
    order: Vec<NodeId>,
    slices: Vec<u32>,
}

pub fn plan(request: &Request<'_>, progress: &(dyn Fn(f64) + Sync)) -> Result<MeshPlan, MeshError> {
    let Request { wiring, step, options, .. } = *request;
    let (chips, axes) = (step.ranks(), &step.axes);
    let looks: usize =
        step.traffic.iter().map(|line| chips.min(step.group_size(&line.axes) * model::SAMPLES) as usize).sum();
    let mut mappings = mapping::all(wiring, axes, (MODEL_WORK / looks).clamp(16, MAPPINGS));
    mappings.retain(|mapping| request.allows(&mapping.slices(wiring, axes.len())));
    let cost = |mapping| (model::cost(wiring, step, |at| mapping::Mapping::chip(mapping, axes, at)), mapping);
    let mut ranked: Vec<_> = mappings.par_iter().map(cost).collect();
    ranked.sort_by(|(a, _), (b, _)| a.time.total_cmp(&b.time).then(a.total.total_cmp(&b.total)));

    let (baseline, jax_splits_axes) = request.baseline()?;
    let (mut finalists, most) = (vec![baseline], if options.effort == Effort::Thorough { 8 } else { 4 });
    for (cost, mapping) in ranked {
        if finalists.len() < most && !finalists.iter().any(|other| cost.is_like(&other.cost)) {
            let order = (0..chips).map(|at| mapping.chip(axes, at)).collect();
            finalists.push(Finalist { cost, order, slices: mapping.slices(wiring, axes.len()) });
        }
    }
    let modelled = |cost: Cost| Picos::from_micros(cost.time * 1e6);
    let orders: Vec<_> = finalists.iter().map(|finalist| &finalist.order[..]).collect();
    let costs = finalists.iter().map(|finalist| finalist.cost);
    let (times, basis) = match request.simulate(&orders, progress)? {
        Some(times) => (times, Basis::Simulated(orders.iter().unique().count())),
        None => (costs.map(modelled).collect(), Basis::Modelled),
    };
    if times.iter().any(|&time| time > Picos::LIMIT) {
        return Err(TooLong.into());
    }
    let gains = |&index: &usize| (times[index].0 as f64) < times[0].0 as f64 * (1.0 - LEAST_GAIN);
    let (best, jax_order) =
        ((1..finalists.len()).filter(gains).min_by_key(|&index| times[index]).unwrap_or(0), finalists[0].order.clone());
    let Finalist { cost, order, slices } = finalists.swap_remove(best);
    Ok(MeshPlan {
        order,
        slices,
        time: times[best],
        modelled: modelled(cost),
        jax_order,
        jax_splits_axes,
        baseline: times[0],
        basis,
        ranked: mappings.len(),
    })
}

impl Request<'_> {
    fn allows(&self, slices: &[u32]) -> bool {
        slices.iter().zip(self.crosses).all(|(&slices, crosses)| crosses.is_none_or(|crosses| crosses == (slices > 1)))
    }

    /// As `create_hybrid_device_mesh` lays it, with the slowest axes that may cross going across the slices.
    fn baseline(&self) -> Result<(Finalist, bool), MeshError> {
        let (wiring, sizes) = (self.wiring, Vec::from_iter(self.step.axes.iter().map(|axis| axis.size)));
        let slices = factorings(wiring.slices, &sizes).into_iter().filter(|slices| self.allows(slices));
        let slices = slices.max_by(|a, b| a.iter().rev().cmp(b.iter().rev())).ok_or(MeshError::Pins(wiring.slices))?;
        let inside: Vec<_> = sizes.iter().zip(&slices).map(|(size, slices)| size / slices).collect();
        let jax = jax::order(self.version, wiring, &Vec::from_iter(inside.iter().rev().copied()));
        let chip = |position| {
            let axes = coordinates(&sizes, position).into_iter().zip(&inside).zip(&slices).rev();
            let (slice, within) = axes.fold((0, 0), |(slice, within), ((at, inside), slices)| {
                (slice * slices + at / inside, within * inside + at % inside)
            });
            NodeId(slice * wiring.chips() + jax.devices[within as usize])
        };
        let order = (0..self.step.ranks()).map(chip).collect();
        Ok((Finalist { cost: model::cost(wiring, self.step, chip), order, slices }, jax.splits_axes))
    }

    /// The communication of each order, unless some line takes more work than it has.
    fn simulate(&self, orders: &[&[NodeId]], progress: &(dyn Fn(f64) + Sync)) -> Result<Option<Vec<Picos>>, LineError> {
        let (step, mut clock) = (self.step, Clock::new(self.topology, self.options));
        let work = self.share * ALLOWANCE / step.traffic.len() as f64;
        (clock.chunks, clock.most_work) = (self.chunks, (self.options.effort != Effort::Thorough).then_some(work));
        let pairs = step.traffic.iter().map(|line| f64::from(step.group_size(&line.axes)) * f64::from(step.ranks()));
        if clock.most_work.is_some_and(|work| pairs.fold(0.0, f64::max) * PAIR_WORK >= work) {
            return Ok(None);
        }
        let placed: Vec<_> =
            orders.iter().map(|order| clock.place(step, order, |groups| self.are_scattered(groups))).collect();
        clock.simulate(&Vec::from_iter(&placed), progress)?;
        let totals = placed.iter().map(|placed| clock.total(placed));
        Ok(totals.map(|total| total.is_simulated.then_some(total.communication)).collect())
    }

    /// Whether some group's own links leave it in pieces within a slice. Others keep to their links, as in XLA.
    fn are_scattered(&self, groups: &[Vec<NodeId>]) -> bool {
        let (topology, mut group_of) = (self.topology, vec![usize::MAX; self.topology.nodes()]);
        groups.iter().enumerate().for_each(|(group, ranks)| ranks.iter().for_each(|npu| group_of[npu.index()] = group));
        let (mut pieces, links) =
            (UnionFind::new(topology.nodes()), topology.working_links().iter().map(|&id| topology.link(id)));
        for link in links.filter(|link| group_of[link.from.index()] == group_of[link.to.index()]) {
            pieces.union(link.from.0, link.to.0);
        }
        groups.iter().any(|ranks| {
            let slices = ranks.iter().map(|npu| npu.0 / self.wiring.chips()).unique().count();
            ranks.iter().map(|npu| pieces.find(npu.0)).unique().count() > slices
        })
    }
}
