//! The predicted time of a step's lines on meshes and tori.

use proptest::prelude::*;
use proptest::sample::select;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use tacos::formats::topology::Machine;
use tacos::judge::bound::lower_bound;
use tacos::model::collective::Job;
use tacos::model::step::{Axis, Pattern, Step, Traffic};
use tacos::tools::place::wiring::Wiring;
use tacos::tools::predict::Routing;
use tacos::tools::step::Library;
use tacos::{Bandwidth, Bytes, Fault, Kind, NodeId, Picos, PredictError, Predictor, Topology};

/// A second of one link.
const SIZE: Bytes = Bytes(1_000_000_000);

fn wiring(shape: &[u32], wraps: bool) -> Wiring {
    Wiring {
        shape: shape.to_vec(),
        wraparound: vec![wraps; shape.len()],
        twisted: false,
        bandwidth: Bandwidth::new(1e9).unwrap(),
        latency: Picos::ZERO,
        slices: 1,
        within_chip: None,
        dcn: Some((Bandwidth::new(1e7).unwrap(), Picos::ZERO)),
    }
}

/// One line on the middle one of three axes.
fn step(pattern: Pattern, [stride, ranks]: [u32; 2], chips: u32) -> Step {
    let axes = [stride, ranks, chips / stride / ranks].map(|size| Axis { name: String::new(), size });
    Step::new(axes.into(), vec![Traffic::new(vec![1], pattern, SIZE)])
}

fn predict(topology: &Topology, step: &Step, npus: &[NodeId]) -> Result<Picos, PredictError> {
    let predictor = Predictor::new(topology, &Machine::default());
    Library::new(&predictor, Routing::Adaptive, npus).line(step, &step.traffic[0])
}

fn seconds(topology: &Topology, kind: Kind, group: [u32; 2]) -> f64 {
    let npus = Vec::from_iter((0..topology.npus()).map(NodeId));
    predict(topology, &step(Pattern::Collective(kind), group, topology.npus()), &npus).unwrap().seconds()
}

#[test]
fn regular_groups_take_their_known_times() {
    let two_slices = Wiring { slices: 2, ..wiring(&[4, 4], true) };
    for (wiring, kind, group, known) in [
        // A line, a ring, and two rings that share each link.
        (wiring(&[8, 8], false), Kind::AllGather, [1, 8], 7.0 / 8.0),
        (wiring(&[8, 8], true), Kind::AllGather, [1, 8], 7.0 / 16.0),
        (wiring(&[8, 8], true), Kind::AllGather, [2, 4], 3.0 / 4.0),
        // All links of a torus, those of a mesh's corner, and all of the mesh's.
        (wiring(&[4, 4, 8], true), Kind::ReduceScatter, [1, 128], 127.0 / 128.0 / 6.0),
        (wiring(&[8, 8], false), Kind::AllGather, [1, 64], 63.0 / 64.0 / 2.0),
        (wiring(&[8, 8], false), Kind::AllReduce, [1, 64], 2.0 * 63.0 / 224.0),
        // The middle of the longest axis.
        (wiring(&[4, 8], false), Kind::AllToAll, [1, 32], 2.0),
        (wiring(&[4, 4, 8], true), Kind::AllToAll, [1, 128], 1.0),
        // Half of the buffer enters each slice, through sixteen ports.
        (two_slices, Kind::AllGather, [1, 32], 100.0 / 32.0),
    ] {
        let found = seconds(&wiring.topology("").unwrap(), kind, group);
        assert!((found / known - 1.0).abs() < 1e-6, "{kind} {group:?} on {:?}: {found}, not {known}", wiring.shape);
    }
}

#[test]
fn latency_follows_the_diameter_and_a_twist_shortens_an_all_to_all() {
    let slow = Wiring { latency: Picos::from_micros(1e6), ..wiring(&[8, 8, 8], true) };
    assert!((12.0..12.2).contains(&seconds(&slow.topology("").unwrap(), Kind::AllGather, [1, 512])));
    let twisted = Wiring { twisted: true, ..wiring(&[4, 4, 8], true) }.topology("").unwrap();
    assert!((0.55..0.6).contains(&seconds(&twisted, Kind::AllToAll, [1, 128])));
}

#[test]
fn a_dead_link_opens_a_ring_and_a_line_goes_round_it_only_with_relays() {
    let damaged = |wraps| wiring(&[8, 8], wraps).topology("").unwrap().with_faults(&[Fault::Link("11-12")]).unwrap();
    assert!((seconds(&damaged(true), Kind::AllGather, [1, 8]) - 7.0 / 8.0).abs() < 1e-6);
    // Each row beside it takes half of its bytes.
    assert!((seconds(&damaged(false), Kind::AllReduce, [1, 8]) - 1.5).abs() < 1e-6);
    let step = Step { relay: false, ..step(Pattern::Collective(Kind::AllReduce), [1, 8], 64) };
    let refused = predict(&damaged(false), &step, &Vec::from_iter((0..64).map(NodeId)));
    assert_eq!(refused, Err(PredictError::Apart(NodeId(8), NodeId(12))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(32) })]

    #[test]
    fn any_groups_get_a_time_that_the_bound_allows(
        shape in select(vec![&[6][..], &[2, 3], &[4, 4], &[6, 4], &[2, 2, 3], &[3, 3, 6]]),
        (wraps, twisted, slices) in (any::<bool>(), any::<bool>(), 1..3u32),
        kind in select(vec![Kind::AllGather, Kind::AllReduce, Kind::AllToAll, Kind::Broadcast, Kind::Gather, Kind::Custom]),
        (stride, ranks, fault) in (1..4u32, 2..13u32, 0..4usize),
        shuffle in any::<Option<u64>>(),
    ) {
        let healthy = Wiring { twisted: twisted && wraps, slices, ..wiring(shape, wraps) }.topology("").unwrap();
        let (chips, fault) = (healthy.npus(), [Fault::Link("0-1"), Fault::Slow("0-1=0.2")].into_iter().nth(fault));
        let topology = healthy.with_faults(&Vec::from_iter(fault.filter(|_| shape.len() > 1))).unwrap();
        let stride = if chips % (2 * stride) == 0 { stride } else { 1 };
        let ranks = (ranks..).find(|ranks| (chips / stride) % ranks == 0 || ranks * stride > chips).unwrap().min(chips / stride);
        let mut npus = Vec::from_iter((0..chips).map(NodeId));
        shuffle.into_iter().for_each(|seed| npus.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed)));
        let pattern = if kind == Kind::Custom { Pattern::Shift } else { Pattern::Collective(kind) };
        let step = step(pattern.clone(), [stride, ranks], chips);
        let job = Job::new(&pattern.on(&topology, step.groups(&[1], &npus), SIZE), &topology).unwrap();
        let (time, bound) = (predict(&topology, &step, &npus).unwrap(), lower_bound(&topology, &job).time);
        prop_assert!(time.seconds() >= 0.999 * bound.seconds() && time < Picos::LIMIT, "{time} under {bound}");
    }
}
