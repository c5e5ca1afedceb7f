//! Where each node is drawn. A topology has no coordinates, so its shape is read from its links.

use crate::model::topology::{Direction, Hops, NodeId, Topology};
use std::f64::consts::TAU;

pub type Position = [f64; 2];

pub const WIDTH: f64 = 1000.0;
const MAX_HEIGHT: f64 = 620.0;
const MARGIN: f64 = 60.0;
/// The longest drawn step between neighbours in a grid or a row.
const MAX_STEP: f64 = 170.0;
/// Relaxing takes quadratic time, so larger graphs stay on a circle.
const MAX_RELAXED: usize = 400;
const RELAXING_ROUNDS: usize = 100;

/// Each node's position, and the picture's height.
pub fn arrange(topology: &Topology) -> (Vec<Position>, f64) {
    fit(if topology.switches().is_empty() {
        grid(topology).unwrap_or_else(|| relaxed(topology))
    } else {
        tiers(topology)
    })
}

fn fit(mut positions: Vec<Position>) -> (Vec<Position>, f64) {
    let [(left, width), (top, height)] = [0, 1].map(|axis| {
        let values = || positions.iter().map(|position| position[axis]);
        let low = values().fold(f64::INFINITY, f64::min);
        (low, values().fold(low, f64::max) - low)
    });
    let scale = ((WIDTH - 2.0 * MARGIN) / width).min((MAX_HEIGHT - 2.0 * MARGIN) / height).min(MAX_STEP);
    for [x, y] in &mut positions {
        (*x, *y) = (WIDTH / 2.0 + (*x - left - width / 2.0) * scale, MARGIN + (*y - top) * scale);
    }
    (positions, height * scale + 2.0 * MARGIN)
}

fn neighbours(topology: &Topology, node: usize) -> impl Iterator<Item = usize> {
    topology.neighbours(NodeId(node as u32), Direction::Either).map(NodeId::index)
}

/// Hops from the nearest of `starts`, in either direction.
fn distances(topology: &Topology, starts: std::ops::Range<usize>) -> Vec<Option<usize>> {
    let hops = Hops::from(topology, starts.map(|node| NodeId(node as u32)).collect(), Direction::Either);
    hops.counts.into_iter().map(|count| (count != Hops::UNREACHED).then_some(count as usize)).collect()
}

/// The sizes of the axes, fastest first, along just one of which each link runs.
fn axes(topology: &Topology) -> Vec<usize> {
    let (nodes, mut stride, mut sizes) = (topology.nodes(), 1, Vec::new());
    let splits = |block: usize| {
        let mut ends = topology.links().iter().map(|link| (link.from.index(), link.to.index()));
        nodes.is_multiple_of(block) && ends.all(|(a, b)| a / block == b / block || a % block == b % block)
    };
    while let Some(size) = (2..=nodes / stride).find(|size| splits(stride * size)) {
        sizes.push(size);
        stride *= size;
    }
    sizes
}

/// Two axes span the page. Any further ones recede obliquely within one cell.
fn grid(topology: &Topology) -> Option<Vec<Position>> {
    let sizes = Some(axes(topology)).filter(|sizes| sizes.len() > 1)?;
    let mut steps = if sizes[0] >= sizes[1] { vec![[1.0, 0.0], [0.0, 1.0]] } else { vec![[0.0, 1.0], [1.0, 0.0]] };
    let mut room = 1.0;
    for (axis, &size) in sizes.iter().enumerate().skip(2) {
        room /= size as f64;
        steps.push(if axis % 2 == 0 { [room, -0.6 * room] } else { [0.6 * room, room] });
    }
    let stretch = if sizes.len() > 2 { 1.7 } else { 1.0 };
    let position = |mut node: usize| {
        let [mut x, mut y] = [0.0; 2];
        for (size, step) in sizes.iter().zip(&steps) {
            let along = (node % size) as f64;
            (x, y, node) = (x + along * step[0], y + along * step[1], node / size);
        }
        [x * stretch * stretch, y * stretch]
    };
    Some((0..topology.nodes()).map(position).collect())
}

/// NPUs in a row, each server's own switch below it, and the network above, tier by tier.
fn tiers(topology: &Topology) -> Vec<Position> {
    let (npus, depths) = (topology.npus() as usize, distances(topology, 0..topology.npus() as usize));
    let mut positions: Vec<Position> = (0..topology.nodes()).map(|node| [node as f64, 0.0]).collect();
    let is_local = |switch: usize| {
        let mut ends: Vec<_> = neighbours(topology, switch).collect();
        ends.sort_unstable();
        ends.dedup();
        matches!(ends[..], [first, .., last] if last < npus && last - first + 1 == ends.len() && ends.len() < npus)
    };
    let tier = |switch: usize| if is_local(switch) { -1 } else { depths[switch].unwrap_or(1) as i64 };
    let mut switches: Vec<_> = (npus..topology.nodes()).map(|switch| (tier(switch), switch)).collect();
    switches.sort_unstable();
    let (width, rows) = (npus.max(4) as f64, switches.chunk_by(|a, b| a.0 == b.0));
    let rise = width * (0.5 / rows.clone().count() as f64).min(0.22);
    for row in rows {
        let centre = |switch: usize| {
            let below = neighbours(topology, switch).filter(|&next| depths[next] < depths[switch]);
            let (sum, count) = below.fold((0.0, 0.0), |(sum, count), next| (sum + positions[next][0], count + 1.0));
            sum / f64::max(count, 1.0)
        };
        let mut order: Vec<_> = row.iter().map(|&(_, switch)| (centre(switch), switch)).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (place, &(_, switch)) in order.iter().enumerate() {
            let x = (npus - 1) as f64 / 2.0 + ((place as f64 + 0.5) / row.len() as f64 - 0.5) * width;
            positions[switch] = [x, -rise * row[0].0 as f64];
        }
    }
    positions
}

/// A circle. A sparse graph is then moved, by stress majorization, until distances on the page follow hop counts.
fn relaxed(topology: &Topology) -> Vec<Position> {
    let nodes = topology.nodes();
    let on_circle = |node: usize| {
        let (sin, cos) = (TAU * node as f64 / nodes as f64).sin_cos();
        [sin, -cos].map(|value| value * nodes as f64 / TAU)
    };
    let mut positions: Vec<Position> = (0..nodes).map(on_circle).collect();
    if nodes > MAX_RELAXED || topology.links().len() * 3 > nodes * nodes {
        return positions;
    }
    let hops: Vec<_> = (0..nodes).map(|node| distances(topology, node..node + 1)).collect();
    let apart = hops.iter().flatten().flatten().max().map_or(1, |most| most + 1);
    for node in (0..nodes).cycle().take(nodes * RELAXING_ROUNDS) {
        let ([x, y], mut sum, mut weights) = (positions[node], [0.0; 2], 0.0);
        for (other, &[ox, oy]) in positions.iter().enumerate().filter(|&(other, _)| other != node) {
            let wanted = hops[node][other].unwrap_or(apart) as f64;
            let (weight, push) = (wanted.powi(-2), wanted / (x - ox).hypot(y - oy).max(1e-9));
            sum = [sum[0] + weight * (ox + push * (x - ox)), sum[1] + weight * (oy + push * (y - oy))];
            weights += weight;
        }
        if weights > 0.0 {
            positions[node] = sum.map(|value| value / weights);
        }
    }
    positions
}
