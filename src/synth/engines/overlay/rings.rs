//! The order of the ports in a ring: random, which keeps trees shallow, but without the worst of chance.

use itertools::Itertools;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rustc_hash::FxHashMap;

/// How often a port tries to swap away from a ring neighbour of its own leaf or pod. By hand.
const SWAPS: usize = 16;

/// The orders that are drawn for a ring. By hand.
const DRAWS: usize = 16;

/// Reorders a ring so that few neighbours are of one unit. A route between those would bring their unit nothing new.
pub fn part_neighbours<T>(ring: &mut [T], unit: impl Fn(&T) -> u32, random: &mut Xoshiro256PlusPlus) {
    let count = ring.len();
    let clashes = |ring: &[T], at: usize| {
        [1, count - 1].iter().filter(|&&step| unit(&ring[(at + step) % count]) == unit(&ring[at])).count()
    };
    ring.shuffle(random);
    for at in (0..SWAPS).flat_map(|_| 0..count) {
        if clashes(ring, at) > 0 {
            let other = random.random_range(0..count);
            let before = clashes(ring, at) + clashes(ring, other);
            ring.swap(at, other);
            if clashes(ring, at) + clashes(ring, other) > before {
                ring.swap(at, other);
            }
        }
    }
}

/// Reorders rings over the same servers so that few repeat a pair. A server that hears from only one other gets no
/// chunk before that one has it, and its links then idle.
pub fn vary_pairs<T: Clone>(rings: &mut [Vec<T>], server: impl Fn(&T) -> u32, random: &mut Xoshiro256PlusPlus) {
    let pairs = |ring: &[T]| ring.iter().map(&server).circular_tuple_windows().collect::<Vec<(_, _)>>();
    let mut uses = FxHashMap::<(u32, u32), u64>::default();
    for ring in rings {
        let repeats =
            |ring: &[T]| pairs(ring).iter().filter_map(|pair| uses.get(pair)).map(|count| count * count).sum::<u64>();
        let mut other = ring.clone();
        for _ in 0..DRAWS {
            other.shuffle(random);
            if repeats(&other) < repeats(ring) {
                ring.clone_from(&other);
            }
        }
        pairs(ring).into_iter().for_each(|pair| *uses.entry(pair).or_default() += 1);
    }
}
