//! Finds a fabric's servers, racks and so on: the sets of NPUs that cheap routes hold together.

use super::timetable::{Routes, Timetable};
use crate::model::topology::{Direction, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::routes::ShortestPaths;
use crate::synth::tuning::gossip::{MAX_TIERS, TIER_RATIO};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Tiers {
    /// Each NPU's cluster in each tier, coarsest tier first.
    clusters: Vec<Vec<usize>>,
    /// The NPUs in each cluster. Clusters are numbered across all tiers.
    pub sizes: Vec<usize>,
}

impl Tiers {
    /// The tiers as a message of `bytes` meets them.
    pub fn new(topology: &Topology, bytes: Bytes) -> Self {
        let (timetable, mut found, mut routes) = (Timetable::new(topology), Routes::new(topology), Vec::new());
        for sender in topology.healthy_npus() {
            for &first in topology.outgoing(sender) {
                found.find(&timetable, first, Picos::ZERO, bytes);
                found.for_each_end(topology, |last, receiver, before| {
                    let estimate = timetable.cross(before, last, bytes);
                    routes.push((sender.0, receiver.0, estimate.tail(bytes)));
                });
            }
        }
        let mut costs = BTreeSet::new();
        costs.extend(routes.iter().map(|route| route.2));
        let costs = Vec::from_iter(costs);
        let steps = costs.windows(2).rev().filter(|pair| pair[1].0 as f64 >= pair[0].0 as f64 * TIER_RATIO);
        let mut tiers = Self::default();
        for step in steps.take(MAX_TIERS) {
            let cheap = routes.iter().filter(|route| route.2 <= step[0]).map(|&(from, to, _)| (from, to, ()));
            let mut clusters = vec![0; topology.npus() as usize];
            for members in kosaraju_scc(&graph(clusters.len(), cheap)) {
                members.iter().for_each(|npu| clusters[npu.index()] = tiers.sizes.len());
                tiers.sizes.push(members.len());
            }
            tiers.clusters.push(clusters);
        }
        tiers
    }

    /// The clusters that hold `npu`, coarsest first.
    #[inline]
    pub fn around(&self, npu: NodeId) -> impl Iterator<Item = usize> {
        self.clusters.iter().map(move |tier| tier[npu.index()])
    }

    /// The largest cluster of several NPUs that a message enters from outside.
    #[inline]
    pub fn entered(&self, from: NodeId, to: NodeId) -> Option<usize> {
        let tier = self.clusters.iter().find(|tier| tier[from.index()] != tier[to.index()])?;
        Some(tier[to.index()]).filter(|&cluster| self.sizes[cluster] > 1)
    }
}

fn graph<W>(nodes: usize, edges: impl Iterator<Item = (u32, u32, W)>) -> DiGraph<(), W> {
    let mut graph = DiGraph::new();
    for _ in 0..nodes {
        graph.add_node(());
    }
    graph.extend_with_edges(edges);
    graph
}

/// Finds the latency of each node from the nearest of `starts`.
fn measure(topology: &Topology, search: &mut ShortestPaths<'_, Picos>, starts: impl IntoIterator<Item = NodeId>) {
    search.frontier.clear();
    starts.into_iter().for_each(|start| search.frontier.reach(start, Picos::ZERO, None));
    search.run(&[], |step| Some(step.so_far + topology.link(step.link).latency));
}

/// Each NPU's latency from the nearest of `hubs`; zero if none reaches it.
pub fn remoteness(topology: &Topology, hubs: impl Iterator<Item = NodeId>) -> Vec<Picos> {
    let mut search = ShortestPaths::new(topology, Direction::Forward);
    measure(topology, &mut search, hubs);
    (0..topology.npus()).map(|npu| search.length(NodeId(npu)).unwrap_or_default()).collect()
}

/// The rank with the least latency to its farthest peer.
pub fn centre(topology: &Topology, ranks: &[NodeId]) -> NodeId {
    let mut search = ShortestPaths::new(topology, Direction::Forward);
    let radius = |&rank: &NodeId| {
        measure(topology, &mut search, [rank]);
        ranks.iter().map(|&other| search.frontier.length(other)).max()
    };
    ranks.iter().copied().min_by_key(radius).unwrap_or(ranks[0])
}
