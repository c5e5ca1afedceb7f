//! The messages between a rank and the root: JSON, each after its length as a little-endian `u32`.

use crate::runtime::transport::SHARE_LIMIT;
use crate::runtime::{Rank, RunError};
use mio::net::TcpStream;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

/// The longest message from a rank: a shared text with every character escaped, or a list of all ranks.
pub const FRAME_LIMIT: usize = 8 * SHARE_LIMIT;

/// A rank's calls are numbered, and joining is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Call(u64);

impl Call {
    pub const FIRST: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Serialize, Deserialize)]
pub enum ToRoot {
    Join {
        size: usize,
        address: SocketAddr,
        process: String,
    },
    Share(String, Call),
    /// The sender has met this fault, and waits to hear the first cause.
    Fault(RunError, Call),
    /// The answer to a roll call.
    Present,
    Leave(Call),
}

#[derive(Serialize, Deserialize)]
pub enum FromRoot {
    /// Who made the id. It is sent again when the maker's own rank becomes known.
    Welcome {
        process: String,
        rank: Option<Rank>,
    },
    /// Where each rank listens.
    Table(Vec<SocketAddr>),
    Shared(Vec<String>),
    RollCall,
    /// Some rank has gone. That spoils only the calls that need it.
    Departure,
    /// This call and all later ones fail.
    Abort(RunError, Call),
    /// Every rank has left.
    Farewell,
}

pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = serde_json::to_vec(message).expect("the messages are plain data");
    [&(body.len() as u32).to_le_bytes()[..], &body].concat()
}

/// How errors name this process.
pub fn process_name() -> String {
    let host = gethostname::gethostname().to_string_lossy().replace(char::is_control, "?");
    format!("pid {} on {host}", std::process::id())
}

/// A connection that carries frames and never blocks.
pub struct Line {
    pub stream: TcpStream,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
}

impl Line {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, inbox: Vec::new(), outbox: Vec::new() }
    }

    /// A broken connection shows in [`Self::receive`], after the messages that came before the break.
    pub fn send(&mut self, bytes: &[u8]) {
        self.outbox.extend_from_slice(bytes);
        while !self.outbox.is_empty()
            && let Ok(count @ 1..) = self.stream.write(&self.outbox)
        {
            self.outbox.drain(..count);
        }
    }

    /// Writes what is waiting, and returns the next message if all of it is here.
    pub fn receive<M: DeserializeOwned>(&mut self, limit: usize) -> io::Result<Option<M>> {
        self.send(&[]);
        loop {
            if let Some((&length, rest)) = self.inbox.split_first_chunk() {
                let length = u32::from_le_bytes(length) as usize;
                if length > limit {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        format!("a frame is over the limit of {limit} bytes"),
                    ));
                }
                if let Some(body) = rest.get(..length) {
                    let message = serde_json::from_slice(body);
                    self.inbox.drain(..size_of::<u32>() + length);
                    return message.map(Some).map_err(|_| io::Error::new(ErrorKind::InvalidData, "a frame is garbled"));
                }
            }
            let mut block = [0; 4096];
            match self.stream.read(&mut block) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
                Ok(count) => self.inbox.extend_from_slice(&block[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
