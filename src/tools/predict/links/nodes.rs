//! Which NPUs and switches form a *node*, as NCCL takes one: a server, or the trays that share an NVLink domain.

use crate::model::topology::{NodeId, Servers, Topology};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

/// By NPU and switch: its node, or `None` in the network. Faults change none.
///
/// Servers that links join directly are one node. So is a whole fabric that has no network, such as a torus.
pub fn nodes_of(topology: &Topology) -> Vec<Option<usize>> {
    let topology = topology.intact().map_or(topology, |it| it);
    // A server's switch that another server hangs on is a network too, so that its NICs cannot be told.
    let have_own_switches = |servers: &&Servers| {
        let mut switched = topology.links().iter().filter(|link| !topology.is_npu(link.from.max(link.to)));
        switched.all(|link| servers.of(link.from).zip(servers.of(link.to)).is_none_or(|(a, b)| a == b))
    };
    let found = topology.servers().filter(have_own_switches).map(|servers| merged(topology, servers));
    found.filter(|nodes| has_network(topology, nodes)).unwrap_or_else(|| vec![Some(0); topology.nodes()])
}

fn merged(topology: &Topology, servers: &Servers) -> Vec<Option<usize>> {
    let (mut joined, mut numbers) = (UnionFind::new(servers.count() as usize), FxHashMap::default());
    let direct = topology.links().iter().filter_map(|link| servers.of(link.from).zip(servers.of(link.to)));
    direct.for_each(|(a, b)| _ = joined.union(a, b));
    let mut number = |server| {
        let next = numbers.len();
        *numbers.entry(joined.find_mut(server)).or_insert(next)
    };
    (0..topology.nodes() as u32).map(|part| servers.of(NodeId(part)).map(&mut number)).collect()
}

/// A network carries a message from any node to any other that it touches, both ways and with no node between. A grid
/// of switches, each for one row or column of servers, is none.
fn has_network(topology: &Topology, nodes: &[Option<usize>]) -> bool {
    let ends = || topology.links().iter().map(|link| (link.from.index(), link.to.index()));
    let (mut planes, mut pieces) = (UnionFind::new(nodes.len()), UnionFind::new(nodes.len()));
    ends().for_each(|(from, to)| _ = pieces.union(from, to));
    let trunks: FxHashSet<_> = ends().filter(|&(from, to)| nodes[from].or(nodes[to]).is_none()).collect();
    trunks
        .iter()
        .filter(|&&(from, to)| trunks.contains(&(to, from)))
        .for_each(|&(from, to)| _ = planes.union(from, to));
    let to_switch = |(part, switch): (usize, usize)| Some((nodes[part]?, switch)).filter(|_| nodes[switch].is_none());
    let ups: FxHashSet<_> = ends().filter_map(to_switch).collect();
    let downs: FxHashSet<_> = ends().filter_map(|(from, to)| to_switch((to, from))).collect();

    let in_piece = ups.union(&downs).map(|&(node, switch)| (pieces.find(switch), node)).unique().counts_by(|it| it.0);
    let on_plane =
        ups.intersection(&downs).map(|&(node, switch)| (planes.find(switch), node)).unique().counts_by(|it| it.0);
    let whole = on_plane.iter().filter(|&(&plane, count)| in_piece[&pieces.find(plane)] == *count);
    !in_piece.is_empty() && whole.map(|(&plane, _)| pieces.find(plane)).unique().count() == in_piece.len()
}
