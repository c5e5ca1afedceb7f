//! Synthesizes, verifies and simulates collective schedules for networks of accelerators.
//!
//! The items listed here are the stable API. The hidden modules serve the `tacos` binary and
//! may change in any release.
//!
//! ```
//! use tacos::{Bandwidth, Bytes, Collective, Kind, NodeId, Options, Picos, Topology};
//!
//! // A ring of four NPUs, link by link.
//! let speed = Bandwidth::new(50e9).ok_or("not a speed")?;
//! let mut ring = Topology::builder(4);
//! for npu in 0..4 {
//!     ring.duplex(NodeId(npu), NodeId((npu + 1) % 4), speed, Picos::from_micros(0.5));
//! }
//!
//! let collective = Collective::new(Kind::AllGather, Bytes(1 << 30));
//! let solution = tacos::synthesize(&ring.build()?, &collective, &Options::default())?;
//! assert!(solution.report.efficiency() > 0.99);
//! tacos::verify(&solution.schedule)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The files of the command line work here too, and [`runtime`] executes a schedule on real buffers.
//!
//! ```
//! use tacos::{Collective, Effort, Options, Schedule, Topology};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("schedule.json");
//!
//! let (mesh, _notes) = Topology::read("topologies/mesh-4x3.toml")?;
//! let collective = Collective::read("collectives/all-gather-12mib.toml")?;
//! let mut options = Options::default();
//! options.effort = Effort::Quick;
//! let solution = tacos::synthesize(&mesh, &collective, &options)?;
//! solution.schedule.write(std::fs::File::create(&path)?)?;
//!
//! let schedule = Schedule::read(&path)?;
//! tacos::verify(&schedule)?;
//! assert_eq!(tacos::simulate(&schedule)?.time(), solution.report.time);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod buckets;
mod calendar;
mod divisors;
mod files;
mod matrix;
mod memory;
mod pages;
mod prefetch;

pub mod runtime;

#[doc(hidden)]
pub mod baseline;
#[doc(hidden)]
pub mod bound;
#[doc(hidden)]
pub mod calibrate;
#[doc(hidden)]
pub mod collective;
#[doc(hidden)]
pub mod compare;
#[doc(hidden)]
pub mod export;
#[doc(hidden)]
pub mod halo;
#[doc(hidden)]
pub mod import;
#[doc(hidden)]
pub mod input;
#[doc(hidden)]
pub mod parallel;
#[doc(hidden)]
pub mod place;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod schedule;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod synth;
#[doc(hidden)]
pub mod topology;
#[doc(hidden)]
pub mod units;
#[doc(hidden)]
pub mod verify;

#[doc(inline)]
pub use {
    baseline::{Algorithm, Mismatch},
    bound::Bound,
    collective::{ChunkId, Chunking, ChunkingError, Collective, JobError, Kind},
    input::{InputError, Note, UnknownName},
    report::Report,
    schedule::Schedule,
    sim::{SimError, simulate},
    synth::{Effort, Options, Search, Solution, Stop, SynthError, synthesize},
    topology::{Link, LinkId, LinkModel, NodeId, Topology, TopologyBuilder, TopologyError},
    units::{Bandwidth, Bytes, Picos, QuantityError},
    verify::{Violation, verify},
};
