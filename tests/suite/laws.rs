//! What holds for every schedule, on random fabrics.

use crate::fabrics;
use proptest::prelude::*;
use std::num::NonZeroU32;
use std::sync::Arc;
use tacos::{Bandwidth, Bytes, Chunking, Collective, Effort, Kind, NodeId, Options, Solution, Topology};

const KINDS: &[Kind] = &[Kind::AllGather, Kind::ReduceScatter, Kind::AllReduce, Kind::Broadcast, Kind::Reduce];

fn problems() -> impl Strategy<Value = (Topology, Collective)> {
    fabrics::random(9, 0).prop_flat_map(|topology| {
        let npus: Vec<_> = topology.healthy_npus().collect();
        let ranks =
            prop_oneof![Just(npus.clone()), prop::sample::subsequence(npus.clone(), 1..=npus.len())].prop_shuffle();
        let sizes = prop::sample::select(&[1, 1000, 1 << 20, 1_000_000_007][..]);
        (Just(topology), prop::sample::select(KINDS), sizes, 0..5u32, ranks, any::<u32>()).prop_map(
            |(topology, kind, size, chunks, ranks, root): (_, _, _, _, Vec<NodeId>, _)| {
                let mut collective = Collective::new(kind, Bytes(size));
                collective.chunks = NonZeroU32::new(chunks).map_or(Chunking::Auto, Chunking::Fixed);
                collective.root = root % ranks.len() as u32;
                collective.groups = vec![ranks];
                (topology, collective)
            },
        )
    })
}

fn solve(topology: &Topology, collective: &Collective, seed: u64) -> Solution {
    let mut options = Options::default();
    (options.seed, options.effort) = (seed, Effort::Quick);
    tacos::synthesize(topology, collective, &options).unwrap()
}

fn file(solution: &Solution) -> Vec<u8> {
    let mut bytes = Vec::new();
    tacos::schedule::file::write(&solution.schedule, &mut bytes).unwrap();
    bytes
}

proptest! {
    #![proptest_config(fabrics::seeded(150))]

    #[test]
    fn schedules_are_valid_tight_and_never_under_the_bound((topology, collective) in problems(), seed: u64) {
        let Solution { schedule, report, .. } = solve(&topology, &collective, seed);
        prop_assert_eq!(tacos::verify(&schedule), Ok(()));
        prop_assert!(report.time >= report.bound.time, "{:?}", report);
        let replayed = tacos::simulate(&schedule).unwrap();
        prop_assert_eq!(replayed.time(), schedule.time());
        prop_assert_eq!(tacos::Report::of(&replayed).usage, report.usage);
    }

    #[test]
    fn one_seed_gives_the_same_bytes_on_one_and_four_threads((topology, collective) in problems(), seed: u64) {
        let on = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let solution = pool.install(|| solve(&topology, &collective, seed));
            (file(&solution), solution.search)
        };
        prop_assert!(on(1) == on(4));
    }

    #[test]
    fn a_replay_at_other_speeds_is_valid((topology, collective) in problems(), factors: [u8; 16]) {
        let mut parts = topology.to_builder();
        for (link, factor) in parts.links.iter_mut().zip(factors.iter().cycle()) {
            link.bandwidth = Bandwidth::new(link.bandwidth.bytes_per_second() * (f64::from(*factor) + 1.0) / 64.0).unwrap();
        }
        let schedule = solve(&topology, &collective, 0).schedule;
        let replayed = tacos::sim::simulate_on(&schedule, Arc::new(parts.build().unwrap())).unwrap();
        prop_assert_eq!(tacos::verify(&replayed), Ok(()));
    }
}
