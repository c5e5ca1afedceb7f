//! Why there is no prediction.

use crate::judge::sim::SimError;
use crate::model::collective::{JobError, Kind};
use crate::model::topology::NodeId;

/// Why there is no prediction.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum PredictError {
    #[error("a library runs a {0} collective as sends and receives; give each chunk one source and one destination")]
    Kind(Kind),
    #[error("a single rank uses no link; choose two or more")]
    OneRank,
    #[error(
        "NPUs {0} and {1} do not reach each other: a library sends through the ranks of their own nodes and through \
         switches, and through no other NPU; check the faults and --ranks"
    )]
    Apart(NodeId, NodeId),
    #[error("--algorithm: {0}; choose another algorithm, or leave --algorithm out")]
    Algorithm(String),
    #[error("too many NPUs are joined without a switch to follow each send; choose 10,000 or fewer with --ranks")]
    TooLarge,
    #[error(transparent)]
    Job(#[from] JobError),
    #[error("{}", SimError::TooLong)]
    TooLong,
}
