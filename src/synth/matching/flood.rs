//! Floods equal chunks to every NPU.
//!
//! Each NPU logs its chunks as they arrive, and each link keeps a cursor into its source's log.
//! A free link moves its cursor past what the destination has or awaits and takes the next chunk,
//! so every link looks at every chunk once, and the oldest chunks travel first.

use super::{origins, usable_links};
use crate::calendar::Calendar;
use crate::collective::{ChunkId, Layout};
use crate::prefetch::{prefetch, prefetch_bit};
use crate::schedule::{Generator, Hop, Op, Transfers};
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;
use fixedbitset::FixedBitSet;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

/// Transfers per batch: enough to hide the hand-over, few enough to stay in cache.
const BATCH: usize = 4096;

/// How many lanes ahead memory is asked for.
const AHEAD: usize = 8;

/// How many of a destination's other links an unmatched link asks for their chunk.
const MAX_SWAPS: usize = 8;

#[derive(Debug)]
pub struct Flood {
    topology: Arc<Topology>,
    layout: Arc<Layout>,
    seed: u64,
}

impl Flood {
    pub fn new(topology: Arc<Topology>, layout: &Arc<Layout>, seed: u64) -> Self {
        Self { topology, layout: layout.clone(), seed }
    }
}

impl Generator for Flood {
    fn generate(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
        let _ = Run::new(self).flood(self.topology.startup(), take);
    }
}

/// A link. Lanes are ordered by destination, fastest first.
struct Lane {
    id: LinkId,
    from: NodeId,
    to: NodeId,
    cursor: u32,
    hold: Picos,
    /// From a message's start to its arrival.
    flight: Picos,
    free_at: Picos,
    /// Its pool, if its destination has a faster lane.
    slow: Option<u32>,
}

/// The chunks that a slow lane has seen and not sent.
#[derive(Clone, Default)]
struct Pool {
    novel: Vec<ChunkId>,
    /// Those that a faster lane will come across too.
    common: Vec<ChunkId>,
}

#[derive(Clone, Default)]
struct Npu {
    /// Its chunks by arrival, less the first `dropped`, which every link has passed.
    log: Vec<ChunkId>,
    dropped: u32,
    /// The part of the log that holds its own chunks that no link has taken yet.
    unsent: Range<u32>,
    /// The lanes out of it that wait for an arrival.
    hungry: Vec<u32>,
    outgoing: Vec<u32>,
    incoming: Range<usize>,
    /// The chunks that it neither has nor awaits.
    lacking: u64,
}

#[derive(Clone, Copy)]
enum Event {
    Free(u32),
    Arrive(u32, ChunkId),
}

struct Run {
    lanes: Vec<Lane>,
    npus: Vec<Npu>,
    pools: Vec<Pool>,
    chunks: usize,
    /// By NPU and chunk: has it or awaits it.
    claimed: FixedBitSet,
    events: Calendar<Event>,
    rng: Xoshiro256PlusPlus,
    /// The matches of the destination in hand, and its unmatched lanes with their cursors before the scan.
    matched: Vec<(u32, ChunkId)>,
    unmatched: Vec<(u32, u32)>,
}

impl Run {
    fn new(Flood { topology, layout, seed }: &Flood) -> Self {
        let (chunks, mut rng) = (layout.chunks.len(), Xoshiro256PlusPlus::seed_from_u64(*seed));
        let lane = |id| {
            let link = topology.link(id);
            let wire = link.bandwidth.wire_time(layout.chunks[0].bytes);
            let (hold, flight) = (topology.link_model().hold(link.latency, wire), link.latency + wire);
            Lane { id, from: link.from, to: link.to, cursor: 0, hold, flight, free_at: Picos::ZERO, slow: None }
        };
        let mut lanes: Vec<_> = usable_links(topology, &layout.job).into_iter().map(lane).collect();
        let mut npus = vec![Npu { lacking: chunks as u64, ..Npu::default() }; topology.npus() as usize];
        let (mut first, mut pools) = (0, Vec::new());
        for into in lanes.chunk_by_mut(|a, b| a.to == b.to) {
            into.shuffle(&mut rng);
            into.sort_by_key(|lane| lane.flight);
            let fastest = into[0].flight;
            for lane in into.iter_mut().filter(|lane| lane.flight > fastest) {
                lane.slow = Some(pools.len() as u32);
                pools.push(Pool::default());
            }
            npus[into[0].to.index()].incoming = first..first + into.len();
            first += into.len();
        }
        (0..).zip(&lanes).for_each(|(index, lane)| npus[lane.from.index()].outgoing.push(index));
        let mut claimed = FixedBitSet::with_capacity(npus.len() * chunks);
        for (chunk, origin) in layout.ids().zip(origins(layout)) {
            let npu = &mut npus[origin.index()];
            npu.log.push(chunk);
            npu.unsent.end += 1;
            npu.lacking -= 1;
            claimed.insert(origin.index() * chunks + chunk.index());
        }
        Self {
            lanes,
            npus,
            pools,
            chunks,
            claimed,
            events: Calendar::default(),
            rng,
            matched: Vec::new(),
            unmatched: Vec::new(),
        }
    }

    fn flood(mut self, start: Picos, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) -> ControlFlow<()> {
        let (mut batch, mut due, mut now) = (Transfers::default(), Vec::new(), start);
        let mut ready: Vec<u32> = (0..self.lanes.len() as u32).collect();
        let mut marks = FixedBitSet::with_capacity(self.lanes.len());
        loop {
            sort_lanes(&mut ready, &mut marks);
            let mut rest = &ready[..];
            while let Some(&first) = rest.first() {
                let to = self.lanes[first as usize].to;
                let end = self.npus[to.index()].incoming.end as u32;
                let into;
                let count = rest.iter().take_while(|&&lane| lane < end).count();
                (0..count).for_each(|at| self.look_ahead(&rest[at..]));
                (into, rest) = rest.split_at(count);
                self.serve(to, into, now, &mut batch);
                if batch.len() >= BATCH {
                    take(&mut batch)?;
                    batch.clear();
                }
            }
            ready.clear();
            let Some(next) = self.events.pop(Picos::NEVER, &mut due) else { return take(&mut batch) };
            now = next;
            due.iter().for_each(|&event| self.land(event, &mut ready));
        }
    }

    /// Prefetches the log of a lane far down the queue, and the bits that a nearer one will test.
    #[inline(always)]
    fn look_ahead(&self, queue: &[u32]) {
        if let Some(&index) = queue.get(2 * AHEAD) {
            let lane = &self.lanes[index as usize];
            let unseen = self.npus[lane.from.index()].since(lane.cursor);
            prefetch(unseen, 0);
            prefetch(unseen, 6);
        }
        if let Some(&index) = queue.get(AHEAD) {
            let lane = &self.lanes[index as usize];
            if let Some(next) = self.npus[lane.from.index()].since(lane.cursor).first_chunk::<4>() {
                next.iter()
                    .for_each(|chunk| prefetch_bit(&self.claimed, lane.to.index() * self.chunks + chunk.index()));
            }
        }
    }

    #[inline]
    fn land(&mut self, event: Event, ready: &mut Vec<u32>) {
        let (index, chunk) = match event {
            Event::Free(lane) => return ready.push(lane),
            Event::Arrive(lane, chunk) => (lane, chunk),
        };
        let lane = &self.lanes[index as usize];
        if lane.hold == lane.flight {
            ready.push(index);
        }
        let npu = &mut self.npus[lane.to.index()];
        if npu.log.len() == npu.log.capacity() {
            npu.drop_passed(&self.lanes);
        }
        npu.log.push(chunk);
        if !npu.hungry.is_empty() {
            ready.append(&mut npu.hungry);
        }
    }

    /// Matches the free lanes into one NPU with chunks, and starts them.
    #[inline]
    fn serve(&mut self, to: NodeId, lanes: &[u32], now: Picos, batch: &mut Transfers) {
        for &lane in lanes {
            let cursor = self.lanes[lane as usize].cursor;
            match self.claim(lane, now) {
                Some(chunk) => self.matched.push((lane, chunk)),
                None => self.unmatched.push((lane, cursor)),
            }
        }
        while let Some((lane, cursor)) = self.unmatched.pop() {
            if self.npus[to.index()].lacking == 0 {
                // Past the end of any log, so that it holds no log back.
                self.lanes[lane as usize].cursor = u32::MAX;
            } else if !self.swap(lane, cursor, now) {
                self.npus[self.lanes[lane as usize].from.index()].hungry.push(lane);
            }
        }
        for &(index, chunk) in &self.matched {
            let lane = &self.lanes[index as usize];
            if lane.hold != lane.flight {
                self.events.push(lane.free_at, Event::Free(index));
            }
            self.events.push(now + lane.flight, Event::Arrive(index, chunk));
            batch.push(Op::Copy, &[chunk], &[Hop { link: lane.id, start: now }]);
        }
        self.matched.clear();
        let log = &self.npus[to.index()].log;
        prefetch(log, log.len());
    }

    /// Finds the lane a chunk and marks both as taken.
    #[inline(always)]
    fn claim(&mut self, index: u32, now: Picos) -> Option<ChunkId> {
        let Lane { from, to, slow, .. } = self.lanes[index as usize];
        let row = to.index() * self.chunks;
        if self.npus[to.index()].lacking == 0 {
            return None;
        }
        let chunk = match slow {
            Some(pool) => self.draw(index, pool as usize, row, now)?,
            None => self.unsent(from, row).or_else(|| self.scan(index, row))?,
        };
        self.claimed.insert(row + chunk.index());
        self.npus[to.index()].lacking -= 1;
        let lane = &mut self.lanes[index as usize];
        lane.free_at = now + lane.hold;
        Some(chunk)
    }

    /// Each link first takes a chunk that no other has, or a source's links would all carry the same ones.
    #[inline]
    fn unsent(&mut self, from: NodeId, row: usize) -> Option<ChunkId> {
        let Npu { unsent, log, .. } = &mut self.npus[from.index()];
        unsent.map(|position| log[position as usize]).find(|chunk| !self.claimed[row + chunk.index()])
    }

    /// Moves the lane's cursor past the next chunk that is not claimed in `row`.
    #[inline]
    fn scan(&mut self, index: u32, row: usize) -> Option<ChunkId> {
        let lane = &mut self.lanes[index as usize];
        let unseen = self.npus[lane.from.index()].since(lane.cursor);
        let found = unseen.iter().position(|chunk| !self.claimed.contains(row + chunk.index()));
        lane.cursor += found.map_or(unseen.len(), |at| at + 1) as u32;
        found.map(|at| unseen[at])
    }

    /// Slow links side by side would all take the same oldest chunk, so they draw at random,
    /// and first among the chunks that no faster lane will come across.
    #[inline(never)]
    fn draw(&mut self, index: u32, pool: usize, row: usize, now: Picos) -> Option<ChunkId> {
        let lane = &mut self.lanes[index as usize];
        let unseen = self.npus[lane.from.index()].since(lane.cursor);
        lane.cursor += unseen.len() as u32;
        self.pools[pool].novel.extend(unseen.iter().filter(|chunk| !self.claimed[row + chunk.index()]));
        while let Some(chunk) = take_random(&mut self.pools[pool].novel, &mut self.rng) {
            if self.claimed[row + chunk.index()] {
                continue;
            }
            if !self.faster_lane_gets(index, chunk) {
                return Some(chunk);
            }
            self.pools[pool].common.push(chunk);
        }
        if self.pools[pool].common.is_empty() || self.others_finish_first(index, now) {
            return None;
        }
        std::iter::from_fn(|| self.pools[pool].common.pop()).find(|chunk| !self.claimed[row + chunk.index()])
    }

    /// Gives an unmatched lane the chunk of a lane that can take another: an augmenting path of length three.
    fn swap(&mut self, index: u32, cursor: u32, now: Picos) -> bool {
        let Lane { from, flight, hold, .. } = self.lanes[index as usize];
        for position in 0..self.matched.len().min(MAX_SWAPS) {
            let (other, chunk) = self.matched[position];
            if self.lanes[other as usize].flight == flight
                && self.npus[from.index()].since(cursor).contains(&chunk)
                && let Some(second) = self.claim(other, now)
            {
                self.matched[position].1 = second;
                self.matched.push((index, chunk));
                self.lanes[index as usize].free_at = now + hold;
                return true;
            }
        }
        false
    }

    /// Whether the faster lanes could bring all that the destination lacks before this lane brings one.
    fn others_finish_first(&self, index: u32, now: Picos) -> bool {
        let lane = &self.lanes[index as usize];
        let left = |other: &Lane| now + lane.flight - other.free_at.max(now);
        let messages = self.faster_lanes(lane).map(|other| other.messages_within(left(other)));
        messages.fold(0, u64::saturating_add) >= self.npus[lane.to.index()].lacking
    }

    fn faster_lane_gets(&self, index: u32, chunk: ChunkId) -> bool {
        self.faster_lanes(&self.lanes[index as usize])
            .any(|other| self.claimed[other.from.index() * self.chunks + chunk.index()])
    }

    fn faster_lanes(&self, lane: &Lane) -> impl Iterator<Item = &Lane> {
        let flight = lane.flight;
        self.lanes[self.npus[lane.to.index()].incoming.clone()].iter().take_while(move |other| other.flight < flight)
    }
}

impl Lane {
    /// How many messages it can deliver in less than `time`.
    fn messages_within(&self, time: Picos) -> u64 {
        if time > self.flight { (time - self.flight).0.div_ceil(self.hold.0) } else { 0 }
    }
}

impl Npu {
    #[inline]
    fn since(&self, cursor: u32) -> &[ChunkId] {
        &self.log[(cursor - self.dropped) as usize..]
    }

    /// Makes room in a full log if half of it is behind every cursor.
    #[cold]
    fn drop_passed(&mut self, lanes: &[Lane]) {
        let slowest = self.outgoing.iter().map(|&lane| lanes[lane as usize].cursor).min().unwrap_or(u32::MAX);
        let passed = ((slowest - self.dropped) as usize).min(self.log.len());
        if self.unsent.is_empty() && passed * 2 >= self.log.len() {
            self.log.drain(..passed);
            self.dropped += passed as u32;
        }
    }
}

fn take_random(chunks: &mut Vec<ChunkId>, rng: &mut Xoshiro256PlusPlus) -> Option<ChunkId> {
    (!chunks.is_empty()).then(|| chunks.swap_remove(rng.random_range(0..chunks.len() as u32) as usize))
}

/// Sorts distinct lanes: through a bit set when many are ready, as on a regular fabric.
fn sort_lanes(lanes: &mut Vec<u32>, marks: &mut FixedBitSet) {
    if lanes.len() * 256 < marks.len() {
        return lanes.sort_unstable();
    }
    lanes.drain(..).for_each(|lane| marks.insert(lane as usize));
    lanes.extend(marks.ones().map(|lane| lane as u32));
    marks.clear();
}
