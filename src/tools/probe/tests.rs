//! Probes of simulated networks, in which flows share each link evenly.

use super::alike::alike;
use super::speeds::{Pair, Speeds, pairs, rounds};
use super::throughput::Throughput;
use super::{Path, between_hosts, explain, fabric, wiring};
use crate::formats::topology::write_toml;
use crate::model::topology::{NodeId, Topology};
use crate::runtime::Rank;
use itertools::Itertools;
use std::collections::{BTreeMap, VecDeque};

/// The links that a pair's flow crosses, each with its name and its MB/s.
type Route<'a> = &'a dyn Fn(Pair) -> Vec<(String, f64)>;

fn linked(slow: &[(Pair, f64)]) -> impl Fn(Pair) -> Vec<(String, f64)> {
    move |(a, b)| {
        let speed = slow.iter().find(|it| it.0 == (a.min(b), a.max(b))).map_or(100.0, |it| it.1);
        vec![(format!("{a} to {b}"), speed)]
    }
}

/// Each host is its rack and the speed of its port.
fn switched(hosts: &[(usize, f64)], uplink: f64) -> impl Fn(Pair) -> Vec<(String, f64)> {
    move |(a, b)| {
        let ((near, out), (far, back)) = (hosts[a], hosts[b]);
        let uplinks = [(format!("up {near}"), uplink), (format!("down {far}"), uplink)];
        let ports = [(format!("out {a}"), out), (format!("in {b}"), back)];
        ports.into_iter().chain(uplinks.into_iter().filter(|_| near != far)).collect()
    }
}

/// Hosts that forward along the shortest route. Each cable has its MB/s.
fn meshed(cables: &[(Pair, f64)]) -> impl Fn(Pair) -> Vec<(String, f64)> {
    move |(start, end)| {
        let mut routes = VecDeque::from([(start, Vec::new())]);
        loop {
            let (at, route) = routes.pop_front().unwrap();
            if at == end {
                return route;
            }
            for &((a, b), speed) in cables.iter().filter(|it| it.0.0 == at || it.0.1 == at) {
                let next = a + b - at;
                routes.push_back((next, [&route[..], &[(format!("{at} {FORWARDED} {next}"), speed)]].concat()));
            }
        }
    }
}

/// In the name of a link whose far end is a router, unless the route ends there.
const FORWARDED: &str = "into";

struct Probed {
    topology: Topology,
    paths: BTreeMap<Pair, f64>,
    steps: usize,
}

/// Every reading is off by up to 2%, and one in 23 is far too low or a little too high.
fn probe(hosts: usize, ranks_each: u32, route: Route<'_>, seed: usize) -> Probed {
    let (mut steps, mut count) = (0, seed);
    let mut gauge = |flows: &[Pair]| {
        steps += 1;
        let users = flows.iter().flat_map(|&flow| route(flow)).map(|link| link.0).counts();
        let throughput = |&flow: &Pair| {
            count += 1;
            let speed = route(flow).iter().map(|(name, speed)| speed / users[name] as f64).fold(f64::MAX, f64::min);
            let speed = speed * 1e6 * (0.98 + 0.01 * (count * 7 % 5) as f64);
            match count % 46 {
                0 => Throughput { steady: None, sustained: 0.4 * speed },
                23 => Throughput { steady: None, sustained: 1.1 * speed },
                _ => Throughput { steady: Some(speed), sustained: speed },
            }
        };
        Ok(flows.iter().map(throughput).collect())
    };
    let mut speeds = Speeds::measure(hosts, &mut gauge, &|_| ()).unwrap();
    let is_unrouted = |&pair: &Pair| route(pair).iter().rev().skip(1).all(|link| !link.0.contains(FORWARDED));
    let neighbours = Vec::from_iter((0..hosts).tuple_combinations().filter(is_unrouted));
    let wiring = explain(&mut speeds, &neighbours, &|_| 20e-6).unwrap();
    let paths = between_hosts(&mut speeds, &wiring, 32).unwrap();
    let ranks = |host| Vec::from_iter((0..ranks_each).map(|rank| Rank(host * ranks_each + rank)));
    let local = Path { bytes_per_second: 3e9, seconds: 10e-6 };
    Probed { topology: fabric::build(&Vec::from_iter((0..hosts as u32).map(ranks)), &wiring, local), paths, steps }
}

fn text(topology: &Topology) -> String {
    let mut text = Vec::new();
    write_toml(topology, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// The MB/s of the route that crosses the fewest switches and no other rank.
fn speed(topology: &Topology, (from, to): Pair) -> f64 {
    let mut reached = vec![(NodeId(from as u32), f64::MAX)];
    loop {
        let onward = |&(node, speed): &(NodeId, f64)| {
            let links = topology.links().iter().filter(move |link| link.from == node);
            links.map(move |link| (link.to, speed.min(link.bandwidth.bytes_per_second() / 1e6)))
        };
        reached = reached.iter().flat_map(onward).filter(|it| it.0.index() == to || !topology.is_npu(it.0)).collect();
        if let Some(&(_, speed)) = reached.iter().find(|it| it.0.index() == to) {
            return speed;
        }
    }
}

/// Under each shift of the noise: the switches, every pair's speed, equal links for equal speeds, and alike results.
fn assert_finds(hosts: usize, route: Route<'_>, switches: usize) {
    let truth = |pair| route(pair).iter().map(|link| link.1).fold(f64::MAX, f64::min);
    let first = text(&probe(hosts, 1, route, 0).topology);
    for seed in 0..46 {
        let topology = probe(hosts, 1, route, seed).topology;
        let found = text(&topology);
        assert_eq!(topology.switches().len(), switches, "seed {seed}: {found}");
        assert!(pairs(hosts).all(|it| (speed(&topology, it) / truth(it) - 1.0).abs() < 0.04), "seed {seed}: {found}");
        let classes = |speed: &dyn Fn(Pair) -> f64| pairs(hosts).map(|it| speed(it).to_bits()).unique().count();
        assert_eq!(classes(&|pair| speed(&topology, pair)), classes(&truth), "seed {seed}: {found}");
        assert!(alike(&first, &found), "seed {seed}: {first}{found}");
    }
}

#[test]
fn every_two_hosts_meet_in_one_round() {
    for hosts in 1..12 {
        let met = rounds(hosts).concat().into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        assert!(met.sorted().eq(pairs(hosts)));
        assert!(rounds(hosts).iter().all(|round| round.iter().flat_map(|&(a, b)| [a, b]).all_unique()));
    }
}

#[test]
fn separate_links_are_found_with_their_slow_ones() {
    for hosts in 2..=8 {
        assert_finds(hosts, &linked(&[]), 0);
        assert_finds(hosts, &linked(&[((0, 1), 20.0)]), 0);
        assert_finds(hosts, &linked(&[((0, 2), 10.0), ((1, 2), 10.0), ((3, 5), 50.0)]), 0);
    }
    assert_finds(4, &linked(&[(0, 2), (0, 3), (1, 2), (1, 3)].map(|pair| (pair, 25.0))), 0);
}

#[test]
fn a_switch_is_found_with_its_odd_ports() {
    for hosts in [3, 4, 7] {
        for ports in [[100.0, 100.0], [10.0, 100.0], [100.0, 50.0], [50.0, 50.0]] {
            let all = Vec::from_iter((0..hosts).map(|host| (0, ports.get(host).copied().unwrap_or(100.0))));
            assert_finds(hosts, &switched(&all, 0.0), 1);
        }
    }
    assert_finds(4, &switched(&[(0, 100.0), (0, 25.0), (0, 25.0), (0, 25.0)], 0.0), 1);
}

#[test]
fn racks_are_found_in_any_order_and_of_any_size() {
    let racks =
        [&[0, 1, 0, 1][..], &[0, 0, 1, 1, 1], &[0, 1, 0, 0, 1, 0], &[0, 0, 0, 0, 1, 1, 1, 1], &[0, 1, 2, 2, 1, 0]];
    for (racks, uplink) in racks.into_iter().cartesian_product([10.0, 50.0, 70.0]) {
        let hosts = Vec::from_iter(racks.iter().map(|&rack| (rack, 100.0)));
        assert_finds(hosts.len(), &switched(&hosts, uplink), racks.iter().unique().count() + 1);
    }
    assert_finds(5, &switched(&[(0, 100.0), (0, 100.0), (1, 60.0), (1, 100.0), (1, 100.0)], 30.0), 3);
}

#[test]
fn hosts_that_forward_get_only_their_cables() {
    let ring = |hosts: usize| Vec::from_iter((0..hosts).map(|host| ((host, (host + 1) % hosts), 100.0)));
    let cube = (0..8usize).tuple_combinations().filter(|(a, b)| (a ^ b).is_power_of_two()).map(|pair| (pair, 100.0));
    let (line, star) = (vec![((0, 1), 100.0), ((1, 2), 10.0)], Vec::from_iter((0..4).map(|host| ((host, 4), 100.0))));
    let mut damaged = ring(6);
    damaged[2].1 = 20.0;
    for (cables, seed) in [ring(4), ring(9), cube.collect(), line, star, damaged].iter().cartesian_product(0..46) {
        let (hosts, route) = (1 + cables.iter().map(|it| it.0.0.max(it.0.1)).max().unwrap(), meshed(cables));
        let Probed { topology, paths, .. } = probe(hosts, 1, &route, seed);
        let found = text(&topology);
        assert_eq!((topology.switches().len(), topology.links().len()), (0, 2 * cables.len()), "{seed}: {found}");
        for &((a, b), truth) in cables {
            assert!([(a, b), (b, a)].iter().all(|&it| (speed(&topology, it) / truth - 1.0).abs() < 0.04), "{found}");
        }
        let truth = |pair| 1e6 * route(pair).iter().map(|link| link.1).fold(f64::MAX, f64::min);
        assert!(pairs(hosts).all(|pair| (paths[&pair] / truth(pair) - 1.0).abs() < 0.11), "{seed}: {paths:?}");
    }
}

#[test]
fn routers_between_racks_make_no_mesh() {
    let hosts = Vec::from_iter((0..6).map(|host| (host % 2, 100.0)));
    let plain = switched(&hosts, 50.0);
    let routed = |pair| Vec::from_iter(plain(pair).into_iter().map(|it| (it.0.replace("up", FORWARDED), it.1)));
    assert_finds(6, &routed, 3);

    // Only the first host has no router between it and the others, but its port shows the switch.
    let plain = switched(&[(0, 100.0); 4], 0.0);
    let router = |(a, b): Pair| (a > 0 && b > 0).then(|| (FORWARDED.to_owned(), 1000.0));
    assert_finds(4, &|pair| router(pair).into_iter().chain(plain(pair)).collect(), 1);
}

#[test]
fn the_steps_grow_with_the_hosts_and_not_with_their_pairs() {
    let hosts = Vec::from_iter((0..48).map(|host| (host % 3, 100.0)));
    let Probed { topology, paths, steps } = probe(hosts.len(), 1, &switched(&hosts, 40.0), 0);
    assert_eq!(topology.switches().len(), 4);
    assert!(steps < 6 * hosts.len(), "{steps} steps");
    assert!(paths.iter().all(|(&(a, b), &speed)| (speed > 70e6) == (a % 3 == b % 3) && speed > 35e6));
}

#[test]
fn ranks_share_their_hosts_links_and_no_route_passes_through_a_host() {
    let topology = probe(3, 2, &linked(&[((0, 1), 10.0)]), 0).topology;
    assert_eq!(topology.hosts()[1].npus, [NodeId(2), NodeId(3)]);
    assert_eq!([(0, 1), (1, 2), (3, 4)].map(|pair| speed(&topology, pair).log10().round()), [3.0, 1.0, 2.0]);
    let between = topology.links().iter().filter(|link| !topology.is_npu(link.from) && !topology.is_npu(link.to));
    assert_eq!(between.clone().count(), 6);
    assert!(between.clone().all(|link| between.clone().all(|next| next.from != link.to)));
}

#[test]
fn a_changed_or_damaged_network_is_not_alike() {
    let of = |hosts, each, route: Route<'_>| text(&probe(hosts, each, route, 1).topology);
    let all = [
        of(4, 1, &linked(&[])),
        of(4, 1, &linked(&[((0, 1), 50.0)])),
        of(4, 1, &linked(&[((0, 1), 25.0)])),
        of(4, 1, &linked(&[((2, 3), 50.0)])),
        of(4, 1, &switched(&[(0, 100.0); 4], 0.0)),
        of(4, 1, &switched(&[(0, 50.0); 4], 0.0)),
        of(4, 1, &switched(&[(0, 100.0), (0, 100.0), (1, 100.0), (1, 100.0)], 50.0)),
        of(4, 1, &switched(&[(0, 100.0), (1, 100.0), (0, 100.0), (1, 100.0)], 50.0)),
        of(2, 2, &linked(&[])),
        of(2, 2, &linked(&[((0, 1), 50.0)])),
        of(1, 4, &linked(&[])),
        of(1, 1, &linked(&[])),
    ];
    for ((a, first), (b, second)) in all.iter().enumerate().cartesian_product(all.iter().enumerate()) {
        assert_eq!(alike(first, second), a == b, "{first}{second}");
    }
    let racks = &all[6];
    assert!((0..racks.trim_end().len()).all(|end| !alike(racks, &racks[..end])));
    assert!(!alike("", "") && !alike("npus = ", "npus = "));
    assert!(!alike(&all[0], &all[0].replace("20 us", "2 ms")));
}

#[test]
fn load_may_change_the_speed_within_a_host() {
    let idle = text(&probe(1, 4, &linked(&[]), 0).topology);
    let busy = idle.replace("3 GB/s", "0.9 GB/s").replace("5 us", "30 us");
    assert!(idle != busy && alike(&idle, &busy));
}

#[test]
fn unsteady_fast_flows_are_equal_but_do_not_hide_a_slow_link() {
    for (seed, slowest) in (0..20).cartesian_product([None, Some(6e6)]) {
        let mut count = seed;
        let mut gauge = |flows: &[Pair]| {
            let throughput = |&(a, b): &Pair| {
                count += 1;
                let steady = slowest.filter(|_| a + b == 1);
                Throughput {
                    steady,
                    sustained: steady.unwrap_or(1e8 * f64::from(5 + count * 7 % 11) / flows.len() as f64),
                }
            };
            Ok(flows.iter().map(throughput).collect())
        };
        let wiring = wiring::infer(&mut Speeds::measure(5, &mut gauge, &|_| ()).unwrap(), &|_| 20e-6).unwrap();
        let speeds = Vec::from_iter(wiring.wires.iter().map(|wire| wire.bytes_per_second as u64).sorted().dedup());
        assert_eq!((speeds.len(), speeds[0] < 10_000_000), (1 + usize::from(slowest.is_some()), slowest.is_some()));
    }
}
