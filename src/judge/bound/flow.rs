//! The tightest cut by max-flows.
//!
//! Some nodes hold data, and each sink needs all of it. Feed every node at `rate` times its data: the rate is feasible
//! if the whole feed can flow to each sink. If it cannot, the flow stalls at a cut, whose own rate is the next to try
//! (Newton's method). A sink that has passed lies on the sending side of every tighter cut, so it becomes a source
//! without limit. The flow is kept for the next sink, whose search then stays near it.

use super::budget::Budget;
use super::cut::Cuts;
use super::demand::Demand;
use crate::model::topology::{NodeId, Topology};
use std::collections::BTreeMap;

/// The part of a flow that may be lost to rounding.
const SLACK: f64 = 1e-10;

const UNSEEN: u32 = u32::MAX;

/// Nodes and the bytes that they hold. A node may repeat.
type Supply = Vec<(NodeId, f64)>;

/// Offers `cuts` the tightest cut of each demand alone, and of all that one NPU sends or receives.
pub fn propose_cuts(topology: &Topology, demands: &[Demand<'_>], cuts: &mut Cuts<'_>, budget: &mut Budget) {
    let pass_work = cuts.pass_work();
    for reversed in [false, true] {
        let mut network = None;
        let mut solve = |supply: &Supply, sinks: &[NodeId], budget: &mut Budget| {
            if !budget.spend(pass_work) {
                return;
            }
            let set = network.get_or_insert_with(|| Network::new(topology, reversed)).tightest(supply, sinks, budget);
            cuts.try_set(&set);
            if demands.len() > 1 {
                cuts.climb(&set, budget);
            }
        };
        let mut by_sink: BTreeMap<NodeId, Supply> = BTreeMap::new();
        for demand in demands {
            let (from, to) = demand.ends(reversed);
            if !from.is_separate() && to.is_separate() {
                // The other direction is exact.
                continue;
            }
            let holders = if from.distinct { from.npus } else { &from.npus[..1] };
            let supply: Supply = holders.iter().map(|&npu| (npu, demand.bytes.0 as f64)).collect();
            if demands.len() > 1 && holders.len() == 1 {
                to.npus.iter().for_each(|&sink| by_sink.entry(sink).or_default().push(supply[0]));
            }
            // Between two NPUs, the sum by sink says more.
            let covered = demands.len() > 1 && holders.len() == 1 && to.npus.len() == 1;
            let repeated = from.distinct && to.distinct && reversed;
            if !(covered || repeated) {
                solve(&supply, to.npus, budget);
            }
        }
        by_sink.iter().for_each(|(&sink, supply)| solve(supply, &[sink], budget));
    }
}

/// A residual graph. Arcs `2i` and `2i + 1` are a link and its reverse.
struct Network {
    bandwidths: Vec<f64>,
    tails: Vec<u32>,
    /// The arcs into each node.
    arcs: Vec<Vec<u32>>,
    room: Vec<f64>,
    /// What each node can still feed in.
    feed: Vec<f64>,
    /// The nodes that the last search saw, their distance to the sink, and their next arc to try.
    seen: Vec<u32>,
    level: Vec<u32>,
    cursor: Vec<u32>,
}

enum Outcome {
    Delivered,
    Stalled,
    OutOfWork,
}

impl Network {
    fn new(topology: &Topology, reversed: bool) -> Self {
        let nodes = topology.nodes();
        let (mut bandwidths, mut tails, mut arcs) = (Vec::new(), Vec::new(), vec![Vec::new(); nodes]);
        for link in topology.working_links().iter().map(|&id| topology.link(id)) {
            let (from, to) = if reversed { (link.to, link.from) } else { (link.from, link.to) };
            for (tail, head, bandwidth) in [(from, to, link.bandwidth.bytes_per_second()), (to, from, 0.0)] {
                arcs[head.index()].push(tails.len() as u32);
                tails.push(tail.0);
                bandwidths.push(bandwidth);
            }
        }
        let (level, cursor) = (vec![UNSEEN; nodes], vec![0; nodes]);
        Self { room: Vec::new(), feed: Vec::new(), seen: Vec::new(), bandwidths, tails, arcs, level, cursor }
    }

    /// The set with a sink that has the least bandwidth into it per byte held outside it.
    fn tightest(&mut self, supply: &Supply, sinks: &[NodeId], budget: &mut Budget) -> Vec<NodeId> {
        let mut held = vec![0.0; self.arcs.len()];
        supply.iter().for_each(|&(node, bytes)| held[node.index()] += bytes);
        let total: f64 = held.iter().sum();
        let port_rate = |sink: NodeId| {
            let ports = self.arcs[sink.index()].iter().map(|&arc| self.bandwidths[arc as usize]);
            (ports.sum::<f64>() / (total - held[sink.index()]), vec![sink])
        };
        let lacking = sinks.iter().copied().filter(|sink| held[sink.index()] < total);
        let Some((mut rate, mut best)) = lacking.map(port_rate).min_by(|a, b| a.0.total_cmp(&b.0)) else {
            return Vec::new();
        };
        let (mut passed, mut fresh) = (0, true);
        while let Some(&sink) = sinks.get(passed) {
            if std::mem::take(&mut fresh) {
                if !budget.spend(self.tails.len()) {
                    break;
                }
                self.room.clone_from(&self.bandwidths);
                self.feed = held.iter().map(|bytes| bytes * rate).collect();
                sinks[..passed].iter().for_each(|sink| self.feed[sink.index()] = f64::INFINITY);
            }
            match self.pull(sink, total * rate, budget) {
                Outcome::OutOfWork => break,
                Outcome::Stalled if self.stalled_rate(&held) < rate => {
                    (rate, best, fresh) =
                        (self.stalled_rate(&held), self.seen.iter().copied().map(NodeId).collect(), true);
                }
                Outcome::Stalled | Outcome::Delivered => {
                    self.feed[sink.index()] = f64::INFINITY;
                    passed += 1;
                }
            }
        }
        best
    }

    /// The rate that the cut around the last search allows.
    fn stalled_rate(&self, held: &[f64]) -> f64 {
        let outside = |node: usize| self.level[node] == UNSEEN;
        let arcs = self.seen.iter().flat_map(|&node| &self.arcs[node as usize]).map(|&arc| arc as usize);
        let bandwidth: f64 =
            arcs.filter(|&arc| outside(self.tails[arc] as usize)).map(|arc| self.bandwidths[arc]).sum();
        let bytes: f64 = (0..held.len()).filter(|&node| outside(node)).map(|node| held[node]).sum();
        if bytes > 0.0 { bandwidth / bytes } else { f64::INFINITY }
    }

    /// Dinic's algorithm, searching backward from the sink.
    fn pull(&mut self, sink: NodeId, wanted: f64, budget: &mut Budget) -> Outcome {
        let (mut lacking, dust) = (wanted, wanted * SLACK * 1e-4);
        while lacking > wanted * SLACK {
            let (found, mut work) = self.search(sink, lacking, dust);
            if !found {
                return Outcome::Stalled;
            }
            let (mut path, mut node) = (Vec::<usize>::new(), sink.index());
            while lacking > dust && work <= budget.left() {
                work += 1;
                if self.feed[node] > dust {
                    let amount = path.iter().map(|&arc| self.room[arc]).fold(lacking.min(self.feed[node]), f64::min);
                    for &arc in &path {
                        self.room[arc] -= amount;
                        self.room[arc ^ 1] += amount;
                    }
                    self.feed[node] -= amount;
                    lacking -= amount;
                    work += path.len();
                    path.truncate(path.iter().position(|&arc| self.room[arc] <= dust).unwrap_or(path.len()));
                } else if let Some(arc) = self.arcs[node].get(self.cursor[node] as usize).map(|&arc| arc as usize) {
                    if self.room[arc] > dust && self.level[self.tails[arc] as usize] == self.level[node] + 1 {
                        path.push(arc);
                    } else {
                        self.cursor[node] += 1;
                    }
                } else if let Some(arc) = path.pop() {
                    self.cursor[self.tails[arc ^ 1] as usize] += 1;
                } else {
                    break;
                }
                node = path.last().map_or(sink.index(), |&arc| self.tails[arc] as usize);
            }
            if !budget.spend(work) {
                return Outcome::OutOfWork;
            }
        }
        Outcome::Delivered
    }

    /// Labels nodes by their distance to the sink until they hold enough feed. Returns whether any has, and the work.
    fn search(&mut self, sink: NodeId, enough: f64, dust: f64) -> (bool, usize) {
        self.seen.drain(..).for_each(|node| self.level[node as usize] = UNSEEN);
        self.seen.push(sink.0);
        (self.level[sink.index()], self.cursor[sink.index()]) = (0, 0);
        let (mut next, mut found, mut work) = (0, 0.0, 0);
        while let Some(node) = self.seen.get(next).map(|&node| node as usize) {
            found += if self.feed[node] > dust { self.feed[node] } else { 0.0 };
            if found >= enough {
                break;
            }
            for &arc in &self.arcs[node] {
                let tail = self.tails[arc as usize] as usize;
                if self.room[arc as usize] > dust && self.level[tail] == UNSEEN {
                    (self.level[tail], self.cursor[tail]) = (self.level[node] + 1, 0);
                    self.seen.push(tail as u32);
                }
            }
            (next, work) = (next + 1, work + self.arcs[node].len());
        }
        (found > 0.0, work)
    }
}
