//! A file names no routes, so each message is striped over all shortest ones.

use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// The count of NPUs entered, then the time, so that a route relays through an NPU only if it must.
type Cost = (u32, Picos);

/// A node on a route. The first is the sender and the last the receiver.
pub struct Waypoint {
    pub node: NodeId,
    /// How many stripes arrive here.
    pub arrivals: u32,
    pub stripes: Vec<Stripe>,
}

/// The share of a message that one link carries to a later waypoint.
pub struct Stripe {
    pub link: LinkId,
    pub share: f64,
    pub to: usize,
}

pub struct Router<'a> {
    topology: &'a Topology,
    /// By link. Parallel links all have the cost of their bundle.
    costs: Vec<Cost>,
    /// For each receiver asked about, every node's cost to reach it.
    distances: FxHashMap<NodeId, Vec<Option<Cost>>>,
}

fn add(a: Cost, b: Cost) -> Cost {
    (a.0 + b.0, a.1 + b.1)
}

impl<'a> Router<'a> {
    /// Routes are measured by the time that `chunk` takes.
    pub fn new(topology: &'a Topology, chunk: Bytes) -> Self {
        let mut bundles: FxHashMap<_, (f64, Picos)> = FxHashMap::default();
        for link in topology.links() {
            let (speed, latency) = bundles.entry((link.from, link.to)).or_default();
            (*speed, *latency) = (*speed + link.bandwidth.bytes_per_second(), link.latency.max(*latency));
        }
        // Above zero and far from saturating, so that every hop brings a route strictly nearer.
        let longest = Picos(u64::MAX / topology.nodes() as u64);
        let costs = topology.links().iter().map(|link| {
            let (speed, latency) = bundles[&(link.from, link.to)];
            let time = latency + Picos::from_micros(chunk.0 as f64 / speed * 1e6);
            (u32::from(topology.is_npu(link.to)), time.clamp(Picos(1), longest))
        });
        Self { topology, costs: costs.collect(), distances: FxHashMap::default() }
    }

    pub fn route(&mut self, from: NodeId, to: NodeId) -> Option<Vec<Waypoint>> {
        let (topology, costs) = (self.topology, &self.costs);
        let distance = self.distances.entry(to).or_insert_with(|| distances(topology, costs, to));
        // The farthest node goes first, so all of its share has come in by then.
        let mut open = BTreeMap::from([((distance[from.index()]?, from), (1.0, 0))]);
        let (mut waypoints, mut positions) = (Vec::new(), FxHashMap::default());
        while let Some(((left, node), (share, arrivals))) = open.pop_last() {
            let onward = topology.outgoing(node).iter().filter_map(|&id| {
                let rest = distance[topology.link(id).to.index()]?;
                (add(rest, costs[id.index()]) == left).then_some((id, rest))
            });
            let speed = |id| topology.link(id).bandwidth.bytes_per_second();
            let total: f64 = onward.clone().map(|(id, _)| speed(id)).sum();
            let stripes = onward.map(|(link, rest)| {
                let (share, next) =
                    (share * speed(link) / total, open.entry((rest, topology.link(link).to)).or_default());
                *next = (next.0 + share, next.1 + 1);
                Stripe { link, share, to: 0 }
            });
            positions.insert(node, waypoints.len());
            waypoints.push(Waypoint { node, arrivals, stripes: stripes.collect() });
        }
        for stripe in waypoints.iter_mut().flat_map(|waypoint| &mut waypoint.stripes) {
            stripe.to = positions[&topology.link(stripe.link).to];
        }
        Some(waypoints)
    }
}

fn distances(topology: &Topology, costs: &[Cost], to: NodeId) -> Vec<Option<Cost>> {
    let mut distance = vec![None; topology.nodes()];
    let mut frontier = BinaryHeap::from([Reverse((Cost::default(), to))]);
    while let Some(Reverse((cost, node))) = frontier.pop() {
        if distance[node.index()].is_none() {
            distance[node.index()] = Some(cost);
            let entering = topology.incoming(node).iter();
            frontier.extend(entering.map(|&id| Reverse((add(cost, costs[id.index()]), topology.link(id).from))));
        }
    }
    distance
}
