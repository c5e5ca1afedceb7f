//! A fabric that charges a schedule what the library pays.

use super::algorithm::Algorithm;
use super::lines::Line;
use super::links::{Fabric, Tier};
use crate::model::topology::{LinkId, LinkModel, Topology};
use crate::support::units::{Bandwidth, Picos};

/// `fabric` with the start-up, the link efficiencies and the cost for each message of `line`.
///
/// A ring or a tree streams its bytes and pays each hop once, so there a message does not hold a link for its latency.
/// Sends pay for each peer in turn, so there it does.
pub fn charged(fabric: &Fabric<'_>, line: &Line) -> Topology {
    let (topology, is_sends) = (fabric.topology, line.algorithm == Algorithm::SendRecv);
    let mut parts = topology.to_builder();
    parts.startup = Picos::from_micros(line.startup);
    parts.link_model = if is_sends { LinkModel::AlphaBeta } else { LinkModel::Pipelined };
    // Reduction in a switch has costs of its own, which only a line that uses it has.
    parts.reducing_switches.retain(|switch| line.in_switch[usize::from(fabric.switches.binary_search(switch).is_ok())]);
    for (id, link) in (0..).map(LinkId).zip(&mut parts.links) {
        // A message's cost lies at its two ends, and covers the switches between.
        let npus = [link.from, link.to].into_iter().filter(|&end| topology.is_npu(end)).count();
        let (efficiency, message, ends) = match fabric.tiers[id.index()] {
            Tier::Inside => (line.efficiencies[0], line.message[0], npus),
            Tier::ToNic => (line.efficiencies[1], 0.0, 0),
            Tier::Nic => (line.efficiencies[1], line.message[1], 1),
            Tier::Trunk => (line.efficiencies[2], 0.0, 0),
        };
        link.bandwidth =
            Bandwidth::new(link.bandwidth.bytes_per_second() * efficiency.min(1.0)).unwrap_or(link.bandwidth);
        link.latency = match is_sends {
            true => Picos::from_micros(message * ends.min(1) as f64),
            false => link.latency + Picos::from_micros(message * ends as f64 / 2.0),
        };
    }
    parts.build().expect("only speeds and times have changed")
}
