//! Connections between ranks, made when a call first needs them.

use super::gate::greeting;
use super::peer::Peer;
use super::watch::Watch;
use super::{BOTH_WAYS, Tcp};
use crate::runtime::error::OUT_OF_DESCRIPTORS;
use crate::runtime::{Deadline, Rank, RunError};
use mio::Token;
use mio::net::TcpStream;
use std::io::{self, ErrorKind, Write};

impl Tcp {
    pub(super) fn admit(&mut self) -> io::Result<()> {
        for (rank, mut stream) in self.gate.admit(self.control.poll.registry())? {
            if rank < self.rank && !self.peers.contains_key(&rank) {
                self.control.poll.registry().reregister(&mut stream, Token(rank.index()), BOTH_WAYS)?;
                self.peers.insert(rank, Peer::new(stream));
            }
        }
        Ok(())
    }

    /// Connects to those of `ranks` that are new. The lower rank of a pair dials.
    pub(super) fn connect(&mut self, ranks: &[Rank]) -> Result<(), RunError> {
        let mut dialled = Vec::new();
        for &to in ranks {
            if to > self.rank && !self.peers.contains_key(&to) {
                dialled.push((to, self.dial(to).map_err(|error| self.unreachable(to, error))?));
            }
        }
        let (deadline, mut watch) = (Deadline::after(self.timeout), Watch::default());
        loop {
            for (to, mut stream) in std::mem::take(&mut dialled) {
                match self.greet(&mut stream) {
                    Ok(true) => drop(self.peers.insert(to, Peer::new(stream))),
                    Ok(false) if deadline.has_passed() => return Err(self.unreachable(to, ErrorKind::TimedOut.into())),
                    Ok(false) => dialled.push((to, stream)),
                    Err(error) => return Err(self.unreachable(to, error)),
                }
            }
            match ranks.iter().copied().filter(|rank| !self.peers.contains_key(rank)).collect::<Vec<_>>() {
                absent if absent.is_empty() => return Ok(()),
                absent if deadline.has_passed() => return Err(self.stalled(absent)),
                absent => {
                    if self.control.has_departure {
                        let callers = Vec::from_iter(absent.into_iter().filter(|&rank| rank < self.rank));
                        if let Some(rank) = watch.lost(&callers, |rank| self.dial(rank)) {
                            return Err(self.control.verdict(RunError::Lost { rank, process: String::new() }));
                        }
                    }
                    self.wait(deadline.or(watch.next()))?;
                }
            }
        }
    }

    fn dial(&self, to: Rank) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect(self.table[to.index()])?;
        self.control.poll.registry().register(&mut stream, Token(to.index()), BOTH_WAYS)?;
        Ok(stream)
    }

    /// Returns whether the connection stands yet. The greeting always fits the empty buffer of a new socket.
    fn greet(&self, stream: &mut TcpStream) -> io::Result<bool> {
        stream.take_error()?.map_or(Ok(()), Err)?;
        if stream.peer_addr().is_err() {
            return Ok(false);
        }
        stream.set_nodelay(true)?;
        stream.write_all(&greeting(&self.secret, self.rank)).map(|()| true)
    }

    fn unreachable(&mut self, to: Rank, error: io::Error) -> RunError {
        if error.raw_os_error() == Some(OUT_OF_DESCRIPTORS) {
            return self.failed(RunError::system("open a connection")(error).to_string());
        }
        let (from, address) = (self.rank, self.table[to.index()]);
        self.control.verdict(RunError::Unreachable { from, to, address, cause: error.to_string() })
    }
}
