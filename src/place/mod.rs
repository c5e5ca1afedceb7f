//! Places jobs on accelerators.

pub mod estimate;
pub mod wiring;
