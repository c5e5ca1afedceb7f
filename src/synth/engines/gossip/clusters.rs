//! The sets of NPUs that data should enter early and once, and the rank in their middle.

use crate::model::topology::{Direction, NodeId, Topology};
use crate::support::units::Picos;
use crate::synth::routes::ShortestPaths;
use itertools::Itertools;

/// The domains of the tiers that join some NPUs but not all: servers, racks and pods.
#[derive(Default)]
pub struct Clusters {
    /// Each NPU's cluster in each tier, coarsest tier first.
    clusters: Vec<Vec<usize>>,
    /// The NPUs in each cluster. Clusters are numbered across all tiers.
    pub sizes: Vec<usize>,
}

impl Clusters {
    pub fn new(topology: &Topology) -> Self {
        let (mut found, npus) = (Self::default(), topology.npus() as usize);
        let mut coarser = 1 + topology.failed_npus().len();
        for tier in topology.hierarchy().tiers.iter().rev() {
            let members = (0..npus).into_group_map_by(|&npu| tier.domains[npu]);
            if members.len() > std::mem::replace(&mut coarser, members.len()) && members.len() < npus {
                let mut clusters = vec![0; npus];
                for members in members.into_values().sorted_unstable() {
                    members.iter().for_each(|&npu| clusters[npu] = found.sizes.len());
                    found.sizes.push(members.len());
                }
                found.clusters.push(clusters);
            }
        }
        found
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

/// The rank with the least latency to its farthest peer.
pub fn centre(topology: &Topology, ranks: &[NodeId]) -> NodeId {
    let mut search = ShortestPaths::new(topology, Direction::Forward);
    let radius = |&rank: &NodeId| {
        search.start(rank, Picos::ZERO, None).run(ranks, |step| Some(step.so_far + topology.link(step.link).latency));
        ranks.iter().map(|&other| search.frontier.length(other)).max()
    };
    ranks.iter().copied().min_by_key(radius).unwrap_or(ranks[0])
}
