//! The lower bounds: known answers, and comparisons with every cut of small fabrics.

use crate::fabrics::{self, gb};
use proptest::prelude::*;
use tacos::bound::{lower_bound, quick_bound};
use tacos::collective::{Chunk, Job, Party};
use tacos::{Bound, Bytes, Collective, Kind, NodeId, Picos, Topology};

const GB: Bytes = Bytes(1_000_000_000);

fn preset(name: &str) -> Topology {
    let source = tacos::input::Source::read(crate::repo_path(&format!("topologies/{name}.toml"))).unwrap();
    tacos::topology::read(&source).unwrap().0
}

/// Duplex links as (end, end, GB/s), without latency. Nodes from `npus` up are switches.
fn fabric(npus: u32, links: impl IntoIterator<Item = (u32, u32, f64)>) -> Topology {
    let mut parts = Topology::builder(npus);
    for (a, b, speed) in links {
        while npus + parts.switches.len() as u32 <= a.max(b) {
            parts.switch(format!("s{}", parts.switches.len()));
        }
        parts.duplex(NodeId(a), NodeId(b), gb(speed), Picos::ZERO);
    }
    parts.build().unwrap()
}

fn job(topology: &Topology, kind: Kind, groups: &[&[u32]]) -> Job {
    let mut collective = Collective::new(kind, GB);
    collective.groups = groups.iter().map(|ranks| ranks.iter().copied().map(NodeId).collect()).collect();
    Job::new(&collective, topology).unwrap()
}

fn bound(topology: &Topology, kind: Kind, groups: &[&[u32]]) -> Bound {
    lower_bound(topology, &job(topology, kind, groups))
}

/// The highest bound of any cut in microseconds, from the chunks themselves.
fn every_cut(topology: &Topology, job: &Job) -> f64 {
    let shares = job.shares();
    let micros = |set: u32| {
        let inside = |node: &NodeId| set >> node.0 & 1 == 1;
        let crossing = shares.iter().filter(|share| {
            let group = &job.groups[share.group as usize];
            share.sources.npus(group).iter().any(inside) && !share.destinations.npus(group).iter().all(inside)
        });
        let links = topology.links().iter().filter(|link| inside(&link.from) && !inside(&link.to));
        let speed: f64 = links.map(|link| link.bandwidth.bytes_per_second()).sum();
        crossing.map(|share| share.bytes.0 as f64 * 1e6 / speed).sum::<f64>()
    };
    (1..(1 << topology.nodes()) - 1).map(micros).fold(0.0, f64::max)
}

/// A fabric without latency, and two groups of its NPUs.
fn problems() -> impl Strategy<Value = (Topology, Vec<Vec<u32>>)> {
    fabrics::random(7, 3).prop_flat_map(|topology| {
        let mut parts = topology.to_builder();
        parts.links.iter_mut().for_each(|link| link.latency = Picos::ZERO);
        let npus: Vec<_> = (0..topology.npus()).collect();
        let ranks = prop::sample::subsequence(npus.clone(), 2..=npus.len()).prop_shuffle();
        (Just(parts.build().unwrap()), prop::collection::vec(ranks, 2))
    })
}

proptest! {
    #![proptest_config(fabrics::seeded(100))]

    #[test]
    fn the_bound_matches_an_enumeration_of_all_cuts((topology, groups) in problems()) {
        for &kind in Kind::ALL.iter().filter(|&&kind| kind != Kind::Custom) {
            let job = job(&topology, kind, &[&groups[0]]);
            let bound = lower_bound(&topology, &job);
            let ratio = bound.time.micros() / every_cut(&topology, &job);
            // Partitions and prices may prove more than any cut.
            let most = if matches!(kind, Kind::AllReduce | Kind::AllToAll) { f64::INFINITY } else { 1.0 + 1e-7 };
            let least = if kind == Kind::AllToAll { 0.995 } else { 1.0 - 1e-7 };
            prop_assert!((least..=most).contains(&ratio), "{kind}: {ratio}");
            prop_assert!(bound.exhaustive && quick_bound(&topology, &job).time <= bound.time);
        }
    }

    #[test]
    fn groups_together_need_at_least_the_slowest_and_at_most_their_sum((topology, groups) in problems()) {
        for &kind in Kind::ALL.iter().filter(|&&kind| kind != Kind::Custom) {
            let [a, b] = [0, 1].map(|group| bound(&topology, kind, &[&groups[group]]).time);
            let both = bound(&topology, kind, &[&groups[0], &groups[1]]).time;
            prop_assert!(both >= a.max(b) && both.micros() <= (a + b).micros() * 1.01, "{kind}: {a} {b} {both}");
        }
    }
}

#[test]
fn presets_have_their_known_bounds() {
    for (name, kind, micros) in [
        ("dgx1", Kind::AllGather, 5833.3),
        ("dgx1", Kind::AllReduce, 11666.7),
        ("dgx1", Kind::AllToAll, 13333.3),
        ("dgx1", Kind::Broadcast, 6666.7),
        ("a100-2x8", Kind::AllGather, 2884.6),
        ("a100-2x8", Kind::Gather, 2884.6),
        ("a100-4x8", Kind::ReduceScatter, 3750.0),
        ("a100-4x8", Kind::AllReduce, 7500.0),
        ("a100-4x8", Kind::AllToAll, 30000.0),
        ("mi250-1x16", Kind::AllReduce, 5833.3),
        ("torus-8x8", Kind::AllToAll, 1e15 / (50u64 << 30) as f64),
    ] {
        let found = bound(&preset(name), kind, &[]).time.micros();
        assert!((found - micros).abs() < 0.1, "{name} {kind}: {found}");
    }
}

#[test]
fn the_bottleneck_names_the_links_between_servers() {
    let servers = fabric(8, (0..8).map(|npu| (npu, 8 + npu / 4, 300.0)).chain([(0, 4, 12.5), (1, 5, 12.5)]));
    let bound = bound(&servers, Kind::Broadcast, &[]);
    assert_eq!(bound.bottleneck, "the 2 links into NPUs 4-7 and switch s1, 25 GB/s in all");
    assert_eq!(bound.links.iter().map(|&id| servers.link_label(id)).collect::<Vec<_>>(), ["0->4", "1->5"]);
    let slow = self::bound(&fabric(2, [(0, 1, 0.002)]), Kind::AllGather, &[]);
    assert_eq!(slow.bottleneck, "the link into NPU 0, 2 MB/s");
}

#[test]
fn a_relay_may_reduce_and_copy_but_a_switch_may_not() {
    let star = |npus| fabric(npus, (0..4).map(|npu| (npu, 4, 1.0)));
    assert_eq!(bound(&star(4), Kind::AllReduce, &[]).time.seconds(), 1.5);
    assert_eq!(bound(&star(5), Kind::AllReduce, &[&[0, 1, 2, 3]]).time.seconds(), 1.0);
}

#[test]
fn forbidding_relays_takes_their_links_out_of_the_bound() {
    let topology = fabric(3, [(0, 1, 1.0), (0, 2, 3.0), (2, 1, 3.0)]);
    let mut job = job(&topology, Kind::Broadcast, &[&[0, 1]]);
    assert!((lower_bound(&topology, &job).time.seconds() - 0.25).abs() < 1e-9);
    job.relay = false;
    for bound in [lower_bound(&topology, &job), quick_bound(&topology, &job)] {
        assert!((bound.time.seconds() - 1.0).abs() < 1e-9, "{bound:?}");
    }
}

#[test]
fn groups_add_up_on_a_shared_link() {
    let dumbbell = fabric(4, [(0, 4, 9.0), (1, 4, 9.0), (2, 5, 9.0), (3, 5, 9.0), (4, 5, 1.0)]);
    assert_eq!(bound(&dumbbell, Kind::AllReduce, &[&[0, 2], &[1, 3]]).time.seconds(), 2.0);
}

#[test]
fn prices_prove_more_than_any_cut() {
    // On K(2,3) these four pairs are two hops apart, and 16 hops share 12 links. No cut proves more than 1 s.
    let topology = fabric(5, (0..2).flat_map(|a| (2..5).map(move |b| (a, b, 1.0))));
    let mut collective = Collective::new(Kind::Custom, GB);
    for (from, to) in [(0, 1), (2, 3), (3, 4), (4, 2)].into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        let (sources, destinations) = (Party::One(NodeId(from)), Party::One(NodeId(to)));
        let (source_offset, destination_offset) = (Bytes(0), Bytes(0));
        collective.custom.push(Chunk { bytes: GB, group: 0, sources, destinations, source_offset, destination_offset });
    }
    let job = Job::new(&collective, &topology).unwrap();
    assert_eq!(every_cut(&topology, &job), 1e6);
    assert!((lower_bound(&topology, &job).time.seconds() - 4.0 / 3.0).abs() < 1e-6);
}

#[test]
fn failed_npus_carry_nothing_and_startup_adds() {
    let mut parts = fabric(4, (0..4).map(|npu| (npu, (npu + 1) % 4, 1.0))).to_builder();
    (parts.failed_npus, parts.startup) = (vec![NodeId(3)], Picos(7));
    assert_eq!(bound(&parts.build().unwrap(), Kind::Broadcast, &[]).time, Picos(1_000_000_000_007));
}

#[test]
fn a_large_fabric_gets_a_labelled_bound_from_its_bisection() {
    let ring = fabric(4000, (0..4000).map(|npu| (npu, (npu + 1) % 4000, 1.0)));
    let bound = bound(&ring, Kind::AllToAll, &[]);
    assert_eq!((bound.time.seconds(), bound.exhaustive, bound.links.len()), (500.0, false, 2));
}
