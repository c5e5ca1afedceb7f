//! Shortest paths, by latency or by price.

use crate::model::topology::{LinkId, NodeId, Topology};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub const UNREACHED: u64 = u64::MAX;

/// Dijkstra's algorithm. A search that ends early costs only what it saw.
pub struct Paths<'a> {
    topology: &'a Topology,
    backward: bool,
    distance: Vec<u64>,
    via: Vec<Option<LinkId>>,
    /// The nodes settled, nearest first.
    pub order: Vec<NodeId>,
    heap: BinaryHeap<Reverse<(u64, NodeId)>>,
}

impl<'a> Paths<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let (distance, via) = (vec![UNREACHED; topology.nodes()], vec![None; topology.nodes()]);
        Self { topology, backward: false, distance, via, order: Vec::new(), heap: BinaryHeap::new() }
    }

    /// Searches from `starts` until it settles a node that `is_goal`, and returns the work.
    /// `extend` gives the distance after one more link, which leads to the given node.
    pub fn search(
        &mut self,
        starts: &[NodeId],
        backward: bool,
        extend: impl Fn(u64, LinkId, NodeId) -> u64,
        is_goal: impl Fn(NodeId) -> bool,
    ) -> usize {
        for node in self.order.drain(..).chain(self.heap.drain().map(|entry| entry.0.1)) {
            (self.distance[node.index()], self.via[node.index()]) = (UNREACHED, None);
        }
        for &start in starts {
            self.distance[start.index()] = 0;
            self.heap.push(Reverse((0, start)));
        }
        self.backward = backward;
        let mut work = 0;
        while let Some(Reverse((so_far, node))) = self.heap.pop() {
            if so_far > self.distance[node.index()] {
                continue;
            }
            self.order.push(node);
            if is_goal(node) {
                break;
            }
            let links = if backward { self.topology.incoming(node) } else { self.topology.outgoing(node) };
            work += 1 + links.len();
            for &id in links {
                let next = if backward { self.topology.link(id).from } else { self.topology.link(id).to };
                let distance = extend(so_far, id, next);
                if distance < self.distance[next.index()] {
                    (self.distance[next.index()], self.via[next.index()]) = (distance, Some(id));
                    self.heap.push(Reverse((distance, next)));
                }
            }
        }
        work
    }

    pub fn distance(&self, node: NodeId) -> u64 {
        self.distance[node.index()]
    }

    /// The link by which the search reached `node`, and the node before it.
    pub fn step(&self, node: NodeId) -> Option<(LinkId, NodeId)> {
        let id = self.via[node.index()]?;
        Some((id, if self.backward { self.topology.link(id).to } else { self.topology.link(id).from }))
    }

    /// The links between `node` and its start.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = LinkId> {
        std::iter::successors(self.step(node), |&(_, before)| self.step(before)).map(|(link, _)| link)
    }
}
