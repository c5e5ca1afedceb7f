//! A TOPOLOGY argument, and the flags that say what its file does not.

use super::cluster::ClusterArgs;
use super::{inputs, output};
use anyhow::Result;
use tacos::import::{self, Hints};
use tacos::topology::Topology;

#[derive(clap::Args)]
#[command(next_help_heading = "Import")]
pub struct ImportArgs {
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
        Hints {}
    }
}
