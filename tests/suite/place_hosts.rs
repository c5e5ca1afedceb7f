//! `tacos place hosts`.

use crate::{Sandbox, tacos};
use itertools::Itertools;
use serde_json::{Value, json};

const PLACE: &str = "place hosts tree.conf --server dgx-h100";

/// Twelve hosts, dealt in turn among three leaves.
fn dealt() -> Sandbox {
    let leaf = |leaf: u32| {
        format!("SwitchName=leaf{leaf} Nodes={}\n", (0..4).map(|it| format!("n{}", 3 * it + leaf)).join(","))
    };
    with_tree(&format!("{}SwitchName=spine Switches=leaf[0-2]", (0..3).map(leaf).join("")))
}

fn with_tree(tree: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tree.conf", tree);
    sandbox
}

fn place(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.run(&format!("{PLACE} {flags} --format json")).json()
}

fn hosts(report: &Value) -> String {
    report["hosts"].as_array().unwrap().iter().map(|host| host.as_str().unwrap()).join(",")
}

#[test]
fn a_ring_goes_leaf_by_leaf_and_the_times_are_those_of_predict() {
    let sandbox = dealt();
    for routing in ["adaptive", "ecmp"] {
        let job = format!("all-gather --oversubscription 4 --exclude n[2,5,8-11] --routing {routing}");
        let report = place(&sandbox, &format!("{job} --count 6"));
        assert_eq!(hosts(&report), "n0,n3,n6,n1,n4,n7");
        for (key, ranks) in [("predicted_us", "n0,n3,n6,n1,n4,n7"), ("baseline_us", "n0,n1,n3,n4,n6,n7")] {
            let flags = format!("--oversubscription 4 --routing {routing} --size 1GiB --ranks {ranks} --format json");
            let predicted = sandbox.run(&format!("predict tree.conf all-gather --server dgx-h100 {flags}")).json();
            assert_eq!(report[key], predicted["rows"][0]["time_us"], "{key}");
        }
        let gain = 100.0 * (1.0 - report["predicted_us"].as_f64().unwrap() / report["baseline_us"].as_f64().unwrap());
        assert!(gain > 30.0 && (report["gain_percent"].as_f64().unwrap() - gain).abs() < 1e-6, "{report}");
    }
}

#[test]
fn equal_times_go_to_the_fewest_switches_and_the_smallest_holes() {
    let leaves =
        "SwitchName=a Nodes=a[1-8]\nSwitchName=b Nodes=b[1-6]\nSwitchName=c Nodes=c[1-6]\nSwitchName=d Nodes=d[1-3]";
    let sandbox = with_tree(&format!("{leaves}\nSwitchName=top Switches=a,b,c,d"));
    for (count, expected) in [(3, "d1,d2,d3"), (4, "b1,b2,b3,b4"), (7, "a1,a2,a3,a4,a5,a6,a7")] {
        assert_eq!(hosts(&place(&sandbox, &format!("all-gather --count {count}"))), expected);
    }
    assert_eq!(hosts(&place(&sandbox, "all-gather --count 12")), "b1,b2,b3,b4,b5,b6,c1,c2,c3,c4,c5,c6");
}

#[test]
fn an_all_to_all_spreads_over_thin_uplinks() {
    let line = "place hosts dgx-h100 all-to-all --nodes 32 --fabric leaf-spine --leaf-nodes 4 --count 8 --format json";
    assert_eq!(tacos(&format!("{line} --oversubscription 4")).json()["leaf_switches"], 8);
    assert_eq!(tacos(line).json()["leaf_switches"], 2);
}

#[test]
fn damaged_hosts_and_slow_uplinks_are_avoided() {
    let sandbox = dealt();
    for faults in ["--slow-nic n0:1=0.5 --fail-nic n4:0", "--fail-npu n3:2 --fail-node n10"] {
        assert_eq!(hosts(&place(&sandbox, &format!("all-gather --count 4 {faults}"))), "n2,n5,n8,n11", "{faults}");
    }
    let report =
        place(&sandbox, "all-gather --count 5 --oversubscription 4 --slow-link leaf0-spine=0.2 --exclude n[8,10,11]");
    assert_eq!(hosts(&report), "n1,n4,n7,n2,n5");
}

#[test]
fn a_job_stays_on_one_side_of_a_cut() {
    let sandbox = dealt();
    let report = place(&sandbox, "all-gather --count 4 --fail-link leaf0-spine --exclude n1,n2");
    assert_eq!(hosts(&report), "n0,n3,n6,n9");
    assert!(report["baseline_us"].is_null() && report["gain_percent"].is_null());
    let refused = sandbox.run(&format!("{PLACE} --count 8 --fail-link leaf0-spine --fail-npu n1:0"));
    refused.fails(1, &["7 of the 12 hosts are free", "4 cut off: n[0,3,6,9]", "1 with a failed GPU: n1"]);
}

#[test]
fn racks_give_equal_shares_of_trays() {
    let sandbox = with_tree("BlockName=a Nodes=a[1-5]\nBlockName=b Nodes=b[1-5]\nBlockName=c Nodes=c[1-2]");
    let place =
        |count| sandbox.run(&format!("place hosts tree.conf --server gb200-tray --count {count} --format json"));
    assert_eq!(hosts(&place(2).json()), "c1,c2");
    assert_eq!(hosts(&place(6).json()), "a1,a2,a3,b1,b2,b3");
}

#[test]
fn sends_between_racks_take_trays_in_the_same_slots() {
    let sandbox = with_tree("BlockName=a Nodes=a[1-3]\nBlockName=b Nodes=b[1-3]");
    let line = "place hosts tree.conf all-to-all --server gb200-tray --count 4 --exclude b1 --format json";
    assert_eq!(hosts(&sandbox.run(line).json()), "a2,a3,b2,b3");
}

#[test]
fn a_step_keeps_its_heavier_axis_within_the_leaves() {
    let sandbox = dealt();
    for (heavy, light, expected) in [("dp", "pp", "n0,n3,n1,n4"), ("pp", "dp", "n0,n1,n3,n4")] {
        let line = |axis, size| format!("[[traffic]]\naxis = '{axis}'\nkind = 'shift'\nsize = '{size}'\n");
        sandbox
            .write("step.toml", format!("axes = 'tp=8,dp=-1,pp=2'\n{}{}", line(heavy, "1 GiB"), line(light, "1 MiB")));
        let report = place(&sandbox, "step.toml --count 4 --oversubscription 8 --exclude n[2,5-11]");
        assert_eq!((hosts(&report).as_str(), &report["axes"]), (expected, &json!("tp=8,dp=2,pp=2")));
    }
}

#[test]
fn a_model_is_placed_as_the_step_that_it_gives() {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", include_str!("../../collectives/models/llama3-70b.json"));
    let (model, place) = ("--model config.json --parallel tp=8,pp=2,dp=2", "place hosts dgx-h100 --nodes 6 --count 4");
    let step = sandbox.run(&format!("step dgx-h100 --nodes 4 {model} -o -")).ok();
    let [mut derived, read] =
        [model, "-"].map(|job| sandbox.run_with_stdin(&format!("{place} {job} --format json"), &*step).json());
    assert_eq!(derived["flags"].take(), "--micro-batch 1");
    assert_eq!(derived, read);
}

#[test]
fn a_search_that_its_budget_ends_gives_the_same_bytes_on_any_threads() {
    let line = "place hosts dgx-h100 --nodes 48 --fabric leaf-spine --oversubscription 2 --routing ecmp --count 14 --format json";
    let [one, three] =
        ["1", "3"].map(|threads| Sandbox::new().command(line).env("RAYON_NUM_THREADS", threads).output().unwrap());
    assert!(one.status.success() && one.stdout == three.stdout);
}

#[test]
fn every_layout_of_sinfo_gives_the_same_free_hosts() {
    let sandbox = dealt();
    let by_node = |line: &dyn Fn(u32, &str) -> String| {
        let states =
            ["allocated", "idle", "idle*", "drained", "idle", "idle~", "mixed", "idle", "idle+drain", "planned"];
        (0..).zip(states).map(|(host, state)| line(host, state)).join("\n")
    };
    let rows = [("alloc", "n0"), ("idle", "n[1,4,7]"), ("idle*", "n2"), ("drain", "n[3,8]"), ("mix", "n6")];
    let by_state =
        |line: &dyn Fn(&str, &str) -> String| rows.iter().map(|(state, hosts)| line(state, hosts)).join("\n");
    let plain = by_state(&|state, hosts| format!("gpu*   up  1-00:00:00   1  {state} {hosts}"));
    for listing in [
        format!(
            "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\nlogin up infinite 2 idle login[1-2]\n{plain}\nnew up infinite 0 n/a"
        ),
        format!("old down infinite 2 idle n[9-10]\n{plain}"),
        format!(
            "Mon Mar 02 09:00:00 2026\nPARTITION AVAIL TIMELIMIT NODES STATE RESERVATION NODELIST\n{plain}\n\
             gpu* up infinite 1 reserved demo n9"
        ),
        format!(
            "NODELIST NODES PARTITION STATE REASON\n{}",
            by_node(&|host, state| format!("n{host} 1 gpu {state} fan is down"))
        ),
        by_node(&|host, state| format!("n{host}|gpu|{state}|gpu:8|link down\nn{host}|short|{state}|gpu:8|none")),
        by_node(&|host, state| format!("{state} n{host}.example.org")),
        by_state(&|state, hosts| format!("{hosts},{state}")),
        by_state(&|state, hosts| format!("{state}\t{hosts}\tgpu:8\r")),
    ] {
        let report = sandbox.run_with_stdin(&format!("{PLACE} --count 3 --sinfo - --format json"), &*listing).json();
        assert!(hosts(&report) == "n1,n4,n7" && report["free_hosts"] == 3, "{listing}\n{report}");
    }
}

#[test]
fn a_job_runs_in_one_partition() {
    let sandbox = dealt();
    sandbox
        .write("default", "n[0-3]|short*|idle\nn[2-11]|long|idle")
        .write("none", "n[0-3]|short|idle\nn[4-11]|long|idle");
    assert_eq!(place(&sandbox, "--sinfo default --count 2")["partition"], "short");
    assert_eq!(hosts(&place(&sandbox, "--sinfo default --count 4 --partition long")), "n2,n5,n8,n11");
    let run = |flags: &str| sandbox.run(&format!("{PLACE} --count 5 {flags}"));
    run("--sinfo default").fails(1, &["4 of the 12 hosts are free in partition short", "--partition", "8 in another"]);
    run("--sinfo none").fails(2, &["short, long", "--partition"]);
    run("--sinfo none --partition lung").fails(2, &["\"lung\"", "short, long"]);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let sandbox = dealt();
    sandbox
        .write("other", "m1|gpu|idle\n")
        .write("cut", "n1|gpu|idle\nn2|gp")
        .write("odd", "n1|gpu|idle\nn2|gpu|asleep\n");
    sandbox.write("two", "n1|a*|idle\nn2|b*|idle").write("reasons", "REASON USER NODELIST\nidle root n[1-4]");
    sandbox.write("empty", "").write("summary", "PARTITION AVAIL NODES(A/I/O/T) NODELIST\ngpu up 0/2/0/2 n[1-2]");
    for (flags, phrases) in [
        ("--exclude m11", &["--exclude", "\"n11\""][..]),
        ("--sinfo other", &["other:1:1", "did you mean \"n1\""]),
        ("--sinfo reasons", &["shows no hosts with their states"]),
        ("--sinfo cut", &["cut:2:1", "cut short"]),
        ("--sinfo odd", &["odd:2:8", "\"asleep\" is no state"]),
        ("--sinfo two", &["two:2:4", "one cluster"]),
        ("--sinfo empty", &["empty: is empty"]),
        ("--sinfo summary", &["summary: shows no hosts with their states"]),
        ("--sinfo other -o other", &["would overwrite"]),
        ("- --sinfo -", &["standard input"]),
        ("all-redcue", &["\"all-reduce\""]),
        ("two-groups", &["names its NPUs"]),
        ("llama3-70b", &["does not divide the 16 ranks"]),
        ("llama3-70b --size 1GB", &["--size"]),
        ("--compute 1s", &["--compute is for a step"]),
        ("--batch 8", &["--batch", "--model"]),
        ("--root 1", &["all-reduce has no root"]),
        ("broadcast --root 16", &["from 0 to 15"]),
        ("--emit srun --format json", &["-o FILE"]),
    ] {
        sandbox.run(&format!("{PLACE} --count 2 {flags}")).fails(2, phrases);
    }
    tacos("place hosts torus-8x8 --count 2").fails(2, &["no hosts", "--nodes"]);
}

#[test]
fn a_hostfile_has_a_line_for_each_rank() {
    let sandbox = dealt();
    let hostfile = sandbox.run(&format!("{PLACE} --count 2 --emit hostfile")).ok();
    assert_eq!(hostfile, "n0\n".repeat(8) + &"n3\n".repeat(8));
    assert_eq!(hosts(&place(&sandbox, "--count 2 --tasks-per-host 1 -o hosts")), "n0,n3");
    assert_eq!(sandbox.read("hosts"), "n0\nn3\n");
}

#[cfg(unix)]
#[test]
fn host_names_stay_text_in_every_script() {
    use std::os::unix::fs::PermissionsExt;
    let names = ["$(>made)", "a;>made", "it's", "`>made`"];
    let sandbox = with_tree(&format!("SwitchName=leaf Nodes={},a@b", names.join(",")));
    // Stand-ins for the launchers, which print the hostfile that they get.
    for (name, file) in [("srun", "$SLURM_HOSTFILE"), ("mpirun", "$4")] {
        sandbox.write(name, format!("#!/bin/sh\nuniq \"{file}\"\n"));
        std::fs::set_permissions(sandbox.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    for kind in ["srun", "torchrun", "mpirun"] {
        let report = place(&sandbox, &format!("--count 4 --exclude a@b --emit {kind} -o launch.sh"));
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "PATH=$PWD:$PATH SLURM_JOB_ID=1 sh launch.sh train"]).current_dir(sandbox.path(""));
        assert_eq!(crate::Run::from(shell.output().unwrap()).ok().lines().join(","), hosts(&report));
        assert!(!sandbox.path("made").exists());
    }
    sandbox.run(&format!("{PLACE} --count 5 --emit srun -o new.sh")).fails(2, &["cannot carry the name \"a@b\""]);
    assert!(!sandbox.path("new.sh").exists());
}

#[test]
fn the_table_starts_with_the_verdict_and_fits_its_width() {
    let name = |host: u32| format!("a-host-with-a-long-name-{host}-x");
    let sandbox = with_tree(&format!("SwitchName=leaf Nodes={}", (0..60).map(name).join(",")));
    let table = sandbox.run(&format!("{PLACE} --count 30 --exclude {}", (0..20).map(name).join(","))).ok();
    assert!(table.starts_with("Predicted time") && table.contains("and 12 more"), "{table}");
    assert!(table.lines().all(|line| line.chars().count() <= 120), "{table}");
}
