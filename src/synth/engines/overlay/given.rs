//! Times an all-reduce along trees that another engine has chosen.

use super::forest::{Forest, Trees};
use super::graph::Route;
use super::{Relays, Settings, dispatch};
use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::Transfers;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};
use crate::synth::tuning::overlay::{PIPELINED, Style};
use rustc_hash::FxHashMap;

/// Sums go up it, and the result comes down.
pub struct Tree {
    pub root: NodeId,
    /// Each node with its parent.
    pub edges: Vec<(NodeId, NodeId)>,
}

pub struct GivenTrees<'a> {
    topology: &'a Topology,
    layout: &'a Layout,
    settings: Settings,
    /// Their ends are node ids.
    routes: Vec<Route>,
    ids: FxHashMap<(NodeId, NodeId), u32>,
    forest: Forest,
    /// The next chunk, and the first of its group.
    next: usize,
    first: usize,
}

impl<'a> GivenTrees<'a> {
    /// `span` is about the whole time.
    pub fn new(topology: &'a Topology, layout: &'a Layout, span: Picos) -> Self {
        let (span, style) = (span.0.max(1) as f64, Style { deferral: 0.0, ..PIPELINED });
        let message = span * layout.job.groups.len() as f64 / layout.chunks.len() as f64;
        let settings = Settings {
            relays: Relays::All,
            merged: Bytes(1),
            span,
            message,
            message_bytes: 0.0,
            style,
            longest_chain: 0,
            seed: 0,
        };
        let forest = Forest::new(0, &settings);
        Self { topology, layout, settings, routes: Vec::new(), ids: FxHashMap::default(), forest, next: 0, first: 0 }
    }

    /// Adds the next chunk's tree. `None` if `find` knows no route for one of its edges.
    pub fn add(&mut self, tree: &Tree, mut find: impl FnMut(NodeId, NodeId) -> Option<Vec<LinkId>>) -> Option<()> {
        let Self { topology, layout, routes, ids, .. } = self;
        let children =
            Lists::grouped(topology.nodes(), || tree.edges.iter().map(|&(node, parent)| (parent.index(), node)));
        let mut id = |from: NodeId, to: NodeId| {
            if let Some(&id) = ids.get(&(from, to)) {
                return Some(id);
            }
            routes.push(Route::new(topology, [from.0, to.0], find(from, to)?));
            ids.insert((from, to), routes.len() as u32 - 1);
            Some(routes.len() as u32 - 1)
        };
        let (mut inward, mut outward, mut parents) = (Vec::new(), Vec::new(), vec![tree.root]);
        while let Some(parent) = parents.pop() {
            for &node in children.get(parent.index()) {
                inward.push(id(node, parent)?);
                outward.push(id(parent, node)?);
                parents.push(node);
            }
        }
        let chunk = &layout.chunks[self.next];
        if chunk.group != layout.chunks[self.first].group {
            self.first = self.next;
        }
        let turn = (self.next - self.first) as f64 * chunk.bytes.0 as f64 / layout.job.size.0 as f64;
        let (chunk, bytes) = (ChunkId(self.next as u32), chunk.bytes);
        let trees = Trees { chunk, bytes, turn, root: tree.root.0, inward: &inward, outward: &outward };
        self.forest.add((routes, topology.nodes()), 0, &trees);
        self.next += 1;
        Some(())
    }

    pub fn time(self) -> Transfers {
        let mut links = Lists::default();
        self.routes.iter().for_each(|route| links.push(route.links.iter().copied()));
        dispatch::dispatch((self.topology, self.layout), &links, self.forest.moves, self.settings, &|_| {})
    }
}
