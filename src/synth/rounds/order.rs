//! A schedule's moves, one chunk each, and the rounds in which they may go.

use super::{MOST_MOVES, RoundsError};
use crate::model::collective::ChunkId;
use crate::model::schedule::{Access, Op, Schedule, Touch, each_history, is_summed_twice};
use crate::model::topology::{LinkId, NodeId};
use crate::support::units::Picos;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::ControlFlow;
use std::sync::Arc;

/// A round may last as long as so many chunks take on the slowest route, or on the fastest. By hand.
const CHUNKS_PER_ROUND: [u64; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 24];

/// The most passes over the moves to settle their rounds. A limit on time.
const PASSES: usize = 16;

pub struct Move {
    pub chunk: ChunkId,
    pub op: Op,
    /// The sending and the receiving rank.
    pub ends: [usize; 2],
    pub route: Arc<[LinkId]>,
    /// Its wire time on each link of the route.
    wires: SmallVec<[Picos; 4]>,
    /// The moves that it must follow, each by so many rounds at least.
    after: SmallVec<[(u32, u32); 2]>,
}

/// In start order.
pub struct Moves {
    pub all: Vec<Move>,
    /// The orders in which they may claim rounds: by start, and piece after piece, which makes a pipeline.
    pub orders: Vec<Vec<usize>>,
    links: usize,
    pieces: u32,
    /// The wire time of the busiest link.
    load: Picos,
}

/// The round of each move, and the wire time of each round's busiest link.
pub struct Filled {
    rounds: Vec<u32>,
    pub peaks: Vec<Picos>,
}

impl Filled {
    /// The rounds that have moves.
    pub fn count(&self) -> u64 {
        self.peaks.iter().filter(|&&peak| peak > Picos::ZERO).count() as u64
    }

    /// Each round's moves.
    pub fn turns(&self) -> Vec<Vec<usize>> {
        let mut turns = vec![Vec::new(); self.peaks.len()];
        self.rounds.iter().enumerate().for_each(|(index, &round)| turns[round as usize].push(index));
        turns.retain(|turn| !turn.is_empty());
        turns
    }
}

/// The moves that made one NPU's value of a chunk, and those that have read it.
#[derive(Clone, Default)]
struct Cell {
    writers: Vec<u32>,
    readers: Vec<u32>,
    starts_with_copy: bool,
}

impl Moves {
    pub fn of(schedule: &Schedule, positions: &FxHashMap<NodeId, usize>, same_bits: bool) -> Result<Self, RoundsError> {
        let (Schedule { topology, layout, .. }, mut all) = (schedule, Vec::new());
        let outcome = schedule.try_for_each(|_, transfer| {
            let (sender, receiver) = transfer.ends(topology);
            let (Some(&from), Some(&to)) = (positions.get(&sender), positions.get(&receiver)) else {
                let noun = if topology.is_npu(receiver) { "NPU" } else { "switch" };
                return ControlFlow::Break(RoundsError::NoProcess(format!("{noun} {}", topology.label(receiver))));
            };
            let route: Arc<[_]> = transfer.hops.iter().map(|hop| hop.link).collect();
            all.extend(transfer.chunks.iter().map(|&chunk| {
                let wires = route.iter().map(|&id| topology.crossing(id, layout.chunk(chunk).bytes).wire).collect();
                Move { chunk, op: transfer.op, ends: [from, to], route: route.clone(), wires, after: SmallVec::new() }
            }));
            if all.len() > MOST_MOVES {
                ControlFlow::Break(RoundsError::TooLarge(MOST_MOVES))
            } else {
                ControlFlow::Continue(())
            }
        });
        outcome.break_value().map_or(Ok(()), Err)?;

        let mut cells = vec![Cell::default(); topology.nodes()];
        each_history(topology, layout, &schedule.transfers().into_owned().sorted(), None, |chunk, touches| {
            let in_order = same_bits && is_summed_twice(layout, chunk, touches);
            for &Touch { access, npu, entry, .. } in touches {
                let (cell, after) = (&mut cells[npu.index()], &mut all[entry as usize].after);
                // Along one tree, sums may share a round. A value may be overwritten in the round that reads it.
                if in_order || access != Access::Write(Op::Reduce) {
                    after.extend(cell.writers.iter().map(|&writer| (writer, 1)));
                } else if cell.starts_with_copy {
                    after.push((cell.writers[0], 1));
                }
                let Access::Write(op) = access else {
                    cell.readers.push(entry);
                    continue;
                };
                after.extend(cell.readers.iter().map(|&reader| (reader, 0)));
                if op == Op::Copy {
                    *cell = Cell { starts_with_copy: true, ..Cell::default() };
                }
                cell.writers.push(entry);
            }
            touches.iter().for_each(|touch| cells[touch.npu.index()] = Cell::default());
        });
        let (pieces, by_start) = (layout.pieces_per_share(), Vec::from_iter(0..all.len()));
        let mut orders = vec![by_start.clone(), by_start];
        orders[1].sort_by_key(|&index| all[index].chunk.0 % pieces);
        orders.dedup();
        let mut loads = vec![Picos::ZERO; topology.links().len()];
        for (id, &wire) in all.iter().flat_map(|each| each.route.iter().zip(&each.wires)) {
            loads[id.index()] += wire;
        }
        let (links, load) = (loads.len(), loads.into_iter().max().unwrap_or_default());
        Ok(Self { all, orders, links, pieces, load })
    }

    /// No rounds of these moves take less, if each costs `cost` more.
    pub fn floor(&self, cost: Picos) -> Picos {
        let fewest = self.fill(&self.orders[0], &[Picos::NEVER]).map_or(0, |filled| filled.count());
        self.load + cost * fewest
    }

    /// The wire times for each link and round that are worth trying. Without a limit, rounds go by dependency alone.
    pub fn lengths(&self) -> Vec<Picos> {
        let slowest = || self.all.iter().filter_map(|each| each.wires.iter().copied().max());
        let units = slowest().max().into_iter().chain(slowest().min());
        let lengths = units.flat_map(|unit| CHUNKS_PER_ROUND.map(|count| (unit + Picos(1)) * count));
        let piece = self.load.0 / u64::from(self.pieces) + 1;
        let mut lengths: Vec<_> = lengths.chain([Picos(piece), Picos::NEVER]).collect();
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }

    /// The moves' rounds, each with at most its length on a link unless one move is longer. `None` if no order is
    /// found. The last of the `lengths` holds for all later rounds.
    pub fn fill(&self, order: &[usize], lengths: &[Picos]) -> Option<Filled> {
        let length = |round: usize| lengths[round.min(lengths.len() - 1)];
        // A move may have to wait for a read that starts after it, so it may take a few passes.
        let mut rounds = vec![0; self.all.len()];
        for _ in 0..PASSES {
            let (mut loads, mut peaks) = (vec![LinkRounds::default(); self.links], Vec::new());
            for (index, each) in order.iter().map(|&index| (index, &self.all[index])) {
                let earliest = each.after.iter().map(|&(other, gap)| rounds[other as usize] + gap).max().unwrap_or(0);
                let (mut round, mut tried) = (earliest as usize, usize::MAX);
                while std::mem::replace(&mut tried, round) != round {
                    for (id, &wire) in each.route.iter().zip(&each.wires) {
                        round = loads[id.index()].first_with_room(round, wire, length);
                    }
                }
                peaks.resize(peaks.len().max(round + 1), Picos::ZERO);
                for (id, &wire) in each.route.iter().zip(&each.wires) {
                    peaks[round] = peaks[round].max(loads[id.index()].add(round, wire));
                }
                rounds[index] = round as u32;
            }
            let is_kept = |(each, &round): (&Move, &u32)| {
                each.after.iter().all(|&(other, gap)| rounds[other as usize] + gap <= round)
            };
            if self.all.iter().zip(&rounds).all(is_kept) {
                return Some(Filled { rounds, peaks });
            }
        }
        None
    }
}

/// One link's wire time in each round.
#[derive(Clone, Default)]
struct LinkRounds {
    loads: Vec<Picos>,
    /// The rounds before this one have no room for so much.
    full: (usize, Picos),
}

impl LinkRounds {
    #[inline]
    fn first_with_room(&mut self, from: usize, wire: Picos, length: impl Fn(usize) -> Picos) -> usize {
        let known = if wire >= self.full.1 { self.full.0 } else { 0 };
        let is_full =
            |round: usize| self.loads.get(round).is_some_and(|&it| it > Picos::ZERO && it + wire > length(round));
        let round = (from.max(known)..).find(|&round| !is_full(round)).expect("late rounds are empty");
        if from <= known {
            self.full = (round, wire);
        }
        round
    }

    /// Returns the round's new load.
    #[inline]
    fn add(&mut self, round: usize, wire: Picos) -> Picos {
        self.loads.resize(self.loads.len().max(round + 1), Picos::ZERO);
        self.loads[round] += wire;
        self.loads[round]
    }
}
