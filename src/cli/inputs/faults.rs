//! The flags that break or slow a fabric.

use anyhow::{Context, Result};
use tacos::topology::{Fault, Faults, Topology};

/// Parts of the fabric that have failed or slowed.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Faults")]
pub struct FaultArgs {
    /// Remove the links between two NPUs or switches, such as 0-1; '0>1' removes one direction
    #[arg(long, value_name = "A-B")]
    fail_link: Vec<String>,
    /// Remove NPUs and their links, such as 5 or 0-3,8; the others keep their numbers
    #[arg(long, value_name = "NPUS", allow_negative_numbers = true)]
    fail_npu: Vec<String>,
    /// Leave a link a share of its bandwidth; 0-1=0.5 halves it
    #[arg(long, value_name = "A-B=SHARE")]
    slow_link: Vec<String>,
}

impl FaultArgs {
    pub fn is_empty(&self) -> bool {
        self.fail_link.is_empty() && self.fail_npu.is_empty() && self.slow_link.is_empty()
    }

    pub fn apply(&self, topology: Topology) -> Result<Topology> {
        if self.is_empty() {
            return Ok(topology);
        }
        let mut faults = Faults::new(&topology);
        let links = self.fail_link.iter().map(|text| ("--fail-link", text, Fault::Link(text)));
        let npus = self.fail_npu.iter().map(|text| ("--fail-npu", text, Fault::Npu(text)));
        let slow = self.slow_link.iter().map(|text| ("--slow-link", text, Fault::Slow(text)));
        for (flag, text, fault) in links.chain(npus).chain(slow) {
            faults.add(fault).with_context(|| format!("{flag} {text}"))?;
        }
        faults.finish().context("--fail-npu")
    }
}
