//! The tier of the fabric that an axis lands on: the lowest at which each of its groups is joined.

use crate::model::topology::{Direction, Hops, Level, NodeId, Tier, Topology};
use crate::support::names::joined;
use itertools::Itertools;

/// Such as "server", "spine" or "direct links, 4 hops apart".
pub fn name(topology: &Topology, groups: &[Vec<NodeId>]) -> String {
    let (tiers, server) = (&topology.hierarchy().tiers, |node| topology.servers().and_then(|servers| servers.of(node)));
    let joins = |tier: &Tier| groups.iter().all(|ranks| ranks.iter().map(|npu| tier.domains[npu.index()]).all_equal());
    let (&[first, second, ..], Some(position)) = (&groups[0][..], tiers.iter().position(joins)) else {
        return "none".to_owned();
    };
    if server(first).is_some() && groups.iter().all(|ranks| ranks.iter().map(|&npu| server(npu)).all_equal()) {
        return "server".to_owned();
    }
    if tiers[position].level <= Level::Direct {
        return match Hops::from(topology, vec![first], Direction::Forward).counts[second.index()] {
            1 | Hops::UNREACHED => "direct links".to_owned(),
            hops => format!("direct links, {hops} hops apart"),
        };
    }
    let switches = tiers[position].switches.iter().filter(|&&switch| server(switch).is_none());
    Some(joined(switches.map(|&switch| family(&topology.label(switch))).unique().take(3), ", "))
        .filter(|names| !names.is_empty())
        .unwrap_or_else(|| "direct links".to_owned())
}

/// `leaf` of `plane0.leaf12`.
fn family(switch: &str) -> String {
    let own =
        switch.rsplit('.').next().unwrap_or(switch).trim_end_matches(|c: char| c.is_ascii_digit() || "-_".contains(c));
    if own.is_empty() { "switch" } else { own }.to_owned()
}
