//! Times the communication of a training step, ranks the ways to lay its axes on a fabric, and derives one from a model.

mod clock;
pub mod derive;
mod library;
pub mod orders;
mod ranking;
pub mod splits;
pub mod tiers;
mod total;

pub use clock::{Clock, Placed};
pub use library::Library;
pub use total::{TooLong, Total};

use crate::synth::SynthError;

#[derive(Debug, thiserror::Error)]
#[error("{line}: {error}")]
pub struct LineError {
    /// Such as "all-reduce on axis tp".
    pub line: String,
    pub error: SynthError,
}
