//! Why a schedule cannot become a file that the runtime would use.

use super::{Dialect, Protocol};
use crate::judge::msccl::MAX_OPERATIONS;
use crate::model::collective::Kind;
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use crate::synth::SynthError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error(
        "{} has no MSCCL form here; use all-gather, reduce-scatter, all-reduce, all-to-all, broadcast or reduce",
        .0.name()
    )]
    Collective(Kind),
    #[error(
        "a file serves one communicator, and this job has {0} groups; make a schedule for each with `tacos synth --ranks`"
    )]
    Groups(usize),
    #[error("a file needs from 2 to 1024 ranks, and this job has {0}; choose others with `tacos synth --ranks`")]
    Ranks(usize),
    #[error(
        "switch {0:?} reduces or multicasts in this schedule, and the format has only GPUs; search without that, with `tacos synth --for`"
    )]
    InSwitch(String),
    #[error("MSCCL never uses a file for an all-to-all in place; leave --in-place out")]
    InPlaceAllToAll,
    #[error("the chunks differ in size or in number per rank, and the format has only equal ones")]
    UnequalChunks,
    #[error(
        "the runtime would skip the file, as with {chunks} chunks it needs a size that is a multiple of {multiple} \
         bytes, and {} is not", size.0
    )]
    Indivisible { size: Bytes, chunks: u64, multiple: u64, fitting: Bytes },
    #[error("NPU {0} forwards data but is no rank, and only ranks run the file")]
    Relay(NodeId),
    #[error("rank {rank} needs more than the {limit} {what} that {dialect} allows")]
    Limit { rank: usize, what: &'static str, limit: usize, dialect: Dialect },
    #[error("its steps would move over {MAX_OPERATIONS} chunks, more than tacos checks")]
    Operations,
    #[error("the file cannot be timed: {0}")]
    Untimed(String),
    #[error("the sizes from {min} to {max} leave out the schedule's own, {size}; lower --min-size or raise --max-size")]
    Range { size: Bytes, min: Bytes, max: Bytes },
    #[error(
        "with {} and these chunks MSCCL serves at most {limit}, not {max}; lower --max-size, or {}",
        .protocol.name(),
        if *.protocol == Protocol::Simple { "make the schedule with more chunks" } else { "use --protocol simple" }
    )]
    Tiles { protocol: Protocol, max: Bytes, limit: Bytes },
    #[error("the runtime cannot read the name {0:?}; give --name 1 to 63 ASCII letters, digits, dots, `-` or `_`")]
    Name(String),
    #[error("MSCCL runs a routine of its own for an all-to-all named 2D; give another --name")]
    ReservedName,
}

impl Misfit {
    /// Whether another schedule for the same job may fit.
    pub fn blames_schedule(&self) -> bool {
        matches!(
            self,
            Self::UnequalChunks | Self::Indivisible { .. } | Self::Relay(_) | Self::Limit { .. } | Self::Operations
        )
    }
}

/// Why the search found no schedule for a runtime.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FitError {
    #[error(transparent)]
    Synth(#[from] SynthError),
    #[error("{}", with_remedy(.0))]
    Misfit(Misfit),
}

impl From<Misfit> for FitError {
    fn from(misfit: Misfit) -> Self {
        Self::Misfit(misfit)
    }
}

/// In the flags of `tacos synth`.
fn with_remedy(misfit: &Misfit) -> String {
    match misfit {
        Misfit::Indivisible { fitting, .. } => format!("{misfit}; use a size such as --size {}", fitting.0),
        Misfit::Tiles { limit, .. } => format!("with these chunks MSCCL serves at most {limit}; raise --chunks"),
        _ if misfit.blames_schedule() => format!("{misfit}; use fewer ranks, or change --chunks or --algorithm"),
        _ => misfit.to_string(),
    }
}
