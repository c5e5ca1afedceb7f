//! The topology file.

use super::links::{self, DAMAGE_KEYS, Damage};
use super::machine::{CLUSTER_KEYS, Machine, UsualNetwork, network};
use crate::formats::text::toml::{Document, Table, Value};
use crate::formats::text::{InputError, Note, Source};
use crate::model::gpu::{Gpu, Reach};
use crate::model::topology::generate::Wire;
use crate::model::topology::nodes::{Nodes, can_name_switch};
use crate::model::topology::{
    Cluster, Fault, Faults, Host, LinkId, LinkModel, NodeId, Topology, TopologyBuilder, TopologyError, reducing,
};
use crate::support::units::{Bandwidth, Picos};
use rustc_hash::FxHashSet;
use std::cell::OnceCell;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "kind", "shape", "dim", "npus", "switches", "link", "bandwidth", "latency", "name", "link_model", "startup",
    "failed_links", "failed_npus", "failed_switches", "failed_nodes", "failed_nics", "duplex", "global_links", "spines",
    "cores", "cluster", "gpu", "network", "reducing_switches", "library", "hosts", "fallback_switches", "pcie",
];

/// Reads a topology file in any of its three forms, with notes on what was assumed.
pub fn read(source: &Source) -> Result<(Topology, Vec<Note>), InputError> {
    read_machine(source).map(|(topology, _, notes)| (topology, notes))
}

/// As [`read`], with what else the file says.
pub fn read_machine(source: &Source) -> Result<(Topology, Machine, Vec<Note>), InputError> {
    let document = Document::parse(source)?;
    let root = document.root(KEYS)?;
    if root.get("cluster").is_some() {
        root.forbid(&["network", "pcie", "hosts"], "a file with [cluster], which has its network and its hosts")?;
    }
    let reader = Reader::new(source, root)?;
    let (topology, notes) = reader.topology()?;
    let machine = reader.machine(topology.npus())?;
    Ok((topology, machine, reader.bare_bandwidth.into_inner().into_iter().chain(notes).collect()))
}

pub(super) struct Reader<'a> {
    source: &'a Source,
    pub root: Table<'a>,
    pub gpu: Option<Gpu>,
    /// One note is enough, however many bandwidths lack a unit.
    bare_bandwidth: OnceCell<Note>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source, root: Table<'a>) -> Result<Self, InputError> {
        Ok(Self { source, gpu: root.read("gpu", Value::parse)?, root, bare_bandwidth: OnceCell::new() })
    }

    fn topology(&self) -> Result<(Topology, Vec<Note>), InputError> {
        let root = &self.root;
        // A bad default is an error even where every link overrides it.
        let defaults = |key| root.get(key).into_iter().flat_map(Value::items);
        defaults("bandwidth").try_for_each(|value| self.bandwidth(value).map(drop))?;
        defaults("latency").try_for_each(|value| value.parse::<Picos>().map(drop))?;
        let mut parts = self.form()?;
        parts.name = root.read("name", Value::text)?.unwrap_or_default().into_owned();
        parts.startup = root.read("startup", Value::parse)?.unwrap_or_default();
        parts.link_model =
            root.read("link_model", |model| model.choice(LinkModel::ALL, LinkModel::name))?.unwrap_or_default();
        root.read("switches", |names| add_switches(&mut parts, names))?;
        let (nodes, mut damaged) = (Nodes::new(&parts), Vec::new());
        for entry in root.tables("link", &[links::KEYS, DAMAGE_KEYS].concat())? {
            let first = parts.links.len() as u32;
            self.add_links(&mut parts, &nodes, &entry)?;
            if let Some(damage) = self.damage(&entry)? {
                damaged.extend((first..parts.links.len() as u32).map(|id| (LinkId(id), damage)));
            }
        }
        let (mut parts, notes) =
            root.read("cluster", |value| self.cluster(value, &parts))?.unwrap_or((parts, Vec::new()));
        let switches = |key| {
            let select =
                |name: Value<'_>| name.parse_with(|name| reducing::select((parts.npus, &parts.switches), [name]));
            root.get(key).into_iter().flat_map(Value::items).map(select).collect::<Result<Vec<_>, _>>()
        };
        (parts.reducing_switches, parts.fallback_switches) =
            (switches("reducing_switches")?.concat(), switches("fallback_switches")?.concat());
        let nodes = Nodes::new(&parts);
        let intact = self.add_hosts(parts.build().map_err(|error| root.error(error))?, &nodes)?;
        Ok((self.apply_faults(intact, &damaged, &nodes)?, notes))
    }

    fn add_hosts(&self, topology: Topology, nodes: &Nodes) -> Result<Topology, InputError> {
        let Some(list) = self.root.get("hosts") else { return Ok(topology) };
        let host = |entry: &Table<'_>| {
            let (name, mut switches) = (entry.require("name", "\"gpu01\"")?.text()?.into_owned(), Vec::new());
            for item in entry.get("switches").into_iter().flat_map(Value::items) {
                item.parse_with(|text| nodes.extend(&mut switches, text))?;
            }
            let [npus, switches] = [entry.require("npus", "\"0-7\"")?.numbers()?, switches]
                .map(|ids| ids.into_iter().map(NodeId).collect());
            Ok((Host { name, npus, switches }, entry.get("switches").is_some()))
        };
        let entries = self.root.tables("hosts", &["name", "npus", "switches"])?;
        let hosts = entries.iter().map(host).collect::<Result<Vec<_>, InputError>>()?;
        let names: Vec<_> = hosts.iter().map(|it| it.0.name.clone()).collect();
        topology.with_hosts(hosts).map_err(|error| {
            let culprit =
                names.iter().rposition(|own| matches!(&error, TopologyError::Host { name, .. } if name == own));
            culprit.map_or_else(|| list.error(&error), |at| entries[at].error(&error))
        })
    }

    fn damage(&self, entry: &Table<'a>) -> Result<Option<Damage>, InputError> {
        if self.root.get("cluster").is_some() {
            entry.forbid(DAMAGE_KEYS, "a link of every server of a [cluster]")?;
        }
        if entry.read("failed", Value::boolean)? == Some(true) {
            return entry.forbid(&["slowed_to"], "a failed link").map(|()| Some(Damage::Failed));
        }
        entry.read("slowed_to", |value| match self.bandwidth(value)? {
            speed if speed <= self.wire(entry, None)?.bandwidth => Ok(Damage::SlowedTo(speed)),
            _ => Err(value.expected("at most the link's bandwidth")),
        })
    }

    /// With a `[cluster]` table, all of the file but its faults describes one server.
    fn cluster(&self, value: Value<'a>, server: &TopologyBuilder) -> Result<(TopologyBuilder, Vec<Note>), InputError> {
        let table = value.table(CLUSTER_KEYS)?;
        let nic = table.require("nic", "\"400 Gbps\"")?;
        let UsualNetwork { nics, latency, tiers, .. } = network(&table)?;
        let cluster = Cluster { nodes: table.require("nodes", "4")?.number(1)?, latency, tiers, hosts: None };
        let (mut parts, notes) = cluster.build(server, nics, nic.parse()?).map_err(|error| table.error(error))?;
        parts.name.clone_from(&server.name);
        Ok((parts, notes.into_iter().map(|note| self.source.note_at(value.span(), note)).collect()))
    }

    /// The cost that `table` gives its links, or else the file's default.
    /// `axis` is a position and a count; with it, the default may be a list.
    pub fn wire(&self, table: &Table<'a>, axis: Option<(usize, usize)>) -> Result<Wire, InputError> {
        let value = |key, example| {
            let own = table.get(key).filter(|_| table.span().is_some());
            let Some(default) = self.root.get(key).filter(|_| own.is_none()) else {
                return table.require(key, example);
            };
            let Some((index, axes)) = axis.filter(|_| default.is_list()) else {
                return if default.is_list() { table.require(key, example) } else { Ok(default) };
            };
            let given = default.items().len();
            let item = default.items().nth(if given == 1 { 0 } else { index }).filter(|_| given == 1 || given == axes);
            item.ok_or_else(|| default.expected(format!("one value, or one for each of the {axes} axes, not {given}")))
        };
        // All of a GPU's links lead to its switch, or one to each neighbour.
        let own = self.gpu.filter(|_| table.get("bandwidth").or(self.root.get("bandwidth")).is_none());
        let own = own.and_then(|gpu| {
            Bandwidth::new(gpu.speed() * f64::from(if gpu.reach == Reach::Switch { gpu.links } else { 1 }))
        });
        let bandwidth = own.map_or_else(|| self.bandwidth(value("bandwidth", "\"50 GB/s\"")?), Ok)?;
        Ok(Wire { bandwidth, latency: value("latency", "\"0.5 us\"")?.parse()? })
    }

    fn bandwidth(&self, value: Value<'_>) -> Result<Bandwidth, InputError> {
        let (bandwidth, text) = (value.parse()?, value.text()?);
        if Bandwidth::is_bare(&text) {
            let message =
                || format!("a bandwidth without a unit is read as GiB/s; write \"{} GiB/s\" to say so", text.trim());
            self.bare_bandwidth.get_or_init(|| self.source.note_at(value.span(), message()));
        }
        Ok(bandwidth)
    }

    pub fn add_links(&self, parts: &mut TopologyBuilder, nodes: &Nodes, entry: &Table<'a>) -> Result<(), InputError> {
        let ends = |key| {
            let (value, mut list) = (entry.require(key, "0")?, Vec::new());
            value.items().try_for_each(|item| item.parse_with(|text| nodes.extend(&mut list, text)))?;
            if list.is_empty() { Err(value.expected("at least one NPU or switch")) } else { Ok(list) }
        };
        let (from, to) = (ends("from")?, ends("to")?);
        let Wire { bandwidth, latency } = self.wire(entry, None)?;
        let duplex = entry.read("duplex", Value::boolean)?.unwrap_or(true);
        let pairwise = entry.read("pairwise", Value::boolean)?.unwrap_or(false);
        if pairwise && from.len() != to.len() {
            let lengths = format!("`from` has {} nodes and `to` has {}", from.len(), to.len());
            return Err(entry.error(format!("{lengths}; pairwise links need as many of each")));
        }
        let pairs = from.len() as u64 * if pairwise { 1 } else { to.len() as u64 };
        let total = parts.links.len() as u64 + pairs * if duplex { 2 } else { 1 };
        Topology::check_size(0, total).map_err(|error| entry.error(error))?;
        let add = if duplex { TopologyBuilder::duplex } else { TopologyBuilder::link };
        for (index, &a) in from.iter().enumerate() {
            for &b in if pairwise { &to[index..=index] } else { &to[..] } {
                if a == b {
                    let node = nodes.label(NodeId(a));
                    return Err(entry.error(format!("this links node {node} to itself; take it out of `from` or `to`")));
                }
                add(parts, NodeId(a), NodeId(b), bandwidth, latency);
            }
        }
        Ok(())
    }

    fn apply_faults(
        &self,
        intact: Topology,
        damaged: &[(LinkId, Damage)],
        nodes: &Nodes,
    ) -> Result<Topology, InputError> {
        let keys = ["failed_npus", "failed_nodes", "failed_switches", "failed_nics", "failed_links"];
        let values = keys.map(|key| self.root.get(key));
        let culprit = values.into_iter().flatten().next().or(damaged.first().and(self.root.get("link")));
        let Some(culprit) = culprit else { return Ok(intact) };
        let [parts @ .., links] = values;
        let mut faults = Faults::new(&intact);
        for &(id, damage) in damaged {
            match damage {
                Damage::Failed => faults.fail_link(id),
                Damage::SlowedTo(speed) => faults.slow_link(id, speed),
            }
        }
        for link in links.into_iter().flat_map(Value::items) {
            match link.items().collect::<Vec<_>>()[..] {
                [a, b] => {
                    let node = |end: Value<'_>| end.parse_with(|text| nodes.one(text));
                    faults.fail_between(node(a)?, node(b)?, true).map_err(|error| link.error(error))?;
                }
                [_] if link.text().is_ok_and(|text| !nodes.could_be(&text)) => {
                    link.parse_with(|text| faults.add(Fault::Link(text)))?;
                }
                _ => return Err(link.expected("a list of pairs, such as [[0, 1], [4, 5]]")),
            }
        }
        let kinds: [fn(&str) -> Fault<'_>; 4] =
            [|it| Fault::Npu(it), |it| Fault::Node(it), |it| Fault::Switch(it), |it| Fault::Nic(it)];
        for (list, kind) in parts.into_iter().zip(kinds) {
            for part in list.into_iter().flat_map(Value::items) {
                part.parse_with(|text| faults.add(kind(text)))?;
            }
        }
        faults.finish().map_err(|error| culprit.error(error))
    }
}

pub(super) fn add_switches(parts: &mut TopologyBuilder, names: Value<'_>) -> Result<(), InputError> {
    let nodes = u64::from(parts.npus) + (parts.switches.len() + names.items().len()) as u64;
    Topology::check_size(nodes, 0).map_err(|error| names.error(error))?;
    let mut taken: FxHashSet<_> = parts.switches.iter().cloned().collect();
    for value in names.items() {
        let name = value.text()?.into_owned();
        if !can_name_switch(&name) {
            return Err(value.expected("names that cannot pass for NPU numbers, such as [\"leaf0\", \"leaf1\"]"));
        }
        if !taken.insert(name.clone()) {
            return Err(value.error(format!("there is already a switch {name:?}; give each its own name")));
        }
        parts.switch(name);
    }
    Ok(())
}
