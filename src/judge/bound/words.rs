//! Bottlenecks in words.

use crate::model::topology::{Host, HostNames, LinkId, NodeId, Topology};
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// The most ranges, parts or links that are spelled out.
const SHOWN: usize = 4;

/// "the 8 links into NPUs 0-7, 200 GB/s in all", or "into gpu01". It names the side with fewer NPUs.
pub fn cut(topology: &Topology, sends: &[bool], links: &[LinkId]) -> String {
    let side = |sending: bool| -> Vec<_> {
        let nodes = (0..topology.nodes() as u32).map(NodeId);
        nodes.filter(|&node| sends[node.index()] == sending && !topology.is_failed(node)).collect()
    };
    let sides = [("into", side(false)), ("out of", side(true))];
    let size = |nodes: &[NodeId]| (npus(topology, nodes).len(), nodes.len());
    let (way, nodes) = &sides[usize::from(size(&sides[1].1) < size(&sides[0].1))];
    let (npus, switches) = nodes.split_at(size(nodes).0);
    let hosts = topology.host_names();
    // A host's name covers its own switches.
    let named = npus.iter().filter_map(|&npu| hosts.of(npu)).dedup().map(|host| &hosts[host]);
    let is_whole =
        |host: &&Host| host.npus.iter().all(|&npu| topology.is_failed(npu) || npus.binary_search(&npu).is_ok());
    let own: FxHashSet<_> =
        named.filter(|_| hosts.are_used()).filter(is_whole).flat_map(|host| &host.switches).collect();
    let name = match switches.iter().filter(|switch| !own.contains(switch)).collect_vec()[..] {
        [] => name(&hosts, npus),
        [&switch] => format!("{} and {}", name(&hosts, npus), hosts.noun(switch)),
        ref several => format!("{} and {} switches", name(&hosts, npus), several.len()),
    };
    if links.is_empty() {
        return format!("no link leads {way} {name}");
    }
    format!("{} {way} {name}, {}", count(links), speed(topology, links))
}

/// "the 2 links into NPU 0, 100 GB/s in all".
pub fn ports(topology: &Topology, npu: NodeId, inward: bool, links: &[LinkId]) -> String {
    let (way, npu) = (if inward { "into" } else { "out of" }, topology.host_names().noun(npu));
    format!("{} {way} {npu}, {}", count(links), speed(topology, links))
}

/// "from NPU 0 to NPU 5".
pub fn way(topology: &Topology, from: NodeId, to: NodeId) -> String {
    let hosts = topology.host_names();
    format!("from {} to {}", hosts.noun(from), hosts.noun(to))
}

/// "the 32 links into 4 parts (NPUs 0-7; NPUs 8-15; ...), 800 GB/s in all".
pub fn partition(topology: &Topology, mut parts: Vec<Vec<NodeId>>, inward: bool, links: &[LinkId]) -> String {
    parts.iter_mut().for_each(|part| part.retain(|&node| topology.is_npu(node) && !topology.is_failed(node)));
    parts.retain(|part| !part.is_empty());
    parts.sort_unstable();
    let hosts = topology.host_names();
    let is_a_host = |part: &[NodeId]| {
        hosts.place(part[0]).is_some_and(|(host, _)| host.npus.iter().filter(|&&npu| !topology.is_failed(npu)).eq(part))
    };
    let whom = if parts.iter().all(|part| part.len() == 1) {
        format!("the {} NPUs", parts.len())
    } else if parts.iter().all(|part| is_a_host(part)) {
        format!("each of {}", name(&hosts, &parts.concat()))
    } else {
        format!("{} parts ({})", parts.len(), list(parts.iter().map(|part| name(&hosts, part)), "; "))
    };
    format!("{} {} {whom}, {}", count(links), if inward { "into" } else { "out of" }, speed(topology, links))
}

/// "the load on the 12 links 0->1, 1->0, ... under any routing, 600 GB/s in all".
pub fn priced(topology: &Topology, links: &[LinkId]) -> String {
    let which = if links.len() == topology.working_links().len() {
        format!("all {} links", links.len())
    } else {
        format!("{} {}", count(links), labels(topology, links))
    };
    format!("the load of any routing on {which}, {}", speed(topology, links))
}

/// "the link 2->s0, which the data of ranks that cannot meet crosses apart, 50 GB/s".
pub fn apart(topology: &Topology, links: &[LinkId]) -> String {
    let which = labels(topology, links);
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

fn labels(topology: &Topology, links: &[LinkId]) -> String {
    let hosts = topology.host_names();
    list(links.iter().map(|&id| hosts.link_label(id)), ", ")
}

fn name(hosts: &HostNames<'_>, npus: &[NodeId]) -> String {
    let runs = hosts.runs(npus.iter().copied());
    let ranges = runs[..runs.len().min(SHOWN)].join(",");
    match npus.len() {
        count if runs.len() > SHOWN => format!("the {count} NPUs {ranges},..."),
        0 => "no NPU".to_owned(),
        _ if hosts.are_used() => ranges,
        1 => format!("NPU {ranges}"),
        _ => format!("NPUs {ranges}"),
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
