//! Translations that map a fabric onto itself.
//!
//! The NPUs form blocks of consecutive numbers: single NPUs on a torus, and servers, leaves or pods in a cluster. A
//! translation moves each block to another and each link to a twin, and there is exactly one from block 0 to each block.

mod axes;
mod group;
mod rotation;

pub use group::Shift;

use super::{LinkId, NodeId, Topology};
use crate::support::divisors::divisors;
use crate::support::units::Picos;
use group::Group;

/// A fabric that looks the same from every block.
#[derive(Debug)]
pub struct Symmetry {
    group: Group,
    block: u32,
    order: u32,
    /// By class and shift.
    twins: Vec<Vec<LinkId>>,
    /// By link: its class and its shift. A link that some translation keeps in place has none and cannot be used, since
    /// several translates of a transfer would want it at once.
    classes: Vec<Option<(u32, Shift)>>,
}

impl Symmetry {
    /// The symmetry with the smallest blocks, up to `max_block` NPUs, whose usable links join all NPUs.
    pub fn find(topology: &Topology, max_block: u32) -> Option<Self> {
        if topology.npus() < 2 || !topology.failed_npus().is_empty() {
            return None;
        }
        let blocks = divisors(topology.npus()).filter(|block| (2..=max_block.min(topology.npus() / 2)).contains(block));
        let mut all =
            axes::find(topology).into_iter().chain(blocks.filter_map(|block| rotation::find(topology, block)));
        all.find(|symmetry| symmetry.connects(topology))
    }

    fn new(topology: &Topology, group: Group, block: u32, twins: Vec<Vec<LinkId>>) -> Self {
        let mut classes = vec![None; topology.links().len()];
        for (class, links) in (0..).zip(&twins) {
            (0..).zip(links).for_each(|(shift, link)| classes[link.index()] = Some((class, Shift(shift))));
        }
        Self { group, block, order: topology.npus() / block, twins, classes }
    }

    fn connects(&self, topology: &Topology) -> bool {
        [true, false].into_iter().all(|forwards| {
            let (mut reached, mut open) = (vec![false; topology.nodes()], vec![NodeId(0)]);
            while let Some(node) = open.pop() {
                if !std::mem::replace(&mut reached[node.index()], true) {
                    let links = if forwards { topology.outgoing(node) } else { topology.incoming(node) };
                    let usable = links.iter().filter(|&&id| self.is_usable(id)).map(|&id| topology.link(id));
                    open.extend(usable.map(|link| if forwards { link.to } else { link.from }));
                }
            }
            !reached[..topology.npus() as usize].contains(&false)
        })
    }

    /// The NPUs in a block.
    pub fn block(&self) -> u32 {
        self.block
    }

    /// The number of blocks, and so of translations.
    pub fn order(&self) -> u32 {
        self.order
    }

    /// The NPU of block 0 that stands for `npu`, and the translation from there to it.
    #[inline]
    pub fn split(&self, npu: NodeId) -> (NodeId, Shift) {
        (NodeId(npu.0 % self.block), Shift(npu.0 / self.block))
    }

    #[inline]
    pub fn add(&self, a: Shift, b: Shift) -> Shift {
        if a == Shift(0) { b } else { self.group.add(a, b) }
    }

    pub fn negate(&self, shift: Shift) -> Shift {
        self.group.negate(shift)
    }

    #[inline]
    pub fn moved(&self, npu: NodeId, by: Shift) -> NodeId {
        let (home, shift) = self.split(npu);
        NodeId(self.add(shift, by).0 * self.block + home.0)
    }

    pub fn is_usable(&self, link: LinkId) -> bool {
        self.classes[link.index()].is_some()
    }

    /// The translate of a usable link.
    #[inline]
    pub fn twin(&self, link: LinkId, by: Shift) -> LinkId {
        self.classes[link.index()]
            .map_or(link, |(class, shift)| self.twins[class as usize][self.add(shift, by).0 as usize])
    }

    /// The link that stands for all the twins of `link`.
    #[inline]
    pub fn class(&self, link: LinkId) -> LinkId {
        self.classes[link.index()].map_or(link, |(class, _)| self.twins[class as usize][0])
    }

    /// One link of each class.
    pub fn classes(&self) -> impl Iterator<Item = LinkId> {
        self.twins.iter().map(|twins| twins[0])
    }
}

/// What twins have in common: bandwidth and latency.
type Cost = (u64, Picos);

fn cost(topology: &Topology, id: LinkId) -> Cost {
    (topology.link(id).bandwidth.bytes_per_second().to_bits(), topology.link(id).latency)
}
