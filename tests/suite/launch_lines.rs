//! What `tacos place hosts --emit` writes, run by the real Slurm, torchrun and Open MPI on hosts that are namespaces.

use crate::{Run, Sandbox, confined};
use itertools::Itertools;

const HOSTS: [&str; 6] = ["gpu1", "gpu2", "gpu3", "gpu4", "gpu5", "gpu6"];

/// Four hosts of two ranks, on a fabric where the order by name crosses the spine at every hop.
const PLACE: &str = "place hosts topology.conf all-gather --server pair.toml --oversubscription 8 --count 4";

fn sandbox() -> Sandbox {
    let (sandbox, tree) = (Sandbox::new(), "SwitchName=spine Switches=odd,even");
    sandbox
        .write("topology.conf", format!("SwitchName=odd Nodes=gpu[1,3,5]\nSwitchName=even Nodes=gpu[2,4,6]\n{tree}"));
    let links = "npus = 2\nlink = [{ from = 0, to = 1 }]\nbandwidth = '300 GB/s'\nlatency = '0.5 us'";
    sandbox.write("pair.toml", format!("{links}\n[network]\nnic = '400 Gbps'"));
    // It takes an argument, to show that a script passes one on as it is.
    sandbox.write("rank.sh", r#"echo "${RANK-${OMPI_COMM_WORLD_RANK-$SLURM_PROCID}} $(uname -n) $1" >>"$2""#);
    sandbox
}

/// The line that writes launch.sh and the report.
fn place(flags: &str) -> String {
    format!("$TACOS {PLACE} {flags} -o launch.sh --format json >report.json\n")
}

fn run(sandbox: &Sandbox, script: &str) {
    Run::from(confined::cluster(&HOSTS, script).current_dir(sandbox.path("")).output().unwrap()).ok();
}

/// Asserts that the ranks which wrote `file` ran on the reported hosts in their order, and returns those.
#[track_caller]
fn assert_order(sandbox: &Sandbox, file: &str) -> Vec<String> {
    let report: serde_json::Value = serde_json::from_str(&sandbox.read("report.json")).unwrap();
    let hosts: Vec<String> = serde_json::from_value(report["hosts"].clone()).unwrap();
    assert!(hosts.len() == 4 && !hosts.is_sorted(), "{hosts:?}");
    let expected = (0..8).map(|rank| format!("{rank} {} a  $b", hosts[rank / 2])).collect_vec();
    assert_eq!(sandbox.read(file).lines().sorted().collect_vec(), expected, "{file}");
    hosts
}

#[test]
#[ignore = "needs Slurm, root and namespaces"]
fn srun_keeps_the_order_on_the_hosts_that_sinfo_shows_idle() {
    let sandbox = sandbox();
    let script = format!(
        r#"{slurm}
        scontrol update nodename=gpu1 state=drain reason='link down'
        salloc --no-shell --nodelist=gpu6
        for flags in '' -l -N '-N -l' -h '-h -N -o %N|%P|%T|%G|%E' '-o %all' '-O nodelist,partition,statecomplete'; do
            sinfo $flags | $TACOS {PLACE} --sinfo - --format json >>all.json
        done
        sinfo >sinfo.txt
        {place}
        sh launch.sh sh rank.sh 'a  $b' alone
        salloc --exclusive --nodelist=gpu[2-5] sh launch.sh --label sh rank.sh 'a  $b' within
        job=$(sbatch --parsable launch.sh sh rank.sh 'a  $b' batch)
        while [ -n "$(squeue --noheader --jobs $job)" ]; do sleep 0.1; done
        $TACOS {PLACE} --sinfo sinfo.txt -o hostfile
        salloc --exclusive --nodelist=gpu[2-5] env SLURM_HOSTFILE=hostfile srun -n 8 -m arbitrary sh rank.sh 'a  $b' plain"#,
        slurm = confined::slurm("PartitionName=debug Nodes=gpu[1-2]\nPartitionName=spare"),
        place = place("--sinfo sinfo.txt --emit srun"),
    );
    run(&sandbox, &script);
    for file in ["alone", "within", "batch", "plain"] {
        assert_eq!(assert_order(&sandbox, file), ["gpu2", "gpu4", "gpu3", "gpu5"]);
    }
    assert_eq!(sandbox.read("all.json"), sandbox.read("report.json").repeat(8));
}

#[test]
#[ignore = "needs Open MPI and namespaces"]
fn mpirun_keeps_the_order() {
    let (sandbox, place) = (sandbox(), place("--exclude gpu1,gpu6 --emit mpirun"));
    run(&sandbox, &format!("{}{place}sh launch.sh sh rank.sh 'a  $b' ranks", confined::open_mpi()));
    assert_order(&sandbox, "ranks");
}

#[test]
#[ignore = "needs torchrun, Slurm, root and namespaces"]
fn torchrun_keeps_the_order_under_slurm() {
    let (sandbox, place) = (sandbox(), place("--exclude gpu1,gpu6 --emit torchrun"));
    run(&sandbox, &format!("{}{place}sh launch.sh --no-python sh rank.sh 'a  $b' ranks", confined::slurm("")));
    assert_order(&sandbox, "ranks");
}

#[test]
#[ignore = "needs torchrun and namespaces"]
fn torchrun_keeps_the_order_when_started_on_each_host() {
    let (sandbox, place) = (sandbox(), place("--exclude gpu1,gpu6 --emit torchrun"));
    let script = r#"
        mkdir bin
        for tool in sh mktemp rm cut grep uname torchrun; do ln -s "$(command -v $tool)" bin; done
        start() { on $1 "PATH=$PWD/bin sh launch.sh --no-python sh rank.sh 'a  \$b' ranks"; }
        if start gpu1 2>stranger; then exit 1; fi
        for host in gpu2 gpu3 gpu4 gpu5; do start $host & done
        wait"#;
    run(&sandbox, &format!("{place}{script}"));
    assert_order(&sandbox, "ranks");
    assert!(sandbox.read("stranger").contains("gpu1 is none of the job's hosts"));
}
