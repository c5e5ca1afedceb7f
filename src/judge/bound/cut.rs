//! The cut bound: the bytes that must cross the edge of a set of nodes, over the bandwidth of that edge.

use super::budget::Budget;
use super::demand::Demand;
use super::{Bound, words};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Picos;
use itertools::Itertools;

/// Capacities are whole numbers, so that sums can be undone exactly. This many make a byte per second.
const CAPACITY_UNIT: u128 = 1 << 20;

/// Every link's bandwidth in capacity units, rounded up.
pub fn capacities(topology: &Topology) -> Vec<u128> {
    let units = |bytes_per_second: f64| (bytes_per_second * CAPACITY_UNIT as f64).ceil() as u128;
    topology.links().iter().map(|link| units(link.bandwidth.bytes_per_second())).collect()
}

/// How long `bytes` take through `capacity`, rounded down.
pub fn time(bytes: u128, capacity: u128) -> Picos {
    const SCALE: u128 = CAPACITY_UNIT * 1_000_000_000_000;
    let picos = match bytes.checked_mul(SCALE) {
        Some(0) => 0,
        Some(scaled) => scaled.checked_div(capacity).unwrap_or(u128::MAX),
        None => (bytes as f64 / capacity as f64 * SCALE as f64 * (1.0 - 1e-12)) as u128,
    };
    Picos(picos.try_into().unwrap_or(u64::MAX))
}

/// A set of nodes that changes one node at a time, and the best set seen so far.
pub struct Cuts<'a> {
    topology: &'a Topology,
    demands: &'a [Demand<'a>],
    capacities: Vec<u128>,
    /// Per node: the demands that it is a source (0) or a destination (1) of.
    roles: Vec<Vec<(u32, u8)>>,
    inside: Vec<bool>,
    /// Per demand: its sources and its destinations inside.
    counts: Vec<[usize; 2]>,
    /// Leaving the set, and entering it.
    bytes: [u128; 2],
    capacity: [u128; 2],
    best: Picos,
    best_set: Vec<NodeId>,
    best_leaves: bool,
}

impl<'a> Cuts<'a> {
    pub fn new(topology: &'a Topology, demands: &'a [Demand<'a>]) -> Self {
        let mut roles = vec![Vec::new(); topology.nodes()];
        for (index, demand) in (0..).zip(demands) {
            for (role, end) in (0..).zip([demand.sources, demand.destinations]) {
                end.npus.iter().for_each(|npu| roles[npu.index()].push((index, role)));
            }
        }
        Self {
            topology,
            demands,
            capacities: capacities(topology),
            roles,
            inside: vec![false; topology.nodes()],
            counts: vec![[0; 2]; demands.len()],
            bytes: [0; 2],
            capacity: [0; 2],
            best: Picos::ZERO,
            best_set: Vec::new(),
            best_leaves: false,
        }
    }

    /// The best bound so far.
    pub fn best(&self) -> Picos {
        self.best
    }

    /// The work of moving every node in and out again.
    pub fn pass_work(&self) -> usize {
        4 * self.capacities.len() + self.roles.iter().map(|roles| 4 + 4 * roles.len()).sum::<usize>()
    }

    pub fn try_single_npus(&mut self) {
        self.topology.healthy_npus().for_each(|npu| self.try_set(&[npu]));
    }

    pub fn try_servers(&mut self) {
        let (Some(servers), nodes) = (self.topology.servers(), self.topology.nodes() as u32) else { return };
        let members = (0..nodes).map(NodeId).filter_map(|node| Some((servers.of(node)?, node))).into_group_map();
        members.into_values().sorted().for_each(|set| self.try_set(&set));
    }

    pub fn try_set(&mut self, nodes: &[NodeId]) {
        self.flip_all(nodes);
        self.keep_if_best(nodes);
        self.flip_all(nodes);
    }

    /// Tries every prefix of `order`, and returns the best one.
    pub fn try_prefixes<'o>(&mut self, order: &'o [NodeId]) -> &'o [NodeId] {
        let mut best = (Picos::ZERO, 0);
        for (length, &node) in (1..).zip(order) {
            self.flip(node);
            best = std::cmp::max_by_key((self.value(), length), best, |prefix| prefix.0);
        }
        self.flip_all(order);
        self.try_set(&order[..best.1]);
        &order[..best.1]
    }

    /// Starts from `nodes` and moves single nodes across the cut while that raises the bound.
    pub fn climb(&mut self, nodes: &[NodeId], budget: &mut Budget) {
        let (every, work) = ((0..self.inside.len() as u32).map(NodeId), self.pass_work());
        self.flip_all(nodes);
        let (mut value, mut before) = (self.value(), None);
        while before.replace(value) != Some(value) && budget.spend(work) {
            for node in every.clone() {
                self.flip(node);
                match self.value() {
                    higher if higher > value => value = higher,
                    _ => self.flip(node),
                }
            }
        }
        let reached: Vec<_> = every.filter(|node| self.inside[node.index()]).collect();
        self.keep_if_best(&reached);
        self.flip_all(&reached);
    }

    pub fn climb_from_best(&mut self, budget: &mut Budget) {
        self.climb(&self.best_set.clone(), budget);
    }

    pub fn bound(&self) -> Option<Bound> {
        if self.best == Picos::ZERO {
            return None;
        }
        let mut sends = vec![!self.best_leaves; self.inside.len()];
        self.best_set.iter().for_each(|node| sends[node.index()] = self.best_leaves);
        let crosses = |id: &LinkId| {
            let link = self.topology.link(*id);
            sends[link.from.index()] && !sends[link.to.index()]
        };
        let links: Vec<_> = self.topology.working_links().iter().copied().filter(crosses).collect();
        Some(Bound::new(self.best, words::cut(self.topology, &sends, &links), links))
    }

    fn times(&self) -> [Picos; 2] {
        [0, 1].map(|way| time(self.bytes[way], self.capacity[way]))
    }

    fn value(&self) -> Picos {
        let [leaving, entering] = self.times();
        leaving.max(entering)
    }

    fn keep_if_best(&mut self, nodes: &[NodeId]) {
        let [leaving, entering] = self.times();
        if leaving.max(entering) > self.best {
            (self.best, self.best_set, self.best_leaves) = (leaving.max(entering), nodes.to_vec(), leaving > entering);
        }
    }

    fn flip_all(&mut self, nodes: &[NodeId]) {
        nodes.iter().for_each(|&node| self.flip(node));
    }

    fn flip(&mut self, node: NodeId) {
        let joins = !self.inside[node.index()];
        self.inside[node.index()] = joins;
        for (way, links) in [self.topology.outgoing(node), self.topology.incoming(node)].into_iter().enumerate() {
            for &id in links {
                let link = self.topology.link(id);
                let other_inside = self.inside[if way == 0 { link.to } else { link.from }.index()];
                let edge = &mut self.capacity[way ^ usize::from(other_inside)];
                if other_inside == joins {
                    *edge -= self.capacities[id.index()];
                } else {
                    *edge += self.capacities[id.index()];
                }
            }
        }
        for &(index, role) in &self.roles[node.index()] {
            let (demand, counts) = (&self.demands[index as usize], &mut self.counts[index as usize]);
            let before = demand.crossing(*counts);
            let count = &mut counts[usize::from(role)];
            *count = if joins { *count + 1 } else { *count - 1 };
            let after = demand.crossing(*counts);
            self.bytes = [0, 1].map(|way| self.bytes[way] + after[way] - before[way]);
        }
    }
}
