//! The values of one rank during one run. A transport moves their bytes, and this merges them.

use super::buffers::View;
use super::program::{Origin, Program, Traffic, ValueId};
use super::{Element, Rank, Reduction};

/// Keeps every value in the scratch aligned for any element.
const ALIGN: usize = size_of::<u64>();

enum State<'a> {
    Awaited(&'a mut [u8]),
    /// The transport is filling it.
    Lent,
    /// It has arrived before the value that is merged into it.
    Early(&'a mut [u8]),
    Complete(&'a [u8]),
}

/// The place of a value that is arriving.
pub struct Room<'a> {
    value: ValueId,
    pub bytes: &'a mut [u8],
    merged: usize,
}

pub struct Exchange<'a> {
    program: &'a Program,
    states: Vec<State<'a>>,
    /// How many of the values that the rank sends to itself are delivered.
    looped: usize,
    reduction: Reduction,
    merge: fn(Reduction, &mut [u8], &[u8]),
}

/// The bytes that a rank needs besides its input and output.
pub fn scratch_bytes(program: &Program, view: &View<'_>) -> usize {
    let passing = program.values.iter().filter(|value| value.origin != Origin::Input && !value.is_output);
    passing.fold(0, |sum, value| view.bytes(value.chunk).next_multiple_of(ALIGN).saturating_add(sum))
}

/// Copies what needs no transfer.
pub fn copy_own(program: &Program, view: &View<'_>, input: &[u8], output: &mut [u8]) {
    let own = program.values.iter().filter(|value| value.origin == Origin::Input && value.is_output);
    for (from, to) in own.map(|value| view.place(value.chunk)).chain(view.kept_shares()) {
        output[to].copy_from_slice(&input[from]);
    }
}

fn cut_off<'a>(rest: &mut &'a mut [u8], bytes: usize) -> &'a mut [u8] {
    rest.split_off_mut(..bytes).expect("the buffers have the plan's lengths")
}

impl<'a> Exchange<'a> {
    /// A result arrives straight in `output`, and any other value in `scratch`.
    pub fn new<T: Element>(
        program: &'a Program,
        view: &View<'_>,
        (input, mut output, mut scratch): (&'a [u8], &'a mut [u8], &'a mut [u8]),
        reduction: Reduction,
    ) -> Self {
        let (mut states, mut results) = (Vec::with_capacity(program.values.len()), Vec::new());
        for value in &program.values {
            let bytes = view.bytes(value.chunk);
            states.push(match value.origin {
                _ if bytes == 0 => State::Complete(&[]),
                Origin::Input => State::Complete(&input[view.place(value.chunk).0]),
                _ if value.is_output => {
                    results.push((view.place(value.chunk).1, states.len()));
                    State::Lent
                }
                _ => State::Awaited(&mut cut_off(&mut scratch, bytes.next_multiple_of(ALIGN))[..bytes]),
            });
        }
        results.sort_unstable_by_key(|(place, _)| place.start);
        let mut done = 0;
        for (place, index) in results {
            states[index] = State::Awaited(&mut cut_off(&mut output, place.end - done)[place.start - done..]);
            done = place.end;
        }
        Self { program, states, looped: 0, reduction, merge: Reduction::apply_to_bytes::<T> }
    }

    /// A value's bytes, once it may be sent.
    pub fn complete(&self, value: ValueId) -> Option<&'a [u8]> {
        match self.states[value.index()] {
            State::Complete(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Where to receive a value. An empty one does not travel.
    pub fn room(&mut self, value: ValueId) -> Option<Room<'a>> {
        match std::mem::replace(&mut self.states[value.index()], State::Lent) {
            State::Awaited(bytes) => Some(Room { value, bytes, merged: 0 }),
            empty => {
                self.states[value.index()] = empty;
                None
            }
        }
    }

    /// Merges the first `filled` bytes if it can, while they are still in the cache. Returns whether it could.
    pub fn merge_up_to(&self, room: &mut Room<'_>, filled: usize) -> bool {
        let Origin::Merges(earlier) = self.program.values[room.value.index()].origin else { return true };
        let Some(earlier) = self.complete(earlier) else { return false };
        let end = if filled == room.bytes.len() { filled } else { filled - filled % ALIGN };
        (self.merge)(self.reduction, &mut room.bytes[room.merged..end], &earlier[room.merged..end]);
        room.merged = end;
        true
    }

    /// Takes back a room that is full.
    pub fn arrived(&mut self, mut room: Room<'a>) {
        loop {
            let (index, length) = (room.value.index(), room.bytes.len());
            if !self.merge_up_to(&mut room, length) {
                self.states[index] = State::Early(room.bytes);
                return;
            }
            self.states[index] = State::Complete(room.bytes);
            let waiting = |next: &ValueId| matches!(self.states[next.index()], State::Early(_));
            let Some(value) = self.program.values[index].next.filter(waiting) else { return };
            let State::Early(bytes) = std::mem::replace(&mut self.states[value.index()], State::Lent) else { return };
            room = Room { value, bytes, merged: 0 };
        }
    }

    /// Delivers what it can of what the rank sends to itself by way of a switch. Returns whether there was any.
    pub fn loop_back(&mut self) -> bool {
        let before = self.looped;
        let own = &self.program.to_itself;
        while let Some(bytes) = own.sends.get(self.looped).and_then(|&value| self.complete(value)) {
            if let Some(room) = self.room(own.receives[self.looped]) {
                room.bytes.copy_from_slice(bytes);
                self.arrived(room);
            }
            self.looped += 1;
        }
        self.looped > before
    }

    /// The traffic with each other rank.
    pub fn peers(&self) -> impl Iterator<Item = (Rank, &'a Traffic)> + use<'a> {
        self.program.peers.iter().map(|(&rank, traffic)| (rank, traffic))
    }
}
