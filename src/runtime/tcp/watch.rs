//! Tells whether the ranks that are to dial this one still live, by a silent connection to each one's listener.
//!
//! It needs no root, which may have gone with its rank.

use crate::runtime::{Deadline, Rank};
use mio::net::TcpStream;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

/// A rank may have dialled, sent all that it had and ended. Its connection has this long to show up.
const GRACE: Duration = Duration::from_millis(500);

enum State {
    Open(TcpStream),
    Closed(Deadline),
}

#[derive(Default)]
pub struct Watch(BTreeMap<Rank, State>);

impl Watch {
    /// Watches just `ranks` from now on, and returns one that will never dial.
    pub fn lost(&mut self, ranks: &[Rank], dial: impl Fn(Rank) -> io::Result<TcpStream>) -> Option<Rank> {
        self.0.retain(|rank, _| ranks.contains(rank));
        let closed = || State::Closed(Deadline::after(GRACE));
        let is_open = |stream: &TcpStream| {
            stream
                .peek(&mut [0])
                .is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected))
        };
        ranks.iter().copied().find(|&rank| {
            let state = self.0.entry(rank).or_insert_with(|| dial(rank).map_or_else(|_| closed(), State::Open));
            if matches!(state, State::Open(stream) if !is_open(stream)) {
                *state = closed();
            }
            matches!(state, State::Closed(end) if end.has_passed())
        })
    }

    /// When to ask again, if no socket stirs.
    pub fn next(&self) -> Deadline {
        self.0
            .values()
            .fold(Deadline::NEVER, |next, state| if let State::Closed(end) = state { next.or(*end) } else { next })
    }
}
