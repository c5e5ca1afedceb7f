//! The bytes between two ranks in one run. Both know what comes, so a stream holds only the values and the run's stamp.
//!
//! ```text
//!   stamp | value | value | stamp × 8 | large value | value
//! ```

use super::peer::{Break, Peer, TURN_BYTES};
use crate::runtime::exchange::Exchange;
use crate::runtime::program::{Traffic, Turn, ValueId};
use crate::support::units::Picos;
use smallvec::SmallVec;
use std::io::IoSlice;

/// Read and merged in one go, and small enough to stay in the cache between the two.
const READ_BYTES: usize = 256 << 10;
/// Small values share a system call.
const BATCH: usize = 256;
/// A value of so many bytes is large, and so is a part that is worth passing on before the rest is ready.
const LARGE: usize = 32 << 10;
const STAMP_BYTES: usize = size_of::<u64>();
/// Before a large value. The kernel's copy often begins a page, and the allocator puts large buffers 16 bytes into one.
/// AMD's Zen 3 copies six times slower between places in their pages that differ by less than 32 bytes.
const HEAD_BYTES: usize = 64;

fn head_bytes(value_bytes: usize, is_first: bool) -> usize {
    match value_bytes {
        LARGE.. => HEAD_BYTES,
        _ if is_first => STAMP_BYTES,
        _ => 0,
    }
}

/// What is left of one direction.
struct Queue<'a> {
    values: &'a [ValueId],
    /// The bytes of the first value's head that are left.
    head: usize,
}

impl<'a> Queue<'a> {
    fn new(values: &'a [ValueId], exchange: &Exchange<'_>, is_first: bool) -> Self {
        Self { values, head: values.first().map_or(0, |&value| head_bytes(exchange.bytes(value), is_first)) }
    }

    fn pop(&mut self, exchange: &Exchange<'_>) {
        *self = Self::new(&self.values[1..], exchange, false);
    }
}

/// How far one run has come with one peer.
pub struct Flow<'a> {
    /// Every head is the end of this.
    stamps: [[u8; STAMP_BYTES]; HEAD_BYTES / STAMP_BYTES],
    sends: Queue<'a>,
    /// Of the first of `sends`.
    sent: usize,
    turns: &'a [Turn],
    receives: Queue<'a>,
    arrivals: &'a [Picos],
}

impl<'a> Flow<'a> {
    pub fn new(traffic: &'a Traffic, exchange: &Exchange<'_>, stamp: u64) -> Self {
        let [sends, receives] = [&traffic.sends, &traffic.receives].map(|values| Queue::new(values, exchange, true));
        Self {
            stamps: [stamp.to_le_bytes(); _],
            sends,
            sent: 0,
            turns: &traffic.turns,
            receives,
            arrivals: &traffic.arrivals,
        }
    }

    fn head(&self, bytes: usize) -> &[u8] {
        &self.stamps.as_flattened()[HEAD_BYTES - bytes..]
    }

    pub fn is_done(&self) -> bool {
        self.sends.values.is_empty() && self.receives.values.is_empty()
    }

    /// That of the next send.
    pub fn turn(&self) -> Option<Turn> {
        self.turns.get(self.turns.len().checked_sub(self.sends.values.len())?).copied()
    }

    /// When the schedule has the next value arrive.
    pub fn next_arrival(&self) -> Option<Picos> {
        self.arrivals.get(self.arrivals.len().checked_sub(self.receives.values.len())?).copied()
    }

    /// Whether enough is ready for a write to `peer`.
    pub fn has_ready(&self, peer: &Peer, exchange: &Exchange<'_>) -> bool {
        let enough = self.sent + peer.burst().min(LARGE);
        self.sends.values.first().is_some_and(|&value| exchange.ready(value).len() >= exchange.bytes(value).min(enough))
    }

    /// Writes once, as far as the values are ready. Returns whether that moved anything.
    pub fn push(&mut self, peer: &mut Peer, exchange: &mut Exchange<'a>) -> Result<bool, Break> {
        let mut count = self.write(peer, exchange)?;
        while let Some(&value) = self.sends.values.first() {
            let of_head = count.min(self.sends.head);
            let of_value = (count - of_head).min(exchange.bytes(value) - self.sent);
            self.sends.head -= of_head;
            self.sent += of_value;
            exchange.sent(value, of_value);
            count -= of_head + of_value;
            if self.sends.head > 0 || self.sent < exchange.bytes(value) {
                break;
            }
            self.sends.pop(exchange);
            self.sent = 0;
        }
        Ok(peer.writable)
    }

    fn write(&self, peer: &mut Peer, exchange: &Exchange<'a>) -> Result<usize, Break> {
        let (mut slices, mut budget) = (SmallVec::<[_; 8]>::new(), peer.burst());
        for (index, &value) in self.sends.values.iter().enumerate().take(BATCH) {
            let (head, sent) =
                if index == 0 { (self.sends.head, self.sent) } else { (head_bytes(exchange.bytes(value), false), 0) };
            let ready = &exchange.ready(value)[sent..];
            // A head alone would cost a packet.
            if ready.is_empty() && exchange.bytes(value) > 0 {
                break;
            }
            for part in [self.head(head), ready] {
                let part = &part[..part.len().min(budget)];
                budget -= part.len();
                slices.extend((!part.is_empty()).then(|| IoSlice::new(part)));
            }
            if budget == 0 || exchange.complete(value).is_none() {
                break;
            }
        }
        if slices.is_empty() { Ok(0) } else { peer.send(&slices) }
    }

    /// Reads and merges what has come, up to a fair share. Returns whether that moved anything.
    pub fn pull(&mut self, peer: &mut Peer, exchange: &mut Exchange<'a>) -> Result<bool, Break> {
        let (mut total, left) = (0, self.receives.values.len());
        while let Some(&value) = self.receives.values.first().filter(|_| peer.readable && total < TURN_BYTES) {
            if let head @ 1.. = self.receives.head {
                let mut heard = [0; HEAD_BYTES];
                let count = peer.receive(&mut heard[..head])?;
                if heard[..count] != self.head(head)[..count] {
                    return Err(Break::WrongStamp);
                }
                self.receives.head -= count;
                continue;
            }
            let room = exchange.room(value);
            if let end @ 1.. = room.len().min(READ_BYTES) {
                let count = peer.receive(&mut room[..end])?;
                total += count;
                exchange.arrived(value, count);
            }
            if exchange.room(value).is_empty() {
                self.receives.pop(exchange);
            }
        }
        Ok(total > 0 || self.receives.values.len() < left)
    }
}
