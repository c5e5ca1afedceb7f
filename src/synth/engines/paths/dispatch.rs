//! Times the trips. Whenever a link out of an NPU is free it takes the chunk with the most transfers to come, so that
//! no link waits for work near the end, and with it others that take the same route. Switches serve in order of arrival.

use super::pacing::Pacing;
use super::trips::{Trip, Trips};
use crate::model::collective::ChunkId;
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::{Hop, Op, Transfers};
use crate::model::topology::{LinkId, Topology};
use crate::support::prefetch::prefetch;
use crate::support::radix_queue::RadixQueue;
use crate::support::units::{Bytes, Picos};
use crate::synth::tuning::paths::{PACED_LENGTH, SECOND_LOOKS, message_time};
use std::collections::BinaryHeap;

/// Those of one instant happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Of a transfer with chunks that go further.
    Arrived {
        transfer: u32,
    },
    /// At a switch, for a hop that is given by its position among all.
    Ready {
        hop: u32,
        transfer: u32,
    },
    Free(LinkId),
}

/// A chunk that waits for a link. The greatest goes first: by its legs, then by a hash of its route, which keeps
/// equal routes together and mixes the receivers. A custom chunk goes through switches by its urgency alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiting(u64);

impl Waiting {
    fn new(chunk: ChunkId, legs: u32, route: &[LinkId]) -> Self {
        let mix =
            |hash: u64, link: &LinkId| (hash ^ hash >> 32 ^ u64::from(link.0)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Self(u64::from(legs.min(0xFFF)) << 52 | route.iter().fold(0, mix) >> 44 << 32 | u64::from(chunk.0))
    }

    fn paced(chunk: ChunkId, pacing: &Pacing) -> Self {
        Self(u64::from(pacing.urgency(chunk, u32::MAX)) << 32 | u64::from(chunk.0))
    }

    fn chunk(self) -> ChunkId {
        ChunkId(self.0 as u32)
    }
}

struct Dispatcher<'a> {
    topology: &'a Topology,
    trips: Trips,
    /// For custom chunks.
    pacing: Option<Pacing>,
    timer: Timer<'a>,
    events: RadixQueue<Event>,
    /// By link. One with chunks has its `Free` among the events.
    queues: Vec<BinaryHeap<Waiting>>,
    /// By link: the size that a merged message may reach.
    caps: Vec<Bytes>,
    transfers: Transfers,
    /// By transfer: its size, and whether a chunk of it goes further.
    cargo: Vec<(Bytes, bool)>,
    chunks: Vec<ChunkId>,
    hops: Vec<Hop>,
}

/// The transfers in start order. `None` if they run past [`Picos::LIMIT`].
pub fn time(
    topology: &Topology,
    (trips, is_custom): (Trips, bool),
    bound: Picos,
    progress: &dyn Fn(f64),
) -> Option<Transfers> {
    const REPORTS: usize = 32;
    let moves: usize = trips.by_chunk.iter().map(|trip| trip.legs as usize).sum();
    let cap = |id| {
        let time = message_time(bound.0 as f64, topology.overhead(id).0 as f64, moves as f64);
        Bytes((time * if is_custom { PACED_LENGTH } else { 1.0 } / topology.link(id).per_byte()) as u64)
    };
    let mut dispatcher = Dispatcher {
        topology,
        pacing: is_custom.then(|| Pacing::new(topology, &trips)),
        trips,
        timer: Timer::new(topology),
        events: RadixQueue::default(),
        queues: vec![BinaryHeap::new(); topology.links().len()],
        caps: (0..topology.links().len() as u32).map(LinkId).map(cap).collect(),
        transfers: Transfers::default(),
        cargo: Vec::new(),
        chunks: Vec::new(),
        hops: Vec::new(),
    };
    (0..dispatcher.trips.by_chunk.len() as u32).for_each(|chunk| dispatcher.enqueue(ChunkId(chunk), Picos::ZERO));
    let (mut reported, mut events) = (0, Vec::new());
    while let Some(now) = dispatcher.events.pop(Picos::NEVER, &mut events) {
        events.sort_unstable();
        for &event in &events {
            match event {
                Event::Arrived { transfer } => dispatcher.pass_on(transfer, now),
                Event::Ready { hop, transfer } => dispatcher.book(transfer, hop as usize, now)?,
                Event::Free(link) => dispatcher.send(link, now)?,
            }
        }
        while reported < REPORTS && dispatcher.transfers.chunk_entries() * REPORTS >= (reported + 1) * moves {
            reported += 1;
            progress(1.0 / REPORTS as f64);
        }
    }
    Some(dispatcher.transfers)
}

/// The links of a trip up to the next NPU.
fn next_route<'t>(topology: &Topology, trips: &'t Trips, trip: Trip) -> &'t [LinkId] {
    let rest = &trips.links[trip.next as usize..];
    &rest[..=rest.iter().take_while(|&&id| !topology.is_npu(topology.link(id).to)).count()]
}

/// Urgencies only fall, so the first chunk is the right one once its own is up to date.
fn refresh(queue: &mut BinaryHeap<Waiting>, pacing: &Pacing) {
    for _ in 0..SECOND_LOOKS {
        let Some(mut first) = queue.peek_mut() else { return };
        let fresh = Waiting::paced(first.chunk(), pacing);
        if std::mem::replace(&mut *first, fresh) == fresh {
            return;
        }
    }
}

impl Dispatcher<'_> {
    fn enqueue(&mut self, chunk: ChunkId, now: Picos) {
        let trip = self.trips.by_chunk[chunk.index()];
        if trip.legs > 0 {
            let route = next_route(self.topology, &self.trips, trip);
            let queue = &mut self.queues[route[0].index()];
            if queue.is_empty() {
                self.events.push(now.max(self.timer.free_at(route[0])), Event::Free(route[0]));
            }
            queue.push(match &mut self.pacing {
                Some(pacing) if route.len() > 1 => {
                    pacing.aim(self.topology, &self.trips, chunk);
                    Waiting::paced(chunk, pacing)
                }
                _ => Waiting::new(chunk, trip.legs, route),
            });
        }
    }

    fn pass_on(&mut self, transfer: u32, now: Picos) {
        let chunks = self.transfers.get(transfer as usize).chunks;
        chunks.iter().for_each(|chunk| prefetch(&self.trips.by_chunk, chunk.index()));
        chunks.iter().for_each(|chunk| prefetch(&self.trips.links, self.trips.by_chunk[chunk.index()].next as usize));
        for entry in 0..self.transfers.chunk_range(transfer as usize).len() {
            self.enqueue(self.transfers.get(transfer as usize).chunks[entry], now);
        }
    }

    fn send(&mut self, link: LinkId, now: Picos) -> Option<()> {
        let Self { topology, trips, queues, caps, chunks, hops, pacing, .. } = self;
        let queue = &mut queues[link.index()];
        if let Some(pacing) = pacing.as_ref().filter(|_| !topology.is_npu(topology.link(link).to)) {
            refresh(queue, pacing);
        }
        let route = next_route(topology, trips, trips.by_chunk[queue.peek()?.chunk().index()]);
        let cap = route.iter().map(|id| caps[id.index()]).min()?;
        let (mut bytes, mut goes_on) = (Bytes(0), false);
        chunks.clear();
        while let Some(chunk) = queue.peek().map(|first| first.chunk()) {
            let trip = trips.by_chunk[chunk.index()];
            let joins =
                || bytes + trip.bytes <= cap && (route.len() == 1 || next_route(topology, trips, trip) == route);
            if !(chunks.is_empty() || joins()) {
                break;
            }
            queue.pop();
            chunks.push(chunk);
            (bytes, goes_on) = (bytes + trip.bytes, goes_on || trip.legs > 1);
        }
        pacing.iter_mut().for_each(|pacing| pacing.send(topology, route, bytes, now));
        hops.clear();
        hops.extend(route.iter().map(|&link| Hop { link, start: now }));
        for chunk in &*chunks {
            let trip = &mut trips.by_chunk[chunk.index()];
            (trip.next, trip.legs) = (trip.next + hops.len() as u32, trip.legs - 1);
        }
        let (transfer, hop) = (self.transfers.len() as u32, self.transfers.hops().len());
        self.transfers.push(Op::Copy, chunks, hops);
        self.cargo.push((bytes, goes_on));
        self.book(transfer, hop, now)?;
        if !self.queues[link.index()].is_empty() {
            self.events.push(self.timer.free_at(link), Event::Free(link));
        }
        Some(())
    }

    fn book(&mut self, transfer: u32, hop: usize, ready: Picos) -> Option<()> {
        let ((bytes, goes_on), hops) = (self.cargo[transfer as usize], self.transfers.hops_mut());
        let arrival;
        (hops[hop], arrival) = self.timer.book(hops[hop].link, bytes, Arrival::whole(ready));
        if !self.topology.is_npu(self.topology.link(hops[hop].link).to) {
            let ready = arrival.ready_for(self.timer.crossings.of(hops[hop + 1].link, bytes));
            self.events.push(ready, Event::Ready { hop: hop as u32 + 1, transfer });
        } else if goes_on {
            self.events.push(arrival.tail, Event::Arrived { transfer });
        }
        (arrival.tail <= Picos::LIMIT).then_some(())
    }
}
