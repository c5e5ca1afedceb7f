//! Dijkstra's labels and heap, reused from one search to the next.

use crate::model::topology::NodeId;
use crate::support::units::Picos;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The length of a path.
pub trait Length: Copy {
    const UNREACHED: Self;

    /// Bits that sort as the length does.
    fn bits(self) -> u64;
}

/// A negative length counts as zero.
impl Length for f64 {
    const UNREACHED: Self = Self::INFINITY;

    #[inline]
    fn bits(self) -> u64 {
        if self > 0.0 { self.to_bits() } else { 0 }
    }
}

impl Length for u64 {
    const UNREACHED: Self = Self::MAX;

    #[inline]
    fn bits(self) -> u64 {
        self
    }
}

impl Length for Picos {
    const UNREACHED: Self = Self::NEVER;

    #[inline]
    fn bits(self) -> u64 {
        self.0
    }
}

/// `Step` is what a path is made of.
#[derive(Clone)]
pub struct Frontier<L, Step> {
    /// Each node's least length so far, and the last step of that path.
    labels: Vec<(L, Option<Step>)>,
    reached: Vec<NodeId>,
    /// A length's bits above a node, which compare without a branch.
    open: BinaryHeap<Reverse<u128>>,
}

impl<L: Length, Step: Copy> Frontier<L, Step> {
    pub fn new(nodes: usize) -> Self {
        Self { labels: vec![(L::UNREACHED, None); nodes], reached: Vec::new(), open: BinaryHeap::new() }
    }

    pub fn clear(&mut self) {
        self.reached.drain(..).for_each(|node| self.labels[node.index()] = (L::UNREACHED, None));
        self.open.clear();
    }

    #[inline]
    pub fn length(&self, node: NodeId) -> L {
        self.labels[node.index()].0
    }

    #[inline]
    pub fn last_step(&self, node: NodeId) -> Option<Step> {
        self.labels[node.index()].1
    }

    /// In the order in which they were first reached.
    #[inline]
    pub fn reached(&self) -> &[NodeId] {
        &self.reached
    }

    /// Labels `node`, unless it has a path that is no longer.
    #[inline]
    pub fn reach(&mut self, node: NodeId, length: L, step: Option<Step>) {
        let label = &mut self.labels[node.index()];
        if length.bits() < label.0.bits() {
            if std::mem::replace(label, (length, step)).0.bits() == L::UNREACHED.bits() {
                self.reached.push(node);
            }
            self.open.push(Reverse(u128::from(length.bits()) << 64 | u128::from(node.0)));
        }
    }

    /// The nearest open node, with its length.
    #[inline]
    pub fn nearest(&mut self) -> Option<(NodeId, L)> {
        loop {
            let (bits, node) = self.open.peek().map(|&Reverse(key)| ((key >> 64) as u64, NodeId(key as u32)))?;
            if bits == self.length(node).bits() {
                return Some((node, self.length(node)));
            }
            self.open.pop();
        }
    }

    /// Takes the nearest open node.
    #[inline]
    pub fn settle(&mut self) -> Option<(NodeId, L)> {
        self.nearest().inspect(|_| _ = self.open.pop())
    }
}
