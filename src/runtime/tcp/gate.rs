//! A listener that admits only those who know the secret. It never blocks, so a stranger holds up nobody.

use crate::runtime::{MAX_RANKS, Rank};
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use socket2::{Domain, Socket, Type};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;

pub type Secret = [u8; 16];

/// The events of the listener, and of all connections that it has not admitted yet.
pub const GATE: Token = Token(usize::MAX - 1);

/// "tacos" and the protocol's version. It is sent in the host's byte order, as the data is.
const MAGIC: u64 = u64::from_be_bytes(*b"tacos\0\0\x02");
const GREETING_BYTES: usize = size_of::<u64>() + size_of::<Secret>() + size_of::<u32>();

/// The first bytes on every connection.
pub fn greeting(secret: &Secret, rank: Rank) -> Vec<u8> {
    [&MAGIC.to_ne_bytes()[..], secret, &rank.0.to_le_bytes()].concat()
}

struct Caller {
    stream: TcpStream,
    heard: [u8; GREETING_BYTES],
    length: usize,
}

pub struct Gate {
    listener: TcpListener,
    secret: Secret,
    /// Oldest first.
    callers: VecDeque<Caller>,
}

impl Gate {
    pub fn open(address: SocketAddr, secret: Secret, registry: &Registry) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // A port that the user names may have served a run just before.
        socket.set_reuse_address(address.port() != 0)?;
        socket.bind(&address.into())?;
        // All ranks may dial at once, and one that finds the queue full waits a second or more.
        socket.listen(MAX_RANKS as i32)?;
        socket.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(socket.into());
        registry.register(&mut listener, GATE, Interest::READABLE)?;
        Ok(Self { listener, secret, callers: VecDeque::new() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The connections that have greeted rightly since the last call. They are still registered, under [`GATE`].
    pub fn admit(&mut self, registry: &Registry) -> io::Result<Vec<(Rank, TcpStream)>> {
        let mut admitted = Vec::new();
        for caller in std::mem::take(&mut self.callers) {
            admitted.extend(self.hear(caller));
        }
        loop {
            match self.listener.accept() {
                Ok((mut stream, _)) => {
                    if stream.set_nodelay(true).and(registry.register(&mut stream, GATE, Interest::READABLE)).is_ok() {
                        admitted.extend(self.hear(Caller { stream, heard: [0; GREETING_BYTES], length: 0 }));
                    }
                    if self.callers.len() > MAX_RANKS {
                        self.callers.pop_front();
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(admitted),
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                // Out of descriptors: whoever has been silent for longest makes room.
                Err(error) => drop(self.callers.pop_front().ok_or(error)?),
            }
        }
    }

    fn hear(&mut self, mut caller: Caller) -> Option<(Rank, TcpStream)> {
        while caller.length < GREETING_BYTES {
            match caller.stream.read(&mut caller.heard[caller.length..]) {
                Ok(count @ 1..) => caller.length += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.callers.push_back(caller);
                    return None;
                }
                Ok(0) | Err(_) => return None,
            }
        }
        let rank = Rank(u32::from_le_bytes(*caller.heard.last_chunk()?));
        // Without an early exit, so that the time taken tells nothing of the secret.
        let difference = greeting(&self.secret, rank).iter().zip(caller.heard).fold(0, |sum, (a, b)| sum | (a ^ b));
        (difference == 0).then_some((rank, caller.stream))
    }
}
