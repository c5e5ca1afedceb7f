//! Groups of nodes that are joined better to each other than to the rest.

use super::cut::capacities;
use crate::model::topology::{NodeId, Topology};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The most bandwidth thresholds tried.
const LEVELS: usize = 12;

/// Two nodes, and the capacity of all links between them.
pub type Bond = (u128, u32, u32);

/// Every pair of neighbours, strongest first.
pub fn bonds(topology: &Topology) -> Vec<Bond> {
    let capacities = capacities(topology);
    let ends = topology.working_links().iter().map(|&id| (topology.link(id), capacities[id.index()]));
    let mut links: Vec<_> =
        ends.map(|(link, size)| (size, link.from.min(link.to).0, link.from.max(link.to).0)).collect();
    links.sort_unstable_by_key(|&(_, a, b)| (a, b));
    let pairs = links.chunk_by(|x, y| (x.1, x.2) == (y.1, y.2));
    let mut bonds: Vec<Bond> = pairs.map(|pair| (pair.iter().map(|link| link.0).sum(), pair[0].1, pair[0].2)).collect();
    bonds.sort_by_key(|bond| Reverse(bond.0));
    bonds
}

/// Each node's component at falling bandwidth thresholds: servers, then racks, and so on.
pub fn by_threshold(nodes: usize, bonds: &[Bond]) -> impl Iterator<Item = Vec<u32>> {
    let mut components = UnionFind::new(nodes);
    let levels: Vec<_> = bonds.chunk_by(|a, b| a.0 == b.0).collect();
    let (count, stride) = (levels.len(), levels.len().div_ceil(LEVELS));
    levels.into_iter().enumerate().filter_map(move |(index, level)| {
        for &(_, a, b) in level {
            components.union(a, b);
        }
        (index % stride == 0 && index + 1 < count).then(|| components.clone().into_labeling())
    })
}

/// Each node's component as the tiers of switches are added from the NPUs up. Leaves show here even if their uplinks
/// are faster than their ports.
fn by_tier(topology: &Topology) -> impl Iterator<Item = Vec<u32>> {
    let mut components = UnionFind::new(topology.nodes());
    let mut is_added: Vec<_> = (0..topology.nodes() as u32).map(|node| topology.is_npu(NodeId(node))).collect();
    let add_tier = move || {
        let links = topology.working_links().iter().map(|&id| topology.link(id));
        let reached: Vec<_> = links.filter(|link| is_added[link.from.index()]).collect();
        let grows = reached.iter().any(|link| !is_added[link.to.index()]);
        for link in reached {
            components.union(link.from.0, link.to.0);
            is_added[link.to.index()] = true;
        }
        grows.then(|| components.clone().into_labeling())
    };
    std::iter::from_fn(add_tier).take(LEVELS)
}

/// The clusters by threshold, then by tier, then the servers, whose links may be slower than the network's.
pub fn levels(topology: &Topology, bonds: &[Bond]) -> impl Iterator<Item = Vec<u32>> {
    let servers = (!topology.switches().is_empty()).then(|| topology.hierarchy().islands().to_vec());
    by_threshold(topology.nodes(), bonds).chain(by_tier(topology)).chain(servers)
}

/// The nodes of each label.
pub fn members(labels: &[u32]) -> Vec<Vec<NodeId>> {
    let mut sets = vec![Vec::new(); labels.len()];
    (0..).zip(labels).for_each(|(node, &label)| sets[label as usize].push(NodeId(node)));
    sets.retain(|set| !set.is_empty());
    sets
}

/// Merges the two clusters with the most bandwidth between them, again and again. A cluster goes by one of its nodes,
/// and each step is (the cluster that ends, the cluster that takes it).
pub fn merges(nodes: usize, bonds: &[Bond]) -> Vec<(u32, u32)> {
    let mut neighbours = vec![FxHashMap::<u32, u128>::default(); nodes];
    for &(size, a, b) in bonds {
        neighbours[a as usize].insert(b, size);
        neighbours[b as usize].insert(a, size);
    }
    let (mut heap, mut steps) = (BinaryHeap::from(bonds.to_vec()), Vec::new());
    while let Some((size, a, b)) = heap.pop() {
        if neighbours[a as usize].get(&b) != Some(&size) {
            continue;
        }
        let (small, large) = if neighbours[a as usize].len() < neighbours[b as usize].len() { (a, b) } else { (b, a) };
        for (other, size) in std::mem::take(&mut neighbours[small as usize]) {
            neighbours[other as usize].remove(&small);
            if other != large {
                let sum = size + neighbours[large as usize].get(&other).unwrap_or(&0);
                neighbours[large as usize].insert(other, sum);
                neighbours[other as usize].insert(large, sum);
                heap.push((sum, large.min(other), large.max(other)));
            }
        }
        steps.push((small, large));
    }
    steps
}
