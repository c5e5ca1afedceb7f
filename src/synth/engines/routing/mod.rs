//! The routing engine: choose each chunk's trees so that link loads balance, then let the scheduler choose the times.

pub mod engine;
mod forest;
mod prices;
mod recipe;
mod routes;
mod tree;
