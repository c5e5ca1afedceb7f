//! What holds for every schedule, on random fabrics.

use super::common::fabrics;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use std::num::NonZeroU32;
use std::sync::Arc;
use tacos::model::collective::{Chunk, Party};
use tacos::model::schedule::Body;
use tacos::{
    Algorithm, Bandwidth, Bytes, Chunking, Collective, Effort, Kind, NodeId, Options, Picos, Schedule, Solution,
    SynthError, Topology,
};

/// Any collective, on one or two groups that may overlap.
fn problems() -> impl Strategy<Value = (Topology, Collective)> {
    prop_oneof![fabrics::random(9, 0), fabrics::random(7, 3)].prop_flat_map(|topology| {
        let npus: Vec<_> = topology.healthy_npus().collect();
        let ranks = prop_oneof![Just(npus.clone()), subsequence(npus.clone(), 1..=npus.len())].prop_shuffle();
        let groups = prop_oneof![3 => vec(ranks.clone(), 1), 1 => vec(ranks, 2)];
        let sizes = select(&[1, 1000, 1 << 20, 1_000_000_007][..]);
        let custom = vec((any::<u16>(), any::<u16>(), 1..100u64), 1..5);
        (Just(topology), select(Kind::ALL), sizes, 0..5u32, groups, any::<u32>(), custom).prop_map(
            |(topology, kind, size, chunks, groups, root, custom): (_, _, _, _, Vec<Vec<NodeId>>, u32, _)| {
                let mut collective = Collective::new(kind, Bytes(size));
                collective.chunks = NonZeroU32::new(chunks).map_or(Chunking::Auto, Chunking::Fixed);
                collective.root = root % groups.iter().map(Vec::len).min().unwrap() as u32;
                collective.custom =
                    (0..).zip(custom).map(|(index, draw)| custom_chunk(&groups, index, size, draw)).collect();
                collective.groups = groups;
                (topology, collective)
            },
        )
    })
}

fn custom_chunk(groups: &[Vec<NodeId>], index: usize, size: u64, (from, to, percent): (u16, u16, u64)) -> Chunk {
    let (group, bytes) = (index % groups.len(), Bytes((size * percent).div_ceil(100)));
    let party = |mask: u16| {
        let ranks = &groups[group];
        let picked = (0..ranks.len())
            .filter(|rank| mask >> rank & mask >> (rank + 7) & 1 == 1 || *rank == mask as usize % ranks.len());
        Party::of(&picked.map(|rank| ranks[rank]).collect::<Vec<_>>())
    };
    let offset = Bytes(size * index as u64);
    Chunk {
        bytes,
        group: group as u32,
        sources: party(from),
        destinations: party(to),
        source_offset: offset,
        destination_offset: offset,
    }
}

fn solve(topology: &Topology, collective: &Collective, seed: u64) -> Solution {
    let mut options = Options::default();
    (options.seed, options.effort) = (seed, Effort::Quick);
    tacos::synthesize(topology, collective, &options).unwrap()
}

fn file(solution: &Solution) -> Vec<u8> {
    let mut bytes = Vec::new();
    tacos::formats::schedule::write(&solution.schedule, &mut bytes).unwrap();
    bytes
}

proptest! {
    #![proptest_config(fabrics::seeded(150))]

    #[test]
    fn schedules_are_valid_tight_and_never_under_the_bound((topology, collective) in problems(), seed: u64) {
        let Solution { schedule, report, .. } = solve(&topology, &collective, seed);
        prop_assert_eq!(tacos::verify_same_bits(&schedule), Ok(()));
        prop_assert!(report.time >= report.bound.time, "{:?}", report);
        let replayed = tacos::simulate(&schedule).unwrap();
        prop_assert_eq!(replayed.time(), schedule.time());
        prop_assert_eq!(tacos::Report::of(&replayed).usage, report.usage);
    }

    #[test]
    fn the_engines_for_large_jobs_are_valid_or_decline((topology, mut collective) in problems(), relay: bool) {
        let mut options = Options::default();
        (collective.relay, options.effort) = (relay, Effort::Quick);
        for engine in ["overlay", "ports", "shortest-paths"] {
            options.engine = Some(engine.into());
            match tacos::synthesize(&topology, &collective, &options) {
                Ok(Solution { schedule, report, .. }) => {
                    prop_assert!(report.time >= report.bound.time);
                    // These lists have no gap and pass by the general simulator, which must agree once all start late.
                    let mut late = schedule.transfers().into_owned();
                    late.hops_mut().iter_mut().for_each(|hop| hop.start += Picos(7));
                    let late = Schedule { body: Body::Listed(late), ..schedule };
                    prop_assert_eq!(tacos::simulate(&late).unwrap().time(), report.time);
                }
                Err(error) => {
                    prop_assert!(matches!(error, SynthError::EngineMismatch { .. } | SynthError::Unreachable { .. }), "{error}");
                }
            }
        }
    }

    #[test]
    fn reducing_switches_are_used_validly_and_never_slow_a_job(
        (topology, mut collective) in problems().prop_filter("switches", |it| !it.0.switches().is_empty()),
        (chosen, relay) in (1..8u32, any::<bool>()),
    ) {
        let mut parts = topology.to_builder();
        let switches = (0..parts.switches.len() as u32).filter(|switch| chosen >> switch & 1 == 1 || *switch == 0);
        parts.reducing_switches = switches.map(|switch| NodeId(topology.npus() + switch)).collect();
        let mut options = Options::default();
        (collective.relay, options.effort) = (relay, Effort::Quick);
        if let Ok(plain) = tacos::synthesize(&topology, &collective, &options) {
            let Solution { schedule, report, .. } = solve(&parts.build().unwrap(), &collective, 0);
            prop_assert_eq!(tacos::verify_same_bits(&schedule), Ok(()));
            prop_assert!(report.bound.time <= report.time && report.time <= plain.report.time, "{:?}", report);
            prop_assert_eq!(tacos::simulate(&schedule).unwrap().time(), report.time);
        }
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
        let replayed = tacos::judge::sim::simulate_on(schedule.clone(), Arc::new(parts.build().unwrap())).unwrap();
        prop_assert_eq!(tacos::verify_same_bits(&replayed), Ok(()));
    }

    #[test]
    fn no_textbook_algorithm_is_faster((topology, collective) in problems()) {
        let (time, mut options) = (solve(&topology, &collective, 0).report.time, Options::default());
        for &algorithm in Algorithm::ALL {
            options.algorithm = Some(algorithm);
            match tacos::synthesize(&topology, &collective, &options) {
                Ok(textbook) => prop_assert!(time <= textbook.report.time, "{algorithm}"),
                Err(error) => prop_assert!(matches!(error, SynthError::NotApplicable { .. }), "{error}"),
            }
        }
    }

    /// The verifier rejects any relay once they are forbidden.
    #[test]
    fn without_relays_a_job_is_solved_or_refused((topology, mut collective) in problems()) {
        let mut options = Options::default();
        (collective.relay, options.effort) = (false, Effort::Quick);
        match tacos::synthesize(&topology, &collective, &options) {
            Ok(solution) => prop_assert!(solution.report.time >= solution.report.bound.time),
            Err(error) => prop_assert!(matches!(error, SynthError::Unreachable { .. } | SynthError::NoMeetingPoint { .. }), "{error}"),
        }
    }
}
