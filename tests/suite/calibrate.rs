//! `tacos calibrate` and its log reader, on logs made from known machines.

use crate::Sandbox;
use crate::common::calibrate::{MIB, SIZES, measured, measured_on};
use serde_json::Value;
use tacos::Kind;

fn with_log(text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.log", text);
    sandbox
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, share: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() <= share, "{value} is not near {expected}");
}

#[test]
fn the_fit_recovers_a_machine_of_any_gpu_and_predict_agrees() {
    let unknown = "kind = 'switch'\nnpus = 8\nbandwidth = '300 GB/s'\nlatency = '0.35 us'";
    for (topology, fixed, busbw) in [("a100-1x8", 40.0, 220.0), ("t.toml", 40.0, 220.0), ("t.toml", 900.0, 30.0)] {
        let sandbox = with_log(&measured(Kind::AllGather, 8, fixed, busbw));
        let line = format!("calibrate {topology} a.log -o fit.toml --format json");
        for row in sandbox.write("t.toml", unknown).run(&line).json()["rows"].as_array().unwrap() {
            assert_near(&row["predicted_us"], row["measured_us"].as_f64().unwrap(), 0.02);
            let predict = sandbox.run(&format!("predict fit.toml --size {}B --format json", row["size_bytes"])).json();
            assert_eq!((&predict["model"], &predict["rows"][0]["time_us"]), (&"fitted".into(), &row["predicted_us"]));
        }
        sandbox.write("b.log", measured(Kind::ReduceScatter, 8, fixed, busbw / 2.0));
        let held = sandbox.run("calibrate fit.toml b.log --no-fit --format json").json();
        assert_near(&held["rows"][2]["error"], -0.5, 0.02);
    }
}

#[test]
fn the_fit_goes_by_the_busiest_link_and_leaves_the_links_alone() {
    let sandbox = with_log(&measured(Kind::AllGather, 2, 20.0, 8.0));
    let links = "{ from = 0, to = 's', bandwidth = '900 GB/s' }, { from = 1, to = 's', bandwidth = '10 GB/s' }";
    sandbox.write("t.toml", format!("npus = 2\nswitches = ['s']\nlatency = '1 us'\nlink = [{links}]"));
    let report = sandbox.run("calibrate t.toml a.log -o fit.toml --format json").json();
    assert!(report["tables"][0]["worst_large_error"].as_f64().unwrap() < 0.01, "{report}");
    let links = |file: &str| sandbox.run(&format!("topo {file} --format csv")).ok();
    assert_eq!(links("fit.toml"), links("t.toml"));
    // Nothing in an all-gather on one node tells the costs of a network.
    assert!(!sandbox.read("fit.toml").contains("network"));
}

#[test]
fn one_seed_gives_one_fit_at_any_thread_count() {
    let sandbox = with_log(&measured(Kind::AllReduce, 8, 60.0, 90.0));
    let fit = |threads| sandbox.run(&format!("calibrate dgx1 a.log -o - --seed 3 --threads {threads}")).ok();
    assert_eq!(fit(1), fit(4));
}

#[test]
fn in_switch_reduction_is_explained_and_not_fitted() {
    let gather = measured(Kind::AllGather, 8, 30.0, 360.0);
    let fitted = |text: &str| with_log(text).run("calibrate h100-1x8 --reducing-switches none a.log -o -").ok();
    let reduce = measured(Kind::AllReduce, 8, 0.0, 481.0);
    assert_eq!(fitted(&(reduce.clone() + &gather)), fitted(&gather));
    let report = with_log(&reduce).run("calibrate h100-1x8 --reducing-switches none a.log --effort quick").ok();
    for phrase in ["481 GB/s", "bound of 450", "in-switch reduction", "nothing was fitted"] {
        assert!(report.contains(phrase), "{report}");
    }
    let report = with_log(&gather).run("calibrate a100-1x8 a.log --effort quick").ok();
    assert!(report.contains("faster links") && !report.contains("in-switch"), "{report}");
}

#[test]
fn a_slow_machine_fails_the_threshold() {
    let sandbox = with_log(&measured(Kind::AllGather, 8, 30.0, 195.0));
    let run = |least| sandbox.run(&format!("calibrate a100-1x8 a.log --format csv --min-efficiency {least}"));
    assert_eq!(run("60%").ok().lines().count(), 1 + SIZES.len());
    run("0.7").fails(1, &["all-gather in a.log measures 0.649"]);
}

#[test]
fn logs_that_do_not_fit_the_request_are_refused() {
    let whole = measured(Kind::AllReduce, 8, 30.0, 200.0);
    let unnamed = whole.split_once('\n').unwrap().1;
    for (text, flags, cause) in [
        (whole.split("67108864").next().unwrap(), "", "no data rows"),
        (&measured(Kind::AllReduce, 9, 30.0, 200.0), "", "9 ranks, but the topology has 8"),
        (&whole, "--ranks 0-3", "8 ranks, but --ranks lists 4"),
        (&whole, "--ranks 1-8", "--ranks: NPU 8 does not exist"),
        (&measured_on(Kind::AllReduce, &[("a", 0), ("a", 0)], &SIZES, 30.0, 200.0), "", "share a device number"),
        (&measured_on(Kind::AllReduce, &[("a", 0), ("b", 1)], &SIZES, 30.0, 200.0), "", "no 2 servers"),
        (&whole, "--min-efficiency 70", "from 0 to 2"),
        (unnamed, "", "--collective"),
        (unnamed, "--collective all-gather", "ratio is 0.875"),
        (&whole, "--collective all-gather", "not among them"),
        (&whole.replace("67108864", "6710886"), "", "but algbw is"),
        (&whole.replace("all_reduce", "sendrecv"), "", "only sendrecv"),
        (&whole.replace("7 Group 0", "7 Group 1"), "", "split into groups"),
        (&whole, "-o a.log", "would overwrite"),
    ] {
        with_log(text).run(&format!("calibrate a100-1x8 a.log {flags}")).fails(2, &[cause]);
    }
}

#[test]
fn a_failed_run_fails_the_gate() {
    let good = measured(Kind::AllGather, 8, 30.0, 250.0);
    let promising = |largest: u64| good.replace("nGpus 1", &format!("nGpus 1 maxBytes {largest} step: 2(factor)"));
    let no_rows = |text: &str| text.split("# size").next().unwrap().to_owned();
    let crash = "gpu3: Test CUDA failure common.cu:9 'out of memory'\n";
    let gate = |text: &str| with_log(text).run("calibrate a100-1x8 a.log --no-fit --effort quick --min-efficiency 0.7");
    for (text, cause) in [
        (good.clone() + crash, "a.log:15: the run crashed: gpu3: Test CUDA failure"),
        (format!("{good}17179869184 4294967296 float none -1{crash}"), "out of memory"),
        (no_rows(&good) + crash, "out of memory"),
        (no_rows(&good) + crash + &good, "out of memory"),
        (good.clone() + "srun: error: gpu3: task 2: Killed", "task 2: Killed"),
        (good.clone() + "Segmentation fault (core dumped)", "Segmentation fault"),
        (good.replacen(" 0\n", " 12\n", 1), "wrong values at 64 MiB"),
        (good.clone() + "# Out of bounds values : 2 FAILED", "wrong values"),
        (good.clone() + "17179869184 4294967296 float none -1", "breaks off in this row"),
        (good.clone() + " 17179869184  ", "breaks off in this row"),
        (promising(16384 * MIB), "breaks off after 8 GiB"),
        (no_rows(&promising(MIB)), "before its first result"),
    ] {
        gate(&text).fails(1, &[cause]);
    }
    gate(&promising(9000 * MIB)).ok();
    gate(&(promising(16384 * MIB) + "# Out of bounds values : 0 OK")).ok();
    gate(&(good.clone() + "gpu3:1:2 [0] NCCL INFO proxy terminated")).ok();
    let ungated = with_log(&(good + crash)).run("calibrate a100-1x8 a.log --no-fit --effort quick --format json");
    assert_eq!(ungated.fails(0, &["the run crashed"]).json()["failures"].as_array().unwrap().len(), 1);
}

#[test]
fn the_gate_may_lie_above_the_bound() {
    let sandbox = with_log(&measured(Kind::AllReduce, 8, 0.0, 477.0));
    let run = |least| {
        sandbox.run(&format!(
            "calibrate h100-1x8 --reducing-switches none a.log --no-fit --effort quick --min-efficiency {least}"
        ))
    };
    run("1.04").ok();
    run("110%").fails(1, &["measures 1.059"]);
}

#[test]
fn a_note_says_what_the_sizes_cannot_tell() {
    let devices: Vec<_> = (0..8).map(|device| ("node", device)).collect();
    for (sizes, note) in [
        (&[2048 * MIB][..], "one size, 2 GiB, cannot tell the start-up"),
        (&[2048 * MIB, 4096 * MIB], "cannot tell the start-up"),
        (&[1024, 65536, MIB / 2], "cannot tell a bandwidth"),
        (&[1024, MIB, 4 * MIB], "cannot tell a bandwidth"),
        (&[2 * MIB], "cannot tell start-up from bandwidth"),
        (&[1024, MIB, 64 * MIB], "may not fill the links"),
    ] {
        let sandbox = with_log(&measured_on(Kind::AllGather, &devices, sizes, 25.0, 240.0));
        sandbox.run("calibrate a100-1x8 a.log").fails(0, &[note]);
    }
    let sandbox = with_log(&measured_on(Kind::AllGather, &devices, &[1024 * MIB], 25.0, 240.0));
    assert!(!sandbox.run("calibrate a100-1x8 a.log --effort quick").ok().contains("within"));
}

#[test]
fn hosts_and_devices_give_the_ranks() {
    let table = |topology: &str, devices: &[(&str, usize)], flags: &str| {
        let sandbox = with_log(&measured_on(Kind::AllGather, devices, &[512 * MIB], 0.0, 20.0));
        let report = sandbox.run(&format!("calibrate {topology} a.log --no-fit --effort quick --format json {flags}"));
        report.json()["tables"][0].take()
    };
    let two_hosts = [("b", 2), ("b", 3), ("a", 2), ("a", 3)];
    for topology in ["a100-4x8", "dgx1 --nodes 3 --nic 400Gbps"] {
        assert_eq!(table(topology, &two_hosts, "")["npus"], serde_json::json!([2, 3, 10, 11]));
    }
    // NPUs 0 and 1 share four links, and 0 and 8 share one. The other NPUs do not relay.
    assert_near(&table("mi250-1x16", &[("a", 0), ("a", 1)], "")["efficiency"], 0.1, 0.01);
    assert_near(&table("mi250-1x16", &[("a", 0), ("a", 1)], "--ranks 0,8")["efficiency"], 0.4, 0.01);
    assert_eq!(table("ring-8", &[("a", 0), ("a", 4)], "")["ranks"], 2);

    let report = with_log(&measured(Kind::AllGather, 4, 30.0, 210.0)).run("calibrate a100-1x8 a.log --format json");
    let largest = report.fails(0, &["taking NPUs 0-3"]).json()["rows"][2].take();
    assert_near(&largest["predicted_us"], largest["measured_us"].as_f64().unwrap(), 0.02);
}

#[test]
fn pcie_switches_do_not_reduce() {
    for switch in ["pcie0", "hub"] {
        let sandbox = with_log(&measured(Kind::AllReduce, 4, 30.0, 20.0));
        let link = format!("{{ from = '0-3', to = '{switch}', bandwidth = '16 GB/s', latency = '1 us' }}");
        sandbox.write("t.toml", format!("npus = 4\nswitches = ['{switch}']\nlink = [{link}]"));
        let report = sandbox.run("calibrate t.toml a.log --no-fit --effort quick").ok();
        assert!(report.contains("understates") && !report.contains("NVLS"), "{report}");
    }
}

#[test]
fn flags_that_change_nothing_draw_a_note() {
    let sandbox = with_log(&measured(Kind::AllGather, 8, 30.0, 200.0));
    let notes = ["--format changes nothing", "--collective changes nothing"];
    sandbox.run("calibrate a100-1x8 a.log -o - --format json --collective all-gather").fails(0, &notes);
    sandbox.run("calibrate a100-1x8 a.log --no-fit --effort quick").fails(0, &["--effort changes nothing"]);
    assert_eq!(sandbox.run("calibrate a100-1x8 a.log -o -").stderr, "");
}
