//! The fabric: NPUs, switches and directed links.

mod graph;

pub use graph::{Link, LinkId, LinkModel, NodeId, Topology, TopologyBuilder, TopologyError};
