//! Shell lines in a network namespace of their own, since mpirun and its ranks listen on every address.

use std::process::Command;

pub const SHARED_MEMORY: &str = "--mca btl self,vader --mca btl_vader_single_copy_mechanism none";

/// Runs `script` with loopback as its only network, and the binary as `$TACOS`.
pub fn shell(script: &str) -> Command {
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
    let mut command = Command::new("unshare");
    command.args((!is_root).then_some("--map-root-user")).args(["--net", "--mount", "sh", "-ec"]);
    command.arg(format!("PATH=$PATH:/usr/sbin; ip link set lo up; {script}")).env("TACOS", env!("CARGO_BIN_EXE_tacos"));
    command
}

/// The start of an mpirun line. `carrier` chooses how its ranks talk.
pub fn mpirun(carrier: &str) -> String {
    format!(
        "timeout 60 mpirun --allow-run-as-root --oversubscribe --bind-to none --host localhost --mca plm isolated \
         --mca pml ob1 --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 {carrier}"
    )
}
