//! Floods equal chunks to every NPU.
//!
//! Each NPU logs its chunks as they arrive, and each link keeps a cursor into its source's log.
//! A free link moves its cursor past what the destination has or awaits and takes the next chunk,
//! so every link looks at every chunk once, and the oldest chunks travel first.

use super::lanes::{self, AHEAD, Clock, Lane, Load};
use super::logs::Logs;
use super::origins;
use super::slow::{Choice, Pool};
use crate::collective::{ChunkId, Layout};
use crate::matrix::BitMatrix;
use crate::schedule::{MoveStream, Moves, Op, TakeMoves};
use crate::topology::{NodeId, Topology};
use crate::units::Picos;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

/// How many of a destination's other links an unmatched link asks for their chunk.
const MAX_SWAPS: usize = 8;

#[derive(Debug)]
pub struct Flood {
    pub topology: Arc<Topology>,
    pub layout: Arc<Layout>,
    pub seed: u64,
}

impl MoveStream for Flood {
    fn stream(&self, take: TakeMoves<'_>) {
        let run = Run::new(self);
        let _ = if run.claimed.is_large() { run.flood::<true>(take) } else { run.flood::<false>(take) };
    }
}

/// An NPU as a destination.
#[derive(Clone, Default)]
struct Sink {
    /// Its lanes, fastest first.
    lanes: Range<u32>,
    /// Where the slower ones begin.
    slow: u32,
    /// The chunks that it neither has nor awaits.
    lacking: u32,
}

struct Run {
    lanes: Vec<Lane>,
    clock: Clock,
    sinks: Vec<Sink>,
    logs: Logs,
    /// Has it or awaits it.
    claimed: BitMatrix,
    /// By lane, and empty unless some lane is slow.
    pools: Vec<Pool>,
    free_at: Vec<Picos>,
    rng: Xoshiro256PlusPlus,
    /// The matches that have not started yet.
    matched: Vec<Load>,
    /// The unmatched lanes of the destination in hand, with their cursors before the scan.
    unmatched: Vec<(u32, u32)>,
}

impl Run {
    fn new(Flood { topology, layout, seed }: &Flood) -> Self {
        let (npus, chunks) = (topology.npus() as usize, layout.chunks.len());
        let (mut lanes, mut rng) = (lanes::usable(topology, layout), Xoshiro256PlusPlus::seed_from_u64(*seed));
        let mut sinks = vec![Sink { lacking: chunks as u32, ..Sink::default() }; npus];
        let mut first = 0;
        for into in lanes.chunk_by_mut(|a, b| a.to == b.to) {
            into.shuffle(&mut rng);
            into.sort_by_key(|lane| lane.flight);
            let sink = &mut sinks[into[0].to.index()];
            sink.slow = first + into.partition_point(|lane| lane.flight == into[0].flight) as u32;
            sink.lanes = first..first + into.len() as u32;
            first = sink.lanes.end;
        }
        let (origins, mut claimed) = (origins(layout), BitMatrix::new(npus, chunks));
        let logs = Logs::new(npus, &lanes, &origins);
        for (chunk, origin) in layout.ids().zip(origins) {
            sinks[origin.index()].lacking -= 1;
            claimed.put(origin, chunk);
        }
        let pooled = if sinks.iter().any(|sink| sink.slow < sink.lanes.end) { lanes.len() } else { 0 };
        let (pools, free_at) = (vec![Pool::default(); pooled], vec![Picos::ZERO; pooled]);
        let (clock, matched, unmatched) = (Clock::new(topology, &lanes), Vec::new(), Vec::new());
        Self { lanes, clock, sinks, logs, claimed, pools, free_at, rng, matched, unmatched }
    }

    fn flood<const LOOK_AHEAD: bool>(mut self, take: TakeMoves<'_>) -> ControlFlow<()> {
        let (mut batch, mut ready) = (Moves::default(), Vec::from_iter(0..self.lanes.len() as u32));
        loop {
            let mut rest = &ready[..];
            while let Some(&first) = rest.first() {
                let to = self.lanes[first as usize].to;
                let end = self.sinks[to.index()].lanes.end;
                let count = rest.iter().take_while(|&&lane| lane < end).count();
                if LOOK_AHEAD {
                    (0..count).for_each(|at| self.look_ahead(&rest[at..]));
                }
                self.serve(to, &rest[..count]);
                rest = &rest[count..];
                if rest.is_empty() || self.matched.len() >= Moves::BATCH {
                    self.clock.start(&mut self.matched, &self.lanes, Op::Copy, &mut batch);
                    batch.pass_if_full(take)?;
                }
            }
            let Self { clock, lanes, logs, .. } = &mut self;
            let land = |npu, chunk, soon| {
                if LOOK_AHEAD && let Some(soon) = soon {
                    logs.prefetch_end(soon);
                }
                logs.push(npu, chunk, lanes);
            };
            if !clock.tick(lanes, &mut ready, land) {
                return take(&mut batch);
            }
        }
    }

    /// Prefetches the log of a lane far down the queue, and the bits that a nearer one will test.
    #[inline(always)]
    fn look_ahead(&self, queue: &[u32]) {
        let Some(&far) = queue.get(2 * AHEAD) else { return };
        let (near, far) = (&self.lanes[queue[AHEAD] as usize], &self.lanes[far as usize]);
        self.logs.prefetch_at(far);
        self.logs.glimpse::<6>(near).into_iter().flatten().for_each(|chunk| self.claimed.prefetch(near.to, chunk));
    }

    /// Matches the free lanes into one NPU with chunks.
    #[inline(always)]
    fn serve(&mut self, to: NodeId, ready: &[u32]) {
        let (sink, first) = (&mut self.sinks[to.index()], self.matched.len());
        let (mut lacking, mut claimed, mut rest) = (sink.lacking, self.claimed.row(to), ready);
        // Nearly all the time goes here, so the fastest lanes get a loop of their own.
        while let [index, later @ ..] = rest
            && *index < sink.slow
            && lacking > 0
        {
            let lane = &mut self.lanes[*index as usize];
            let cursor = lane.cursor;
            match self.logs.next(lane, &claimed) {
                Some(chunk) => {
                    claimed.set(chunk);
                    lacking -= 1;
                    self.matched.push(Load { lane: *index, chunk });
                }
                None => self.unmatched.push((*index, cursor)),
            }
            rest = later;
        }
        sink.lacking = lacking;
        if !rest.is_empty() || !self.unmatched.is_empty() || !self.pools.is_empty() {
            self.serve_rest(to, rest, first);
        }
    }

    /// Serves the slow lanes, and then those that found nothing. The destination's matches begin at `first`.
    fn serve_rest(&mut self, to: NodeId, rest: &[u32], first: usize) {
        if !self.pools.is_empty() {
            (first..self.matched.len()).for_each(|at| self.occupy(self.matched[at].lane));
        }
        for &index in rest {
            let cursor = self.lanes[index as usize].cursor;
            match self.claim(index) {
                Some(chunk) => self.matched.push(Load { lane: index, chunk }),
                None => self.unmatched.push((index, cursor)),
            }
        }
        while let Some((index, cursor)) = self.unmatched.pop() {
            if self.sinks[to.index()].lacking == 0 {
                // Past the end of any log, so that it holds no log back.
                self.lanes[index as usize].cursor = u32::MAX;
            } else if !self.swap(index, cursor, first) {
                self.clock.starve(index, self.lanes[index as usize].from);
            }
        }
    }

    /// Finds any lane a chunk, and marks both as taken.
    fn claim(&mut self, index: u32) -> Option<ChunkId> {
        let lane = self.lanes[index as usize];
        let sink = &mut self.sinks[lane.to.index()];
        let chunk = if sink.lacking == 0 {
            None
        } else if index < sink.slow {
            self.logs.next(&mut self.lanes[index as usize], &self.claimed.row(lane.to))
        } else {
            let (unseen, first) = (self.logs.since(lane.from, lane.cursor), sink.lanes.start as usize);
            self.lanes[index as usize].cursor += unseen.len() as u32;
            let count = self.lanes[first..index as usize].partition_point(|other| other.flight < lane.flight);
            let faster = (&self.lanes[first..][..count], &self.free_at[first..][..count]);
            let choice =
                Choice { lane: &lane, now: self.clock.now, faster, claimed: &self.claimed, lacking: sink.lacking };
            self.pools[index as usize].draw(unseen, &choice, &mut self.rng)
        }?;
        self.claimed.put(lane.to, chunk);
        sink.lacking -= 1;
        self.occupy(index);
        Some(chunk)
    }

    fn occupy(&mut self, index: u32) {
        if let Some(free_at) = self.free_at.get_mut(index as usize) {
            *free_at = self.clock.now + self.lanes[index as usize].hold;
        }
    }

    /// Gives an unmatched lane the chunk of a lane that can take another: an augmenting path of length three.
    fn swap(&mut self, index: u32, cursor: u32, first: usize) -> bool {
        let Lane { from, flight, .. } = self.lanes[index as usize];
        for position in first..self.matched.len().min(first + MAX_SWAPS) {
            let Load { lane: other, chunk } = self.matched[position];
            if self.logs.since(from, cursor).any(|logged| logged == chunk)
                && self.lanes[other as usize].flight == flight
                && let Some(second) = self.claim(other)
            {
                self.matched[position].chunk = second;
                self.matched.push(Load { lane: index, chunk });
                self.occupy(index);
                return true;
            }
        }
        false
    }
}
