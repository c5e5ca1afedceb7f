//! Bottlenecks in words.

use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::ranges;

/// The most ranges, parts or links that are spelled out.
const SHOWN: usize = 4;

/// "the 8 links into NPUs 0-7, 200 GB/s in all". It names the side with fewer NPUs.
pub fn cut(topology: &Topology, sends: &[bool], links: &[LinkId]) -> String {
    let side = |sending: bool| -> Vec<_> {
        let nodes = (0..topology.nodes() as u32).map(NodeId);
        nodes.filter(|&node| sends[node.index()] == sending && !topology.is_failed(node)).collect()
    };
    let sides = [("into", side(false)), ("out of", side(true))];
    let size = |nodes: &[NodeId]| (npus(topology, nodes).len(), nodes.len());
    let (way, nodes) = &sides[usize::from(size(&sides[1].1) < size(&sides[0].1))];
    let (npus, switches) = nodes.split_at(size(nodes).0);
    let name = match switches {
        [] => name(npus),
        &[switch] => format!("{} and switch {}", name(npus), topology.label(switch)),
        _ => format!("{} and {} switches", name(npus), switches.len()),
    };
    if links.is_empty() {
        return format!("no link leads {way} {name}");
    }
    format!("{} {way} {name}, {}", count(links), speed(topology, links))
}

/// "the 2 links into NPU 0, 100 GB/s in all".
pub fn ports(topology: &Topology, npu: NodeId, inward: bool, links: &[LinkId]) -> String {
    format!("{} {} NPU {npu}, {}", count(links), if inward { "into" } else { "out of" }, speed(topology, links))
}

/// "the 32 links into 4 parts (NPUs 0-7; NPUs 8-15; ...), 800 GB/s in all".
pub fn partition(topology: &Topology, mut parts: Vec<Vec<NodeId>>, inward: bool, links: &[LinkId]) -> String {
    parts.iter_mut().for_each(|part| part.retain(|&node| topology.is_npu(node) && !topology.is_failed(node)));
    parts.retain(|part| !part.is_empty());
    parts.sort_unstable();
    let whom = if parts.iter().all(|part| part.len() == 1) {
        format!("the {} NPUs", parts.len())
    } else {
        format!("{} parts ({})", parts.len(), list(parts.iter().map(|part| name(part)), "; "))
    };
    format!("{} {} {whom}, {}", count(links), if inward { "into" } else { "out of" }, speed(topology, links))
}

/// "the load on the 12 links 0->1, 1->0, ... under any routing, 600 GB/s in all".
pub fn priced(topology: &Topology, links: &[LinkId]) -> String {
    let which = if links.len() == topology.working_links().len() {
        format!("all {} links", links.len())
    } else {
        format!("{} {}", count(links), list(links.iter().map(|&id| topology.link_label(id)), ", "))
    };
    format!("the load of any routing on {which}, {}", speed(topology, links))
}

/// "the link 2->s0, which the data of ranks that cannot meet crosses apart, 50 GB/s".
pub fn apart(topology: &Topology, links: &[LinkId]) -> String {
    let which = list(links.iter().map(|&id| topology.link_label(id)), ", ");
    format!(
        "{} {which}, which the data of ranks that cannot meet crosses apart, {}",
        count(links),
        speed(topology, links)
    )
}

/// The NPUs among nodes in rising order.
fn npus<'a>(topology: &Topology, nodes: &'a [NodeId]) -> &'a [NodeId] {
    &nodes[..nodes.partition_point(|&node| topology.is_npu(node))]
}

fn name(npus: &[NodeId]) -> String {
    let runs = ranges::runs(npus.iter().map(|npu| npu.0));
    let ranges = runs[..runs.len().min(SHOWN)].join(",");
    match npus.len() {
        1 => format!("NPU {ranges}"),
        _ if runs.len() <= SHOWN => format!("NPUs {ranges}"),
        count => format!("the {count} NPUs {ranges},..."),
    }
}

fn list(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().saturating_sub(SHOWN);
    let shown = items.take(SHOWN).collect::<Vec<_>>().join(separator);
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

fn count(links: &[LinkId]) -> String {
    if links.len() == 1 { "the link".into() } else { format!("the {} links", links.len()) }
}

fn speed(topology: &Topology, links: &[LinkId]) -> String {
    let total = links.iter().fold(0.0, |sum, &id| sum + topology.link(id).bandwidth.bytes_per_second());
    let units = [(1e9, "GB/s"), (1e6, "MB/s"), (1e3, "KB/s")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| total >= scale).unwrap_or((1.0, "B/s"));
    let suffix = if links.len() == 1 { "" } else { " in all" };
    format!("{} {unit}{suffix}", (total / scale * 10.0).round() / 10.0)
}
