//! Turns a schedule into rounds, which is all that a framework's point-to-point calls can run.
//!
//! In a round all sends read their values, and then all arrivals apply. It lasts until its last arrival, so a round should
//! keep all links equally busy. Chunks keep their routes and, one by one, take the first round with room on them.

mod order;

use super::algorithm::Algorithm;
use super::plan::Plan;
use super::{SynthError, Target};
use crate::judge::verify::{has_same_bits, verify, verify_same_bits};
use crate::model::collective::{ChunkId, Chunking, Job, Kind};
use crate::model::schedule::{Body, Hop, Op, Schedule, Transfers};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::{Bandwidth, Bytes, Picos};
use order::{Filled, Moves};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

/// The pieces per share that are tried, while the job has at most so many moves and a piece so many bytes. By hand.
const CHUNKS: [u32; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
const SEARCHED_MOVES: usize = 1 << 16;
const LEAST_CHUNK: u64 = 1024;

/// Counts between the powers of two are for jobs that are so many times smaller, and textbook algorithms are
/// recut for so many ranks at most. By hand.
const SPARSER: usize = 16;
const FEW_RANKS: usize = 16;

/// The factors by which one round's length is changed, and the moves that are placed while trying those. By hand.
const STRETCHES: [f64; 6] = [0.51, 0.79, 1.26, 1.56, 2.0, 3.0];
const STRETCHED_MOVES: usize = 1 << 21;

/// Of the ways to fill rounds, those that promise most are timed: so many moves' worth, and so many at least. By hand.
const TIMED_MOVES: usize = 1 << 15;
const LEAST_TIMED: usize = 2;

/// Past so many moves, one in so many lengths is tried at first. By hand.
const FEW_MOVES: usize = 1 << 12;
const STRIDE: usize = 4;

/// A limit on time and memory.
const MOST_MOVES: usize = 1 << 22;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RoundsError {
    #[error("rounds run all-reduce, all-gather, reduce-scatter and all-to-all, not {0}")]
    Kind(Kind),
    #[error(
        "rounds serve one process group, and this job has {0} groups; make a schedule for each with `tacos synth --ranks`"
    )]
    Groups(usize),
    #[error(
        "{0} relays or reduces in this schedule, but is no rank and so has no process; search without it, with `tacos synth --for torch`"
    )]
    NoProcess(String),
    #[error("the job moves chunks over {0} times, which is too many for rounds; use fewer ranks or chunks")]
    TooLarge(usize),
    #[error(
        "the schedule overwrites values while others still read them, in an order that no rounds keep; search with `tacos synth --for torch`"
    )]
    Unordered,
    #[error(transparent)]
    Synth(#[from] SynthError),
}

/// All that one rank sends to another in one round. Ranks are positions in the group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub from: usize,
    pub to: usize,
    /// The chunks that replace the receiver's value, and those that are merged into it.
    pub copies: Vec<ChunkId>,
    pub sums: Vec<ChunkId>,
}

/// Verified rounds.
#[derive(Clone, Debug)]
pub struct Rounds {
    pub rounds: Vec<Vec<Message>>,
    /// Simulated, with the cost of each round.
    pub time: Picos,
    /// Whether all ranks add up each chunk in one order.
    pub same_bits: bool,
}

/// Each round's moves under some lengths, and the time that they take.
struct Filling<'a> {
    order: &'a [usize],
    lengths: Vec<Picos>,
    turns: Vec<Vec<usize>>,
    time: Picos,
}

impl Rounds {
    /// The fastest rounds found for a verified schedule, when each round costs `cost` more.
    pub fn of(schedule: &Schedule, cost: Picos) -> Result<Self, RoundsError> {
        let same_bits = has_same_bits(schedule).map_err(SynthError::from)?;
        Self::search(schedule, &Self::moves(schedule, same_bits)?, same_bits, cost, STRETCHED_MOVES)
    }

    /// Refuses a schedule that plainly has no rounds. It need not be verified.
    pub fn check_limits(schedule: &Schedule) -> Result<(), RoundsError> {
        check_job(&schedule.layout.job)?;
        match &schedule.body {
            Body::Listed(list) if list.chunk_entries() > MOST_MOVES => Err(RoundsError::TooLarge(MOST_MOVES)),
            _ => Ok(()),
        }
    }

    fn moves(schedule: &Schedule, same_bits: bool) -> Result<Moves, RoundsError> {
        let positions = FxHashMap::from_iter(check_job(&schedule.layout.job)?.iter().copied().zip(0..));
        Moves::of(schedule, &positions, same_bits)
    }

    /// Tries equal rounds, and then stretches single ones until it has placed `work` moves. The rounds keep the
    /// schedule's `same_bits`.
    fn search(
        schedule: &Schedule,
        moves: &Moves,
        same_bits: bool,
        cost: Picos,
        work: usize,
    ) -> Result<Self, RoundsError> {
        let fill = |(order, lengths): (_, Vec<Picos>)| Some((moves.fill(order, &lengths)?, order, lengths));
        let timed = |(filled, order, lengths): (Filled, _, _)| {
            let turns = filled.turns();
            Some(Filling { time: time(schedule, moves, &turns, cost)?, order, lengths, turns })
        };
        let overhead = cost + latency(schedule, moves);
        let promise = |it: &Filled| it.peaks.iter().copied().sum::<Picos>() + overhead * it.count();
        let fastest = |mut filled: Vec<(Filled, _, _)>| {
            filled.sort_by_cached_key(|it| promise(&it.0));
            filled.truncate((TIMED_MOVES / moves.all.len().max(1)).max(LEAST_TIMED));
            filled.into_par_iter().filter_map(timed).min_by_key(|filling| filling.time)
        };
        let fill_all = |all: Vec<_>| all.into_par_iter().filter_map(fill).collect::<Vec<_>>();
        // With many moves only some lengths are tried, and then those beside the most promising.
        let (lengths, stride) = (moves.lengths(), if moves.all.len() > FEW_MOVES { STRIDE } else { 1 });
        let equal = |&length| moves.orders.iter().map(move |order| (&order[..], vec![length]));
        let mut filled = fill_all(lengths.iter().rev().step_by(stride).flat_map(equal).collect());
        let &(_, order, ref first) = filled.iter().min_by_key(|it| promise(&it.0)).ok_or(RoundsError::Unordered)?;
        let place = lengths.partition_point(|&length| length < first[0]);
        let beside = (0..lengths.len()).filter(|other| (1..stride).contains(&other.abs_diff(place)));
        filled.extend(fill_all(beside.map(|other| (order, vec![lengths[other]])).collect()));
        let mut best = fastest(filled).ok_or(RoundsError::Unordered)?;
        // A pipeline fills and drains with some links idle, so its first and last rounds should be short.
        let (mut round, mut idle) = (0, 0);
        for _ in 0..work / (moves.all.len().max(1) * STRETCHES.len()) {
            let lossless = schedule.time() + cost * best.turns.len() as u64;
            if idle >= best.turns.len() || best.time <= lossless || best.lengths[0] == Picos::NEVER {
                break;
            }
            let stretch = |factor: &f64| {
                let mut lengths = best.lengths.clone();
                lengths.resize(lengths.len().max(round + 2), lengths[lengths.len() - 1]);
                lengths[round] = Picos((lengths[round].0 as f64 * factor) as u64).min(Picos::LIMIT);
                (best.order, lengths)
            };
            idle += 1;
            if let Some(found) =
                fastest(fill_all(STRETCHES.iter().map(stretch).collect())).filter(|it| it.time < best.time)
            {
                (best, idle) = (found, 0);
            }
            round = (round + 1) % best.turns.len();
        }
        let rounds: Vec<_> = best.turns.iter().map(|turn| messages(moves, turn)).collect();
        let judge = if same_bits { verify_same_bits } else { verify };
        judge(&Self::in_lockstep(&rounds, schedule)).map_err(SynthError::from)?;
        Ok(Self { rounds, time: best.time, same_bits })
    }

    /// The rounds as a schedule in which every message has a link to itself and takes one tick. That is just their meaning.
    fn in_lockstep(rounds: &[Vec<Message>], schedule: &Schedule) -> Schedule {
        const TICK: Picos = Picos(1 << 30);
        let (ranks, speed) =
            (&schedule.layout.job.groups[0], Bandwidth::new(*Bandwidth::RANGE.end()).expect("it is in range"));
        let (mut parts, mut transfers, mut links) =
            (Topology::builder(schedule.topology.npus()), Transfers::default(), FxHashMap::default());
        for (round, messages) in (0..).zip(rounds) {
            for message in messages {
                for (op, chunks) in
                    [(Op::Copy, &message.copies), (Op::Reduce, &message.sums)].into_iter().filter(|it| !it.1.is_empty())
                {
                    let link = *links.entry((message.from, message.to, op == Op::Copy)).or_insert_with(|| {
                        parts.link(ranks[message.from], ranks[message.to], speed, Picos(1));
                        LinkId(parts.links.len() as u32 - 1)
                    });
                    transfers.push(op, chunks, &[Hop { link, start: TICK * round }]);
                }
            }
        }
        let topology = Arc::new(parts.build().expect("ranks are NPUs, and none sends to itself"));
        let time = transfers.arrivals(&topology, &schedule.layout).into_iter().max().unwrap_or_default();
        Schedule { topology, layout: schedule.layout.clone(), body: Body::Listed(transfers), time }
    }
}

fn check_job(job: &Job) -> Result<&[NodeId], RoundsError> {
    match &job.groups[..] {
        _ if job.kind.has_root() || job.kind.is_custom() => Err(RoundsError::Kind(job.kind)),
        [ranks] => Ok(ranks),
        groups => Err(RoundsError::Groups(groups.len())),
    }
}

/// Of the longest route.
fn latency(schedule: &Schedule, moves: &Moves) -> Picos {
    let routes = moves.all.iter().map(|each| each.route.iter().map(|&id| schedule.topology.link(id).latency).sum());
    routes.max().unwrap_or_default()
}

/// Each round's messages share the links by the timing rule, and the next round starts when all have arrived.
fn time(schedule: &Schedule, moves: &Moves, turns: &[Vec<usize>], cost: Picos) -> Option<Picos> {
    let (Schedule { topology, layout, .. }, ranks) = (schedule, schedule.layout.job.ranks());
    turns.iter().try_fold(topology.startup(), |sum, turn| {
        // All ranks send to the next one first, and so on, so that no receiver is crowded.
        let mut by_route = BTreeMap::<_, Vec<u32>>::new();
        for each in turn.iter().map(|&index| &moves.all[index]) {
            by_route
                .entry(((each.ends[1] + ranks - each.ends[0]) % ranks, &each.route[..]))
                .or_default()
                .push(each.chunk.0);
        }
        let mut plan = Plan::default();
        for ((_, route), chunks) in by_route {
            plan.push(Op::Copy, route.iter().copied(), chunks);
            plan.waits.push([]);
        }
        let (_, end) = super::plan::time(topology, &[(&plan, &**layout)], Picos::LIMIT)?;
        Some(sum + (end - topology.startup()) + cost)
    })
}

fn messages(moves: &Moves, turn: &[usize]) -> Vec<Message> {
    let mut by_pair = BTreeMap::<_, Message>::new();
    for each in turn.iter().map(|&index| &moves.all[index]).filter(|each| each.ends[0] != each.ends[1]) {
        let [from, to] = each.ends;
        let message = by_pair.entry(each.ends).or_insert_with(|| Message { from, to, ..Message::default() });
        if each.op == Op::Copy { &mut message.copies } else { &mut message.sums }.push(each.chunk);
    }
    by_pair.into_values().collect()
}

/// PyTorch or JAX, as the portfolio sees it.
pub struct Framework {
    cost: Picos,
    chunkings: Vec<Chunking>,
    /// Whether trying the textbook algorithms with each chunking takes little time.
    is_small: bool,
}

impl Framework {
    /// `cost` is that of each round.
    pub fn new(job: &Job, chunking: Chunking, cost: Picos) -> Result<Self, RoundsError> {
        let ranks = check_job(job)?.len();
        let pieces = if let Chunking::Fixed(pieces) = chunking { pieces.get() } else { 1 };
        if job.least_moves() * f64::from(pieces) > MOST_MOVES as f64 {
            return Err(RoundsError::TooLarge(MOST_MOVES));
        }
        let is_worth_trying = |&&count: &&u32| {
            let most = if count.is_power_of_two() { SEARCHED_MOVES } else { SEARCHED_MOVES / SPARSER };
            count == 1
                || (count as usize * ranks * ranks <= most
                    && job.share_bytes(ranks) >= Bytes(count.into()) * LEAST_CHUNK)
        };
        let counts = CHUNKS.iter().filter(is_worth_trying).filter_map(|&count| NonZeroU32::new(count));
        Ok(Self {
            cost,
            is_small: ranks <= FEW_RANKS,
            chunkings: if chunking == Chunking::Auto { counts.map(Chunking::Fixed).collect() } else { vec![chunking] },
        })
    }
}

impl Target for Framework {
    type Fit = Rounds;
    type Error = RoundsError;

    fn chunkings(&self) -> &[Chunking] {
        &self.chunkings
    }

    fn algorithms(&self) -> &[Algorithm] {
        &[Algorithm::Ring, Algorithm::Direct, Algorithm::DimensionByDimension]
    }

    fn admit(&self, schedule: &Schedule, beat: Picos) -> Result<Option<Rounds>, RoundsError> {
        let moves = Rounds::moves(schedule, true)?;
        (moves.floor(self.cost) < beat).then(|| Rounds::search(schedule, &moves, true, self.cost, 0)).transpose()
    }

    fn recuts_textbook(&self) -> bool {
        self.is_small
    }

    fn rank(fit: &Rounds) -> (bool, Picos) {
        (false, fit.time)
    }
}
