//! A TOPOLOGY argument, and the flags that say what its file does not.

use super::{inputs, output};
use anyhow::Result;
use tacos::import::{self, Hints};
use tacos::topology::Topology;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Import")]
pub struct ImportArgs {}

impl ImportArgs {
    /// Reads the topology in a file of any format, on standard input (`-`) or in a preset, and prints the notes.
    pub fn load(&self, arg: &str) -> Result<Topology> {
        let (topology, notes) = import::read(&inputs::topology_source(arg)?, &self.hints())?;
        notes.into_iter().for_each(output::note);
        Ok(topology)
    }

    fn hints(&self) -> Hints {
        Hints {}
    }
}
