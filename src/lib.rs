//! Synthesizes, verifies and simulates collective schedules for networks of accelerators.
//!
//! The items listed here are the stable API.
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

pub mod runtime;

mod cli;
mod formats;
mod judge;
mod model;
#[cfg(feature = "python")]
mod python;
mod support;
mod synth;
mod tools;

// The tests of the internals name them as the other tests name the API.
#[cfg(test)]
extern crate self as tacos;
#[cfg(test)]
#[path = "../tests/internal/mod.rs"]
mod internal;

// For the `tacos` binary alone.
#[doc(hidden)]
pub use cli::{allocator::Guarded as CliAllocator, main as cli_main};

pub use {
    formats::export::ExportError,
    formats::msccl::{Placement, Protocol, Settings as MscclSettings},
    formats::text::{InputError, Note},
    judge::bound::Bound,
    judge::report::Report,
    judge::sim::{SimError, simulate},
    judge::verify::{Violation, verify, verify_same_bits},
    model::collective::{ChunkId, Chunking, ChunkingError, Collective, CustomChunk, JobError, Kind},
    model::interconnect::Interconnect,
    model::schedule::{Hop, Op, Schedule, Transfer},
    model::topology::{
        FabricKind, Fault, FaultError, Host, Link, LinkId, LinkModel, NodeId, Topology, TopologyBuilder, TopologyError,
    },
    support::names::UnknownName,
    support::units::{Bandwidth, Bytes, Picos, QuantityError},
    synth::engines::textbook::{Algorithm, Mismatch},
    synth::{Effort, Options, Search, Solution, Stop, SynthError, synthesize},
    tools::cluster::{Cluster, ClusterOptions, OpenError},
    tools::predict::{PredictError, Prediction, Predictor},
};
