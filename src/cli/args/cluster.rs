//! The flags that make a cluster of one server.

use crate::cli::output;
use crate::formats::import::gpu::Server;
use crate::formats::text::Source;
use crate::formats::topology::{Machine, UsualNetwork};
use crate::model::topology::{
    Cluster, ClusterError, HostNetwork, Network, Nic, NodeId, Tiers, Topology, TopologyBuilder,
};
use crate::support::units::{Bandwidth, Picos};
use anyhow::{Context, bail};
use clap::value_parser;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Take the topology as one server, and join this many copies of it
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    nodes: Option<u32>,
    /// NICs in each server [default: the preset's or the imported server's, or else one for each NPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    nics: Option<u32>,
    /// The speed of one NIC, such as 400Gbps [default: the preset's, or that in an NCCL XML]
    #[arg(long, value_name = "BANDWIDTH", value_parser = speed, allow_hyphen_values = true)]
    nic: Option<Bandwidth>,
    /// The latency of each network link [default: 1.3us]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    nic_latency: Option<Picos>,
    /// How the NICs are joined: switch, rail or leaf-spine [default: the preset's with its tiers, or else switch]
    #[arg(long, value_name = "KIND")]
    fabric: Option<Network>,
    /// A leaf's or a rail's bandwidth to the servers over that to the spines, such as 2 or 2:1
    #[arg(long, value_name = "RATIO", value_parser = Cluster::ratio, allow_hyphen_values = true)]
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
    #[arg(long, value_name = "RATIO", requires = "pod_nodes", value_parser = Cluster::ratio, allow_hyphen_values = true)]
    core_oversubscription: Option<f64>,
    /// Separate copies of the network; a server's NICs are dealt among them in turn
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    planes: Option<u32>,
    /// The server that each host of a Slurm topology.conf is: a preset or a file [default: one NPU]
    #[arg(long, value_name = "TOPOLOGY")]
    pub server: Option<String>,
    /// The hosts of a job in a topology.conf, in rank order, such as 'gpu[01-04,09]' [default: all]
    #[arg(long, value_name = "HOSTS")]
    pub nodelist: Option<String>,
    /// In place of `--nodes`, for a server whose file has a network.
    #[arg(skip)]
    pub usual_nodes: Option<u32>,
}

/// `--nic 400` would be GiB/s, where anyone who types it means Gb/s.
fn speed(text: &str) -> anyhow::Result<Bandwidth> {
    let speed = text.parse()?;
    anyhow::ensure!(!Bandwidth::is_bare(text), "a NIC's speed needs a unit, such as {}Gbps", text.trim());
    Ok(speed)
}

impl ClusterArgs {
    /// Each flag but `--nodes`, with whether it was typed. The first four suit a given network too.
    fn typed(&self) -> [(&'static str, bool); 10] {
        [
            ("--nics", self.nics.is_some()),
            ("--nic", self.nic.is_some()),
            ("--nic-latency", self.nic_latency.is_some()),
            ("--oversubscription", self.oversubscription.is_some()),
            ("--fabric", self.fabric.is_some()),
            ("--leaf-nodes", self.leaf_nodes.is_some()),
            ("--spines", self.spines.is_some()),
            ("--pod-nodes", self.pod_nodes.is_some()),
            ("--core-oversubscription", self.core_oversubscription.is_some()),
            ("--planes", self.planes.is_some()),
        ]
    }

    /// The cluster that the flags ask for, if any. `hosts` is the network of a topology.conf.
    pub fn cluster(&self, usual: UsualNetwork, hosts: Option<HostNetwork>) -> anyhow::Result<Option<Cluster>> {
        let first = |flags: &[(&'static str, bool)]| flags.iter().find(|flag| flag.1).map(|flag| flag.0);
        let Self { oversubscription, leaf_nodes, spines, pod_nodes, core_oversubscription, planes, .. } = *self;
        let latency = self.nic_latency.or(usual.latency);
        if let Some(hosts) = hosts {
            if let Some(flag) = first(&[("--nodes", self.nodes.is_some())]).or(first(&self.typed()[4..])) {
                bail!(
                    "{flag} shapes a network, and topology.conf gives one; remove it, and choose hosts with --nodelist"
                );
            }
            if hosts.switches.iter().all(|switch| switch.1.is_empty()) {
                note_idle([self.typed()[3]], "no switch of the file has uplinks");
            }
            let tiers = Tiers { network: Network::LeafSpine, oversubscription, ..Tiers::default() };
            return Ok(Some(Cluster { nodes: hosts.hosts.len() as u32, latency, tiers, hosts: Some(hosts) }));
        }
        if let Some(flag) = first(&[("--server", self.server.is_some()), ("--nodelist", self.nodelist.is_some())]) {
            bail!("{flag} is for Slurm's topology.conf; give that file as the topology, or remove {flag}");
        }
        let Some(nodes) = self.nodes.or(self.usual_nodes.filter(|_| usual.nic.is_some())) else {
            return first(&self.typed())
                .map_or(Ok(None), |flag| bail!("{flag} describes a cluster; add --nodes <N>, or remove it"));
        };
        let network = self.fabric.unwrap_or(usual.tiers.network);
        let tiers = Tiers { network, oversubscription, leaf_nodes, spines, pod_nodes, core_oversubscription, planes };
        let usual = if self.fabric.is_some() { usual.tiers.bare(pod_nodes.is_some()) } else { usual.tiers };
        Ok(Some(Cluster { nodes, latency, tiers: tiers.or(usual), hosts: None }))
    }

    /// `usual` as the flags change it.
    pub fn network(&self, cluster: Option<&Cluster>, usual: UsualNetwork) -> UsualNetwork {
        let (latency, tiers) =
            cluster.filter(|it| it.hosts.is_none()).map_or((usual.latency, usual.tiers), |it| (it.latency, it.tiers));
        UsualNetwork { nics: self.nics.or(usual.nics), nic: self.nic.or(usual.nic), latency, tiers }
    }

    /// The cluster of a topology file's server.
    pub fn apply(&self, cluster: Option<&Cluster>, server: Topology, machine: &Machine) -> anyhow::Result<Topology> {
        let Some(cluster) = cluster else { return Ok(server) };
        let (count, speed) = (self.nics.or(machine.network.nics), self.nic.or(machine.network.nic));
        let who = if cluster.hosts.is_some() { "topology.conf gives no speeds, and" } else { "--nodes" };
        let no_speed = || format!("{who} needs the speed of a NIC; add it, such as --nic 400Gbps");
        let Some(paths) = &machine.pcie else {
            return self.finish(cluster, cluster.build(&server.to_builder(), count, speed.with_context(no_speed)?));
        };
        if cluster.nodes == 1 {
            self.note_alone();
            return Ok(server);
        }
        if let Some(count) = count.filter(|&count| count as usize != paths.nics.len()) {
            bail!(
                "the file places {} NICs, not {count}; remove --nics, or change `nics` in its [pcie]",
                paths.nics.len()
            );
        }
        let (parts, nics) = paths.attach(&server.to_builder(), speed).with_context(no_speed)?;
        self.behind_pcie(cluster, &parts, &nics)
    }

    /// The cluster of an imported server, with the NICs of its file.
    pub fn apply_to_server(
        &self,
        cluster: Option<&Cluster>,
        server: &Server,
        source: &Source,
    ) -> anyhow::Result<Topology> {
        let note = |note| output::note(source.note_at(server.span.clone(), note));
        let Some(cluster) = cluster.filter(|cluster| cluster.nodes > 1) else {
            let (topology, notes) = server.alone().map_err(|message| source.error(message))?;
            notes.into_iter().for_each(note);
            self.note_alone();
            return Ok(topology);
        };
        let (parts, nics, notes) = server.in_cluster(self.nics, self.nic).map_err(|message| source.error(message))?;
        notes.into_iter().for_each(note);
        self.behind_pcie(cluster, &parts, &nics)
    }

    /// The network is reached over PCIe, so a job that needs no PCIe does without it too.
    fn behind_pcie(&self, cluster: &Cluster, server: &TopologyBuilder, nics: &[Nic]) -> anyhow::Result<Topology> {
        let mut built = cluster.join(server, nics);
        if let Ok((parts, _)) = &mut built {
            let own = parts.hosts.iter().flat_map(|host| &host.switches).max().map_or(parts.npus, |last| last.0 + 1);
            parts.fallback_switches.extend((own..parts.npus + parts.switches.len() as u32).map(NodeId));
        }
        self.finish(cluster, built)
    }

    fn note_alone(&self) {
        note_idle([("--nodes", self.nodes.is_some())].into_iter().chain(self.typed()), "one server needs no network");
    }

    fn finish(
        &self,
        cluster: &Cluster,
        built: Result<(TopologyBuilder, Vec<String>), ClusterError>,
    ) -> anyhow::Result<Topology> {
        let (parts, notes) = built.context("cannot build the cluster")?;
        notes.iter().for_each(output::note);
        if cluster.hosts.is_some() {
            if self.oversubscription.is_none() {
                output::note(
                    "topology.conf gives no speeds; assuming that no tier is oversubscribed, which --oversubscription changes",
                );
            }
            return parts.build().context("cannot build the cluster");
        }
        let has_spines = parts.switches.last().is_some_and(|name| name.contains("spine") || name.contains("core"));
        if !has_spines {
            let typed = [("--oversubscription", self.oversubscription.is_some()), ("--spines", self.spines.is_some())];
            let whose = if self.planes > Some(1) { " of a plane" } else { "" };
            note_idle(typed, &format!("all NICs{whose} are on one switch, which has no uplinks"));
        }
        if self.pod_nodes.is_some_and(|nodes| nodes >= cluster.nodes) {
            let typed = [("--pod-nodes", true), ("--core-oversubscription", self.core_oversubscription.is_some())];
            note_idle(typed, "one pod holds all the servers");
        }
        note_idle([("--planes", self.planes == Some(1))], "a network has one plane unless it is given more");
        let has_leaves = cluster.nodes > 1 || has_spines && cluster.tiers.network == Network::Rail;
        note_idle([("--leaf-nodes", self.leaf_nodes.is_some() && !has_leaves)], "there is one server");
        parts.build().context("cannot build the cluster")
    }
}

/// Notes each of the flags that is marked as typed.
pub fn note_idle<'a>(flags: impl IntoIterator<Item = (&'a str, bool)>, reason: &str) {
    for (flag, _) in flags.into_iter().filter(|&(_, typed)| typed) {
        output::note(format_args!("{flag} changes nothing: {reason}"));
    }
}
