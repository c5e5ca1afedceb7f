//! What the default search must reach on problems whose answer is known.

use crate::{Sandbox, tacos};
use serde_json::Value;

fn time(summary: &Value) -> f64 {
    summary["time_us"].as_f64().unwrap()
}

fn synth(topology: &str, flags: &str) -> Value {
    Sandbox::new().write("t.toml", topology).run(&format!("synth t.toml {flags} --format json")).json()
}

#[test]
fn eight_npus_on_a_switch_reach_its_speed() {
    let summary = synth("kind = 'switch'\nshape = [8]\nbandwidth = '300 GB/s'\nlatency = 0", "--size 1GiB");
    assert!((time(&summary) - 3131.7).abs() < 0.1, "{summary}");
}

#[test]
fn servers_and_meshes_come_within_three_percent_of_the_bound() {
    for job in
        ["dgx1 all-gather", "a100-2x8 all-reduce", "a100-2x8 gather", "mesh-4x3 all-reduce", "mi250-1x16 all-to-all"]
    {
        tacos(&format!("synth {job} --min-efficiency 0.97 --format json")).ok();
    }
}

/// Three chunks a pair take 8 steps on a DGX-1, where in a step a doubled NVLink carries two chunks of 10 MB.
#[test]
fn a_dgx1_does_all_to_all_in_eight_steps() {
    let step = 2.0 * (1e3 * 10.0 / 50.0 + 0.7);
    assert!(time(&tacos("synth dgx1 all-to-all --size 240MB --chunks 3 --format json").json()) <= 8.0 * step);
}

#[test]
fn half_the_bandwidth_doubles_the_time() {
    for kind in ["all-gather", "all-reduce", "all-to-all", "broadcast"] {
        let at = |speed| {
            let topology = format!("kind = 'mesh'\nshape = '3x2'\nbandwidth = '{speed} GB/s'\nlatency = 0");
            time(&synth(&topology, &format!("{kind} --size 96MB --chunks 4")))
        };
        assert!((at(25) / at(50) - 2.0).abs() < 1e-6, "{kind}");
    }
}

/// All-gather must push two thirds of the buffer through the slow link, and all-reduce only the whole of it once.
#[test]
fn all_reduce_beats_twice_the_all_gather_behind_a_slow_link() {
    let topology = "npus = 3\nlatency = 0\nlink = [{ from = 0, to = 1, bandwidth = '100 GB/s' }, { from = 1, to = 2, bandwidth = '1 GB/s' }]";
    let (gather, reduce) = (synth(topology, "all-gather --size 3MB"), synth(topology, "all-reduce --size 3MB"));
    assert!(time(&gather) >= 2000.0 && (3000.0..3060.0).contains(&time(&reduce)), "{gather} {reduce}");
}

/// A sender is free after one latency and its message lands after two, so 64 NPUs need 10 latencies.
#[test]
fn a_kilobyte_on_a_switch_beats_recursive_doubling() {
    let summary =
        synth("kind = 'switch'\nshape = [64]\nbandwidth = '50 GB/s'\nlatency = 0.5", "--size 1KiB --effort quick");
    assert!((5.0..5.1).contains(&time(&summary)), "{summary}");
}

#[test]
fn groups_and_custom_chunks_run_from_their_files() {
    for collective in ["two-groups", "custom-shift"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("synth dgx1 {collective} --min-efficiency 0.8 -o s.json")).ok();
        sandbox.run("verify s.json").ok();
    }
}

/// NPU 2 sends only over its slow links to 3 and 4, which must also carry the result to them. As the root
/// it sends the buffer once on each; with the root elsewhere its own part adds half as much again.
#[test]
fn all_reduce_moves_its_roots_to_where_one_way_links_need_them() {
    let topology = "npus = 5\nlatency = 0\nbandwidth = '100 GB/s'\nlink = [{ from = 0, to = 1 }, \
        { from = 1, to = 2, duplex = false }, { from = '3-4', to = 0, duplex = false }, \
        { from = 2, to = '3-4', duplex = false, bandwidth = '1 GB/s' }]";
    let summary = synth(topology, "all-reduce --size 1MB");
    assert!((1000.0..1050.0).contains(&time(&summary)), "{summary}");
}
