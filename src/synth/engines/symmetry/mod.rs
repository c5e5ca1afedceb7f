//! The symmetry engine: route the chunks of block 0 against the classes of links, and let every other block do the same.
//! The scheduler does the timing, with one link standing for each class.

pub mod engine;
mod paths;
mod routes;
mod span;
#[cfg(test)]
mod tests;

use crate::model::collective::{ChunkId, Job, Layout};
use crate::model::schedule::{Body, Fold, Folded, Schedule};
use crate::model::topology::{NodeId, Symmetry, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::pipeline::Pipeline;
use crate::synth::problem::Goal;
use crate::synth::scheduler::{self, Side, Timing, Trees};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use routes::BlockRoutes;
use std::sync::Arc;

/// A translate of a route, by its end nearer the root and its other end.
#[derive(Clone, Copy)]
struct Edge {
    near: NodeId,
    far: NodeId,
    route: u32,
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

/// `None` if the routes that it tries do not connect the fabric.
fn schedule(
    topology: &Arc<Topology>,
    symmetry: &Arc<Symmetry>,
    job: &Job,
    (pipeline, sweeps): (&Pipeline, u32),
    goal: Goal,
    seed: u64,
    progress: &dyn Fn(f64),
) -> Option<Folded> {
    let layout = Layout::cut_first_ranks(job, symmetry.block() as usize, &pipeline.weights());
    let (mut routes, mut trees) = (BlockRoutes::new(topology, symmetry), bare_trees(&layout, symmetry.block()));
    match job.kind.is_personal() {
        true => paths::plan(&mut routes, &layout, &mut trees, sweeps)?,
        false => span::plan(&mut routes, &mut trees)?,
    }
    let (mut planned, mut loads) = (Trees::folded(topology), vec![0.0; topology.links().len()]);
    let sides = [Side::Outward, Side::Inward];
    let flows: Vec<_> =
        routes.all.iter().map(|route| sides.map(|side| planned.new_flow(side, &route.classes))).collect();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (mut turn, mut moves) = (pipeline.turns(&mut random), Vec::new());
    for trees in trees.chunk_by(|a, b| a.chunk == b.chunk) {
        planned.begin(trees[0].chunk, trees[0].root, turn(trees[0].chunk));
        for (tree, &Edge { near, far, route }) in
            trees.iter().flat_map(|tree| tree.edges.iter().map(move |it| (tree, it)))
        {
            planned.join(flows[route as usize][tree.side as usize], near, far);
            moves.push((if tree.side == Side::Outward { near } else { far }, route));
            routes.all[route as usize]
                .classes
                .iter()
                .for_each(|&class| loads[class.index()] += routes.wire(class, tree.bytes));
        }
    }
    let settings = pipeline.settings(loads.into_iter().fold(0.0, f64::max));
    let Timing { mut transfers, edges } = scheduler::time((topology, &layout), planned, &settings, goal, progress);

    // The scheduler knows a route by its classes, and the judges by its links.
    for transfer in 0..transfers.len() {
        let (hops, (_, route)) =
            (transfers.hop_range(transfer), moves[edges[transfers.chunk_range(transfer).start] as usize]);
        transfers.hops_mut()[hops]
            .iter_mut()
            .zip(&routes.all[route as usize].links)
            .for_each(|(hop, &link)| hop.link = link);
    }
    let senders = edges.into_iter().map(|edge| moves[edge as usize].0).collect();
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
