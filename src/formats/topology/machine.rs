//! The keys of a topology file that describe its machine: `gpu`, `[network]`, `[pcie]` and `[library]`.

use super::links::{self, Cable};
use super::reader::{Reader, add_switches};
use super::write::write_toml;
use crate::formats::text::toml::{Document, Table, Value};
use crate::formats::text::{InputError, Source};
use crate::model::gpu::Gpu;
use crate::model::interconnect::Interconnect;
use crate::model::library::{Constants, Fitted, SPECS};
use crate::model::topology::nodes::Nodes;
use crate::model::topology::{ClusterSpec, NicPaths, PlacedNic, Tiers, Topology};
use crate::support::units::{Bandwidth, Picos};
use std::io::{self, Write};

/// The keys, which `tacos topo --format json` writes too.
pub const MACHINE_KEYS: &[&str] = &["gpu", "network", "pcie", "library"];

#[rustfmt::skip]
pub(super) const CLUSTER_KEYS: &[&str] = &[
    "nodes", "nics", "nic", "latency", "fabric", "oversubscription", "leaf_nodes", "spines", "pod_nodes",
    "core_oversubscription", "planes", "interconnect",
];

/// What a file says of its machine, beyond the fabric.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub gpu: Option<Gpu>,
    /// How `--nodes` joins copies of it, unless flags say otherwise.
    pub network: DefaultNetwork,
    pub interconnect: Option<Interconnect>,
    pub library: Option<Fitted>,
    /// Where its NICs sit, if not directly on its NPUs.
    pub pcie: Option<NicPaths>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DefaultNetwork {
    pub nics: Option<u32>,
    pub nic: Option<Bandwidth>,
    pub latency: Option<Picos>,
    pub tiers: Tiers,
}

impl Machine {
    /// Reads a text of these keys alone, for a fabric of so many `npus`.
    pub fn read(source: &Source, npus: u32) -> Result<Self, InputError> {
        let document = Document::parse(source)?;
        Reader::new(source, document.root(MACHINE_KEYS)?)?.machine(npus)
    }

    /// What still holds once a cluster is built of it.
    pub fn in_cluster(&self) -> Self {
        Self { gpu: self.gpu, interconnect: self.interconnect, library: self.library, ..Self::default() }
    }

    /// Those of its `[library]` or its GPU, unless it has neither.
    pub fn constants(&self) -> Option<Constants> {
        match &self.library {
            Some(fitted) => Some(self.unfitted().with(fitted)),
            None => Some(Constants::of(Some(self.gpu?.constants()?), self.interconnect.unwrap_or_default())),
        }
    }

    /// The constants that a `[library]` table leaves as they are.
    pub fn unfitted(&self) -> Constants {
        Constants::of(self.gpu.and_then(|gpu| gpu.generation), self.interconnect.unwrap_or_default())
    }

    /// Where the constants come from: a table of `library.toml`, `fitted` or `plain`.
    pub fn model_name(&self) -> &'static str {
        let table = self.gpu.and_then(Gpu::constants);
        let usual = table.map(|name| Constants::of(Some(name), self.interconnect.unwrap_or_default()));
        if self.constants() == usual { table.unwrap_or("plain") } else { "fitted" }
    }

    /// The collective library of its vendor, if its GPU is known.
    pub fn library_name(&self) -> Option<&'static str> {
        self.gpu?.library()
    }

    /// Its keys, for a fabric of so many `npus`.
    pub fn to_table(&self, npus: u32) -> io::Result<toml::Table> {
        let mut text = Vec::new();
        self.write_gpu(&mut text).and_then(|()| self.write_tables(npus, &mut text))?;
        toml::from_slice(&text).map_err(io::Error::other)
    }

    fn write_gpu(&self, out: &mut impl Write) -> io::Result<()> {
        self.gpu.iter().try_for_each(|gpu| writeln!(out, "gpu = \"{}\"", gpu.name))
    }

    fn write_tables(&self, npus: u32, out: &mut impl Write) -> io::Result<()> {
        let has_network = self.network != DefaultNetwork::default();
        if has_network || self.interconnect.is_some() {
            writeln!(out, "\n[network]")?;
        }
        self.interconnect.iter().try_for_each(|kind| writeln!(out, "interconnect = \"{}\"", kind.name()))?;
        if has_network {
            write_network(self.network, out)?;
        }
        self.pcie.iter().try_for_each(|paths| write_pcie(paths, npus, out))?;
        let Some(fitted) = self.library else { return Ok(()) };
        writeln!(out, "\n[library]")?;
        let mut changed = SPECS.iter().zip(fitted.0).filter_map(|(spec, value)| Some((spec.name, value?)));
        changed.try_for_each(|(name, value)| writeln!(out, "{name} = {value}"))
    }
}

impl<'a> Reader<'a> {
    pub(super) fn machine(&self, npus: u32) -> Result<Machine, InputError> {
        let root = &self.root;
        let stated = |key, keys| root.read(key, |table| table.table(keys)?.read("interconnect", Value::parse));
        Ok(Machine {
            interconnect: stated("network", &CLUSTER_KEYS[1..])?.or(stated("cluster", CLUSTER_KEYS)?).flatten(),
            gpu: self.gpu,
            network: root.read("network", |table| network(&table.table(&CLUSTER_KEYS[1..])?))?.unwrap_or_default(),
            library: root.read("library", library)?,
            pcie: root.read("pcie", |table| self.pcie(&table.table(&["switches", "link", "nics"])?, npus))?,
        })
    }

    fn pcie(&self, table: &Table<'a>, npus: u32) -> Result<NicPaths, InputError> {
        let mut parts = Topology::builder(npus);
        table.read("switches", |names| add_switches(&mut parts, names))?;
        let nodes = Nodes::new(&parts);
        for entry in table.tables("link", links::KEYS)? {
            self.add_links(&mut parts, &nodes, &entry)?;
        }
        let nic = |entry: &Table<'_>| {
            let end = |key| entry.require(key, "0")?.parse_with(|text| nodes.one(text));
            let (pcie, speed) = (speed(entry.require("pcie", "\"63 GB/s\"")?)?, entry.read("nic", speed)?);
            Ok(PlacedNic { sender: end("sender")?, receiver: end("receiver")?, pcie, speed })
        };
        let nics = table.tables("nics", &["sender", "receiver", "pcie", "nic"])?;
        let nics = nics.iter().map(nic).collect::<Result<Vec<_>, InputError>>()?;
        if nics.is_empty() {
            return Err(table.error("[pcie] leads to no NIC; list them under `nics`, or remove the table"));
        }
        Ok(NicPaths { switches: parts.switches, links: parts.links, nics })
    }
}

fn speed(nic: Value<'_>) -> Result<Bandwidth, InputError> {
    match Bandwidth::is_bare(&nic.text()?) {
        true => Err(nic.expected("a speed with a unit, such as \"400 Gbps\"")),
        false => nic.parse(),
    }
}

/// The keys that `[cluster]` and `[network]` share.
pub(super) fn network(table: &Table<'_>) -> Result<DefaultNetwork, InputError> {
    let count = |key| table.read(key, |count| count.number(1));
    let ratio = |key| table.read(key, |ratio| ratio.parse_with(ClusterSpec::ratio));
    Ok(DefaultNetwork {
        nic: table.read("nic", speed)?,
        nics: count("nics")?,
        latency: table.read("latency", Value::parse)?,
        tiers: Tiers {
            fabric: table.read("fabric", Value::parse)?.unwrap_or_default(),
            oversubscription: ratio("oversubscription")?,
            leaf_nodes: count("leaf_nodes")?,
            spines: count("spines")?,
            pod_nodes: count("pod_nodes")?,
            core_oversubscription: ratio("core_oversubscription")?,
            planes: count("planes")?,
        },
    })
}

fn library(table: Value<'_>) -> Result<Fitted, InputError> {
    let table = table.table(&Vec::from_iter(SPECS.iter().map(|spec| spec.name)))?;
    let mut fitted = Fitted([None; _]);
    for (value, spec) in fitted.0.iter_mut().zip(SPECS) {
        let (least, most) = spec.range;
        let number = |given: Value<'_>| {
            let number = given.text()?.trim().parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| given.expected(format!("a number from {least} to {most}")))
        };
        *value = table.read(spec.name, number)?;
    }
    Ok(fitted)
}

/// As [`write_toml`], with all that is known of the machine.
pub fn write_machine(topology: &Topology, machine: &Machine, out: &mut impl Write) -> io::Result<()> {
    machine.write_gpu(out)?;
    write_toml(topology, out)?;
    machine.write_tables(topology.npus(), out)
}

fn write_network(DefaultNetwork { nics, nic, latency, tiers }: DefaultNetwork, out: &mut impl Write) -> io::Result<()> {
    nic.iter().try_for_each(|nic| writeln!(out, "nic = \"{}\"", nic.exact()))?;
    writeln!(out, "fabric = \"{}\"", tiers.fabric.name())?;
    latency.iter().try_for_each(|latency| writeln!(out, "latency = \"{}\"", latency.exact()))?;
    let counts = [
        ("nics", nics),
        ("leaf_nodes", tiers.leaf_nodes),
        ("spines", tiers.spines),
        ("pod_nodes", tiers.pod_nodes),
        ("planes", tiers.planes),
    ];
    let ratios = [("oversubscription", tiers.oversubscription), ("core_oversubscription", tiers.core_oversubscription)];
    for (key, number) in counts.map(|(key, count)| (key, count.map(f64::from))).into_iter().chain(ratios) {
        number.iter().try_for_each(|number| writeln!(out, "{key} = {number}"))?;
    }
    Ok(())
}

fn write_pcie(paths: &NicPaths, npus: u32, out: &mut impl Write) -> io::Result<()> {
    let names = links::Names::new(npus, &paths.switches);
    writeln!(out, "\n[pcie] # for --nodes: the paths to the NICs\nswitches = [{}]", names.switches.join(", "))?;
    links::write(&Cable::fold(paths.links.iter().map(|&link| (link, None))), None, &names, out)?;
    writeln!(out, "nics = [")?;
    for &PlacedNic { sender, receiver, pcie, speed } in &paths.nics {
        let [sender, receiver] = [sender, receiver].map(|node| names.of(&[node]));
        let speed = speed.map(|speed| format!(", nic = \"{}\"", speed.exact())).unwrap_or_default();
        writeln!(out, "  {{ sender = {sender}, receiver = {receiver}, pcie = \"{}\"{speed} }},", pcie.exact())?;
    }
    writeln!(out, "]")
}
