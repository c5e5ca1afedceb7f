//! The model of NCCL: `predict`, its fit by `calibrate`, and its line in `compare`.

use crate::{Sandbox, tacos};
use serde_json::Value;
use std::collections::BTreeSet;

const SERVER: &str = "kind = 'switch'\nnpus = 8\nbandwidth = '300 GB/s'\nlatency = '0.35 us'\n[cluster]\nnodes = 2\n";

fn row(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.run(&format!("predict {line} --format json")).json()["rows"][0].clone()
}

fn busbw(line: &str) -> f64 {
    row(&Sandbox::new(), &format!("{line} --size 16GiB"))["busbw_gb_per_s"].as_f64().unwrap()
}

#[test]
fn a_ring_is_held_to_its_nic_and_a_tree_wins_on_two_slow_nodes() {
    let sandbox = Sandbox::new();
    sandbox
        .write("one.toml", format!("{SERVER}nics = 1\nnic = '200 Gbps'"))
        .write("slow.toml", format!("{SERVER}nic = '50 Gbps'"));
    let ring = row(&sandbox, "one.toml all-reduce --size 8GiB --algorithm Ring");
    assert!((24.9..=25.0).contains(&ring["busbw_gb_per_s"].as_f64().unwrap()), "{ring}");
    assert_eq!(ring["limit"], "NIC 0 of node0 at 25 GB/s, and others alike");
    assert_eq!(row(&sandbox, "slow.toml all-reduce --size 1GiB")["algorithm"], "tree");
    sandbox.run("predict slow.toml").fails(0, &["plain model"]);
}

#[test]
fn a_dgx_1_fits_six_rings_and_four_without_a_link() {
    for (faults, rings) in [("", 6), ("--fail-link 0-1", 4)] {
        assert_eq!(tacos(&format!("predict dgx1 all-reduce {faults} --format json")).json()["rings"], rings);
        assert!((busbw(&format!("dgx1 all-reduce {faults}")) - 25.0 * f64::from(rings)).abs() < 0.1);
    }
}

#[test]
fn bandwidths_follow_the_fabric() {
    let near = |line: &str, other: &str, ratio: f64| {
        assert!((busbw(line) / busbw(other) / ratio - 1.0).abs() < 0.03, "{line}")
    };
    let slow = "dgx-h100 all-gather --nodes 4 --nic 100Gbps";
    near(&format!("{slow} --fail-nic 3"), slow, 7.0 / 8.0);
    near(&format!("{slow} --ranks 0,8,16,24"), slow, 1.0 / 8.0);
    // Half of all bytes leave a leaf, and three quarters a server.
    let leaves = "dgx-h100 all-to-all --nodes 4 --fabric leaf-spine --leaf-nodes 2";
    near(&format!("{leaves} --oversubscription 6"), leaves, 0.25 * 1.05);
    assert!(busbw("dgx-h100 all-reduce") > 1.2 * busbw("dgx-h100 all-reduce --algorithm ^nvls"));
}

#[test]
fn what_cannot_run_says_why() {
    for (line, reason) in [
        ("dgx-a100 all-reduce --algorithm nvls", "no reducing switch"),
        ("dgx-h100 all-gather --algorithm tree", "only all-reduce"),
        ("dgx-h100 all-to-all --algorithm ring", "sends and receives"),
        ("dgx-a100 all-reduce --algorithm nvls --reducing-switches all", "from Hopper on"),
        ("dgx-h100 all-gather --nodes 2 --algorithm pat", "one rank in each node"),
        ("dgx-h100 all-reduce --nodes 2 --algorithm CollnetChain", "needs SHARP"),
        ("dgx-h100 all-reduce --nodes 64 --algorithm collnet --reducing-switches leaf", "needs SHARP"),
        ("aws-p5 all-reduce --nodes 2 --algorithm collnet --reducing-switches all", "only InfiniBand"),
        ("dgx-h100 custom-shift", "one source and one destination"),
        ("dgx-h100 send-recv --ranks 3", "two ranks or more"),
        ("dgx-h100 --interconnect myrinet", "infiniband, roce, efa"),
        ("ring-8 --ranks 0,4", "NPUs 0 and 4 do not reach each other"),
        ("h800 --nodes 2 --ranks 0,9", "NPUs 0 and 9 do not reach each other"),
        ("h800 send-recv --nodes 2 --ranks 0,9", "NPUs 0 and 9 do not reach each other"),
        ("dgx-h100 all-to-all --nodes 2 --fail-nic 8-15", "do not reach each other"),
        ("dgx-h100 --nodes 4 --fabric leaf-spine --spines 1 --fail-switch spine0", "do not reach each other"),
    ] {
        tacos(&format!("predict {line}")).fails(2, &[reason]);
    }
}

/// An all-gather that takes `slowdown` times the prediction for so many DGX H100.
fn log(nodes: u32, gpu: &str, slowdown: f64) -> String {
    let flags = if nodes > 1 { format!("--nodes {nodes}") } else { String::new() };
    let rows = tacos(&format!("predict dgx-h100 all-gather {flags} --sizes 64KiB..4GiB --format json")).json();
    let rank = |rank| format!("# Rank {rank} Group 0 Pid 1 on host{} device {} [0x07] {gpu}\n", rank / 8, rank % 8);
    let line = |row: &Value| {
        let [time, algbw, busbw] =
            ["time_us", "algbw_gb_per_s", "busbw_gb_per_s"].map(|key| row[key].as_f64().unwrap());
        format!(
            "{} 1 float none -1 {:.2} {:.3} {:.3} 0\n",
            row["size_bytes"],
            time * slowdown,
            algbw / slowdown,
            busbw / slowdown
        )
    };
    let (ranks, rows): (String, String) =
        ((0..8 * nodes).map(rank).collect(), rows["rows"].as_array().unwrap().iter().map(line).collect());
    format!(
        "# Collective test starting: all_gather_perf\n{ranks}# size count type redop root time algbw busbw #wrong\n{rows}"
    )
}

#[test]
fn a_fit_to_small_clusters_carries_over_to_a_larger_one() {
    let sandbox = Sandbox::new();
    for nodes in [1, 2, 6] {
        sandbox.write(&format!("{nodes}.log"), log(nodes, "NVIDIA H100 80GB HBM3", 1.4));
    }
    let fit = sandbox.run("calibrate dgx-h100 1.log 2.log --fit-slow -o fitted.toml");
    assert!(!fit.stderr.contains("changes nothing"), "{}", fit.stderr);
    fit.ok();
    assert!(sandbox.read("fitted.toml").lines().count() < 50);
    let report = sandbox.run("calibrate fitted.toml --nodes 6 6.log --no-fit --format json").json();
    assert!(report["tables"][0]["worst_large_error"].as_f64().unwrap() < 0.1, "{report}");
    sandbox.write("other.log", log(1, "NVIDIA A100-SXM4-80GB", 1.0));
    sandbox.run("calibrate dgx-h100 1.log other.log").fails(2, &["other.log", "different machines"]);
}

#[test]
fn the_gate_needs_no_threshold() {
    let gate =
        |slowdown| Sandbox::new().write("log", log(1, "H100", slowdown)).run("calibrate dgx-h100 log --no-fit --gate");
    assert!(gate(1.1).ok().contains("Every size is normal"));
    assert!(
        gate(1.3)
            .fails(1, &["healthy machine"])
            .stdout
            .contains("Slower than healthy machines of this kind at 256 MiB")
    );
}

#[test]
fn compare_gives_the_schedule_the_costs_of_the_library() {
    let report = tacos("compare dgx-h100 all-reduce --size 1GiB --effort quick --format json").json();
    let time = |name: &str| {
        report["rows"].as_array().unwrap().iter().find(|row| row["algorithm"] == name).unwrap()["time_us"]
            .as_f64()
            .unwrap()
    };
    let derated = report["library"][0]["synthesized_at_library_costs_us"].as_f64().unwrap();
    assert_eq!(time("synthesized-at-library-costs"), derated);
    assert!(time("in-switch") < 0.6 * time("ring") && derated > 1.3 * time("synthesized"));
    assert!(
        (report["library"][0]["speedup_at_library_costs"].as_f64().unwrap() - time("predicted-nccl") / derated).abs()
            < 1e-9
    );
}

/// Where the library already runs the best algorithm, a fair comparison finds no gain.
#[test]
fn compare_claims_no_gain_from_costs_that_only_the_library_pays() {
    for job in ["dgx-a100 all-reduce", "dgx-h100 all-gather", "dgx-b200 all-to-all", "rtx-pro-6000 all-reduce"] {
        let report = tacos(&format!("compare {job} --size 8GiB --effort quick --format json")).json();
        let speedup = report["library"][0]["speedup_at_library_costs"].as_f64().unwrap();
        assert!((0.99..1.01).contains(&speedup), "{job}: {speedup}");
    }
}

#[test]
fn a_collective_file_gives_the_size_unless_a_flag_does() {
    let sandbox = Sandbox::new();
    sandbox
        .write("sized.toml", "kind = 'all-reduce'\nsize = '3 MiB'\nchunks = 2")
        .write("open.toml", "kind = 'reduce'");
    let sizes = |line: &str| {
        let run = sandbox.run(&format!("{line} --format json"));
        assert!(!run.stderr.contains("gives no size"), "{line}");
        let rows = run.json()["rows"].as_array().unwrap().clone();
        Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row["size_bytes"].as_u64().unwrap())))
    };
    for command in ["predict dgx-h100", "compare ring-8 --effort quick"] {
        assert_eq!(sizes(&format!("{command} sized.toml")), [3 << 20]);
        assert_eq!(sizes(&format!("{command} sized.toml --size 2KiB")), [2048]);
        assert_eq!(sizes(&format!("{command} sized.toml --sizes 1KiB,2KiB")), [1024, 2048]);
    }
    assert_eq!(sizes("predict dgx-h100 open.toml").len(), 24);
    sandbox
        .run("predict dgx-h100 sized.toml --factor 4")
        .fails(0, &["`chunks` changes nothing", "--factor changes nothing"]);
}

#[test]
fn a_prediction_names_the_vendors_library_or_none() {
    let sandbox = Sandbox::new();
    sandbox.write("step.toml", "axes = 'dp=-1'\n[[traffic]]\naxis = 'dp'\nkind = 'all-gather'\nsize = '1 MiB'");
    for (machine, library) in [
        ("dgx-a100", Some("NCCL")),
        ("mi300x", Some("RCCL")),
        ("gaudi3", Some("HCCL")),
        ("ascend-910b", Some("HCCL")),
        ("trainium2", Some("Neuron")),
        ("ring-8", None),
    ] {
        let name = library.map(|name| format!("{name} ")).unwrap_or_default();
        let report = sandbox.run(&format!("predict {machine} --size 1MiB")).ok();
        assert!(report.contains(&format!("\nCollective           {name}all-gather")), "{report}");
        let step = sandbox.run(&format!("step {machine} step.toml --effort quick --format json")).json();
        assert_eq!(step["library"].as_str(), library);
    }
}
