//! A flow that lasts a given time, whatever the speed of its path, and the round trips before it.
//!
//! ```text
//!   sender ── 0 0 0 … 0 END ──► receiver     which notes when the bytes come
//!          ◄── receipts ──────               each the bytes so far
//! ```
//!
//! The sender keeps only a few milliseconds of data under way. Left to itself, TCP would queue seconds of it on a slow
//! link, or overflow a switch's buffer and then wait 200 ms to send again.

use super::throughput::{Mark, Throughput};
use crate::runtime::{Rank, Socket, Talk};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

const END: u8 = 1;
/// The receipt for [`END`].
const LAST_RECEIPT: u64 = u64::MAX;
const BLOCK_BYTES: usize = 256 << 10;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

/// So many bytes may always be under way.
const LEAST_WINDOW: u64 = 16 << 10;
/// The queue that a flow keeps at its bottleneck. The link stays busy while a rank waits that long for a core.
const QUEUE: Duration = Duration::from_millis(14);
const ROUND_TRIPS: u64 = 16;
/// A far peer gets fewer round trips.
const ROUND_TRIPS_TIME: Duration = Duration::from_millis(50);
/// A flow is judged in about so many slices of time.
const SLICES: u32 = 12;
/// Several times what a shaper's bucket usually holds.
const ENOUGH_BYTES: u64 = 384 << 10;
/// About the most that a socket holds.
const BACKLOG_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum Pace {
    /// One byte at a time.
    RoundTrips,
    Flood {
        duration: Duration,
        /// It goes on for up to so long, until it has sent [`ENOUGH_BYTES`].
        longest: Duration,
        round_trip: Duration,
        /// Bytes per second that the path is known to carry.
        known: f64,
    },
}

pub struct Sender {
    to: Rank,
    pace: Pace,
    /// At the first receipt, since the receiver may be late.
    began: Option<Instant>,
    last_write: Instant,
    sent: u64,
    has_ended: bool,
    /// When each recent receipt came, and its count. The first is older than the window's span.
    receipts: VecDeque<(Instant, u64)>,
    /// The start of the next receipt.
    partial: Vec<u8>,
    pub shortest_round_trip: Duration,
}

impl Sender {
    pub fn new(to: Rank, pace: Pace) -> Self {
        let now = Instant::now();
        let (receipts, shortest_round_trip) = (VecDeque::from([(now, 0)]), Duration::MAX);
        let partial = Vec::new();
        Self {
            to,
            pace,
            began: None,
            last_write: now,
            sent: 0,
            has_ended: false,
            receipts,
            partial,
            shortest_round_trip,
        }
    }

    fn received(&self) -> u64 {
        self.receipts.back().map_or(0, |receipt| receipt.1)
    }

    fn read_receipt(&mut self, socket: &mut dyn Socket) -> io::Result<()> {
        let mut bytes = [0; size_of::<u64>()];
        let count = some(socket.read(&mut bytes[..size_of::<u64>() - self.partial.len()]))?;
        self.partial.extend(&bytes[..count]);
        if let Ok(bytes) = self.partial[..].try_into() {
            self.partial.clear();
            self.began.get_or_insert_with(Instant::now);
            self.receipts.push_back((Instant::now(), u64::from_le_bytes(bytes)));
            self.shortest_round_trip = self.shortest_round_trip.min(self.last_write.elapsed());
        }
        Ok(())
    }

    /// How many bytes may be sent now, or `None` if it is time to end.
    fn allowance(&mut self) -> Option<u64> {
        let elapsed = self.began.map_or(Duration::ZERO, |began| began.elapsed());
        let under_way = self.sent.saturating_sub(self.received());
        match self.pace {
            Pace::RoundTrips if under_way > 0 => Some(0),
            Pace::RoundTrips => (self.sent < 3 || self.sent < ROUND_TRIPS && elapsed < ROUND_TRIPS_TIME).then_some(1),
            Pace::Flood { duration, longest, round_trip, known } => {
                let span = QUEUE + 3 * round_trip;
                while self.receipts.get(1).is_some_and(|receipt| receipt.0.elapsed() > span) {
                    self.receipts.pop_front();
                }
                let least = LEAST_WINDOW.max((known * span.as_secs_f64()) as u64);
                let window = self.received().saturating_sub(self.receipts[0].1).max(least);
                // Small writes would spend the link on headers.
                let room = Some(window.saturating_sub(under_way)).filter(|&room| room >= window / 4);
                (elapsed < duration || elapsed < longest && self.sent < ENOUGH_BYTES).then_some(room.unwrap_or(0))
            }
        }
    }
}

impl Talk for Sender {
    fn peer(&self) -> Rank {
        self.to
    }

    fn advance(&mut self, socket: &mut dyn Socket) -> io::Result<()> {
        match self.read_receipt(socket) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && !self.has_ended => {}
            outcome => return outcome,
        }
        match self.allowance() {
            Some(0) => return Err(ErrorKind::WouldBlock.into()),
            Some(bytes) => {
                self.last_write = Instant::now();
                self.sent += some(socket.write(&ZEROS[..bytes.min(BLOCK_BYTES as u64) as usize]))? as u64;
            }
            None => self.has_ended = some(socket.write(&[END]))? > 0,
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.received() == LAST_RECEIPT
    }
}

pub struct Receiver {
    from: Rank,
    slice: Duration,
    block: Vec<u8>,
    received: u64,
    /// The count of the last receipt, and what is left to write of it.
    receipted: u64,
    unwritten: Vec<u8>,
    marks: Vec<Mark>,
}

impl Receiver {
    pub fn new(from: Rank, pace: Pace) -> Self {
        let (slice, block) = match pace {
            Pace::RoundTrips => (Duration::MAX, 1),
            Pace::Flood { duration, .. } => (duration / SLICES, BLOCK_BYTES),
        };
        Self { from, slice, block: vec![0; block], received: 0, receipted: 0, unwritten: Vec::new(), marks: Vec::new() }
    }

    /// While bytes wait in the socket, the count lags behind the network. A receiver that never catches up is the limit.
    fn mark(&mut self, has_caught_up: bool) {
        let is_due = |&(at, bytes): &(Instant, u64)| {
            at.elapsed() >= self.slice && (has_caught_up || self.received - bytes > BACKLOG_BYTES)
        };
        if self.marks.last().is_none_or(is_due) {
            self.marks.push((Instant::now(), self.received));
        }
    }

    pub fn throughput(&self) -> Throughput {
        Throughput::of(&self.marks)
    }
}

impl Talk for Receiver {
    fn peer(&self) -> Rank {
        self.from
    }

    fn advance(&mut self, socket: &mut dyn Socket) -> io::Result<()> {
        if self.unwritten.is_empty() {
            let count = some(socket.read(&mut self.block))?;
            let has_ended = self.block[count - 1] == END;
            self.received += count as u64;
            self.mark(count < self.block.len());
            if has_ended && self.marks.len() < 2 {
                self.marks.push((Instant::now(), self.received));
            }
            self.receipted = if has_ended { LAST_RECEIPT } else { self.received };
            self.unwritten.extend(self.receipted.to_le_bytes());
        }
        let count = some(socket.write(&self.unwritten))?;
        self.unwritten.drain(..count);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.receipted == LAST_RECEIPT && self.unwritten.is_empty()
    }
}

/// No bytes means that the connection is closed.
fn some(outcome: io::Result<usize>) -> io::Result<usize> {
    outcome.and_then(|count| if count > 0 { Ok(count) } else { Err(ErrorKind::UnexpectedEof.into()) })
}
