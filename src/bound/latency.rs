//! The longest of the shortest paths that data must travel.

use super::Bound;
use crate::collective::{Job, Kind};
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Links visited over all searches. Past it only some senders are tried, which is still a bound.
const BUDGET: usize = 400_000;

pub fn bound(topology: &Topology, job: &Job) -> Option<Bound> {
    let mut trips: Vec<(NodeId, &[NodeId])> = Vec::new();
    for ranks in &job.groups {
        let root = &ranks[job.root as usize..][..1];
        match job.kind {
            Kind::Broadcast | Kind::Scatter => trips.push((root[0], ranks)),
            Kind::Reduce | Kind::Gather => trips.extend(ranks.iter().map(|&rank| (rank, root))),
            Kind::Custom => {}
            _ => trips.extend(ranks.iter().map(|&rank| (rank, &ranks[..]))),
        }
    }
    for chunk in &job.custom {
        let group = &job.groups[chunk.group as usize];
        trips.extend(chunk.sources.npus(group).iter().map(|&source| (source, chunk.destinations.npus(group))));
    }
    let links = topology.links().len();
    let searches = if trips.len() * links <= BUDGET { trips.len() } else { 4 };
    let farthest = |&(from, destinations): &(NodeId, &[NodeId])| {
        let (distance, _) = shortest_paths(topology, from);
        destinations.iter().map(|&to| (distance[to.index()], Reverse(from), Reverse(to))).max()
    };
    let tried = trips.iter().step_by(trips.len().div_ceil(searches.max(1)).max(1));
    let (time, Reverse(from), Reverse(to)) = tried.filter_map(farthest).max().filter(|trip| trip.0 > Picos::ZERO)?;
    if time == Picos::NEVER {
        return Some(Bound::new(time, format!("no path leads from NPU {from} to NPU {to}"), Vec::new()));
    }
    let (_, via) = shortest_paths(topology, from);
    let path = std::iter::successors(via[to.index()], |&link| via[topology.link(link).from.index()]);
    Some(Bound::new(time, format!("the latency of the shortest path from NPU {from} to NPU {to}"), path.collect()))
}

/// Each node's latency from `from`, and the last link on the way there.
fn shortest_paths(topology: &Topology, from: NodeId) -> (Vec<Picos>, Vec<Option<LinkId>>) {
    let mut via = vec![None; topology.nodes()];
    let mut distance = vec![Picos::NEVER; topology.nodes()];
    distance[from.index()] = Picos::ZERO;
    let mut heap = BinaryHeap::from([Reverse((Picos::ZERO, from))]);
    while let Some(Reverse((so_far, node))) = heap.pop() {
        if so_far > distance[node.index()] {
            continue;
        }
        for &id in topology.outgoing(node) {
            let link = topology.link(id);
            if so_far + link.latency < distance[link.to.index()] {
                distance[link.to.index()] = so_far + link.latency;
                via[link.to.index()] = Some(id);
                heap.push(Reverse((so_far + link.latency, link.to)));
            }
        }
    }
    (distance, via)
}
