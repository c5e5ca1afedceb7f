//! Fabrics for tests, built through the library.

use proptest::prelude::*;
use tacos::{Bandwidth, LinkModel, NodeId, Picos, Topology};

pub fn gb(per_second: f64) -> Bandwidth {
    Bandwidth::new(per_second * 1e9).unwrap()
}

/// A strongly connected directed graph with mixed speeds, parallel links and up to `max_switches` switches.
pub fn random(max_npus: u32, max_switches: u32) -> impl Strategy<Value = Topology> {
    let cost =
        || (prop::sample::select(&[1.0, 12.5, 25.0, 25.0, 300.0][..]), prop::sample::select(&[0.0, 0.5, 0.5, 2.0][..]));
    (2..=max_npus, 0..=max_switches).prop_flat_map(move |(npus, switches)| {
        let nodes = npus + switches;
        let cycle = Just((0..nodes).collect::<Vec<_>>()).prop_shuffle();
        let cycle_costs = prop::collection::vec(cost(), nodes as usize);
        let extra = prop::collection::vec(((0..nodes, 0..nodes), cost()), 0..3 * nodes as usize);
        (cycle, cycle_costs, extra, any::<bool>()).prop_map(move |(cycle, cycle_costs, extra, pipelined)| {
            let mut parts = Topology::builder(npus);
            parts.switches = (0..switches).map(|switch| format!("s{switch}")).collect();
            parts.link_model = if pipelined { LinkModel::Pipelined } else { LinkModel::AlphaBeta };
            let around = (0..cycle.len()).map(|at| (cycle[at], cycle[(at + 1) % cycle.len()]));
            for ((from, to), (speed, latency)) in around.zip(cycle_costs).chain(extra) {
                if from != to {
                    parts.link(NodeId(from), NodeId(to), gb(speed), Picos::from_micros(latency));
                }
            }
            parts.build().unwrap()
        })
    })
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = prop::test_runner::RngSeed::Fixed(7);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}
