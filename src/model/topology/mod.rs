//! The fabric: NPUs, switches and directed links; its generators, faults and description.

mod builder;
mod cluster;
mod describe;
mod diameter;
mod fallback;
mod faults;
pub mod generate;
mod graph;
mod hierarchy;
mod hops;
mod host_network;
mod hosts;
mod link;
mod network;
mod nic_paths;
pub mod nodes;
pub mod reducing;
mod servers;
mod symmetry;

pub use builder::{TopologyBuilder, TopologyError};
pub use cluster::{ClusterSpec, Nic};
pub use describe::Description;
pub use diameter::Diameter;
pub use faults::{Fault, FaultError, Faults};
pub use graph::Topology;
pub use hierarchy::{Level, Planes, Tier};
pub use hops::{Direction, Hops};
pub use host_network::{HostNetwork, ListedHost};
pub use hosts::Host;
pub use link::{Hop, Link, LinkId, LinkModel, NodeId};
pub use network::{ClusterError, FabricKind, Tiers};
pub use nic_paths::{NicPaths, PlacedNic};
pub use servers::Servers;
pub use symmetry::{Shift, Symmetry};
