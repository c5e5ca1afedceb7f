//! Spanning trees from NPU 0 that load the classes of links evenly.
//!
//! A tree first grows breadth first on the fastest links that reach anything new, so that a slow tier is crossed
//! no more often than it must be. Then NPUs change parents from busy classes to idle ones.

use super::{Edge, Fabric};
use crate::collective::Layout;
use crate::topology::{LinkId, NodeId};
use crate::units::Bytes;

pub fn route(fabric: &mut Fabric<'_>, layout: &Layout) -> Option<Vec<Vec<Edge>>> {
    list_ways(fabric);
    let mut loads = Loads { fabric, by_lane: vec![0.0; fabric.topology.links().len()] };
    let sizes = || layout.chunks.iter().map(|chunk| chunk.bytes);
    let mut trees: Vec<_> = sizes().map(|bytes| grow(&mut loads, bytes)).collect::<Option<_>>()?;
    trees.iter_mut().zip(sizes()).for_each(|(tree, bytes)| balance(&mut loads, tree, bytes));
    Some(trees)
}

/// Every direct link, and through a switch the 1st, 2nd, 4th... NPU on it, which keeps the trees shallow.
fn list_ways(fabric: &mut Fabric<'_>) {
    let (topology, origin) = (fabric.topology, NodeId(0));
    let head = |link: &LinkId| topology.link(*link).to;
    for (position, up) in topology.outgoing(origin).iter().enumerate() {
        if topology.is_npu(head(up)) {
            fabric.intern(&[*up], head(up));
            continue;
        }
        let mut downs = topology.outgoing(head(up)).to_vec();
        downs.retain(|down| topology.is_npu(head(down)) && head(down) != origin);
        downs.sort_by_key(head);
        let parallel = topology.outgoing(origin)[..position].iter().filter(|other| head(other) == head(up)).count();
        for (_, downs) in
            (1usize..).zip(downs.chunk_by(|a, b| head(a) == head(b))).filter(|(nth, _)| nth.is_power_of_two())
        {
            fabric.intern(&[*up, downs[parallel % downs.len()]], head(&downs[0]));
        }
    }
}

struct Loads<'a> {
    fabric: &'a Fabric<'a>,
    by_lane: Vec<f64>,
}

impl Loads<'_> {
    /// The load of the way's busiest lane, were it to carry `more`.
    fn with(&self, way: u32, more: Bytes) -> f64 {
        let lanes = self.fabric.ways[way as usize].lanes.iter();
        lanes.map(|&lane| self.by_lane[lane.index()] + self.fabric.wire(lane, more)).fold(0.0, f64::max)
    }

    fn shift(&mut self, way: u32, bytes: Bytes, sign: f64) {
        for &lane in &self.fabric.ways[way as usize].lanes {
            self.by_lane[lane.index()] += sign * self.fabric.wire(lane, bytes);
        }
    }
}

fn grow(loads: &mut Loads<'_>, bytes: Bytes) -> Option<Vec<Edge>> {
    let fabric = loads.fabric;
    let npus = fabric.topology.npus() as usize;
    let slowness =
        |way: u32| fabric.ways[way as usize].lanes.iter().map(|&lane| fabric.wire(lane, bytes)).fold(0.0, f64::max);
    let mut ways: Vec<_> = (0..fabric.ways.len() as u32).collect();
    ways.sort_by(|&a, &b| slowness(a).total_cmp(&slowness(b)));
    let tiers: Vec<_> = ways.chunk_by(|&a, &b| slowness(a) == slowness(b)).collect();
    // Each way's cursor is at the oldest member from which it may still reach a new NPU, with that NPU.
    let mut cursors: Vec<_> = fabric.ways.iter().map(|way| (0, Some(way.to))).collect();
    let (mut members, mut joined, mut tree) = (vec![NodeId(0)], vec![false; npus], Vec::new());
    joined[0] = true;
    while members.len() < npus {
        let mut offer = |&way: &u32| {
            let (cursor, next) = &mut cursors[way as usize];
            loop {
                let from = *members.get(*cursor)?;
                let to = *next.get_or_insert_with(|| fabric.end(Edge { from, way }));
                if !joined[to.index()] {
                    return Some((loads.with(way, bytes).to_bits(), *cursor, way, to));
                }
                (*cursor, *next) = (*cursor + 1, None);
            }
        };
        let (_, member, way, to) = tiers.iter().find_map(|tier| tier.iter().filter_map(&mut offer).min())?;
        tree.push(Edge { from: members[member], way });
        loads.shift(way, bytes, 1.0);
        members.push(to);
        joined[to.index()] = true;
    }
    Some(tree)
}

/// A new parent must have joined earlier, or the tree would get a cycle.
fn balance(loads: &mut Loads<'_>, tree: &mut [Edge], bytes: Bytes) {
    let fabric = loads.fabric;
    let backs: Vec<_> = fabric.ways.iter().map(|way| fabric.symmetry.negate(way.to)).collect();
    let mut turns = vec![0; fabric.topology.npus() as usize];
    tree.iter().zip(1..).for_each(|(&edge, turn)| turns[fabric.end(edge).index()] = turn);
    for edge in tree.iter_mut().rev() {
        let (to, load) = (fabric.end(*edge), loads.with(edge.way, Bytes(0)));
        let lighter = (0..)
            .zip(&backs)
            .map(|(way, &back)| (loads.with(way, bytes), way, back))
            .filter(|offer| offer.0 < load * (1.0 - 1e-9));
        let offers = lighter.map(|(load, way, back)| (load.to_bits(), fabric.symmetry.add(to, back), way));
        if let Some((_, from, way)) = offers.filter(|offer| turns[offer.1.index()] < turns[to.index()]).min() {
            loads.shift(edge.way, bytes, -1.0);
            loads.shift(way, bytes, 1.0);
            *edge = Edge { from, way };
        }
    }
}
