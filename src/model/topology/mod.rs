//! The fabric: NPUs, switches and directed links; its generators, faults and description.

mod builder;
mod cluster;
mod describe;
mod diameter;
mod faults;
pub mod generate;
mod graph;
mod hops;
mod hosts;
mod link;
mod network;
pub mod nodes;
pub mod reducing;
mod servers;
mod symmetry;

pub use builder::{TopologyBuilder, TopologyError};
pub use cluster::{Cluster, Nic};
pub use describe::{Description, LinkClass};
pub use diameter::Diameter;
pub use faults::{Fault, FaultError, Faults};
pub use graph::Topology;
pub use hops::{Direction, Hops};
pub use hosts::HostNetwork;
pub use link::{Hop, Link, LinkId, LinkModel, NodeId};
pub use network::{ClusterError, Network, Tiers};
pub use servers::Servers;
pub use symmetry::{Shift, Symmetry};
