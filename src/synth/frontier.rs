//! The heaps and labels of a shortest-path search, reused from one search to the next.

use crate::model::topology::NodeId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A cost that is not negative, in a form that heaps can order, and the link, route or node that it is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    cost: u64,
    pub id: u32,
}

impl Offer {
    pub const NONE: Self = Self { cost: f64::INFINITY.to_bits(), id: u32::MAX };

    #[inline]
    pub fn new(cost: f64, id: u32) -> Self {
        Self { cost: if cost > 0.0 { cost.to_bits() } else { 0 }, id }
    }

    #[inline]
    pub fn cost(self) -> f64 {
        f64::from_bits(self.cost)
    }
}

/// Gives the cheapest offer first.
pub type Offers = BinaryHeap<Reverse<Offer>>;

/// Dijkstra's state.
pub struct Frontier {
    /// Each node's least cost so far, and the last step of that way.
    labels: Vec<Offer>,
    labelled: Vec<NodeId>,
    open: Offers,
}

impl Frontier {
    pub fn new(nodes: usize) -> Self {
        Self { labels: vec![Offer::NONE; nodes], labelled: Vec::new(), open: Offers::new() }
    }

    pub fn clear(&mut self) {
        self.labelled.drain(..).for_each(|node| self.labels[node.index()] = Offer::NONE);
        self.open.clear();
    }

    #[inline]
    pub fn label(&self, node: NodeId) -> Offer {
        self.labels[node.index()]
    }

    #[inline]
    pub fn reach(&mut self, node: NodeId, offer: Offer) {
        let label = &mut self.labels[node.index()];
        if offer.cost < label.cost {
            if std::mem::replace(label, offer) == Offer::NONE {
                self.labelled.push(node);
            }
            self.open.push(Reverse(Offer { id: node.0, ..offer }));
        }
    }

    /// Takes the nearest open node, with its cost.
    #[inline]
    pub fn settle(&mut self) -> Option<(NodeId, f64)> {
        let current = |offer: &Offer| offer.cost == self.labels[offer.id as usize].cost;
        let nearest = std::iter::from_fn(|| self.open.pop().map(|top| top.0)).find(current)?;
        Some((NodeId(nearest.id), nearest.cost()))
    }
}
