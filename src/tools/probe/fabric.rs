//! The topology of the ranks, from the wiring of their hosts.
//!
//! Ranks that share a host meet at a switch, which has the host's port. If the host has links straight to others, a
//! schedule could route through that switch, which TCP would not do. Such links get a switch for each direction:
//!
//! ```text
//!   rank ◄──► node0.sw ◄──► leaf0        rank ──► node0.out ──► node1.in ──► rank
//! ```

use super::Path;
use super::wiring::{Node, Wiring};
use crate::model::topology::{NodeId, Topology, TopologyBuilder};
use crate::runtime::Rank;
use crate::support::units::{Bandwidth, Picos};

/// `local` is the path between two ranks of one host.
pub fn build(hosts: &[Vec<Rank>], wiring: &Wiring, local: Path) -> Topology {
    let mut parts = Topology::builder(hosts.iter().map(Vec::len).sum::<usize>() as u32);
    parts.name = "probed".into();
    let switches = Vec::from_iter(wiring.switches.iter().map(|name| parts.switch(name)));
    let fastest = wiring.wires.iter().map(|wire| wire.bytes_per_second).fold(local.bytes_per_second, f64::max);
    let (mut exits, mut entries) = (Vec::new(), Vec::new());
    for (index, ranks) in hosts.iter().enumerate() {
        let (name, npus) = (format!("node{index}"), Vec::from_iter(ranks.iter().map(|rank| NodeId(rank.0))));
        let is_linked = wiring.wires.iter().any(|it| it.from == Node::Host(index) && matches!(it.to, Node::Host(_)));
        let roles: &[&str] = match npus.len() {
            1 => &[],
            _ if is_linked => &["sw", "out", "in"],
            _ => &["sw"],
        };
        let own = Vec::from_iter(roles.iter().map(|role| parts.switch(format!("{name}.{role}"))));
        let (exit, entry) = match own[..] {
            [_, exit, entry] => (exit, entry),
            [only] => (only, only),
            _ => (npus[0], npus[0]),
        };
        for &npu in npus.iter().filter(|_| !own.is_empty()) {
            let apart = [(npu, exit), (entry, npu)].into_iter().filter(|_| is_linked);
            for (from, to) in [(npu, own[0]), (own[0], npu)].into_iter().chain(apart) {
                add_link(&mut parts, from, to, fastest, local.seconds / 2.0);
            }
        }
        parts.host(name, npus, own);
        exits.push(exit);
        entries.push(entry);
    }
    let id = |node, of_hosts: &[NodeId]| match node {
        Node::Host(host) => of_hosts[host],
        Node::Switch(switch) => switches[switch],
    };
    for wire in &wiring.wires {
        add_link(&mut parts, id(wire.from, &exits), id(wire.to, &entries), wire.bytes_per_second, wire.seconds);
    }
    parts.build().expect("its links join different nodes")
}

fn add_link(parts: &mut TopologyBuilder, from: NodeId, to: NodeId, speed: f64, seconds: f64) {
    // More digits would be noise.
    let unit = 10f64.powi(speed.log10() as i32 - 2).max(1.0);
    let rounded = ((speed / unit).round() * unit).clamp(*Bandwidth::RANGE.start(), *Bandwidth::RANGE.end());
    let bandwidth = Bandwidth::new(rounded).expect("it is in range");
    parts.link(from, to, bandwidth, Picos::from_micros((seconds * 1e7).round() / 10.0));
}
