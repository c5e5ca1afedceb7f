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
fn the_fit_recovers_the_machine_and_synth_agrees() {
    let sandbox = with_log(&measured(Kind::AllGather, 8, 40.0, 220.0));
    let report = sandbox.run("calibrate a100-1x8 a.log -o fit.toml --format json").json();
    assert_near(&report["link_classes"][0]["bandwidth_gb_per_s"], 220.0, 0.01);
    assert_near(&report["startup_us"], 35.0, 0.15);
    for row in report["rows"].as_array().unwrap() {
        assert_near(&row["predicted_us"], row["measured_us"].as_f64().unwrap(), 0.01);
        let synth = sandbox.run(&format!("synth fit.toml --size {}B --format json", row["size_bytes"])).json();
        assert_near(&row["predicted_us"], synth["time_us"].as_f64().unwrap(), 1e-6);
    }
    sandbox.write("b.log", measured(Kind::ReduceScatter, 8, 40.0, 110.0));
    let held = sandbox.run("calibrate fit.toml b.log --no-fit --format json").json();
    assert_near(&held["rows"][2]["error"], -0.5, 0.02);
}

#[test]
fn a_class_that_the_logs_do_not_constrain_stays() {
    let sandbox = with_log(&measured(Kind::AllGather, 2, 20.0, 8.0));
    let links = "{ from = 0, to = 's', bandwidth = '900 GB/s' }, { from = 1, to = 's', bandwidth = '10 GB/s' }";
    sandbox.write("t.toml", format!("npus = 2\nswitches = ['s']\nlatency = '1 us'\nlink = [{links}]"));
    let classes = &sandbox.run("calibrate t.toml a.log --format json").json()["link_classes"];
    assert_eq!(classes[0]["bandwidth_fitted"], false);
    assert_eq!(classes[0]["bandwidth_gb_per_s"], 900.0);
    assert_near(&classes[1]["bandwidth_gb_per_s"], 8.0, 0.01);
}

#[test]
fn in_switch_reduction_is_explained_and_not_fitted() {
    let gather = measured(Kind::AllGather, 8, 30.0, 360.0);
    let fitted = |text: &str| with_log(text).run("calibrate h100-1x8 --reducing-switches none a.log -o -").ok();
    let reduce = measured(Kind::AllReduce, 8, 0.0, 481.0);
    assert_eq!(fitted(&(reduce.clone() + &gather)), fitted(&gather));
    let report = with_log(&reduce).run("calibrate h100-1x8 --reducing-switches none a.log --effort quick").ok();
    for phrase in ["481 GB/s", "bound of 450", "in-switch reduction", "Nothing was fitted"] {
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
fn only_what_the_sizes_tell_is_fitted() {
    let devices: Vec<_> = (0..8).map(|device| ("node", device)).collect();
    for (sizes, bandwidth, startup, note) in [
        (&[2048 * MIB][..], true, false, "one size, 2 GiB, cannot tell start-up"),
        (&[2048 * MIB, 4096 * MIB], true, false, "only bandwidth is fitted"),
        (&[1024, 65536, MIB / 2], false, true, "no bandwidth is fitted"),
        (&[1024, MIB, 4 * MIB], false, true, "no bandwidth is fitted"),
        (&[2 * MIB], false, false, "stays as given"),
        (&[1024, MIB, 64 * MIB], true, true, "may be too low"),
    ] {
        let sandbox = with_log(&measured_on(Kind::AllGather, &devices, sizes, 25.0, 240.0));
        let report = sandbox.run("calibrate a100-1x8 a.log --effort quick --format json").fails(0, &[note]).json();
        let class = &report["link_classes"][0];
        assert!(class["bandwidth_fitted"] == bandwidth && report["startup_fitted"] == startup, "{report}");
        assert_near(&class["bandwidth_gb_per_s"], if bandwidth { 240.0 } else { 300.0 }, 0.02);
        assert!(startup || (report["startup_us"] == 0.0 && class["latency_fitted"] == false), "{report}");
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
    assert_near(&report.fails(0, &["taking NPUs 0-3"]).json()["link_classes"][0]["bandwidth_gb_per_s"], 210.0, 0.01);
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
    let notes = ["--format changes nothing", "--effort changes nothing", "--collective changes nothing"];
    sandbox.run("calibrate a100-1x8 a.log -o - --format json --effort quick --collective all-gather").fails(0, &notes);
    assert_eq!(sandbox.run("calibrate a100-1x8 a.log -o -").stderr, "");
}
