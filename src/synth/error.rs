//! Why synthesis fails.

use crate::judge::sim::SimError;
use crate::judge::verify::Violation;
use crate::model::collective::JobError;
use crate::model::topology::NodeId;
use crate::support::names::UnknownName;
use crate::support::units::Bytes;
use crate::synth::algorithm::{Algorithm, Mismatch};

/// Why no schedule was made. All but `Internal` are faults of the input.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum SynthError {
    /// The collective does not fit the fabric.
    #[error(transparent)]
    Job(#[from] JobError),
    /// The textbook algorithm that was asked for cannot do the job.
    #[error("{algorithm} does not apply: {reason}; choose another algorithm, or none")]
    NotApplicable { algorithm: Algorithm, reason: Mismatch },
    /// No engine has the name that was asked for.
    #[error(transparent)]
    UnknownEngine(UnknownName),
    /// The engine that was asked for cannot do the job.
    #[error("the {engine} engine does not apply: {reason}; choose another engine, or none")]
    EngineMismatch { engine: &'static str, reason: &'static str },
    /// No route carries data that must travel.
    #[error(
        "NPU {to} cannot be reached from NPU {from}{}; add or restore a link, or leave NPU {lost} out of the ranks",
        if *.relay { "" } else { " without a relay from outside the group" }
    )]
    Unreachable { from: NodeId, to: NodeId, lost: NodeId, relay: bool },
    /// The job would not fit in memory.
    #[error(
        "this job has about {transfers:.1e} transfers and needs about {:.1} GiB of memory, but {:.1} GiB is the limit; \
         use a larger machine, or fewer chunks or ranks", gib(*.needed), gib(*.limit)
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

fn gib(bytes: Bytes) -> f64 {
    bytes.0 as f64 / f64::from(1 << 30)
}
