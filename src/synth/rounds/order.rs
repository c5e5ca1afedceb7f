//! A schedule's moves, one chunk each, and the rounds in which they may go.

use super::{MOST_MOVES, RoundsError};
use crate::model::collective::ChunkId;
use crate::model::schedule::{Access, Op, Schedule, Touch, each_history, is_summed_twice};
use crate::model::topology::{LinkId, NodeId};
use crate::support::units::Picos;
use rustc_hash::FxHashMap;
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
    wires: Vec<Picos>,
    /// The moves that it must follow, each by so many rounds at least.
    after: Vec<(u32, u32)>,
}

/// In start order.
pub struct Moves {
    pub all: Vec<Move>,
    /// The orders in which they may claim rounds: by start, and piece after piece, which makes a pipeline.
    pub orders: Vec<Vec<usize>>,
    links: usize,
    pieces: u32,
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
                Move { chunk, op: transfer.op, ends: [from, to], route: route.clone(), wires, after: Vec::new() }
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
        Ok(Self { all, orders, links: topology.links().len(), pieces })
    }

    /// The wire times for each link and round that are worth trying. Without a limit, rounds go by dependency alone.
    pub fn lengths(&self) -> Vec<Picos> {
        let slowest = || self.all.iter().filter_map(|each| each.wires.iter().copied().max());
        let units = slowest().max().into_iter().chain(slowest().min());
        let lengths = units.flat_map(|unit| CHUNKS_PER_ROUND.map(|count| (unit + Picos(1)) * count));
        let mut loads = vec![Picos::ZERO; self.links];
        for (id, &wire) in self.all.iter().flat_map(|each| each.route.iter().zip(&each.wires)) {
            loads[id.index()] += wire;
        }
        let piece = loads.into_iter().max().unwrap_or_default().0 / u64::from(self.pieces) + 1;
        let mut lengths: Vec<_> = lengths.chain([Picos(piece), Picos::NEVER]).collect();
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }

    /// Each round's moves, with at most its length on a link unless one move is longer. `None` if no order is found.
    /// The last of the `lengths` holds for all later rounds.
    pub fn fill(&self, order: &[usize], lengths: &[Picos]) -> Option<Vec<Vec<usize>>> {
        // A move may have to wait for a read that starts after it, so it may take a few passes.
        let mut rounds = vec![0; self.all.len()];
        for _ in 0..PASSES {
            let mut loads = vec![Vec::<Picos>::new(); self.links];
            for (index, each) in order.iter().map(|&index| (index, &self.all[index])) {
                let earliest = each.after.iter().map(|&(other, gap)| rounds[other as usize] + gap as usize).max();
                let has_room = |round: &usize| {
                    let length = lengths[(*round).min(lengths.len() - 1)];
                    let load = |id: &LinkId| loads[id.index()].get(*round).copied().unwrap_or_default();
                    each.route
                        .iter()
                        .zip(&each.wires)
                        .all(|(id, &wire)| load(id) == Picos::ZERO || load(id) + wire <= length)
                };
                let round = (earliest.unwrap_or(0)..).find(has_room)?;
                for (id, &wire) in each.route.iter().zip(&each.wires) {
                    let loads = &mut loads[id.index()];
                    loads.resize(loads.len().max(round + 1), Picos::ZERO);
                    loads[round] += wire;
                }
                rounds[index] = round;
            }
            let is_kept = |(each, &round): (&Move, &usize)| {
                each.after.iter().all(|&(other, gap)| rounds[other as usize] + gap as usize <= round)
            };
            if self.all.iter().zip(&rounds).all(is_kept) {
                let mut turns = vec![Vec::new(); rounds.iter().max().map_or(0, |last| last + 1)];
                rounds.iter().enumerate().for_each(|(index, &round)| turns[round].push(index));
                turns.retain(|turn| !turn.is_empty());
                return Some(turns);
            }
        }
        None
    }
}
