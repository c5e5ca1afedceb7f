//! The values of one rank during one run. A transport moves their bytes, and this merges them.

use super::Rank;
use super::memory::Memory;
use super::program::{Origin, Program, Traffic, ValueId};
use super::reduction::{Merge, Terms};
use super::sites::{ALIGN, Region, Site, Sites};
use std::ops::Range;

/// How far a value has come, in bytes from its start.
#[derive(Clone, Copy, Default)]
struct Progress {
    arrived: usize,
    /// These are merged too.
    ready: usize,
    /// Over all its sends.
    sent: usize,
    /// The byte with which its landing starts.
    landed: usize,
}

pub struct Exchange<'a> {
    program: &'a Program,
    sites: &'a Sites,
    memory: Memory<'a>,
    merge: Merge,
    /// By value.
    progress: Vec<Progress>,
    /// How many of the values that the rank sends to itself are delivered.
    looped: usize,
}

/// As much of `bytes` as `region` holds.
fn part(region: &Region, bytes: Range<usize>) -> Region {
    let Range { start, end } = region.bytes;
    Region { buffer: region.buffer, bytes: start + bytes.start..end.min(start + bytes.end) }
}

impl<'a> Exchange<'a> {
    pub fn new(program: &'a Program, sites: &'a Sites, memory: Memory<'a>, merge: Merge) -> Self {
        let progress = program.values.iter().zip(&sites.values).map(|(value, site)| {
            let bytes = if value.origin == Origin::Input { site.place.bytes.len() } else { 0 };
            Progress { arrived: bytes, ready: bytes, ..Progress::default() }
        });
        Self { program, sites, memory, merge, progress: progress.collect(), looped: 0 }
    }

    fn site(&self, value: ValueId) -> &'a Site {
        &self.sites.values[value.index()]
    }

    /// A value's length. An empty one does not travel.
    pub fn bytes(&self, value: ValueId) -> usize {
        self.site(value).place.bytes.len()
    }

    /// The first bytes of a value, as far as they are final and so may be sent.
    pub fn ready(&self, value: ValueId) -> &[u8] {
        &self.memory.read(&self.site(value).place)[..self.progress[value.index()].ready]
    }

    /// A value's bytes, once all are ready.
    pub fn complete(&self, value: ValueId) -> Option<&[u8]> {
        Some(self.ready(value)).filter(|ready| ready.len() == self.bytes(value))
    }

    /// Where to receive the next bytes of a value. It is empty only when all have arrived.
    pub fn room(&mut self, value: ValueId) -> &mut [u8] {
        self.memory.write(&self.next_room(value))
    }

    fn next_room(&self, value: ValueId) -> Region {
        let (site, Progress { arrived, landed, .. }) = (self.site(value), self.progress[value.index()]);
        part(site.landing.as_ref().unwrap_or(&site.place), arrived - landed..self.bytes(value) - landed)
    }

    /// Takes the `count` bytes that were put at the start of the room, and merges them while they are in the cache.
    pub fn arrived(&mut self, value: ValueId, count: usize) {
        self.progress[value.index()].arrived += count;
        self.advance_from(Some(value));
    }

    /// Learns that `count` more bytes of a value have left. In place, a merge waits for that.
    pub fn sent(&mut self, value: ValueId, count: usize) {
        self.progress[value.index()].sent += count;
        self.advance_from(self.program.values[value.index()].next);
    }

    fn advance_from(&mut self, mut next: Option<ValueId>) {
        while let Some(value) = next.filter(|&value| self.advance(value)) {
            next = self.program.values[value.index()].next;
        }
    }

    /// Merges as far as it may. Returns whether more of the value is ready.
    fn advance(&mut self, id: ValueId) -> bool {
        let Progress { arrived: mut end, ready, .. } = self.progress[id.index()];
        if let Origin::Merges(earlier) = self.program.values[id.index()].origin {
            let awaits_send = self.site(id).landing.is_some() && self.program.values[earlier.index()].sends > 0;
            let held = self.progress[earlier.index()];
            end = end.min(if awaits_send { held.sent } else { held.ready });
            end -= if end < self.bytes(id) { end % ALIGN } else { 0 };
            if end > ready {
                self.merge(id, earlier, ready..end);
            }
        }
        self.progress[id.index()].ready = end;
        end > ready
    }

    fn merge(&mut self, id: ValueId, earlier: ValueId, bytes: Range<usize>) {
        let (value, site) = (&self.program.values[id.index()], self.site(id));
        let (held, Progress { arrived, landed, .. }) =
            (self.program.values[earlier.index()].terms, self.progress[id.index()]);
        let (other, terms) = match &site.landing {
            Some(landing) => (part(landing, bytes.start - landed..bytes.end - landed), [held, value.terms - held]),
            None => (part(&self.site(earlier).place, bytes.clone()), [value.terms - held, held]),
        };
        let (into, other) = self.memory.write_and_read(&part(&site.place, bytes.clone()), &other);
        self.merge.apply(into, other, Terms { into: terms[0], other: terms[1], are_all: value.has_all_terms });
        // Once a landing holds no whole element, it starts over, and so stays in the cache.
        if let Some(landing) = site.landing.as_ref().filter(|_| arrived - bytes.end < ALIGN) {
            self.memory.write(landing).copy_within(bytes.end - landed..arrived - landed, 0);
            self.progress[id.index()].landed = bytes.end;
        }
    }

    /// Delivers what it can of what the rank sends to itself by way of a switch. Returns whether there was any.
    pub fn loop_back(&mut self) -> bool {
        let before = self.looped;
        let own = &self.program.to_itself;
        while let Some(&sent) = own.sends.get(self.looped).filter(|&&value| self.complete(value).is_some()) {
            let received = own.receives[self.looped];
            while let (room, done) = (self.next_room(received), self.progress[received.index()].arrived)
                && !room.bytes.is_empty()
            {
                self.memory.copy(&part(&self.site(sent).place, done..done + room.bytes.len()), &room);
                self.arrived(received, room.bytes.len());
            }
            self.sent(sent, self.bytes(sent));
            self.looped += 1;
        }
        self.looped > before
    }

    /// The traffic with each other rank.
    pub fn peers(&self) -> impl Iterator<Item = (Rank, &'a Traffic)> + use<'a> {
        self.program.peers.iter().map(|(&rank, traffic)| (rank, traffic))
    }

    /// After the last transfer, copies the results that are not in the output yet.
    pub fn finish(mut self) {
        self.sites.copies.iter().for_each(|(from, to)| self.memory.copy(from, to));
    }
}

/// For a transport that works on the bytes between calls. Out of place, every value has memory of its own.
#[cfg(feature = "mpi")]
impl Exchange<'_> {
    pub fn address(&self, value: ValueId) -> *mut [u8] {
        self.memory.address(&self.site(value).place)
    }
}
