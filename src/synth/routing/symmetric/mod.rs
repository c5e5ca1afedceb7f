//! The symmetry engine: route rank 0's chunks against the classes of links, and let every other rank do the same.
//! The routing engine's passes do the timing, with one lane for each class.

mod paths;
mod span;

use super::routes::Side;
use super::tasks::{Channel, Task, Tasks};
use super::{Goal, Recipe};
use crate::collective::{ChunkId, Job, Kind, Layout};
use crate::schedule::{Body, Fold, Folded, Schedule, Transfers};
use crate::topology::{LinkId, NodeId, Symmetry, Topology};
use crate::units::{Bytes, Picos};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The symmetry of the fabric, if the job has it too.
pub fn find(topology: &Topology, job: &Job) -> Option<Arc<Symmetry>> {
    let even = matches!(job.kind, Kind::AllGather | Kind::ReduceScatter | Kind::AllReduce | Kind::AllToAll);
    let everyone = matches!(&job.groups[..], [ranks] if ranks.iter().copied().eq((0..topology.npus()).map(NodeId)));
    (even && everyone).then(|| Symmetry::find(topology)).flatten().map(Arc::new)
}

/// A route out of NPU 0, which stands for its translates out of every NPU.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Way {
    /// The lanes of its one or two links.
    lanes: Vec<LinkId>,
    to: NodeId,
}

/// A chunk goes from `from` along a translate of `ways[way]`.
#[derive(Clone, Copy)]
struct Edge {
    from: NodeId,
    way: u32,
}

struct Fabric<'a> {
    topology: &'a Topology,
    symmetry: &'a Symmetry,
    ways: Vec<Way>,
    known: FxHashMap<Way, u32>,
}

impl Fabric<'_> {
    fn intern(&mut self, links: &[LinkId], to: NodeId) -> u32 {
        let way = Way { lanes: links.iter().map(|&link| self.symmetry.lane(link)).collect(), to };
        *self.known.entry(way).or_insert_with_key(|way| {
            self.ways.push(way.clone());
            self.ways.len() as u32 - 1
        })
    }

    fn end(&self, edge: Edge) -> NodeId {
        self.symmetry.add(edge.from, self.ways[edge.way as usize].to)
    }

    /// The picoseconds for which `bytes` keep a link busy, were they merged well.
    fn wire(&self, link: LinkId, bytes: Bytes) -> f64 {
        bytes.0 as f64 * 1e12 / self.topology.link(link).bandwidth.bytes_per_second()
    }
}

/// `None` if the links at the NPUs alone do not connect the fabric.
pub fn schedule(
    topology: &Arc<Topology>,
    symmetry: &Arc<Symmetry>,
    job: &Job,
    recipe: &Recipe,
    goal: &Goal,
    seed: u64,
) -> Option<Folded> {
    let layout = Layout::cut_first_rank(job, &recipe.weights());
    let mut fabric = Fabric { topology, symmetry, ways: Vec::new(), known: FxHashMap::default() };
    let trees = match job.kind {
        Kind::AllToAll => paths::route(&mut fabric, &layout, recipe.sweeps)?,
        _ => span::route(&mut fabric, &layout)?,
    };
    let mut all = tasks(&fabric, &layout, &trees);
    let mut loads = vec![0.0; topology.links().len()];
    for task in &all.tasks {
        all.channels[task.channel as usize]
            .links
            .iter()
            .for_each(|&lane| loads[lane.index()] += fabric.wire(lane, task.bytes));
    }
    let (load, mut rng) = (loads.into_iter().fold(0.0, f64::max), Xoshiro256PlusPlus::seed_from_u64(seed));
    let timing = super::time(topology, &mut all, recipe, load, goal, &mut rng, &mut |_| {});

    let (mut transfers, mut senders) = (Transfers::default(), Vec::new());
    timing.for_each_message(topology, &all, |channel, hops, members| {
        if let [_, down] = hops {
            down.link = symmetry.twin(down.link, channel.ends.1).unwrap_or(down.link);
        }
        let tasks = || members.iter().map(|&task| &all.tasks[task as usize]);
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

/// An in-tree is the out-tree reflected through its root: where `u` sends to `u + d`, `-u - d` sends to `-u`.
fn tasks(fabric: &Fabric<'_>, layout: &Layout, trees: &[Vec<Edge>]) -> Tasks {
    let mut all = Tasks::empty(fabric.topology);
    for way in &fabric.ways {
        all.channels.extend([Side::Outward, Side::Inward].map(|side| Channel {
            side,
            links: way.lanes.clone(),
            ends: (NodeId(0), way.to),
        }));
    }
    let mut value_at = vec![0; fabric.topology.npus() as usize];
    for (chunk, tree) in layout.ids().zip(trees) {
        let (bytes, root) = (layout.chunk(chunk).bytes, all.new_value(chunk, NodeId(0)));
        for side in sides(layout, chunk) {
            let first = all.tasks.len();
            value_at[0] = root;
            for &edge in tree {
                let end = fabric.end(edge);
                value_at[end.index()] =
                    all.new_value(chunk, if side == Side::Inward { fabric.symmetry.negate(end) } else { end });
                let mut values = [value_at[edge.from.index()], value_at[end.index()]];
                values.rotate_left(side as usize);
                all.tasks.push(Task { chunk, bytes, channel: edge.way * 2 + side as u32, values });
            }
            if side == Side::Inward {
                all.tasks[first..].reverse();
            }
        }
    }
    all
}

fn sides(layout: &Layout, chunk: ChunkId) -> impl Iterator<Item = Side> {
    let parties = [(Side::Inward, layout.sources(chunk)), (Side::Outward, layout.destinations(chunk))];
    parties.into_iter().filter(|(_, npus)| *npus != [NodeId(0)]).map(|(side, _)| side)
}
