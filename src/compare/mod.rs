//! Many syntheses side by side: over sizes against the textbook, or over the loss of each cable.

mod failures;
mod sizes;
mod sweep;

pub use failures::{Cable, Failures, Loss, Outcome, each_link_failure};
pub use sizes::{Sizes, SizesError};
pub use sweep::{Absence, Point, Speed, sweep};
