//! Hosts by name in flags and files, and the faults of a fabric part by part.

use crate::Sandbox;
use crate::common::calibrate::{SIZES, measured_on};
use serde_json::Value;

const CONF: &str =
    "SwitchName=east Nodes=gpu-[01-04]\nSwitchName=west Nodes=gpu-[05-08]\nSwitchName=hub Switches=east,west";
const FABRIC: &str = "topology.conf --server dgx-h100";

fn cluster() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("topology.conf", CONF);
    sandbox
}

#[test]
fn a_name_is_the_numbers_that_it_stands_for() {
    let sandbox = cluster();
    let fabric = |flags| sandbox.run(&format!("topo {FABRIC} {flags} --format json")).json();
    for (named, numbered) in [
        ("--fail-node gpu-03", "--fail-node 2"),
        ("--fail-node gpu-[02-03,08],GPU-05.example.org", "--fail-node 1-2,4,7"),
        ("--fail-npu gpu-02:1,3-4,gpu-[07-08]:0", "--fail-npu 9,11-12,48,56"),
        ("--fail-nic gpu-02:3,gpu-[05-06]:0-1", "--fail-nic 11,32-33,40-41"),
        ("--fail-nic gpu-02:mlx5_3", "--fail-nic 11"),
        ("--slow-nic gpu-06:2=0.25", "--slow-link 42-west=0.25"),
        ("--fail-switch gpu-05.nvswitch", "--fail-switch node4.nvswitch"),
        ("--fail-link gpu-01-east", "--fail-nic 0-7"),
        ("--slow-link gpu-02:1>east=0.5", "--slow-link 9>east=0.5"),
    ] {
        assert_eq!(fabric(named), fabric(numbered), "{named}");
    }
}

#[test]
fn hosts_that_are_called_by_numbers_go_by_those() {
    let sandbox = Sandbox::new();
    sandbox.write("numbers.conf", "SwitchName=s Nodes=[01-12]");
    assert_eq!(
        sandbox.run("topo numbers.conf --fail-node 2-3 --format json").json()["failed_npus"],
        serde_json::json!([1, 2])
    );
    sandbox
        .write("names.conf", "SwitchName=s Nodes=gpu[01-16]")
        .run("topo names.conf --fail-node gpu1")
        .fails(2, &["mean \"gpu01\""]);
}

#[test]
fn ranks_follow_the_list_of_hosts_and_skip_their_failed_npus() {
    let sandbox = cluster();
    let line = "--size 1MiB --effort quick --fail-npu gpu-06:1 --ranks gpu-06,gpu-[02,01]:0-1 -o -";
    let schedule = sandbox.run(&format!("synth {FABRIC} {line}")).json();
    assert_eq!(schedule["collective"]["groups"], serde_json::json!([[40, 42, 43, 44, 45, 46, 47, 8, 9, 0, 1]]));
}

#[test]
fn a_nic_goes_by_its_device_in_a_file_and_in_a_report() {
    let text = "npus = 4\nswitches = ['net']\nlatency = '2 us'\nbandwidth = '50 GB/s'\nfailed_nics = ['a:ib1']\n\
                hosts = [{ name = 'a', npus = '0-1', nics = ['ib4', 'ib1'] }, { name = 'b', npus = '2-3' }]\n\
                link = [{ from = '0-3', to = 'net' }, { from = [0, 2], to = [1, 3], pairwise = true, bandwidth = '400 GB/s' }]";
    let sandbox = Sandbox::new();
    sandbox.write("named.toml", text).write("numbered.toml", text.replace("'a:ib1'", "1"));
    sandbox.run("topo named.toml -o written.toml").ok();
    let fabric = |file| sandbox.run(&format!("topo {file} --format json")).json();
    assert_eq!(fabric("named.toml"), fabric("numbered.toml"));
    assert_eq!(fabric("written.toml")["hosts"][0]["nics"], serde_json::json!(["ib4", "ib1"]));
    let limit = &sandbox.run("predict written.toml --size 1GiB --slow-nic a:ib4=0.1 --format json").json()["rows"][0];
    assert!(limit["limit"].as_str().unwrap().starts_with("NIC ib4 of a, slowed to 5 of 50"), "{limit}");
    sandbox.run("topo named.toml --fail-nic a:mlx5_0").fails(2, &["its NICs are 0 to 1, or ib4, ib1"]);
    sandbox
        .write("short.toml", text.replace("'ib4', ", ""))
        .run("topo short.toml")
        .fails(2, &["short.toml:6", "names 1 NICs and has 2"]);
}

#[test]
fn an_unknown_host_gets_the_nearest_name() {
    let sandbox = cluster();
    for flag in [
        "--fail-node gpu-3",
        "--fail-nic gpu-3:0",
        "--slow-nic gpu-3:0=0.5",
        "--ranks gpu-3",
        "--nodelist gpu-3",
        "--fail-link gpu-3-east",
    ] {
        sandbox.run(&format!("predict {FABRIC} {flag}")).fails(2, &["\"gpu-3\"", "did you mean \"gpu-03\""]);
    }
    for (flag, phrase) in [
        ("--fail-nic gpu-03", "such as gpu-03:0"),
        ("--fail-nic gpu-03:8", "its NICs are 0 to 7"),
        ("--fail-npu gpu-03:8", "gpu-03:0 to gpu-03:7"),
        ("--slow-nic gpu-03:1", "gpu01:3=0.5"),
        ("--fail-node gpu-[3", "no list of names"),
    ] {
        sandbox.run(&format!("predict {FABRIC} {flag}")).fails(2, &[flag, phrase]);
    }
}

#[test]
fn a_link_within_a_host_is_named_as_that_host_counts() {
    let report = cluster()
        .run(&format!("predict {FABRIC} --size 8GiB --slow-link gpu-06:3-node5.nvswitch=0.1 --format json"))
        .json();
    let limit = report["rows"][0]["limit"].as_str().unwrap();
    assert!(limit.starts_with("link 3->nvswitch of gpu-06, slowed"), "{limit}");
}

#[test]
fn an_error_names_the_host_that_is_cut_off() {
    for command in ["synth", "predict", "compare"] {
        cluster()
            .run(&format!("{command} {FABRIC} --size 1MiB --fail-nic gpu-03:0-7"))
            .fails(2, &["no path joins", "gpu-03"]);
    }
}

#[test]
fn a_log_runs_on_the_hosts_that_it_names() {
    let devices: Vec<_> =
        ["gpu-06", "gpu-02"].into_iter().flat_map(|host| (0..8).map(move |gpu| (host, gpu))).collect();
    let sandbox = cluster();
    sandbox.write("pair.log", measured_on(tacos::Kind::AllGather, &devices, &SIZES, 50.0, 300.0));
    let report = sandbox.run(&format!("calibrate {FABRIC} pair.log --no-fit --format json")).json();
    assert_eq!(report["tables"][0]["npus"], serde_json::json!(Vec::from_iter((40..48).chain(8..16))));
}

fn faults(report: &Value) -> Vec<&str> {
    report["rows"].as_array().unwrap().iter().map(|row| row["fault"].as_str().unwrap()).collect()
}

#[test]
fn a_repair_is_timed_as_the_fabric_without_that_fault() {
    let (sandbox, job) = (cluster(), format!("{FABRIC} all-reduce --size 8GiB --format json"));
    let (mild, bad) = ("--slow-nic gpu-02:0=0.5", "--slow-nic gpu-07:5=0.2");
    let predicted = |flags: &str| sandbox.run(&format!("predict {job} {flags}")).json()["rows"][0]["time_us"].clone();
    let report = sandbox.run(&format!("compare {job} {mild} {bad} --each-repair")).json();
    assert_eq!(faults(&report), ["NIC 5 of gpu-07, at 20% of its speed", "NIC 0 of gpu-02, at 50% of its speed"]);
    assert_eq!([&report["rows"][0]["time_us"], &report["healthy_time_us"]], [&predicted(mild), &predicted("")]);
    // The slowest NIC paces every channel, so the other's repair gains nothing yet.
    assert!((report["rows"][0]["gain_percent"].as_f64().unwrap() - 60.0).abs() < 1.0, "{report}");
    assert!(report["rows"][1]["gain_percent"] == 0.0 && report["rows"][1]["loss_alone_percent"].as_f64() > Some(80.0));
    sandbox.run(&format!("compare {job} --each-repair")).fails(2, &["no fault to mend"]);
}

#[test]
fn each_part_is_one_repair_also_in_a_written_file() {
    let sandbox = Sandbox::new();
    let slow: String = (0..4).map(|spine| format!(" --slow-link leaf1-spine{spine}=0.5")).collect();
    let flags = format!(
        "--fail-node node7 --fail-npu node6:2 --fail-nic node0:3 --fail-link leaf0-spine2 --slow-nic node1:0-7=0.5{slow}"
    );
    let fabric = "dgx-h100 --nodes 8 --fabric leaf-spine --leaf-nodes 2 --spines 4";
    sandbox.run(&format!("topo {fabric} {flags} -o bad.toml")).ok();
    let report = sandbox.run("compare bad.toml --each-repair --format json").json();
    let mut found = faults(&report);
    found.sort_unstable();
    let uplinks = "uplinks of leaf1, at 50% of its speed";
    assert_eq!(
        found,
        [
            "NIC 3 of node0, down",
            "NPU 2 of node6, down",
            "all NICs of node1, at 50% of its speed",
            "host node7, down",
            "link leaf0-spine2, down",
            uplinks
        ]
    );
    let report = sandbox.run(&format!("compare {fabric} --fail-switch spine1 --each-repair --format json")).json();
    assert_eq!(faults(&report), ["switch spine1, down"]);
    let report = sandbox.run("compare dgx-h100 --nodes 8 --fail-nic node[2-4,6]:5 --each-repair --format json").json();
    assert_eq!(faults(&report), ["NIC 5 of node[2-4,6], down"]);
}

#[test]
fn without_a_library_a_repair_is_synthesized_and_may_join_the_job_again() {
    let line =
        "compare ring-8 --size 8MiB --fail-link 0-1 --fail-link 4-5 --slow-link 2-3=0.9 --each-repair --format json";
    let report = crate::tacos(line).json();
    assert!(report["time_us"].is_null() && report["rows"][0]["basis"] == "simulated");
    assert!(report["rows"][1]["time_us"].is_f64() && report["rows"][2]["time_us"].is_null(), "{report}");
    assert_eq!(faults(&report)[2], "link 2-3, at 90% of its speed");
}
