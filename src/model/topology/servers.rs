//! The servers of a cluster as its traffic meets them, and their network ports.
//!
//! A server is what the NPUs' own links join: one host, the trays of a rack, or the hosts of a TPU slice.

use super::hosts::speed;
use super::{Direction, LinkId, NodeId, Topology};
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Debug)]
pub struct Servers {
    /// Each node's server. A switch of the network has none.
    of: Vec<Option<u32>>,
    /// Each server's NPUs and then its switches.
    nodes: Vec<Vec<NodeId>>,
}

/// A network port: a link out of its server and the link back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub out: LinkId,
    pub back: Option<LinkId>,
}

impl Port {
    pub fn links(&self) -> impl Iterator<Item = LinkId> + use<> {
        [self.out].into_iter().chain(self.back)
    }
}

impl Servers {
    /// They are numbered in the order of their NPUs. `None` if the fabric has no hosts.
    pub(super) fn find(topology: &Topology) -> Option<Self> {
        let hosts = topology.hosts();
        let (mut host_of, mut sets) = (vec![None; topology.nodes()], UnionFind::new(hosts.len()));
        for (number, host) in (0u32..).zip(hosts.iter()) {
            for node in host.npus.iter().chain(&host.switches) {
                sets.union(number, *host_of[node.index()].get_or_insert(number));
            }
        }
        // A direct link between hosts is the NPUs' own if the hosts have no other, or have its like inside.
        let ends = topology.links().iter().map(|link| (link, host_of[link.from.index()], host_of[link.to.index()]));
        let ends = ends.filter_map(|(link, from, to)| Some((link, from?, to?)));
        let inner: FxHashSet<_> = ends.clone().filter(|(_, from, to)| from == to).map(|it| speed(it.0)).collect();
        for (link, from, to) in ends.filter(|it| topology.is_npu(it.0.from.max(it.0.to))) {
            if inner.is_empty() || inner.contains(&speed(link)) {
                sets.union(from, to);
            }
        }
        let mut numbers = FxHashMap::default();
        let mut number = |host| {
            let next = numbers.len() as u32;
            *numbers.entry(sets.find_mut(host)).or_insert(next)
        };
        let of: Vec<_> = host_of.into_iter().map(|host| host.map(&mut number)).collect();
        let mut nodes = vec![Vec::new(); numbers.len()];
        (0..).zip(&of).for_each(|(node, server)| server.iter().for_each(|&it| nodes[it as usize].push(NodeId(node))));
        (!hosts.is_empty()).then_some(Self { of, nodes })
    }

    pub fn count(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn of(&self, node: NodeId) -> Option<u32> {
        self.of[node.index()]
    }

    /// A server's NPUs and then its switches.
    pub fn nodes(&self, server: u32) -> impl Iterator<Item = NodeId> {
        self.nodes[server as usize].iter().copied()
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
        let crosses = |&id: &LinkId| self.of(topology.link(id).from) != self.of(topology.link(id).to);
        let [outs, mut backs] = [Topology::outgoing, Topology::incoming].map(|at| {
            let mut links: Vec<_> =
                self.nodes(server).flat_map(|node| at(topology, node)).copied().filter(crosses).collect();
            links.sort_unstable_by_key(|&id| (topology.link(id).from, topology.link(id).to, id));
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
