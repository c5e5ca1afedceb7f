//! Likely cuts, for demands that no max-flow settles and for fabrics too large for max-flows.

use super::budget::Budget;
use super::clusters;
use super::cut::Cuts;
use super::demand::Demand;
use crate::model::topology::{Direction, Hops, NodeId, Topology};

/// The most NPUs that sweeps start from, and the most links tried at each.
const SEEDS: usize = 8;

pub fn propose_cuts(topology: &Topology, demands: &[Demand<'_>], cuts: &mut Cuts<'_>, budget: &mut Budget) {
    let Some(first) = demands.first() else { return };
    let work = cuts.pass_work();
    if !budget.spend(2 * work) {
        return;
    }
    cuts.try_prefixes(&(0..topology.nodes() as u32).map(NodeId).collect::<Vec<_>>());
    for labels in clusters::levels(topology, &clusters::bonds(topology)) {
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
    let (spread, mut prefixes) = (|starts| Hops::from(topology, starts, Direction::Forward), Vec::new());
    'seeds: for &seed in npus.iter().step_by(npus.len().div_ceil(SEEDS)) {
        let Hops { order, counts: near } = spread(vec![seed]);
        prefixes.push(cuts.try_prefixes(&order).to_vec());
        for &link in topology.outgoing(seed).iter().take(SEEDS) {
            if !budget.spend(2 * work) {
                break 'seeds;
            }
            let far = spread(vec![topology.link(link).to]).counts;
            let slab = order.iter().copied().filter(|node| near[node.index()] < far[node.index()]);
            prefixes.push(cuts.try_prefixes(&spread(slab.collect()).order).to_vec());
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
