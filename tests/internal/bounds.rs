//! The lower bounds: known answers, and comparisons with every cut and with schedules of small fabrics.

use super::common::fabrics::{self, gb};
use proptest::prelude::*;
use tacos::LinkModel::{AlphaBeta, Pipelined};
use tacos::judge::bound::{lower_bound, quick_bound};
use tacos::model::collective::{Chunk, Job, Party};
use tacos::{Algorithm, Bound, Bytes, Collective, Effort, Kind, NodeId, Options, Picos, SynthError, Topology};

const GB: Bytes = Bytes(1_000_000_000);

fn preset(name: &str) -> Topology {
    let source = tacos::formats::text::Source::read(super::repo_path(&format!("topologies/{name}.toml"))).unwrap();
    tacos::formats::topology::read(&source).unwrap().0
}

/// Duplex links as (end, end, GB/s), without latency. Nodes from `npus` up are switches.
fn fabric(npus: u32, links: impl IntoIterator<Item = (u32, u32, f64)>) -> Topology {
    one_way(npus, links.into_iter().flat_map(|(a, b, speed)| [(a, b, speed), (b, a, speed)]))
}

/// The same with directed links.
fn one_way(npus: u32, links: impl IntoIterator<Item = (u32, u32, f64)>) -> Topology {
    let mut parts = Topology::builder(npus);
    for (a, b, speed) in links {
        while npus + parts.switches.len() as u32 <= a.max(b) {
            parts.switch(format!("s{}", parts.switches.len()));
        }
        parts.link(NodeId(a), NodeId(b), gb(speed), Picos::ZERO);
    }
    parts.build().unwrap()
}

fn with_latency(topology: &Topology, latency: Picos) -> Topology {
    let mut parts = topology.to_builder();
    parts.links.iter_mut().for_each(|link| link.latency = latency);
    parts.build().unwrap()
}

/// A gigabyte of a custom collective.
fn chunk(group: u32, sources: &[u32], destinations: &[u32]) -> Chunk {
    let [sources, destinations] =
        [sources, destinations].map(|npus| Party::of(&npus.iter().copied().map(NodeId).collect::<Vec<_>>()));
    Chunk { bytes: GB, group, sources, destinations, source_offset: Bytes(0), destination_offset: Bytes(0) }
}

#[track_caller]
fn assert_seconds(bound: &Bound, seconds: f64) {
    assert!((bound.time.seconds() / seconds - 1.0).abs() < 1e-6, "{bound:?}");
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
        let npus: Vec<_> = (0..topology.npus()).collect();
        let ranks = prop::sample::subsequence(npus.clone(), 2..=npus.len()).prop_shuffle();
        (Just(with_latency(&topology, Picos::ZERO)), prop::collection::vec(ranks, 2))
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
            // Partitions and prices may prove more than any cut, but for some collectives with a root.
            let is_exact = matches!(kind, Kind::Gather | Kind::Scatter)
                || (kind.has_root() && topology.nodes() == groups[0].len());
            let most = if is_exact { 1.0 + 1e-7 } else { f64::INFINITY };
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

/// Few NPUs and many switches on one-way links, so that transfers share links. Up to three groups, with or without relays.
fn shared_problems() -> impl Strategy<Value = (Topology, Collective)> {
    fabrics::random(5, 4).prop_flat_map(|topology| {
        let npus: Vec<_> = (0..topology.npus()).collect();
        let ranks = prop::sample::subsequence(npus.clone(), 2..=npus.len()).prop_shuffle();
        let sizes = prop::sample::select(&[8, 48_000, 960_000_000][..]);
        (Just(topology), prop::collection::vec(ranks, 1..4), prop::sample::select(Kind::ALL), sizes, any::<[u8; 3]>())
            .prop_map(|(topology, groups, kind, size, [relay, sources, destinations])| {
                let mut collective = Collective::new(kind, Bytes(size));
                for (group, ranks) in (0..).zip(&groups) {
                    let sources = &ranks[..=usize::from(sources) % ranks.len()];
                    let destinations = &ranks[usize::from(destinations) % ranks.len()..];
                    collective.custom.push(Chunk { bytes: Bytes(size), ..chunk(group, sources, destinations) });
                    collective.groups.push(ranks.iter().copied().map(NodeId).collect());
                }
                collective.relay = relay % 2 == 0;
                (topology, collective)
            })
    })
}

proptest! {
    #![proptest_config(fabrics::seeded(60))]

    #[test]
    fn no_searched_or_textbook_schedule_beats_a_bound((topology, collective) in shared_problems()) {
        let job = Job::new(&collective, &topology).unwrap();
        let bounds = [lower_bound(&topology, &job), quick_bound(&topology, &job)];
        for algorithm in Algorithm::ALL.iter().copied().map(Some).chain([None]) {
            match tacos::synthesize(&topology, &collective, &Options { algorithm, effort: Effort::Quick, ..Options::default() }) {
                Ok(solution) => {
                    let time = solution.report.time;
                    prop_assert!(bounds.iter().all(|bound| bound.time <= time), "{algorithm:?}: {time} {bounds:?}");
                }
                Err(SynthError::NotApplicable { .. } | SynthError::Unreachable { .. } | SynthError::NoMeetingPoint { .. }) => {}
                Err(error) => prop_assert!(false, "{error}"),
            }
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
        let found = bound(&with_latency(&preset(name), Picos::ZERO), kind, &[]).time.micros();
        assert!((found - micros).abs() < 0.1, "{name} {kind}: {found}");
    }
}

#[test]
fn the_bottleneck_names_the_links_between_servers() {
    let servers = fabric(8, (0..8).map(|npu| (npu, 8 + npu / 4, 300.0)).chain([(0, 4, 12.5), (1, 5, 12.5)]));
    let bound = bound(&servers, Kind::Broadcast, &[]);
    assert_eq!(bound.bottleneck, "the 2 links into node1, 25 GB/s in all");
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
fn without_relays_a_group_cannot_use_the_ranks_of_another() {
    let topology = fabric(4, [(1, 3, 0.5), (1, 2, 40.0), (2, 3, 40.0), (0, 2, 40.0)]);
    let mut job = job(&topology, Kind::AllGather, &[&[0, 2], &[1, 3]]);
    assert!(lower_bound(&topology, &job).time.seconds() < 0.03);
    job.relay = false;
    for bound in [lower_bound(&topology, &job), quick_bound(&topology, &job)] {
        assert_seconds(&bound, 1.0);
        assert_eq!(bound.bottleneck, "the link into NPU 1, 500 MB/s, for group 1 without relays");
    }
}

#[test]
fn groups_without_relays_add_up_on_the_link_that_is_left_to_them() {
    // Each pair could go round the slow link through a rank of the other.
    let ports = [(0, 4, 50.0), (2, 4, 50.0), (1, 5, 50.0), (3, 5, 50.0)];
    let topology = fabric(4, ports.into_iter().chain([(4, 5, 1.0), (0, 3, 50.0), (2, 1, 50.0)]));
    let mut job = job(&topology, Kind::Broadcast, &[&[0, 1], &[2, 3]]);
    job.relay = false;
    assert_seconds(&lower_bound(&topology, &job), 2.0);
}

#[test]
fn transfers_add_up_on_a_link_that_all_must_cross() {
    // Every NPU sends up to one switch and receives from another.
    let bus = |npus| {
        one_way(npus, (0..npus).flat_map(|npu| [(npu, npus, 8.0), (npus + 1, npu, 8.0)]).chain([(npus, npus + 1, 4.0)]))
    };
    for (npus, kind, crossings) in [
        (2, Kind::AllReduce, 2.0),
        (2, Kind::AllGather, 1.0),
        (5, Kind::AllReduce, 8.0),
        (5, Kind::ReduceScatter, 4.0),
        (5, Kind::Broadcast, 4.0),
    ] {
        let bound = bound(&bus(npus), kind, &[]);
        assert_seconds(&bound, crossings / 4.0);
        assert_eq!(bound.bottleneck, "the load of any routing on the link s0->s1, 4 GB/s");
    }
}

#[test]
fn ranks_behind_one_port_each_send_through_it_whatever_relays_do() {
    // NPUs 0 and 1 send up to switch 3 and receive from switch 5. Only the root, 4, joins those, and has a relay.
    let ports = [(0, 3, 9.0), (1, 3, 9.0), (5, 0, 9.0), (5, 1, 9.0), (2, 4, 9.0), (4, 2, 9.0)];
    for (up, down) in [(1.0, 1.0), (1.0, 1.5), (1.5, 1.0)] {
        let topology = one_way(3, ports.into_iter().chain([(3, 4, up), (4, 5, down)]));
        assert_seconds(&bound(&topology, Kind::AllReduce, &[&[0, 1]]), 2.0);
    }
}

#[test]
fn one_leafs_ports_and_uplink_bound_an_all_reduce_together() {
    // NPUs 0-3 and the rest are five parts: 8 transfers over four ports and the uplink.
    let ports = (0..9).map(|npu| if npu < 4 { (npu, 9, 1.0) } else { (npu, 10, 1.25) });
    let topology = fabric(9, ports.chain([(9, 10, 0.75)]));
    assert_seconds(&bound(&topology, Kind::AllReduce, &[]), 8.0 / 4.75);
}

#[test]
fn a_relay_saves_a_reduction_less_than_its_bandwidth() {
    // Four ranks and a relay receive at 1 GB/s. A byte takes 3 transfers into ranks, or 3 into the relay and 1 into a rank.
    let star = one_way(5, (0..5).flat_map(|npu| [(npu, 5, 90.0), (5, npu, 1.0)]));
    let bound = bound(&star, Kind::ReduceScatter, &[&[0, 1, 2, 3]]);
    assert_seconds(&bound, 3.0 / (4.0 + 2.0 / 3.0));
    assert!(bound.bottleneck.ends_with("those of relays count for 2/3"), "{bound:?}");
}

#[test]
fn relays_behind_a_ranks_uplink_add_nothing() {
    // NPUs 0-4 are ranks on the spine. Rank 5 shares a leaf with two relays.
    let topology = fabric(8, (0..8).map(|npu| (npu, 8 + npu / 5, 1.0)).chain([(8, 9, 1.0)]));
    assert_seconds(&bound(&topology, Kind::AllReduce, &[&[0, 1, 2, 3, 4, 5]]), 10.0 / 6.0);
}

#[test]
fn a_custom_chunk_is_reduced_and_spread_between_parts() {
    let topology = fabric(4, [(0, 4, 1.0), (1, 4, 1.0), (2, 4, 1.0), (2, 3, 5.0)]);
    let mut collective = Collective::new(Kind::Custom, GB);
    collective.custom.push(chunk(0, &[0, 1, 2], &[0, 1, 3]));
    assert_seconds(&lower_bound(&topology, &Job::new(&collective, &topology).unwrap()), 4.0 / 3.0);
}

#[test]
fn latency_adds_to_the_wire_time_of_the_data_that_travels_far() {
    // Each of the two shares takes 1 s on the root's link. The near one hides 1 s of the far one's latency.
    // Where a second message would cost a second latency, the two shares do best to leave together.
    let mut parts = fabric(3, [(0, 1, 1.0 / 3.0), (1, 2, 100.0)]).to_builder();
    let cases =
        [(Pipelined, 0.25, 2.5), (Pipelined, 3.0, 4.5), (AlphaBeta, 0.25, 2.75 + 1.0 / 301.0), (AlphaBeta, 3.0, 4.5)];
    for (model, far, seconds) in cases {
        let near = 0.5;
        parts.link_model = model;
        (0..4).for_each(|link| parts.links[link].latency = Picos::from_micros(1e6 * if link < 2 { near } else { far }));
        let line = parts.clone().build().unwrap();
        for kind in [Kind::Gather, Kind::Scatter] {
            assert_seconds(&bound(&line, kind, &[]), seconds);
            assert_seconds(&quick_bound(&line, &job(&line, kind, &[])), seconds);
        }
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
        collective.custom.push(chunk(0, &[from], &[to]));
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
