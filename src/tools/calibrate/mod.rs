//! Compares the model with nccl-tests logs, and fits it to them.

mod evidence;
mod health;
mod logs;
mod ranks;
mod review;
mod sweep;
mod verdict;

pub use crate::formats::nccl_tests::row::Row;
pub use evidence::Evidence;
pub use health::Health;
pub use logs::Logs;
pub use ranks::Shortfall;
pub use review::Review;
pub use sweep::{Excess, LARGE, Sweep};
pub use verdict::{Criteria, Flaw, GATED};

use crate::formats::text::InputError;
use crate::model::collective::Kind;
use crate::support::names::count;
use crate::tools::predict::PredictError;

#[derive(Debug, thiserror::Error)]
pub enum CalibrateError {
    #[error(transparent)]
    Log(#[from] InputError),
    #[error("--collective: nccl-tests has no custom collective; name the one it ran")]
    Custom,
    #[error("--collective: the logs name their collectives, and {0} is not among them; remove it")]
    NotLogged(Kind),
    #[error("--collective lists {kinds} kinds for {} without a name; give one for all, or one each", count(.unnamed, "table"))]
    KindCount { kinds: usize, unnamed: usize },
    #[error("--gate: tacos knows no healthy machines of this kind; set `gpu` in the topology, or use --min-efficiency")]
    NoGeneration,
    #[error("{0}: {1}")]
    NoPrediction(String, PredictError),
}
