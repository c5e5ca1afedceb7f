//! The symmetry engine: route the chunks of block 0 against the classes of links, and let every other block do the same.
//! The scheduler does the timing, with one link standing for each class.

pub mod engine;
mod paths;
mod span;
#[cfg(test)]
mod tests;
mod ways;

use crate::model::collective::{ChunkId, Job, Layout};
use crate::model::schedule::{Body, Fold, Folded, Schedule, Transfers};
use crate::model::topology::{NodeId, Symmetry, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::problem::Goal;
use crate::synth::scheduler::tasks::{Channel, Side, Task, Tasks};
use crate::synth::scheduler::{self, Settings};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use std::sync::Arc;
use ways::RouteClasses;

/// A translate of a way, by its end nearer the root and its other end.
#[derive(Clone, Copy)]
struct Edge {
    near: NodeId,
    far: NodeId,
    way: u32,
}

/// How one chunk gathers at its root, or spreads from it.
struct Tree {
    chunk: ChunkId,
    bytes: Bytes,
    root: NodeId,
    side: Side,
    /// Each joins a new NPU to the root or to the end of an earlier one.
    edges: Vec<Edge>,
}

/// `None` if the ways that it tries do not connect the fabric.
fn schedule(
    topology: &Arc<Topology>,
    symmetry: &Arc<Symmetry>,
    job: &Job,
    (settings, sweeps): (&Settings, u32),
    goal: Goal,
    seed: u64,
    pass_done: &dyn Fn(),
) -> Option<Folded> {
    let layout = Layout::cut_first_ranks(job, symmetry.block() as usize, &settings.weights());
    let (mut ways, mut trees) = (RouteClasses::new(topology, symmetry), bare_trees(&layout, symmetry.block()));
    match job.kind.is_personal() {
        true => paths::route(&mut ways, &layout, &mut trees, sweeps)?,
        false => span::route(&mut ways, &mut trees, goal.bound)?,
    }
    let mut all = tasks(&ways, &trees);
    let mut loads = vec![0.0; topology.links().len()];
    for task in &all.tasks {
        let lanes = &all.channels[task.channel as usize].links;
        lanes.iter().for_each(|&lane| loads[lane.index()] += ways.wire(lane, task.bytes));
    }
    let (load, mut rng) = (loads.into_iter().fold(0.0, f64::max), Xoshiro256PlusPlus::seed_from_u64(seed));
    let timing = scheduler::time(topology, &mut all, settings, load, goal, &mut rng, pass_done);

    let (mut transfers, mut senders) = (Transfers::default(), Vec::new());
    timing.for_each_message(topology, &all, |channel, hops, members| {
        let tasks = || members.iter().map(|&task| &all.tasks[task as usize]);
        let way = &ways.all[all.tasks[members[0] as usize].channel as usize / 2];
        hops.iter_mut().zip(&way.links).for_each(|(hop, &link)| hop.link = link);
        senders.extend(tasks().map(|task| all.values[task.values[0] as usize].1));
        transfers.push(channel.op(), &tasks().map(|task| task.chunk).collect::<Vec<_>>(), hops);
    });
    let base = Schedule {
        topology: topology.clone(),
        layout: Arc::new(layout),
        body: Body::Listed(transfers),
        time: Picos::ZERO,
    };
    Some(Folded { base, fold: Fold { symmetry: symmetry.clone(), senders } })
}

/// The trees that the chunks need, without edges. Each NPU of block 0 is the root for its own chunks.
fn bare_trees(layout: &Layout, block: u32) -> Vec<Tree> {
    let mut trees = Vec::new();
    for chunk in layout.ids() {
        let root = NodeId(chunk.0 / (layout.chunks.len() as u32 / block));
        for (side, npus) in [(Side::Inward, layout.sources(chunk)), (Side::Outward, layout.destinations(chunk))] {
            if npus != [root] {
                trees.push(Tree { chunk, bytes: layout.chunk(chunk).bytes, root, side, edges: Vec::new() });
            }
        }
    }
    trees
}

/// Each way has two channels, one for either side.
fn tasks(ways: &RouteClasses<'_>, trees: &[Tree]) -> Tasks {
    let mut all = Tasks::new(ways.topology);
    for way in &ways.all {
        let channel = |side| Channel { side, links: way.lanes.clone(), ends: way.ends };
        all.channels.extend([Side::Outward, Side::Inward].map(channel));
    }
    let mut value_at = vec![0; ways.topology.npus() as usize];
    for trees in trees.chunk_by(|a, b| a.chunk == b.chunk) {
        let root_value = all.new_value(trees[0].chunk, trees[0].root);
        for &Tree { chunk, bytes, root, side, ref edges } in trees {
            let first = all.tasks.len();
            value_at[root.index()] = root_value;
            for &Edge { near, far, way } in edges {
                value_at[far.index()] = all.new_value(chunk, far);
                let mut values = [value_at[near.index()], value_at[far.index()]];
                values.rotate_left(side as usize);
                all.tasks.push(Task { chunk, bytes, channel: way * 2 + side as u32, values });
            }
            if side == Side::Inward {
                all.tasks[first..].reverse();
            }
        }
    }
    all
}
