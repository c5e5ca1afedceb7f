//! The textbook algorithms: known answers, laws on random fabrics, and `synth --algorithm`.

use crate::common::fabrics::gb;
use crate::{Sandbox, tacos};
use std::num::NonZeroU32;
use tacos::{
    Algorithm, Bandwidth, Bytes, Chunking, Collective, Kind, NodeId, Options, Picos, Solution, SynthError, Topology,
};

fn solve(topology: &Topology, collective: &Collective, algorithm: Algorithm) -> Result<Solution, SynthError> {
    let mut options = Options::default();
    options.algorithm = Some(algorithm);
    tacos::synthesize(topology, collective, &options)
}

fn report(topology: &Topology, kind: Kind, size: u64, algorithm: Algorithm) -> tacos::Report {
    solve(topology, &Collective::new(kind, Bytes(size)), algorithm).unwrap().report
}

fn gib(per_second: u64) -> Bandwidth {
    Bandwidth::new((per_second << 30) as f64).unwrap()
}

fn one_switch(npus: u32, speed: Bandwidth, micros: f64) -> Topology {
    let mut parts = Topology::builder(npus);
    let switch = parts.switch("switch");
    (0..npus).for_each(|npu| parts.duplex(NodeId(npu), switch, speed, Picos::from_micros(micros)));
    parts.build().unwrap()
}

/// Servers of eight GPUs, each with NICs that all of its GPUs share.
fn servers(count: u32, inside: Bandwidth, nics: u32, nic: Bandwidth) -> Topology {
    let mut parts = Topology::builder(8 * count);
    let network = parts.switch("network");
    for server in 0..count {
        let switch = parts.switch(format!("server{server}"));
        (0..8).for_each(|gpu| parts.duplex(NodeId(8 * server + gpu), switch, inside, Picos::ZERO));
        (0..nics).for_each(|_| parts.duplex(switch, network, nic, Picos::ZERO));
    }
    parts.build().unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, within: f64) {
    assert!((value - expected).abs() <= within, "{value} is not {expected}");
}

#[test]
fn a_ring_on_one_switch_attains_the_bound() {
    let ring = report(&one_switch(8, gb(300.0), 0.0), Kind::AllGather, 1 << 30, Algorithm::Ring);
    assert_near(ring.time.micros(), 3131.7, 0.05);
    assert_near(ring.busbw / 1e9, 300.0, 0.001);
}

#[test]
fn ring_and_direct_all_reduce_tie_on_one_switch() {
    for algorithm in [Algorithm::Ring, Algorithm::Direct] {
        assert_near(
            report(&one_switch(8, gib(50), 0.0), Kind::AllReduce, 100 << 20, algorithm).time.micros(),
            3418.0,
            0.05,
        );
    }
}

#[test]
fn a_hierarchy_beats_the_ring_through_one_nic() {
    let fabric = servers(2, gb(3000.0), 1, gb(12.5));
    let busbw = |algorithm| report(&fabric, Kind::AllReduce, 1 << 30, algorithm).busbw / 1e9;
    assert_near(busbw(Algorithm::Ring), 12.5, 0.01);
    let hierarchy = busbw(Algorithm::DimensionByDimension);
    assert!((23.2..=23.44).contains(&hierarchy), "{hierarchy}");
}

#[test]
fn rings_use_every_nic() {
    let busbw = report(&servers(3, gb(300.0), 4, gb(25.0)), Kind::AllReduce, 1 << 30, Algorithm::Ring).busbw / 1e9;
    assert!((96.0..=100.001).contains(&busbw), "{busbw}");
}

#[test]
fn rings_use_every_nvlink_of_a_dgx1() {
    let summary = tacos("synth dgx1 --algorithm ring --format json").json();
    assert_near(summary["busbw_gb_per_s"].as_f64().unwrap(), 150.0, 0.5);
}

#[test]
fn one_message_takes_what_astra_sim_says() {
    let wired = |joined: fn(u32, u32) -> bool| {
        let mut parts = Topology::builder(8);
        for (a, b) in (0..8).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|&(a, b)| joined(a, b)) {
            parts.duplex(NodeId(a), NodeId(b), gib(50), Picos::from_micros(0.5));
        }
        parts.build().unwrap()
    };
    let mut message = Collective::new(Kind::Broadcast, Bytes(1 << 20));
    (message.groups, message.chunks) = (vec![vec![NodeId(1), NodeId(4)]], Chunking::Fixed(NonZeroU32::MIN));
    let (ring, full) = (wired(|a, b| a - b == 1 || a - b == 7), wired(|_, _| true));
    for (fabric, nanos) in [(ring, 60093.0), (full, 20031.0), (one_switch(8, gib(50), 0.5), 20531.0)] {
        assert_near(solve(&fabric, &message, Algorithm::Direct).unwrap().report.time.micros() * 1e3, nanos, 1.0);
    }
}

#[test]
fn doubling_takes_one_latency_per_bit() {
    let time = |npus, kind| {
        report(&one_switch(npus, gb(50.0), 0.5), kind, 1024, Algorithm::RecursiveHalvingDoubling).time.micros()
    };
    assert_near(time(64, Kind::AllGather), 6.0202, 0.0001);
    assert_near(time(64, Kind::AllReduce), 6.1229, 0.0001);
    for kind in [Kind::AllGather, Kind::ReduceScatter, Kind::AllToAll, Kind::Broadcast, Kind::Gather, Kind::Scatter] {
        assert!(time(23, kind) < 5.2, "{kind}");
    }
}

#[test]
fn two_trees_fill_a_link_in_both_directions() {
    for npus in [8, 13] {
        let trees = report(&one_switch(npus, gb(50.0), 0.0), Kind::Broadcast, 1 << 30, Algorithm::DoubleBinaryTree);
        assert!(trees.efficiency() > 0.97, "{npus}: {}", trees.efficiency());
    }
}

#[test]
fn dimensions_keep_every_axis_of_a_torus_busy() {
    let summary = tacos("synth torus-4x4x4 --algorithm dimension-by-dimension --format json").json();
    assert!(summary["time_us"].as_f64().unwrap() < 1.05 * summary["lower_bound_us"].as_f64().unwrap(), "{summary}");
}

#[test]
fn a_textbook_schedule_is_a_file_like_any_other() {
    let sandbox = Sandbox::new();
    for algorithm in ["Ring", "halving_doubling", "tree", "hierarchical"] {
        let line = format!("synth a100-2x8 all-reduce --size 4KiB --algorithm {algorithm} -o s.json --format json");
        let summary = sandbox.run(&line).json();
        sandbox.run("verify s.json").ok();
        assert_eq!(sandbox.run("sim s.json --format json").json()["time_us"], summary["time_us"].as_f64().unwrap());
    }
}

#[test]
fn an_algorithm_that_does_not_apply_says_why() {
    tacos("synth dgx1 --algorithm double-binary-tree").fails(2, &["double-binary-tree", "not all-gather"]);
    tacos("synth a100-1x8 --algorithm dimension-by-dimension").fails(2, &["two or more dimensions"]);
    tacos("synth ring-8 custom-shift --algorithm ring").fails(2, &["no textbook form"]);
    tacos("synth ring-8 --algorithm rnig").fails(2, &["did you mean \"ring\""]);
    tacos("synth torus-8x8 --algorithm ring --chunks 1000000").fails(2, &["memory"]);
}
