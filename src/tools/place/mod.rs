//! Places jobs on accelerators.

pub mod estimate;
pub mod hosts;
pub mod kubernetes;
pub mod mesh;
pub mod ranking;
pub mod tpu;
pub mod vnpu;
pub mod wiring;
pub mod yaml;
