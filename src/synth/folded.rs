//! Runs the symmetry engine and passes its best schedule through the judges, all without unfolding it.

use super::SynthError;
use super::candidate::fabric_bytes;
use super::judge::Timed;
use super::mirror::last_arrival;
use super::routing::{Goal, Recipe, Scale, Step, symmetric};
use crate::bound::quick_bound;
use crate::collective::{Chunking, Job, Kind, Layout};
use crate::memory;
use crate::schedule::Folded;
use crate::sim::{Usage, simulate_folded};
use crate::topology::{Symmetry, Topology};
use crate::units::{Bytes, Picos};
use crate::verify::verify_folded;
use rayon::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Work, in about a nanosecond each, of routing and judging a task, and of timing it once.
const TASK_WORK: (f64, f64) = (1500.0, 250.0);

/// What each further NPU of a block adds to that.
const BLOCK_WORK: f64 = 40.0;

/// The work, for each link of the fabric, of one sweep of an all-to-all's paths.
const SWEEP_WORK: f64 = 1200.0;

const TASK_BYTES: f64 = 400.0;
const CHUNK_BYTES: f64 = 160.0;

/// A verified and simulated schedule.
pub struct Symmetric {
    folded: Folded,
    weights: Vec<u32>,
    pub candidates: u32,
}

impl Symmetric {
    /// Tries a few chunk counts that cost about `work` in all, or the least one, and tells `progress` the share done.
    pub fn find(
        (topology, symmetry): (&Arc<Topology>, &Arc<Symmetry>),
        job: &Job,
        chunking: Chunking,
        seed: u64,
        work: f64,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Option<Self>, SynthError> {
        let bound = quick_bound(topology, job).time - topology.startup();
        let scale = Scale::new(topology, job, bound);
        let recipes = recipes(topology, job, chunking, (&scale, symmetry.block()), work);
        let transfers = scale.tasks / f64::from(symmetry.order()) * f64::from(recipes[0].pieces);
        SynthError::check_memory(transfers, fabric_bytes(topology) + transfers * TASK_BYTES)?;
        let goal = Goal { bound, enough: bound + Picos(bound.0 / 1000) };
        // Routing and judging count as six passes.
        let (steps, done) =
            (|recipe: &Recipe| u64::from(recipe.pieces) * u64::from(6 + recipe.passes), AtomicU64::new(0));
        let total = recipes.iter().map(steps).sum::<u64>() as f64;
        let run = |recipe: &Recipe| {
            let mut step = |step| {
                let more = u64::from(recipe.pieces) * if matches!(step, Step::Sweep) { 4 } else { 1 };
                progress((done.fetch_add(more, Ordering::Relaxed) + more) as f64 / total);
            };
            let draft = symmetric::schedule(topology, symmetry, job, recipe, &goal, seed, &mut step)?;
            let sane = last_arrival(topology, &draft.base.layout, &draft.base.transfers()) <= Picos::LIMIT;
            if sane { simulate_folded(&draft).ok() } else { None }
        };
        let runs: Vec<_> = recipes.par_iter().map(run).collect();
        let runs = runs.into_iter().zip(&recipes).filter_map(|(folded, recipe)| Some((folded?, recipe)));
        let Some((folded, recipe)) = runs.min_by_key(|(folded, _)| folded.base.time) else { return Ok(None) };
        verify_folded(&folded)?;
        Ok(Some(Self { folded, weights: recipe.weights(), candidates: recipes.len() as u32 }))
    }

    /// The work of [`Self::find`] at its hastiest, with blocks of one NPU.
    pub fn least_work(topology: &Topology, job: &Job, chunking: Chunking) -> f64 {
        let scale = Scale::new(topology, job, Picos::ZERO);
        cost(topology, job, (&scale, 1), &recipes(topology, job, chunking, (&scale, 1), 0.0)[0])
    }

    pub fn time(&self) -> Picos {
        self.folded.base.time
    }

    /// Lists every rank's chunks. The transfers stay folded until someone asks for them.
    pub fn unfold(self) -> Result<Timed, SynthError> {
        let (usage, job) = (Usage::of_folded(&self.folded), &self.folded.base.layout.job);
        let chunks = job.share_count() as f64 * self.weights.len() as f64;
        let needed = Bytes((chunks * CHUNK_BYTES) as u64);
        let too_large = |limit| SynthError::TooLarge { transfers: usage.transfers as f64, needed, limit };
        memory::check(needed).map_err(too_large)?;
        if chunks > f64::from(u32::MAX) {
            return Err(too_large(Bytes(u64::from(u32::MAX)) * CHUNK_BYTES as u64));
        }
        let layout = Arc::new(Layout::cut(job, &self.weights));
        Ok(Timed::judged(self.folded.unfold(layout), usage))
    }
}

fn cost(topology: &Topology, job: &Job, (scale, block): (&Scale, u32), recipe: &Recipe) -> f64 {
    let (sweeps, block) =
        (if job.kind == Kind::AllToAll { f64::from(1 + recipe.sweeps) } else { 0.0 }, f64::from(block));
    let tasks = scale.tasks / f64::from(topology.npus()) * block * f64::from(recipe.pieces);
    let each = TASK_WORK.0 + TASK_WORK.1 * f64::from(recipe.passes) + BLOCK_WORK * (block - 1.0);
    tasks * each + sweeps * SWEEP_WORK * (block / 8.0).max(1.0) * topology.links().len() as f64
}

/// The coarsest comes first, and is there whatever it costs.
fn recipes(
    topology: &Topology,
    job: &Job,
    chunking: Chunking,
    (scale, block): (&Scale, u32),
    work: f64,
) -> Vec<Recipe> {
    let cost = |recipe: &Recipe| cost(topology, job, (scale, block), recipe);
    let recipe = |pieces| Recipe { taper: (0, 0), sweeps: 3, ..Recipe::new(job.kind, pieces, 0.0) };
    let mut first = recipe(if let Chunking::Fixed(pieces) = chunking { pieces.get() } else { 1 });
    while cost(&first) > work && first.sweeps > 0 {
        (first.sweeps, first.passes) = (first.sweeps - 1, first.passes - 3);
    }
    let (mut left, mut recipes) = (work - cost(&first), vec![first]);
    for fineness in [0.5, 1.0, 2.0, 4.0].into_iter().filter(|_| chunking == Chunking::Auto) {
        let pieces = (scale.balanced_pieces * fineness).round() as u32;
        let next = Recipe { taper: (1, 1), ..recipe(pieces) };
        if pieces > recipes[recipes.len() - 1].pieces && cost(&next) <= left {
            left -= cost(&next);
            recipes.push(next);
        }
    }
    recipes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collective::Collective;
    use crate::schedule::Body;
    use crate::sim::simulate;
    use crate::topology::{Cluster, LinkModel, Network, NodeId, Shift};
    use crate::units::Bandwidth;
    use crate::verify::verify;

    /// A product of rings and switches, innermost first, each axis slower than the last.
    /// The first axis moves `twist` steps along the second when it wraps.
    fn fabric(axes: &[(u32, bool)], twist: u32, model: LinkModel) -> Arc<Topology> {
        let npus = axes.iter().map(|axis| axis.0).product();
        let (mut parts, mut stride) = (Topology::builder(npus), 1);
        parts.link_model = model;
        for (index, &(size, switched)) in (1..).zip(axes) {
            let (speed, latency) = (Bandwidth::new(1e11 / f64::from(index)).unwrap(), Picos(500_000));
            for first in (0..npus).filter(|npu| npu / stride % size == 0) {
                let switch = switched.then(|| parts.switch(format!("s{index}-{first}")));
                for step in 0..size {
                    let wrap = if index == 1 && step + 1 == size { twist * size } else { 0 };
                    let next = NodeId((first + (step + 1) % size * stride + wrap) % npus);
                    parts.duplex(NodeId(first + step * stride), switch.unwrap_or(next), speed, latency);
                }
            }
            stride *= size;
        }
        Arc::new(parts.build().unwrap())
    }

    /// Six servers whose three NPUs stand in a line, with fewer NICs than NPUs. Returns the NPUs of a block too.
    fn cluster(network: Network, model: LinkModel) -> (Arc<Topology>, u32) {
        let (mut server, nic) = (Topology::builder(3), Bandwidth::new(1e10).unwrap());
        server.link_model = model;
        server.duplex(NodeId(0), NodeId(1), Bandwidth::new(1e11).unwrap(), Picos(500_000));
        server.duplex(NodeId(1), NodeId(2), Bandwidth::new(5e10).unwrap(), Picos(500_000));
        let (oversubscription, leaf_nodes) =
            ((network != Network::Switch).then_some(2.0), (network == Network::LeafSpine).then_some(2));
        let cluster = Cluster { nodes: 6, nics: Some(2), nic, latency: None, network, oversubscription, leaf_nodes };
        (Arc::new(cluster.build(&server).unwrap().0.build().unwrap()), 3 * leaf_nodes.unwrap_or(1))
    }

    fn find(topology: &Arc<Topology>, kind: Kind, size: u64) -> Option<Symmetric> {
        let job = Job::new(&Collective::new(kind, Bytes(size)), topology).unwrap();
        let symmetry = symmetric::find(topology, &job, true)?;
        Symmetric::find((topology, &symmetry), &job, Chunking::Auto, 0, 2e6, &|_| {}).unwrap()
    }

    fn each_case(mut check: impl FnMut(Symmetric)) {
        let fabrics: [(&[_], _); 6] = [
            (&[(5, false)], 0),
            (&[(3, false), (4, false)], 0),
            (&[(3, false), (6, false)], 3),
            (&[(2, false), (2, false), (3, false)], 0),
            (&[(4, true), (3, true)], 0),
            (&[(3, true), (5, false)], 0),
        ];
        for (model, size) in
            [(LinkModel::AlphaBeta, 1000), (LinkModel::AlphaBeta, 1 << 28), (LinkModel::Pipelined, 1 << 22)]
        {
            let products = fabrics.iter().map(|&(axes, twist)| (fabric(axes, twist, model), 1));
            for (topology, block) in products.chain(Network::ALL.iter().map(|&network| cluster(network, model))) {
                for kind in [Kind::AllGather, Kind::ReduceScatter, Kind::AllReduce, Kind::AllToAll] {
                    let found = find(&topology, kind, size).unwrap();
                    assert_eq!(found.folded.fold.symmetry.block(), block);
                    check(found);
                }
            }
        }
    }

    #[test]
    fn the_full_judges_agree_on_the_unfolded_schedule() {
        each_case(|found| {
            let (schedule, usage) = found.unfold().unwrap().verified().unwrap();
            assert_eq!(verify(&schedule), Ok(()));
            assert_eq!(simulate(&schedule).unwrap().time, schedule.time);
            assert_eq!(Usage::of(&schedule), usage);
        });
    }

    #[test]
    fn the_folded_and_the_full_verifier_reject_the_same_damage() {
        each_case(|found| {
            let layout = Arc::new(Layout::cut(&found.folded.base.layout.job, &found.weights));
            let (mut early, mut wrong) = (found.folded.clone(), found.folded);
            let Body::Listed(transfers) = &mut early.base.body else { panic!("a base is a list") };
            let last = transfers.hops_mut().iter_mut().max_by_key(|hop| hop.start).unwrap();
            last.start = Picos(last.start.0.checked_sub(1).unwrap_or(1));
            wrong.fold.senders[0] = wrong.fold.symmetry.moved(wrong.fold.senders[0], Shift(1));
            for damaged in [early, wrong] {
                assert!(verify_folded(&damaged).is_err());
                assert!(verify(&damaged.unfold(layout.clone())).is_err());
            }
        });
    }

    #[test]
    fn one_slow_link_breaks_the_symmetry() {
        for switched in [false, true] {
            let mut parts = fabric(&[(4, switched), (4, false)], 0, LinkModel::AlphaBeta).to_builder();
            parts.links[9].bandwidth = Bandwidth::new(1e9).unwrap();
            assert!(find(&Arc::new(parts.build().unwrap()), Kind::AllGather, 1 << 20).is_none());
        }
    }
}
