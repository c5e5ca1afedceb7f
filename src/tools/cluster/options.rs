//! What a caller may say about a cluster beyond its file, and what can go wrong.

use crate::formats::import::gpu::ServerHints;
use crate::formats::text::InputError;
use crate::model::interconnect::Interconnect;
use crate::model::topology::FabricKind;
use crate::support::units::{Bandwidth, Picos};
use std::error::Error;
use std::path::PathBuf;

/// The cluster flags of the command line, by whose names errors and notes call these fields. A field that is `None`
/// takes the value in the server's file, or else the flag's default.
#[derive(Clone, Debug, Default)]
pub struct ClusterOptions {
    /// Takes the topology as one server, and joins this many copies of it.
    pub nodes: Option<u32>,
    /// NICs in each server.
    pub nics: Option<u32>,
    /// The speed of one NIC.
    pub nic: Option<Bandwidth>,
    /// The latency of each network link.
    pub nic_latency: Option<Picos>,
    /// How the NICs are joined.
    pub fabric: Option<FabricKind>,
    /// A leaf's or a rail's bandwidth to the servers, divided by that to the spines.
    pub oversubscription: Option<f64>,
    /// Servers on one leaf; with rails, in one unit.
    pub leaf_nodes: Option<u32>,
    /// Spines, in each pod if there are pods.
    pub spines: Option<u32>,
    /// Servers in one pod.
    pub pod_nodes: Option<u32>,
    /// A spine's bandwidth to the leaves, divided by that to the cores.
    pub core_oversubscription: Option<f64>,
    /// Separate copies of the network.
    pub planes: Option<u32>,
    /// The kind of network, in place of the file's.
    pub interconnect: Option<Interconnect>,
    /// The preset or file that describes each host of a cluster's own file, such as a topology.conf.
    pub server: Option<String>,
    /// The job's hosts in such a file, in rank order.
    pub nodelist: Option<String>,
    /// The topology to take of a topology.yaml, in place of its default.
    pub topology_name: Option<String>,
    /// An earlier listing of an InfiniBand fabric. What has gone since is down.
    pub earlier: Option<PathBuf>,
    /// The names of the switches that reduce, in place of the file's.
    pub reducing_switches: Option<Vec<String>>,
    pub(crate) hints: ServerHints,
    /// Stands in for `nodes` if the server's file has a network.
    pub(crate) default_nodes: Option<u32>,
}

/// Why [`Cluster::open`](crate::Cluster::open) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The file is missing or wrong.
    #[error(transparent)]
    Input(#[from] InputError),
    /// The options do not suit each other or the file.
    #[error("{0}")]
    Conflict(String),
    /// The flag with the bad value, and the cause.
    #[error("{0}")]
    Value(&'static str, #[source] Box<dyn Error + Send + Sync>),
    /// The network cannot be built as described.
    #[error("cannot build the cluster")]
    Network(#[source] Box<dyn Error + Send + Sync>),
}

impl ClusterOptions {
    /// The flags that describe a network, each with whether it is set.
    pub(super) fn network_flags(&self) -> impl Iterator<Item = (&'static str, bool)> + use<> {
        let links = [
            ("--nics", self.nics.is_some()),
            ("--nic", self.nic.is_some()),
            ("--nic-latency", self.nic_latency.is_some()),
            ("--oversubscription", self.oversubscription.is_some()),
        ];
        links.into_iter().chain(self.switch_flags())
    }

    /// Those that lay out the switches, which a cluster's own file does by itself.
    pub(super) fn switch_flags(&self) -> [(&'static str, bool); 6] {
        [
            ("--fabric", self.fabric.is_some()),
            ("--leaf-nodes", self.leaf_nodes.is_some()),
            ("--spines", self.spines.is_some()),
            ("--pod-nodes", self.pod_nodes.is_some()),
            ("--core-oversubscription", self.core_oversubscription.is_some()),
            ("--planes", self.planes.is_some()),
        ]
    }

    pub(super) fn check_counts(&self) -> Result<(), OpenError> {
        let flags = ["--nodes", "--nics", "--leaf-nodes", "--spines", "--pod-nodes", "--planes"];
        let counts = [self.nodes, self.nics, self.leaf_nodes, self.spines, self.pod_nodes, self.planes];
        let zero = counts.iter().position(|&count| count == Some(0));
        zero.map_or(Ok(()), |at| Err(OpenError::Value(flags[at], "must be at least 1".into())))
    }
}
