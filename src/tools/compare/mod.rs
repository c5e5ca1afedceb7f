//! Many syntheses side by side: over sizes against the textbook, or over each lost cable or mended fault.

mod cable;
mod classes;
mod failures;
mod library;
pub mod plot;
mod repairs;
mod sizes;
mod sweep;

pub use cable::Cable;
pub use classes::classes;
pub use failures::{Failure, Failures, Loss, Outcome, each_link_failure};
pub use library::add_library;
pub use repairs::{RepairError, Repairs, Runner, State, each_repair};
pub use sizes::Sizes;
pub use sweep::{Absence, Point, Speed, sweep};
