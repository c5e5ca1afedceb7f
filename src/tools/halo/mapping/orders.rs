//! Regular mappings. Swaps cannot find a pattern that spans the fabric, so they start from the cheapest of these.

use super::{Best, Distances, RankNetwork, Traffic};
use crate::support::divisors::divisors;
use crate::tools::halo::Cuts;
use std::array::from_fn;

const AXIS_ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 0, 1], [1, 2, 0], [2, 1, 0]];

pub fn cheapest(fabric: &RankNetwork, traffic: &Traffic<'_>, cuts: Cuts) -> Vec<usize> {
    let mut best = Best::new(traffic, (0..fabric.npus.len()).collect());
    let lines = [fabric.by_npu(), walk(traffic.distances)];
    for positions in tilings(cuts) {
        for line in &lines {
            best.offer(traffic, positions.iter().map(|&position| line[position]).collect());
        }
    }
    let keys = coordinates(fabric, traffic.distances, cuts.axes);
    let cut_axes: Vec<_> = (0..3).rev().filter(|&axis| cuts.along[axis] > 1).collect();
    // Each coordinate gets its turn on the outermost axis. The other axes choose theirs one by one.
    for outer in 0..keys.len() {
        let mut chosen = [outer; 3];
        for &axis in cut_axes.iter().skip(1) {
            let mut cost = |key| {
                chosen[axis] = key;
                (best.offer(traffic, sorted(cuts, chosen.map(|key| &keys[key][..]))), key)
            };
            chosen[axis] = (0..keys.len()).map(&mut cost).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |least| least.1);
        }
    }
    best.ranks
}

/// The ranks along a path that always goes on to the nearest one left: a snake on a mesh, and server after server.
fn walk(distances: &Distances) -> Vec<usize> {
    let (mut path, mut left) = (vec![0], (1..distances.ranks()).collect::<Vec<_>>());
    while let Some(next) = (0..left.len()).min_by(|&a, &b| {
        let last = path[path.len() - 1];
        distances.between(last, left[a]).total_cmp(&distances.between(last, left[b]))
    }) {
        path.push(left.remove(next));
    }
    path
}

/// Each slot's position in a line, for every way to list the slots tile by tile. A tile suits a server, or a plane
/// of a 3D mesh.
fn tilings(cuts: Cuts) -> impl Iterator<Item = Vec<usize>> {
    let [xs, ys, zs] = cuts.along.map(|parts| divisors(parts).map(|size| size as usize).collect::<Vec<_>>());
    let mut tiles = Vec::new();
    xs.iter().for_each(|&x| ys.iter().for_each(|&y| tiles.extend(zs.iter().map(|&z| [x, y, z]))));
    // Where an uncut axis comes in the order changes nothing.
    let orders = AXIS_ORDERS.into_iter().filter(move |order| order.map(|axis| cuts.along[axis] == 1).is_sorted());
    orders.flat_map(move |order| {
        let styles = tiles.clone().into_iter().flat_map(|tile| [(tile, false), (tile, true)]);
        styles.map(move |(tile, folded)| tiling(cuts, tile, order, folded))
    })
}

/// If `folded`, every other tile is mirrored and the tiles follow a snake, as when a map is folded up.
fn tiling(cuts: Cuts, tile: [usize; 3], order: [usize; 3], folded: bool) -> Vec<usize> {
    let parts = cuts.along.map(|parts| parts as usize);
    let mirrored = |at: usize, size: usize, turn: usize| if folded && turn % 2 == 1 { size - 1 - at } else { at };
    let position = |slot: usize| {
        let at: [usize; 3] = from_fn(|axis| slot / cuts.stride(axis) % parts[axis]);
        let (mut outer, mut inner) = (0, 0);
        for axis in order.into_iter().rev() {
            let (tiles, which) = (parts[axis] / tile[axis], at[axis] / tile[axis]);
            outer = outer * tiles + mirrored(which, tiles, outer);
            inner = inner * tile[axis] + mirrored(at[axis] % tile[axis], tile[axis], which);
        }
        outer * tile.iter().product::<usize>() + inner
    };
    (0..cuts.stride(3)).map(position).collect()
}

/// Numbers, by rank, that may grow along some axis of the fabric. They still do where NPUs are missing.
fn coordinates(fabric: &RankNetwork, distances: &Distances, axes: usize) -> Vec<Vec<f64>> {
    let ranks = 0..distances.ranks();
    // On a grid that is numbered row by row, some remainder of the NPU's number is the axis.
    let remainder = |period| fabric.npus.iter().map(|npu| f64::from(npu.0 % period)).collect();
    let mut keys: Vec<Vec<f64>> = divisors(fabric.numbered).skip(1).map(remainder).collect();

    // However a mesh is numbered, the difference of the distances to two corners of one edge runs along that edge.
    let remoteness: Vec<f64> = ranks.clone().map(|a| ranks.clone().map(|b| distances.between(a, b)).sum()).collect();
    let mut corners: Vec<_> = ranks.clone().collect();
    corners.sort_by(|&a, &b| remoteness[b].total_cmp(&remoteness[a]));
    for &corner in corners.iter().take(1 << axes).skip(1) {
        keys.push(ranks.clone().map(|at| distances.between(corners[0], at) - distances.between(corner, at)).collect());
    }
    keys
}

/// Sorts the ranks into slabs by one coordinate, each slab into rows by the next, and each row by the last.
fn sorted(cuts: Cuts, keys: [&[f64]; 3]) -> Vec<usize> {
    let mut ranks: Vec<_> = (0..cuts.stride(3)).collect();
    for axis in (0..3).rev().filter(|&axis| cuts.along[axis] > 1) {
        let key = keys[axis];
        ranks.chunks_mut(cuts.stride(axis + 1)).for_each(|line| line.sort_by(|&a, &b| key[a].total_cmp(&key[b])));
    }
    ranks
}
