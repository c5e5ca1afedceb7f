//! Lays the axes of a step onto TPU slices. `tools::step` predicts many mappings, and simulates the best beside JAX's.

mod inline;
mod jax;
mod mapping;
mod search;

pub use inline::Inline;

use super::estimate::ALLOWANCE;
use super::tpu::Version;
use super::wiring::{Wiring, coordinates};
use crate::formats::topology::Machine;
use crate::model::collective::Chunking;
use crate::model::step::Step;
use crate::model::topology::{NodeId, Topology};
use crate::support::divisors::factorings;
use crate::support::units::Picos;
use crate::synth::{Effort, Options};
use crate::tools::predict::{PredictError, Predictor, Routing, Work};
use crate::tools::step::{Clock, Library, LineError, TooLong};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use search::Search;
use std::sync::Arc;

/// A smaller gain is within the noise of synthesis, and not worth a special order.
const LEAST_GAIN: f64 = 0.01;

/// The work of ranking the mappings, as a share of that for simulating them, and the most mappings.
const RANKING_SHARE: f64 = 0.5;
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
    Predict(#[from] PredictError),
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
    /// The predictions of [`Library`] alone.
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
    /// The predicted time of `order`, whatever the basis.
    pub modelled: Picos,
    /// The order that JAX picks, and its time.
    pub jax_order: Vec<NodeId>,
    pub jax_splits_axes: bool,
    pub baseline: Picos,
    pub basis: Basis,
    /// How many mappings were ranked.
    pub ranked: usize,
}

impl MeshPlan {
    /// The share of the baseline's time that is saved.
    pub fn gain(&self) -> f64 {
        (self.baseline - self.time).0 as f64 / self.baseline.0.max(1) as f64
    }
}

struct Finalist {
    modelled: Picos,
    order: Vec<NodeId>,
    slices: Vec<u32>,
}

pub fn plan(request: &Request<'_>, progress: &(dyn Fn(f64) + Sync)) -> Result<MeshPlan, MeshError> {
    let Request { wiring, topology, step, options, .. } = *request;
    let (axes, predictor) = (&step.axes, Predictor::new(topology, &Machine::default()));
    let (order, slices, jax_splits_axes) = request.baseline()?;
    let baseline = Library::new(&predictor, Routing::Adaptive, &order).total(step)?;
    let mut finalists = vec![Finalist { modelled: baseline.communication, order, slices }];

    let most = match options.effort {
        Effort::Thorough => 7,
        _ if request.is_too_large() => 1,
        _ => 3,
    };
    let (mappings, budget) = (request.mappings(), Work((RANKING_SHARE * request.share * ALLOWANCE) as u64));
    let ranking = Search::new(&predictor, step).rank(&mappings, &baseline, most, budget);
    finalists.extend(ranking.best.iter().map(|(total, mapping)| Finalist {
        modelled: total.communication,
        order: mapping.order(axes),
        slices: mapping.slices(wiring, axes.len()),
    }));
    let orders: Vec<_> = finalists.iter().map(|finalist| &finalist.order[..]).collect();
    let (times, basis) = match request.simulate(&orders, progress)? {
        Some(times) => (times, Basis::Simulated(orders.iter().unique().count())),
        None => (finalists.iter().map(|finalist| finalist.modelled).collect(), Basis::Modelled),
    };
    if times.iter().any(|&time| time > Picos::LIMIT) {
        return Err(TooLong.into());
    }
    let gains = |&index: &usize| (times[index].0 as f64) < times[0].0 as f64 * (1.0 - LEAST_GAIN);
    let (best, jax_order) =
        ((1..finalists.len()).filter(gains).min_by_key(|&index| times[index]).unwrap_or(0), finalists[0].order.clone());
    let Finalist { modelled, order, slices } = finalists.swap_remove(best);
    Ok(MeshPlan {
        order,
        slices,
        time: times[best],
        modelled,
        jax_order,
        jax_splits_axes,
        baseline: times[0],
        basis,
        ranked: ranking.ranked,
    })
}

impl Request<'_> {
    fn allows(&self, slices: &[u32]) -> bool {
        slices.iter().zip(self.crosses).all(|(&slices, crosses)| crosses.is_none_or(|crosses| crosses == (slices > 1)))
    }

    /// Those that the pins allow. Mirror images differ only where there are faults.
    fn mappings(&self) -> Vec<mapping::Mapping> {
        let mut all = mapping::all(self.wiring, &self.step.axes, MAPPINGS);
        all.retain(|mapping| self.allows(&mapping.slices(self.wiring, self.step.axes.len())));
        match self.topology.intact() {
            Some(_) => all,
            None => all.into_iter().unique_by(|mapping| mapping.mirrored(self.wiring)).collect(),
        }
    }

    /// As `create_hybrid_device_mesh` lays it, with the slowest axes that may cross going across the slices. Also the
    /// slices of each axis, and whether JAX must split physical axes.
    fn baseline(&self) -> Result<(Vec<NodeId>, Vec<u32>, bool), MeshError> {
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
        Ok((order, slices, jax.splits_axes))
    }

    /// For each line's search, unless the effort is thorough.
    fn most_work(&self) -> Option<f64> {
        (self.options.effort != Effort::Thorough).then(|| self.share * ALLOWANCE / self.step.traffic.len() as f64)
    }

    fn is_too_large(&self) -> bool {
        let largest = self.step.traffic.iter().map(|line| self.step.group_size(&line.axes)).max().unwrap_or(1);
        self.most_work().is_some_and(|work| f64::from(largest) * f64::from(self.step.ranks()) * PAIR_WORK >= work)
    }

    /// The communication of each order, unless some line takes more work than it has.
    fn simulate(&self, orders: &[&[NodeId]], progress: &(dyn Fn(f64) + Sync)) -> Result<Option<Vec<Picos>>, LineError> {
        if self.is_too_large() {
            return Ok(None);
        }
        let (step, mut clock) = (self.step, Clock::new(self.topology, self.options));
        (clock.chunks, clock.most_work) = (self.chunks, self.most_work());
        let placed: Vec<_> =
            orders.iter().map(|order| clock.place(step, order, |groups| self.are_scattered(groups))).collect();
        // If one order takes too much work, the others' would be wasted. The last is the least likely to be regular.
        let (first, rest) = (placed.len() - 1..placed.len(), 0..placed.len() - 1);
        for (stage, before) in [(first, 0), (rest, 1)] {
            let done = |share: f64| progress((f64::from(before) + share * stage.len() as f64) / placed.len() as f64);
            clock.simulate(&Vec::from_iter(&placed[stage.clone()]), &done)?;
            if !placed[stage].iter().all(|placed| clock.total(placed).is_simulated) {
                return Ok(None);
            }
        }
        Ok(Some(placed.iter().map(|placed| clock.total(placed).communication).collect()))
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
