//! Rounds of tests as a shell script.

use super::log::HOSTS_LINE;
use super::plan::{Aim, Round};
use crate::formats::launch::{is_plain, quoted};
use crate::model::topology::HostId;
use crate::support::host_list;
use crate::support::names::count;
use itertools::Itertools;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Srun,
    Mpirun,
}

#[derive(Debug, thiserror::Error)]
#[error("a hostfile cannot hold the name {0:?}; give the host the name that its launcher knows")]
pub struct BadName(String);

/// `names` go by host, and each host has so many `gpus`.
pub fn write(rounds: &[Round], names: &[String], gpus: usize, launcher: Launcher) -> Result<String, BadName> {
    let word = |host: &HostId| {
        let name = &names[host.index()];
        Some(name).filter(|name| is_plain(name)).ok_or_else(|| BadName(name.clone()))
    };
    let hosts: Vec<_> =
        rounds.iter().flat_map(|round| round.tests.iter().flatten()).sorted().dedup().map(word).try_collect()?;
    // Without --overlap, a test that will not die would keep the next ones from its healthy partner.
    let (line, allocate) = match launcher {
        Launcher::Srun => (
            r#"env SLURM_HOSTFILE="$hostfile" srun --ntasks=$ranks --distribution=arbitrary --overlap --kill-on-bad-exit"#,
            format!(
                "[ -n \"${{SLURM_JOB_ID:-}}\" ] || exec salloc --exclusive --nodes={} --nodelist={} sh \"$0\" \"$@\"\n",
                hosts.len(),
                quoted(&host_list::compress(&hosts))
            ),
        ),
        Launcher::Mpirun => (r#"mpirun -np $ranks --hostfile "$hostfile" --map-by seq --bind-to none"#, String::new()),
    };
    let head = include_str!("plan.sh").replace("@GPUS@", &gpus.to_string()).replace("@HOSTS_LINE@", HOSTS_LINE);
    let mut script =
        head.replace("@LAUNCHER@", line).replace("@ALLOCATE@", if hosts.is_empty() { "" } else { &allocate });
    for (number, Round { aim, tests }) in (1..).zip(rounds) {
        let (purpose, call, arguments) = match aim {
            Aim::Hosts => ("hosts", "run", " all_reduce_perf all"),
            Aim::Nics => ("NICs", "each_nic", ""),
            Aim::Uplinks => ("uplinks", "run", " all_gather_perf all"),
        };
        script +=
            &format!("\necho 'Round {number} of {}: {} of {purpose}'\n", rounds.len(), count(tests.len(), "test"));
        for (test, hosts) in (1..).zip(tests) {
            let hosts: Vec<_> = hosts.iter().map(word).try_collect()?;
            script += &format!(
                "{call} round{number}-{test}{arguments} {} &\n",
                hosts.iter().map(|host: &&String| quoted(host)).join(" ")
            );
        }
        script += "wait\n";
    }
    Ok(script + "\necho \"Now run tacos diagnose on ${1:-nccl-logs}, with --topology if you have one\"\n")
}
