//! Distances in links, by a breadth-first search.

use super::{NodeId, Topology};

/// Which way links may be crossed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
    Either,
}

/// What a search from some nodes reached.
pub struct Hops {
    /// The nodes, nearest first.
    pub order: Vec<NodeId>,
    /// By node: its links from the nearest start, or [`Self::UNREACHED`].
    pub counts: Vec<u32>,
}

impl Hops {
    pub const UNREACHED: u32 = u32::MAX;

    pub fn from(topology: &Topology, starts: Vec<NodeId>, direction: Direction) -> Self {
        let (mut order, mut counts, mut done) = (starts, vec![Self::UNREACHED; topology.nodes()], 0);
        order.iter().for_each(|start| counts[start.index()] = 0);
        while let Some(&node) = order.get(done) {
            done += 1;
            topology.neighbours(node, direction).for_each(|next| {
                if counts[next.index()] == Self::UNREACHED {
                    counts[next.index()] = counts[node.index()] + 1;
                    order.push(next);
                }
            });
        }
        Self { order, counts }
    }
}

impl Topology {
    /// The far end of each working link at `node`.
    #[inline]
    pub(crate) fn neighbours(&self, node: NodeId, direction: Direction) -> impl Iterator<Item = NodeId> {
        let after = if direction == Direction::Backward { &[] } else { self.outgoing(node) };
        let before = if direction == Direction::Forward { &[] } else { self.incoming(node) };
        after.iter().map(|&id| self.link(id).to).chain(before.iter().map(|&id| self.link(id).from))
    }
}
