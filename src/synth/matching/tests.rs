//! Holds the judges of streams against the general ones.

use super::*;
use crate::collective::Collective;
use crate::schedule::{Body, Move, Moves, Op, Schedule, TakeMoves, Transfer};
use crate::sim::{Usage, simulate};
use crate::topology::{LinkId, LinkModel};
use crate::units::{Bandwidth, Bytes, Picos};
use crate::verify::{MoveVerifier, verify};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const KINDS: [Kind; 5] = [Kind::AllGather, Kind::ReduceScatter, Kind::AllReduce, Kind::Broadcast, Kind::Reduce];

/// Jobs on one-way rings with random further links. Some leave the last NPU out.
fn each_case(mut check: impl FnMut(&Arc<Topology>, &Arc<Layout>, &mut Xoshiro256PlusPlus)) {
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
        let layout = Layout::cut(&Job::new(&collective, &topology).unwrap(), &vec![1; rng.random_range(1..4)]);
        check(&topology, &Arc::new(layout), &mut rng);
    }
}

#[test]
fn the_general_judges_agree_on_every_stream() {
    each_case(|topology, layout, _| {
        let (streamed, usage) = schedule(topology, layout, 1, true, &|_| {}).unwrap().verified().unwrap();
        assert!(matches!(streamed.body, Body::Generated(_)));
        assert_eq!(verify(&streamed), Ok(()));
        assert_eq!(simulate(&streamed).unwrap().transfers(), streamed.transfers());
        assert_eq!(Usage::of(&streamed), usage);
        assert_eq!(Timed::listed(topology, layout, list(topology, layout, 1)).unwrap().schedule.time, streamed.time);
    });
}

#[derive(Debug)]
struct Fixed(Vec<(Picos, Op, Move)>);

impl MoveStream for Fixed {
    fn stream(&self, take: TakeMoves<'_>) {
        let mut batch = Moves::default();
        self.0.iter().for_each(|&(start, op, each)| batch.push(start, op, [each].into_iter()));
        let _ = take(&mut batch);
    }
}

fn damage(moves: &mut Vec<(Picos, Op, Move)>, links: usize, chunks: usize, rng: &mut Xoshiro256PlusPlus) {
    let at = rng.random_range(0..moves.len());
    let (start, op, each) = moves[at];
    match rng.random_range(0..7) {
        0 => drop(moves.remove(at)),
        1 => moves.push((start + Picos(rng.random_range(0..2) << 40), op, each)),
        2 => moves[at].0 = start - Picos(1),
        3 => moves[at].0 = start + Picos(1 << rng.random_range(0..30)),
        4 => moves[at].1 = if op == Op::Copy { Op::Reduce } else { Op::Copy },
        5 => moves[at].2.link = LinkId(rng.random_range(0..links as u32)),
        _ => moves[at].2.chunk = ChunkId(rng.random_range(0..chunks as u32)),
    }
    moves.sort_by_key(|each| each.0);
}

#[test]
fn the_verifier_of_moves_passes_nothing_that_the_general_one_rejects() {
    let (mut rejected, mut passed) = (0, 0);
    each_case(|topology, layout, rng| {
        let good = schedule(topology, layout, 1, false, &|_| {}).unwrap().schedule.transfers().into_owned();
        let as_move =
            |each: Transfer<'_>| (each.start(), each.op, Move { link: each.hops[0].link, chunk: each.chunks[0] });
        for _ in 0..30 {
            let mut moves: Vec<_> = good.iter().map(as_move).collect();
            damage(&mut moves, topology.links().len(), layout.chunks.len(), rng);
            let (stream, mut verifier) = (Fixed(moves), MoveVerifier::new(topology, layout).unwrap());
            let mut verdict = Ok(());
            stream.stream(&mut |batch| {
                verdict = batch.salvos().try_for_each(|salvo| verifier.push(salvo));
                ControlFlow::Continue(())
            });
            let Ok(time) = verdict.and_then(|()| verifier.finish()) else {
                rejected += 1;
                continue;
            };
            let stream: Arc<dyn MoveStream> = Arc::new(stream);
            let body = Body::Generated(Arc::new(stream));
            assert_eq!(verify(&Schedule { topology: topology.clone(), layout: layout.clone(), body, time }), Ok(()));
            passed += 1;
        }
    });
    assert!(rejected > 5000 && passed > 500, "{rejected} rejected, {passed} passed");
}
