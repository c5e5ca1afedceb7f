//! Copies of one server, joined by a network.

use super::nodes::distinct_names;
use super::{ClusterError, FabricKind, HostNetwork, Link, LinkId, NodeId, Tiers, Topology, TopologyBuilder};
use crate::support::units::{Bandwidth, Picos};
use itertools::{Itertools, iproduct};

/// Where a network port sits in its server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nic {
    /// The node that sends to the network.
    pub sender: NodeId,
    /// The node that receives from it.
    pub receiver: NodeId,
    /// The line rate, for which the network is built.
    pub speed: Bandwidth,
    /// As much of it as the way to those nodes carries.
    pub usable: Bandwidth,
}

/// The counts are at least 1.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSpec {
    pub nodes: u32,
    /// Of each network link.
    pub latency: Option<Picos>,
    pub tiers: Tiers,
    /// In place of the tiers, of which only the oversubscription then counts.
    pub hosts: Option<HostNetwork>,
}

impl ClusterSpec {
    /// As in the presets of InfiniBand clusters.
    const LATENCY: Picos = Picos(1_300_000);

    /// Reads an oversubscription such as `2`, `1.5` or `3:1`.
    pub fn ratio(text: &str) -> Result<f64, ClusterError> {
        let (down, up) = text.split_once(':').unwrap_or((text, "1"));
        let number = |part: &str| part.trim().parse::<f64>().map_err(|_| ClusterError::NoRatio(text.into()));
        Ok(number(down)? / number(up)?)
    }

    /// The cluster of a server that says nothing of its NICs, and what was assumed. They sit directly on its NPUs,
    /// evenly spread, and by default each NPU has one.
    pub fn build(
        &self,
        server: &TopologyBuilder,
        nics: Option<u32>,
        speed: Bandwidth,
    ) -> Result<(TopologyBuilder, Vec<String>), ClusterError> {
        let count = u64::from(nics.unwrap_or(server.npus));
        Topology::check_size(0, (2 * count).saturating_mul(self.nodes.into()))?;
        let npus = (0..count).map(|nic| NodeId((nic * u64::from(server.npus) / count) as u32));
        let nics: Vec<_> = npus.map(|npu| Nic { sender: npu, receiver: npu, speed, usable: speed }).collect();
        self.join(server, &nics, &[])
    }

    /// The cluster of a server with at least one NIC, and what was assumed. NPUs are numbered server by server.
    /// `devices` names the `ports`, or is empty.
    pub fn join(
        &self,
        server: &TopologyBuilder,
        ports: &[Nic],
        devices: &[String],
    ) -> Result<(TopologyBuilder, Vec<String>), ClusterError> {
        let (nics, latency) = (ports.len() as u32, self.link_latency());
        let (plane, planes) = (self.tiers.plane(self.nodes, nics)?, self.tiers.planes.unwrap_or(1) as usize);
        Topology::check_size(0, (server.links.len() as u64 + 2 * u64::from(nics)).saturating_mul(self.nodes.into()))?;
        let listed = self.hosts.as_ref().filter(|hosts| !hosts.numbers_own_switches);
        let name = |node: usize| listed.map_or_else(|| format!("node{node}"), |it| it.hosts[node].name.clone());
        let (mut parts, mut named) = (self.servers(server, name)?, Vec::new());
        let mut plug = |parts: &mut TopologyBuilder, node, nic: usize, leaf| {
            let Nic { sender, receiver, usable, .. } = ports[nic];
            named.extend(devices.get(nic).map(|device| (LinkId(parts.links.len() as u32), device.as_str())));
            parts.link(self.moved(server, node, sender), leaf, usable, latency);
            parts.link(leaf, self.moved(server, node, receiver), usable, latency);
        };
        let speeds: Vec<_> = ports.iter().map(|port| port.speed.bytes_per_second()).collect();
        if let Some(hosts) = &self.hosts {
            let leaves =
                hosts.add_switches(&mut parts, (&speeds, latency), self.tiers.oversubscription.unwrap_or(1.0))?;
            for ((node, nic), leaf) in iproduct!(0..self.nodes, 0..ports.len()).zip(leaves) {
                plug(&mut parts, node, nic, leaf);
            }
            Self::finish_hosts(hosts, server, &mut parts)?;
        }
        for index in (0..planes).filter(|_| self.hosts.is_none()) {
            let prefix = if planes == 1 { String::new() } else { format!("plane{index}.") };
            let leaves = plane.add_leaves(&mut parts, &prefix);
            let cables = iproduct!(0..self.nodes, 0..nics / planes as u32);
            for (node, nic) in cables.sorted_by_key(|&(node, nic)| plane.leaf_of(node, nic)) {
                plug(&mut parts, node, nic as usize * planes + index, leaves[plane.leaf_of(node, nic)]);
            }
            let speeds: Vec<_> = speeds.iter().copied().skip(index).step_by(planes).collect();
            plane.add_uplinks(&mut parts, &prefix, &leaves, (&speeds, latency))?;
        }
        parts.name_nics(named)?;

        let is_guessed =
            self.hosts.is_none() && self.tiers.fabric == FabricKind::LeafSpine && self.tiers.leaf_nodes.is_none();
        let leaf_nodes = plane.leaf_nodes;
        let note = || {
            format!("assuming {leaf_nodes} of the servers on each leaf; set --leaf-nodes, or `leaf_nodes` in [cluster]")
        };
        Ok((parts, Vec::from_iter(is_guessed.then(note))))
    }

    pub(super) fn link_latency(&self) -> Picos {
        self.latency.unwrap_or(Self::LATENCY)
    }

    /// Names the hosts, joins the trays of each block, and keeps the file's names for switches apart from all others.
    fn finish_hosts(
        hosts: &HostNetwork,
        server: &TopologyBuilder,
        parts: &mut TopologyBuilder,
    ) -> Result<(), ClusterError> {
        parts.hosts.iter_mut().zip(&hosts.hosts).for_each(|(host, listed)| host.name.clone_from(&listed.name));
        if hosts.has_blocks() {
            let links = server.links.iter().filter(|link| link.from.0 < server.npus && link.to.0 >= server.npus);
            let links = links.filter(|link| !server.fallback_switches.contains(&link.to));
            let fastest = links.max_by_key(|link| (link.bandwidth.bytes_per_second().to_bits(), link.to));
            let nvswitch = fastest.ok_or(ClusterError::NoNvswitch)?.to.0 - server.npus;
            hosts.merge_blocks(parts, (nvswitch as usize, server.switches.len()));
        }
        parts.switches = distinct_names(&parts.switches);
        Ok(())
    }

    /// The cluster's id for `end` of the server numbered `node`.
    pub(super) fn moved(&self, server: &TopologyBuilder, node: u32, end: NodeId) -> NodeId {
        let first_switch = server.npus * self.nodes + node * server.switches.len() as u32;
        NodeId(end.0.checked_sub(server.npus).map_or(node * server.npus + end.0, |switch| first_switch + switch))
    }

    /// The copies of `server`, with no network yet. A host's own switches carry its name.
    pub(super) fn servers(
        &self,
        server: &TopologyBuilder,
        name: impl Fn(usize) -> String,
    ) -> Result<TopologyBuilder, ClusterError> {
        let times_nodes = |each: usize| (each as u64).saturating_mul(self.nodes.into());
        Topology::check_size(
            times_nodes(server.npus as usize + server.switches.len()),
            times_nodes(server.links.len()),
        )?;
        let mut parts = Topology::builder(server.npus * self.nodes);
        (parts.link_model, parts.startup) = (server.link_model, server.startup);
        if !server.name.is_empty() {
            parts.name = format!("{} x {}", self.nodes, server.name);
        }
        for node in 0..self.nodes {
            let (moved, name) = (|end| self.moved(server, node, end), name(node as usize));
            parts.switches.extend(server.switches.iter().map(|own| format!("{name}.{own}")));
            parts.links.extend(server.links.iter().map(|link| Link {
                from: moved(link.from),
                to: moved(link.to),
                ..*link
            }));
            parts.reducing_switches.extend(server.reducing_switches.iter().map(|&switch| moved(switch)));
            parts.fallback_switches.extend(server.fallback_switches.iter().map(|&switch| moved(switch)));
            let own = |ids: std::ops::Range<u32>| ids.map(|id| moved(NodeId(id))).collect();
            let switches = own(server.npus..server.npus + server.switches.len() as u32);
            parts.host(name, own(0..server.npus), switches);
            parts.failed_npus.extend(server.failed_npus.iter().map(|&npu| moved(npu)));
        }
        Ok(parts)
    }
}
