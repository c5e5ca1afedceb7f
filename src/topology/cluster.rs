//! Copies of one server, joined by a network.

use super::{Link, NodeId, Topology, TopologyBuilder, TopologyError};
use crate::input::{UnknownName, names};
use crate::units::{Bandwidth, Picos};
use std::str::FromStr;

/// A leaf switch's ports towards the servers, unless `leaf_nodes` says otherwise.
const LEAF_PORTS: u32 = 32;

/// More uplinks than this are bundled, which keeps their bandwidth and spares the search.
const MAX_SPINES: u32 = 8;

/// How the NICs are joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Network {
    /// All on one non-blocking switch.
    #[default]
    Switch,
    /// The k-th NIC of every server on switch k.
    Rail,
    /// Neighbouring servers on one leaf, and every leaf on every spine.
    LeafSpine,
}

impl Network {
    pub const ALL: &[Self] = &[Self::Switch, Self::Rail, Self::LeafSpine];

    pub fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Rail => "rail",
            Self::LeafSpine => "leaf-spine",
        }
    }
}

impl FromStr for Network {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        names::choose("fabric", text, Self::ALL, Self::name)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ClusterError {
    #[error("an oversubscription of {0} is out of range; give a ratio from 1 to 1000, such as 2")]
    Ratio(f64),
    #[error("{0:?} is no oversubscription; give a ratio such as 2 or 2:1")]
    NoRatio(String),
    #[error("one switch has no uplinks to oversubscribe; choose the fabric leaf-spine or rail")]
    NoUplinks,
    #[error("only a leaf-spine fabric has leaves; choose it, or leave out the nodes per leaf")]
    NoLeaves,
    #[error("the uplinks' bandwidth is out of range; check the NIC's speed and the oversubscription")]
    Uplink,
    #[error(transparent)]
    Topology(#[from] TopologyError),
}

/// The counts are at least 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub nodes: u32,
    /// Per server; by default one for each NPU.
    pub nics: Option<u32>,
    pub nic: Bandwidth,
    /// Of each network link.
    pub latency: Option<Picos>,
    pub network: Network,
    /// A switch's bandwidth towards the servers over that towards the spines. Rails get spines only if it is given.
    pub oversubscription: Option<f64>,
    pub leaf_nodes: Option<u32>,
}

impl Cluster {
    /// As in the presets of InfiniBand clusters.
    const LATENCY: Picos = Picos(1_300_000);

    /// Reads an oversubscription such as `2`, `1.5` or `3:1`.
    pub fn ratio(text: &str) -> Result<f64, ClusterError> {
        let (down, up) = text.split_once(':').unwrap_or((text, "1"));
        let number = |part: &str| part.trim().parse::<f64>().map_err(|_| ClusterError::NoRatio(text.into()));
        Ok(number(down)? / number(up)?)
    }

    /// The cluster, and what was assumed. NPUs are numbered server by server.
    pub fn build(&self, server: &TopologyBuilder) -> Result<(TopologyBuilder, Vec<String>), ClusterError> {
        match (self.network, self.oversubscription, self.leaf_nodes) {
            (_, Some(ratio), _) if !(1.0..=1000.0).contains(&ratio) => return Err(ClusterError::Ratio(ratio)),
            (Network::Switch, Some(ratio), _) if ratio != 1.0 => return Err(ClusterError::NoUplinks),
            (Network::Switch | Network::Rail, _, Some(_)) => return Err(ClusterError::NoLeaves),
            _ => {}
        }
        let (nics, latency) = (self.nics.unwrap_or(server.npus), self.latency.unwrap_or(Self::LATENCY));
        let times_nodes = |each: u64| each.saturating_mul(self.nodes.into());
        let nodes = times_nodes(u64::from(server.npus) + server.switches.len() as u64);
        Topology::check_size(nodes, times_nodes(server.links.len() as u64 + 2 * u64::from(nics)))?;

        let (mut parts, mut notes) = (self.servers(server), Vec::new());
        let leaf_nodes =
            self.leaf_nodes.unwrap_or((LEAF_PORTS / nics).min(self.nodes.div_ceil(2))).clamp(1, self.nodes);
        let (prefix, count, ports) = match self.network {
            Network::Switch => ("net", 1, 0),
            Network::Rail => ("rail", nics, self.nodes),
            Network::LeafSpine => ("leaf", self.nodes.div_ceil(leaf_nodes), leaf_nodes * nics),
        };
        let edges: Vec<_> = (0..count).map(|index| parts.switch(format!("{prefix}{index}"))).collect();
        let mut cables: Vec<_> = (0..self.nodes).flat_map(|node| (0..nics).map(move |nic| (node, nic))).collect();
        let edge =
            |&(node, nic): &(u32, u32)| if self.network == Network::Rail { nic } else { node / leaf_nodes % count };
        cables.sort_by_key(edge);
        for cable @ &(node, nic) in &cables {
            let npu = node * server.npus + (u64::from(nic) * u64::from(server.npus) / u64::from(nics)) as u32;
            parts.duplex(NodeId(npu), edges[edge(cable) as usize], self.nic, latency);
        }
        if count > 1 && (self.network == Network::LeafSpine || self.oversubscription.is_some()) {
            let uplinks = f64::from(ports) / self.oversubscription.unwrap_or(1.0);
            let spines = (uplinks.ceil() as u32).min(MAX_SPINES);
            let speed = Bandwidth::new(self.nic.bytes_per_second() * uplinks / f64::from(spines))
                .ok_or(ClusterError::Uplink)?;
            Topology::check_size(0, parts.links.len() as u64 + 2 * u64::from(spines) * u64::from(count))?;
            for index in 0..spines {
                let spine = parts.switch(format!("spine{index}"));
                edges.iter().for_each(|&edge| parts.duplex(edge, spine, speed, latency));
            }
        }

        let spread = if nics == server.npus { "one on each NPU" } else { "spread evenly over the NPUs" };
        notes.push(format!("assuming NICs that sit directly on NPUs, {nics} to a server, {spread}"));
        if self.latency.is_none() {
            notes.push(format!(
                "assuming {latency} for each network link; set --nic-latency, or `latency` in [cluster]"
            ));
        }
        if self.network == Network::LeafSpine && self.leaf_nodes.is_none() {
            notes.push(format!(
                "assuming {leaf_nodes} of the servers on each leaf; set --leaf-nodes, or `leaf_nodes` in [cluster]"
            ));
        }
        Ok((parts, notes))
    }

    fn servers(&self, server: &TopologyBuilder) -> TopologyBuilder {
        let mut parts = Topology::builder(server.npus * self.nodes);
        (parts.link_model, parts.startup) = (server.link_model, server.startup);
        if !server.name.is_empty() {
            parts.name = format!("{} x {}", self.nodes, server.name);
        }
        for node in 0..self.nodes {
            let first_switch = parts.npus + parts.switches.len() as u32;
            let moved = |end: NodeId| {
                NodeId(
                    end.0.checked_sub(server.npus).map_or(node * server.npus + end.0, |switch| first_switch + switch),
                )
            };
            parts.switches.extend(server.switches.iter().map(|name| format!("node{node}.{name}")));
            parts.links.extend(server.links.iter().map(|link| Link {
                from: moved(link.from),
                to: moved(link.to),
                ..*link
            }));
            parts.failed_npus.extend(server.failed_npus.iter().map(|&npu| moved(npu)));
        }
        parts
    }
}
