//! Floods equal chunks to every NPU.
//!
//! Each NPU logs its chunks as they arrive, and each link keeps a cursor into its source's log.
//! A free link moves its cursor past what the destination has or awaits and takes the next chunks as one message,
//! so every link looks at every chunk once, and the oldest chunks travel first.

use super::lanes::{self, Clock, Lane, Take};
use super::logs::Log;
use super::merging::Merging;
use super::origins;
use super::slow::{Choice, Pool};
use crate::model::collective::{ChunkId, Layout};
use crate::model::matrix::BitMatrix;
use crate::model::schedule::{Generator, Op};
use crate::model::topology::{NodeId, Topology};
use crate::support::prefetch::prefetch;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

/// With merging, a link counts as slow only beside one that is over so many times as fast. By hand.
const MERGED_SLOW: u64 = 2;

/// How many of a destination's other links an unmatched link asks for their chunk. By hand.
const MAX_SWAPS: usize = 8;

/// How many lanes lie between two steps of asking for memory.
const AHEAD: usize = 2;

#[derive(Clone, Debug)]
pub struct Flood {
    pub topology: Arc<Topology>,
    pub layout: Arc<Layout>,
    pub merging: Merging,
    pub seed: u64,
}

impl Flood {
    /// The flood that a reduction mirrors.
    pub fn transposed(&self) -> Self {
        Self { topology: Arc::new(self.topology.transposed()), ..self.clone() }
    }
}

impl Generator for Flood {
    fn generate(&self, take: Take<'_>) {
        let _ = Run::new(self).flood(take);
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
    /// Picoseconds per chunk, with all its lanes at work.
    pace: f32,
}

struct Run<'a> {
    lanes: Vec<Lane>,
    clock: Clock<'a>,
    merging: Merging,
    sinks: Vec<Sink>,
    logs: Vec<Log>,
    /// Has it or awaits it.
    claimed: BitMatrix,
    /// By lane, and empty unless some lane is slow.
    pools: Vec<Pool>,
    rng: Xoshiro256PlusPlus,
    /// The messages to the destination in hand: their lanes, and their parts of `chunks`.
    matched: Vec<(u32, Range<usize>)>,
    chunks: Vec<ChunkId>,
    /// Its unmatched lanes, with their cursors before the scan.
    unmatched: Vec<(u32, u32)>,
}

impl<'a> Run<'a> {
    fn new(Flood { topology, layout, merging, seed }: &'a Flood) -> Self {
        let (npus, chunks) = (topology.npus() as usize, layout.chunks.len());
        let (mut lanes, mut rng) = (lanes::usable(topology, layout), Xoshiro256PlusPlus::seed_from_u64(*seed));
        let mut sinks = vec![Sink { lacking: chunks as u32, ..Sink::default() }; npus];
        let (mut first, slow_from) = (0, if merging.merges() { MERGED_SLOW } else { 1 });
        for into in lanes.chunk_by_mut(|a, b| a.to == b.to) {
            into.shuffle(&mut rng);
            into.sort_by_key(|lane| lane.flight);
            let sink = &mut sinks[into[0].to.index()];
            sink.slow = first + into.partition_point(|lane| lane.flight <= into[0].flight * slow_from) as u32;
            sink.lanes = first..first + into.len() as u32;
            sink.pace = 1.0 / into.iter().map(|lane| lane.rate).sum::<f32>();
            first = sink.lanes.end;
        }
        let (mut logs, mut claimed) = (vec![Log::default(); npus], BitMatrix::new(npus, chunks));
        (0..).zip(&lanes).for_each(|(index, lane)| logs[lane.from.index()].readers.push(index));
        for (chunk, origin) in layout.ids().zip(origins(layout)) {
            sinks[origin.index()].lacking -= 1;
            logs[origin.index()].push_own(chunk);
            claimed.row(origin).put(chunk);
        }
        let pooled = if sinks.iter().any(|sink| sink.slow < sink.lanes.end) { lanes.len() } else { 0 };
        Self {
            clock: Clock::new(topology, layout, &lanes),
            lanes,
            merging: *merging,
            sinks,
            logs,
            claimed,
            pools: vec![Pool::default(); pooled],
            rng,
            matched: Vec::new(),
            chunks: vec![ChunkId(0); chunks],
            unmatched: Vec::new(),
        }
    }

    fn flood(mut self, take: Take<'_>) -> ControlFlow<()> {
        let (mut ready, startup) = (Vec::from_iter(0..self.lanes.len() as u32), self.clock.now);
        loop {
            let (mut rest, wire) = (&ready[..], self.merging.longest_at(self.clock.now - startup));
            let mut asked = if self.claimed.is_large() { 0 } else { usize::MAX };
            while let Some(&first) = rest.first() {
                while asked <= ready.len() - rest.len() + 4 * AHEAD {
                    self.look_ahead(&ready, asked, wire);
                    asked += 1;
                }
                let to = self.lanes[first as usize].to;
                let end = self.sinks[to.index()].lanes.end;
                let (siblings, later) = rest.split_at(rest.iter().take_while(|&&lane| lane < end).count());
                self.serve(to, siblings, wire);
                for (index, part) in &self.matched {
                    let chunks = &self.chunks[part.clone()];
                    self.clock.start((*index, &self.lanes[*index as usize]), Op::Copy, chunks, take)?;
                }
                self.matched.clear();
                rest = later;
            }
            let Self { clock, lanes, logs, claimed, .. } = &mut self;
            clock.tick(take)?;
            if claimed.is_large() {
                clock.due().for_each(|index| prefetch(lanes, index));
                for npu in clock.due().map(|index| lanes[index].to) {
                    prefetch(logs, npu.index());
                    clock.prefetch_waiting(npu);
                }
                clock.due().for_each(|index| logs[lanes[index].to.index()].prefetch_end());
            }
            clock.land(lanes, &mut ready, |npu, chunks| logs[npu.index()].extend(chunks, lanes));
        }
    }

    /// Asks for the memory of the lanes up to `position`, in steps that each read what the one before asked for.
    #[inline(always)]
    fn look_ahead(&self, ready: &[u32], position: usize, wire: f32) {
        let back = |steps: usize| Some(&self.lanes[*ready.get(position.checked_sub(steps * AHEAD)?)? as usize]);
        // A lane passes over about three chunks for each that it takes.
        let scanned = |lane: &Lane| 4 + usize::from((4.0 * wire * lane.rate) as u8);
        if let Some(&index) = ready.get(position) {
            prefetch(&self.lanes, index as usize);
            prefetch(&self.lanes, index as usize + 1);
        }
        if let Some(lane) = back(1) {
            prefetch(&self.logs, lane.from.index());
            prefetch(&self.sinks, lane.to.index());
            prefetch(self.clock.topology.links(), lane.id.index());
        }
        if let Some(lane) = back(2) {
            self.logs[lane.from.index()].prefetch_at(lane.cursor, scanned(lane));
        }
        if let Some(lane) = back(3) {
            let unseen = self.logs[lane.from.index()].since(lane.cursor);
            self.claimed.prefetch(lane.to, &unseen[..unseen.len().min(scanned(lane))]);
        }
    }

    /// Matches the free lanes into one NPU with messages of at most `wire` picoseconds, or else of one chunk.
    #[inline(always)]
    fn serve(&mut self, to: NodeId, ready: &[u32], wire: f32) {
        // No lane takes more than its share of what is left, so that all end together.
        let Sink { lacking, pace, .. } = self.sinks[to.index()];
        let wire = wire.min(lacking as f32 * pace);
        for &index in ready {
            let Lane { cursor, rate, .. } = self.lanes[index as usize];
            let most = ((wire * rate + 0.5) as u16).max(1);
            match self.claim(index, most.into()) {
                part if part.is_empty() => self.unmatched.push((index, cursor)),
                part => self.assign(index, part),
            }
        }
        while let Some((index, cursor)) = self.unmatched.pop() {
            if self.sinks[to.index()].lacking == 0 {
                // Past the end of any log, so that it holds no log back.
                self.lanes[index as usize].cursor = u32::MAX;
            } else if self.matched.is_empty() || !self.swap(index, cursor) {
                self.clock.wait(index, self.lanes[index as usize].from);
            }
        }
    }

    /// Claims up to `most` chunks that a lane could bring, and puts them after those of the last match.
    #[inline(always)]
    fn claim(&mut self, index: u32, most: u32) -> Range<usize> {
        let (lane, first) = (&mut self.lanes[index as usize], self.matched.last().map_or(0, |last| last.1.end));
        let (sink, log) = (&mut self.sinks[lane.to.index()], &mut self.logs[lane.from.index()]);
        let message = &mut self.chunks[first..][..most.min(sink.lacking) as usize];
        let count = if message.is_empty() {
            0
        } else if index < sink.slow {
            log.claim(&mut lane.cursor, self.claimed.row(lane.to), message)
        } else {
            let unseen = log.since(lane.cursor);
            lane.cursor += unseen.len() as u32;
            let (lane, siblings) =
                (&self.lanes[index as usize], &self.lanes[sink.lanes.start as usize..index as usize]);
            let faster = &siblings[..siblings.partition_point(|other| other.flight < lane.flight)];
            let choice = Choice { lane, now: self.clock.now, faster, lacking: sink.lacking };
            self.pools[index as usize].draw(unseen, &choice, &mut self.claimed, message, &mut self.rng)
        };
        sink.lacking -= count as u32;
        first..first + count
    }

    #[inline(always)]
    fn assign(&mut self, index: u32, part: Range<usize>) {
        // Only slow lanes ask when another comes free.
        if !self.pools.is_empty() {
            self.lanes[index as usize].free_at =
                self.clock.now + self.clock.times(&self.lanes[index as usize], part.len()).0;
        }
        self.matched.push((index, part));
    }

    /// Gives an unmatched lane the first chunk of a lane that can take another: an augmenting path of length three.
    fn swap(&mut self, index: u32, cursor: u32) -> bool {
        let Lane { from, flight, .. } = self.lanes[index as usize];
        for position in 0..self.matched.len().min(MAX_SWAPS) {
            let (other, Range { start: first, .. }) = self.matched[position];
            if self.lanes[other as usize].flight == flight
                && self.logs[from.index()].since(cursor).contains(&self.chunks[first])
                && let second = self.claim(other, 1)
                && !second.is_empty()
            {
                self.chunks.swap(first, second.start);
                self.assign(index, second);
                return true;
            }
        }
        false
    }
}
