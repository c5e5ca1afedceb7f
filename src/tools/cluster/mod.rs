//! Opens a preset or a topology file of any format, and builds a cluster from it if the options ask for one.

mod listing;
mod network;
mod options;

pub use options::{ClusterOptions, OpenError};

use crate::formats::import::gpu::{Gpu, Server, ServerHints};
use crate::formats::import::{self, Imported};
use crate::formats::text::{InputError, Note, Preset, Source};
use crate::formats::topology::{DefaultNetwork, Machine, PRESETS};
use crate::model::topology::{HostNetwork, Topology, reducing};
use itertools::Itertools;

/// A topology, with what its file says about the GPUs and their collective library.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// All servers and the network between them.
    pub topology: Topology,
    pub(crate) machine: Machine,
    /// The server that was copied, if one was.
    pub(crate) server: Option<Topology>,
}

impl Cluster {
    /// Opens a topology as the command line does: a file, `-` for standard input, or a preset. What had to be assumed
    /// is added to `notes`, also when it fails. See [`Self::predict`] for an example.
    pub fn open(name: &str, options: &ClusterOptions, notes: &mut Vec<Note>) -> Result<Self, OpenError> {
        Self::open_as_hosts(name, None, options, notes)
    }

    /// With a `network`, `name` is the server that each of its hosts is.
    pub(crate) fn open_as_hosts(
        name: &str,
        network: Option<HostNetwork>,
        options: &ClusterOptions,
        notes: &mut Vec<Note>,
    ) -> Result<Self, OpenError> {
        options.check_counts()?;
        let mut opener = Opener { options, notes };
        let source = opener.read(name)?;
        let mut cluster = opener.open(&source, network)?;
        cluster.machine.interconnect = options.interconnect.or(cluster.machine.interconnect);
        let Some(names) = &options.reducing_switches else { return Ok(cluster) };
        let select = |it: &Topology, names: &[String]| {
            reducing::select((it.npus(), it.switches()), names.iter().map(String::as_str))
        };
        let all = select(&cluster.topology, names).map_err(|it| OpenError::Value("--reducing-switches", it.into()))?;
        // Some of the names may be of the network, which the server lacks.
        let server = cluster.server.map(|server| {
            let own: Vec<_> = names.chunks(1).flat_map(|name| select(&server, name).unwrap_or_default()).collect();
            server.with_reducing(&own)
        });
        Ok(Self { topology: cluster.topology.with_reducing(&all), server, ..cluster })
    }
}

struct Opener<'a> {
    options: &'a ClusterOptions,
    notes: &'a mut Vec<Note>,
}

impl Opener<'_> {
    fn read(&mut self, name: &str) -> Result<Source, InputError> {
        let source =
            Preset::or_file(PRESETS, name)?.ok_or_else(|| Preset::not_found("topology", name, PRESETS, &[]))?;
        self.notes.extend(source.note.clone());
        Ok(source)
    }

    /// With `hosts`, which is the network of a scheduler's file, `source` describes each of its servers.
    fn open(&mut self, source: &Source, hosts: Option<HostNetwork>) -> Result<Cluster, OpenError> {
        let ClusterOptions { hints, nodelist, topology_name, .. } = self.options;
        let imported = import::open(source, hints)?;
        if hosts.is_none() {
            self.check_format(&imported)?;
        }
        match imported {
            Imported::Fabric(topology, mut machine, notes) => {
                self.notes.extend(notes);
                self.note_hints_without_import();
                let hosts = hosts.map(|hosts| self.check_blocks(hosts, &topology, machine.gpu, source)).transpose()?;
                let spec = self.spec(machine.network, hosts)?;
                machine.network = self.network(spec.as_ref(), machine.network);
                let Some(spec) = spec else { return Ok(Cluster { topology, machine: *machine, server: None }) };
                Ok(Cluster {
                    topology: self.join(&spec, &topology, &machine)?,
                    machine: *machine,
                    server: Some(topology),
                })
            }
            Imported::Server(server) => {
                let alone = || server.alone().map(|(topology, _)| topology).map_err(|message| source.error(message));
                let hosts = hosts.map(|hosts| self.check_blocks(hosts, &alone()?, server.gpu, source)).transpose()?;
                let spec = self.spec(DefaultNetwork::default(), hosts)?;
                let topology = self.join_imported(spec.as_ref(), &server, source)?;
                self.note_idle_hints(&server, source, spec.as_ref().is_some_and(|spec| spec.nodes > 1));
                let network = self.network(spec.as_ref(), DefaultNetwork::default());
                let machine =
                    Machine { gpu: server.gpu, network, pcie: server.nic_paths(network.nics), ..Machine::default() };
                Ok(Cluster { topology, machine, server: spec.and_then(|_| alone().ok()) })
            }
            Imported::Network(_) | Imported::Listing(_) if hosts.is_some() => Err(no_server(source)),
            Imported::Network(file) => {
                let hosts = file.choose(source, (topology_name.as_deref(), nodelist.as_deref()), self.notes)?;
                let server = self.server_source(source, ", with a NIC of 400 Gb/s unless --nic is given")?;
                self.open(&server, Some(hosts))
            }
            Imported::Listing(listing) => self.open_listing(source, listing),
        }
    }

    /// Refuses the options that are for another kind of file.
    fn check_format(&self, imported: &Imported) -> Result<(), OpenError> {
        let refuse = |flag, files| {
            Err(OpenError::Conflict(format!("{flag} is for {files}; give that as the topology, or remove {flag}")))
        };
        if self.options.topology_name.is_some() && !matches!(imported, Imported::Network(file) if file.has_names()) {
            return refuse("--topology-name", "Slurm's topology.yaml");
        }
        if self.options.earlier.is_some() && !matches!(imported, Imported::Listing(_)) {
            return refuse("--earlier", "the output of ibnetdiscover or iblinkinfo");
        }
        Ok(())
    }

    /// The description of each host of `network`. `nics` tells of the NICs of the one that stands in for `--server`.
    fn server_source(&mut self, network: &Source, nics: &str) -> Result<Source, OpenError> {
        let Some(name) = &self.options.server else {
            self.note(&format!("taking each host as one NPU{nics}; --server names the real one, such as dgx-h100"));
            return Ok(Source::new(&network.name, "npus = 1\nnetwork.nic = '400 Gbps'"));
        };
        self.read(name).map_err(|error| OpenError::Value("--server", error.into()))
    }

    fn note_hints_without_import(&mut self) {
        let hints = self.options.hints;
        let flags = [
            ("--gpu", hints.gpu.is_some()),
            ("--pcie", hints.pcie.is_some()),
            ("--nvlink", hints.nvlink.is_some()),
            ("--nvlink-only", hints.nvlink_only),
        ];
        self.note_idle(
            flags,
            "it is for an imported server, such as an nvidia-smi matrix or NCCL XML, and this topology is none",
        );
    }

    /// Drops Slurm's blocks unless `server` is a tray, because only the trays of a block share an NVSwitch.
    fn check_blocks(
        &mut self,
        mut hosts: HostNetwork,
        server: &Topology,
        gpu: Option<Gpu>,
        source: &Source,
    ) -> Result<HostNetwork, InputError> {
        if !hosts.has_blocks() || gpu.and_then(|gpu| gpu.tray).is_some_and(|tray| server.npus() <= tray) {
            return Ok(hosts);
        }
        if gpu.is_none() && server.switches().len() > server.fallback_switches().len() {
            return Err(source.error(
                "only trays share their block's NVSwitch, and this server names no GPU; add one, such as gpu = \"gb200\"",
            ));
        }
        if !hosts.hosts.iter().filter_map(|host| host.block.as_ref()).all_unique() {
            self.note(
                "the hosts are no trays, so no NVLink joins those of a block; for racks, give --server gb200-tray",
            );
        }
        hosts.hosts.iter_mut().for_each(|host| host.block = None);
        Ok(hosts)
    }

    fn note_idle_hints(&mut self, server: &Server, source: &Source, has_network: bool) {
        let hints = self.options.hints;
        if server.links_join_all() {
            let flags = [("--nvlink-only", hints.nvlink_only), ("--pcie", hints.pcie.is_some() && !has_network)];
            self.note_idle(flags, "no two of these GPUs meet over PCIe");
        }
        if !server.has_links() {
            let fabric = |hints| import::read(source, &hints).ok().map(|(topology, _)| topology);
            let same = |without| fabric(without) == fabric(hints);
            let gpu = hints.gpu.is_some() && !has_network && same(ServerHints { gpu: None, ..hints });
            self.note_idle([("--gpu", gpu)], "the GPUs have no links of their own, and the speed of PCIe is known");
            let nvlink = hints.nvlink.is_some() && same(ServerHints { nvlink: None, ..hints });
            self.note_idle([("--nvlink", nvlink)], "the GPUs have no links of their own in any case");
        }
    }

    fn note(&mut self, text: &str) {
        self.notes.push(Note(text.to_owned()));
    }

    /// Says that the flags marked `true` have no effect, and why.
    fn note_idle<'a>(&mut self, flags: impl IntoIterator<Item = (&'a str, bool)>, reason: &str) {
        self.notes.extend(flags.into_iter().filter(|it| it.1).map(|(flag, _)| Note::idle(flag, reason)));
    }
}

fn no_server(source: &Source) -> OpenError {
    OpenError::Conflict(format!("--server {} is a network itself; name a server, such as dgx-h100", source.name))
}
