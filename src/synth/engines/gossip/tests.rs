use super::*;
use crate::judge::verify::verify_same_bits as verify;
use crate::model::collective::{Chunk, Collective, Kind, Party};
use crate::model::schedule::{Body, Schedule};
use crate::simulate;
use crate::support::units::{Bandwidth, Bytes, Picos};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::num::NonZeroU32;
use std::sync::Arc;

const LATENCY: Picos = Picos(500_000);

/// Verifies one trial as written and as simulated.
fn trial(topology: &Topology, collective: &Collective, number: u32) -> Option<Schedule> {
    let job = Job::new(collective, topology).unwrap();
    let (layout, transfers) = schedule(topology, &job, collective.chunks, number, 1)?;
    let time = mirror::last_arrival(topology, &layout, &transfers);
    let draft = Schedule {
        topology: Arc::new(topology.clone()),
        layout: Arc::new(layout),
        body: Body::Listed(transfers),
        time,
    };
    verify(&draft).unwrap_or_else(|error| panic!("trial {number} of {collective:?} on {topology:?}: {error}"));
    let timed = simulate(&draft).unwrap();
    verify(&timed).unwrap();
    Some(timed)
}

/// The whole latencies that the first trial takes on links so fast that wire time hardly counts.
fn latencies(topology: &Topology, kind: Kind) -> u64 {
    trial(topology, &Collective::new(kind, Bytes(1024)), 0).unwrap().time.0 / LATENCY.0
}

fn fast() -> Bandwidth {
    Bandwidth::new(1e12).unwrap()
}

fn star(npus: u32) -> Topology {
    let mut star = Topology::builder(npus);
    let switch = star.switch("switch");
    (0..npus).for_each(|npu| star.duplex(NodeId(npu), switch, fast(), LATENCY));
    star.build().unwrap()
}

#[test]
fn a_switch_takes_the_steps_of_the_postal_model() {
    // After t latencies at most Fibonacci(t + 1) NPUs can have heard from any one.
    for (npus, steps) in [(2, 2), (8, 5), (13, 6), (64, 10)] {
        for &kind in Kind::ALL.iter().filter(|kind| !kind.is_custom() && !kind.reduces_and_spreads()) {
            assert_eq!(latencies(&star(npus), kind), steps, "{kind} on {npus}");
        }
    }
}

#[test]
fn an_all_reduce_doubles_on_any_number_of_ranks() {
    // A doubling crosses two links. A rank that sends to two holds its link for one latency more.
    for (npus, steps) in [(2, 2), (3, 4), (6, 6), (8, 6), (64, 12)] {
        assert_eq!(latencies(&star(npus), Kind::AllReduce), steps, "on {npus}");
    }
}

#[test]
fn a_clique_takes_one_step() {
    let mut clique = Topology::builder(7);
    for a in 0..7 {
        (0..a).for_each(|b| clique.duplex(NodeId(a), NodeId(b), fast(), LATENCY));
    }
    let clique = clique.build().unwrap();
    for &kind in Kind::ALL.iter().filter(|kind| !kind.is_custom() && !kind.reduces_and_spreads()) {
        assert_eq!(latencies(&clique, kind), 1, "{kind}");
    }
    // In one step, each rank would start from its own part.
    let through_hubs = trial(&clique, &Collective::new(Kind::AllReduce, Bytes(1024)), 1).unwrap();
    assert_eq!(through_hubs.time.0 / LATENCY.0, 2);
}

/// A one-way ring of NPUs, with switches and more links at random.
fn random_fabric(random: &mut Xoshiro256PlusPlus) -> Topology {
    let (npus, switches) = (random.random_range(2..10), random.random_range(0..4));
    let mut fabric = Topology::builder(npus);
    let switches: Vec<_> = (0..switches).map(|number| fabric.switch(format!("s{number}")).0).collect();
    fabric.link_model = [LinkModel::AlphaBeta, LinkModel::Pipelined][random.random_range(0..2)];
    fabric.startup = Picos(random.random_range(0..2) * 1000);
    let nodes = npus + switches.len() as u32;
    let mut ends: Vec<_> = (0..npus).map(|npu| (npu, (npu + 1) % npus)).collect();
    ends.extend((0..2 * nodes).map(|_| (random.random_range(0..nodes), random.random_range(0..nodes))));
    if let Some(&switch) = switches.get(1) {
        ends.extend((0..npus).flat_map(|npu| [(npu, switch), (switch, npu)]));
    }
    for (from, to) in ends.into_iter().filter(|(from, to)| from != to) {
        let speed = Bandwidth::new([1e9, 25e9, 300e9][random.random_range(0..3)]).unwrap();
        fabric.link(NodeId(from), NodeId(to), speed, LATENCY * random.random_range(0..4));
    }
    fabric.build().unwrap()
}

#[test]
fn every_kind_is_valid_on_random_fabrics() {
    for seed in 0..60 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let topology = random_fabric(&mut random);
        let npus: Vec<_> = topology.healthy_npus().collect();
        for &kind in Kind::ALL {
            let mut collective = Collective::new(kind, Bytes(1 << random.random_range(0..22)));
            collective.chunks = NonZeroU32::new(random.random_range(0..3)).map_or(Chunking::Auto, Chunking::Fixed);
            let mut some = || Party::of(&npus[random.random_range(0..npus.len())..]);
            if kind == Kind::Custom {
                let (group, source_offset, destination_offset) = (0, Bytes(0), Bytes(0));
                let chunk = |bytes| Chunk {
                    bytes,
                    group,
                    sources: some(),
                    destinations: some(),
                    source_offset,
                    destination_offset,
                };
                collective.custom = [Bytes(1), Bytes(100), Bytes(70_000)].map(chunk).into();
            } else if seed % 3 == 0 {
                collective.groups = vec![npus[1..].to_vec(), npus.iter().copied().step_by(2).collect()];
            }
            for number in 0..12 {
                let Some(found) = trial(&topology, &collective, number) else {
                    assert_eq!((kind, number), (Kind::AllReduce, 0), "only the exchange may fail, seed {seed}");
                    continue;
                };
                if let Chunking::Fixed(pieces) = collective.chunks {
                    assert_eq!(*found.layout, Layout::cut(&found.layout.job, &vec![1; pieces.get() as usize]));
                }
            }
        }
    }
}

#[test]
fn outsiders_relay_only_if_allowed() {
    let mut triangle = Topology::builder(3);
    triangle.duplex(NodeId(0), NodeId(1), fast(), LATENCY);
    triangle.duplex(NodeId(1), NodeId(2), fast(), LATENCY);
    triangle.duplex(NodeId(0), NodeId(2), fast(), LATENCY * 9);
    let triangle = triangle.build().unwrap();
    for (relay, steps) in [(true, 2), (false, 9)] {
        let groups = vec![vec![NodeId(0), NodeId(2)]];
        let collective = Collective { groups, relay, ..Collective::new(Kind::AllGather, Bytes(64)) };
        let best = (0..rule::FIXED.len() as u32)
            .filter_map(|number| trial(&triangle, &collective, number))
            .map(|found| found.time)
            .min();
        assert_eq!(best.unwrap().0 / LATENCY.0, steps);
    }
}
