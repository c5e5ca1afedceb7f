//! A TOPOLOGY argument, and the flags that say what its file does not.

use super::cluster::ClusterArgs;
use super::{inputs, output};
use anyhow::Result;
use tacos::import::gpu::{Gpu, Pcie, ServerHints, Wiring};
use tacos::import::{self, Hints};
use tacos::topology::Topology;

#[derive(clap::Args)]
#[command(next_help_heading = "Import")]
pub struct ImportArgs {
    /// The GPU of an nvidia-smi matrix or NCCL XML, such as a100 or h100; it gives the link speeds
    #[arg(long, value_name = "MODEL")]
    gpu: Option<Gpu>,
    /// The PCIe generation of such a server [default: the file's or the GPU's]
    #[arg(long, value_name = "GEN")]
    pcie: Option<Pcie>,
    /// The links of an XML that shows none: switch, mesh, cube-mesh, pairs or none
    #[arg(long, value_name = "WIRING")]
    nvlink: Option<Wiring>,
    /// Leave out the PCIe paths of such a server
    #[arg(long, conflicts_with = "pcie")]
    nvlink_only: bool,
    // Last, because it starts a heading of its own.
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl ImportArgs {
    /// Reads the topology in a file of any format, on standard input (`-`) or in a preset, and prints the notes.
    pub fn load(&self, arg: &str) -> Result<Topology> {
        let (topology, notes) = import::read(&inputs::topology_source(arg)?, &self.hints())?;
        notes.into_iter().for_each(output::note);
        self.cluster.apply(topology)
    }

    fn hints(&self) -> Hints {
        Hints {
            server: ServerHints { gpu: self.gpu, pcie: self.pcie, nvlink: self.nvlink, nvlink_only: self.nvlink_only },
        }
    }
}
