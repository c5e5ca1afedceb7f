//! The switches that a job uses only if it must. No library uses PCIe or a NIC beside NVLink, but a search would.

use super::{NodeId, Topology};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashSet;

impl Topology {
    /// The fabric without the links at its fallback switches, if it has such links and the others join each group.
    /// No groups stand for one of all healthy NPUs.
    pub(crate) fn without_fallback(&self, groups: &[Vec<NodeId>]) -> Option<Self> {
        self.fallback_switches().first()?;
        let all = [self.healthy_npus().collect()];
        let groups = if groups.is_empty() { &all[..] } else { groups };
        let (fallback, mut parts) = (FxHashSet::from_iter(self.fallback_switches()), self.to_builder());
        parts.links.retain(|link| !fallback.contains(&link.from) && !fallback.contains(&link.to));
        let ends: FxHashSet<_> = parts.links.iter().map(|link| (link.from, link.to)).collect();
        let joined = |group: &Vec<NodeId>| {
            let members: FxHashSet<_> = group.iter().collect();
            let carries = |node: NodeId| !self.is_npu(node) || members.contains(&node);
            let mut sets = UnionFind::new(self.nodes());
            for &(a, b) in ends.iter().filter(|&&(a, b)| carries(a) && carries(b) && ends.contains(&(b, a))) {
                sets.union(a.index(), b.index());
            }
            group.iter().all(|&npu| self.is_npu(npu) && sets.equiv(group[0].index(), npu.index()))
        };
        let smaller = parts.links.len() < self.links().len();
        (smaller && groups.iter().all(joined)).then(|| parts.build().ok())?
    }
}
