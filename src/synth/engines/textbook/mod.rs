//! The textbook algorithms, as schedules in the same model.
//!
//! ```text
//!   family     an algorithm's rank orders and patterns for one group
//!   pattern    who sends which share to whom, in which step
//!   channel    a pattern on the fabric's links, for one piece of every share
//!   variant    so many channels side by side, each run in so many batches
//! ```
//!
//! Every variant has a floor, a time that it cannot beat, and only those that could win are timed.

mod channel;
mod choose;
mod dimensions;
pub mod engine;
mod estimate;
mod family;
mod floor;
mod hamilton;
mod in_switch;
mod pattern;
mod rings;
mod routes;
mod sends;
mod variant;

pub use choose::{Allowance, Draft, fastest};
pub use rings::ring_orders;

use crate::judge::sim::SimError;
use crate::support::units::Bytes;
pub use crate::synth::algorithm::{Algorithm, Mismatch};

/// Why an algorithm yields no schedule.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Mismatch(Mismatch),
    /// Even its smallest variant is past the [`Allowance`].
    OverBudget,
    TooLarge {
        transfers: f64,
        needed: Bytes,
        limit: Bytes,
    },
    Sim(SimError),
}
