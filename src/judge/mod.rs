//! The verifier, the simulator and the bounds. They share no logic with the engines.

pub mod bound;
pub mod report;
pub mod sim;
pub mod verify;
