//! Shell lines in a network namespace of their own, since mpirun, Slurm and their ranks listen on every address.

use std::process::{Command, Stdio};

pub const SHARED_MEMORY: &str = "--mca btl self,vader --mca btl_vader_single_copy_mechanism none";

/// Runs `script` with loopback as its only network, and the binary as `$TACOS`.
pub fn shell(script: &str) -> Command {
    unshare(Command::new("unshare"), script)
}

/// `command` ends in unshare or in a flag of it.
fn unshare(mut command: Command, script: &str) -> Command {
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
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

/// Gives each of `$HOSTS` its own network and name, on one bridge with the script's own host, `head`.
const HOSTS: &str = r#"
mount -t tmpfs none /run; mkdir /run/bin /run/tmp; export PATH=/run/bin:$PATH TMPDIR=/run/tmp
hostname head
ip link add name hub type bridge; ip address add 10.9.0.1/24 dev hub; ip link set hub up
printf '127.0.0.1 localhost\n10.9.0.1 head\n' >/run/hosts
number=1
for host in $HOSTS; do
    number=$((number + 1))
    echo "10.9.0.$number $host" >>/run/hosts
    ip netns add $host
    ip link add port$number type veth peer name nic netns $host
    ip link set port$number master hub up
    ip -n $host address add 10.9.0.$number/24 dev nic
    ip -n $host link set nic up
    ip -n $host link set lo up
done
mount --bind /run/hosts /etc/hosts
echo 'hosts: files' >/run/nsswitch.conf; grep -v ^hosts: /etc/nsswitch.conf >>/run/nsswitch.conf
mount --bind /run/nsswitch.conf /etc/nsswitch.conf
cat >/run/bin/on <<'END'
#!/bin/sh
host=$1; shift
exec nsenter --net=/run/netns/$host unshare --uts sh -c "hostname $host; $*"
END
chmod +x /run/bin/on
"#;

/// Runs `script` beside the named hosts. There `on HOST LINE` runs a line on one, as ssh does. Every process ends with
/// the script, or after two minutes.
pub fn cluster(hosts: &[&str], script: &str) -> Command {
    // The shell stays the namespace's first process and reaps the orphans, which Slurm waits for.
    let mut timeout = Command::new("timeout");
    timeout.args(["--signal=KILL", "120", "unshare", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]);
    let mut command = unshare(timeout, &format!("{HOSTS}{script}\nexit"));
    command.env("HOSTS", hosts.join(" ")).stdin(Stdio::null());
    command
}

/// Lines for a [`cluster`], after which a plain mpirun reaches its hosts by name.
pub fn open_mpi() -> &'static str {
    "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_agent=/run/bin/on \
     OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_rtc=^hwloc OMPI_MCA_mpi_yield_when_idle=1\n"
}

/// Lines for a [`cluster`] that start Slurm, and end once all hosts are idle. Each host has eight CPUs and no GPU, and
/// is in the default partition `train`. `settings` are further lines of slurm.conf.
pub fn slurm(settings: &str) -> String {
    format!(
        r#"
mkdir /run/slurm /run/munge; export SLURM_CONF=/run/slurm/slurm.conf
nodes=$(echo $HOSTS | tr ' ' ,)
cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmdLogFile=/run/slurm/%n.log
SlurmctldLogFile=/run/slurm/head.log
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectType=select/cons_tres
ProctrackType=proctrack/pgid
MpiDefault=none
MailProg=/bin/true
NodeName=$nodes CPUs=8
PartitionName=train Nodes=$nodes Default=YES
{settings}
END
head -c 128 /dev/urandom >/run/munge/key; chmod 600 /run/munge/key
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
slurmctld
until scontrol ping >/dev/null 2>&1; do sleep 0.1; done
for host in $HOSTS; do on $host slurmd -N $host; done
until [ "$(sinfo -h -N -o %T | sort -u)" = idle ]; do sleep 0.1; done
"#
    )
}
