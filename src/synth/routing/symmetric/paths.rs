//! Paths from NPU 0 to every other that load the classes of links evenly.
//! One search under the prices of the classes serves a whole batch of destinations.

use super::super::frontier::{Frontier, Offer};
use super::{Edge, Fabric};
use crate::collective::{ChunkId, Layout};
use crate::topology::{LinkId, NodeId};
use crate::units::Bytes;

/// A prime, so that a batch takes its destinations from all over the fabric.
const BATCHES: usize = 61;

/// A class's price is its load to this power, and the cost of the routing the sum of the loads to the next.
const STEEPNESS: i32 = 7;

pub fn route(fabric: &mut Fabric<'_>, layout: &Layout, sweeps: u32) -> Option<Vec<Vec<Edge>>> {
    let (topology, symmetry) = (fabric.topology, fabric.symmetry);
    let origin = NodeId(0);
    let mut lanes: Vec<_> =
        topology.outgoing(origin).iter().chain(topology.incoming(origin)).map(|&link| symmetry.lane(link)).collect();
    lanes.sort_unstable();
    lanes.dedup();
    let (mut loads, mut prices) = (vec![0.0; topology.links().len()], vec![f64::INFINITY; topology.links().len()]);
    let (mut paths, mut frontier) = (vec![Vec::new(); layout.chunks.len()], Frontier::new(topology.nodes()));
    let shift = |loads: &mut [f64], batch: &[ChunkId], paths: &[Vec<LinkId>], sign: f64| {
        for (&chunk, path) in batch.iter().zip(paths) {
            path.iter().for_each(|&link| {
                loads[symmetry.lane(link).index()] += sign * fabric.wire(link, layout.chunk(chunk).bytes)
            });
        }
    };
    let batches: Vec<Vec<_>> =
        (0..BATCHES.min(paths.len())).map(|first| layout.ids().skip(first).step_by(BATCHES).collect()).collect();
    for batch in batches.iter().cycle().take(batches.len() * (1 + sweeps as usize)) {
        let unit = lanes.iter().map(|lane| loads[lane.index()]).fold(1.0, f64::max);
        let cost =
            |loads: &[f64]| lanes.iter().map(|lane| power(loads[lane.index()] / unit, STEEPNESS + 1)).sum::<f64>();
        let (old, old_cost) =
            (batch.iter().map(|chunk| std::mem::take(&mut paths[chunk.index()])).collect::<Vec<_>>(), cost(&loads));
        shift(&mut loads, batch, &old, -1.0);
        for &lane in &lanes {
            // The constant keeps paths short on classes that are far from busy.
            prices[lane.index()] = (power(loads[lane.index()] / unit, STEEPNESS) + 0.02) * fabric.wire(lane, Bytes(1));
        }
        search(fabric, &prices, &mut frontier);
        let mut new: Vec<_> = batch
            .iter()
            .map(|&chunk| trace(fabric, &frontier, layout.destinations(chunk)[0]))
            .collect::<Option<_>>()?;
        shift(&mut loads, batch, &new, 1.0);
        if !old[0].is_empty() && cost(&loads) > old_cost {
            shift(&mut loads, batch, &new, -1.0);
            shift(&mut loads, batch, &old, 1.0);
            new = old;
        }
        batch.iter().zip(new).for_each(|(chunk, path)| paths[chunk.index()] = path);
    }
    let mut edge = |links: &[LinkId]| {
        let (from, to) = (topology.link(links[0]).from, topology.link(links[links.len() - 1]).to);
        Edge { from, way: fabric.intern(links, symmetry.add(to, symmetry.negate(from))) }
    };
    Some(
        paths
            .iter()
            .map(|path| path.split_inclusive(|&link| topology.is_npu(topology.link(link).to)).map(&mut edge).collect())
            .collect(),
    )
}

/// By multiplication, which rounds alike on every platform.
fn power(base: f64, exponent: i32) -> f64 {
    (0..exponent).map(|_| base).product()
}

fn search(fabric: &Fabric<'_>, prices: &[f64], frontier: &mut Frontier) {
    frontier.clear();
    frontier.reach(NodeId(0), Offer::new(0.0, 0));
    while let Some((node, cost)) = frontier.settle() {
        for &link in fabric.topology.outgoing(node) {
            frontier.reach(
                fabric.topology.link(link).to,
                Offer::new(cost + prices[fabric.symmetry.lane(link).index()], link.0),
            );
        }
    }
}

fn trace(fabric: &Fabric<'_>, frontier: &Frontier, mut at: NodeId) -> Option<Vec<LinkId>> {
    let mut links = Vec::new();
    while at != NodeId(0) {
        let link = LinkId(Some(frontier.label(at)).filter(|&label| label != Offer::NONE)?.id);
        links.push(link);
        at = fabric.topology.link(link).from;
    }
    links.reverse();
    Some(links)
}
