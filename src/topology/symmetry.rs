//! Translations that map a fabric onto itself, found from its links and its numbering.
//!
//! NPU numbers are read as digits, one per axis, and add like the digits of a number, except that an axis
//! that wraps carries its twist (usually nothing) instead of one. That covers tori, twisted tori, and products
//! of rings, cliques and switches. Adding any NPU to all the others must leave every link with a twin.

use super::{LinkId, NodeId, Topology};
use crate::units::Picos;

/// No number of NPUs within the limit has more prime factors.
const MAX_AXES: usize = 20;

/// The most candidate axes that are held against the links.
const MAX_TRIES: u32 = 256;

#[derive(Clone, Debug)]
struct Axis {
    size: u32,
    /// The digits on the later axes that a wrap adds.
    twist: Vec<u32>,
}

/// The axes, innermost first.
#[derive(Clone, Debug)]
struct Group(Vec<Axis>);

impl Group {
    fn add(&self, a: NodeId, b: NodeId) -> NodeId {
        let mut rest = b.0;
        self.fold(a, |size, _| next_digit(&mut rest, size)).0
    }

    fn negate(&self, a: NodeId) -> NodeId {
        self.fold(a, |size, digit| (size - digit % size) % size).1
    }

    /// Adds to each digit of `a` what `pick` says, given the axis's size and the digit with its carries.
    /// Returns the sum, and the NPU whose digits were picked.
    fn fold(&self, a: NodeId, mut pick: impl FnMut(u32, u32) -> u32) -> (NodeId, NodeId) {
        let (mut carries, mut rest, mut stride, mut sum, mut picked) = ([0; MAX_AXES + 1], a.0, 1, 0, 0);
        for (index, axis) in self.0.iter().enumerate() {
            let own = rest % axis.size + carries[index];
            let other = pick(axis.size, own);
            let wraps = (own + other) / axis.size;
            carries[index + 1..].iter_mut().zip(&axis.twist).for_each(|(carry, twist)| *carry += wraps * twist);
            (sum, picked) = (sum + (own + other) % axis.size * stride, picked + other * stride);
            (rest, stride) = (rest / axis.size, stride * axis.size);
        }
        (NodeId(sum), NodeId(picked))
    }
}

fn next_digit(rest: &mut u32, size: u32) -> u32 {
    let digit = *rest % size;
    *rest /= size;
    digit
}

/// A fabric that looks the same from every NPU. Links between two switches are left out.
#[derive(Debug)]
pub struct Symmetry {
    group: Group,
    /// By class and NPU: the link of that class out of the NPU or, if it leaves a switch, into it.
    twins: Vec<Vec<LinkId>>,
    /// By link.
    classes: Vec<Option<u32>>,
}

impl Symmetry {
    pub fn find(topology: &Topology) -> Option<Self> {
        let npus = || (0..topology.npus()).map(NodeId);
        let degrees = |npu| (topology.outgoing(npu).len(), topology.incoming(npu).len());
        if topology.npus() < 2
            || !topology.failed_npus().is_empty()
            || npus().any(|npu| degrees(npu) != degrees(NodeId(0)))
        {
            return None;
        }
        let mut finder =
            Finder { topology, switched: npus().map(|npu| switch_links(topology, npu)).collect(), tries: 0 };
        let group = finder.axes(topology.npus(), &[])?;
        let mut twins = Vec::new();
        for (npu, switched) in npus().zip(&finder.switched) {
            let back = group.negate(npu);
            let direct = direct_links(topology, npu, |to| group.add(to, back));
            let links = direct.into_iter().map(|(_, link)| link).chain(switched.iter().copied());
            for (class, link) in links.enumerate() {
                twins.resize(twins.len().max(class + 1), Vec::new());
                twins[class].push(link);
            }
        }
        let mut classes = vec![None; topology.links().len()];
        (0..).zip(&twins).for_each(|(class, links)| links.iter().for_each(|link| classes[link.index()] = Some(class)));
        Some(Self { group, twins, classes })
    }

    pub fn add(&self, a: NodeId, b: NodeId) -> NodeId {
        self.group.add(a, b)
    }

    pub fn negate(&self, npu: NodeId) -> NodeId {
        self.group.negate(npu)
    }

    /// The link that is to `npu` what `link` is to its own NPU; `None` for a link between switches.
    #[inline]
    pub fn twin(&self, link: LinkId, npu: NodeId) -> Option<LinkId> {
        Some(self.twins[self.classes[link.index()]? as usize][npu.index()])
    }

    /// The link that stands for all the twins of `link`.
    #[inline]
    pub fn lane(&self, link: LinkId) -> LinkId {
        self.twin(link, NodeId(0)).unwrap_or(link)
    }
}

/// What twins have in common: bandwidth and latency.
type Cost = (u64, Picos);

fn cost(topology: &Topology, id: LinkId) -> Cost {
    (topology.link(id).bandwidth.bytes_per_second().to_bits(), topology.link(id).latency)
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
                if self.keeps_links(|npu| group.add(npu, NodeId(stride)))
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
