//! The rank and the size that a launcher leaves in the environment.

use anyhow::Context;
use std::env;

/// One launcher's variables.
struct Family {
    name: &'static str,
    rank: &'static str,
    size: &'static str,
    /// How many ranks this host has, or how many hosts there are.
    hosts: Hosts,
    /// Together they tell the job from others on its host.
    job: &'static [&'static str],
}

enum Hosts {
    LocalSize(&'static str),
    Count(&'static str),
}

/// Launchers nest, so the innermost comes first.
const FAMILIES: &[Family] = &[
    Family {
        name: "torchrun",
        rank: "RANK",
        size: "WORLD_SIZE",
        hosts: Hosts::LocalSize("LOCAL_WORLD_SIZE"),
        job: &["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"],
    },
    Family {
        name: "mpirun",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        hosts: Hosts::LocalSize("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE"],
    },
    Family {
        name: "the MPI launcher",
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        hosts: Hosts::LocalSize("MPI_LOCALNRANKS"),
        job: &["PMI_JOBID", "PMI_KVSNAME"],
    },
    Family {
        name: "srun",
        rank: SLURM_RANK,
        size: "SLURM_NTASKS",
        hosts: Hosts::Count("SLURM_STEP_NUM_NODES"),
        job: &["SLURM_JOB_ID", SLURM_STEP],
    },
];
const SLURM_RANK: &str = "SLURM_PROCID";
const SLURM_STEP: &str = "SLURM_STEP_ID";

/// What a launcher says of this process.
pub struct Launched {
    pub by: &'static str,
    pub rank: u32,
    pub size: u32,
    pub on_one_host: bool,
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
    // A batch script has a rank and a size too, although only one process runs it.
    let in_script = |family: &Family| family.rank == SLURM_RANK && variable(SLURM_STEP).is_none() && !has_id;
    for family in FAMILIES.iter().filter(|family| !in_script(family) && variable(family.size).is_some()) {
        let (Some(rank), Some(size)) = (number(family.rank)?, number(family.size)?) else { continue };
        let on_one_host = match family.hosts {
            Hosts::LocalSize(name) => number(name)?.is_none_or(|local| local == size),
            Hosts::Count(name) => number(name)?.is_none_or(|hosts| hosts == 1),
        };
        let job: Vec<_> = family.job.iter().filter_map(|name| variable(name)).collect();
        let job = if job.is_empty() { parent().to_string() } else { job.join(" ") };
        return Ok((size > 1 || has_id).then_some(Launched { by: family.name, rank, size, on_one_host, job }));
    }
    Ok(None)
}

fn parent() -> u32 {
    #[cfg(unix)]
    return std::os::unix::process::parent_id();
    #[cfg(not(unix))]
    0
}
