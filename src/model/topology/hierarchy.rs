//! How a fabric is built up: its servers, and the tiers of links that join ever more NPUs. Each is found once.
//!
//! ```text
//!   tier 3   spines          joins everything
//!   tier 2   leaves          joins the servers of a leaf
//!   tier 1   NVSwitches      joins the GPUs of a server
//! ```

use super::hosts::speed;
use super::{Direction, Hops, Link, LinkId, NodeId, Servers, Topology};
use itertools::Itertools;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

/// Switches that are higher still count as this high, and direct links of further speeds as of the last.
const MOST_HEIGHT: u32 = 8;
const MOST_SPEEDS: usize = 3;

/// What a topology remembers.
#[derive(Clone, Debug, Default)]
pub(super) struct Found {
    servers: OnceLock<Option<Arc<Servers>>>,
    hierarchy: OnceLock<Arc<Hierarchy>>,
}

/// Of the links that work.
#[derive(Debug)]
pub struct Hierarchy {
    /// From the fastest links within a server up. There is one at least.
    pub tiers: Vec<Tier>,
    /// By the height of a switch above the NPUs, from 1 up. There is one at least.
    pub planes: Vec<Planes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// Within a server, and not on the way to the network.
    Server,
    /// From an NPU to an NPU of another server, or of none.
    Direct,
    /// At switches of this height.
    Switches(u32),
}

#[derive(Debug)]
pub struct Tier {
    pub level: Level,
    /// The switches that it adds.
    pub switches: Vec<NodeId>,
    /// By node: the first of the nodes that it reaches and is reached from, in this tier and the ones below.
    pub domains: Vec<u32>,
}

/// A plane is a set of switches that links join without any NPU, such as one NVSwitch, a pod or a whole network.
#[derive(Debug)]
pub struct Planes {
    /// By switch: its plane, among the switches up to this height.
    pub of: Vec<u32>,
    /// By plane: its bytes per second to higher switches.
    pub uplinks: Vec<f64>,
}

impl Topology {
    /// `None` if the fabric has no hosts.
    pub(crate) fn servers(&self) -> Option<&Servers> {
        match self.intact() {
            Some(intact) => intact.servers(),
            None => self.found.servers.get_or_init(|| Servers::find(self).map(Arc::new)).as_deref(),
        }
    }

    pub(crate) fn hierarchy(&self) -> &Hierarchy {
        self.found.hierarchy.get_or_init(|| {
            let heights = Hops::from(self, (0..self.npus()).map(NodeId).collect(), Direction::Either).counts;
            let heights: Vec<_> =
                heights.iter().map(|&it| if it == Hops::UNREACHED { 1 } else { it.min(MOST_HEIGHT) }).collect();
            let planes = planes(self, &heights);
            Arc::new(Hierarchy { tiers: tiers(self, &heights, &planes[planes.len() - 1]), planes })
        })
    }
}

impl Hierarchy {
    /// By node: a number that those share which reach each other without the network's switches.
    pub fn islands(&self) -> &[u32] {
        &self.tiers[self.tiers.partition_point(|tier| tier.level <= Level::Direct) - 1].domains
    }
}

fn planes(topology: &Topology, heights: &[u32]) -> Vec<Planes> {
    let links = topology.working_links().iter().map(|&id| topology.link(id));
    let trunks = links.filter(|link| !topology.is_npu(link.from.min(link.to)));
    let (mut joined, top) = (UnionFind::new(topology.nodes()), heights.iter().copied().fold(1, u32::max));
    let up_to = |height: u32| {
        let (inner, rising): (Vec<&Link>, _) = (trunks.clone().filter(|link| heights[link.from.index()] <= height))
            .partition(|link| heights[link.to.index()] <= height);
        inner.iter().for_each(|link| _ = joined.union(link.from.0, link.to.0));
        let (of, mut uplinks) = (joined.clone().into_labeling(), vec![0.0; topology.nodes()]);
        rising.iter().for_each(|link| uplinks[of[link.from.index()] as usize] += link.bandwidth.bytes_per_second());
        Planes { of, uplinks }
    };
    (1..=top).map(up_to).collect()
}

/// `planes` are the whole ones.
fn tiers(topology: &Topology, heights: &[u32], planes: &Planes) -> Vec<Tier> {
    let server = |node: NodeId| topology.servers().and_then(|servers| servers.of(node));
    let mut is_network = vec![false; topology.nodes()];
    for switch in (topology.npus()..topology.nodes() as u32).map(NodeId) {
        let plane = planes.of[switch.index()];
        is_network[plane as usize] |= server(switch).is_none() || server(switch) != server(NodeId(plane));
    }
    let direct = topology.links().iter().filter(|link| topology.is_npu(link.from.max(link.to)));
    let fastest = direct.map(speed).unique().map(Reverse).k_smallest(MOST_SPEEDS - 1);
    let speeds: FxHashMap<_, _> = fastest.map(|speed| speed.0).zip(0..).collect();
    let place = |&id: &LinkId| {
        let link @ &Link { from, to, .. } = topology.link(id);
        match from.max(to) {
            npu if topology.is_npu(npu) => {
                let level =
                    if server(from).is_some() && server(from) == server(to) { Level::Server } else { Level::Direct };
                (level, speeds.get(&speed(link)).copied().unwrap_or(MOST_SPEEDS))
            }
            switch if !is_network[planes.of[switch.index()] as usize] => (Level::Server, MOST_SPEEDS),
            _ => (Level::Switches(heights[from.index()].max(heights[to.index()])), 0),
        }
    };
    let mut by_place = topology.working_links().iter().copied().into_group_map_by(place);
    by_place.entry((Level::Server, 0)).or_default();
    let (mut graph, mut is_added) = (DiGraph::<(), ()>::new(), vec![false; topology.nodes()]);
    (0..topology.nodes()).for_each(|_| _ = graph.add_node(()));
    let tier = |((level, _), links): (_, Vec<LinkId>)| {
        let ends = links.iter().map(|&id| [topology.link(id).from, topology.link(id).to]);
        graph.extend_with_edges(ends.clone().map(|[from, to]| (from.0, to.0)));
        let mut domains = vec![0; topology.nodes()];
        for nodes in kosaraju_scc(&graph) {
            let first = nodes.iter().min().map_or(0, |node| node.index() as u32);
            nodes.iter().for_each(|node| domains[node.index()] = first);
        }
        let is_new = |node: &NodeId| !topology.is_npu(*node) && !std::mem::replace(&mut is_added[node.index()], true);
        Tier { level, switches: ends.flatten().filter(is_new).collect(), domains }
    };
    by_place.into_iter().sorted_by_key(|(place, _)| *place).map(tier).collect()
}
