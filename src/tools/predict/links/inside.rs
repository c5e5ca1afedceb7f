//! The inside of a node, and the ways that the library takes through it.

use super::paths::{Edge, End, Graph, Split};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::{Bandwidth, Picos};
use itertools::Itertools;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;
use std::sync::OnceLock;

/// Kept searches take some bytes for each edge that they visit. Past this count they run anew.
const MOST_KEPT: usize = 1 << 22;

/// Bytes by link, numbered as in a [`Design`].
pub type Loads = FxHashMap<LinkId, f64>;

/// What like nodes have in common, with ids of its own and the speeds that the links report: those before any fault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Design {
    pub npus: u32,
    pub switches: Vec<Switch>,
    /// Those that work, sorted.
    pub links: Vec<Edge>,
    pub nics: Vec<Port>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Switch {
    pub is_pcie: bool,
    pub reduces: bool,
}

/// Where a NIC sits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub sender: NodeId,
    pub receiver: NodeId,
    /// Those whose nearest it is.
    pub npus: Vec<NodeId>,
    /// NICs of one plane reach each other. `None` if it is down.
    pub plane: Option<u32>,
}

impl Design {
    pub fn switch(&self, node: NodeId) -> Option<Switch> {
        node.0.checked_sub(self.npus).map(|index| self.switches[index as usize])
    }

    pub fn is_pcie(&self, link: &Edge) -> bool {
        [link.from, link.to].into_iter().any(|end| self.switch(end).is_some_and(|switch| switch.is_pcie))
    }

    pub fn leaving(&self, node: NodeId) -> &[Edge] {
        &self.links[self.links.partition_point(|it| it.from < node)..self.links.partition_point(|it| it.from <= node)]
    }
}

/// Who may forward for others.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Relays {
    Switches,
    Ranks,
    AllNpus,
}

/// Whether PCIe is allowed, and who relays, as NCCL prefers them. A pair takes the first that joins it, however slow.
const WAYS: [(bool, Relays); 5] = [
    (false, Relays::Switches),
    (false, Relays::Ranks),
    (true, Relays::Switches),
    (true, Relays::Ranks),
    (true, Relays::AllNpus),
];

/// The part of a design that some ranks may use. Its methods take the design's ids.
pub struct Inside {
    /// Sorted. The edges name a node by its position here.
    nodes: Vec<NodeId>,
    roles: Vec<Relays>,
    edges: Vec<(Edge, bool)>,
    graphs: [OnceLock<Graph>; WAYS.len()],
}

impl Inside {
    /// The sorted `ranks` and the switches, and if `has_idle` the other NPUs too.
    pub fn new(design: &Design, ranks: &[NodeId], has_idle: bool) -> Self {
        let mut nodes = if has_idle { (0..design.npus).map(NodeId).collect() } else { ranks.to_vec() };
        nodes.extend((design.npus..).map(NodeId).take(design.switches.len()));
        let role = |node: &NodeId| match ranks.binary_search(node) {
            Ok(_) => Relays::Ranks,
            Err(_) if node.0 < design.npus => Relays::AllNpus,
            Err(_) => Relays::Switches,
        };
        let position = |node| nodes.binary_search(&node).ok().map(|at| NodeId(at as u32));
        let edges = nodes.iter().flat_map(|&node| design.leaving(node)).filter_map(|link| {
            Some((Edge { from: position(link.from)?, to: position(link.to)?, ..*link }, design.is_pcie(link)))
        });
        Self { roles: nodes.iter().map(role).collect(), edges: edges.collect(), nodes, graphs: Default::default() }
    }

    /// Of a rank.
    fn position(&self, node: NodeId) -> NodeId {
        NodeId(self.nodes.partition_point(|&it| it < node) as u32)
    }

    fn graph(&self, way: usize) -> &Graph {
        self.graphs[way].get_or_init(|| {
            let (allows_pcie, relays) = WAYS[way];
            let edges = self.edges.iter().filter(|(_, is_pcie)| allows_pcie || !is_pcie).map(|it| it.0).collect();
            Graph::new(edges, self.roles.iter().map(|&role| role <= relays).collect(), MOST_KEPT)
        })
    }

    /// `ranks` in sets that reach each other, each sorted.
    pub fn islands(&self, ranks: &[NodeId], allows_pcie: bool) -> Vec<Vec<NodeId>> {
        let (mut graph, mut island) = (DiGraph::<(), ()>::new(), vec![0; self.nodes.len()]);
        self.nodes.iter().for_each(|_| _ = graph.add_node(()));
        let edges = self.edges.iter().filter(|(_, is_pcie)| allows_pcie || !is_pcie);
        graph.extend_with_edges(edges.map(|(edge, _)| (edge.from.0, edge.to.0)));
        for (number, nodes) in kosaraju_scc(&graph).iter().enumerate() {
            nodes.iter().for_each(|node| island[node.index()] = number);
        }
        let islands = ranks.iter().copied().into_group_map_by(|&rank| island[self.position(rank).index()]);
        islands.into_values().sorted().collect()
    }

    /// How many searches it takes to reach all `ranks`: one if they hang on the same switches.
    pub fn searches(&self, ranks: &[NodeId]) -> usize {
        let ends = ranks.iter().map(|&rank| (self.position(rank), 1.0)).collect_vec();
        self.graph(if self.edges.iter().all(|it| it.1) { WAYS.len() - 1 } else { 0 }).twins(&ends).len()
    }

    pub fn links(&self) -> usize {
        self.edges.len()
    }

    /// Adds the bytes from each of the sorted `senders` to each other node of `receivers`, and returns the longest
    /// latency. `None` if a pair has no path.
    pub fn spread(&self, senders: &[End], receivers: &[End], loads: &mut Loads) -> Option<Picos> {
        // A NIC may receive at another NPU than it sends from, and that may be no rank.
        let place = |&(node, weight): &End| Some((NodeId(self.nodes.binary_search(&node).ok()? as u32), weight));
        let placed = |ends: &[End]| ends.iter().map(place).collect::<Option<Vec<_>>>();
        self.spread_from(0, &placed(senders)?, &placed(receivers)?, loads)
    }

    pub fn send(&self, from: NodeId, to: NodeId, bytes: f64, loads: &mut Loads) -> Option<Picos> {
        if from == to { Some(Picos::ZERO) } else { self.spread(&[(from, bytes)], &[(to, 1.0)], loads) }
    }

    fn spread_from(&self, way: usize, senders: &[End], receivers: &[End], loads: &mut Loads) -> Option<Picos> {
        let (graph, mut latency) = ((way < WAYS.len()).then(|| self.graph(way))?, Picos::ZERO);
        for twins in graph.twins(receivers) {
            let add = |edge: usize, bytes| *loads.entry(graph.edges[edge].link).or_default() += bytes;
            let spread = graph.spread(senders, &twins, Split::BySpeed, add);
            latency = latency.max(spread.latency);
            if !spread.stranded.is_empty() {
                latency = latency.max(self.spread_from(way + 1, &spread.stranded, &twins, loads)?);
            }
        }
        Some(latency)
    }

    /// Runs `search` on this as a topology, and turns the NPUs of its lists back into the design's.
    pub fn as_topology(
        &self,
        ranks: &[NodeId],
        search: impl FnOnce(&Topology, &[NodeId]) -> Vec<Vec<NodeId>>,
    ) -> Vec<Vec<NodeId>> {
        let npus = self.roles.iter().filter(|&&role| role != Relays::Switches).count();
        let (mut parts, needs_pcie) = (Topology::builder(npus as u32), self.islands(ranks, false).len() > 1);
        parts.switches.resize(self.nodes.len() - npus, String::new());
        for (edge, _) in self.edges.iter().filter(|(_, is_pcie)| needs_pcie || !is_pcie) {
            let speed = Bandwidth::new(edge.bytes_per_second as f64).expect("it was a bandwidth");
            parts.link(edge.from, edge.to, speed, edge.latency);
        }
        let topology = parts.build().expect("it is a part of a topology");
        let mut lists = search(&topology, &ranks.iter().map(|&rank| self.position(rank)).collect_vec());
        lists.iter_mut().flatten().for_each(|npu| *npu = self.nodes[npu.index()]);
        lists
    }
}
