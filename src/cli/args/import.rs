//! A TOPOLOGY argument, and the flags that say what its file does not.

use super::cluster::{ClusterArgs, note_idle};
use super::inputs;
use crate::cli::output;
use crate::formats::import::gpu::{Gpu, Nvlink, Pcie, Server, ServerHints};
use crate::formats::import::{self, Hints, Imported};
use crate::formats::text::Source;
use crate::formats::topology::Machine;
use crate::model::collective::Collective;
use crate::model::topology::{HostNetwork, Topology, reducing};
use anyhow::{Context, Result, bail};
use std::sync::Arc;

#[derive(Clone, clap::Args)]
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

/// The part of `topology` that a job uses.
pub fn narrow(topology: Topology, collective: &Collective) -> Topology {
    let Some(own) = own_links(&topology, collective) else { return topology };
    output::note("the GPUs' own links join the ranks of this job, so it uses no PCIe");
    own
}

/// What the job would use if `topology` had no faults. `None` if it has none.
pub fn healthy(topology: &Topology, collective: &Collective) -> Option<Arc<Topology>> {
    let intact = topology.intact()?;
    Some(own_links(intact, collective).map_or_else(|| intact.clone(), Arc::new))
}

fn own_links(topology: &Topology, collective: &Collective) -> Option<Topology> {
    let all = [topology.healthy_npus().collect()];
    topology.without_fallback(if collective.groups.is_empty() { &all[..] } else { &collective.groups })
}

/// A topology with all that is known of it.
pub struct Opened {
    pub topology: Topology,
    /// Its network is as the flags have changed it.
    pub machine: Machine,
    /// What the flags made a cluster of.
    pub server: Option<Topology>,
}

impl ImportArgs {
    /// The same flags, with so many `nodes` if they give none and the server has a usual network.
    pub fn or_nodes(&self, nodes: u32) -> Self {
        let mut flags = self.clone();
        flags.cluster.usual_nodes = Some(nodes);
        flags
    }

    /// Reads the topology in a file of any format, on standard input (`-`) or in a preset, and prints the notes.
    pub fn load(&self, arg: &str) -> Result<Topology> {
        Ok(self.open(arg)?.topology)
    }

    /// As [`Self::load`], with what else the file says.
    pub fn open(&self, arg: &str) -> Result<Opened> {
        let opened = self.open_under(&inputs::topology_source(arg)?, None)?;
        let Some(names) = &self.reducing_switches else { return Ok(opened) };
        let select = |it: &Topology, names: &[String]| {
            reducing::select((it.npus(), it.switches()), names.iter().map(String::as_str))
        };
        let topology = opened.topology.with_reducing(&select(&opened.topology, names).context("--reducing-switches")?);
        let own = |server: &Topology| {
            names.chunks(1).flat_map(|name| select(server, name).unwrap_or_default()).collect::<Vec<_>>()
        };
        Ok(Opened { topology, server: opened.server.map(|server| server.with_reducing(&own(&server))), ..opened })
    }

    /// `hosts` is the network that `source` is the server of.
    fn open_under(&self, source: &Source, hosts: Option<HostNetwork>) -> Result<Opened> {
        match import::open(source, &Hints { server: self.hints() })? {
            Imported::Fabric(topology, machine, notes) => {
                notes.into_iter().for_each(output::note);
                let typed = [
                    ("--gpu", self.gpu.is_some()),
                    ("--pcie", self.pcie.is_some()),
                    ("--nvlink", self.nvlink.is_some()),
                    ("--nvlink-only", self.nvlink_only),
                ];
                note_idle(
                    typed,
                    "it is for an imported server, such as an nvidia-smi matrix or NCCL XML, and this topology is none",
                );
                let hosts = hosts.map(|hosts| with_trays(hosts, &topology, machine.gpu, source)).transpose()?;
                let cluster = self.cluster.cluster(machine.network, hosts)?;
                let server = cluster.is_some().then(|| topology.clone());
                let topology = self.cluster.apply(cluster.as_ref(), topology, &machine)?;
                let network = self.cluster.network(cluster.as_ref(), machine.network);
                Ok(Opened { topology, machine: Machine { network, ..*machine }, server })
            }
            Imported::Server(server) => {
                let alone = server.alone().map_err(|message| source.error(message)).map(|alone| alone.0);
                let hosts =
                    hosts.map(|hosts| with_trays(hosts, alone.as_ref().map_err(Clone::clone)?, server.gpu, source));
                let cluster = self.cluster.cluster(Default::default(), hosts.transpose()?)?;
                let topology = self.cluster.apply_to_server(cluster.as_ref(), &server, source)?;
                self.note_idle_hints(&server, source, cluster.as_ref().is_some_and(|cluster| cluster.nodes > 1));
                let network = self.cluster.network(cluster.as_ref(), Default::default());
                let machine = Machine { gpu: server.gpu, network, library: None, pcie: server.nic_paths(network.nics) };
                Ok(Opened { topology, machine, server: cluster.and(alone.ok()) })
            }
            Imported::Network(_) if hosts.is_some() => {
                bail!("--server {} is a network itself; name a server, such as dgx-h100", source.name)
            }
            Imported::Network(file) => {
                let hosts = file.network(self.cluster.nodelist.as_deref());
                let hosts = hosts.map_err(|cause| source.error(format_args!("--nodelist: {cause}")))?;
                let server = match &self.cluster.server {
                    Some(server) => inputs::topology_source(server).context("--server")?,
                    None => {
                        output::note(
                            "taking each host as one NPU, with a NIC of 400 Gb/s unless --nic is given; --server names the real one, such as dgx-h100",
                        );
                        Source::new(&source.name, "npus = 1\nnetwork.nic = '400 Gbps'")
                    }
                };
                self.open_under(&server, Some(hosts))
            }
        }
    }

    fn note_idle_hints(&self, server: &Server, source: &Source, has_network: bool) {
        if server.links_join_all() {
            let pcie = self.pcie.is_some() && !has_network;
            note_idle([("--nvlink-only", self.nvlink_only), ("--pcie", pcie)], "no two of these GPUs meet over PCIe");
        }
        if !server.has_links() {
            let fabric = |server| import::read(source, &Hints { server }).ok().map(|read| read.0);
            let same = |without| fabric(without) == fabric(self.hints());
            let gpu = self.gpu.is_some() && !has_network && same(ServerHints { gpu: None, ..self.hints() });
            note_idle([("--gpu", gpu)], "the GPUs have no links of their own, and the speed of PCIe is known");
            let nvlink = self.nvlink.is_some() && same(ServerHints { nvlink: None, ..self.hints() });
            note_idle([("--nvlink", nvlink)], "the GPUs have no links of their own in any case");
        }
    }

    fn hints(&self) -> ServerHints {
        ServerHints { gpu: self.gpu, pcie: self.pcie, nvlink: self.nvlink, nvlink_only: self.nvlink_only }
    }
}

/// The network, with blocks only if `server` is a tray. NVLink leaves no other, so there they only guide Slurm.
fn with_trays(mut hosts: HostNetwork, server: &Topology, gpu: Option<Gpu>, source: &Source) -> Result<HostNetwork> {
    if !hosts.has_blocks() || gpu.and_then(|gpu| gpu.tray).is_some_and(|tray| server.npus() <= tray) {
        return Ok(hosts);
    }
    if gpu.is_none() && server.switches().len() > server.fallback_switches().len() {
        bail!(source.error(
            "only trays share their block's NVSwitch, and this server names no GPU; add one, such as gpu = \"gb200\""
        ));
    }
    output::note("the hosts are no trays, so no NVLink joins those of a block; for racks, give --server gb200-tray");
    hosts.hosts.iter_mut().for_each(|host| host.block = None);
    Ok(hosts)
}
