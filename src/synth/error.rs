//! Why synthesis fails.

use crate::baseline::{Algorithm, Mismatch};
use crate::collective::JobError;
use crate::memory;
use crate::sim::SimError;
use crate::topology::NodeId;
use crate::units::Bytes;
use crate::verify::Violation;

/// Why no schedule was made. All but `Internal` are faults of the input.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum SynthError {
    /// The collective does not fit the fabric.
    #[error(transparent)]
    Job(#[from] JobError),
    /// The textbook algorithm that was asked for cannot do the job.
    #[error("{algorithm} does not apply: {reason}; choose another algorithm, or leave --algorithm out")]
    NotApplicable { algorithm: Algorithm, reason: Mismatch },
    /// No route carries data that must travel.
    #[error(
        "NPU {to} cannot be reached from NPU {from}{}; add or restore a link, or leave NPU {lost} out with --ranks",
        if *.relay { "" } else { " without a relay from outside the group" }
    )]
    Unreachable { from: NodeId, to: NodeId, lost: NodeId, relay: bool },
    /// The job would not fit in memory.
    #[error(
        "this job has about {transfers:.1e} transfers and needs about {:.1} GiB of memory, but {:.1} GiB is the limit; \
         lower --chunks or use fewer ranks", gib(*.needed), gib(*.limit)
    )]
    TooLarge { transfers: f64, needed: Bytes, limit: Bytes },
    /// A custom chunk has no NPU at which to be reduced.
    #[error(
        "no NPU can be reached from all the sources of the chunk with sources {sources} and also reach all its \
         destinations; list the chunk once per destination, or add links"
    )]
    NoMeetingPoint { sources: String },
    /// The schedule cannot be timed.
    #[error(transparent)]
    Sim(#[from] SimError),
    /// An engine made a schedule that the verifier rejects.
    #[error("tacos made an invalid schedule, which is a bug; please report it with the input: {0}")]
    Internal(#[from] Violation),
}

impl SynthError {
    /// Refuses a job of this many transfers if `bytes` do not fit in memory.
    pub(super) fn check_memory(transfers: f64, bytes: f64) -> Result<(), Self> {
        let needed = Bytes(bytes as u64);
        memory::check(needed).map_err(|limit| Self::TooLarge { transfers, needed, limit })
    }
}

fn gib(bytes: Bytes) -> f64 {
    bytes.0 as f64 / f64::from(1 << 30)
}
