//! A hostfile, and the scripts that start a program's ranks on hosts in a given order.
//!
//! A list of nodes is not enough: Slurm sorts it, and so does torchrun's `c10d` rendezvous.

use crate::support::host_list::{compress, name_order};
use itertools::Itertools;
use std::borrow::Cow;

/// What Slurm or Open MPI reads as more than a part of a name.
const HOSTFILE_SYNTAX: [char; 10] = [',', '[', ']', '*', '#', '=', '@', ':', '^', '\\'];

/// PyTorch's own default.
const MASTER_PORT: u16 = 29500;

/// The width at which a script's list of hosts goes on in the next line.
const LIST_WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Hostfile,
    Srun,
    Torchrun,
    Mpirun,
}

pub struct Launch<'a> {
    /// In rank order.
    pub hosts: Vec<&'a str>,
    pub ranks_per_host: usize,
    pub partition: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("a hostfile cannot carry the name {0:?}; rename that host in the topology, or leave it out with --exclude")]
    Host(String),
    #[error("{0:?} is no name of a partition; check the sinfo listing")]
    Partition(String),
}

/// Whether a hostfile can carry it.
pub fn is_plain(name: &str) -> bool {
    !name.starts_with('-')
        && !name.contains(|c: char| c.is_whitespace() || c.is_control() || HOSTFILE_SYNTAX.contains(&c))
}

/// A plain name as one word of a shell.
pub fn quoted(text: &str) -> Cow<'_, str> {
    shlex::try_quote(text).expect("a plain name has no NUL")
}

impl Launch<'_> {
    pub fn text(&self, launcher: Launcher) -> Result<String, LaunchError> {
        if let Some(host) = self.hosts.iter().find(|host| !is_plain(host)) {
            return Err(LaunchError::Host((*host).to_owned()));
        }
        if let Some(partition) = self.partition.filter(|name| !is_plain(name)) {
            return Err(LaunchError::Partition(partition.to_owned()));
        }
        Ok(match launcher {
            Launcher::Hostfile => {
                self.hosts.iter().map(|host| format!("{host}\n").repeat(self.ranks_per_host)).collect()
            }
            Launcher::Srun => self.srun(),
            Launcher::Torchrun => self.torchrun(),
            Launcher::Mpirun => self.mpirun(),
        })
    }

    fn ranks(&self) -> usize {
        self.hosts.len() * self.ranks_per_host
    }

    /// The lines up to a `$hostfile` that has `lines_per_host` lines for each host.
    fn head(&self, directives: &str, usage: &str, lines_per_host: usize) -> String {
        let names = self.hosts.iter().map(|host| quoted(host)).collect_vec();
        let per_line = (LIST_WIDTH / (1 + names.iter().map(|name| name.len()).max().unwrap_or(0))).max(1);
        let list = names.chunks(per_line).map(|names| names.join(" ")).join(" \\\n    ");
        let repeat = match lines_per_host {
            1 => String::new(),
            lines => format!(" | awk '{{ for (rank = 0; rank < {lines}; rank++) print }}'"),
        };
        format!(
            r#"#!/bin/sh
{directives}# Starts {ranks} ranks, {each} on each of the hosts below, in their order.
set -eu
[ $# -gt 0 ] || {{ echo "usage: $0 {usage} [ARGUMENT...]" >&2; exit 2; }}
hostfile=$(mktemp)
trap 'rm -f "$hostfile"' EXIT
printf '%s\n' {list}{repeat} >"$hostfile"
"#,
            ranks = self.ranks(),
            each = self.ranks_per_host,
        )
    }

    /// The options that allocate the hosts. They give no order, since newer Slurm takes an arbitrary one only for a step.
    fn allocation(&self) -> String {
        let partition = self.partition.map(|name| format!(" --partition={}", quoted(name))).unwrap_or_default();
        let hosts = compress(self.hosts.iter().sorted_by_cached_key(|host| name_order(host)));
        format!("--exclusive{partition} --nodes={} --nodelist={}", self.hosts.len(), quoted(&hosts))
    }

    fn for_sbatch(&self) -> String {
        format!("#SBATCH {}\n", self.allocation())
    }

    /// Runs `"$@"`, in an allocation of its own if there is none.
    fn allocate_and_run(&self, indent: &str) -> String {
        format!(
            r#"{indent}if [ -z "${{SLURM_JOB_ID-}}" ]; then
{indent}    set -- salloc {allocation} "$@"
{indent}fi
{indent}"$@"
"#,
            allocation = self.allocation(),
        )
    }

    fn srun(&self) -> String {
        format!(
            r#"{head}set -- env SLURM_HOSTFILE="$hostfile" srun --ntasks={ranks} --distribution=arbitrary "$@"
{run}"#,
            head = self.head(&self.for_sbatch(), "[SRUN_OPTION...] PROGRAM", self.ranks_per_host),
            ranks = self.ranks(),
            run = self.allocate_and_run(""),
        )
    }

    fn torchrun(&self) -> String {
        format!(
            r#"{head}# Only the static rendezvous obeys --node-rank.
set -- --nnodes={nodes} --nproc-per-node={each} --master-addr={master} --master-port="${{MASTER_PORT:-{MASTER_PORT}}}" "$@"
if command -v srun >/dev/null; then
    set -- env SLURM_HOSTFILE="$hostfile" srun --ntasks={nodes} --distribution=arbitrary \
        sh -c 'exec torchrun --node-rank="$SLURM_PROCID" "$@"' sh "$@"
{run}else
    # Without Slurm, run this script on each of the hosts.
    line=$(cut -d. -f1 "$hostfile" | grep -nixF -- "$(uname -n | cut -d. -f1)") ||
        {{ echo "$0: $(uname -n) is none of the job's hosts" >&2; exit 2; }}
    torchrun --node-rank=$((${{line%%:*}} - 1)) "$@"
fi
"#,
            head = self.head(&self.for_sbatch(), "[TORCHRUN_OPTION...] SCRIPT", 1),
            nodes = self.hosts.len(),
            each = self.ranks_per_host,
            master = quoted(self.hosts[0]),
            run = self.allocate_and_run("    "),
        )
    }

    fn mpirun(&self) -> String {
        let head = self.head("", "[MPIRUN_OPTION...] PROGRAM", self.ranks_per_host);
        format!("{head}mpirun -np {} --hostfile \"$hostfile\" --map-by seq \"$@\"\n", self.ranks())
    }
}
