//! Places jobs on accelerators.

pub mod estimate;
pub mod tpu;
pub mod wiring;
