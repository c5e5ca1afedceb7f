//! What every table of a topology file needs: the file's defaults, and the reading of links and switches.

use crate::formats::text::toml::{Table, Value};
use crate::formats::text::{InputError, Note, Source};
use crate::model::gpu::{Gpu, Reach};
use crate::model::topology::generate::Wire;
use crate::model::topology::nodes::{Nodes, can_name_switch};
use crate::model::topology::{NodeId, Topology, TopologyBuilder};
use crate::support::units::Bandwidth;
use rustc_hash::FxHashSet;
use std::cell::OnceCell;

pub(super) struct Reader<'a> {
    pub source: &'a Source,
    pub root: Table<'a>,
    pub gpu: Option<Gpu>,
    /// One note is enough, however many bandwidths lack a unit.
    pub bare_bandwidth: OnceCell<Note>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source, root: Table<'a>) -> Result<Self, InputError> {
        Ok(Self { source, gpu: root.read("gpu", Value::parse)?, root, bare_bandwidth: OnceCell::new() })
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

    pub fn bandwidth(&self, value: Value<'_>) -> Result<Bandwidth, InputError> {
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
