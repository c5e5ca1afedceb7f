//! A fabric as a topology file and as a Graphviz graph.

use super::{Machine, UsualNetwork};
use crate::model::library::{Constants, SPECS};
use crate::model::topology::{Link, NodeId, Topology};
use crate::support::units::Picos;
use std::io::{self, Write};

/// The links in order, each with whether the next one is its reverse and is folded into it.
fn cables(topology: &Topology) -> impl Iterator<Item = (Link, bool)> {
    let mut links = topology.links().iter().copied().peekable();
    std::iter::from_fn(move || {
        let link = links.next()?;
        Some((link, links.next_if_eq(&Link { from: link.to, to: link.from, ..link }).is_some()))
    })
}

/// Writes the graph form of the topology file. It reads back as the same fabric, link ids included.
pub fn write_toml(topology: &Topology, out: &mut impl Write) -> io::Result<()> {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    if !topology.name().is_empty() {
        writeln!(out, "name = {}", quoted(topology.name()))?;
    }
    writeln!(out, "npus = {}", topology.npus())?;
    let switches: Vec<_> = topology.switches().iter().map(|name| quoted(name)).collect();
    let failed: Vec<_> = topology.failed_npus().iter().map(NodeId::to_string).collect();
    let reducing: Vec<_> = topology.reducing_switches().iter().map(|&it| quoted(&topology.label(it))).collect();
    for (key, list) in [("switches", &switches), ("reducing_switches", &reducing), ("failed_npus", &failed)] {
        if !list.is_empty() {
            writeln!(out, "{key} = [{}]", list.join(", "))?;
        }
    }
    writeln!(out, "link_model = \"{}\"", topology.link_model().name())?;
    if topology.startup() > Picos::ZERO {
        writeln!(out, "startup = \"{}\"", topology.startup().exact())?;
    }
    let Some(usual) = topology.link_classes().first().copied() else { return Ok(()) };
    writeln!(out, "bandwidth = \"{}\"\nlatency = \"{}\"\nlink = [", usual.bandwidth.exact(), usual.latency.exact())?;
    let cables: Vec<_> = cables(topology).collect();
    let mut rest = &cables[..];
    while let Some(&(link, duplex)) = rest.first() {
        let (run, pairwise) = longest_run(rest);
        let side = |end: fn(&Link) -> NodeId| {
            let mut nodes: Vec<_> = run.iter().map(|(link, _)| end(link)).collect();
            if run.len() > 1 && !pairwise && end(&run[0].0) == end(&run[1].0) {
                nodes.truncate(1);
            }
            node_list(&nodes, topology.npus(), &switches)
        };
        rest = &rest[run.len()..];
        write!(out, "  {{ from = {}, to = {}", side(|link| link.from), side(|link| link.to))?;
        if pairwise {
            write!(out, ", pairwise = true")?;
        }
        if link.bandwidth != usual.bandwidth {
            write!(out, ", bandwidth = \"{}\"", link.bandwidth.exact())?;
        }
        if link.latency != usual.latency {
            write!(out, ", latency = \"{}\"", link.latency.exact())?;
        }
        writeln!(out, "{} }},", if duplex { "" } else { ", duplex = false" })?;
    }
    writeln!(out, "]")
}

/// As [`write_toml`], with the machine's GPU, its network's defaults and the constants that are not its generation's.
pub fn write_machine(server: &Topology, machine: &Machine, out: &mut impl Write) -> io::Result<()> {
    machine.gpu.iter().try_for_each(|gpu| writeln!(out, "gpu = \"{}\"", gpu.name))?;
    write_toml(server, out)?;
    let UsualNetwork { nics, nic, latency, tiers } = machine.network;
    if let Some(nic) = nic {
        writeln!(out, "\n[network]\nnic = \"{}\"\nfabric = \"{}\"", nic.exact(), tiers.network.name())?;
        latency.iter().try_for_each(|latency| writeln!(out, "latency = \"{}\"", latency.exact()))?;
        let counts = [
            ("nics", nics),
            ("leaf_nodes", tiers.leaf_nodes),
            ("spines", tiers.spines),
            ("pod_nodes", tiers.pod_nodes),
            ("planes", tiers.planes),
        ];
        let ratios =
            [("oversubscription", tiers.oversubscription), ("core_oversubscription", tiers.core_oversubscription)];
        for (key, number) in counts.map(|(key, count)| (key, count.map(f64::from))).into_iter().chain(ratios) {
            number.iter().try_for_each(|number| writeln!(out, "{key} = {number}"))?;
        }
    }
    let Some(fitted) = machine.library else { return Ok(()) };
    let usual = machine.gpu.and_then(|gpu| gpu.generation).map_or_else(Constants::prior, Constants::of);
    writeln!(out, "\n[library]")?;
    let mut changed = SPECS.iter().zip(fitted.0).zip(usual.0).filter(|((_, value), usual)| value != usual);
    changed.try_for_each(|((spec, value), _)| writeln!(out, "{} = {value}", spec.name))
}

/// The most cables at the start of `cables` that one entry can give in their order, and whether it is pairwise.
fn longest_run(cables: &[(Link, bool)]) -> (&[(Link, bool)], bool) {
    let run = |follows: fn(&Link, &Link) -> bool| {
        let alike = |(a, b): (&(Link, bool), &(Link, bool))| {
            (a.0.bandwidth, a.0.latency, a.1) == (b.0.bandwidth, b.0.latency, b.1) && follows(&a.0, &b.0)
        };
        1 + cables.iter().zip(&cables[1..]).take_while(|&pair| alike(pair)).count()
    };
    let fan = run(|a, b| a.to == b.to && a.from != b.from).max(run(|a, b| a.from == b.from && a.to != b.to));
    let pairs = run(|a, b| (a.from.0 + 1, a.to.0 + 1) == (b.from.0, b.to.0));
    (&cables[..fan.max(pairs)], pairs > fan)
}

/// One node, a range, or a list of both. `switches` are quoted.
fn node_list(nodes: &[NodeId], npus: u32, switches: &[String]) -> String {
    let item = |run: &[NodeId]| match (run, run[0].0.checked_sub(npus)) {
        (_, Some(switch)) => switches[switch as usize].clone(),
        ([first, .., last], _) => format!("\"{first}-{last}\""),
        _ => run[0].to_string(),
    };
    let items: Vec<_> = nodes.chunk_by(|a, b| a.0 + 1 == b.0 && b.0 < npus).map(item).collect();
    if items.len() == 1 { items.concat() } else { format!("[{}]", items.join(", ")) }
}

/// Writes a DOT graph: NPUs are circles, switches boxes (doubled if they reduce), and a duplex link is one edge with two heads.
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
    for (Link { from, to, bandwidth, latency }, duplex) in cables(topology) {
        let heads = if duplex { ", dir=both" } else { "" };
        writeln!(out, "  {from} -> {to} [label=\"{bandwidth}\\n{latency}\"{heads}];")?;
    }
    writeln!(out, "}}")
}

/// Graphviz expands backslash escapes and HTML entities even within quotes.
fn dot_string(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", text.replace(char::is_control, " "))
}
