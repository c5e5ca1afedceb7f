//! The partition bound.
//!
//! Split the nodes into parts, of which s hold sources of a byte and d hold destinations. Take the first part to have heard
//! from every source. Transfers lead to it from all s, along a tree with s − 1 edges or more. Every other one of the
//! d receives a transfer after that. So the byte needs (s − 1) + (d − 1) transfers between parts: 2(p − 1) in an
//! all-reduce over p parts, and p − 1 if it is only spread or only reduced.
//!
//! A reducing switch counts as an NPU that relays. Each transfer enters a part that holds an NPU. Links into parts of switches alone need not count, since a switch
//! neither copies nor reduces. Links into a part that only relays count for w = (s − 2)/(s − 1). If such a part is
//! inside the tree, the tree has s edges or more, and one enters its root: 1 + w(s − 1) = s − 1. If it is the root, the
//! tree counts for w·s ≥ s − 2, and all d parts receive later. The mirror image holds for the links out of the parts.

use super::budget::Budget;
use super::cut::{capacities, time};
use super::demand::Demand;
use super::{Bound, clusters, words};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Picos;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// The best partition found.
pub fn bound(topology: &Topology, demands: &[Demand<'_>], budget: &mut Budget) -> Option<Bound> {
    let mut parts = Partition::new(topology, demands);
    let (nodes, pass) =
        (topology.nodes(), 4 * (topology.working_links().len() + topology.nodes() + 4 * parts.npus_in.len()));
    let mut starts = vec![(parts.value(), parts.labels.clone())];
    let mut levels = Vec::new();
    if budget.spend(2 * pass) {
        let bonds = clusters::bonds(topology);
        levels.extend(clusters::levels(topology, &bonds).take_while(|_| budget.spend(pass)));
        let merged = budget.spend(8 * pass).then(|| parts.best_along(&clusters::merges(nodes, &bonds), budget));
        let opened = budget.spend(2 * pass * levels.len()).then(|| parts.best_opened(&levels));
        for labels in levels.iter().cloned().chain(merged).chain(opened) {
            parts.assign(&labels);
            starts.push((parts.value(), labels));
        }
    }
    // The most promising come first, since the work may not last for all.
    starts.sort_by_key(|start| Reverse(start.0));
    let mut best = starts[0].clone();
    for (_, labels) in starts {
        if !budget.spend(pass) {
            break;
        }
        parts.assign(&labels);
        for level in levels.iter().take_while(|_| budget.spend(2 * pass)) {
            clusters::members(level).iter().for_each(|set| parts.try_joining(set));
        }
        while budget.spend(6 * pass) && parts.improve() {}
        if parts.value() > best.0 {
            best = (parts.value(), parts.labels.clone());
        }
    }
    parts.assign(&best.1);
    (best.0 > Picos::ZERO).then(|| parts.bound())
}

/// What a part holds.
#[derive(Clone, Copy, Default)]
struct Part {
    npus: u32,
    /// The NPUs that are in some tree.
    ranks: u32,
    /// The capacity into it and out of it.
    edges: [u128; 2],
}

struct Partition<'a> {
    topology: &'a Topology,
    capacities: Vec<u128>,
    /// Per tree, which reduces or spreads over some NPUs: the bytes that each part past the first adds.
    trees: Vec<u128>,
    trees_at: Vec<Vec<u32>>,
    /// The most NPUs in a tree that reduces, and in one that spreads.
    widest: [usize; 2],
    labels: Vec<u32>,
    parts: Vec<Part>,
    /// The NPUs of each (part, tree) that has any.
    npus_in: FxHashMap<(u32, u32), u32>,
    /// The bytes that must pass between parts.
    bytes: u128,
    parts_with_ranks: usize,
    /// The sum of `edges` over the parts with ranks, and over those with relays alone.
    counted: [[u128; 2]; 2],
}

impl<'a> Partition<'a> {
    /// Every node is a part of its own.
    fn new(topology: &'a Topology, demands: &[Demand<'_>]) -> Self {
        let nodes = topology.nodes();
        let mut this = Self {
            topology,
            capacities: capacities(topology),
            trees: Vec::new(),
            trees_at: vec![Vec::new(); nodes],
            widest: [0; 2],
            labels: (0..nodes as u32).collect(),
            parts: Vec::new(),
            npus_in: FxHashMap::default(),
            bytes: 0,
            parts_with_ranks: 0,
            counted: [[0; 2]; 2],
        };
        for (demand, way) in demands.iter().flat_map(|demand| [(demand, 0), (demand, 1)]) {
            let (end, other) = demand.ends(way == 1);
            if end.is_separate() {
                continue;
            }
            // A lone NPU at the other end is the tree's root. Those with shares of their own are in it already.
            let root = other.npus.first().filter(|root| other.npus.len() == 1 && !end.npus.contains(root));
            let (tree, size) = (this.trees.len() as u32, end.npus.len() + root.iter().len());
            for npu in end.npus.iter().chain(root) {
                this.trees_at[npu.index()].push(tree);
                this.npus_in.insert((npu.0, tree), 1);
            }
            let bytes = u128::from(demand.bytes.0) * other.pieces(other.npus.len());
            this.trees.push(bytes);
            this.bytes += bytes * (size as u128 - 1);
            this.widest[way] = this.widest[way].max(size);
        }
        for node in (0..nodes as u32).map(NodeId) {
            let sum = |links: &[LinkId]| links.iter().map(|id| this.capacities[id.index()]).sum::<u128>();
            let edges = [sum(topology.incoming(node)), sum(topology.outgoing(node))];
            let ranks = u32::from(!this.trees_at[node.index()].is_empty());
            this.parts.push(Part { npus: topology.holds(node).into(), ranks, edges });
            this.count(node.0, true);
        }
        this
    }

    /// What a link into (0) or out of (1) a part of relays counts for, as a fraction. More than w is safe.
    fn relay_weight(&self, way: usize) -> (u128, u128) {
        let parts = self.widest[way].min(self.parts_with_ranks).max(2) as u128;
        (parts - 2, parts - 1)
    }

    fn capacity(&self, way: usize) -> u128 {
        let ((above, below), [ranks, relays]) = (self.relay_weight(way), self.counted);
        ranks[way] + if relays[way] == 0 { 0 } else { (relays[way] * above).div_ceil(below) }
    }

    fn value(&self) -> Picos {
        time(self.bytes, self.capacity(0).min(self.capacity(1)))
    }

    /// Puts a whole cluster into one part if that raises the bound, which no single node's move may do.
    fn try_joining(&mut self, nodes: &[NodeId]) {
        let (before, labels) = (self.value(), nodes.iter().map(|node| self.labels[node.index()]).collect::<Vec<_>>());
        nodes.iter().for_each(|&node| self.place(node, labels[0]));
        if self.value() <= before {
            nodes.iter().zip(labels).for_each(|(&node, part)| self.place(node, part));
        }
    }

    fn assign(&mut self, labels: &[u32]) {
        (0..).zip(labels).for_each(|(node, &part)| self.place(NodeId(node), part));
    }

    /// The best labels on the way through `merges`, from single nodes.
    fn best_along(&mut self, merges: &[(u32, u32)], budget: &mut Budget) -> Vec<u32> {
        let mut members: Vec<_> = self.labels.iter().map(|&node| vec![NodeId(node)]).collect();
        let (mut labels, mut moves, mut best) = (self.labels.clone(), Vec::new(), (self.value(), 0));
        for &(a, b) in merges {
            let mut sets = [a, b].map(|cluster| std::mem::take(&mut members[cluster as usize]));
            sets.sort_by_key(Vec::len);
            let [small, mut large] = sets;
            if !budget.spend(small.iter().map(|&node| 4 * self.topology.outgoing(node).len()).sum()) {
                break;
            }
            let part = self.labels[large[0].index()];
            for node in small {
                self.place(node, part);
                moves.push((node, part));
                large.push(node);
            }
            members[b as usize] = large;
            best = std::cmp::max_by_key((self.value(), moves.len()), best, |step| step.0);
        }
        moves[..best.1].iter().for_each(|&(node, part)| labels[node.index()] = part);
        labels
    }

    /// The best labels that split one cluster into its nodes and leave all the rest in one part.
    fn best_opened(&mut self, levels: &[Vec<u32>]) -> Vec<u32> {
        let mut labels = vec![0; self.labels.len()];
        self.assign(&labels);
        let mut best = (Picos::ZERO, Vec::new());
        for cluster in levels.iter().flat_map(|level| clusters::members(level)).filter(|set| set.len() < labels.len()) {
            (1..).zip(&cluster).for_each(|(part, &node)| self.place(node, part));
            let value = self.value();
            cluster.iter().for_each(|&node| self.place(node, 0));
            best = std::cmp::max_by_key((value, cluster), best, |choice| choice.0);
        }
        (1..).zip(best.1).for_each(|(part, node)| labels[node.index()] = part);
        labels
    }

    /// Moves each node to the neighbouring or empty part that raises the bound most. Returns whether any moved.
    fn improve(&mut self) -> bool {
        /// More would make a pass quadratic in a switch's ports.
        const CHOICES: usize = 8;
        let (topology, start) = (self.topology, self.value());
        let mut empty = vec![true; self.labels.len()];
        self.labels.iter().for_each(|&part| empty[part as usize] = false);
        let mut spare: Vec<u32> = (0..).zip(empty).filter_map(|(part, empty)| empty.then_some(part)).collect();
        for node in (0..self.labels.len() as u32).map(NodeId) {
            let after = topology.outgoing(node).iter().map(|&id| topology.link(id).to);
            let before = topology.incoming(node).iter().map(|&id| topology.link(id).from);
            let mut choices: Vec<_> = after.chain(before).map(|other| self.labels[other.index()]).collect();
            choices.sort_unstable();
            choices.dedup();
            choices.truncate(CHOICES);
            let mut best = (self.value(), self.labels[node.index()]);
            for &part in choices.iter().chain(spare.last()) {
                self.place(node, part);
                best = std::cmp::max_by_key((self.value(), part), best, |choice| choice.0);
            }
            self.place(node, best.1);
            spare.pop_if(|part| *part == best.1);
        }
        self.value() > start
    }

    fn place(&mut self, node: NodeId, part: u32) {
        let old = std::mem::replace(&mut self.labels[node.index()], part);
        if old == part {
            return;
        }
        let mut lost = 0;
        for (part, joins) in [(old, false), (part, true)] {
            self.count(part, false);
            for (way, links) in [self.topology.incoming(node), self.topology.outgoing(node)].into_iter().enumerate() {
                for &id in links {
                    let link = self.topology.link(id);
                    let within = self.labels[if way == 0 { link.from } else { link.to }.index()] == part;
                    let (edge, size) =
                        (&mut self.parts[part as usize].edges[way ^ usize::from(within)], self.capacities[id.index()]);
                    *edge = if within == joins { *edge - size } else { *edge + size };
                }
            }
            let step = |count: &mut u32| *count = if joins { *count + 1 } else { *count - 1 };
            if self.topology.holds(node) {
                step(&mut self.parts[part as usize].npus);
            }
            if !self.trees_at[node.index()].is_empty() {
                step(&mut self.parts[part as usize].ranks);
            }
            for &tree in &self.trees_at[node.index()] {
                let npus = self.npus_in.entry((part, tree)).or_default();
                step(npus);
                if *npus == 0 {
                    self.npus_in.remove(&(part, tree));
                    lost += self.trees[tree as usize];
                } else if joins && *npus == 1 {
                    self.bytes += self.trees[tree as usize];
                }
            }
            self.count(part, true);
        }
        self.bytes -= lost;
    }

    /// Adds `part` to the sums, or takes it out.
    fn count(&mut self, part: u32, adds: bool) {
        let Part { npus, ranks, edges } = self.parts[part as usize];
        if npus > 0 {
            let sums = &mut self.counted[usize::from(ranks == 0)];
            *sums = [0, 1].map(|way| if adds { sums[way] + edges[way] } else { sums[way] - edges[way] });
        }
        if ranks > 0 {
            self.parts_with_ranks = if adds { self.parts_with_ranks + 1 } else { self.parts_with_ranks - 1 };
        }
    }

    fn bound(&self) -> Bound {
        let (topology, way) = (self.topology, usize::from(self.capacity(1) < self.capacity(0)));
        let (above, below) = self.relay_weight(way);
        let counts = |node: NodeId| {
            let part = self.parts[self.labels[node.index()] as usize];
            part.ranks > 0 || (part.npus > 0 && above > 0)
        };
        let crosses = |id: &LinkId| {
            let ends = [topology.link(*id).to, topology.link(*id).from];
            self.labels[ends[0].index()] != self.labels[ends[1].index()] && counts(ends[way])
        };
        let links: Vec<_> = topology.working_links().iter().copied().filter(crosses).collect();
        let mut parts = clusters::members(&self.labels);
        parts.retain(|part| counts(part[0]));
        let mut text = words::partition(topology, parts, way == 0, &links);
        if above > 0 && self.counted[1][way] > 0 {
            text += &format!("; those of relays count for {above}/{below}");
        }
        Bound::new(self.value(), text, links)
    }
}
