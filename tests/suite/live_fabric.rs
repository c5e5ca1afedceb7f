//! The files that a running cluster's scheduler prints, and amd-smi. InfiniBand's are in `live_fabric/infiniband.rs`.

mod infiniband;

use crate::{Run, Sandbox};
use serde_json::{Value, json};

/// `tacos topo` on a file that holds `text`.
fn read(text: &str, flags: &str) -> Run {
    Sandbox::new().write("in", text).run(&format!("topo in --format json {flags}"))
}

fn host_names(fabric: &Value) -> Vec<&str> {
    fabric["hosts"].as_array().unwrap().iter().map(|host| host["name"].as_str().unwrap()).collect()
}

/// The GB/s of each working link from a switch or a host's NPUs to a switch.
fn speeds(fabric: &Value, from: &str, to: &str) -> Vec<f64> {
    let label = |node: &Value| match node.as_u64().unwrap().checked_sub(fabric["npus"].as_u64().unwrap()) {
        Some(switch) => fabric["switches"][switch as usize].as_str().unwrap(),
        None => {
            let mut hosts = fabric["hosts"].as_array().unwrap().iter();
            hosts.find(|host| host["npus"].as_array().unwrap().contains(node)).unwrap()["name"].as_str().unwrap()
        }
    };
    let links = fabric["links"].as_array().unwrap().iter();
    let links = links.filter(|link| label(&link["from"]) == from && label(&link["to"]) == to);
    links.map(|link| link["bytes_per_second"].as_f64().unwrap() / 1e9).collect()
}

/// `text` as it comes out of a terminal on Windows.
fn pasted(text: &str) -> String {
    format!("\u{feff}[ops@head ~]$ cat x\n{text}\n[ops@head ~]$ \n").replace('\n', "\r\n").replace('\t', "    ")
}

const CONF: &str = "SwitchName=tor1 Nodes=n[1-2]\nSwitchName=tor2 Nodes=n[3-5]\nSwitchName=top Switches=tor[1-2]\n";

const SCONTROL: &str = "\
SwitchName=tor1 Level=0 LinkSpeed=1 Nodes=n[1-2]
SwitchName=tor2 Level=0 LinkSpeed=1 Nodes=n[3-5]
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-5] Switches=tor[1-2]
";

const YAML: &str = "\
# Für alle
- topology: racks
  block:
    block_sizes: [2, 4]
    blocks:
      - {block: r1, nodes: 't[1-2]'}
      - block: r2
        nodes: [t3, '004']
- topology: ib
  cluster_default: true
  flat: false
  tree:
    switches:
      - switch: tor1
        nodes: n[1-2]
      - switch: tor2
        nodes: n[3-5]
        children: ''
      - switch: top
        children: tor[1-2]
- topology: any
  flat: true
- topology: loop
  ring:
    rings: [{ring: r, nodes: 'n[1-4]'}]
";

#[test]
fn slurms_three_forms_give_one_fabric_without_a_note() {
    let run = read(SCONTROL, "--server dgx-h100");
    assert_eq!(run.stderr, "");
    let fabric = run.json();
    assert_eq!(speeds(&fabric, "tor2", "top"), [1200.0]);
    assert_eq!((speeds(&fabric, "n3", "tor2"), &fabric["switches"][0]), (vec![50.0; 8], &json!("n1.nvswitch")));
    for text in [YAML, &pasted(SCONTROL), &pasted(YAML)] {
        assert_eq!(read(text, "--server dgx-h100").json(), fabric, "{text}");
    }
    let conf = read(&pasted(CONF), "--server dgx-h100").json();
    assert_eq!((&conf["links"], host_names(&conf)), (&fabric["links"], host_names(&fabric)));
    assert_eq!(conf["switches"][0], "node0.nvswitch");
    read(&SCONTROL[..SCONTROL.rfind(" Level").unwrap()], "").fails(2, &["in:3", "cut short"]);
    read("0x1 \"a x\" 1 1[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 0x2 2 1[  ] \"s\"\n0x2 \"", "").fails(2, &["in:2"]);
    read(&SCONTROL[..SCONTROL.len() - 19], "").fails(2, &["in:3", "cut short"]);
}

#[test]
fn printed_blocks_are_nvlink_domains_and_their_aggregates_are_not() {
    let printed = "BlockName=r1 BlockIndex=0 Nodes=t[1-2] BlockSize=2\nBlockName=r2 BlockIndex=1 Nodes=t3,004 BlockSize=2\n\
                   BlockName=r3 BlockIndex=2 Nodes=(null) BlockSize=2\nAggregatedBlock=r1,r2 BlockIndex=3 Nodes=t[1-3],004 BlockSize=4";
    let fabric = read(printed, "--server gb200-tray").json();
    assert_eq!(fabric["reducing_switches"], json!(["r1.nvswitch", "r2.nvswitch"]));
    assert_eq!(read(YAML, "--server gb200-tray --topology-name racks").json(), fabric);
}

#[test]
fn a_topology_of_the_yaml_is_chosen_by_name() {
    let flat = read(YAML, "--topology-name any --nodelist b,a").json();
    assert_eq!((host_names(&flat), &flat["switches"]), (vec!["b", "a"], &json!(["net0"])));
    read(YAML, "--topology-name any").fails(2, &["flat", "--nodelist"]);
    read(YAML, "--topology-name loop").fails(2, &["in:23", "ring", "cannot be modelled"]);
    read(YAML, "--topology-name rack").fails(2, &["did you mean \"racks\""]);
    read(&YAML.replace("default: true", "default: false"), "").fails(2, &["--topology-name", "racks, ib, any, loop"]);
    read(&YAML.replace("children: tor", "childen: tor"), "").fails(2, &["in:20:9", "\"children\""]);
    read(&YAML.replace("flat: false", "flat: true"), "").fails(2, &["in:9", "one kind"]);
    read(CONF, "--topology-name ib").fails(2, &["topology.yaml"]);
    let levels = (1..40).map(|level| format!("  k{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    read(&format!("- topology: &a0 x\n{}", String::from_iter(levels)), "").fails(2, &["alias"]);
}

#[test]
fn includes_are_relative_to_their_file() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("etc/racks")).unwrap();
    sandbox.write("etc/topology.conf", "Include racks/all.conf # generated\n");
    sandbox.write(
        "etc/racks/all.conf",
        "include one.conf\nSwitchName=tor2 Nodes=n[3-5]\nSwitchName=top Switches=tor[1-2]",
    );
    let run = |one| sandbox.write("etc/racks/one.conf", one).run("topo etc/topology.conf --format json");
    assert_eq!(run("SwitchName=tor1 Nodes=n[1-2]").json(), read(CONF, "").json());
    run("\nSwitchName=tor1 Node=n1").fails(2, &["etc/racks/one.conf:2", "\"Node\""]);
    run("Include ../topology.conf").fails(2, &["one.conf:1", "includes itself"]);
    run("Include two.conf").fails(2, &["one.conf:1", "no file etc/racks/two.conf"]);
}

#[test]
fn sinfo_is_no_topology() {
    for text in
        ["n1|gpu*|idle|gpu:8|none\n", "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ngpu* up infinite 2 mix- n[1-2]"]
    {
        read(text, "").fails(2, &["sinfo", "place hosts --sinfo"]);
    }
}

fn node(name: &str, gpus: u32, labels: Value) -> Value {
    let status = json!({ "allocatable": { "cpu": "64", "nvidia.com/gpu": gpus.to_string() } });
    json!({ "kind": "Node", "metadata": { "name": name, "labels": labels }, "status": status })
}

fn list(nodes: impl IntoIterator<Item = Value>) -> String {
    format!("{:#}", json!({ "apiVersion": "v1", "items": Vec::from_iter(nodes), "kind": "List" }))
}

#[test]
fn every_family_of_labels_gives_the_same_tree() {
    let families = [
        ["fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"],
        ["network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"],
        ["cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"],
        ["topology.k8s.aws/network-node-layer-3", "topology.k8s.aws/network-node-layer-2"],
    ];
    for [leaf, spine] in families {
        let places = [("n10", "b", "s"), ("n9", "a", "s"), ("n2", "a", "s"), ("n11", "c", "t")];
        let nodes = places.map(|(name, own, above)| node(name, 8, json!({ leaf: own, spine: above })));
        let others = [node("control", 0, json!({ leaf: "a" })), node("login", 0, Value::Null)];
        let run = read(&pasted(&list(nodes.into_iter().chain(others))), "--server dgx-h100");
        assert_eq!(run.stderr, "");
        let fabric = run.json();
        assert_eq!(host_names(&fabric), ["n2", "n9", "n10", "n11"]);
        let uplinks = [("a", "s"), ("b", "s"), ("s", "top"), ("t", "top")].map(|(from, to)| speeds(&fabric, from, to));
        assert_eq!(uplinks, [[800.0], [400.0], [1200.0], [400.0]], "{leaf}");
    }
}

#[test]
fn nodes_in_yaml_share_the_nvswitch_of_their_clique() {
    let item = |name: &str, clique: &str| {
        format!(
            "- kind: Node\n  metadata:\n    labels:\n      nvidia.com/gpu.clique: {clique}\n    name: {name}\n  status:\n    \
             allocatable:\n      nvidia.com/gpu: 4\n"
        )
    };
    let items = [item("t1", "u.1"), item("t2", "u.2"), item("t3", "u.1")].concat();
    let fabric = read(&format!("apiVersion: v1\nitems:\n{items}kind: NodeList\n"), "--server gb200-tray").json();
    assert_eq!(fabric["switches"], json!(["u.1.nvswitch", "u.2.nvswitch", "net0"]));
    assert_eq!(speeds(&fabric, "t3", "u.1.nvswitch").len(), 4);
    read(&format!("apiVersion: v1\nitems:\n{items}"), "").fails(2, &["cut short"]);
}

#[test]
fn nodes_that_differ_are_named() {
    let leaf = || json!({ "network.topology.nvidia.com/leaf": "a" });
    let mut cordoned = node("n2", 8, leaf());
    cordoned["spec"] = json!({ "unschedulable": true });
    let nodes = list([node("n1", 8, leaf()), cordoned, node("n3", 7, leaf()), node("n4", 8, json!({}))]);
    let notes = ["labels of the others: n4", "taken as failed: n2", "hosts offer 7: n3"];
    let fabric = read(&nodes, "--server dgx-h100").fails(0, &notes).json();
    assert_eq!(fabric["failed_npus"], json!(Vec::from_iter((8..16).chain([23]))));
    assert_eq!(speeds(&read(&nodes, "--nodelist n2.example.org,n1").json(), "n2", "a"), [50.0]);

    assert_eq!(read(&node("n1", 8, leaf()).to_string(), "--server dgx-h100").json()["npus"], 8);
    read(&list([node("n1", 8, json!({}))]), "").fails(2, &["no node has a topology label"]);
    read(&nodes.replace("\"Node\"", "\"Pod\""), "").fails(2, &["Pod", "kubectl get nodes"]);
    read(&nodes[..nodes.len() / 2], "").fails(2, &["invalid JSON", "line"]);
}

/// Four GPUs, of which the last has lost its links.
fn amd_smi(bandwidth: &str) -> String {
    let address = |gpu: usize| format!("0000:{:02x}:00.0", 0x1b + 0x21 * gpu);
    let table = |title: &str, [own, xgmi, pcie]: [&str; 3]| {
        let cell = |a: usize, b| {
            if a == b {
                own
            } else if a.max(b) < 3 {
                xgmi
            } else {
                pcie
            }
        };
        let row = |a| format!("{} {}\n", address(a), String::from_iter((0..4).map(|b| format!("{:13}", cell(a, b)))));
        let header = Vec::from_iter((0..4).map(address)).join(" ");
        format!("{title} TABLE:\n{:13}{header}\n{}\n", "", String::from_iter((0..4).map(row)))
    };
    let tables = [
        ("WEIGHT", ["0", "15", "40"]),
        ("HOPS", ["0", "1", "2"]),
        ("LINK TYPE", ["SELF", "XGMI", "PCIE"]),
        ("NUMA BW", ["N/A", bandwidth, "N/A"]),
        ("ATOMICS", ["SELF", "64,32", "N/A"]),
    ];
    tables.map(|(title, cells)| table(title, cells)).concat()
}

#[test]
fn amd_smi_gives_the_links_also_where_the_driver_reports_no_bandwidth() {
    for text in [amd_smi("50000-50000"), pasted(&amd_smi("0-0"))] {
        let fabric = read(&text, "--gpu mi300x --nvlink-only").fails(0, &["GPU3 has no"]).json();
        let links = fabric["links"].as_array().unwrap();
        assert_eq!((&fabric["npus"], links.len()), (&json!(4), 6));
        assert!(links.iter().all(|link| link["bytes_per_second"] == 64e9 && link["to"] != 3));
    }
    let text = amd_smi("0-0");
    read(&text, "").fails(2, &["--gpu", "mi300x"]);
    read(&text[..text.find("SELF").unwrap() + 80], "--gpu mi300x").fails(2, &["cut short", "amd-smi topology"]);
}

#[test]
fn the_nets_of_an_xml_name_the_nics() {
    let switch = |at: u32, device: &str| {
        let gpu = format!("<pci busid='0000:{at}1:00.0' class='0x030200'><gpu dev='{at}' sm='80'/></pci>");
        let nic = format!(
            "<pci busid='0000:{at}2:00.0' class='0x020700'><nic><net name='{device}' speed='100000'/></nic></pci>"
        );
        format!("<pci busid='0000:{at}0:00.0' class='0x060400' link_speed='16 GT/s' link_width='16'>{gpu}{nic}</pci>")
    };
    let xml =
        format!("<system version='1'><cpu numaid='0'>{}{}</cpu></system>", switch(1, "mlx5_2"), switch(0, "mlx5_7"));
    let fabric = read(&xml, "--gpu a100 --nodes 2 --fabric rail").json();
    assert_eq!(fabric["hosts"][1]["nics"], json!(["mlx5_7", "mlx5_2"]));
}
