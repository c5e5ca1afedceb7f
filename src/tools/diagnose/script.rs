//! Rounds of tests as a shell script.

use super::plan::{Aim, Round};
use super::sweep::HOSTS_LINE;
use crate::support::names::count;
use itertools::Itertools;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Launcher {
    /// A script for sbatch, or for a shell within salloc
    #[default]
    Srun,
    /// A script for Open MPI
    Mpirun,
}

#[derive(Debug, thiserror::Error)]
#[error("a hostfile cannot hold the name {0:?}; give the host the name that its launcher knows")]
pub struct BadName(String);

/// `names` go by host, and each host has so many `gpus`.
pub fn write(rounds: &[Round], names: &[String], gpus: usize, launcher: Launcher) -> Result<String, BadName> {
    let line = match launcher {
        Launcher::Srun => {
            r#"env SLURM_HOSTFILE="$hostfile" srun --nodes=$# --ntasks=$ranks --distribution=arbitrary --kill-on-bad-exit"#
        }
        Launcher::Mpirun => r#"mpirun -np $ranks --hostfile "$hostfile" -mca rmaps seq --bind-to none"#,
    };
    let head = include_str!("plan.sh").replace("@GPUS@", &gpus.to_string());
    let mut script = head.replace("@HOSTS_LINE@", HOSTS_LINE).replace("@LAUNCHER@", line);
    let word = |name: &String| {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) && !name.starts_with('-');
        Some(name.clone()).filter(|_| is_plain).ok_or_else(|| BadName(name.clone()))
    };
    for (number, Round { aim, tests }) in (1..).zip(rounds) {
        let (purpose, call, arguments) = match aim {
            Aim::Hosts => ("hosts", "run", " all_reduce_perf all"),
            Aim::Nics => ("NICs", "each_nic", ""),
            Aim::Uplinks => ("uplinks", "run", " all_gather_perf all"),
        };
        script +=
            &format!("\necho 'Round {number} of {}: {} of {purpose}'\n", rounds.len(), count(tests.len(), "test"));
        for (test, hosts) in (1..).zip(tests) {
            let hosts: Vec<_> = hosts.iter().map(|host| word(&names[host.index()])).try_collect()?;
            script += &format!("{call} round{number}-{test}{arguments} {} &\n", hosts.join(" "));
        }
        script += "wait\n";
    }
    Ok(script + "\necho \"Now run: tacos diagnose ${1:-nccl-logs}\"\n")
}
