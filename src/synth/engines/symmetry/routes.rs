//! The routes out of block 0, each of which stands for its translates out of every block.

use crate::model::topology::{Direction, LinkId, NodeId, Shift, Symmetry, Topology};
use crate::support::units::Bytes;
use crate::synth::routes::{ShortestPaths, Step};
use rustc_hash::FxHashMap;

/// What a link costs a route for each earlier route over its class, against 1 for the link itself. It breaks ties,
/// so that the routes spread over the spines.
const CROWDING: f64 = 1e-6;

pub struct BlockRoute {
    pub links: Vec<LinkId>,
    pub classes: Vec<LinkId>,
    /// The sender, in block 0, and the receiver.
    pub ends: (NodeId, NodeId),
}

pub struct BlockRoutes<'a> {
    pub topology: &'a Topology,
    pub symmetry: &'a Symmetry,
    pub all: Vec<BlockRoute>,
    known: FxHashMap<Vec<LinkId>, u32>,
}

impl<'a> BlockRoutes<'a> {
    pub fn new(topology: &'a Topology, symmetry: &'a Symmetry) -> Self {
        Self { topology, symmetry, all: Vec::new(), known: FxHashMap::default() }
    }

    /// The number of the route out of block 0 of which this one is a translate.
    pub fn intern(&mut self, route: &[LinkId]) -> u32 {
        let (topology, symmetry) = (self.topology, self.symmetry);
        let back = symmetry.negate(symmetry.split(topology.link(route[0]).from).1);
        let links = route.iter().map(|&link| symmetry.twin(link, back)).collect();
        *self.known.entry(links).or_insert_with_key(|links| {
            let ends = (topology.link(links[0]).from, topology.link(links[links.len() - 1]).to);
            self.all.push(BlockRoute {
                links: links.clone(),
                classes: links.iter().map(|&link| symmetry.class(link)).collect(),
                ends,
            });
            self.all.len() as u32 - 1
        })
    }

    /// The picoseconds for which `bytes` keep a link busy, were they merged well.
    pub fn wire(&self, link: LinkId, bytes: Bytes) -> f64 {
        bytes.0 as f64 * self.topology.link(link).per_byte()
    }

    /// Lists the routes for spanning trees: every direct link, and a few of the routes through switches.
    pub fn list(&mut self) {
        let (topology, symmetry) = (self.topology, self.symmetry);
        let is_usable = |link| !topology.is_npu(topology.link(link).from) && symmetry.is_usable(link);
        let mut paths = ShortestPaths::over(topology, Direction::Forward, is_usable);
        // Through switches alone, from the link `up` to every other NPU or only to `goal`.
        let search = |paths: &mut ShortestPaths<'_, f64>, up: LinkId, goal: Option<NodeId>, crowds: &[f64]| {
            let is_wanted = |npu| goal.map_or(npu != topology.link(up).from, |goal| npu == goal);
            paths.start(topology.link(up).to, 1.0, Some(up)).run(
                goal.as_slice(),
                |Step { link, so_far, far, .. }| {
                    (!topology.is_npu(far) || is_wanted(far))
                        .then(|| so_far + 1.0 + crowds[symmetry.class(link).index()])
                },
            );
        };
        let (mut crowds, mut wanted) = (vec![0.0; topology.links().len()], Vec::new());
        for from in (0..symmetry.block()).map(NodeId) {
            for &up in topology.outgoing(from).iter().filter(|&&up| symmetry.is_usable(up)) {
                search(&mut paths, up, None, &crowds);
                let reached = (0..topology.npus()).map(NodeId).filter(|&npu| paths.length(npu).is_some());
                let chosen = self.choose(from, reached.collect()).into_iter();
                wanted.extend(chosen.enumerate().map(|(nth, to)| (nth, up, to)));
            }
        }
        // Routes that do the same for different NPUs are loaded alike, so they are spread over the spines together.
        wanted.sort_by_key(|&(nth, ..)| if symmetry.block() > 1 { nth } else { 0 });
        for (_, up, to) in wanted {
            search(&mut paths, up, Some(to), &crowds);
            paths.trace(to).for_each(|link| crowds[symmetry.class(link).index()] += CROWDING);
            self.intern(&paths.path(to));
        }
    }

    /// The 1st, 2nd, 4th... of the NPUs after `from` in its block, and of its counterparts in the other blocks. Doubling
    /// keeps the trees shallow, and each receiver gets as many routes as each sender has.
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
}
