//! Sends each chunk along one path, for collectives whose chunks have one source and one destination. Its work for
//! each hop does not grow with the fabric, so it suits jobs that are too large for the routing engine.

mod balance;
mod bundles;
mod dispatch;
pub mod engine;
mod pacing;
mod trips;

/// As `--engine` takes it and reports give it.
pub const NAME: &str = "shortest-paths";
