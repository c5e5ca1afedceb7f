//! Translations that take NPU 0 to every other, found from the links and the numbering. That covers tori, twisted tori,
//! and products of rings, cliques and switches. Links between two switches are left out.

use super::group::{Axis, Group, Shift, next_digit};
use super::{Cost, Symmetry, cost};
use crate::model::topology::{LinkId, NodeId, Topology};

/// The most candidate axes that are held against the links.
const MAX_TRIES: u32 = 256;

pub fn find(topology: &Topology) -> Option<Symmetry> {
    let npus = || (0..topology.npus()).map(NodeId);
    let degrees = |npu| (topology.outgoing(npu).len(), topology.incoming(npu).len());
    if npus().any(|npu| degrees(npu) != degrees(NodeId(0))) {
        return None;
    }
    let mut finder = Finder { topology, switched: npus().map(|npu| switch_links(topology, npu)).collect(), tries: 0 };
    let group = finder.axes(topology.npus(), &[])?;
    let mut twins = Vec::new();
    for (npu, switched) in npus().zip(&finder.switched) {
        let back = group.negate(Shift(npu.0));
        let direct = direct_links(topology, npu, |to| moved(&group, to, back));
        let links = direct.into_iter().map(|(_, link)| link).chain(switched.iter().copied());
        for (class, link) in links.enumerate() {
            twins.resize(twins.len().max(class + 1), Vec::new());
            twins[class].push(link);
        }
    }
    Some(Symmetry::new(topology, group, 1, twins))
}

fn moved(group: &Group, npu: NodeId, by: Shift) -> NodeId {
    NodeId(group.add(Shift(npu.0), by).0)
}

/// The links from `npu` to NPUs, ordered by their renamed far end and their cost.
fn direct_links(topology: &Topology, npu: NodeId, rename: impl Fn(NodeId) -> NodeId) -> Vec<((NodeId, Cost), LinkId)> {
    let direct = topology.outgoing(npu).iter().filter(|&&id| topology.is_npu(topology.link(id).to));
    let mut links: Vec<_> = direct.map(|&id| ((rename(topology.link(id).to), cost(topology, id)), id)).collect();
    links.sort_unstable();
    links
}

/// The links from `npu` to switches and then those back, each by cost and then as listed.
fn switch_links(topology: &Topology, npu: NodeId) -> Vec<LinkId> {
    let both = topology.outgoing(npu).iter().chain(topology.incoming(npu)).copied();
    let mut links: Vec<_> =
        both.filter(|&id| !topology.is_npu(topology.link(id).from.max(topology.link(id).to))).collect();
    links.sort_by_key(|&id| (topology.link(id).to == npu, cost(topology, id)));
    links
}

struct Finder<'a> {
    topology: &'a Topology,
    switched: Vec<Vec<LinkId>>,
    tries: u32,
}

impl Finder<'_> {
    /// Splits the innermost `block` NPUs into axes, the longest first, given the axes outside them.
    fn axes(&mut self, block: u32, outer: &[Axis]) -> Option<Group> {
        if block == 1 {
            return Some(Group(outer.to_vec()));
        }
        for size in (2..=block).rev().filter(|size| block.is_multiple_of(*size)) {
            // The last NPU of the axis wraps to a neighbour at the start of the axis, if to any.
            let (stride, topology) = (block / size, self.topology);
            let neighbours = topology.outgoing(NodeId(block - stride)).iter().map(|&id| topology.link(id).to);
            let wraps = neighbours.filter(|&to| topology.is_npu(to) && to.0 > 0 && to.0.is_multiple_of(block));
            for wrap in [0].into_iter().chain(wraps.map(|to| to.0 / block)) {
                let twist = outer.iter().scan(wrap, |rest, axis| Some(next_digit(rest, axis.size)));
                let axes = [&[Axis { size: stride, twist: Vec::new() }, Axis { size, twist: twist.collect() }], outer]
                    .concat();
                self.tries += 1;
                if self.tries > MAX_TRIES {
                    return None;
                }
                let group = Group(axes);
                if self.keeps_links(|npu| moved(&group, npu, Shift(stride)))
                    && let Some(whole) = self.axes(stride, &group.0[1..])
                {
                    return Some(whole);
                }
            }
        }
        None
    }

    /// Whether moving every NPU by `step` gives each link a twin, and each switch a single image.
    fn keeps_links(&self, step: impl Fn(NodeId) -> NodeId) -> bool {
        let topology = self.topology;
        let mut images = vec![None; topology.nodes()];
        (0..topology.npus()).map(NodeId).all(|npu| {
            let keys = |npu, rename: &dyn Fn(NodeId) -> NodeId| {
                direct_links(topology, npu, rename).into_iter().map(|(key, _)| key)
            };
            let (own, theirs) = (&self.switched[npu.index()], &self.switched[step(npu).index()]);
            let mut twins = |(&a, &b): (&LinkId, &LinkId)| {
                let (one, other) = (topology.link(a), topology.link(b));
                let image = *images[one.from.max(one.to).index()].get_or_insert(other.from.max(other.to));
                image == other.from.max(other.to)
                    && cost(topology, a) == cost(topology, b)
                    && (one.from < one.to) == (other.from < other.to)
            };
            keys(npu, &step).eq(keys(step(npu), &|to| to))
                && own.len() == theirs.len()
                && own.iter().zip(theirs).all(&mut twins)
        })
    }
}
