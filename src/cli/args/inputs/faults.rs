//! The flags that break or slow a fabric.

use crate::cli::output;
use crate::model::topology::{Fault, Faults, Topology};
use anyhow::{Context, Result};

/// Parts of the fabric that have failed or slowed.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Faults")]
pub struct FaultArgs {
    /// Remove the links between two NPUs or switches, such as 0-1, or gpu01-leaf0 for all of a host; '0>1' removes one direction
    #[arg(long, value_name = "A-B")]
    fail_link: Vec<String>,
    /// Remove NPUs and their links, such as 5, 0-3,8 or gpu01:3; the others keep their numbers
    #[arg(long, value_name = "NPUS", allow_negative_numbers = true)]
    fail_npu: Vec<String>,
    /// Remove switches and their links, such as leaf3 or spine0,spine1; plane1 stands for all of that plane
    #[arg(long, value_name = "NAME")]
    fail_switch: Vec<String>,
    /// Remove whole hosts of a cluster, such as gpu03 or 'gpu[01-04]'; a number counts them from 0
    #[arg(long, value_name = "HOSTS", allow_negative_numbers = true)]
    fail_node: Vec<String>,
    /// Remove a NIC, such as gpu01:3 or gpu01:mlx5_3; a bare 3 is the first port of NPU 3, and 3:1 its second
    #[arg(long, value_name = "HOST:NIC", allow_negative_numbers = true)]
    fail_nic: Vec<String>,
    /// Leave a link a share of its bandwidth; 0-1=0.5 halves it
    #[arg(long, value_name = "A-B=SHARE")]
    slow_link: Vec<String>,
    /// Leave a NIC a share of its bandwidth; gpu01:3=0.5 halves it
    #[arg(long, value_name = "HOST:NIC=SHARE")]
    slow_nic: Vec<String>,
}

impl FaultArgs {
    pub fn is_empty(&self) -> bool {
        self.faults().next().is_none()
    }

    /// Each fault with its flag and its text.
    fn faults(&self) -> impl Iterator<Item = (&'static str, &String, Fault<'_>)> {
        let flags: [(_, _, fn(_) -> _); 7] = [
            ("--fail-link", &self.fail_link, Fault::Link),
            ("--fail-npu", &self.fail_npu, Fault::Npu),
            ("--fail-switch", &self.fail_switch, Fault::Switch),
            ("--fail-node", &self.fail_node, Fault::Node),
            ("--fail-nic", &self.fail_nic, Fault::Nic),
            ("--slow-link", &self.slow_link, Fault::Slow),
            ("--slow-nic", &self.slow_nic, Fault::SlowNic),
        ];
        flags
            .into_iter()
            .flat_map(|(flag, texts, kind)| texts.iter().map(move |text| (flag, text, kind(text.as_str()))))
    }

    pub fn apply(&self, topology: Topology) -> Result<Topology> {
        if self.is_empty() {
            return Ok(topology);
        }
        let mut faults = Faults::new(&topology);
        for (flag, text, fault) in self.faults() {
            faults.add(fault).with_context(|| format!("{flag} {text}"))?;
            let (meanings, slows) = (faults.take_meanings(), matches!(fault, Fault::Slow(_) | Fault::SlowNic(_)));
            if slows && text.rsplit('=').next().is_some_and(|share| share.trim().parse() == Ok(1.0)) {
                output::note(format_args!("{flag} {text} changes nothing: it leaves the whole bandwidth"));
            } else if !meanings.is_empty() {
                let (does, meanings) = (if slows { "slows" } else { "removes" }, meanings.join(", "));
                output::note(format_args!("{flag} {text} {does} {}", output::printable(&meanings)));
            }
        }
        faults.finish().context(if self.fail_node.is_empty() { "--fail-npu" } else { "--fail-node" })
    }
}
