//! The topology file.

use super::links::{self, DAMAGE_KEYS, Damage};
use super::machine::{CLUSTER_KEYS, DefaultNetwork, Machine, network};
use super::reader::{Reader, add_switches};
use crate::formats::text::toml::{Document, Table, Value};
use crate::formats::text::{InputError, Note, Source};
use crate::model::topology::nodes::Nodes;
use crate::model::topology::{
    ClusterSpec, Fault, Faults, Host, LinkId, LinkModel, NodeId, Topology, TopologyBuilder, TopologyError, reducing,
};
use crate::support::units::Picos;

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
            let nics = entry.get("nics").into_iter().flat_map(Value::items).map(|nic| Ok(nic.text()?.into_owned()));
            let nics = nics.collect::<Result<_, InputError>>()?;
            Ok((Host { name, npus, switches, nics }, entry.get("switches").is_some()))
        };
        let entries = self.root.tables("hosts", &["name", "npus", "switches", "nics"])?;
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
        let DefaultNetwork { nics, latency, tiers, .. } = network(&table)?;
        let cluster = ClusterSpec { nodes: table.require("nodes", "4")?.number(1)?, latency, tiers, hosts: None };
        let (mut parts, notes) = cluster.build(server, nics, nic.parse()?).map_err(|error| table.error(error))?;
        parts.name.clone_from(&server.name);
        Ok((parts, notes.into_iter().map(|note| self.source.note_at(value.span(), note)).collect()))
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
