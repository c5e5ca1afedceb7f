//! The rank and the size that a launcher leaves in the environment.

use anyhow::Context;
use std::env;
use std::net::IpAddr;

/// One launcher's variables.
struct Family {
    name: &'static str,
    rank: &'static str,
    /// The first that is set counts.
    size: &'static [&'static str],
    /// How many ranks this host has.
    local_size: Option<&'static str>,
    /// Together they tell the job from others on its host.
    job: &'static [&'static str],
}

/// Launchers nest, so the innermost comes first.
const FAMILIES: &[Family] = &[
    Family {
        name: "torchrun",
        rank: TORCH_RANK,
        size: &["WORLD_SIZE"],
        local_size: Some("LOCAL_WORLD_SIZE"),
        job: &["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"],
    },
    Family {
        name: "mpirun",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE"],
    },
    Family {
        name: "the MPI launcher",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_size: Some("MPI_LOCALNRANKS"),
        job: &["PMI_JOBID", "PMI_KVSNAME"],
    },
    Family {
        name: "srun",
        rank: SLURM_RANK,
        size: &[SLURM_STEP_SIZE, "SLURM_NTASKS"],
        local_size: None,
        job: &["SLURM_JOB_ID", SLURM_STEP],
    },
];
const TORCH_RANK: &str = "RANK";
const SLURM_RANK: &str = "SLURM_PROCID";
const SLURM_STEP: &str = "SLURM_STEP_ID";
const SLURM_STEP_SIZE: &str = "SLURM_STEP_NUM_TASKS";
const SLURM_STEP_HOSTS: &str = "SLURM_STEP_NUM_NODES";
/// Slurm numbers its own steps, such as the shell of `salloc`, from here up.
const SLURM_OWN_STEPS: u32 = 0xffff_fff0;

/// Where a job's ranks run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hosts {
    One,
    Several,
    /// Setting this variable would tell.
    Unknown(&'static str),
}

/// What a launcher says of this process.
pub struct Launched {
    pub by: &'static str,
    pub rank: u32,
    pub size: u32,
    pub hosts: Hosts,
    /// The same for all ranks of the job on this host.
    pub job: String,
}

/// An empty variable counts as unset, as in a shell.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn number(name: &str) -> anyhow::Result<Option<u32>> {
    let parse = |text: String| {
        text.parse().ok().with_context(|| format!("{name} is {text:?}; set it to a whole number, or unset it"))
    };
    variable(name).map(parse).transpose()
}

/// `has_id` says that the user has named an id, and so surely means this process to be one rank.
pub fn detect(has_id: bool) -> anyhow::Result<Option<Launched>> {
    // A batch script and the shell of `salloc` have a rank and a size too, although only one process runs them.
    let in_step = match variable(SLURM_STEP) {
        Some(step) => step.parse().is_ok_and(|step: u32| step < SLURM_OWN_STEPS),
        None => has_id || variable(SLURM_STEP_SIZE).is_some(),
    };
    for family in FAMILIES.iter().filter(|family| in_step || family.rank != SLURM_RANK) {
        let Some(size) = family.size.iter().find(|name| variable(name).is_some()) else { continue };
        let (Some(rank), Some(size)) = (number(family.rank)?, number(size)?) else { continue };
        let hosts = hosts(family, size)?;
        let job: Vec<_> = family.job.iter().filter_map(|name| variable(name)).collect();
        let job = if job.is_empty() { parent().to_string() } else { job.join(" ") };
        return Ok((size > 1 || has_id).then_some(Launched { by: family.name, rank, size, hosts, job }));
    }
    Ok(None)
}

fn hosts(family: &Family, size: u32) -> anyhow::Result<Hosts> {
    let one_if = |is_one| Ok(if is_one { Hosts::One } else { Hosts::Several });
    // A wrapper script, or `srun --mpi=pmi2`, passes on the rank and the size, but not the hosts. So any launcher that
    // has started as many processes may tell.
    for each in FAMILIES {
        if let Some(local) = first_number(each.local_size.as_slice())?
            && first_number(each.size)? == Some(size)
        {
            return one_if(local == size);
        }
    }
    if let Some(count) = number(SLURM_STEP_HOSTS)?
        && first_number(&[SLURM_STEP_SIZE, "SLURM_NTASKS"])? == Some(size)
    {
        return one_if(count == 1);
    }
    let is_confined = match family.rank {
        TORCH_RANK => variable("MASTER_ADDR").is_some_and(|host| is_loopback(&host)),
        _ => number("SLURM_JOB_NUM_NODES")? == Some(1),
    };
    Ok(if is_confined { Hosts::One } else { Hosts::Unknown(family.local_size.unwrap_or(SLURM_STEP_HOSTS)) })
}

fn first_number(names: &[&str]) -> anyhow::Result<Option<u32>> {
    names.iter().find_map(|name| number(name).transpose()).transpose()
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|host: IpAddr| host.is_loopback())
}

fn parent() -> u32 {
    #[cfg(unix)]
    return std::os::unix::process::parent_id();
    #[cfg(not(unix))]
    0
}
