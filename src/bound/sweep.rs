//! Likely cuts, for demands that no max-flow settles and for fabrics too large for max-flows.

use super::budget::Budget;
use super::clusters;
use super::cut::Cuts;
use super::demand::Demand;
use crate::topology::{NodeId, Topology};

/// The most NPUs that sweeps start from, and the most links tried at each.
const SEEDS: usize = 8;

pub fn propose_cuts(topology: &Topology, demands: &[Demand<'_>], cuts: &mut Cuts<'_>, budget: &mut Budget) {
    let Some(first) = demands.first() else { return };
    let work = cuts.pass_work();
    if !budget.spend(2 * work) {
        return;
    }
    cuts.try_prefixes(&(0..topology.nodes() as u32).map(NodeId).collect::<Vec<_>>());
    for labels in clusters::by_threshold(topology.nodes(), &clusters::bonds(topology)) {
        if !budget.spend(2 * work) {
            break;
        }
        let sets = clusters::members(&labels);
        sets.iter().for_each(|set| cuts.try_set(set));
        cuts.try_prefixes(&sets.concat());
    }

    // The nodes nearer to one end of a link are a slab of a mesh or half of a torus. Growing them sweeps that axis.
    let ends = [first.sources.npus, first.destinations.npus];
    let npus = if ends[0].len() > 1 { ends[0] } else { ends[1] };
    let mut prefixes = Vec::new();
    'seeds: for &seed in npus.iter().step_by(npus.len().div_ceil(SEEDS)) {
        let (order, near) = spread(topology, vec![seed]);
        prefixes.push(cuts.try_prefixes(&order).to_vec());
        for &link in topology.outgoing(seed).iter().take(SEEDS) {
            if !budget.spend(2 * work) {
                break 'seeds;
            }
            let (_, far) = spread(topology, vec![topology.link(link).to]);
            let slab = order.iter().copied().filter(|node| near[node.index()] < far[node.index()]);
            prefixes.push(cuts.try_prefixes(&spread(topology, slab.collect()).0).to_vec());
        }
    }
    cuts.climb_from_best(budget);
    for prefix in prefixes {
        if !budget.spend(work) {
            break;
        }
        cuts.climb(&prefix, budget);
    }
}

/// The nodes in breadth-first order from `order`, and each one's hops from there.
fn spread(topology: &Topology, mut order: Vec<NodeId>) -> (Vec<NodeId>, Vec<u32>) {
    let mut hops = vec![u32::MAX; topology.nodes()];
    order.iter().for_each(|node| hops[node.index()] = 0);
    let mut next = 0;
    while let Some(&node) = order.get(next) {
        for to in topology.outgoing(node).iter().map(|&id| topology.link(id).to) {
            if hops[to.index()] == u32::MAX {
                hops[to.index()] = hops[node.index()] + 1;
                order.push(to);
            }
        }
        next += 1;
    }
    (order, hops)
}
