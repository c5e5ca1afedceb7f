//! `tacos step`: step files, their totals and orders.

use crate::{Sandbox, tacos};
use serde_json::{Value, json};

/// Four NPUs on which a megabyte takes a millisecond.
const SWITCH: &str = "kind = 'switch'\nnpus = 4\nbandwidth = '1 GB/s'\nlatency = 0\n";

fn line(axis: &str, kind: &str, size: &str, rest: &str) -> String {
    format!("[[traffic]]\naxis = '{axis}'\nkind = '{kind}'\nsize = '{size}'\n{rest}\n")
}

fn step(topology: &str, text: &str) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("switch.toml", SWITCH).write("step.toml", text);
    sandbox.run(&format!("step {topology} step.toml --effort quick --format json")).json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn one_line_equals_synth_on_its_groups() {
    let sandbox = Sandbox::new();
    for kind in ["all-reduce", "all-to-all", "broadcast"] {
        sandbox.write("c.toml", format!("kind = '{kind}'\nsize = '8 MiB'\ngroups = [[0, 2, 4, 6], [1, 3, 5, 7]]"));
        let alone = sandbox.run("synth dgx1 c.toml --effort quick --format json").json();
        let report = step("dgx1", &format!("axes = 'a=2,b=-1'\n{}", line("b", kind, "8 MiB", "count = 3")));
        for key in ["time_us", "lower_bound_us", "bottleneck"] {
            assert_eq!(report["rows"][0][key], alone[key], "{kind}");
        }
        assert!((number(&report["communication_us"]) - 3.0 * number(&alone["time_us"])).abs() < 1e-6);
    }
}

#[test]
fn blocking_lines_add_up_and_overlapped_ones_share_links_and_hide() {
    let lines = [line("a", "shift", "1 MB", "count = 2"), line("a,b", "shift", "3 MB", "")].concat();
    let hidden = line("b", "shift", "4 MB", "overlap = true");
    for (compute, extra, micros) in [
        ("", "", 5000.0),
        ("", &*hidden, 9000.0),
        ("compute = '3 ms'", &*hidden, 6000.0),
        ("compute = '1 s'", &*hidden, 5000.0),
    ] {
        let report = step("switch.toml", &format!("axes = 'a=2,b=2'\n{compute}\n{lines}{extra}"));
        assert!((number(&report["communication_us"]) - micros).abs() < 1.0, "{compute}: {report}");
    }
}

#[test]
fn the_heavy_axis_goes_inside_the_server() {
    let lines = [line("tp", "all-reduce", "64 MiB", "count = 100"), line("dp", "all-reduce", "64 MiB", "")].concat();
    let report = step("dgx-a100 --nodes 2", &format!("axes = 'dp=2,tp=8'\n{lines}"));
    assert_eq!([&report["axes"][0]["tier"], &report["axes"][1]["tier"]], ["server", "leaf"]);
    assert_eq!(report["orders"][0]["axes"], json!(["tp", "dp"]));
    assert_eq!(report["orders"][1]["communication_us"], report["communication_us"]);
    assert_eq!(report["best"]["megatron"], "tp-cp-ep-dp-pp");
}

#[test]
fn orders_that_a_symmetry_exchanges_take_the_same_time() {
    let lines = [line("a", "all-gather", "8 MiB", ""), line("b", "all-to-all", "1 MiB", "")].concat();
    let report = step("torus-4x4x4", &format!("axes = 'a=4,b=4,c=4'\n{lines}"));
    let orders = report["orders"].as_array().unwrap();
    assert_eq!(orders.len(), 6);
    assert!(orders.iter().all(|order| number(&order["communication_us"]) == number(&report["communication_us"])));
}

#[test]
fn thresholds_faults_and_csv() {
    let sandbox = Sandbox::new();
    let text = format!("axes = 'a=-1'\n{}", line("a", "shift", "1 MB", "name = 'x,\"y\"'"));
    sandbox.write("switch.toml", SWITCH).write("s.toml", text);
    sandbox.run("step switch.toml s.toml --max-time 1.1ms --min-efficiency 0.99").ok();
    sandbox.run("step switch.toml s.toml --max-time 1.1ms --compute 1ms").fails(1, &["--max-time"]);
    assert_eq!(sandbox.run("step switch.toml s.toml --fail-npu 1 --format json").json()["ranks"], 3);
    assert!(
        sandbox.run("step switch.toml s.toml --format csv").ok().contains(r#""x,""y""",a,shift,1000000,1,false,1000"#)
    );
}

#[test]
fn bad_steps_are_refused_with_their_place() {
    let (sandbox, good) = (Sandbox::new(), line("a", "all-reduce", "1 MB", ""));
    for (axes, lines, phrases) in [
        ("a=2,b=2", &*good, ["s.toml:1", "multiply to 4", "8 ranks"]),
        ("a=3,b=-1", &good, ["s.toml:1", "does not divide", "8 ranks"]),
        ("a=-1,b=-1", &good, ["s.toml:1", "two axes", "-1"]),
        ("b=2,c=4", &good, ["s.toml:3", "no axis \"a\"", "b, c"]),
        ("a=8", &line("a", "custom", "1 MB", ""), ["s.toml:4", "custom", "shift"]),
        ("a=8", "", ["s.toml", "no traffic", "[[traffic]]"]),
    ] {
        sandbox.write("s.toml", format!("axes = '{axes}'\n{lines}")).run("step dgx1 s.toml").fails(2, &phrases);
    }
    tacos("step dgx-h100 llama3-70b --nodes 4 --batch 8").fails(2, &["--batch", "--model"]);
}

#[test]
fn a_step_too_long_to_count_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("switch.toml", SWITCH);
    // A shift of 1 GB takes a second.
    let run = |rest: &str, flags: &str| {
        sandbox.write("s.toml", format!("axes = 'a=4'\n{}", line("a", "shift", "1 GB", rest)));
        sandbox.run(&format!("step switch.toml s.toml --effort quick --format json {flags}"))
    };
    assert_eq!(run("count = 900000", "").json()["communication_us"], 9e11);
    run("count = 3000000000", "").fails(2, &["11 days", "counts"]);
    run("count = 3000000000\noverlap = true", "").fails(2, &["11 days"]);
    run("count = 900000", "--compute 900000s").fails(2, &["11 days"]);
}
