//! Chooses the rules of `rules.csv` on generated fabrics: `cargo test --lib rank_rules -- --ignored --nocapture`.

use super::follow;
use super::rule::{FIXED, Rule};
use crate::model::collective::{Chunking, Collective, Job, Kind};
use crate::model::topology::{LinkModel, NodeId, Topology};
use crate::support::units::{Bandwidth, Bytes, Picos};
use crate::synth::mirror::last_arrival;
use crate::synth::scale::share_in_latencies;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

const CASES: u64 = 120;
const DRAWN_RULES: u64 = 150;

/// One to four servers, each a switch, a ring with chords or a full mesh, joined by rails or by one switch.
fn fabric(random: &mut Xoshiro256PlusPlus) -> Topology {
    let (servers, size) = (random.random_range(1..=4), random.random_range(3..=7));
    let size = if servers == 1 { 2 * size } else { size };
    let mut wire = |speeds: std::ops::Range<f64>, nanos: std::ops::Range<u64>| {
        (Bandwidth::new(random.random_range(speeds) * 1e9).unwrap(), Picos(random.random_range(nanos) * 1000))
    };
    let (inner, outer) = (wire(20.0..400.0, 200..1000), wire(5.0..60.0, 500..3000));
    let (inside, rails) = (random.random_range(0..4), random.random_range(0..3));
    let mut parts = Topology::builder(servers * size);
    parts.link_model = if random.random_bool(0.25) { LinkModel::Pipelined } else { LinkModel::AlphaBeta };
    for first in (0..servers).map(|server| server * size) {
        let switch = (inside < 2).then(|| parts.switch(format!("server{first}")));
        for a in 0..size {
            let joined =
                |&b: &u32| inside == 3 && size < 8 || b + 1 == a || a - b == size - 1 || random.random_bool(0.25);
            let peers =
                switch.map_or_else(|| (0..a).filter(joined).map(|b| NodeId(first + b)).collect(), |it| vec![it]);
            peers.into_iter().for_each(|peer| parts.duplex(NodeId(first + a), peer, inner.0, inner.1));
        }
    }
    if servers > 1 {
        let switches: Vec<_> =
            (0..if rails == 0 { size } else { 1 }).map(|at| parts.switch(format!("rail{at}"))).collect();
        for npu in (0..servers * size).filter(|npu| rails < 2 || npu % size == 0) {
            parts.duplex(NodeId(npu), switches[npu as usize % switches.len()], outer.0, outer.1);
        }
    }
    parts.build().unwrap()
}

/// For one drawn case, the logarithm of each row's time over that of the best row.
fn losses(seed: u64, rows: &[Rule]) -> Vec<f64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let topology = fabric(&mut random);
    let kind = [Kind::AllGather, Kind::AllGather, Kind::AllReduce, Kind::AllToAll, Kind::Broadcast][seed as usize % 5];
    let job = |bytes: f64| Job::new(&Collective::new(kind, Bytes(bytes as u64)), &topology).unwrap();
    let job = job(1e6 * 10_f64.powf(random.random_range(-1.5..1.6)) / share_in_latencies(&topology, &job(1e6)));
    let time = |&row: &Rule| {
        let rule = row.fitted(&topology, share_in_latencies(&topology, &job));
        let found = follow(&topology, &job, Chunking::Auto, rule, false, seed);
        (found.map_or(Picos::NEVER, |(layout, list)| last_arrival(&topology, &layout, &list)).0 as f64).ln()
    };
    let times: Vec<_> = rows.iter().map(time).collect();
    let best = times.iter().copied().fold(f64::INFINITY, f64::min);
    times.iter().map(|time| time - best).collect()
}

/// Starting from the first fixed rule, it adds the rule that gains most, again and again. Half of the cases choose
/// and the other half check.
#[test]
#[ignore = "a benchmark, for whoever changes the rules"]
fn rank_rules() {
    let round = |value: f64| (value * 20.0).round() / 20.0;
    let drawn = (0..DRAWN_RULES).map(|seed| {
        let rule = Rule::drawn(2.0, seed);
        let opening_cap = if seed % 2 == 0 { round(rule.opening_cap) } else { f64::INFINITY };
        Rule { cap: round(rule.cap), opening_cap, ..rule }
    });
    let rows: Vec<_> = FIXED.iter().copied().chain(drawn).collect();
    let cases: Vec<_> = (0..CASES).into_par_iter().map(|seed| losses(seed, &rows)).collect();
    let (choosing, checking) = cases.split_at(cases.len() / 2);
    let mean = |cases: &[Vec<f64>], set: &[usize]| {
        let best = |case: &Vec<f64>| set.iter().map(|&row| case[row]).fold(f64::INFINITY, f64::min);
        (cases.iter().map(best).sum::<f64>() / cases.len() as f64).exp()
    };
    let mut chosen = vec![0];
    while chosen.len() < FIXED.len() {
        let with = |row: usize| mean(choosing, &[&chosen[..], &[row]].concat());
        let next = (0..rows.len()).min_by(|&a, &b| with(a).total_cmp(&with(b))).unwrap();
        chosen.push(next);
        let today = mean(checking, &Vec::from_iter(0..chosen.len()));
        println!("{:?}, // row {next}: {:.4} where today's give {today:.4}", rows[next], mean(checking, &chosen));
    }
    assert!(mean(checking, &chosen) < mean(checking, &[0]), "several rules should beat one");
}
