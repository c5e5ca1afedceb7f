//! Why a run cannot start or go on. The errors travel between ranks, so that all report the first cause.

use super::{MAX_RANKS, Rank};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

/// `EMFILE`, for which the standard library has no kind.
pub(super) const OUT_OF_DESCRIPTORS: i32 = 24;

/// Why a plan cannot be made, or a communicator has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum RunError {
    /// The caller's own arguments are wrong. Nothing was sent.
    #[error("{0}")]
    Usage(String),
    /// A call to the operating system failed.
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: String },
    /// The id was used before, or its maker has ended.
    #[error(
        "the id is stale: nobody answers for it at {address} ({cause}); an id works once, and only while its maker (rank 0 of `tacos run`) lives, so make a new one{}",
 if address.ip().is_loopback() { ", with --bind if the ranks are on several hosts" } else { "" }
    )]
    StaleId { address: SocketAddr, cause: String },
    /// Some ranks never joined.
    #[error("{} did not join within {waited:?}; start every rank, or raise the timeout", Ranks(ranks))]
    Missing { ranks: Vec<Rank>, waited: Duration },
    /// Two processes joined as one rank.
    #[error("duplicate rank {rank}: it was claimed by {first} and by {second}; give each rank its own number")]
    Duplicate { rank: Rank, first: String, second: String },
    /// Some ranks run another plan, or with other settings.
    #[error("{} {what}; give every rank the same schedule and settings", Ranks(ranks))]
    Differs { ranks: Vec<Rank>, what: String },
    /// A rank's connection closed.
    #[error("rank {rank} ({process}) is gone: it was killed, crashed or left early; see its log")]
    Lost { rank: Rank, process: String },
    /// The party that made the id has gone or hangs.
    #[error("the maker of the id ({maker}) {what}; see its log")]
    MakerLost { maker: String, what: String },
    /// Some ranks are connected but miss a roll call.
    #[error("{} did not answer within {waited:?}; see whether it hangs, or raise the timeout", Ranks(ranks))]
    Silent { ranks: Vec<Rank>, waited: Duration },
    /// All ranks answer, yet one waits in vain for others.
    #[error(
        "rank {rank} waited {waited:?} for {}; check the network between them and that all ranks make the same calls, or raise the timeout",
        Ranks(on)
    )]
    Stalled { rank: Rank, on: Vec<Rank>, waited: Duration },
    /// One rank cannot connect to another.
    #[error("rank {from} cannot reach rank {to} at {address}: {cause}; check the address and the firewall")]
    Unreachable { from: Rank, to: Rank, address: SocketAddr, cause: String },
    /// A rank met an error of its own.
    #[error("rank {rank} failed: {cause}")]
    Failed { rank: Rank, cause: String },
}

impl RunError {
    /// For `map_err` on a call to the system.
    pub(super) fn system(action: impl fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |error| {
            let fix = if error.raw_os_error() == Some(OUT_OF_DESCRIPTORS) { "; raise `ulimit -n`" } else { "" };
            Self::System { action: action.to_string(), cause: format!("{error}{fix}") }
        }
    }

    pub(crate) fn check_size(size: usize) -> Result<(), Self> {
        match size {
            1..=MAX_RANKS => Ok(()),
            _ => Err(Self::Usage(format!("a run has 1 to {MAX_RANKS} ranks, not {size}; use a smaller fabric"))),
        }
    }

    pub(super) fn check_rank(rank: Rank, size: usize) -> Result<(), Self> {
        Self::check_size(size)?;
        let outside = || Self::Usage(format!("there is no rank {rank}; give one from 0 to {}", size - 1));
        (rank.index() < size).then_some(()).ok_or_else(outside)
    }
}

/// "rank 2", "rank 2 and rank 5". The word is repeated so that a search of the logs for one rank finds it.
struct Ranks<'a>(&'a [Rank]);

impl fmt::Display for Ranks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 16;
        let mut names: Vec<_> = self.0.iter().take(LISTED).map(|rank| format!("rank {rank}")).collect();
        if self.0.len() > LISTED {
            names.push(format!("{} more", self.0.len() - LISTED));
        }
        match names.split_last() {
            None => f.write_str("the other ranks"),
            Some((only, [])) => f.write_str(only),
            Some((last, rest)) => write!(f, "{} and {last}", rest.join(", ")),
        }
    }
}
