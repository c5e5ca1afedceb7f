//! Faults as operators name them: a switch, a server, a network port.

use crate::{Sandbox, tacos};
use serde_json::Value;

const RAILS: &str = "h100-1x8 --nodes 3 --nic 400Gbps --fabric rail";

/// Three servers of two NPUs, with names that say nothing.
const LIST: &str = r#"npus = 6
switches = ["a", "b", "c", "left", "right"]
latency = "1 us"
bandwidth = "200 GB/s"
link = [
  { from = "0-1", to = "a" }, { from = "2-3", to = "b" }, { from = "4-5", to = "c" },
  { from = [0, 2, 4], to = "left", bandwidth = "25 GB/s" }, { from = [1, 3, 5], to = "right", bandwidth = "25 GB/s" },
  { from = "left", to = "right", bandwidth = "10 GB/s" },
]
"#;

/// Two GPUs and two NICs behind one PCIe switch.
const MATRIX: &str = "\tGPU0\tGPU1\tNIC0\tNIC1\tCPU Affinity
GPU0\tX\tNV12\tPIX\tPIX\t0-7
GPU1\tNV12\tX\tPIX\tPIX\t0-7
NIC0\tPIX\tPIX\tX\tPIX
NIC1\tPIX\tPIX\tPIX\tX
";

fn fabric(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.run(&format!("topo {line} --format json")).json()
}

#[test]
fn each_named_fault_is_the_links_and_npus_that_it_stands_for() {
    let sandbox = Sandbox::new();
    sandbox.write("list.toml", LIST).write("server.txt", MATRIX);
    let planes = "h100-1x8 --nodes 2 --nic 400Gbps --nics 16 --planes 2";
    for (topology, named, spelled_out) in [
        (RAILS, "--fail-switch rail1", "--fail-link 1-rail1 --fail-link 9-rail1 --fail-link 17-rail1"),
        (RAILS, "--fail-node 1", "--fail-npu 8-15"),
        (RAILS, "--fail-nic 11,2", "--fail-link 11-rail3 --fail-link 2-rail2"),
        ("h100-4x8", "--fail-node 2-3 --fail-nic 5", "--fail-npu 16-31 --fail-link 5-sw4"),
        ("dgx1 --nodes 2 --nic 400Gbps", "--fail-node 1 --fail-nic 3", "--fail-npu 8-15 --fail-link 3-net0"),
        ("list.toml", "--fail-node 2 --fail-nic 3", "--fail-npu 4-5 --fail-link 3-right"),
        (planes, "--fail-nic 3:1 --fail-nic 4", "--fail-link 3-plane1.net0 --fail-link 4-plane0.net0"),
        (planes, "--fail-switch plane1", "--fail-nic 0-15:1"),
        (
            "server.txt --gpu a100 --nodes 2 --nic 100Gbps --fabric rail",
            "--fail-nic 3",
            "--fail-link node1.pcie0.out>rail1 --fail-link rail1>node1.pcie0.in",
        ),
    ] {
        let [named, spelled_out] = [named, spelled_out].map(|flags| fabric(&sandbox, &format!("{topology} {flags}")));
        assert_eq!(named, spelled_out, "{topology}");
    }
}

#[test]
fn one_of_two_parallel_ports_fails_alone() {
    let links = |flags| {
        let line = format!("h100-1x8 --nodes 2 --nic 400Gbps --nics 16 {flags}");
        fabric(&Sandbox::new(), &line)["links"].as_array().unwrap().len()
    };
    assert_eq!([links("--fail-nic 3"), links("--fail-nic 3:0,3:1")], [links("") - 2, links("") - 4]);
}

#[test]
fn the_file_keys_do_what_the_flags_do_and_flags_add_to_them() {
    let sandbox = Sandbox::new();
    sandbox.write("list.toml", LIST);
    sandbox.write("broken.toml", format!("{LIST}failed_nodes = [0]\nfailed_nics = [2]\nfailed_switches = ['c']"));
    let by_flags = fabric(&sandbox, "list.toml --fail-node 0 --fail-nic 2,5 --fail-switch c");
    assert_eq!(fabric(&sandbox, "broken.toml --fail-nic 2,5"), by_flags);
    sandbox.run("topo list.toml --fail-node 0 -o written.toml").fails(0, &["--fail-node 0 removes NPUs 0-1"]);
    assert_eq!(fabric(&sandbox, "written.toml --fail-node 2")["failed_npus"], serde_json::json!([0, 1, 4, 5]));
    sandbox.write("bad.toml", format!("{LIST}failed_nodes = [3]"));
    sandbox.run("topo bad.toml").fails(2, &["bad.toml:10", "the servers are 0 to 2"]);
}

#[test]
fn a_fault_that_names_nothing_says_what_there_is() {
    for (line, phrase) in [
        (format!("{RAILS} --fail-switch rial1"), "did you mean \"rail1\""),
        (format!("{RAILS} --fail-switch 3"), "3 is an NPU"),
        (format!("{RAILS} --fail-node 3"), "the servers are 0 to 2"),
        (format!("{RAILS} --fail-node 0-2"), "no working NPU"),
        (format!("{RAILS} --fail-nic 24"), "the NPUs are 0 to 23"),
        (format!("{RAILS} --fail-nic 3:1"), "from 3:0 to 3:0"),
        (format!("{RAILS} --nics 2 --fail-nic 9"), "name one of 8,12"),
        ("ring-8 --fail-switch leaf0".into(), "no switches"),
        ("dgx1 --fail-node 0".into(), "no cluster"),
        ("mesh-5x5-mixed --fail-nic 0".into(), "no cluster"),
    ] {
        tacos(&format!("topo {line}")).fails(2, &["--fail-", phrase]);
    }
}

#[test]
fn place_times_a_damaged_slice() {
    let slice = "place --topology 4x4 --version v6e";
    let bound = |flags| {
        let line = format!("{slice} --collective all-gather --format json {flags}");
        tacos(&line).json()["collectives"][0]["lower_bound_us"].as_f64().unwrap()
    };
    // A corner is left with one of its two links.
    assert!(bound("--fail-link 0-1") > 1.99 * bound(""));
    assert!(tacos(&format!("{slice} --fail-node 1 --emit topology")).ok().contains("failed_npus = [2, 3, 6, 7]"));
    tacos(&format!("{slice} --fail-nic 2")).fails(2, &["NPU 2 has no network port"]);
    tacos(&format!("{slice} --num-slices 2 --fail-nic 2 --emit topology")).fails(0, &["removes the cable 2-dcn"]);
    tacos(&format!("{slice} --fail-npu 3 --emit ray")).fails(0, &["--fail-npu changes nothing"]);
    tacos(&format!("{slice} --fail-npu 3 --mesh a=4,b=4")).fails(2, &["--mesh needs every chip"]);
    tacos("place --chips 256 --version v5p --fail-npu 3").fails(2, &["choose one with --topology"]);
}
