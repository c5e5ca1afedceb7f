//! The bytes between two ranks in one run. Both know what comes, so a stream is a stamp and then the bare values.

use crate::runtime::exchange::Exchange;
use crate::runtime::program::{Traffic, ValueId};
use mio::net::TcpStream;
use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};

/// Read and merged in one go, and small enough to stay in the cache between the two.
const READ_BYTES: usize = 256 << 10;
/// Written before the other sockets get a turn.
const WRITE_BYTES: usize = 1 << 20;
/// Small values share a system call.
const BATCH: usize = 256;
const BUFFER_BYTES: usize = 16 << 10;

/// A connection to another rank, with what its last events said.
pub struct Peer {
    stream: BufReader<TcpStream>,
    pub readable: bool,
    pub writable: bool,
}

impl Peer {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream: BufReader::with_capacity(BUFFER_BYTES, stream), readable: true, writable: true }
    }

    /// Ends the stream after what was written, even if a forked child holds the socket too.
    pub fn hang_up(&self) {
        let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Write);
    }
}

impl Read for Peer {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.read(bytes)
    }
}

impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub enum Break {
    Closed,
    /// The peer is in another run.
    WrongStamp,
}

/// The bytes that a call moved. It clears `ready` if the socket has to be waited for.
fn moved(outcome: io::Result<usize>, ready: &mut bool) -> Result<usize, Break> {
    match outcome {
        Ok(count @ 1..) => Ok(count),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            *ready = false;
            Ok(0)
        }
        Ok(0) | Err(_) => Err(Break::Closed),
    }
}

/// How far one run has come with one peer.
pub struct Flow<'a> {
    stamp: [u8; 8],
    /// The bytes of the stamp that have gone out, and that have come in.
    stamp_sent: usize,
    stamp_received: usize,
    sends: &'a [ValueId],
    /// Of the first of `sends`.
    sent: usize,
    receives: &'a [ValueId],
}

impl<'a> Flow<'a> {
    pub fn new(traffic: &'a Traffic, stamp: u64) -> Self {
        let (sends, receives, stamp) = (&traffic.sends[..], &traffic.receives[..], stamp.to_le_bytes());
        let skipped = |values: &[ValueId]| if values.is_empty() { stamp.len() } else { 0 };
        Self { stamp, stamp_sent: skipped(sends), stamp_received: skipped(receives), sends, sent: 0, receives }
    }

    pub fn is_done(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }

    /// Writes once. Returns whether that moved anything.
    pub fn push(&mut self, peer: &mut Peer, exchange: &Exchange<'a>) -> Result<bool, Break> {
        if !peer.writable || self.sends.first().is_none_or(|&value| exchange.complete(value).is_none()) {
            return Ok(false);
        }
        let mut slices = vec![IoSlice::new(&self.stamp[self.stamp_sent..])];
        let (mut skip, mut budget) = (self.sent, WRITE_BYTES);
        for bytes in self.sends.iter().take(BATCH).map_while(|&value| exchange.complete(value)) {
            let rest = &bytes[std::mem::take(&mut skip)..];
            slices.push(IoSlice::new(&rest[..rest.len().min(budget)]));
            budget = budget.saturating_sub(rest.len());
            if budget == 0 {
                break;
            }
        }
        let mut count = 0;
        if slices.iter().any(|slice| !slice.is_empty()) {
            count = moved(peer.stream.get_mut().write_vectored(&slices), &mut peer.writable)?;
        }
        let of_stamp = count.min(self.stamp.len() - self.stamp_sent);
        self.stamp_sent += of_stamp;
        self.sent += count - of_stamp;
        while self.stamp_sent == self.stamp.len()
            && let Some(bytes) = self.sends.first().and_then(|&value| exchange.complete(value))
            && bytes.len() <= self.sent
        {
            (self.sends, self.sent) = (&self.sends[1..], self.sent - bytes.len());
        }
        Ok(peer.writable)
    }

    /// Reads and merges what has come, up to a fair share. Returns whether that moved anything.
    pub fn pull(&mut self, peer: &mut Peer, exchange: &mut Exchange<'a>) -> Result<bool, Break> {
        let mut total = 0;
        while peer.readable && total < READ_BYTES {
            if self.stamp_received < self.stamp.len() {
                let (mut heard, expected) = ([0; 8], &self.stamp[self.stamp_received..]);
                let count = moved(peer.stream.read(&mut heard[..expected.len()]), &mut peer.readable)?;
                if heard[..count] != expected[..count] {
                    return Err(Break::WrongStamp);
                }
                self.stamp_received += count;
            } else if let Some(&value) = self.receives.first() {
                let room = exchange.room(value);
                if let end @ 1.. = room.len().min(READ_BYTES) {
                    let count = moved(peer.stream.read(&mut room[..end]), &mut peer.readable)?;
                    total += count;
                    exchange.arrived(value, count);
                }
                if exchange.room(value).is_empty() {
                    self.receives = &self.receives[1..];
                }
            } else {
                break;
            }
        }
        Ok(total > 0)
    }
}
