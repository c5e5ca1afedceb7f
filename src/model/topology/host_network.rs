//! A network that is given switch by switch, above hosts that are all alike.

use super::{ClusterError, NodeId, TopologyBuilder};
use crate::support::units::{Bandwidth, Picos};
use petgraph::algo::toposort;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostNetwork {
    pub hosts: Vec<Host>,
    /// Each with its name and the positions of those above it. With none, one switch joins all NICs.
    pub switches: Vec<(String, Vec<usize>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    /// Its NICs are dealt among these switches in turn.
    pub leaves: Vec<usize>,
    /// The hosts of a block share their NVSwitch.
    pub block: Option<String>,
}

impl HostNetwork {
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

    /// Adds the switches that some host is under. A leaf's uplinks carry its NICs' rates over `oversubscription`, and the
    /// tiers above all that reaches them. Returns each NIC's leaf, host by host.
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
        for (&leaf, speed) in self.hosts.iter().flat_map(|host| host.leaves.iter().cycle().zip(speeds)) {
            below[leaf] += speed / oversubscription;
            leaves.push(leaf);
        }
        let mut cables = Vec::new();
        for switch in self.upwards().unwrap_or_default() {
            let (above, total) = (&self.switches[switch].1, below[switch]);
            for &next in above.iter().filter(|_| total > 0.0) {
                below[next] += total / above.len() as f64;
                cables.push((switch, next, total / above.len() as f64));
            }
        }
        let ids: Vec<_> = self
            .switches
            .iter()
            .zip(below)
            .map(|(own, below)| if below > 0.0 { parts.switch(&own.0) } else { NodeId(0) })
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
        parts.links.iter_mut().for_each(|link| (link.from, link.to) = (ids[link.from.index()], ids[link.to.index()]));
        parts.reducing_switches.iter_mut().for_each(|switch| *switch = ids[switch.index()]);
    }
}
