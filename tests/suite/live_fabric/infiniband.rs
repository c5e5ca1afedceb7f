//! The listings of ibnetdiscover and iblinkinfo. `ibsim.rs` reads those of the real programs.

use super::{host_names, pasted, read, speeds};
use crate::Sandbox;
use crate::common::import::Fabric;
use serde_json::{Value, json};

const H100: &str = "--server dgx-h100";

fn since(earlier: &Fabric, present: &Fabric, line: &str) -> crate::Run {
    let sandbox = Sandbox::new();
    sandbox.write("old", earlier.iblinkinfo()).write("new", present.ibnetdiscover());
    sandbox.run(&format!("{line} --earlier old --format json"))
}

/// The switch that each NPU of a host sends to, beside its NVSwitch.
fn leaves(fabric: &Value, host: usize) -> Vec<String> {
    let leaf = |npu: &Value| {
        let links = fabric["links"].as_array().unwrap().iter().filter(|link| link["from"] == *npu);
        let switches = links.filter_map(|link| link["to"].as_u64()?.checked_sub(fabric["npus"].as_u64()?));
        let names = switches.map(|switch| fabric["switches"][switch as usize].as_str().unwrap());
        Vec::from_iter(names.filter(|name| !name.ends_with("nvswitch"))).join("+")
    };
    fabric["hosts"][host]["npus"].as_array().unwrap().iter().map(leaf).collect()
}

#[test]
fn both_tools_give_the_cables_under_the_servers_without_a_note() {
    let listing = Fabric::rails(12, 8, 6).rate("", "4xHDR").clone();
    let run = read(&listing.ibnetdiscover(), H100);
    assert_eq!(run.stderr, "");
    let fabric = run.json();
    assert_eq!(host_names(&fabric), Vec::from_iter((1..=12).map(|host| format!("n{host}"))));
    assert_eq!(leaves(&fabric, 6), Vec::from_iter((0..8).map(|rail| format!("r1-{rail}"))));
    assert_eq!([speeds(&fabric, "n7", "r1-3"), speeds(&fabric, "s1", "r0-7")], [[25.0]; 2]);
    assert_eq!((&fabric["hosts"][0]["nics"][7], &fabric["switches"][1]), (&json!("mlx5_7"), &json!("n2.nvswitch")));
    for text in [listing.iblinkinfo(), pasted(&listing.iblinkinfo()), pasted(&listing.ibnetdiscover())] {
        assert_eq!(read(&text, H100).json(), fabric);
    }
}

#[test]
fn a_device_names_its_own_cable_whatever_the_order_of_the_leaves() {
    let mut listing = Fabric(Vec::new());
    for host in 1..=2 {
        listing
            .add(&format!("n{host} mlx5_2:1"), &format!("z:{host}"))
            .add(&format!("n{host} mlx5_10:1"), &format!("a:{host}"));
    }
    for server in ["", H100] {
        let fabric = read(&listing.ibnetdiscover(), &format!("{server} --fail-nic n1:mlx5_2")).json();
        assert_eq!([speeds(&fabric, "n1", "z").len(), speeds(&fabric, "n1", "a").len()], [0, 1], "{server}");
    }
}

#[test]
fn slow_cables_are_named_and_priced_and_survive_conversion() {
    let sandbox = Sandbox::new();
    let mut listing = Fabric::rails(4, 8, 2);
    sandbox.write("in", listing.rate("n3 mlx5_5", "4xHDR").rate("r0-1:42", "1xNDR").ibnetdiscover());
    let notes = [
        "NIC mlx5_5 of n3, on r1-5 port 1, runs at 4xHDR and not at 4xNDR",
        "from r0-1 port 42 to s1 port 2 runs at 1xNDR and not at 4xNDR",
    ];
    let fabric = sandbox.run(&format!("topo in {H100} --format json")).fails(0, &notes).json();
    assert_eq!([speeds(&fabric, "n3", "r1-5"), speeds(&fabric, "s1", "r0-1")], [[25.0], [12.5]]);

    sandbox.write("whole", Fabric::rails(4, 8, 2).ibnetdiscover()).run(&format!("topo in {H100} -o in.toml")).ok();
    let predict =
        |fabric: &str| sandbox.run(&format!("predict {fabric} --size 8GiB --format json")).json()["rows"][0].clone();
    let (damaged, whole) = (predict(&format!("in {H100}")), predict(&format!("whole {H100}")));
    assert_eq!(damaged["healthy_time_us"], whole["time_us"]);
    assert!(damaged["time_us"].as_f64().unwrap() > 1.5 * whole["time_us"].as_f64().unwrap());
    assert_eq!(predict("in.toml"), damaged);
}

#[test]
fn an_older_switch_and_split_host_cables_are_no_faults() {
    let mut listing = Fabric::rails(8, 1, 2);
    assert_eq!(read(&listing.rate("r3-0", "4xHDR").ibnetdiscover(), "--server dgx-h100 --nics 1").stderr, "");
    assert_eq!(read(&Fabric::rails(4, 8, 2).rate("n", "2xNDR").ibnetdiscover(), H100).stderr, "");
}

#[test]
fn a_missing_nic_is_down_and_the_rails_stay() {
    let expected = ["r1-0", "r1-1", "", "r1-3", "r1-4", "r1-5", "r1-6", "r1-7"];
    let mut listing = Fabric::rails(4, 8, 2);
    let text = listing.remove("n4 mlx5_2").ibnetdiscover();
    assert_eq!(leaves(&read(&text, H100).fails(0, &["NIC mlx5_2 of n4 is down"]).json(), 3), expected);

    // The card has fallen off the bus, so the later ones take its number.
    let renamed =
        (3..8).fold(text, |text, nic| text.replace(&format!("n4 mlx5_{nic}"), &format!("n4 mlx5_{}", nic - 1)));
    assert_eq!(leaves(&read(&renamed, H100).json(), 3), expected);

    // It works, and only lacks its description.
    listing.add("MT4129 ConnectX7   Mellanox Technologies:1", "r1-2:2");
    let run = read(&listing.ibnetdiscover(), H100);
    assert_eq!(run.stderr, "");
    assert_eq!(run.json(), read(&Fabric::rails(4, 8, 2).ibnetdiscover(), H100).json());
}

#[test]
fn what_does_not_compute_is_left_out() {
    let mut listing = Fabric::rails(2, 8, 2);
    listing.add("ufm mlx5_0:1", "r0-0:9").add("Mellanox Technologies Aggregation Node:1", "r0-0:65");
    listing.add("localhost HCA-1:1", "r0-1:9").add("MT4129 ConnectX7   Mellanox Technologies:1", "r0-2:9");
    for machine in 0..2 {
        listing.add(&format!("ubuntu mlx5_0#{machine}:1"), &format!("r0-3:1{machine}"));
        listing.add(&format!("ubuntu mlx5_1#{machine}:1"), &format!("r0-4:1{machine}"));
    }
    for text in [listing.ibnetdiscover(), listing.iblinkinfo()] {
        let fabric =
            read(&text, H100).fails(0, &["1 host with too few NICs", ": ufm", "6 NICs with no host's name"]).json();
        assert_eq!(host_names(&fabric), ["n1", "n2"]);
    }
    assert_eq!(host_names(&read(&listing.ibnetdiscover(), "--nodelist ufm").json()), ["ufm"]);
    read(&listing.remove("n").remove("ufm").ibnetdiscover(), "").fails(2, &["--node-name-map"]);
}

#[test]
fn storage_nics_are_left_out_and_split_ports_are_not() {
    let mut listing = Fabric::rails(2, 6, 2);
    listing.rate("r0-1", "4xHDR").add("store1 mlx5_0:1", "r0-4:9");
    let fabric = read(&listing.ibnetdiscover(), "--server gb200-tray").fails(0, &["management: mlx5_1, mlx5_4"]).json();
    assert_eq!(leaves(&fabric, 0), ["r0-0", "r0-2", "r0-3", "r0-5"]);
    assert_eq!(read(&listing.ibnetdiscover(), "--server gb200-tray --nics 6").json()["hosts"][0]["nics"][1], "mlx5_1");
    read(&listing.ibnetdiscover(), "--nics 7").fails(2, &["--nics", "6 NICs"]);
    let fabric = read(&Fabric::rails(2, 8, 2).ibnetdiscover(), "--server gb200-tray").json();
    assert_eq!(leaves(&fabric, 1), ["r0-0+r0-1", "r0-2+r0-3", "r0-4+r0-5", "r0-6+r0-7"]);
}

#[test]
fn an_imported_server_chooses_its_nics_by_device() {
    let matrix = "\tGPU0\tGPU1\tNIC0\tNIC1\tNIC2\tCPU Affinity\nGPU0\tX\tNV12\tSYS\tSYS\tPIX\t0\nGPU1\tNV12\tX\tPIX\tSYS\tSYS\t1\n\
                  NIC0\tSYS\tPIX\tX\tSYS\tSYS\nNIC1\tSYS\tSYS\tSYS\tX\tSYS\nNIC2\tPIX\tSYS\tSYS\tSYS\tX\n\n\
                  NIC Legend:\n\n  NIC0: mlx5_0\n  NIC1: mlx5_1\n  NIC2: mlx5_2\n";
    let sandbox = Sandbox::new();
    sandbox.write("smi", matrix).write("in", Fabric::rails(2, 3, 2).ibnetdiscover());
    let fabric = sandbox.run("topo in --server smi --gpu a100 --format json").json();
    assert_eq!(
        (leaves(&fabric, 1), &fabric["hosts"][1]["nics"]),
        (vec!["r0-2".into(), "r0-0".into()], &json!(["mlx5_2", "mlx5_0"]))
    );
    assert_eq!(speeds(&fabric, "n1", "r0-0"), [31.5], "PCIe 4 holds the NIC back");
    let fabric =
        sandbox.run("topo smi --gpu a100 --nodes 2 --nic 200Gbps --fail-nic node1:mlx5_0 --format json").json();
    assert_eq!(leaves(&fabric, 1), ["net0", ""]);
}

#[test]
fn switches_get_short_distinct_names_and_planes_make_one_cable() {
    let mut listing = Fabric(Vec::new());
    for (host, plane) in (1..=3).flat_map(|host| (1..=4).map(move |plane| (host, plane))) {
        listing.add(&format!("n{host} mlx5_0:{plane}"), &format!("MF0;tor:Q3400_RA/U{plane}:{host}"));
    }
    let text = listing.rate("", "1xXDR").remove("n3 mlx5_0:1").ibnetdiscover();
    let fabric = read(&text, "").fails(0, &["of n3, on tor port 3, runs at 3xXDR and not at 4xXDR"]).json();
    assert_eq!((speeds(&fabric, "n1", "tor"), &fabric["switches"]), (vec![100.0], &json!(["tor"])));

    let mut listing = Fabric(Vec::new());
    listing.add("n1 HCA-1:1", "MF0;big:CS8500/L01/U1:1").add("MF0;big:CS8500/L01/U1:21", "MF0;big:CS8500/S01/U1:1");
    for at in 1..=2 {
        listing.add(&format!("Quantum Mellanox Technologies#{at}:1"), &format!("MF0;big:CS8500/L01/U1:1{at}"));
    }
    let names = read(&listing.iblinkinfo(), "").json()["switches"].clone();
    assert_eq!([&names[0], &names[1]], ["big.L01.U1", "big.S01.U1"]);
    assert!(names[2].as_str().unwrap().starts_with("switch-") && names[2] != names[3]);
}

#[test]
fn a_nodelist_orders_the_hosts_and_keeps_the_switches_between_them() {
    let mut listing = Fabric::rails(6, 1, 2);
    let text = listing.rate("n3", "1xNDR").ibnetdiscover();
    let run = read(&text, "--server dgx-h100 --nics 1 --nodelist n6,n1");
    assert_eq!(run.stderr, "");
    let fabric = run.json();
    assert_eq!(fabric["switches"], json!(["n6.nvswitch", "n1.nvswitch", "r0-0", "r2-0", "s0", "s1"]));
    read(&text, "--nodelist n3").fails(0, &["of n3", "1xNDR"]);
    read(&text, "--nodelist n7").fails(2, &["unknown host \"n7\"", "n[1-6]"]);

    // Only a third leaf still joins the two.
    let cut = listing.clone().remove("r0-0:41").remove("r2-0:42").clone();
    assert_eq!(since(&listing, &cut, "topo new --nodelist n6,n1").json()["switches"].as_array().unwrap().len(), 5);
}

#[test]
fn what_has_gone_since_an_earlier_listing_is_down() {
    let earlier = Fabric::rails(6, 2, 2);
    let present = earlier.clone().remove("n2 ").remove("r2-1").remove("r1-0:41").clone();
    let notes = ["switch r2-1 is down", "host n2 is down", "from r1-0 port 41 to s0 port 3 is down"];
    let run = since(&earlier, &present, "topo new").fails(0, &notes);
    assert_eq!(run.stderr.lines().count(), 4, "{}", run.stderr);
    assert_eq!(run.json()["failed_npus"], json!([1]));
    let repairs = since(&earlier, &present, "compare new all-reduce --server dgx-h100 --size 1GiB --each-repair").ok();
    assert!(["switch r2-1", "host n2", "r1-0-s0"].iter().all(|part| repairs.contains(part)), "{repairs}");
    read(&present.ibnetdiscover(), "").fails(0, &["r1-0 has 1 of the 2 uplinks", "--earlier"]);

    // With all of its peers slow too, only the earlier listing tells.
    since(&earlier, earlier.clone().rate("s", "2xNDR"), "topo new").fails(0, &["runs at 2xNDR", "and 2 more"]);
    let mut moved = earlier.clone();
    moved.remove("r0-0:41").add("r0-0:50", "s0:50").remove("n1 mlx5_1").add("n1 mlx5_1#new:1", "r0-1:7");
    assert_eq!(since(&earlier, &moved, "topo new --server dgx-h100 --nics 2").stderr, "");
    since(Fabric(Vec::new()).add("m1 mlx5_0:1", "other:1"), &earlier, "topo new")
        .fails(2, &["--earlier", "shares no switch"]);
    since(&earlier, &earlier, "topo dgx-h100").fails(2, &["--earlier is for"]);
}

#[test]
fn a_port_that_is_up_but_not_active_is_down_unless_none_is_active() {
    let text = Fabric::rails(2, 2, 2).iblinkinfo();
    read(&text.replacen("Active", "Initialize", 1), "").fails(0, &["NIC mlx5_0 of n1 is down"]);
    assert_eq!(read(&text.replace("Active", "Initialize"), "").json(), read(&text, "").json());
}

#[test]
fn a_listing_that_is_cut_short_or_contradicted_is_refused() {
    let listing = Fabric::rails(2, 1, 2);
    for (text, last) in [(listing.ibnetdiscover(), "NDR"), (listing.iblinkinfo(), "\" ( )\n   1 99")] {
        for end in (90..text.rfind(last).unwrap()).step_by(37) {
            read(&text[..end], "").fails(2, &["in:", "save the whole output"]);
        }
        read(&text.repeat(2), "").fails(2, &["listed twice"]);
        read(&text, "--nic 200Gbps").fails(2, &["--nic", "the listing gives"]);
    }
    read(&listing.ibnetdiscover().replace("NDR", "???"), "").fails(2, &["in:7", "known width and speed"]);
}
