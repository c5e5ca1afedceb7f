//! What a planner decides: the route that each chunk takes to each NPU.
//!
//! A chunk is summed inward to its root, and copied outward from there. Either tree may be a path, or empty.
//!
//! ```text
//!   own ─┐             ┌─► copy
//!   own ─┴─► sum ─► root ─► copy ─► copy
//! ```

use crate::model::collective::ChunkId;
use crate::model::schedule::Op;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::lists::Lists;
use crate::synth::mirror::opposite;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::ops::Range;

/// Which way a tree's data flows. An inward tree is grown from its root against the links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Outward,
    Inward,
}

/// A route and what it carries: copies outward or sums inward. The chunks on one flow may share a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowId(pub u32);

impl FlowId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub struct Flows {
    links: Lists<LinkId>,
    /// By flow: what its side of the tree does, and whether it is half of a swap and so does the opposite.
    ops: Vec<Op>,
    swaps: Vec<bool>,
    /// Whether time runs backwards, so that sums spread like copies and links are crossed from their far end.
    pub is_reversed: bool,
}

impl Flows {
    pub fn ids(&self) -> impl ExactSizeIterator<Item = FlowId> + Clone + use<> {
        (0..self.ops.len() as u32).map(FlowId)
    }

    /// In the order crossed.
    #[inline]
    pub fn links(&self, flow: FlowId) -> &[LinkId] {
        self.links.get(flow.index())
    }

    #[inline]
    pub fn op(&self, flow: FlowId) -> Op {
        let op = self.ops[flow.index()];
        if self.swaps[flow.index()] { opposite(op) } else { op }
    }

    /// Whether it leads away from the root.
    #[inline]
    pub fn copies(&self, flow: FlowId) -> bool {
        self.ops[flow.index()] == Op::Copy
    }

    /// The sender and the receiver.
    pub fn ends(&self, topology: &Topology, flow: FlowId) -> (NodeId, NodeId) {
        let links = self.links(flow);
        let (first, last) = (topology.link(links[0]), topology.link(links[links.len() - 1]));
        if self.is_reversed { (first.to, last.from) } else { (first.from, last.to) }
    }

    pub fn reverse(&mut self) {
        self.is_reversed = !self.is_reversed;
        for (flow, op) in self.ops.iter_mut().enumerate() {
            let range = self.links.range(flow);
            self.links.items[range].reverse();
            *op = opposite(*op);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub flow: FlowId,
    /// The next edge towards the root, or [`ROOT`].
    pub parent: u32,
}

pub const ROOT: u32 = u32::MAX;

/// One chunk's edges, of both sides.
pub struct Tree {
    pub chunk: ChunkId,
    pub root: NodeId,
    /// When it should travel, as a share of the whole time.
    pub turn: f64,
    pub edges: Range<u32>,
}

/// The trees of all chunks.
#[derive(Default)]
pub struct Trees {
    pub(super) all: Vec<Tree>,
    pub(super) edges: Vec<Edge>,
    pub(super) flows: Flows,
    /// Whether each flow stands for its translates, so that an edge need not join its flow's ends.
    pub(super) is_folded: bool,
    /// By a hash of its side and its links.
    known: FxHashMap<u64, FlowId>,
    /// By link: the flow that copies over it alone, which spares a path's every hop the hash.
    direct: Vec<Option<FlowId>>,
    /// By node: the edge that last joined it.
    joined_by: Vec<u32>,
}

impl Trees {
    pub fn new(topology: &Topology) -> Self {
        Self { direct: vec![None; topology.links().len()], joined_by: vec![ROOT; topology.nodes()], ..Self::default() }
    }

    /// For a fabric in which one link stands for each class.
    pub fn folded(topology: &Topology) -> Self {
        Self { is_folded: true, ..Self::new(topology) }
    }

    /// How many edges all trees have.
    pub fn moves(&self) -> usize {
        self.all.iter().map(|tree| tree.edges.len()).sum()
    }

    /// The flow over `links`, which run from the sender to the receiver.
    pub fn flow(&mut self, side: Side, links: &[LinkId]) -> FlowId {
        let hash = FxBuildHasher.hash_one((side, links));
        match self.known.get(&hash) {
            Some(&id) if self.flows.links(id) == links && self.flows.copies(id) == (side == Side::Outward) => id,
            _ => {
                let id = self.new_flow(side, links);
                self.known.insert(hash, id);
                id
            }
        }
    }

    /// A flow that shares its messages with no other. They are numbered in turn.
    pub fn new_flow(&mut self, side: Side, links: &[LinkId]) -> FlowId {
        self.flows.links.push(links.iter().copied());
        self.flows.ops.push(if side == Side::Outward { Op::Copy } else { Op::Reduce });
        self.flows.swaps.push(false);
        FlowId(self.flows.ops.len() as u32 - 1)
    }

    /// Starts a chunk's trees. `turn` is when it should travel, as a share of the whole time.
    pub fn begin(&mut self, chunk: ChunkId, root: NodeId, turn: f64) {
        let end = self.edges.len() as u32;
        self.all.push(Tree { chunk, root, turn, edges: end..end });
        self.joined_by[root.index()] = ROOT;
    }

    /// Sends another chunk on the trees in hand. Only [slots](super::slots) take such trees.
    pub fn repeat(&mut self, chunk: ChunkId, turn: f64) {
        let tree = self.all.last().expect("a tree has begun");
        self.all.push(Tree { chunk, turn, root: tree.root, edges: tree.edges.clone() });
    }

    /// Gives the trees in hand a second root. Each root sums its own tree, and then the two [swap](Self::swap).
    pub fn add_root(&mut self, root: NodeId) {
        self.joined_by[root.index()] = ROOT;
    }

    /// Has two roots add each other's sums at once, before their copies. Each flow leads to the root of its own place,
    /// and carries nothing else. The swap is right only if each half starts before the other arrives, so it takes no
    /// further passes and must be verified.
    pub fn swap(&mut self, flows: [FlowId; 2], roots: [NodeId; 2]) {
        for (flow, root) in flows.into_iter().zip(roots) {
            (self.flows.swaps[flow.index()], self.joined_by[root.index()]) = (true, ROOT);
            self.join(flow, root, root);
        }
    }

    /// Joins `far` to `near`, which is the root or has joined on the same side. One side is whole before the other starts.
    #[inline]
    pub fn join(&mut self, flow: FlowId, near: NodeId, far: NodeId) {
        let tree = self.all.last_mut().expect("a tree has begun");
        self.edges.push(Edge { flow, parent: self.joined_by[near.index()] });
        self.joined_by[far.index()] = tree.edges.end;
        tree.edges.end += 1;
    }

    /// Adds a chunk that is copied along `path`, with a transfer to each NPU on the way.
    pub fn add_path(&mut self, topology: &Topology, chunk: ChunkId, turn: f64, path: &[LinkId]) {
        let Some(&first) = path.first() else { return };
        self.begin(chunk, topology.link(first).from, turn);
        let mut sender = topology.link(first).from;
        for route in path.split_inclusive(|&link| topology.is_npu(topology.link(link).to)) {
            let last = route[route.len() - 1];
            let flow = self.direct[last.index()].unwrap_or_else(|| self.flow(Side::Outward, route));
            self.direct[last.index()] = (route.len() == 1).then_some(flow);
            self.join(flow, std::mem::replace(&mut sender, topology.link(last).to), topology.link(last).to);
        }
    }
}
