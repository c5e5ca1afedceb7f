//! The fabric: NPUs, switches and directed links; its file format, generators, faults and description.

mod builder;
mod cluster;
mod describe;
mod diameter;
mod faults;
mod forms;
mod generate;
mod graph;
mod hops;
mod link;
mod nodes;
mod read;
mod symmetry;
mod write;

pub use builder::{TopologyBuilder, TopologyError};
pub use cluster::{Cluster, ClusterError, Network};
pub use describe::{Description, LinkClass};
pub use diameter::Diameter;
pub use faults::{Fault, FaultError, Faults};
pub use graph::Topology;
pub use hops::{Direction, Hops};
pub use link::{Link, LinkId, LinkModel, NodeId};
pub use nodes::NodeError;
pub use read::read;
pub use symmetry::{Shift, Symmetry};
pub use write::{write_dot, write_toml};

use crate::input::{Preset, presets};

/// The files of `topologies/`.
pub const PRESETS: &[Preset] = presets!("topologies":
    "mesh-4x3", "mesh-5x5-mixed", "ring-8", "torus-8x8", "torus-4x4x4", "hypercube-16", "dgx1", "a100-1x8", "a100-2x8",
    "a100-4x8", "h100-1x8", "h100-4x8", "mi250-1x16", "dragonfly-4x5", "fat-tree-8x4",
);
