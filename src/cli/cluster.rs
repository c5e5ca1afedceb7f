//! The flags that make a cluster of one server.

use super::output;
use anyhow::Context;
use clap::value_parser;
use tacos::topology::{Cluster, Network, Topology};
use tacos::units::{Bandwidth, Picos};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Take the topology as one server, and join this many copies of it
    #[arg(long, value_name = "N", requires = "nic", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    nodes: Option<u32>,
    /// NICs in each server [default: one for each NPU]
    #[arg(long, value_name = "N", requires = "nodes", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    nics: Option<u32>,
    /// The speed of one NIC, such as 400Gbps
    #[arg(long, value_name = "BANDWIDTH", requires = "nodes", value_parser = speed, allow_hyphen_values = true)]
    nic: Option<Bandwidth>,
    /// The latency of each network link [default: 1.3us]
    #[arg(long, value_name = "TIME", requires = "nodes", allow_hyphen_values = true)]
    nic_latency: Option<Picos>,
    /// How the NICs are joined: switch, rail or leaf-spine [default: switch]
    #[arg(long, value_name = "KIND", requires = "nodes")]
    fabric: Option<Network>,
    /// A leaf's or a rail's bandwidth to the servers over that to the spines, such as 2 or 2:1
    #[arg(long, value_name = "RATIO", requires = "nodes", value_parser = Cluster::ratio, allow_hyphen_values = true)]
    oversubscription: Option<f64>,
    /// Servers on one leaf [default: as many as 32 ports take, and at most half]
    #[arg(long, value_name = "N", requires = "nodes", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    leaf_nodes: Option<u32>,
}

/// `--nic 400` would be GiB/s, where anyone who types it means Gb/s.
fn speed(text: &str) -> anyhow::Result<Bandwidth> {
    let speed = text.parse()?;
    anyhow::ensure!(!Bandwidth::is_bare(text), "a NIC's speed needs a unit, such as {}Gbps", text.trim());
    Ok(speed)
}

impl ClusterArgs {
    pub fn apply(&self, server: Topology) -> anyhow::Result<Topology> {
        let (Some(nodes), Some(nic)) = (self.nodes, self.nic) else { return Ok(server) };
        let Self { nics, oversubscription, leaf_nodes, .. } = *self;
        let network = self.fabric.unwrap_or_default();
        let cluster = Cluster { nodes, nics, nic, latency: self.nic_latency, network, oversubscription, leaf_nodes };
        let (parts, notes) = cluster.build(&server.to_builder()).context("cannot build the cluster")?;
        notes.iter().for_each(output::note);
        parts.build().context("cannot build the cluster")
    }
}
