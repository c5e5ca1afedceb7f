//! The topology file.

use super::generate::Wire;
use super::nodes::Nodes;
use super::{Cluster, Fault, Faults, LinkModel, NodeId, Topology, TopologyBuilder};
use crate::input::toml::{Document, Table, Value};
use crate::input::{InputError, Note, Source, ranges};
use crate::units::{Bandwidth, Picos};
use rustc_hash::FxHashSet;
use std::cell::OnceCell;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "kind", "shape", "dim", "npus", "switches", "link", "bandwidth", "latency", "name", "link_model", "startup",
    "failed_links", "failed_npus", "duplex", "global_links", "spines", "cores", "cluster",
];

/// Reads a topology file in any of its three forms, with notes on what was assumed.
pub fn read(source: &Source) -> Result<(Topology, Vec<Note>), InputError> {
    let document = Document::parse(source)?;
    let reader = Reader { source, root: document.root(KEYS)?, bare_bandwidth: OnceCell::new() };
    let (topology, notes) = reader.topology()?;
    Ok((topology, reader.bare_bandwidth.into_inner().into_iter().chain(notes).collect()))
}

pub(super) struct Reader<'a> {
    source: &'a Source,
    pub root: Table<'a>,
    /// One note is enough, however many bandwidths lack a unit.
    bare_bandwidth: OnceCell<Note>,
}

impl<'a> Reader<'a> {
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
        let nodes = Nodes::new(&parts);
        for entry in root.tables("link", &["from", "to", "bandwidth", "latency", "duplex", "pairwise"])? {
            self.add_links(&mut parts, &nodes, &entry)?;
        }
        let (parts, notes) = root.read("cluster", |value| self.cluster(value, &parts))?.unwrap_or((parts, Vec::new()));
        let nodes = Nodes::new(&parts);
        Ok((self.apply_faults(parts.build().map_err(|error| root.error(error))?, &nodes)?, notes))
    }

    /// With a `[cluster]` table, all of the file but its faults describes one server.
    fn cluster(&self, value: Value<'a>, server: &TopologyBuilder) -> Result<(TopologyBuilder, Vec<Note>), InputError> {
        let table = value.table(&["nodes", "nics", "nic", "latency", "fabric", "oversubscription", "leaf_nodes"])?;
        let nic = table.require("nic", "\"400 Gbps\"")?;
        if Bandwidth::is_bare(&nic.text()?) {
            return Err(nic.expected("a speed with a unit, such as \"400 Gbps\""));
        }
        let cluster = Cluster {
            nodes: table.require("nodes", "4")?.number(1)?,
            nics: table.read("nics", |count| count.number(1))?,
            nic: nic.parse()?,
            latency: table.read("latency", Value::parse)?,
            network: table.read("fabric", Value::parse)?.unwrap_or_default(),
            oversubscription: table.read("oversubscription", |ratio| ratio.parse_with(Cluster::ratio))?,
            leaf_nodes: table.read("leaf_nodes", |count| count.number(1))?,
        };
        let (mut parts, notes) = cluster.build(server).map_err(|error| table.error(error))?;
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
        let bandwidth = self.bandwidth(value("bandwidth", "\"50 GB/s\"")?)?;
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

    fn add_links(&self, parts: &mut TopologyBuilder, nodes: &Nodes, entry: &Table<'a>) -> Result<(), InputError> {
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

    fn apply_faults(&self, intact: Topology, nodes: &Nodes) -> Result<Topology, InputError> {
        let (links, npus) = (self.root.get("failed_links"), self.root.get("failed_npus"));
        let Some(culprit) = npus.or(links) else { return Ok(intact) };
        let mut faults = Faults::new(&intact);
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
        for npu in npus.into_iter().flat_map(Value::items) {
            npu.parse_with(|text| faults.add(Fault::Npu(text)))?;
        }
        faults.finish().map_err(|error| culprit.error(error))
    }
}

fn add_switches(parts: &mut TopologyBuilder, names: Value<'_>) -> Result<(), InputError> {
    let nodes = u64::from(parts.npus) + (parts.switches.len() + names.items().len()) as u64;
    Topology::check_size(nodes, 0).map_err(|error| names.error(error))?;
    let mut taken: FxHashSet<_> = parts.switches.iter().cloned().collect();
    for value in names.items() {
        let name = value.text()?.into_owned();
        if name.trim().is_empty() || !matches!(ranges::parse(&name), Err(ranges::RangeError::Syntax(_))) {
            return Err(value.expected("names that cannot pass for NPU numbers, such as [\"leaf0\", \"leaf1\"]"));
        }
        if !taken.insert(name.clone()) {
            return Err(value.error(format!("there is already a switch {name:?}; give each its own name")));
        }
        parts.switch(name);
    }
    Ok(())
}
