//! The switches between the servers of a cluster.
//!
//! ```text
//!   cores        c0      c1          spine i of every pod reaches the same cores
//!   spines    s0 s1      s2 s3       every leaf of a pod reaches all its spines
//!   leaves    l0 l1      l2 l3       a unit of servers has one leaf, or with rails one for each NIC
//!            └ pod 0 ┘  └ pod 1 ┘
//! ```

use super::{NodeId, Topology, TopologyBuilder, TopologyError};
use crate::support::names::{self, UnknownName};
use crate::support::units::{Bandwidth, Picos};
use std::str::FromStr;

/// A leaf switch's ports towards the servers, unless `leaf_nodes` says otherwise.
const LEAF_PORTS: u32 = 32;

/// Unless it is told otherwise or has units of rails, a fabric bundles more uplinks than this, which keeps their bandwidth and spares the search.
const MAX_SPINES: u32 = 8;

/// How the NICs are joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FabricKind {
    /// All on one non-blocking switch.
    #[default]
    Switch,
    /// The k-th NIC of every server, or of every server of a unit, on one switch.
    Rail,
    /// Neighbouring servers on one leaf, and every leaf on every spine.
    LeafSpine,
}

impl FabricKind {
    pub(crate) const ALL: &[Self] = &[Self::Switch, Self::Rail, Self::LeafSpine];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Rail => "rail",
            Self::LeafSpine => "leaf-spine",
        }
    }
}

impl FromStr for FabricKind {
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
    #[error("one switch has no leaves, spines or pods; choose the fabric leaf-spine or rail")]
    NoLeaves,
    #[error("pods of rails need the nodes per leaf; add it, such as 32")]
    WholeRails,
    #[error("a pod of {pod} servers is no whole number of leaves of {leaf}; change the nodes per pod or per leaf")]
    Pod { pod: u32, leaf: u32 },
    #[error("only pods have a core above them; give the nodes per pod, or leave out the core's oversubscription")]
    NoCore,
    #[error("the NICs of a server ({nics}) do not divide among {planes} planes; give a multiple of {planes} NICs")]
    Planes { nics: u32, planes: u32 },
    #[error("the uplinks' bandwidth is out of range; check the NIC's speed and the oversubscription")]
    Uplink,
    #[error(
        "the trays of a block share an NVSwitch, and this one has none; name one that has, such as --server gb200-tray"
    )]
    NoNvswitch,
    #[error(transparent)]
    Topology(#[from] TopologyError),
}

/// The shape of the network, as the user gives it. The counts are at least 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tiers {
    pub fabric: FabricKind,
    /// A leaf's bandwidth towards the servers over that towards the spines.
    pub oversubscription: Option<f64>,
    pub leaf_nodes: Option<u32>,
    /// Of one pod.
    pub spines: Option<u32>,
    pub pod_nodes: Option<u32>,
    /// A spine's bandwidth towards the leaves over that towards the cores.
    pub core_oversubscription: Option<f64>,
    /// Separate copies of the network, among which a server's NICs are dealt in turn.
    pub planes: Option<u32>,
}

/// The switches of one plane, with every count settled.
pub(super) struct Plane {
    tiers: Tiers,
    nics: u32,
    pub leaf_nodes: u32,
    units: u32,
    pod_units: u32,
}

impl Tiers {
    /// Only what the kind of network leaves of these, once the user has named it: its planes, and for pods their units.
    pub fn bare(self, has_pods: bool) -> Self {
        Self {
            fabric: self.fabric,
            planes: self.planes,
            leaf_nodes: self.leaf_nodes.filter(|_| has_pods),
            ..Self::default()
        }
    }

    /// These, with what they leave open taken from the `usual` ones of the same kind of network.
    pub fn or(self, usual: Self) -> Self {
        let usual = if usual.fabric == self.fabric { usual } else { Self::default() };
        Self {
            fabric: self.fabric,
            oversubscription: self.oversubscription.or(usual.oversubscription),
            leaf_nodes: self.leaf_nodes.or(usual.leaf_nodes),
            spines: self.spines.or(usual.spines),
            pod_nodes: self.pod_nodes.or(usual.pod_nodes),
            core_oversubscription: self.core_oversubscription.or(usual.core_oversubscription),
            planes: self.planes.or(usual.planes),
        }
    }

    /// One plane of a cluster of so many `nodes`, each with so many `nics` in all.
    pub(super) fn plane(self, nodes: u32, nics: u32) -> Result<Plane, ClusterError> {
        let mut ratios = self.oversubscription.into_iter().chain(self.core_oversubscription);
        if let Some(ratio) = ratios.find(|ratio| !(1.0..=1000.0).contains(ratio)) {
            return Err(ClusterError::Ratio(ratio));
        }
        let planes = self.planes.unwrap_or(1);
        match self.fabric {
            FabricKind::Switch if self.oversubscription.is_some_and(|ratio| ratio != 1.0) => {
                Err(ClusterError::NoUplinks)
            }
            FabricKind::Switch if self.leaf_nodes.or(self.spines).or(self.pod_nodes).is_some() => {
                Err(ClusterError::NoLeaves)
            }
            FabricKind::Rail if self.pod_nodes.is_some() && self.leaf_nodes.is_none() => Err(ClusterError::WholeRails),
            _ if self.core_oversubscription.is_some() && self.pod_nodes.is_none() => Err(ClusterError::NoCore),
            _ if !nics.is_multiple_of(planes) => Err(ClusterError::Planes { nics, planes }),
            _ => Ok(()),
        }?;
        let (nics, pod) = (nics / planes, self.pod_nodes.filter(|&pod| pod < nodes));
        let usual = match self.fabric {
            FabricKind::LeafSpine => {
                let most = (LEAF_PORTS / nics).min(nodes.div_ceil(2));
                (1..=most).rfind(|&leaf| pod.is_none_or(|pod| pod.is_multiple_of(leaf))).unwrap_or(1)
            }
            FabricKind::Switch | FabricKind::Rail => nodes,
        };
        let leaf = self.leaf_nodes.unwrap_or(usual).min(nodes);
        let units = nodes.div_ceil(leaf);
        match pod {
            Some(pod) if !pod.is_multiple_of(leaf) => Err(ClusterError::Pod { pod, leaf }),
            _ => {
                Ok(Plane { tiers: self, nics, leaf_nodes: leaf, units, pod_units: pod.map_or(units, |pod| pod / leaf) })
            }
        }
    }
}

impl Plane {
    /// Whether it has rails in units, as a SuperPOD does.
    fn has_rail_units(&self) -> bool {
        self.tiers.fabric == FabricKind::Rail && self.tiers.leaf_nodes.is_some()
    }

    fn unit_leaves(&self) -> u32 {
        if self.tiers.fabric == FabricKind::Rail { self.nics } else { 1 }
    }

    /// The leaf of a server's `nic`, counted within the plane.
    pub fn leaf_of(&self, node: u32, nic: u32) -> usize {
        (node / self.leaf_nodes * self.unit_leaves() + nic % self.unit_leaves()) as usize
    }

    pub fn add_leaves(&self, parts: &mut TopologyBuilder, prefix: &str) -> Vec<NodeId> {
        let family = match self.tiers.fabric {
            FabricKind::Switch => "net",
            FabricKind::Rail if !self.has_rail_units() => "rail",
            _ => "leaf",
        };
        (0..self.units * self.unit_leaves()).map(|index| parts.switch(format!("{prefix}{family}{index}"))).collect()
    }

    /// Adds the spines and the cores, if there are any. `speeds` are the line rates of a server's NICs in this plane.
    pub fn add_uplinks(
        &self,
        parts: &mut TopologyBuilder,
        prefix: &str,
        leaves: &[NodeId],
        (speeds, latency): (&[f64], Picos),
    ) -> Result<(), ClusterError> {
        let Tiers { fabric, oversubscription, leaf_nodes, spines, core_oversubscription, .. } = self.tiers;
        let is_asked_for = oversubscription.is_some() || leaf_nodes.or(spines).is_some();
        if leaves.len() == 1 || fabric == FabricKind::Rail && !is_asked_for {
            return Ok(());
        }
        let (pods, pod_leaves) = (self.units.div_ceil(self.pod_units), self.pod_units * self.unit_leaves());
        let ratios = [oversubscription, core_oversubscription].map(|ratio| ratio.unwrap_or(1.0));
        let uplinks = f64::from(self.leaf_nodes * self.nics / self.unit_leaves()) / ratios[0];
        let (spines, cores) = if self.has_rail_units() {
            // All switches have a leaf's ports. The top tier turns them all down, and the others half.
            let needed = f64::from(pod_leaves) / ratios[0] / if pods == 1 { 2.0 } else { 1.0 };
            let cores = f64::from(pods) / ratios[1] / 2.0;
            (spines.unwrap_or(needed.min(uplinks).ceil() as u32), cores.ceil() as u32)
        } else {
            (spines.unwrap_or((uplinks.ceil() as u32).min(MAX_SPINES)), 1)
        };
        let cores = if pods == 1 { 0 } else { cores };
        let [switches, cables] = [u64::from(pods + cores), leaves.len() as u64 + u64::from(pods) * u64::from(cores)]
            .map(|each| each.saturating_mul(spines.into()));
        let (nodes, links) = (u64::from(parts.npus) + parts.switches.len() as u64, parts.links.len() as u64);
        Topology::check_size(nodes + switches, links.saturating_add(cables.saturating_mul(2)))?;

        let mean = speeds.iter().sum::<f64>() / speeds.len() as f64;
        let per_spine = |nic: f64| nic * uplinks / f64::from(spines);
        let bandwidth = |speed| Bandwidth::new(speed).ok_or(ClusterError::Uplink);
        let mut all_spines = Vec::new();
        for pod in leaves.chunks(pod_leaves as usize) {
            for _ in 0..spines {
                let spine = parts.switch(format!("{prefix}spine{}", all_spines.len()));
                for (index, &leaf) in pod.iter().enumerate() {
                    let nic = if fabric == FabricKind::Rail { speeds[index % speeds.len()] } else { mean };
                    parts.duplex(leaf, spine, bandwidth(per_spine(nic))?, latency);
                }
                all_spines.push(spine);
            }
        }
        for index in 0..spines * cores {
            let core = parts.switch(format!("{prefix}core{index}"));
            let speed = bandwidth(per_spine(mean) * f64::from(pod_leaves) / ratios[1] / f64::from(cores))?;
            let below = all_spines.iter().skip((index / cores) as usize).step_by(spines as usize);
            below.for_each(|&spine| parts.duplex(spine, core, speed, latency));
        }
        Ok(())
    }
}
