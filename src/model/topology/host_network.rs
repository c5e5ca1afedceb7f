//! A network that is given switch by switch, above hosts that are all alike.

use super::{ClusterError, Faults, NodeId, Topology, TopologyBuilder, TopologyError};
use crate::support::units::{Bandwidth, Picos};
use itertools::Itertools;
use petgraph::algo::toposort;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostNetwork {
    /// Those of the job, in rank order.
    pub hosts: Vec<ListedHost>,
    /// The other hosts, for which the uplinks are built too.
    pub others: Vec<ListedHost>,
    /// Each with its name and the positions of those above it. With none, one switch joins all NICs.
    pub switches: Vec<(String, Vec<usize>)>,
    /// Whether a host's own switches go by its position, as in `node0.nvswitch`, and not by its name.
    pub numbers_own_switches: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListedHost {
    pub name: String,
    /// Its NICs are dealt among these switches in turn.
    pub leaves: Vec<usize>,
    /// The trays of a block share their NVSwitch.
    pub block: Option<String>,
    /// How many it offers, if the file says.
    pub gpus: Option<u32>,
    pub is_down: bool,
}

impl HostNetwork {
    pub fn has_blocks(&self) -> bool {
        self.hosts.iter().any(|host| host.block.is_some())
    }

    /// `intact`, which was built of this network, without the hosts that are down. One that offers fewer GPUs than most
    /// loses as many of its last NPUs.
    pub fn fail_down_hosts(&self, intact: Topology) -> Result<Topology, TopologyError> {
        let counts =
            self.hosts.iter().chain(&self.others).filter_map(|host| host.gpus).filter(|&gpus| gpus > 0).counts();
        let usual = counts.into_iter().max_by_key(|&(gpus, count)| (count, gpus)).map_or(0, |it| it.0);
        let lost = |host: &ListedHost| match host.is_down {
            true => usize::MAX,
            false => host.gpus.map_or(0, |gpus| usual.saturating_sub(gpus) as usize),
        };
        if self.hosts.iter().all(|host| lost(host) == 0) {
            return Ok(intact);
        }
        let (mut faults, hosts) = (Faults::new(&intact), intact.hosts());
        let npus = hosts.iter().zip(&self.hosts).flat_map(|(host, listed)| host.npus.iter().rev().take(lost(listed)));
        npus.for_each(|&npu| faults.fail_npu(npu));
        faults.finish()
    }

    /// The switches, each before those above it, or else one that lies below itself.
    pub fn upwards(&self) -> Result<Vec<usize>, usize> {
        let mut graph = DiGraph::<(), ()>::new();
        let nodes: Vec<_> = self.switches.iter().map(|_| graph.add_node(())).collect();
        graph.extend_with_edges(
            self.switches
                .iter()
                .zip(&nodes)
                .flat_map(|(own, &node)| own.1.iter().map(move |&above| (node, (above as u32).into()))),
        );
        toposort(&graph, None)
            .map(|order| order.iter().map(|node| node.index()).collect())
            .map_err(|cycle| cycle.node_id().index())
    }

    /// Adds the switches that some host of the job is under. A leaf's uplinks carry the rates of all its NICs over
    /// `oversubscription`, and the tiers above all that reaches them. Returns each NIC's leaf, host by host.
    pub(super) fn add_switches(
        &self,
        parts: &mut TopologyBuilder,
        (speeds, latency): (&[f64], Picos),
        oversubscription: f64,
    ) -> Result<Vec<NodeId>, ClusterError> {
        if self.switches.is_empty() {
            return Ok(vec![parts.switch("net0"); self.hosts.len() * speeds.len()]);
        }
        let (mut below, mut leaves) = (vec![0.0; self.switches.len()], Vec::new());
        for (&leaf, speed) in
            self.hosts.iter().chain(&self.others).flat_map(|host| host.leaves.iter().cycle().zip(speeds))
        {
            below[leaf] += speed / oversubscription;
            leaves.push(leaf);
        }
        leaves.truncate(self.hosts.len() * speeds.len());
        let (mut cables, mut is_used) = (Vec::new(), vec![false; self.switches.len()]);
        leaves.iter().for_each(|&leaf| is_used[leaf] = true);
        for switch in self.upwards().unwrap_or_default() {
            let (above, total) = (&self.switches[switch].1, below[switch]);
            for &next in above {
                below[next] += total / above.len() as f64;
                is_used[next] |= is_used[switch];
                cables.extend(is_used[switch].then_some((switch, next, total / above.len() as f64)));
            }
        }
        let ids: Vec<_> = self
            .switches
            .iter()
            .zip(is_used)
            .map(|(own, is_used)| if is_used { parts.switch(&own.0) } else { NodeId(0) })
            .collect();
        cables.sort_by_key(|&(from, to, _)| (from, to));
        for (from, to, speed) in cables {
            parts.duplex(ids[from], ids[to], Bandwidth::new(speed).ok_or(ClusterError::Uplink)?, latency);
        }
        Ok(leaves.into_iter().map(|leaf| ids[leaf]).collect())
    }

    /// Makes one switch of the NVSwitches in each block. Each host has `each` switches, and that one is at `position`.
    pub(super) fn merge_blocks(&self, parts: &mut TopologyBuilder, (position, each): (usize, usize)) {
        let (mut firsts, mut ids) = (FxHashMap::default(), Vec::from_iter((0..parts.npus).map(NodeId)));
        for (index, name) in std::mem::take(&mut parts.switches).into_iter().enumerate() {
            let host = self.hosts.get(index / each).filter(|_| index % each == position);
            ids.push(match host.and_then(|host| host.block.as_ref()) {
                Some(block) => *firsts.entry(block).or_insert_with(|| parts.switch(format!("{block}.nvswitch"))),
                None => parts.switch(name),
            });
        }
        parts.renumber(|node| ids[node.index()]);
    }
}
