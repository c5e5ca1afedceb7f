//! One rank's handle on a group of ranks.

#[cfg(any(feature = "python", test))]
mod compare;
mod run;
mod share;

use super::tcp::{Interrupt, Tcp};
use super::transport::Transport;
use super::{Rank, RunError, Talk, UniqueId};
use rustc_hash::FxHashSet;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

/// One rank's connection to the others. All ranks must make the same calls in the same order.
///
/// When one rank fails, the calls that need it fail on every rank with the first cause, and so do all later ones. A
/// rank may end as soon as its own last call has returned.
pub struct Communicator {
    rank: Rank,
    size: usize,
    link: Link,
    scratch: Vec<u64>,
    /// Copies of an input and an output that cannot serve as they lie.
    staging: [Vec<u64>; 2],
    /// The stamps of the runs that all ranks were seen to mean alike.
    agreed: FxHashSet<u64>,
    #[cfg(any(feature = "python", test))]
    spread: compare::Spread,
}

impl Communicator {
    /// Joins as one of `size` ranks, and waits for the rest. So each rank of a process needs a thread of its own.
    ///
    /// `timeout` is the longest that this call, or any later one, waits without progress.
    pub fn join(id: &UniqueId, rank: Rank, size: usize, timeout: Duration) -> Result<Self, RunError> {
        Self::join_unless(id, rank, size, timeout, None)
    }

    /// As [`Self::join`], with a way to end this call and later ones early.
    pub(crate) fn join_unless(
        id: &UniqueId,
        rank: Rank,
        size: usize,
        timeout: Duration,
        interrupt: Option<Interrupt>,
    ) -> Result<Self, RunError> {
        RunError::check_rank(rank, size)?;
        Ok(Self::over(Box::new(Tcp::join(id, rank, size, timeout, interrupt)?), rank, size))
    }

    pub(super) fn over(transport: Box<dyn Transport>, rank: Rank, size: usize) -> Self {
        Self {
            rank,
            size,
            link: Link(Ok(transport)),
            scratch: Vec::new(),
            staging: Default::default(),
            agreed: FxHashSet::default(),
            #[cfg(any(feature = "python", test))]
            spread: compare::Spread::new(rank, size),
        }
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Waits until every rank has called it.
    pub fn barrier(&mut self) -> Result<(), RunError> {
        self.share(&()).map(drop)
    }

    /// Where each rank is reached.
    pub(crate) fn addresses(&mut self) -> Result<Vec<IpAddr>, RunError> {
        self.link.call(|transport| Ok(transport.sockets()?.addresses()))
    }

    /// The lower ranks that have connected with no router on the way.
    pub(crate) fn neighbours(&mut self) -> Result<Vec<Rank>, RunError> {
        self.link.call(|transport| Ok(transport.sockets()?.neighbours()))
    }

    /// Holds conversations with different peers to their ends. All ranks call it, even those that have none.
    pub(crate) fn talk(&mut self, talks: &mut [&mut dyn Talk]) -> Result<(), RunError> {
        self.link.call(|transport| transport.sockets()?.talk(talks))
    }

    /// Leaves, and waits until all others have.
    pub fn finish(mut self) -> Result<(), RunError> {
        self.link.call(|transport| transport.finish())
    }
}

/// The transport, until it fails. The streams are then in no known state, so they close and the failure stays.
struct Link(Result<Box<dyn Transport>, RunError>);

impl Link {
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Transport) -> Result<T, RunError>) -> Result<T, RunError> {
        let transport = self.0.as_mut().map_err(|failure| failure.clone())?;
        call(&mut **transport).inspect_err(|failure| self.0 = Err(failure.clone()))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}
