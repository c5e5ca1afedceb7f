//! What a library sees of a fabric: nodes, the bandwidth of rings within them, and NICs.

use crate::model::collective::{Collective, Kind};
use crate::model::topology::{NodeId, Servers, Topology, TopologyBuilder};
use crate::support::units::{Bytes, Picos};
use crate::synth::engines::textbook::Algorithm;
use crate::synth::{self, Budget, Found, Options};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// Rings are searched for among at most so many ranks. More are taken to fill their links.
const MOST_SEARCHED: u32 = 128;

/// Bandwidths are nominal, in bytes per second, and those of the worst node.
#[derive(Clone, Debug, PartialEq)]
pub struct FabricView {
    pub ranks: usize,
    /// The servers or NVLink domains that hold ranks, and the most ranks in one.
    pub nodes: usize,
    pub per_node: usize,
    pub inner: Inner,
    /// The NICs that a node's ranks use, and their bandwidth in all. Infinite on one node.
    pub nics: usize,
    pub outer: f64,
    /// Of a transfer within a node, and of one between nodes.
    pub latencies: [Picos; 2],
    pub startup: Picos,
    /// By link: whether it belongs to the network.
    pub is_network: Vec<bool>,
}

/// Within a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Inner {
    /// Of all the rings that fit, and of one rank's links.
    pub ring: f64,
    pub ports: f64,
    /// How many rings those are, on direct links.
    pub rings: Option<u32>,
    /// Whether the ranks share a reducing switch.
    pub reduces: bool,
}

impl Inner {
    const ALONE: Self = Self { ring: f64::INFINITY, ports: f64::INFINITY, rings: None, reduces: true };
}

/// One node's ranks and switches as a fabric of their own, and its NICs.
#[derive(Clone, Default)]
struct Node {
    parts: TopologyBuilder,
    npus: usize,
    /// The count and the bandwidth of the links out, and of those in.
    ports: [(usize, f64); 2],
}

impl FabricView {
    pub fn of(topology: &Topology, ranks: &[NodeId]) -> Self {
        let has_network =
            |servers: &&Servers| (0..topology.nodes() as u32).any(|node| servers.of(NodeId(node)).is_none());
        let servers = topology.servers().filter(has_network);
        let node_of = |id: NodeId| servers.as_ref().map_or(Some(0), |servers| servers.of(id)).map(|node| node as usize);
        let (mut nodes, mut own) =
            (vec![Node::default(); servers.map_or(1, Servers::count) as usize], vec![None; topology.nodes()]);
        (0..topology.npus()).filter_map(|npu| node_of(NodeId(npu))).for_each(|node| nodes[node].npus += 1);
        for &rank in ranks {
            let parts = &mut nodes[node_of(rank).unwrap_or(0)].parts;
            own[rank.index()] = Some(NodeId(parts.npus));
            parts.npus += 1;
        }
        for switch in (topology.npus()..topology.nodes() as u32).map(NodeId) {
            let Some(parts) = node_of(switch).map(|node| &mut nodes[node].parts) else { continue };
            own[switch.index()] = Some(parts.switch(""));
            parts.reducing_switches.extend(own[switch.index()].filter(|_| topology.reduces(switch)));
        }
        let (mut latencies, mut is_network) = ([Picos::ZERO; 2], vec![false; topology.links().len()]);
        // Sums and the search for rings must not depend on the order of a file's lines.
        for &id in topology.working_links().iter().sorted_by_key(|&&id| topology.link(id).sort_key()) {
            let link = topology.link(id);
            let [from, to] = [link.from, link.to].map(node_of);
            let (crosses, is_direct) = (from != to || from.is_none(), topology.is_npu(link.from.max(link.to)));
            is_network[id.index()] = crosses;
            let latency = &mut latencies[usize::from(crosses)];
            *latency = (link.latency * if is_direct { 1 } else { 2 }).max(*latency);
            for (way, node) in [from, to].into_iter().enumerate().filter(|_| crosses) {
                let port = node.map(|node| &mut nodes[node].ports[way]);
                port.into_iter().for_each(|port| *port = (port.0 + 1, port.1 + link.bandwidth.bytes_per_second()));
            }
            if let (Some(node), false, Some(a), Some(b)) = (from, crosses, own[link.from.index()], own[link.to.index()])
            {
                nodes[node].parts.link(a, b, link.bandwidth, Picos::ZERO);
            }
        }
        nodes.retain(|node| node.parts.npus > 0);

        let (nics, outer) = match nodes.len() {
            1 => (0, f64::INFINITY),
            _ => nodes.iter().flat_map(Node::usable_ports).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default(),
        };
        let (mut inner, mut seen) = (Inner::ALONE, FxHashMap::default());
        for Node { parts, .. } in nodes.iter().filter(|node| node.parts.npus > 1) {
            let links: Vec<_> =
                parts.links.iter().map(|it| (it.from, it.to, it.bandwidth.bytes_per_second().to_bits())).collect();
            let own =
                *seen.entry((parts.npus, links, parts.reducing_switches.clone())).or_insert_with(|| within(parts));
            // Ranks that their own links do not join meet through the NICs.
            let through_nics = outer / f64::from(parts.npus);
            let own = own.unwrap_or(Inner { ring: through_nics, ports: through_nics, rings: None, reduces: false });
            let worst = if own.ring < inner.ring { own } else { inner };
            inner = Inner { ports: own.ports.min(inner.ports), reduces: own.reduces && inner.reduces, ..worst };
        }
        let per_node = nodes.iter().map(|node| node.parts.npus as usize).max().unwrap_or(1);
        let startup = topology.startup();
        Self { ranks: ranks.len(), nodes: nodes.len(), per_node, inner, nics, outer, latencies, startup, is_network }
    }
}

impl Node {
    /// A rank uses only the NICs near it, so some of a server's ranks get their share of them.
    fn usable_ports(&self) -> [(usize, f64); 2] {
        self.ports.map(|(count, speed)| {
            let used = (count * self.parts.npus as usize).div_ceil(self.npus).min(count);
            (used, speed * used as f64 / count.max(1) as f64)
        })
    }
}

/// `None` if the links do not join the ranks.
fn within(parts: &TopologyBuilder) -> Option<Inner> {
    let fabric = parts.clone().build().ok()?;
    let (ranks, speed) = (parts.npus as usize, |&id| fabric.link(id).bandwidth.bytes_per_second());
    let least = |counts: &dyn Fn(NodeId) -> bool| {
        let ways = |npu| [fabric.outgoing(npu), fabric.incoming(npu)];
        let far = |id: &&_| counts(fabric.link(**id).from.max(fabric.link(**id).to));
        fabric
            .healthy_npus()
            .flat_map(ways)
            .map(|links| links.iter().filter(far).map(speed).sum())
            .fold(f64::INFINITY, f64::min)
    };
    let mut senders = vec![0; fabric.nodes()];
    for npu in fabric.healthy_npus() {
        let mut next: Vec<_> = fabric.outgoing(npu).iter().map(|&id| fabric.link(id).to).collect();
        next.sort_unstable();
        next.dedup();
        next.into_iter().for_each(|node| senders[node.index()] += 1);
    }
    let (ports, switched) = (least(&|_| true), least(&|node| !fabric.is_npu(node) && senders[node.index()] == ranks));
    if switched > 0.0 && switched >= least(&|node| fabric.is_npu(node)) {
        let reduces = fabric.reducing_switches().iter().any(|switch| senders[switch.index()] == ranks);
        return Some(Inner { ring: switched, ports: switched, rings: None, reduces });
    }
    let unit = fabric.working_links().iter().map(speed).fold(f64::INFINITY, f64::min);
    let is_even_mesh = senders[..ranks].iter().all(|&count| count == ranks - 1)
        && fabric.working_links().iter().all(|id| speed(id) == unit);
    let ring =
        if is_even_mesh || parts.npus > MOST_SEARCHED { ports } else { ring_bandwidth(&fabric.with_reducing(&[]))? };
    let is_direct = fabric.links().iter().all(|link| fabric.is_npu(link.from.max(link.to)));
    let rings = Some((ring / unit).round() as u32).filter(|&rings| is_direct && rings > 0);
    (ring > 0.0).then_some(Inner { ring, ports, rings, reduces: false })
}

fn ring_bandwidth(fabric: &Topology) -> Option<f64> {
    let options = Options { algorithm: Some(Algorithm::Ring), ..Options::default() };
    let gathering = Collective::new(Kind::AllGather, Bytes(1 << 30));
    let found = synth::search(fabric, &gathering, &options, Budget::for_comparison(), &|_| {});
    Some(found.and_then(Found::into_solution).ok()??.report.busbw)
}
