//! Bytes that follow no schedule, on the connections between ranks. A probe sends them.

use super::{Rank, RunError};
use std::io::{self, Read, Write};
use std::net::IpAddr;

/// A connection that never blocks.
pub(crate) trait Socket: Read + Write {}

impl<T: Read + Write> Socket for T {}

/// One end of a conversation. It must read all that the other end writes, and no more.
pub(crate) trait Talk {
    fn peer(&self) -> Rank;
    /// Reads and writes a little. It fails with `WouldBlock` if it can do nothing until the socket is ready.
    fn advance(&mut self, socket: &mut dyn Socket) -> io::Result<()>;
    fn is_done(&self) -> bool;
}

/// One rank's connections.
pub(crate) trait Sockets {
    /// Where each rank is reached.
    fn addresses(&self) -> Vec<IpAddr>;
    /// The lower ranks that have connected with no router on the way.
    fn neighbours(&self) -> Vec<Rank>;
    /// Holds conversations with different peers to their ends. All ranks call it, even those that have none.
    fn talk(&mut self, talks: &mut [&mut dyn Talk]) -> Result<(), RunError>;
}
