//! Joins copies of a server by the network that the options and the server's file describe.

use super::OpenError::{self, Conflict};
use super::{ClusterOptions, Opener};
use crate::formats::import::brief_list;
use crate::formats::import::gpu::Server;
use crate::formats::text::Source;
use crate::formats::topology::{DefaultNetwork, Machine};
use crate::model::topology::{
    ClusterError, ClusterSpec, FabricKind, HostNetwork, Nic, NodeId, Tiers, Topology, TopologyBuilder,
};
use crate::support::names::count;
use itertools::Itertools;

fn first_set(flags: impl IntoIterator<Item = (&'static str, bool)>) -> Option<&'static str> {
    flags.into_iter().find_map(|(flag, is_set)| is_set.then_some(flag))
}

impl Opener<'_> {
    /// The cluster that the options ask for, if any. `hosts` is the network of a scheduler's file.
    pub(super) fn spec(
        &mut self,
        default: DefaultNetwork,
        hosts: Option<HostNetwork>,
    ) -> Result<Option<ClusterSpec>, OpenError> {
        let options @ &ClusterOptions {
            nodes,
            oversubscription,
            leaf_nodes,
            spines,
            pod_nodes,
            core_oversubscription,
            planes,
            ..
        } = self.options;
        let latency = options.nic_latency.or(default.latency);
        if let Some(hosts) = hosts {
            if let Some(flag) = nodes.and(Some("--nodes")).or(first_set(options.switch_flags())) {
                return Err(Conflict(format!(
                    "{flag} shapes a network, and the file gives one; remove it, and choose hosts with --nodelist"
                )));
            }
            let is_flat = hosts.switches.iter().all(|switch| switch.1.is_empty());
            self.note_idle(
                [("--oversubscription", is_flat && oversubscription.is_some())],
                "no switch of the file has uplinks",
            );
            let tiers = Tiers { fabric: FabricKind::LeafSpine, oversubscription, ..Tiers::default() };
            return Ok(Some(ClusterSpec { nodes: hosts.hosts.len() as u32, latency, tiers, hosts: Some(hosts) }));
        }
        if let Some(flag) =
            first_set([("--server", options.server.is_some()), ("--nodelist", options.nodelist.is_some())])
        {
            return Err(Conflict(format!(
                "{flag} is for a file that lists a cluster's hosts, such as Slurm's topology.conf, Kubernetes nodes or \
                 ibnetdiscover's output; give that file as the topology, or remove {flag}"
            )));
        }
        let Some(nodes) = nodes.or(options.default_nodes.filter(|_| default.nic.is_some())) else {
            let refuse = |flag| Err(Conflict(format!("{flag} describes a cluster; add --nodes <N>, or remove it")));
            return first_set(options.network_flags()).map_or(Ok(None), refuse);
        };
        let fabric = options.fabric.unwrap_or(default.tiers.fabric);
        let tiers = Tiers { fabric, oversubscription, leaf_nodes, spines, pod_nodes, core_oversubscription, planes };
        let default = if options.fabric.is_some() { default.tiers.bare(pod_nodes.is_some()) } else { default.tiers };
        Ok(Some(ClusterSpec { nodes, latency, tiers: tiers.or(default), hosts: None }))
    }

    /// The file's network with the options applied, so that a written file builds the same cluster.
    pub(super) fn network(&self, spec: Option<&ClusterSpec>, default: DefaultNetwork) -> DefaultNetwork {
        let (latency, tiers) =
            spec.filter(|it| it.hosts.is_none()).map_or((default.latency, default.tiers), |it| (it.latency, it.tiers));
        DefaultNetwork {
            nics: self.options.nics.or(default.nics),
            nic: self.options.nic.or(default.nic),
            latency,
            tiers,
        }
    }

    /// Joins the server of a topology file.
    pub(super) fn join(
        &mut self,
        spec: &ClusterSpec,
        server: &Topology,
        machine: &Machine,
    ) -> Result<Topology, OpenError> {
        let DefaultNetwork { nics, nic, .. } = machine.network;
        let who = if spec.hosts.is_some() { "the file gives no speeds, and the server" } else { "--nodes" };
        let no_speed = || Conflict(format!("{who} needs the speed of a NIC; add it, such as --nic 400Gbps"));
        let Some(paths) = &machine.pcie else {
            return self.finish(spec, spec.build(&server.to_builder(), nics, nic.ok_or_else(no_speed)?));
        };
        if spec.nodes == 1 && spec.hosts.is_none() {
            self.note_one_server();
            return Ok(server.clone());
        }
        let placed = paths.nics.len();
        if let Some(nics) = nics.filter(|&nics| nics as usize != placed) {
            return Err(Conflict(format!(
                "the file places {placed} NICs, not {nics}; remove --nics, or change `nics` in its [pcie]"
            )));
        }
        let (parts, nics) = paths.attach(&server.to_builder(), nic).ok_or_else(no_speed)?;
        self.join_over_pcie(spec, &parts, &nics, &[])
    }

    /// Joins an imported server by the NICs that its file lists.
    pub(super) fn join_imported(
        &mut self,
        spec: Option<&ClusterSpec>,
        server: &Server,
        source: &Source,
    ) -> Result<Topology, OpenError> {
        let located = |note| source.note_at(server.span.clone(), note);
        let Some(spec) = spec.filter(|spec| spec.nodes > 1 || spec.hosts.is_some()) else {
            let (topology, notes) = server.alone().map_err(|message| source.error(message))?;
            self.notes.extend(notes.into_iter().map(located));
            self.note_one_server();
            return Ok(topology);
        };
        let (parts, nics, notes) =
            server.in_cluster(self.options.nics, self.options.nic).map_err(|message| source.error(message))?;
        self.notes.extend(notes.into_iter().map(located));
        self.join_over_pcie(spec, &parts, &nics, &server.nic_devices(self.options.nics))
    }

    /// The network lies behind PCIe, so its switches are fallbacks too: a job that needs no PCIe avoids them.
    fn join_over_pcie(
        &mut self,
        spec: &ClusterSpec,
        server: &TopologyBuilder,
        nics: &[Nic],
        devices: &[String],
    ) -> Result<Topology, OpenError> {
        let mut built = spec.join(server, nics, devices);
        if let Ok((parts, _)) = &mut built {
            let first = parts.hosts.iter().flat_map(|host| &host.switches).max().map_or(parts.npus, |last| last.0 + 1);
            parts.fallback_switches.extend((first..parts.npus + parts.switches.len() as u32).map(NodeId));
        }
        self.finish(spec, built)
    }

    fn note_one_server(&mut self) {
        let flags = [("--nodes", self.options.nodes.is_some())].into_iter().chain(self.options.network_flags());
        self.note_idle(flags, "one server needs no network");
    }

    fn finish(
        &mut self,
        spec: &ClusterSpec,
        built: Result<(TopologyBuilder, Vec<String>), ClusterError>,
    ) -> Result<Topology, OpenError> {
        let (parts, notes) = built.map_err(|error| OpenError::Network(error.into()))?;
        notes.iter().for_each(|note| self.note(note));
        let Some(network) = &spec.hosts else {
            self.note_idle_tiers(spec, &parts);
            return parts.build().map_err(|error| OpenError::Network(error.into()));
        };
        self.note_other_gpu_counts(network, parts.npus / spec.nodes);
        parts
            .build()
            .and_then(|intact| network.fail_down_hosts(intact))
            .map_err(|error| OpenError::Network(error.into()))
    }

    fn note_other_gpu_counts(&mut self, network: &HostNetwork, npus: u32) {
        let counted = network.hosts.iter().filter(|host| !host.is_down && self.options.server.is_some());
        let counted = counted.filter_map(|host| Some((host.gpus.filter(|&gpus| gpus != npus)?, &host.name)));
        for (gpus, hosts) in counted.into_group_map().into_iter().sorted() {
            self.note(&format!(
                "--server has {}, but these hosts offer {gpus}: {}",
                count(npus, "NPU"),
                brief_list(hosts)
            ));
        }
    }

    fn note_idle_tiers(&mut self, spec: &ClusterSpec, parts: &TopologyBuilder) {
        let ClusterOptions { oversubscription, leaf_nodes, spines, pod_nodes, planes, .. } = *self.options;
        let has_spines = parts.switches.last().is_some_and(|name| name.contains("spine") || name.contains("core"));
        if !has_spines {
            let flags = [("--oversubscription", oversubscription.is_some()), ("--spines", spines.is_some())];
            let whose = if planes > Some(1) { " of a plane" } else { "" };
            self.note_idle(flags, &format!("all NICs{whose} are on one switch, which has no uplinks"));
        }
        if pod_nodes.is_some_and(|nodes| nodes >= spec.nodes) {
            let has_ratio = self.options.core_oversubscription.is_some();
            self.note_idle(
                [("--pod-nodes", true), ("--core-oversubscription", has_ratio)],
                "one pod holds all the servers",
            );
        }
        self.note_idle([("--planes", planes == Some(1))], "a network has one plane unless it is given more");
        let has_leaves = spec.nodes > 1 || has_spines && spec.tiers.fabric == FabricKind::Rail;
        self.note_idle([("--leaf-nodes", leaf_nodes.is_some() && !has_leaves)], "there is one server");
    }
}
