//! Switches that reduce, from the topology file to the runtime.

use crate::common::repo_path;
use crate::{Sandbox, tacos};
use serde_json::{Value, json};

fn time(line: &str) -> f64 {
    tacos(&format!("synth {line} --effort quick --format json")).json()["time_us"].as_f64().unwrap()
}

#[test]
fn a_small_all_reduce_goes_up_once_and_down_once() {
    // Twice 0.35 us, and 1,000 bytes at 450 GB/s, rounded up to a picosecond.
    assert_eq!(time("dgx-h100 all-reduce --size 1000"), 0.704446);
    assert!(time("dgx-h100 all-reduce --size 1000 --reducing-switches none") > 1.4);
}

#[test]
fn each_link_carries_a_large_all_reduce_once() {
    let summary = tacos("synth dgx-h100 all-reduce --size 900MB --effort quick --format json").json();
    // 2,000 us on the wire, and 0.35 us for each rank that sends to it directly.
    assert_eq!(summary["lower_bound_us"].as_f64().map(|it| (100.0 * it).round()), Some(200_245.0));
    assert!(summary["time_us"].as_f64().unwrap() < 2060.0, "{summary}");
    // Through a network that reduces too, each NIC carries its eighth once, or its seventh beside a dead one.
    let cluster =
        "dgx-h100 all-reduce --size 8GB --nodes 4 --fabric switch --reducing-switches all --algorithm in-switch";
    for (faults, bound) in [("", 20_000.0), ("--fail-nic 3", 22_857.0)] {
        assert!((bound..1.06 * bound).contains(&time(&format!("{cluster} {faults}"))), "{faults}");
    }
}

#[test]
fn only_schedules_with_reducing_switches_are_version_2() {
    let sandbox = Sandbox::new();
    for (flags, version, names) in [("", 2, json!(["nvswitch"])), ("--reducing-switches none", 1, Value::Null)] {
        sandbox.run(&format!("synth dgx-h100 all-reduce --size 64KiB --effort quick {flags} -o s.json")).ok();
        let file: Value = serde_json::from_str(&sandbox.read("s.json")).unwrap();
        assert_eq!((&file["version"], &file["topology"]["reducing_switches"]), (&json!(version), &names));
    }
    let text = std::fs::read_to_string(repo_path("tests/fixtures/v2/all-reduce.json")).unwrap();
    assert_eq!(sandbox.write("s.json", &text).run("sim s.json --format json").json()["time_us"], 4.0);
    let broken = |from, to| sandbox.write("bad.json", text.replacen(from, to, 1)).run("verify bad.json");
    broken("\"version\": 2", "\"version\": 1").fails(2, &["bad.json:", "version 1", "reducing switches"]);
    broken("\"reducing_switches\": [\"hub\"]", "\"reducing_switches\": [\"nub\"]").fails(2, &["no switch \"nub\""]);
    broken("\"reducing_switches\": [\"hub\"]", "\"reducing_switches\": []").fails(1, &["hub"]);
}

#[test]
fn a_rank_stands_in_for_the_switch_and_exports_say_what_they_lack() {
    let sandbox = Sandbox::new();
    let table = sandbox.run("synth dgx-h100 all-reduce --size 64KiB --effort quick -o s.json").ok();
    assert!(table.contains("(1 reducing)") && table.contains("nvswitch  reduce"), "{table}");
    let run = sandbox.run("run s.json --format json").json();
    assert_eq!((&run["correct"], &run["ranks"]), (&json!(true), &json!(9)));
    for format in ["msccl", "rccl", "chakra"] {
        sandbox.run(&format!("export s.json --to {format} -o out")).fails(2, &["switch \"nvswitch\" reduces"]);
    }
    sandbox.run("export s.json --to html -o s.html").ok();
    assert!(sandbox.read("s.html").contains("nvswitch (reduces)"));
    sandbox.run("sim s.json --topology dgx-h100 --reducing-switches none").fails(2, &["only forwards"]);
    sandbox.run("synth dgx-h100 all-reduce --size 64KiB --effort quick --for msccl -o x.json").ok();
    sandbox.run("export x.json --to msccl -o x.xml").ok();
}

#[test]
fn switches_are_named_singly_or_by_family() {
    let names = |flag: &str| {
        let line = format!("topo dgx-h100 --nodes 2 --reducing-switches {flag} --format json");
        tacos(&line).json()["reducing_switches"].clone()
    };
    assert_eq!(names("nvswitch,leaf1-2"), json!(["node0.nvswitch", "node1.nvswitch", "leaf1", "leaf2"]));
    assert_eq!(names("node1.nvswitch"), json!(["node1.nvswitch"]));
    tacos("topo dgx-h100 --reducing-switches nvswich").fails(2, &["--reducing-switches", "did you mean \"nvswitch\""]);
    tacos("topo ring-8 --reducing-switches all").fails(2, &["no switches"]);
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "kind = 'switch'\nshape = [4]\ngpu = 'h100'\nlatency = 0\nreducing_switches = ['nv']");
    sandbox.run("topo t.toml").fails(2, &["t.toml:5", "unknown switch \"nv\""]);
    tacos("synth a100-1x8 all-reduce --algorithm nvls").fails(2, &["no two ranks share a reducing switch"]);
}
