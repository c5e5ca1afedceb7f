//! Which nodes make up each server, and where its network ports are. Files do not say, so the fabric must.

use super::{Direction, LinkId, NodeId, Topology};
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// How the names of switches between servers begin.
const NETWORK: [&str; 7] = ["net", "rail", "leaf", "spine", "core", "plane", "dcn"];

/// The most speeds at which a fabric is tried for falling apart.
const MOST_SPEEDS: usize = 64;

pub struct Servers {
    /// Each node's server. A switch of the network has none.
    of: Vec<Option<u32>>,
    /// Whether a link straight to an NPU of another server is a network port. Between TPU hosts it is not.
    has_direct_ports: bool,
}

/// A network port: a link out of its server and the link back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub out: LinkId,
    pub back: Option<LinkId>,
}

impl Servers {
    /// Servers that hold these NPUs and no switch, and whose ports all lead to switches.
    pub fn listed(topology: &Topology, servers: impl IntoIterator<Item = Vec<NodeId>>) -> Self {
        let mut of = vec![None; topology.nodes()];
        for (server, npus) in (0..).zip(servers) {
            npus.iter().for_each(|npu| of[npu.index()] = Some(server));
        }
        Self { of, has_direct_ports: false }
    }

    /// Finds them by the switches' names, or else by the links' speeds. They are numbered in the order of their NPUs.
    pub fn find(topology: &Topology) -> Option<Self> {
        Self::by_prefix(topology).or_else(|| Self::without_network(topology)).or_else(|| Self::by_speed(topology))
    }

    /// A cluster calls the switches of its servers `node0.nv` and so on.
    fn by_prefix(topology: &Topology) -> Option<Self> {
        let number = |name: &String| name.strip_prefix("node")?.split_once('.')?.0.parse::<u32>().ok();
        let switches: Vec<_> = topology.switches().iter().map(number).collect();
        let count = switches.iter().flatten().max()?.checked_add(1).filter(|&it| topology.npus().is_multiple_of(it))?;
        let npus = (0..topology.npus()).map(|npu| Some(npu / (topology.npus() / count)));
        Some(Self { of: npus.chain(switches).collect(), has_direct_ports: true })
    }

    /// Servers that have no switch of their own.
    fn without_network(topology: &Topology) -> Option<Self> {
        let is_network = |name: &String| NETWORK.iter().any(|start| name.to_lowercase().starts_with(start));
        let is_direct = |id| topology.is_npu(topology.link(id).from) && topology.is_npu(topology.link(id).to);
        let applies = !topology.switches().is_empty() && topology.switches().iter().all(is_network);
        applies.then(|| Self::joined_by(topology, is_direct)).flatten()
    }

    /// What stays together without the slowest links at NPUs, and without as few of the next slowest as part them.
    fn by_speed(topology: &Topology) -> Option<Self> {
        let speed = |id| (topology.link(id).bandwidth.bytes_per_second().to_bits(), Reverse(topology.link(id).latency));
        let at_npus = topology.healthy_npus().flat_map(|npu| topology.outgoing(npu));
        let mut speeds: Vec<_> = at_npus.map(|&id| speed(id)).collect();
        speeds.sort_unstable();
        speeds.dedup();
        let mut limits = speeds.into_iter().skip(1).take(MOST_SPEEDS);
        let servers = limits.find_map(|least| Self::joined_by(topology, |id| speed(id) >= least))?;
        // The rows of a mesh are no servers, however fast they are.
        let first = servers.npus(topology, 0);
        let is_near = |npu| topology.neighbours(first[0], Direction::Forward).any(|next| next == npu);
        (!topology.switches().is_empty() || first.len() > 2 && first[1..].iter().copied().all(is_near))
            .then_some(servers)
    }

    /// The pieces that the `inner` links hold together, if there are several.
    fn joined_by(topology: &Topology, inner: impl Fn(LinkId) -> bool) -> Option<Self> {
        let mut sets = UnionFind::new(topology.nodes());
        for link in topology.working_links().iter().filter(|&&id| inner(id)).map(|&id| topology.link(id)) {
            sets.union(link.from.0, link.to.0);
        }
        let (piece, npus) = (sets.into_labeling(), topology.npus());
        let mut firsts = FxHashMap::default();
        let first_of = |npu| *firsts.entry(piece[npu as usize]).or_insert(npu);
        let first: Vec<_> = (0..npus).map(first_of).collect();
        if FxHashSet::from_iter(topology.healthy_npus().map(|npu| first[npu.index()])).len() < 2 {
            return None;
        }
        // Where the pieces fit into equal runs of NPUs, one that has lost its links stays in its run.
        let size = (0..).zip(&first).map(|(npu, first)| npu - first + 1).max()?;
        let has_runs =
            size < npus && npus % size == 0 && (0..).zip(&first).all(|(npu, first)| npu / size == first / size);
        let starts: Vec<_> = (0..npus).filter(|&npu| first[npu as usize] == npu).collect();
        let number =
            |&first: &u32| if has_runs { first / size } else { starts.partition_point(|&it| it < first) as u32 };
        Some(Self { of: piece.iter().map(|piece| firsts.get(piece).map(number)).collect(), has_direct_ports: true })
    }

    pub fn count(&self) -> u32 {
        self.of.iter().flatten().max().map_or(0, |last| last + 1)
    }

    pub fn of(&self, node: NodeId) -> Option<u32> {
        self.of[node.index()]
    }

    /// A server's NPUs and then its switches.
    pub fn nodes(&self, server: u32) -> impl Iterator<Item = NodeId> {
        (0..self.of.len() as u32).map(NodeId).filter(move |&node| self.of(node) == Some(server))
    }

    pub fn npus(&self, topology: &Topology, server: u32) -> Vec<NodeId> {
        self.nodes(server).take_while(|&node| topology.is_npu(node)).collect()
    }

    /// The ports of a server's NPUs, for each in turn. NPUs that have the same nearest ports share them out in order.
    pub fn ports(&self, topology: &Topology, server: u32) -> Vec<(NodeId, Vec<Port>)> {
        let (all, npus) = (self.all_ports(topology, server), self.npus(topology, server));
        let nearest: Vec<_> = npus.iter().map(|&npu| self.nearest(topology, npu, &all)).collect();
        let share = |(index, ports): (usize, &Vec<Port>)| {
            let sharers = |among: &[Vec<Port>]| among.iter().filter(|&others| others == ports).count();
            let (before, count) = (sharers(&nearest[..index]), sharers(&nearest));
            let (start, end) = (before * ports.len() / count, (before + 1) * ports.len() / count);
            (npus[index], ports[start..].iter().copied().take((end - start).max(1)).collect())
        };
        nearest.iter().enumerate().map(share).collect()
    }

    /// Behind PCIe a port's two links may end at different switches, so they pair up by their far end and their order.
    fn all_ports(&self, topology: &Topology, server: u32) -> Vec<Port> {
        let crosses = |id: &LinkId| {
            let (from, to) = (topology.link(*id).from, topology.link(*id).to);
            self.of(from) != self.of(to) && (self.has_direct_ports || !topology.is_npu(from.max(to)))
        };
        let [outs, mut backs] = [Topology::outgoing, Topology::incoming].map(|at| {
            let mut links: Vec<_> =
                self.nodes(server).flat_map(|node| at(topology, node)).copied().filter(crosses).collect();
            links.sort_unstable();
            links
        });
        let port = |out: LinkId| {
            let (from, to) = (topology.link(out).from, topology.link(out).to);
            let fitting = (0..backs.len()).filter(|&back| topology.link(backs[back]).from == to);
            let back = fitting.min_by_key(|&back| topology.link(backs[back]).to != from);
            Port { out, back: back.map(|back| backs.remove(back)) }
        };
        outs.into_iter().map(port).collect()
    }

    /// Those of `ports` that `npu` reaches through the fewest switches of its server.
    fn nearest(&self, topology: &Topology, npu: NodeId, ports: &[Port]) -> Vec<Port> {
        let (mut layer, mut seen) = (vec![npu], FxHashSet::default());
        loop {
            let here: Vec<_> =
                ports.iter().copied().filter(|port| layer.contains(&topology.link(port.out).from)).collect();
            if layer.is_empty() || !here.is_empty() {
                return here;
            }
            let next = layer.iter().flat_map(|&node| topology.neighbours(node, Direction::Forward));
            layer = next
                .filter(|&node| !topology.is_npu(node) && self.of(node) == self.of(npu) && seen.insert(node))
                .collect();
        }
    }
}
