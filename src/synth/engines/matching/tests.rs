//! Holds the judges of streams against the general ones.

use super::merging::Merging;
use super::*;
use crate::judge::sim::{Usage, simulate};
use crate::judge::verify::{StreamVerifier, verify};
use crate::model::collective::{Collective, Kind};
use crate::model::schedule::{Body, Hop, Op, Schedule};
use crate::model::topology::{LinkId, LinkModel};
use crate::support::units::{Bandwidth, Bytes, Picos};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const KINDS: [Kind; 5] = [Kind::AllGather, Kind::ReduceScatter, Kind::AllReduce, Kind::Broadcast, Kind::Reduce];

/// Jobs on one-way rings with random further links. Some leave the last NPU out, and half merge their messages.
fn each_case(mut check: impl FnMut(Flood, &mut Xoshiro256PlusPlus)) {
    for seed in 0..300 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (ranks, outsiders, speeds) = (rng.random_range(2..8), rng.random_range(0..2), rng.random_range(1..4));
        let mut parts = Topology::builder(ranks + outsiders);
        parts.link_model = if rng.random() { LinkModel::Pipelined } else { LinkModel::AlphaBeta };
        parts.startup = Picos(rng.random_range(0..2) * 7);
        for index in 0..rng.random_range(ranks..4 * ranks) {
            let mut any = || rng.random_range(0..ranks + outsiders);
            let (from, to) = if index < ranks { (index, (index + 1) % ranks) } else { (any(), any()) };
            let speed = Bandwidth::new(1e9 * f64::from(rng.random_range(1..=speeds)).powi(2)).unwrap();
            if from != to {
                parts.link(NodeId(from), NodeId(to), speed, Picos(500_000));
            }
        }
        let topology = Arc::new(parts.build().unwrap());
        let mut collective = Collective::new(KINDS[seed as usize % KINDS.len()], Bytes(40_000));
        (collective.groups, collective.relay) = (vec![(0..ranks).rev().map(NodeId).collect()], false);
        let job = Job::new(&collective, &topology).unwrap();
        let (merging, pieces) = match rng.random() {
            true => (Merging::new(&topology, &job), rng.random_range(4..24)),
            false => (Merging::default(), rng.random_range(1..4)),
        };
        let layout = Arc::new(Layout::cut(&job, &vec![1; pieces]));
        check(Flood { topology, layout, merging, seed: 1 }, &mut rng);
    }
}

#[test]
fn the_general_judges_agree_on_every_stream() {
    let mut merged = 0;
    each_case(|flood, _| {
        let (streamed, usage) = schedule(flood.clone(), true, &|_| {}).unwrap().verified().unwrap();
        assert!(matches!(streamed.body, Body::Generated(_)));
        assert_eq!(verify(&streamed), Ok(()));
        assert_eq!(simulate(&streamed).unwrap().transfers(), streamed.transfers());
        assert_eq!(Usage::of(&streamed), usage);
        assert_eq!(Timed::listed(&flood.topology, &flood.layout, list(&flood)).unwrap().time(), streamed.time);
        merged += usize::from(streamed.transfers().iter().any(|message| message.chunks.len() > 1));
    });
    assert!(merged > 100, "{merged} floods merged messages");
}

#[test]
fn merged_floods_drop_what_they_need_not_relay() {
    each_case(|mut flood, _| {
        Arc::make_mut(&mut flood.layout).job.relay = true;
        schedule(flood, false, &|_| {}).unwrap().verified().unwrap();
    });
}

#[test]
fn merging_beats_single_chunks_on_a_mesh_with_a_slow_axis() {
    let mut parts = Topology::builder(24 * 24);
    for npu in 0..24 * 24 {
        for (step, has_next, speed) in [(1, npu % 24 < 23, 3e10), (24, npu / 24 < 23, 1e10)] {
            if has_next {
                parts.duplex(NodeId(npu), NodeId(npu + step), Bandwidth::new(speed).unwrap(), Picos(1_000_000));
            }
        }
    }
    let topology = Arc::new(parts.build().unwrap());
    let job = Job::new(&Collective::new(Kind::AllGather, Bytes(576 * 60_000)), &topology).unwrap();
    let layout = Arc::new(Layout::cut(&job, &[1]));
    let flood = Flood { merging: Merging::new(&topology, &job), topology, layout, seed: 1 };
    let single = round_bound::round_bound(&flood.topology, &flood.layout);
    assert!(schedule(flood, false, &|_| {}).unwrap().time() < single);
}

type Message = (Hop, Op, Vec<ChunkId>);

#[derive(Debug)]
struct Fixed(Transfers);

impl Generator for Fixed {
    fn generate(&self, take: lanes::Take<'_>) {
        let _ = take(&mut self.0.clone());
    }
}

fn damage(messages: &mut Vec<Message>, links: usize, chunks: usize, rng: &mut Xoshiro256PlusPlus) {
    let at = rng.random_range(0..messages.len());
    let (hop, op, carried) = &mut messages[at];
    let (place, any) = (rng.random_range(0..carried.len()), ChunkId(rng.random_range(0..chunks as u32)));
    match rng.random_range(0..9) {
        0 if carried.len() > 1 => drop(carried.remove(place)),
        0 | 1 => drop(messages.remove(at)),
        2 => {
            let again = (Hop { start: hop.start + Picos(rng.random_range(0..2) << 40), ..*hop }, *op, carried.clone());
            messages.push(again);
        }
        3 => hop.start = hop.start - Picos(1),
        4 => hop.start += Picos(1 << rng.random_range(0..30)),
        5 => *op = if *op == Op::Copy { Op::Reduce } else { Op::Copy },
        6 => hop.link = LinkId(rng.random_range(0..links as u32)),
        7 => carried.push(any),
        _ => carried[place] = any,
    }
    messages.sort_by_key(|message| message.0.start);
}

#[test]
fn the_judges_of_streams_pass_nothing_that_the_general_ones_reject() {
    let (mut rejected, mut passed) = (0, 0);
    each_case(|flood, rng| {
        let (topology, layout) = (flood.topology.clone(), flood.layout.clone());
        let good = schedule(flood, false, &|_| {}).unwrap().verified().unwrap().0.transfers().into_owned();
        for _ in 0..40 {
            let mut messages = Vec::from_iter(good.iter().map(|each| (each.hops[0], each.op, each.chunks.to_vec())));
            damage(&mut messages, topology.links().len(), layout.chunks.len(), rng);
            let (mut list, mut verifier) = (Transfers::default(), StreamVerifier::new(&topology, &layout).unwrap());
            messages.iter().for_each(|(hop, op, chunks)| list.push(*op, chunks, &[*hop]));
            let Ok(time) = list.iter().try_for_each(|each| verifier.push(each)).and_then(|()| verifier.finish()) else {
                rejected += 1;
                continue;
            };
            let stream = Arc::new(Fixed(list));
            let body = Body::Generated(stream.clone());
            let damaged = Schedule { topology: topology.clone(), layout: layout.clone(), body, time };
            assert_eq!(verify(&damaged), Ok(()));
            let has_no_gap = simulate(&damaged).unwrap().transfers() == damaged.transfers();
            assert_eq!(Timed::streamed((&topology, &layout), stream, false, &|_| {}).is_ok(), has_no_gap);
            passed += 1;
        }
    });
    assert!(rejected > 5000 && passed > 500, "{rejected} rejected, {passed} passed");
}
