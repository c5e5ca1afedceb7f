//! Why logs give no diagnosis.

use crate::model::topology::nodes::NodeError;
use itertools::Itertools;

#[derive(Debug, thiserror::Error)]
pub enum DiagnoseError {
    #[error("{log}: the fabric lacks a host of this log: {cause}")]
    Host { log: String, cause: NodeError },
    #[error("no file is the log of an nccl-tests run that names its hosts{}", .0.iter().map(|why| format!(" ({why})")).join(""))]
    NoRuns(Option<String>),
    #[error(
        "the logs share no collective and size, so no run has a peer: {0}; run one test with the same sizes on all hosts"
    )]
    NoPeers(String),
    #[error("one run has no peer to be compared with; add the logs of other hosts, or the fabric with --topology")]
    OneRun,
}
