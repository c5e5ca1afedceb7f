//! The routes out of block 0, each of which stands for its translates out of every block.

use crate::model::topology::{LinkId, NodeId, Shift, Symmetry, Topology};
use crate::support::units::Bytes;
use crate::synth::frontier::{Frontier, Offer};
use rustc_hash::FxHashMap;

/// What a link costs a way for each earlier way over its class, against 1 for the link itself.
const CROWDING: f64 = 1e-6;

pub struct RouteClass {
    pub links: Vec<LinkId>,
    pub lanes: Vec<LinkId>,
    /// The sender, in block 0, and the receiver.
    pub ends: (NodeId, NodeId),
}

pub struct RouteClasses<'a> {
    pub topology: &'a Topology,
    pub symmetry: &'a Symmetry,
    pub all: Vec<RouteClass>,
    known: FxHashMap<Vec<LinkId>, u32>,
}

impl<'a> RouteClasses<'a> {
    pub fn new(topology: &'a Topology, symmetry: &'a Symmetry) -> Self {
        Self { topology, symmetry, all: Vec::new(), known: FxHashMap::default() }
    }

    /// The way of which this route is a translate.
    pub fn intern(&mut self, route: &[LinkId]) -> u32 {
        let (topology, symmetry) = (self.topology, self.symmetry);
        let back = symmetry.negate(symmetry.split(topology.link(route[0]).from).1);
        let links = route.iter().map(|&link| symmetry.twin(link, back)).collect();
        *self.known.entry(links).or_insert_with_key(|links| {
            let ends = (topology.link(links[0]).from, topology.link(links[links.len() - 1]).to);
            self.all.push(RouteClass {
                links: links.clone(),
                lanes: links.iter().map(|&link| symmetry.lane(link)).collect(),
                ends,
            });
            self.all.len() as u32 - 1
        })
    }

    /// The picoseconds for which `bytes` keep a link busy, were they merged well.
    pub fn wire(&self, link: LinkId, bytes: Bytes) -> f64 {
        bytes.0 as f64 * self.topology.link(link).per_byte()
    }

    /// Lists the ways for spanning trees: every direct link, and a few of the routes through switches.
    pub fn list(&mut self) {
        let (topology, symmetry) = (self.topology, self.symmetry);
        let (mut crowds, mut frontier) = (vec![0.0; topology.links().len()], Frontier::new(topology.nodes()));
        let mut wanted = Vec::new();
        for from in (0..symmetry.block()).map(NodeId) {
            for &up in topology.outgoing(from).iter().filter(|&&up| symmetry.is_usable(up)) {
                self.search(up, None, &crowds, &mut frontier);
                let reached =
                    (0..topology.npus()).map(NodeId).filter(|&npu| npu != from && frontier.label(npu) != Offer::NONE);
                wanted.extend(
                    self.choose(from, reached.collect()).into_iter().enumerate().map(|(nth, to)| (nth, up, to)),
                );
            }
        }
        // RouteClasses that do the same for different NPUs are loaded alike, so they are spread over the spines together.
        wanted.sort_by_key(|&(nth, ..)| if symmetry.block() > 1 { nth } else { 0 });
        for (_, up, to) in wanted {
            self.search(up, Some(to), &crowds, &mut frontier);
            let mut route = vec![LinkId(frontier.label(to).id)];
            while route[0] != up {
                route.insert(0, LinkId(frontier.label(topology.link(route[0]).from).id));
            }
            route.iter().for_each(|&link| crowds[symmetry.lane(link).index()] += CROWDING);
            self.intern(&route);
        }
    }

    /// The 1st, 2nd, 4th... of the NPUs after `from` in its block, and of its counterparts in the other blocks. Doubling
    /// keeps the trees shallow, and each receiver gets as many ways as each sender has.
    fn choose(&self, from: NodeId, reached: Vec<NodeId>) -> Vec<NodeId> {
        let (mut near, mut far): (Vec<_>, Vec<_>) =
            reached.into_iter().partition(|&npu| self.symmetry.split(npu).1 == Shift(0));
        near.sort_by_key(|&npu| npu < from);
        if far.iter().any(|&npu| self.symmetry.split(npu).0 == from) {
            far.retain(|&npu| self.symmetry.split(npu).0 == from);
        }
        let doubling =
            |npus: Vec<NodeId>| (1usize..).zip(npus).filter(|(nth, _)| nth.is_power_of_two()).map(|(_, npu)| npu);
        doubling(near).chain(doubling(far)).collect()
    }

    /// Labels the NPUs, or only `goal`, that the link `up` leads to through switches alone.
    fn search(&self, up: LinkId, goal: Option<NodeId>, crowds: &[f64], frontier: &mut Frontier) {
        let (topology, symmetry) = (self.topology, self.symmetry);
        frontier.clear();
        frontier.reach(topology.link(up).to, Offer::new(1.0, up.0));
        while let Some((node, cost)) = frontier.settle().filter(|&(node, _)| Some(node) != goal) {
            for &link in
                topology.outgoing(node).iter().filter(|&&link| !topology.is_npu(node) && symmetry.is_usable(link))
            {
                let to = topology.link(link).to;
                if !topology.is_npu(to) || goal.is_none_or(|goal| goal == to) {
                    frontier.reach(to, Offer::new(cost + 1.0 + crowds[symmetry.lane(link).index()], link.0));
                }
            }
        }
    }
}
