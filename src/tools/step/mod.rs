//! Derives a training step from a model, times it on a fabric, and ranks its splits and the orders of its axes.
//!
//! ```text
//!   parallel, rules       a model under a split that a framework runs
//!   blocks, computation   what its GPUs compute, and for how long
//!   memory                what they hold
//!   derive                the step: its lines, and what hides them
//!   library, total        the library's time for each line, and how lines add up on `busy` links
//!   synthesis             the same with synthesized schedules, through `clock` and `timing`
//!   splits, orders        the searches
//!   frameworks            what Megatron, torchtitan, PyTorch and JAX take
//! ```

mod blocks;
mod busy;
mod clock;
mod computation;
mod derive;
pub mod frameworks;
mod library;
mod memory;
pub mod orders;
mod parallel;
mod rules;
pub mod splits;
mod synthesis;
pub mod tiers;
mod timing;
mod total;

pub use busy::Busy;
pub use clock::{Clock, Placed};
pub use computation::Computation;
pub use derive::Computer;
pub use library::Library;
pub use memory::Memory;
pub use parallel::Parallel;
pub use synthesis::Synthesis;
pub use timing::{Basis, Timing};
pub use total::{TooLong, Total};

use crate::model::step::{Step, Traffic};
use crate::synth::SynthError;

#[derive(Debug, thiserror::Error)]
#[error("{line}: {error}")]
pub struct LineError {
    /// Such as "all-reduce on axis tp".
    pub line: String,
    pub error: SynthError,
}

impl LineError {
    fn new(step: &Step, line: &Traffic, error: SynthError) -> Self {
        Self { line: format!("{} on axis {}", line.pattern.name(), step.names(&line.axes)), error }
    }
}
