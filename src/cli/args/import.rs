//! A TOPOLOGY argument, and the flags that say what its file does not.

use super::inputs::announce_stdin;
use crate::cli::output;
use crate::formats::import::gpu::{Gpu, Nvlink, Pcie, ServerHints};
use crate::formats::text::Note;
use crate::model::collective::Collective;
use crate::model::interconnect::Interconnect;
use crate::model::topology::{ClusterSpec, FabricKind, HostNetwork, Topology};
use crate::support::units::{Bandwidth, Picos};
use crate::tools::cluster::{Cluster, ClusterOptions};
use anyhow::Result;
use clap::value_parser;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
#[command(next_help_heading = "Import")]
pub struct ImportArgs {
    /// The GPU of an imported server, such as h100, mi300x or the name that nvidia-smi prints; it gives the link speeds
    #[arg(long, value_name = "MODEL")]
    gpu: Option<Gpu>,
    /// The PCIe generation of such a server [default: the file's or the GPU's]
    #[arg(long, value_name = "GEN")]
    pcie: Option<Pcie>,
    /// The links of a file that hides them: switch, mesh, cube-mesh, pairs or none
    #[arg(long, value_name = "WIRING")]
    nvlink: Option<Nvlink>,
    /// Leave out PCIe between those GPUs of such a server that NVLink does not join
    #[arg(long, conflicts_with = "pcie")]
    nvlink_only: bool,
    /// The switches that reduce and multicast (NVLS, SHARP), in place of the file's: none, all, or names and families
    /// such as nvswitch,leaf
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    reducing_switches: Option<Vec<String>>,
    // Last, because it starts a heading of its own.
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
struct ClusterArgs {
    /// Take the topology as one server, and join this many copies of it
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    nodes: Option<u32>,
    /// NICs in each server; unless its file places them, they sit on its NPUs, evenly spread [default: the preset's or the imported server's, or else one for each NPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    nics: Option<u32>,
    /// The speed of one NIC, such as 400Gbps [default: the preset's, or that in an NCCL XML]
    #[arg(long, value_name = "BANDWIDTH", value_parser = speed, allow_hyphen_values = true)]
    nic: Option<Bandwidth>,
    /// The latency of each network link [default: the preset's, or else 1.3us]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    nic_latency: Option<Picos>,
    /// How the NICs are joined: switch, rail or leaf-spine [default: the preset's with its tiers, or else switch]
    #[arg(long, value_name = "KIND")]
    fabric: Option<FabricKind>,
    /// A leaf's or a rail's bandwidth to the servers over that to the spines, such as 2 or 2:1 [default: the preset's with --nodes, or else 1]
    #[arg(long, value_name = "RATIO", value_parser = ClusterSpec::ratio, allow_hyphen_values = true)]
    oversubscription: Option<f64>,
    /// Servers on one leaf; with rails, in one unit of a SuperPOD [default: all on a rail; on a leaf, as many as 32
    /// ports take, and at most half]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    leaf_nodes: Option<u32>,
    /// Spines, in each pod if there are pods [default: at most 8; for units of rails, as many as their ports need]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    spines: Option<u32>,
    /// Servers in one pod, which has spines of its own; a third tier of cores joins the pods
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    pod_nodes: Option<u32>,
    /// A spine's bandwidth to the leaves over that to the cores, such as 7 or 7:1
    #[arg(long, value_name = "RATIO", requires = "pod_nodes", value_parser = ClusterSpec::ratio, allow_hyphen_values = true)]
    core_oversubscription: Option<f64>,
    /// Separate copies of the network; a server's NICs are dealt among them in turn
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    planes: Option<u32>,
    /// The kind of network: infiniband, roce, efa, slingshot or tcp [default: the preset's, or else infiniband]
    #[arg(long, value_name = "KIND")]
    interconnect: Option<Interconnect>,
    /// What each host is in a file from Slurm, Kubernetes or InfiniBand's tools: a preset or a file [default: one NPU]
    #[arg(long, value_name = "TOPOLOGY")]
    server: Option<String>,
    /// The hosts of a job in such a file, in rank order, such as 'gpu[01-04,09]' [default: all]
    #[arg(long, value_name = "HOSTS")]
    nodelist: Option<String>,
    /// The topology to take of Slurm's topology.yaml [default: its cluster_default]
    #[arg(long, value_name = "NAME")]
    topology_name: Option<String>,
    /// An earlier output of ibnetdiscover or iblinkinfo; the cables, hosts and switches that have gone since are down
    #[arg(long, value_name = "FILE")]
    earlier: Option<PathBuf>,
}

/// `--nic 400` would be GiB/s, where anyone who types it means Gb/s.
fn speed(text: &str) -> Result<Bandwidth> {
    let speed = text.parse()?;
    anyhow::ensure!(!Bandwidth::is_bare(text), "a NIC's speed needs a unit, such as {}Gbps", text.trim());
    Ok(speed)
}

/// The part of `topology` that a job uses.
pub fn narrow(topology: Topology, collective: &Collective) -> Topology {
    let Some(own) = topology.without_fallback(&collective.groups) else { return topology };
    output::note("the GPUs' own links join the ranks of this job, so it uses no PCIe");
    own
}

/// What the job would use if `topology` had no faults. `None` if it has none.
pub fn healthy(topology: &Topology, collective: &Collective) -> Option<Arc<Topology>> {
    let intact = topology.intact()?;
    Some(intact.without_fallback(&collective.groups).map_or_else(|| intact.clone(), Arc::new))
}

impl ImportArgs {
    /// Opens a file of any format, standard input (`-`) or a preset, and prints the notes.
    pub fn open(&self, arg: &str) -> Result<Cluster> {
        self.open_with_default_nodes(arg, None)
    }

    /// As [`Self::open`], for a command that has no model of a library.
    pub fn open_fabric(&self, arg: &str) -> Result<Topology> {
        self.note_idle_interconnect("it sets the costs of a predicted library, and the links stay as they are");
        Ok(self.open(arg)?.topology)
    }

    /// As [`Self::open`], for a command that predicts a library.
    pub fn open_machine(&self, arg: &str) -> Result<Cluster> {
        let cluster = self.open(arg)?;
        if cluster.machine.constants().is_none() {
            self.note_idle_interconnect("without a known GPU, the library has no costs of its own");
        } else if cluster.topology.hosts().len() < 2 {
            self.note_idle_interconnect("the fabric is one host");
        }
        Ok(cluster)
    }

    fn note_idle_interconnect(&self, reason: &str) {
        self.cluster.interconnect.iter().for_each(|_| output::note(Note::idle("--interconnect", reason)));
    }

    /// As [`Self::open`], with a count that stands in for `--nodes` if the server's file has a network.
    pub fn open_with_default_nodes(&self, arg: &str, default_nodes: Option<u32>) -> Result<Cluster> {
        self.cluster.server.as_deref().into_iter().chain([arg]).for_each(announce_stdin);
        let options = ClusterOptions { default_nodes, ..self.options() };
        Ok(output::with_notes(|notes| Cluster::open(arg, &options, notes))?)
    }

    /// Joins copies of a server by a network that no file gives.
    pub fn open_hosts(&self, server: &str, network: HostNetwork) -> Result<Cluster> {
        Ok(output::with_notes(|notes| Cluster::open_as_hosts(server, Some(network), &self.options(), notes))?)
    }

    pub fn options(&self) -> ClusterOptions {
        let Self { gpu, pcie, nvlink, nvlink_only, ref reducing_switches, ref cluster } = *self;
        ClusterOptions {
            nodes: cluster.nodes,
            nics: cluster.nics,
            nic: cluster.nic,
            nic_latency: cluster.nic_latency,
            fabric: cluster.fabric,
            oversubscription: cluster.oversubscription,
            leaf_nodes: cluster.leaf_nodes,
            spines: cluster.spines,
            pod_nodes: cluster.pod_nodes,
            core_oversubscription: cluster.core_oversubscription,
            planes: cluster.planes,
            interconnect: cluster.interconnect,
            server: cluster.server.clone(),
            nodelist: cluster.nodelist.clone(),
            topology_name: cluster.topology_name.clone(),
            earlier: cluster.earlier.clone(),
            reducing_switches: reducing_switches.clone(),
            hints: ServerHints { gpu, pcie, nvlink, nvlink_only },
            default_nodes: None,
        }
    }
}
