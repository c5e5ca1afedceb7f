//! The trees as one array of moves, each with its due time and the moves that wait for it.

use super::Settings;
use super::trees::{FlowId, ROOT, Trees};
use crate::model::collective::ChunkId;
use crate::model::topology::Topology;
use crate::support::units::Bytes;
use std::ops::Range;

/// One chunk on one flow. It is small, as there are tens of millions and they are read all over.
#[derive(Clone, Copy)]
pub struct Move {
    pub chunk: ChunkId,
    pub flow: FlowId,
    /// When it should start, in picoseconds. The least goes first.
    pub due: f32,
    /// The moves that wait for it lie side by side.
    pub followers: Followers,
    /// How many moves it still waits for. Negative once it is sent.
    pub waits: i32,
}

#[derive(Clone, Copy, Default)]
pub struct Followers {
    pub first: u32,
    pub count: u32,
}

impl Followers {
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }
}

pub struct Moves {
    /// A tree's moves take the places of its edges, in another order.
    pub all: Vec<Move>,
    /// By move: its edge.
    pub edges: Vec<u32>,
}

/// The chunk at the far end of an edge, or at the root.
#[derive(Clone, Copy, Default)]
struct Value {
    /// The moves that send it on, and how many of them have their place yet.
    takers: Followers,
    placed: u32,
    /// The longest time from it to the end.
    tail: f64,
}

/// A copy's followers come after it and a sum's before it, and the due times hold, if each edge follows its parent.
pub fn lay_out(topology: &Topology, sizes: &[Bytes], trees: &Trees, settings: &Settings) -> Moves {
    let (Trees { flows, .. }, count) = (trees, trees.edges.len());
    let paces: Vec<_> = flows.ids().map(|flow| topology.pace(flows.links(flow))).collect();
    let blank = Move { chunk: ChunkId(0), flow: FlowId(0), due: 0.0, followers: Followers::default(), waits: 0 };
    let (mut moves, mut values) = (Moves { all: vec![blank; count], edges: vec![0; count] }, Vec::new());
    for tree in &trees.all {
        let (first, edges) = (tree.edges.start, &trees.edges[tree.edges.start as usize..tree.edges.end as usize]);
        let (root, bytes) = (edges.len(), sizes[tree.chunk.index()].0 as f64);
        let parent =
            |edge: usize| if edges[edge].parent == ROOT { root } else { (edges[edge].parent - first) as usize };
        let copies = || (0..root).filter(|&edge| flows.copies(edges[edge].flow));
        let sums = || (0..root).filter(|&edge| !flows.copies(edges[edge].flow));

        values.clear();
        values.resize(root + 1, Value::default());
        copies().for_each(|edge| values[parent(edge)].takers.count += 1);
        sums().for_each(|edge| values[edge].takers.count = 1);
        let mut end = first;
        for value in [root].into_iter().chain(copies()).chain(sums()) {
            values[value].takers.first = end;
            end += values[value].takers.count;
        }

        // From the end of the schedule to its start, so that each tail is known in time.
        let steps =
            copies().rev().map(|edge| (edge, parent(edge), edge)).chain(sums().map(|edge| (edge, edge, parent(edge))));
        for (edge, taken, fed) in steps {
            let (flow, Value { takers: followers, tail, .. }) = (edges[edge].flow, values[fed]);
            let (tail, taken) = (tail + paces[flow.index()].flight(bytes), &mut values[taken]);
            let place = (taken.takers.first + taken.placed) as usize;
            (taken.placed, taken.tail) = (taken.placed + 1, taken.tail.max(tail));
            let nearness = settings.message / (settings.message + tail / 2.0);
            let due =
                settings.span * (tree.turn + settings.deferral * nearness * nearness) - settings.tail_weight * tail;
            moves.all[place] = Move { chunk: tree.chunk, flow, due: due as f32, followers, ..moves.all[place] };
            moves.edges[place] = first + edge as u32;
            moves.all[followers.range()].iter_mut().for_each(|follower| follower.waits += 1);
        }
    }
    moves
}
