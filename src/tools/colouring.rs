//! Colour refinement: each round mixes a vertex's colour with those of its neighbours, until no class splits.
//! Vertices that a symmetry exchanges always end with one colour.

use crate::model::topology::{LinkId, NodeId, Topology};
use rustc_hash::FxHashSet;
use std::hash::{Hash, Hasher};
use twox_hash::XxHash64;

pub type Colour = u64;

pub fn colour(of: impl Hash) -> Colour {
    let mut hasher = XxHash64::default();
    of.hash(&mut hasher);
    hasher.finish()
}

pub fn cost(topology: &Topology, link: LinkId) -> Colour {
    colour((topology.link(link).bandwidth.bytes_per_second().to_bits(), topology.link(link).latency.0))
}

/// A fabric's nodes, and then the vertices that were added.
#[derive(Clone)]
pub struct Graph {
    colours: Vec<Colour>,
    edges: Vec<(usize, usize, Colour)>,
}

impl Graph {
    pub fn new(topology: &Topology) -> Self {
        let nodes = (0..topology.nodes() as u32)
            .map(NodeId)
            .map(|node| colour((topology.is_npu(node), topology.reduces(node))));
        let edge = |&id| (topology.link(id).from.index(), topology.link(id).to.index(), cost(topology, id));
        Self { colours: nodes.collect(), edges: topology.working_links().iter().map(edge).collect() }
    }

    /// Adds a vertex that is joined to some NPUs in each of its roles.
    pub fn add<'a>(&mut self, own: Colour, roles: impl IntoIterator<Item = &'a [NodeId]>) {
        for (role, npus) in (0..).zip(roles) {
            self.edges.extend(npus.iter().map(|npu| (self.colours.len(), npu.index(), role)));
        }
        self.colours.push(own);
    }

    pub fn refined(self) -> Vec<Colour> {
        let (Self { mut colours, edges }, mut count) = (self, 0);
        let mix = |words: [Colour; 3]| XxHash64::oneshot(0, bytemuck::bytes_of(&words));
        loop {
            let mut around = vec![0 as Colour; colours.len()];
            for &(from, to, label) in &edges {
                around[from] = around[from].wrapping_add(mix([0, label, colours[to]]));
                around[to] = around[to].wrapping_add(mix([1, label, colours[from]]));
            }
            colours = colours.into_iter().zip(around).map(|(own, around)| mix([2, own, around])).collect();
            if std::mem::replace(&mut count, FxHashSet::from_iter(&colours).len()) >= count {
                return colours;
            }
        }
    }
}
