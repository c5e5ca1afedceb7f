//! The values of one rank during one run. A transport moves their bytes, and this merges them.

use super::Rank;
use super::memory::Memory;
use super::program::{Origin, Program, Traffic, ValueId};
use super::reduction::{Merge, Terms};
use super::sites::{ALIGN, Region, Site, Sites};
use std::ops::Range;

/// How far a value has come, in bytes from its start.
#[derive(Clone, Copy)]
struct Progress {
    arrived: usize,
    /// These are merged too.
    ready: usize,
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

/// As much of `bytes` as lies in one piece in `region`. A value that is longer than the region wraps around.
fn part(region: &Region, bytes: Range<usize>) -> Region {
    let room = region.bytes.len();
    let start = if bytes.start < room { bytes.start } else { bytes.start % room.max(1) };
    let end = room.min(start + bytes.len());
    Region { buffer: region.buffer, bytes: region.bytes.start + start..region.bytes.start + end }
}

impl<'a> Exchange<'a> {
    pub fn new(program: &'a Program, sites: &'a Sites, memory: Memory<'a>, merge: Merge) -> Self {
        let progress = program.values.iter().zip(&sites.values).map(|(value, site)| {
            let bytes = if value.origin == Origin::Input { site.place.bytes.len() } else { 0 };
            Progress { arrived: bytes, ready: bytes }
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
        let (site, arrived) = (self.site(value), self.progress[value.index()].arrived);
        part(site.landing.as_ref().unwrap_or(&site.place), arrived..self.bytes(value))
    }

    /// Takes the `count` bytes that were put at the start of the room, and merges them while they are in the cache.
    pub fn arrived(&mut self, value: ValueId, count: usize) {
        self.progress[value.index()].arrived += count;
        let mut next = Some(value);
        while let Some(value) = next.filter(|&value| self.advance(value)) {
            next = self.program.values[value.index()].next;
        }
    }

    /// Merges as far as both operands are there. Returns whether more of the value is ready.
    fn advance(&mut self, id: ValueId) -> bool {
        let (value, site) = (&self.program.values[id.index()], self.site(id));
        let Progress { arrived: mut end, ready } = self.progress[id.index()];
        if let Origin::Merges(earlier) = value.origin {
            end = end.min(self.progress[earlier.index()].ready);
            end -= if end < self.bytes(id) { end % ALIGN } else { 0 };
            let held = self.program.values[earlier.index()].terms;
            let (other, terms) = match &site.landing {
                Some(landing) => (landing, [held, value.terms - held]),
                None => (&self.site(earlier).place, [value.terms - held, held]),
            };
            if end > ready {
                let terms = Terms { into: terms[0], other: terms[1], are_all: value.has_all_terms };
                let (into, other) =
                    self.memory.write_and_read(&part(&site.place, ready..end), &part(other, ready..end));
                self.merge.apply(into, other, terms);
            }
        }
        self.progress[id.index()].ready = end;
        end > ready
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
