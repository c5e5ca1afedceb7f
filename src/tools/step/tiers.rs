//! The tier of the fabric that an axis lands on: the lowest at which each of its groups is joined.

use crate::model::topology::{Direction, Hops, Link, NodeId, Servers, Topology};
use crate::support::names::joined;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;

/// The links of a fabric from the servers up, each tier with its name.
pub struct Tiers<'a> {
    topology: &'a Topology,
    /// The name, and the piece of each node once this tier and those below are there.
    tiers: Vec<(String, Vec<u32>)>,
}

const DIRECT: &str = "direct links";

impl<'a> Tiers<'a> {
    pub fn of(topology: &'a Topology) -> Self {
        let servers = Servers::find(topology);
        let server = |node: NodeId| servers.as_ref().and_then(|servers| servers.of(node));
        let nodes = (0..topology.nodes() as u32).map(NodeId);
        let low = nodes.filter(|&node| topology.is_npu(node) || server(node).is_some());
        let heights = Hops::from(topology, low.collect(), Direction::Either).counts;
        let place = |link: &Link| {
            let top = std::cmp::max_by_key(link.from, link.to, |node| heights[node.index()]);
            match (server(link.from), server(link.to)) {
                (Some(from), Some(to)) if from == to => (0, "server".to_owned()),
                _ if heights[top.index()] == 0 => (1, DIRECT.to_owned()),
                _ => (heights[top.index()].saturating_add(1), family(&topology.label(top))),
            }
        };
        let links = topology.working_links().iter().map(|&id| topology.link(id));
        let links: Vec<_> = links.map(|link| (place(link), link)).sorted_by_key(|((height, _), _)| *height).collect();
        let mut pieces = UnionFind::new(topology.nodes());
        let tiers = links.chunk_by(|a, b| a.0.0 == b.0.0).map(|tier| {
            tier.iter().for_each(|(_, link)| _ = pieces.union(link.from.0, link.to.0));
            (joined(tier.iter().map(|((_, name), _)| name).unique().take(3), ", "), pieces.clone().into_labeling())
        });
        Self { topology, tiers: tiers.collect() }
    }

    /// Such as "server", "spine" or "direct links, 4 hops apart".
    pub fn of_groups(&self, groups: &[Vec<NodeId>]) -> String {
        let joins = |pieces: &[u32]| groups.iter().all(|ranks| ranks.iter().map(|npu| pieces[npu.index()]).all_equal());
        match (&groups[0][..], self.tiers.iter().find(|(_, pieces)| joins(pieces))) {
            (&[first, second, ..], Some((name, _))) if name == DIRECT => {
                match Hops::from(self.topology, vec![first], Direction::Forward).counts[second.index()] {
                    1 | Hops::UNREACHED => name.clone(),
                    hops => format!("{name}, {hops} hops apart"),
                }
            }
            ([_, _, ..], Some((name, _))) => name.clone(),
            _ => "none".to_owned(),
        }
    }
}

/// `leaf` of `plane0.leaf12`.
fn family(switch: &str) -> String {
    let own =
        switch.rsplit('.').next().unwrap_or(switch).trim_end_matches(|c: char| c.is_ascii_digit() || "-_".contains(c));
    if own.is_empty() { "switch" } else { own }.to_owned()
}
