//! `tacos run` in network namespaces of its own. These tests need iproute2, Open MPI and the right to make namespaces.

use crate::run::{KINDS, all_reduce, synthesize};
use crate::{Run, Sandbox, confined};

fn shell(sandbox: &Sandbox, script: &str) -> Run {
    confined::shell(script).current_dir(sandbox.path("")).output().unwrap().into()
}

fn mpirun(sandbox: &Sandbox, ranks: u32, flags: &str) -> Run {
    shell(
        sandbox,
        &format!("{} -np {ranks} $TACOS run s.json --format json {flags}", confined::mpirun(confined::SHARED_MEMORY)),
    )
}

#[test]
#[ignore = "needs network namespaces"]
fn ranks_on_three_hosts_find_each_other() {
    let script = "mount -t tmpfs none /run; ip link add name hub type bridge; ip link set hub up
        for rank in 0 1 2; do
            ip netns add host$rank
            ip link add port$rank type veth peer name nic netns host$rank
            ip link set port$rank master hub up
            ip -n host$rank address add 10.9.0.1$rank/24 dev nic
            ip -n host$rank link set nic up
            ip -n host$rank link set lo up
        done
        on() { rank=$1; shift; ip netns exec host$rank $TACOS run s.json --rank $rank --id-file id --format json $@; }
        on 0 --bind nic >0.json & on 1 >1.json & on 2 >2.json; wait
        on 0 --timeout 1 2>lonely & on 1 --timeout 1 2>stranded || wait";
    let sandbox = all_reduce(3);
    shell(&sandbox, script).ok();
    let checksum = sandbox.run("run s.json --format json").json()["checksum"].clone();
    for rank in 0..3 {
        let report: serde_json::Value = serde_json::from_str(&sandbox.read(&format!("{rank}.json"))).unwrap();
        assert!(report["correct"] == true && report["checksum"] == checksum, "{report}");
    }
    assert!(sandbox.read("lonely").contains("rank 1 and rank 2 did not join"));
    assert!(sandbox.read("stranded").contains("--bind"));
}

#[test]
#[ignore = "needs network namespaces"]
fn a_probe_finds_the_cables_of_hosts_that_forward() {
    // The line 0 - 1 - 2, in which 1 is the router.
    let script = "mount -t tmpfs none /run
        for rank in 0 1 2; do ip netns add host$rank; ip -n host$rank link set lo up; done
        ip netns exec host1 sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
        for end in 0 2; do
            ip link add name to$end netns host1 type veth peer name nic netns host$end
            for port in 1:to$end $end:nic; do
                rank=${port%:*} device=${port#*:}
                ip -n host$rank address add 10.9.0.1$rank/32 dev $device
                ip -n host$rank link set $device up
                tc -n host$rank qdisc add dev $device root tbf rate 20mbit burst 16kb latency 20ms
            done
            ip -n host1 route add 10.9.0.1$end dev to$end
            ip -n host$end route add default via 10.9.0.11 dev nic onlink
        done
        on() { rank=$1; shift; ip netns exec host$rank $TACOS probe --ranks 3 --rank $rank --id-file id -o line.toml $@; }
        on 0 --bind nic & on 1 & on 2; wait";
    let sandbox = Sandbox::new();
    shell(&sandbox, script).ok();
    let topology = sandbox.run("topo line.toml --format json").json();
    let ends = |link: &serde_json::Value| ["from", "to"].map(|end| link[end].as_u64().unwrap());
    let links = Vec::from_iter(topology["links"].as_array().unwrap().iter().map(ends));
    assert_eq!(links, [[0, 1], [1, 0], [1, 2], [2, 1]]);
}

#[test]
#[ignore = "needs Open MPI and network namespaces"]
fn every_collective_is_right_on_8_ranks_under_mpirun() {
    for kind in KINDS {
        let sandbox = Sandbox::new();
        synthesize(&sandbox, kind, 8);
        let report = mpirun(&sandbox, 8, "--iterations 1").json();
        assert!(report["correct"] == true && report["ranks"] == 8 && report["transport"] == "tcp", "{report}");
    }
}

#[cfg(feature = "mpi")]
#[test]
#[ignore = "needs Open MPI and network namespaces"]
fn the_mpi_transport_agrees_with_mpi_and_with_tcp() {
    let sandbox = Sandbox::new();
    let check = |flags: &str, has_own: bool| {
        let report = mpirun(&sandbox, 4, &format!("--transport mpi {flags}")).json();
        assert!(report["correct"] == true && report["mpi_time_us"].is_f64() == has_own, "{report}");
        assert_eq!(
            *report.get("checksum").unwrap(),
            sandbox.run(&format!("run s.json --format json {flags}")).json()["checksum"]
        );
    };
    let flags = ["--dtype i64", "--dtype f64 --op min", "--dtype f32", "--dtype i32 --op max"];
    for (kind, flags) in KINDS.into_iter().zip(flags.into_iter().cycle()) {
        synthesize(&sandbox, kind, 4);
        check(flags, kind != "custom");
    }
    sandbox.write("groups.toml", "kind = 'reduce'\nsize = 8000\nroot = 1\ngroups = [[2, 0], [0, 3, 1]]");
    sandbox.run("synth ring.toml groups.toml -o s.json").ok();
    check("", true);
    check("--dtype i32 --op bxor", true);
    check("--op product", true);
    check("--dtype bf16 --op avg", false);
    mpirun(&sandbox, 3, "--transport mpi").fails(2, &["mpirun -np 4"]);
}

#[cfg(feature = "mpi")]
#[test]
#[ignore = "needs Open MPI and network namespaces"]
fn faults_end_a_run_over_mpi() {
    let sandbox = all_reduce(3);
    let with_third = |third: &str| {
        let (mpirun, run) = (confined::mpirun(confined::SHARED_MEMORY), "$TACOS run s.json --transport mpi");
        shell(&sandbox, &format!("{mpirun} -np 2 {run} --timeout 5 : -np 1 {}", third.replace("RUN", run)))
    };
    with_third("RUN --op max").fails(1, &["rank 2 brought a different job"]);
    with_third("sleep 50").fails(1, &["cannot have MPI start", "a rank is missing"]);
}
