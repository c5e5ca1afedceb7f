//! Synthesizes, verifies and simulates collective schedules for networks of accelerators.
//!
//! The items listed here are the stable API. The hidden modules serve the `tacos` binary and
//! may change in any release.

#[doc(hidden)]
pub mod collective;
#[doc(hidden)]
pub mod input;
#[doc(hidden)]
pub mod schedule;
#[doc(hidden)]
pub mod topology;
#[doc(hidden)]
pub mod units;
