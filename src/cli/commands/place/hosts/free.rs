//! The flags that say which hosts are free.

use super::report::short_list;
use crate::cli::args::inputs;
use crate::cli::output::{self, count};
use crate::formats::sinfo;
use crate::model::topology::{HostId, HostNames};
use crate::tools::place::hosts::{FreeHosts, Reason};
use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

/// The most characters of a list of hosts in an error.
const LIST_WIDTH: usize = 60;

#[derive(clap::Args)]
#[command(next_help_heading = "Free hosts")]
pub struct FreeArgs {
    /// What Slurm's sinfo prints, or `-` for standard input; only its idle hosts are free [default: all are]
    #[arg(long, value_name = "FILE")]
    pub sinfo: Option<String>,
    /// The partition of that listing to run in [default: Slurm's default, or the one that has the idle hosts]
    #[arg(long, value_name = "NAME", requires = "sinfo")]
    partition: Option<String>,
    /// Hosts to leave out, such as 'gpu[01-04],gpu09'
    #[arg(long, value_name = "HOSTS", allow_negative_numbers = true)]
    exclude: Vec<String>,
}

impl FreeArgs {
    /// Also the partition, if the listing shows one.
    pub fn read(&self, names: &HostNames<'_>) -> Result<(FreeHosts, Option<String>)> {
        let (mut hosts, mut partition, mut excluded) = (FreeHosts::all(names), None, FxHashSet::default());
        for list in &self.exclude {
            excluded.extend(names.list(list).context("--exclude")?);
        }
        if let Some(path) = &self.sinfo {
            inputs::announce_stdin(path);
            let source = inputs::read(path)?;
            let sinfo = sinfo::read(&source, names)?;
            partition = sinfo.partition(self.partition.as_deref()).context(source.name)?;
            hosts.keep_idle(&sinfo, partition.as_deref());
        }
        hosts.remove(|host| excluded.contains(&host).then_some(Reason::Excluded));
        Ok((hosts, partition))
    }
}

/// Says how many are free, and why the others are not.
pub fn too_few(names: &HostNames<'_>, hosts: &FreeHosts, wanted: usize, partition: Option<&str>) -> String {
    let (free, all) = (hosts.free.len(), count(names.all().len(), "host"));
    let within = partition.map(|name| format!(" in partition {}", output::printable(name))).unwrap_or_default();
    let advice = match hosts.others.contains_key(&Reason::OtherPartition) {
        true => "lower --count, or choose another --partition",
        false => "lower --count",
    };
    let verb = if free == 1 { "is" } else { "are" };
    let why = |(reason, hosts): (&Reason, &Vec<HostId>)| {
        let list = short_list(hosts.iter().map(|&host| &*names[host].name), LIST_WIDTH);
        format!("\n  {} {}: {list}", hosts.len(), output::printable(&reason.to_string()))
    };
    let reasons: String = hosts.others.iter().map(why).collect();
    format!("the job needs {}, but {free} of the {all} {verb} free{within}; {advice}{reasons}", count(wanted, "host"))
}
