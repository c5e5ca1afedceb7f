//! Improves a mapping by swapping two ranks at a time. Early swaps may make it a little worse, to escape a local minimum.

use super::{Best, Traffic};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// The swaps to try in one run: for each slot, and at most as many as visit this many messages.
const SWAPS_PER_SLOT: usize = 1500;
const MOST_VISITS: usize = 2_000_000;

/// The greatest loss that each run accepts at its start, in the mean cost of a slot. A hot run starts afresh, and a
/// cool one keeps the pattern that it was given.
const HEATS: [f64; 3] = [3.0, 0.8, 0.2];

pub fn improve(traffic: &Traffic<'_>, ranks: Vec<usize>, seed: u64) -> Vec<usize> {
    let (slots, messages) = (ranks.len(), traffic.neighbours.iter().map(Vec::len).sum::<usize>());
    let swaps = slots * SWAPS_PER_SLOT.min(MOST_VISITS / messages.max(1));
    let (mut best, mut rng) = (Best::new(traffic, ranks), Xoshiro256PlusPlus::seed_from_u64(seed));
    for heat in HEATS {
        let annealed = anneal(traffic, best.ranks.clone(), swaps, heat * best.cost / slots as f64, &mut rng);
        best.offer(traffic, annealed);
    }
    best.ranks
}

fn anneal(
    traffic: &Traffic<'_>,
    mut ranks: Vec<usize>,
    swaps: usize,
    heat: f64,
    rng: &mut Xoshiro256PlusPlus,
) -> Vec<usize> {
    let mut slots = vec![0; ranks.len()];
    ranks.iter().enumerate().for_each(|(slot, &rank)| slots[rank] = slot);
    for left in (0..swaps).rev() {
        // A swap is likely to help only if it brings a part near one of its neighbours.
        let a = rng.random_range(0..ranks.len());
        let Some(&(neighbour, _)) = traffic.neighbours[a].choose(rng) else { continue };
        let Some(b) = traffic.distances.nearest[ranks[neighbour]].choose(rng).map(|&rank| slots[rank]) else {
            continue;
        };
        let before = traffic.cost_at(&ranks, a) + traffic.cost_at(&ranks, b);
        ranks.swap(a, b);
        let loss = traffic.cost_at(&ranks, a) + traffic.cost_at(&ranks, b) - before;
        if loss <= heat * (left as f64 / swaps as f64 * rng.random::<f64>()).powi(2) {
            (slots[ranks[a]], slots[ranks[b]]) = (a, b);
        } else {
            ranks.swap(a, b);
        }
    }
    ranks
}
