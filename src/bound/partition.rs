//! The partition bound.
//!
//! Split the nodes into parts, of which p hold ranks of a group. Each byte of an all-reduce needs 2(p − 1) messages
//! between parts, as one-way gossip does, and each byte that is only spread or only reduced needs p − 1. Every such
//! message enters a part that holds an NPU, and leaves one. Links into parts of switches alone need not count, since
//! a switch neither copies nor reduces; links into a relay's part must.

use super::budget::Budget;
use super::cut::{capacities, time};
use super::{Bound, clusters, words};
use crate::collective::Job;
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;
use rustc_hash::FxHashMap;

/// The best partition found, where each byte must cross `crossings` times (p − 1).
pub fn bound(topology: &Topology, job: &Job, crossings: u128, budget: &mut Budget) -> Option<Bound> {
    let (nodes, work) = (topology.nodes(), 8 * (topology.links().len() + topology.nodes()));
    let mut parts = Partition::new(topology, job, crossings);
    let alone = parts.labels.clone();
    let mut starts = vec![alone.clone()];
    if budget.spend(work) {
        let bonds = clusters::bonds(topology);
        starts.extend(clusters::by_threshold(nodes, &bonds).take_while(|_| budget.spend(work)));
        if budget.spend(8 * work) {
            starts.push(parts.best_along(&clusters::merges(nodes, &bonds), budget));
        }
    }
    let mut best = (Picos::ZERO, alone);
    for labels in starts {
        parts.assign(&labels);
        while budget.spend(work) && parts.improve() {}
        if parts.value() > best.0 {
            best = (parts.value(), parts.labels.clone());
        }
    }
    parts.assign(&best.1);
    (best.0 > Picos::ZERO).then(|| parts.bound())
}

struct Partition<'a> {
    topology: &'a Topology,
    capacities: Vec<u128>,
    /// The bytes that each part past a group's first adds.
    bytes: u128,
    groups_at: Vec<Vec<u32>>,
    groups: usize,
    labels: Vec<u32>,
    /// Per part: its NPUs, and the capacity into it and out of it.
    npus: Vec<u32>,
    edges: Vec<[u128; 2]>,
    /// The ranks of each (part, group) that has any.
    ranks: FxHashMap<(u32, u32), u32>,
    /// The sum of `edges` over the parts with an NPU.
    counted: [u128; 2],
}

impl<'a> Partition<'a> {
    /// Every node is a part of its own.
    fn new(topology: &'a Topology, job: &Job, crossings: u128) -> Self {
        let (nodes, capacities) = (topology.nodes() as u32, capacities(topology));
        let (mut groups_at, mut ranks) = (vec![Vec::new(); nodes as usize], FxHashMap::default());
        for (group, npus) in (0..).zip(&job.groups) {
            for npu in npus {
                groups_at[npu.index()].push(group);
                ranks.insert((npu.0, group), 1);
            }
        }
        let sum = |links: &[LinkId]| links.iter().map(|id| capacities[id.index()]).sum::<u128>();
        let edges: Vec<_> =
            (0..nodes).map(NodeId).map(|node| [sum(topology.incoming(node)), sum(topology.outgoing(node))]).collect();
        Self {
            topology,
            bytes: crossings * u128::from(job.size.0),
            groups: job.groups.len(),
            labels: (0..nodes).collect(),
            npus: (0..nodes).map(|node| topology.is_npu(NodeId(node)).into()).collect(),
            counted: [0, 1].map(|way| edges[..topology.npus() as usize].iter().map(|edge| edge[way]).sum()),
            capacities,
            groups_at,
            edges,
            ranks,
        }
    }

    fn value(&self) -> Picos {
        time(self.bytes * (self.ranks.len() - self.groups) as u128, self.counted[0].min(self.counted[1]))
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
        for (part, joins) in [(old, false), (part, true)] {
            let before = self.share(part);
            for (way, links) in [self.topology.incoming(node), self.topology.outgoing(node)].into_iter().enumerate() {
                for &id in links {
                    let link = self.topology.link(id);
                    let within = self.labels[if way == 0 { link.from } else { link.to }.index()] == part;
                    let (edge, size) =
                        (&mut self.edges[part as usize][way ^ usize::from(within)], self.capacities[id.index()]);
                    *edge = if within == joins { *edge - size } else { *edge + size };
                }
            }
            let step = |count: &mut u32| *count = if joins { *count + 1 } else { *count - 1 };
            if self.topology.is_npu(node) {
                step(&mut self.npus[part as usize]);
            }
            for &group in &self.groups_at[node.index()] {
                let ranks = self.ranks.entry((part, group)).or_default();
                step(ranks);
                if *ranks == 0 {
                    self.ranks.remove(&(part, group));
                }
            }
            let after = self.share(part);
            self.counted = [0, 1].map(|way| self.counted[way] + after[way] - before[way]);
        }
    }

    /// What `part` adds to `counted`.
    fn share(&self, part: u32) -> [u128; 2] {
        if self.npus[part as usize] > 0 { self.edges[part as usize] } else { [0; 2] }
    }

    fn bound(&self) -> Bound {
        let (topology, inward) = (self.topology, self.counted[0] <= self.counted[1]);
        let counts = |id: &LinkId| {
            let [from, to] = [topology.link(*id).from, topology.link(*id).to].map(|node| self.labels[node.index()]);
            from != to && self.npus[if inward { to } else { from } as usize] > 0
        };
        let links: Vec<_> = topology.working_links().iter().copied().filter(counts).collect();
        let text = words::partition(topology, clusters::members(&self.labels), inward, &links);
        Bound::new(self.value(), text, links)
    }
}
