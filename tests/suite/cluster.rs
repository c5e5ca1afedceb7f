//! Clusters made of one server, and the short TOML that describes them.

use crate::{Sandbox, tacos};

const SERVER: &str = "kind = 'switch'\nshape = [8]\nbandwidth = '300 GB/s'\nlatency = 0\n";

fn bound_us(flags: &str) -> f64 {
    let line = format!("synth s.toml --size 1GB --nic-latency 0 --effort quick --format json {flags}");
    Sandbox::new().write("s.toml", SERVER).run(&line).json()["lower_bound_us"].as_f64().unwrap()
}

#[test]
fn the_network_sets_the_bound() {
    // Three quarters of the buffer enter a server through its NICs.
    for (flags, expected) in [
        ("--nodes 4 --nic 200Gbps", 3750.0),
        ("--nodes 4 --nic 200Gbps --nics 2 --fabric RAIL", 15_000.0),
        // Half of it enters a leaf of 16 NICs through the bandwidth of two.
        ("--nodes 4 --nic 200Gbps --fabric leaf_spine --oversubscription 8:1", 10_000.0),
        // Half of it enters a pod of 16 NICs through the bandwidth of one.
        (
            "--nodes 4 --nic 200Gbps --fabric leaf-spine --leaf-nodes 1 --pod-nodes 2 --core-oversubscription 16",
            20_000.0,
        ),
        // Half of it enters a unit's 8 leaves, each through a quarter of the bandwidth of two.
        ("--nodes 4 --nic 200Gbps --fabric rail --leaf-nodes 2 --oversubscription 4", 5_000.0),
    ] {
        assert!((bound_us(flags) - expected).abs() < 0.01, "{flags}");
    }
}

#[test]
fn the_table_the_flags_and_the_written_file_give_one_fabric() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", SERVER);
    sandbox.write(
        "c.toml",
        format!("{SERVER}[cluster]\nnodes = 8\nnic = '400 Gbps'\nfabric = 'leaf-spine'\noversubscription = 2"),
    );
    let flags = "s.toml --nodes 8 --nic 400Gbps --fabric leaf-spine --oversubscription 2";
    let by_flags = sandbox.run(&format!("topo {flags} --format json"));
    assert!(!by_flags.stderr.contains("1.3 us"), "{}", by_flags.stderr);
    let by_flags = by_flags.json();
    assert_eq!(by_flags["npus"], 64);
    assert_eq!(sandbox.run("topo c.toml --format json").json(), by_flags);
    sandbox.run(&format!("topo {flags} -o short.toml")).ok();
    assert!(
        sandbox.read("short.toml").lines().filter(|line| !line.contains("{ name")).count() < 30,
        "{}",
        sandbox.read("short.toml")
    );
    assert_eq!(sandbox.run("topo short.toml --format json").json(), by_flags);
}

#[test]
fn superpods_pods_and_planes_have_their_switches() {
    let sandbox = Sandbox::new();
    for (keys, switches) in [
        ("nodes=64 fabric='rail' leaf_nodes=32", "leaf0-15, spine0-7"),
        ("nodes=128 fabric='rail' leaf_nodes=32", "leaf0-31, spine0-15"),
        ("nodes=512 fabric='rail' leaf_nodes=32 pod_nodes=128", "leaf0-127, spine0-127, core0-63"),
        ("nodes=12 fabric='leaf-spine' leaf_nodes=2 pod_nodes=4 spines=2", "leaf0-5, spine0-5, core0-1"),
        ("nodes=4 fabric='leaf-spine' leaf_nodes=2 planes=8", "plane7.leaf"),
    ] {
        let flags = format!("--{}", keys.replace(' ', " --").replace('_', "-").replace('\'', ""));
        sandbox.write("s.toml", SERVER);
        sandbox.write("c.toml", format!("{SERVER}[cluster]\nnic = '400 Gbps'\n{}", keys.replace(' ', "\n")));
        let written = sandbox.run("topo c.toml --format toml").ok();
        assert!(written == sandbox.run(&format!("topo s.toml --nic 400Gbps {flags} --format toml")).ok(), "{keys}");
        let shown = if keys.contains("planes") { written } else { sandbox.run("topo c.toml").ok() };
        assert!(shown.contains(switches), "{shown}");
    }
}

#[test]
fn bad_clusters_say_why() {
    for (flags, phrase) in [
        ("--nodes 4", "--nic"),
        ("--nics 4 --nic 1Gbps", "--nodes"),
        ("--nodes 0 --nic 1Gbps", "--nodes"),
        ("--nodes 4 --nic 400", "needs a unit"),
        ("--nodes 4 --nic 1Gbps --oversubscription 2", "no uplinks"),
        ("--nodes 4 --nic 1Gbps --fabric rail --oversubscription 0.5", "out of range"),
        ("--nodes 4 --nic 1Gbps --fabric rials", "rail"),
        ("--nodes 4 --nic 1Gbps --pod-nodes 2", "no leaves, spines or pods"),
        ("--nodes 8 --nic 1Gbps --fabric rail --pod-nodes 4", "nodes per leaf"),
        ("--nodes 8 --nic 1Gbps --fabric leaf-spine --leaf-nodes 3 --pod-nodes 4", "whole number of leaves"),
        ("--nodes 4 --nic 1Gbps --planes 3", "do not divide"),
        ("--nodes 4 --nic 1Gbps --fabric rail --spines 4000000000", "limit"),
        ("--nodes 4000000000 --nic 1Gbps", "limit"),
        ("--nodes 2 --nics 4000000000 --nic 1Gbps", "limit"),
    ] {
        tacos(&format!("topo dgx1 {flags}")).fails(2, &[phrase]);
    }
}

#[test]
fn switches_are_named_by_family_and_the_nearest_comes_first() {
    let cluster = "topo h100-1x8 --nodes 20 --nic 400Gbps --fabric rail";
    assert!(tacos(cluster).ok().contains("node0-19.sw0, rail0-7"));
    tacos(&format!("{cluster} --fail-link 3-rial3")).fails(2, &["did you mean \"rail3\"?", "rail0-7, node0-19.sw0"]);
    tacos(&format!("{cluster} --fail-link 3-r3")).fails(2, &["use one of rail0-7, node0-19.sw0"]);
}

#[test]
fn a_large_leaf_spine_cluster_is_solved_by_symmetry_and_bounded_by_its_uplinks() {
    let cluster = "--nodes 64 --nic 50GB/s --fabric leaf-spine --size 8GB --effort quick --format json";
    let gather = crate::tacos(&format!("synth h100-1x8 all-gather {cluster}")).json();
    assert!(gather["search"]["engine"] == "symmetry" && gather["efficiency"].as_f64() > Some(0.8), "{gather}");
    let exchange = crate::tacos(&format!("synth h100-1x8 all-to-all --oversubscription 4 {cluster}")).json();
    // A leaf's 32 GPUs send 480 of their 512 shares through 400 GB/s of uplinks.
    assert!((exchange["lower_bound_us"].as_f64().unwrap() - 600_000.0).abs() < 1.0, "{exchange}");
    assert!(exchange["efficiency"].as_f64() > Some(0.9), "{exchange}");
}
