//! A connection to another rank. It outlives the runs, and so does what it has learnt of its speed.

use super::kernel;
use super::pace::{Limits, Pace};
use mio::net::TcpStream;
use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::time::{Duration, Instant};

/// Written, or read, before the other sockets get a turn.
pub const TURN_BYTES: usize = 1 << 20;
/// Small values share a system call.
const BUFFER_BYTES: usize = 16 << 10;
/// More than these in a host's queue are data that waits: not ACKs, nor bursts that a fast interface has yet to report sent.
const SLOW_QUEUE_BYTES: u32 = 2 << 10;
const FAST_QUEUE_BYTES: u32 = 128 << 10;
/// A longer round trip leaves the cluster, and there BBR does well.
const NEAR: Duration = Duration::from_millis(2);

pub enum Break {
    Closed,
    /// The peer is in another run.
    WrongStamp,
}

pub struct Peer {
    stream: BufReader<TcpStream>,
    /// What its last events said.
    pub readable: bool,
    pub writable: bool,
    pace: Pace,
    limits: Option<Limits>,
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

impl Peer {
    pub fn new(stream: TcpStream) -> Self {
        if kernel::counters(&stream).is_some_and(|counters| counters.round_trip < NEAR) {
            kernel::avoid_bbr(&stream);
        }
        let (stream, pace) = (BufReader::with_capacity(BUFFER_BYTES, stream), Pace::new(Instant::now()));
        Self { stream, readable: true, writable: true, pace, limits: None }
    }

    pub fn receive(&mut self, into: &mut [u8]) -> Result<usize, Break> {
        moved(self.stream.read(into), &mut self.readable)
    }

    /// The most bytes that the next write should have.
    pub fn burst(&self) -> usize {
        self.limits.map_or(TURN_BYTES, |limits| limits.burst)
    }

    pub fn send(&mut self, slices: &[IoSlice<'_>]) -> Result<usize, Break> {
        moved(self.write_burst(slices), &mut self.writable)
    }

    fn write_burst(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let outcome = match self.limits {
            Some(_) => kernel::write_apart(self.stream.get_ref(), slices),
            None => self.stream.get_mut().write_vectored(slices),
        };
        outcome.inspect(|&count| self.pace.wrote(count))
    }

    /// Measures the speed now and then, and sets the socket's limits by it.
    pub fn adapt(&mut self, now: Instant) {
        let stream = self.stream.get_ref();
        if self.pace.is_due(now) {
            self.pace.measure(now, kernel::counters(stream).unwrap_or_default());
        }
        let limits = self.pace.limits();
        if std::mem::replace(&mut self.limits, limits) != limits {
            kernel::limit(stream, limits);
        }
    }

    pub fn is_slow(&self) -> bool {
        self.limits.is_some()
    }

    /// Whether more than the next two bursts wait in the socket.
    pub fn has_backlog(&self) -> bool {
        kernel::counters(self.stream.get_ref()).is_some_and(|counters| counters.unsent > 2 * self.burst())
    }

    /// Whether it is slow, and has more under way than an idle path needs.
    pub fn exceeds_trickle(&self) -> bool {
        let waiting = || kernel::counters(self.stream.get_ref()).unwrap_or_default().waiting;
        self.limits.is_some_and(|limits| waiting() > limits.trickle)
    }

    /// Whether this host's own port is what its bytes wait for.
    pub fn fills_port(&self) -> bool {
        kernel::queued(self.stream.get_ref()) > if self.is_slow() { SLOW_QUEUE_BYTES } else { FAST_QUEUE_BYTES }
    }

    /// Whether it has dialled this rank with no router on the way.
    pub fn is_unrouted(&self) -> bool {
        kernel::is_unrouted(self.stream.get_ref())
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

/// Paced as a run's writes are, so that a probe measures what a run will get.
impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.adapt(Instant::now());
        self.write_burst(&[IoSlice::new(&bytes[..bytes.len().min(self.burst())])])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
