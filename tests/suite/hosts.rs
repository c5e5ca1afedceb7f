//! Hosts: stated by whatever builds a fabric, or found from its links, and kept by a conversion.

use crate::{Sandbox, tacos};
use serde_json::{Value, json};

/// Four GPUs with NVLink in pairs, and a NIC behind the PCIe switch of each pair.
const PAIRS: &str = "\tGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tNIC1\tCPU Affinity
GPU0\tX\tNV4\tSYS\tSYS\tPIX\tSYS\t0-7
GPU1\tNV4\tX\tSYS\tSYS\tPIX\tSYS\t0-7
GPU2\tSYS\tSYS\tX\tNV4\tSYS\tPIX\t8-15
GPU3\tSYS\tSYS\tNV4\tX\tSYS\tPIX\t8-15
NIC0\tPIX\tPIX\tSYS\tSYS\tX\tSYS
NIC1\tSYS\tSYS\tPIX\tPIX\tSYS\tX
";
/// Three GPUs on an NVSwitch, two of which share a NIC.
const SWITCHED: &str = "\tGPU0\tGPU1\tGPU2\tNIC0\tNIC1\tCPU Affinity
GPU0\tX\tNV18\tNV18\tPIX\tSYS\t0-7
GPU1\tNV18\tX\tNV18\tPIX\tSYS\t0-7
GPU2\tNV18\tNV18\tX\tSYS\tPIX\t8-15
NIC0\tPIX\tPIX\tSYS\tX\tSYS
NIC1\tSYS\tSYS\tPIX\tSYS\tX
";
const LEAVES: &str = "SwitchName=l1 Nodes=a[1-4]\nSwitchName=l2 Nodes=b[1-4]\nSwitchName=top Switches=l[1-2]";
const RACKS: &str = "BlockName=r1 Nodes=t[1-3]\nBlockName=r2 Nodes=t[4-6]";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("pairs.txt", PAIRS).write("leaves.conf", LEAVES).write("racks.conf", RACKS);
    sandbox.write("switched.txt", SWITCHED);
    sandbox
}

fn json(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.run(&format!("{line} --format json")).json()
}

/// The NPUs in each host.
fn sizes(fabric: &Value) -> Vec<usize> {
    fabric["hosts"].as_array().into_iter().flatten().map(|host| host["npus"].as_array().unwrap().len()).collect()
}

#[test]
fn hosts_are_found_from_the_links_whatever_the_switches_are_called() {
    let sandbox = Sandbox::new();
    let triangles = "{from = 0, to = '1-2'}, {from = 1, to = 2}, {from = 3, to = '4-5'}, {from = 4, to = 5}";
    let stars = "{from = '0-2', to = 'A'}, {from = '3-5', to = 'B'}";
    for (links, hosts) in [
        // NICs that are faster than the links inside, or slower, or that hang on the hosts' switches.
        (format!("{triangles}, {{from = '0-5', to = 'C', bandwidth = '90 GB/s'}}"), vec![3, 3]),
        (format!("{stars}, {{from = '0-5', to = 'C', bandwidth = '10 GB/s'}}"), vec![3, 3]),
        (format!("{stars}, {{from = ['A', 'B'], to = 'C', latency = '2 us', bandwidth = '10 GB/s'}}"), vec![3, 3]),
        // Leaves under a spine, and the insides of two servers.
        (format!("{stars}, {{from = ['A', 'B'], to = 'C', latency = '2 us'}}"), vec![1; 6]),
        (format!("{stars}, {{from = ['A', 'B'], to = 'C'}}"), vec![]),
        ("{from = '0-5', to = ['A', 'B']}".into(), vec![]),
    ] {
        let file = format!(
            "npus = 6\nswitches = ['A', 'B', 'C']\nbandwidth = '40 GB/s'\nlatency = '0.5 us'\nlink = [{links}]"
        );
        for names in [["leaf0", "leaf1", "net"], ["node1.nv", "node0.nv", "node2.nv"]] {
            let named = ["A", "B", "C"]
                .iter()
                .zip(names)
                .fold(file.clone(), |text, (old, new)| text.replace(&format!("'{old}'"), &format!("'{new}'")));
            assert_eq!(sizes(&json(sandbox.write("f.toml", &named), "topo f.toml")), hosts, "{named}");
        }
    }
}

#[test]
fn stated_hosts_win_and_are_checked() {
    let sandbox = Sandbox::new();
    let with = |hosts: &str| {
        let fabric = "kind = 'switch'\nnpus = 4\nbandwidth = '10 GB/s'\nlatency = '1 us'";
        sandbox.write("f.toml", format!("{fabric}\nhosts = [\n{hosts}]"))
    };
    with("{name = 'y', npus = '1-3'}, {name = 'x', npus = 0}");
    let hosts = json!([{"name": "x", "npus": [0]}, {"name": "y", "npus": [1, 2, 3]}]);
    assert_eq!(json(&sandbox, "topo f.toml")["hosts"], hosts);
    assert_eq!(json(&sandbox, "predict f.toml all-reduce")["nodes"], 2);
    assert_eq!(json(&sandbox, "topo f.toml --fail-node 1")["failed_npus"], json!([1, 2, 3]));
    for (hosts, phrases) in [
        ("{name = 'x', npus = '0-2'}", ["f.toml:5", "NPU 3 is in no host"]),
        ("{name = 'x', npus = '0-2'},\n{name = 'y', npus = '2-3'}", ["f.toml:7", "listed already"]),
        ("{name = 'x', npus = '0-1'},\n{name = 'x', npus = '2-3'}", ["f.toml:7", "no name of its own"]),
        ("{name = 'x', npus = '0-4'}", ["f.toml:6", "the NPUs are 0 to 3"]),
        ("{name = 'x', npus = '0-3', switches = [2]}", ["f.toml:6", "node 2"]),
    ] {
        with(hosts).run("topo f.toml").fails(2, &phrases);
    }
}

#[test]
fn a_converted_topology_answers_as_its_source() {
    let sandbox = sandbox();
    for (source, flags) in [
        ("dgx-h100", ""),
        ("dgx-h100", "--nodes 2"),
        ("gaudi2", "--nodes 2"),
        ("mi300x --nodes 2 --fabric leaf-spine --leaf-nodes 1", "--fail-nic 3"),
        ("racks.conf --server gb200-tray", "--fail-node 4"),
        ("pairs.txt --gpu a6000", "--ranks 0-1"),
        ("pairs.txt --gpu a6000", "--nodes 2 --nic 400Gbps"),
        ("switched.txt --gpu h100", "--nodes 2 --nic 200Gbps"),
        ("switched.txt --gpu h100 --nodes 2 --nic 200Gbps", "--ranks 0-2"),
    ] {
        for file in ["x.toml", "x.json"] {
            sandbox.run(&format!("topo {source} -o {file}")).ok();
            for command in ["predict {} all-reduce", "synth {} --algorithm ring --size 1MiB"] {
                let [from_source, from_file] =
                    [source, file].map(|it| json(&sandbox, &format!("{} {flags}", command.replace("{}", it))));
                assert_eq!(from_file, from_source, "{command} {flags} on {source} as {file}");
            }
        }
    }
}

#[test]
fn a_converted_file_keeps_its_faults_and_so_their_cost() {
    let (sandbox, source) = (
        Sandbox::new(),
        "a100-1x8 --nodes 2 --nic 100Gbps --nics 16 --fail-nic 3:1 --slow-link 0>net0=0.5 --fail-npu 9",
    );
    sandbox.run(&format!("topo {source} -o x.toml")).ok();
    let [from_source, from_file] =
        [source, "x.toml"].map(|it| json(&sandbox, &format!("synth {it} --size 4KiB --effort quick")));
    assert!(from_file == from_source && from_file["healthy_ranks"] == 16, "{from_file}");
    sandbox.write("x.toml", sandbox.read("x.toml").replace("slowed_to = \"6.25 GB/s\"", "slowed_to = \"60 GB/s\""));
    sandbox.run("topo x.toml").fails(2, &["x.toml:", "at most the link's bandwidth"]);
}

#[test]
fn switches_whose_names_could_pass_for_npus_read_back() {
    let sandbox = Sandbox::new();
    sandbox.write("n.conf", "SwitchName=7 Nodes=a\nSwitchName=switch7 Nodes=b\nSwitchName=1-2 Switches=7,switch7");
    sandbox.run("topo n.conf -o x.toml").ok();
    assert_eq!(json(&sandbox, "topo x.toml")["switches"], json!(["switch7.0", "switch7", "switch1-2"]));
    assert_eq!(json(&sandbox, "topo x.toml"), json(&sandbox, "topo n.conf"));

    let mut odd = json(&sandbox, "topo x.toml");
    odd["switches"] = json!(["", "0", "0"]);
    sandbox.write("odd.json", odd.to_string()).run("topo odd.json -o x.toml").ok();
    assert_eq!(json(&sandbox, "topo x.toml")["links"], odd["links"]);
}

#[test]
fn choosing_hosts_leaves_the_uplinks_as_they_are() {
    let sandbox = sandbox();
    let cluster = "leaves.conf --server dgx-a100 --oversubscription 4";
    let chosen = json(&sandbox, &format!("topo {cluster} --nodelist b1,a4"));
    let names: Vec<_> = chosen["hosts"].as_array().unwrap().iter().map(|host| &host["name"]).collect();
    assert_eq!(names, ["b1", "a4"]);
    // Four hosts of eight 25 GB/s NICs, at 4:1.
    let uplinks = chosen["links"].as_array().unwrap().iter().filter(|link| link["to"] == 20);
    assert_eq!(uplinks.map(|link| link["bytes_per_second"].as_f64().unwrap()).collect::<Vec<_>>(), [200e9; 2]);
    let time = |hosts| json(&sandbox, &format!("predict {cluster} all-reduce {hosts}"))["rows"][0]["time_us"].clone();
    assert_eq!(time("--nodelist a4,b1"), time("--ranks 24-39"));
}

#[test]
fn nvlink_leaves_only_a_tray_and_a_failed_tray_leaves_its_rack() {
    let sandbox = sandbox();
    for (server, nodes) in [("gb200-tray", 2), ("dgx-b200", 6), ("gb200-nvl72", 6), ("mi300x", 6)] {
        assert_eq!(json(&sandbox, &format!("predict racks.conf --server {server}"))["nodes"], nodes, "{server}");
    }
    let own = "kind = 'switch'\nnpus = 4\nbandwidth = '900 GB/s'\nlatency = '1 us'\nnetwork.nic = '400 Gbps'";
    sandbox.write("own.toml", own).run("topo racks.conf --server own.toml").fails(2, &["own.toml", "names no GPU"]);

    let damaged = json(&sandbox, "predict racks.conf --server gb200-tray --fail-node 1");
    assert_eq!((&damaged["ranks"], &damaged["nodes"]), (&json!(20), &json!(2)));
    sandbox.run("synth racks.conf --server gb200-tray --size 1KiB --algorithm ring -o s.json").ok();
    assert_eq!(json(&sandbox, "topo s.json --fail-node 1")["failed_npus"], json!([4, 5, 6, 7]));
}

#[test]
fn naming_the_fabric_drops_the_presets_tiers() {
    let switches = |flags| tacos(&format!("topo dgx-h100 --nodes 64 {flags}")).ok();
    assert!(switches("").contains("leaf0-15, spine0-7"));
    assert!(switches("--fabric rail").contains("nvswitch, rail0-7\n"));
    assert!(switches("--fabric rail --pod-nodes 32").contains("leaf0-15, spine0-15, core"));
}

#[test]
fn the_nvswitch_of_every_preset_reduces_if_the_machines_does() {
    let reducing = |preset| json(&Sandbox::new(), &format!("topo {preset}"))["reducing_switches"].clone();
    assert_eq!([reducing("h100-1x8"), reducing("a100-1x8")], [json!(["sw0"]), Value::Null]);
    assert_eq!(reducing("h100-4x8"), json!(["sw0", "sw1", "sw2", "sw3"]));
}
