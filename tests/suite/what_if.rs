//! A damaged fabric beside the healthy one.

use crate::{Sandbox, tacos};
use serde_json::Value;
use tacos::{Bytes, Collective, Effort, Kind, Options};

const JOB: &str = "all-reduce --size 64MiB --effort quick --format json";

fn number(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap()
}

#[test]
fn a_slightly_slow_link_costs_no_more_than_it_is_slow() {
    let line = format!("synth h100-1x8 --nodes 3 --nic 400Gbps --fabric rail {JOB}");
    let (healthy, slowed) = (tacos(&line).json(), tacos(&format!("{line} --slow-link 3-rail3=0.999")).json());
    assert!(healthy.get("healthy_time_us").is_none());
    // The search may be luckier on the damaged fabric, and that schedule runs on the healthy one too.
    assert_eq!(number(&slowed, "healthy_time_us"), number(&healthy, "time_us").min(number(&slowed, "time_us")));
    assert!(number(&slowed, "time_us") <= number(&healthy, "time_us") / 0.999 + 0.01, "{slowed}");
    assert!((0.0..0.101).contains(&number(&slowed, "loss_percent")), "{slowed}");
}

#[test]
fn the_bound_proves_most_of_what_a_broken_ring_loses() {
    let line = "synth ring-8 all-gather --size 64MiB --effort quick --fail-link 0-1";
    let report = tacos(&format!("{line} --format json")).json();
    let over = |key| 100.0 * (number(&report, key) / number(&report, "healthy_time_us") - 1.0);
    assert!((number(&report, "loss_percent") - over("time_us")).abs() < 1e-6, "{report}");
    assert!((number(&report, "proven_loss_percent") - over("lower_bound_us")).abs() < 1e-6, "{report}");
    assert!(number(&report, "proven_loss_percent") > 90.0, "{report}");
    assert!(tacos(line).ok().contains("without the faults; no schedule loses under 9"));
    tacos(&format!("{line} --engine replay")).fails(2, &["uses a failed link"]);
    tacos("synth ring-8 --fail-npu 2 --effort quick --engine replay").fails(2, &["other ranks"]);
}

#[test]
fn a_dead_link_that_the_healthy_schedule_leaves_idle_costs_nothing() {
    let sandbox = Sandbox::new();
    let fabric = "h100-1x8 --nodes 2 --nic 400Gbps --ranks 8-15 --no-relay --fail-link 0-node0.sw0";
    let report = sandbox.run(&format!("synth {fabric} {JOB} --engine replay -o s.json")).json();
    assert!(report["search"]["engine"] == "replay" && report["time_us"] == report["healthy_time_us"], "{report}");
    assert_eq!(sandbox.run("sim s.json --format json").json()["link_use"], report["link_use"]);
}

#[test]
fn the_answer_stands_where_the_healthy_job_has_none() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "npus = 3\nlink = [{ from = 0, to = 1, bandwidth = '1 GB/s', latency = 1 }]");
    let run = sandbox.run(&format!("synth t.toml {JOB} --fail-npu 2")).fails(0, &["no healthy time", "NPU 2"]);
    assert!(run.json().get("healthy_time_us").is_none());
}

#[test]
fn the_library_gives_the_schedule_of_the_command() {
    let (sandbox, torus) = (Sandbox::new(), "kind = 'torus'\nshape = [3, 4]\nbandwidth = '50 GB/s'\nlatency = 1");
    let slowed = sandbox.topology(torus).with_faults(&[tacos::Fault::Slow("0-1=0.999")]).unwrap();
    let (mut options, mut file) = (Options::default(), Vec::new());
    options.effort = Effort::Quick;
    let solution = tacos::synthesize(&slowed, &Collective::new(Kind::AllReduce, Bytes(64 << 20)), &options).unwrap();
    solution.schedule.write(&mut file).unwrap();
    sandbox.write("t.toml", torus).run(&format!("synth t.toml {JOB} --slow-link 0-1=0.999 -o s.json")).ok();
    assert!(sandbox.read("s.json").into_bytes() == file);
}
