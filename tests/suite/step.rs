//! `tacos step`: step files, their totals and orders, and the steps of models.

use crate::{Sandbox, repo_path, tacos};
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

fn with_model(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", std::fs::read(repo_path(&format!("collectives/models/{name}.json"))).unwrap());
    sandbox
}

fn derived(name: &str, flags: &str) -> toml::Table {
    with_model(name).run(&format!("step dgx-h100 --model config.json {flags} -o -")).ok().parse().unwrap()
}

/// The axes, kind, bytes and count of each line.
fn traffic(step: &toml::Table) -> Vec<(&str, &str, u64, i64)> {
    let bytes = |size: &toml::Value| match size.as_str() {
        Some(text) => text.parse::<tacos::Bytes>().unwrap().0,
        None => size.as_integer().unwrap() as u64,
    };
    let lines = step["traffic"].as_array().unwrap().iter();
    lines
        .map(|it| {
            (
                it["axis"].as_str().unwrap(),
                it["kind"].as_str().unwrap(),
                bytes(&it["size"]),
                it["count"].as_integer().unwrap(),
            )
        })
        .collect()
}

#[test]
fn llama_405b_has_the_known_message_sizes() {
    let step = derived("llama3-405b", "--nodes 2048 --parallel tp=8,pp=16,dp=128 --batch 2048");
    let layer = 2 * 16384 * 16384 + 2 * 16384 * 8 * 128 + 3 * 16384 * 53248;
    let parameters = (126 * layer + 2 * 16384 * 128256) / (8 * 16);
    let expected = [
        ("tp", "all-gather", 256 << 20, 6 * 8 * 16),
        ("tp", "reduce-scatter", 256 << 20, 4 * 8 * 16),
        ("pp", "shift", 32 << 20, 2 * 16),
        ("dp", "reduce-scatter", 4 * parameters, 1),
        ("dp", "all-gather", 2 * parameters, 1),
    ];
    assert_eq!(traffic(&step), expected);
}

#[test]
fn flags_change_the_traffic() {
    let step = derived("llama3-70b", "--nodes 2 --parallel tp=4,cp=2 --batch 2 --no-sequence-parallel --sharding none");
    assert_eq!(step["axes"].as_str(), Some("tp=4,cp=2,dp=2"));
    assert_eq!(traffic(&step)[..2], [("tp", "all-reduce", 64 << 20, 4 * 80), ("cp", "shift", 4 << 20, 3 * 80)]);
    assert_eq!((traffic(&step)[2].0, traffic(&step)[2].1), ("cp,dp", "all-reduce"));

    let layer = 2 * 8192 * 8192 + 2 * 8192 * 8 * 128 + 3 * 8192 * 28672;
    let step = derived("llama3-70b", "--parallel dp=8 --sharding fsdp");
    assert_eq!(traffic(&step), [("dp", "reduce-scatter", 4 * layer, 82), ("dp", "all-gather", 2 * layer, 164)]);
}

#[test]
fn the_presets_are_what_their_models_give() {
    for (name, flags) in [
        ("llama3-70b", "--nodes 8 --parallel tp=8,dp=2,pp=4 --batch 128"),
        ("llama3-405b", "--nodes 32 --parallel tp=8,pp=16,dp=2 --batch 32"),
        ("deepseek-v3", "--nodes 256 --parallel ep=64,dp=128,pp=16 --seq-len 4096 --batch 15360"),
    ] {
        let text = std::fs::read_to_string(repo_path(&format!("collectives/{name}.toml"))).unwrap();
        let (preset, step) = (text.replace("dp=-1", "dp=2").parse().unwrap(), derived(name, flags));
        assert_eq!(step, preset);
    }
    let step = derived("deepseek-v3", "--nodes 256 --parallel ep=64,pp=16 --seq-len 4096 --batch 128");
    assert_eq!(traffic(&step)[0], ("ep", "all-to-all", 8 * 2 * 4096 * 7168, 4 * 4));
}

#[test]
fn a_split_must_divide_the_model() {
    for (name, split, phrase) in [
        ("llama3-70b", "tp=3", "64 attention heads"),
        ("llama3-70b", "tp=16", "8 key-value heads"),
        ("llama3-70b", "pp=6", "80 layers"),
        ("llama3-70b", "ep=2", "no experts"),
        ("llama3-70b", "tp=8,dp=2", "multiply to 16"),
        ("llama3-70b", "xp=2", "xp"),
        ("deepseek-v3", "ep=24", "256 experts"),
    ] {
        let line = format!("step dgx-h100 --nodes 6 --model config.json --parallel {split}");
        with_model(name).run(&line).fails(2, &["--parallel", phrase]);
    }
    let sandbox = Sandbox::new();
    sandbox.write("c.json", "{}").run("step dgx1 --model c.json --parallel tp=8").fails(2, &["c.json", "hidden_size"]);
}

#[test]
fn auto_ranks_the_splits_that_fit() {
    let (sandbox, line) = (with_model("llama3-70b"), "step dgx1 --model config.json --parallel auto --effort quick");
    let report = sandbox.run(&format!("{line} --memory 400GB --seq-len 2048 --format json")).json();
    let splits = report["splits"].as_array().unwrap();
    assert!(splits.len() > 2 && splits.iter().all(|split| number(&split["memory_bytes"]) <= 400e9));
    assert!(splits.is_sorted_by_key(|split| number(&split["overhead_us"])));
    assert_eq!(report["model"]["memory_bytes"], splits[0]["memory_bytes"]);
    sandbox.run(&format!("{line} --memory 16GB")).fails(1, &["no split fits", "--recompute"]);
    sandbox.run(line).fails(2, &["--memory"]);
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

    let huge = "step dgx1 --model config.json --micro-batch 100000 --seq-len 100000 --memory 80GB --parallel";
    for split in ["dp=8", "auto"] {
        with_model("llama3-405b").run(&format!("{huge} {split}")).fails(2, &["1 PiB of memory"]);
    }
}

#[test]
fn flags_that_a_split_does_not_use_draw_a_note() {
    let run = |flags| with_model("llama3-70b").run(&format!("step dgx1 --model config.json -o - --parallel {flags}"));
    let plain = run("dp=8").ok();
    let idle = run("dp=8 --virtual-stages 7 --uneven-stages --no-sequence-parallel");
    let notes =
        ["--virtual-stages changes nothing", "--uneven-stages changes nothing", "--no-sequence-parallel changes"];
    assert_eq!(idle.fails(0, &notes).stdout, plain);
    run("tp=8 --sharding fsdp").fails(0, &["--sharding changes nothing"]);
    let used = run("tp=2,pp=2 --virtual-stages 7 --uneven-stages --no-sequence-parallel --sharding fsdp");
    assert!(!used.fails(0, &[]).stderr.contains("changes nothing"));
}
