//! A fabric as a topology file and as a Graphviz graph.

use super::links::{self, Cable, Damage, Names, quoted};
use crate::model::topology::{Link, LinkId, NodeId, Topology};
use crate::support::units::Picos;
use itertools::Itertools;
use std::io::{self, Write};

/// Writes the graph form of the topology file. It reads back as the same fabric, link ids and faults included.
pub fn write_toml(topology: &Topology, out: &mut impl Write) -> io::Result<()> {
    let (intact, names) =
        (topology.intact().map_or(topology, |intact| intact), Names::new(topology.npus(), topology.switches()));
    if !topology.name().is_empty() {
        writeln!(out, "name = {}", quoted(topology.name()))?;
    }
    writeln!(out, "npus = {}", topology.npus())?;
    let lists = [
        ("switches", names.switches.clone()),
        ("reducing_switches", names.items(topology.reducing_switches())),
        ("fallback_switches", names.items(topology.fallback_switches())),
        ("failed_npus", topology.failed_npus().iter().map(NodeId::to_string).collect()),
    ];
    for (key, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
        writeln!(out, "{key} = [{}]", list.join(", "))?;
    }
    writeln!(out, "link_model = \"{}\"", topology.link_model().name())?;
    if topology.startup() > Picos::ZERO {
        writeln!(out, "startup = \"{}\"", topology.startup().exact())?;
    }
    write_hosts(intact, &names, out)?;
    let Some(usual) = intact.link_classes().first().copied() else { return Ok(()) };
    writeln!(out, "bandwidth = \"{}\"\nlatency = \"{}\"", usual.bandwidth.exact(), usual.latency.exact())?;
    let damage = |id, link: &Link| match topology.remaining_link(id).map(|id| topology.link(id).bandwidth) {
        None => (!topology.is_failed(link.from) && !topology.is_failed(link.to)).then_some(Damage::Failed),
        Some(speed) => (speed != link.bandwidth).then_some(Damage::SlowedTo(speed)),
    };
    let cables = Cable::fold((0..).map(LinkId).zip(intact.links()).map(|(id, link)| (*link, damage(id, link))));
    links::write(&cables, Some((usual.bandwidth, usual.latency)), &names, out)
}

/// A host lists its switches only if its links would show others.
fn write_hosts(topology: &Topology, names: &Names, out: &mut impl Write) -> io::Result<()> {
    let hosts = topology.hosts();
    if hosts.is_empty() {
        return Ok(());
    }
    writeln!(out, "hosts = [")?;
    for (host, shown) in hosts.iter().zip(topology.own_switches(&hosts)) {
        write!(out, "  {{ name = {}, npus = {}", quoted(&host.name), names.of(&host.npus))?;
        if host.switches != shown {
            write!(out, ", switches = [{}]", names.items(&host.switches).join(", "))?;
        }
        if !host.nics.is_empty() {
            write!(out, ", nics = [{}]", Vec::from_iter(host.nics.iter().map(|nic| quoted(nic))).join(", "))?;
        }
        writeln!(out, " }},")?;
    }
    writeln!(out, "]")
}

/// Writes a DOT graph: NPUs are circles, switches boxes (doubled if they reduce), hosts are frames, and a duplex link is
/// one edge with two heads.
pub fn write_dot(topology: &Topology, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "digraph topology {{\n  label={};", dot_string(topology.name()))?;
    writeln!(out, "  node [shape=circle];\n  edge [fontsize=9];")?;
    for node in (0..topology.nodes() as u32).map(NodeId) {
        match node {
            _ if topology.is_failed(node) => writeln!(out, "  {node} [style=dashed, xlabel=\"failed\"];")?,
            _ if topology.is_npu(node) => writeln!(out, "  {node};")?,
            _ if topology.reduces(node) => {
                writeln!(out, "  {node} [shape=box, peripheries=2, label={}];", dot_string(&topology.label(node)))?;
            }
            _ => writeln!(out, "  {node} [shape=box, label={}];", dot_string(&topology.label(node)))?,
        }
    }
    write_frames(topology, out)?;
    for cable in Cable::fold(topology.links().iter().map(|&link| (link, None))) {
        let Link { from, to, bandwidth, latency } = cable.link;
        let heads = if cable.duplex { ", dir=both" } else { "" };
        writeln!(out, "  {from} -> {to} [label=\"{bandwidth}\\n{latency}\"{heads}];")?;
    }
    writeln!(out, "}}")
}

/// In its host's frame an NPU goes by its place there. A switch that hosts share stays outside.
fn write_frames(topology: &Topology, out: &mut impl Write) -> io::Result<()> {
    let hosts = topology.host_names();
    let sharers = hosts.all().iter().flat_map(|host| &host.switches).counts();
    for (index, host) in hosts.all().iter().enumerate().filter(|_| hosts.are_used()) {
        let npus = host.npus.iter().enumerate().map(|(place, npu)| format!("{npu} [label={place}]"));
        let switches = host.switches.iter().filter(|switch| sharers[switch] == 1).map(NodeId::to_string);
        let (name, nodes) = (dot_string(&host.name), npus.chain(switches).join("; "));
        writeln!(out, "  subgraph cluster_{index} {{ label={name}; {nodes}; }}")?;
    }
    Ok(())
}

/// Graphviz expands backslash escapes and HTML entities even within quotes.
fn dot_string(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", text.replace(char::is_control, " "))
}
