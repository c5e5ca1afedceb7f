//! The simulator for streams too large to keep.
//!
//! Retiming needs every chunk's arrival time at every NPU. But while all earlier messages start at their earliest time,
//! so does the next one if its link has just come free or one of its chunks has just arrived. That needs only what is
//! in flight.

use super::Usage;
use super::scratch::Scratch;
use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::{Hop, InFlight, Transfer};
use crate::model::topology::{NodeId, Topology};
use crate::support::prefetch::prefetch;
use crate::support::units::{Bytes, Picos};

pub struct Lockstep<'a> {
    topology: &'a Topology,
    chunk_bytes: Bytes,
    /// By link.
    free_at: Vec<Picos>,
    /// Tagged with their receivers.
    in_flight: InFlight,
    now: Picos,
    /// By NPU: the instant of its latest arrival, and that message's entry in `arrived`.
    latest: Vec<(Picos, usize)>,
    /// What arrives at `now`: each message's place, and the entry of another that the same NPU gets.
    arrived: Vec<(usize, Option<usize>)>,
    /// By chunk: the number of the last message that carried it over an idle link.
    carrier: Vec<u64>,
    last_arrival: Picos,
    usage: Usage,
    scratch: Option<Scratch>,
}

impl<'a> Lockstep<'a> {
    pub fn new(topology: &'a Topology, layout: &Layout) -> Self {
        Self {
            topology,
            chunk_bytes: layout.chunks.first().map(|chunk| chunk.bytes).unwrap_or_default(),
            free_at: vec![topology.startup(); topology.links().len()],
            in_flight: InFlight::default(),
            now: Picos::ZERO,
            latest: vec![(Picos::NEVER, 0); topology.nodes()],
            arrived: Vec::new(),
            carrier: vec![0; layout.chunks.len()],
            last_arrival: Picos::ZERO,
            usage: Usage::idle(topology),
            scratch: Scratch::new(topology, layout),
        }
    }

    /// Asks for the memory that the next messages will need.
    pub fn expect<'m>(&self, messages: impl Iterator<Item = Transfer<'m>>) {
        for Transfer { chunks, hops, .. } in messages {
            let link = hops[0].link.index();
            self.scratch.iter().for_each(|scratch| scratch.expect(chunks));
            prefetch(self.topology.links(), link);
            prefetch(&self.free_at, link);
            prefetch(&self.usage.busy, link);
        }
    }

    /// Takes the next message of a verified stream. Returns false if it could have started earlier.
    #[inline(always)]
    pub fn push(&mut self, Transfer { chunks, hops, .. }: Transfer<'_>) -> bool {
        let Hop { link: id, start } = hops[0];
        if start != self.now {
            self.advance(start);
        }
        let (link, crossing) =
            (self.topology.link(id), self.topology.crossing(id, self.chunk_bytes * chunks.len() as u64));
        self.usage.transfers += 1;
        self.usage.busy[id.index()] += crossing.hold;
        self.last_arrival = self.last_arrival.max(start + crossing.flight());
        self.in_flight.send(start + crossing.flight(), link.to.0, chunks);
        if let Some(scratch) = &mut self.scratch {
            scratch.push(link, chunks, start, start + crossing.wire);
        }
        std::mem::replace(&mut self.free_at[id.index()], start + crossing.hold) == start
            || self.any_arrives_now(link.from, chunks)
    }

    /// The simulated time, and the use of links and memory.
    pub fn finish(self) -> (Picos, Usage) {
        (self.last_arrival, Usage { peak_scratch: self.scratch.map(Scratch::peak).unwrap_or_default(), ..self.usage })
    }

    fn advance(&mut self, now: Picos) {
        self.now = now;
        self.arrived.clear();
        if std::iter::from_fn(|| self.in_flight.land(now)).last() == Some(now) {
            for place in self.in_flight.places() {
                let latest = &mut self.latest[self.in_flight.get(place).0 as usize];
                let (at, entry) = std::mem::replace(latest, (now, self.arrived.len()));
                self.arrived.push((place, (at == now).then_some(entry)));
            }
        }
    }

    fn any_arrives_now(&mut self, npu: NodeId, chunks: &[ChunkId]) -> bool {
        let ((at, last), number) = (self.latest[npu.index()], self.usage.transfers);
        let entries = std::iter::successors((at == self.now).then_some(last), |&entry| self.arrived[entry].1);
        let mut arrivals = entries.map(|entry| self.in_flight.get(self.arrived[entry].0).1);
        // Most often a message is passed on from its first chunk.
        if arrivals.clone().any(|arrival| arrival[0] == chunks[0]) {
            return true;
        }
        chunks.iter().for_each(|chunk| self.carrier[chunk.index()] = number);
        arrivals.any(|arrival| arrival.iter().any(|chunk| self.carrier[chunk.index()] == number))
    }
}
