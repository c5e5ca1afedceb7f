//! What is built on the pipeline: each tool makes topologies and collectives, and calls the portfolio.

pub mod calibrate;
pub mod cluster;
mod colouring;
pub mod compare;
pub mod diagnose;
pub mod halo;
pub mod place;
pub mod predict;
pub mod probe;
pub mod step;
