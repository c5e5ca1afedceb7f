//! The textbook algorithms: known answers, laws on random fabrics, and `synth --algorithm`.

use super::common::fabrics::{random, seeded};
use proptest::prelude::*;
use std::num::NonZeroU32;
use std::sync::Arc;
use tacos::model::collective::{Job, Layout};
use tacos::synth::engines::textbook;
use tacos::{Algorithm, Bytes, Chunking, Collective, Kind, NodeId, Options, Picos, Solution, SynthError, Topology};

fn solve(topology: &Topology, collective: &Collective, algorithm: Algorithm) -> Result<Solution, SynthError> {
    let options = Options { algorithm: Some(algorithm), ..Options::default() };
    tacos::synthesize(topology, collective, &options)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn every_algorithm_is_valid_and_never_under_the_bound(
        topology in random(9, 3),
        kind in prop::sample::select(&Kind::ALL[..8]),
        size in prop::sample::select(&[1, 1000, 300_000][..]),
        chunks in 0..4u32,
        members in prop::collection::vec(any::<u16>(), 0..3),
        relay in any::<bool>(),
    ) {
        let mut collective = Collective::new(kind, Bytes(size));
        collective.chunks = NonZeroU32::new(chunks).map_or(Chunking::Auto, Chunking::Fixed);
        let group = |mask: &u16| (0..topology.npus()).rev().filter(|npu| (mask | 1) >> npu & 1 == 1).map(NodeId).collect();
        (collective.groups, collective.relay) = (members.iter().map(group).collect(), relay);
        let (job, mut times) = (Job::new(&collective, &topology).unwrap(), Vec::new());
        for &algorithm in Algorithm::ALL {
            let solution = match solve(&topology, &collective, algorithm) {
                Err(SynthError::Unreachable { .. }) if !relay => return Ok(()),
                Err(SynthError::NotApplicable { .. }) if algorithm != Algorithm::Direct => continue,
                solution => solution.unwrap(),
            };
            prop_assert_eq!(tacos::verify_same_bits(&solution.schedule), Ok(()));
            prop_assert!(solution.report.time >= solution.report.bound.time, "{algorithm}");
            if chunks > 0 {
                prop_assert_eq!(&*solution.schedule.layout, &Layout::cut(&job, &vec![1; chunks as usize]));
            }
            times.push(solution.report.time);
        }
        // No floor hides the fastest variant from the search, however close its own time is.
        let (topology, fastest) = (Arc::new(topology), times.into_iter().min().unwrap());
        let best = |beat| textbook::fastest(&topology, &job, collective.chunks, Algorithm::ALL, beat, textbook::Allowance::Within(1 << 21)).unwrap();
        prop_assert_eq!(best(fastest + Picos(1)).map(|winner| winner.schedule.time), Some(fastest));
        prop_assert!(best(fastest).is_none());
    }
}
