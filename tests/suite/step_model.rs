//! `tacos step --model`: a model's traffic, its whole step and its memory, and the search for a split.

use crate::{Sandbox, repo_path, tacos};
use serde_json::Value;

const GIB: f64 = (1u64 << 30) as f64;

/// Servers of GPUs whose peak is not known.
const UNKNOWN: &str = "kind = 'switch'\nnpus = 8\nbandwidth = '300 GB/s'\nlatency = '1 us'\n";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn report(flags: &str) -> Value {
    tacos(&format!("step {flags} --effort quick --format json")).json()
}

fn is_near(value: f64, right: f64, share: f64) -> bool {
    (value / right - 1.0).abs() <= share
}

fn derived(name: &str, flags: &str) -> toml::Table {
    tacos(&format!("step dgx-h100 --model {name} {flags} -o -")).ok().parse().unwrap()
}

/// The axes, kind, bytes and count of each line.
fn traffic(step: &toml::Table) -> Vec<(&str, &str, u64, i64)> {
    let bytes = |size: &toml::Value| match size.as_str() {
        Some(text) => text.parse::<tacos::Bytes>().unwrap().0,
        None => size.as_integer().unwrap() as u64,
    };
    let lines = step["traffic"].as_array().unwrap().iter();
    let text = |line: &'_ toml::Value, key| line[key].as_str().unwrap().to_owned().leak() as &str;
    lines
        .map(|it| (text(it, "axis"), text(it, "kind"), bytes(&it["size"]), it["count"].as_integer().unwrap()))
        .collect()
}

/// One of `ranks`' part of a Llama layer of 8 key-value heads, with both norms.
fn llama_layer(hidden: u64, width: u64, ranks: u64) -> u64 {
    (2 * hidden * hidden + 2 * hidden * 8 * 128 + 3 * hidden * width) / ranks + 2 * hidden
}

#[test]
fn llama_405b_has_the_known_message_sizes() {
    let step = derived("llama3-405b", "--nodes 2048 --parallel tp=8,pp=16,dp=128 --batch 2048");
    let parameters = 8 * llama_layer(16384, 53248, 8);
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

    let layer = llama_layer(8192, 28672, 1);
    let step = derived("llama3-70b", "--parallel dp=8 --sharding fsdp");
    assert_eq!(traffic(&step), [("dp", "reduce-scatter", 4 * layer, 82), ("dp", "all-gather", 2 * layer, 164)]);

    // Each rank still has a whole key-value head.
    let step = derived("llama3-70b", "--nodes 4 --parallel tp=16,cp=2 --batch 1");
    assert_eq!(traffic(&step)[2], ("cp", "shift", 2 * 4096 * 2 * 128, 3 * 80));
}

#[test]
fn hsdp_shards_within_a_server_and_adds_up_the_shards_across() {
    let step = derived("llama3-8b", "--nodes 2 --parallel dp_shard=8,dp_replicate=2 --batch 64");
    let (lines, layer) = (traffic(&step), llama_layer(4096, 14336, 1));
    assert_eq!(lines[0], ("dp_shard", "reduce-scatter", 4 * layer, 37 * 4));
    assert_eq!(lines[2], ("dp_replicate", "all-reduce", 4 * 8_030_261_248 / 8, 1));
    assert_eq!(step, derived("llama3-8b", "--nodes 2 --parallel dp_replicate=2 --batch 64"));
}

#[test]
fn experts_are_split_as_megatron_does_or_folded_whole() {
    // An activation has 64 MiB, and a token goes to 8 experts.
    let step = derived("qwen3-235b-a22b", "--nodes 2 --parallel tp=4,ep=4 --batch 4");
    let on_tp = traffic(&step).into_iter().filter(|line| line.0 == "tp").map(|line| line.2 * line.3 as u64);
    assert_eq!(on_tp.sum::<u64>(), 94 * (5 + 4 * 8) * (64 << 20));

    let step = derived("qwen3-235b-a22b", "--nodes 2 --parallel tp=2,ep=8,etp=1 --batch 8 --precision fp8");
    let (lines, routed) = (traffic(&step), 4096 * 8 * 4096);
    assert_eq!(
        lines[2..4],
        [("ep", "all-to-all", routed + routed / 32, 2 * 94), ("ep", "all-to-all", 2 * routed, 2 * 94)]
    );
    assert_eq!(lines[6], ("edp", "reduce-scatter", 4 * 94 * 16 * 3 * 4096 * 1536, 1));

    let folded = derived("qwen3-30b-a3b", "--parallel tp=2,ep=8");
    assert_eq!(folded, derived("qwen3-30b-a3b", "--parallel tp=2,dp=4,ep=8,etp=1"));
    // No framework splits experts that have biases.
    assert_eq!(derived("gpt-oss-120b", "--parallel tp=2,ep=4"), derived("gpt-oss-120b", "--parallel tp=2,ep=4,etp=1"));
    let nested = derived("deepseek-v3", "--nodes 256 --parallel ep=64,dp=128,pp=16");
    assert_eq!(nested["axes"].as_str(), Some("ep=64,dp=2,pp=16"));
}

#[test]
fn the_presets_are_what_their_models_give_without_a_gpu() {
    let sandbox = Sandbox::new();
    for (name, ranks, flags) in [
        ("llama3-70b", 64, "tp=8,dp=2,pp=4 --batch 128"),
        ("llama3-405b", 256, "tp=8,pp=16,dp=2 --batch 32"),
        ("deepseek-v3", 2048, "ep=64,dp=128,pp=16 --seq-len 4096 --batch 15360 --precision fp8"),
    ] {
        sandbox.write("t.toml", UNKNOWN.replace("npus = 8", &format!("npus = {ranks}")));
        let step =
            sandbox.run(&format!("step t.toml --model {name} -o - --parallel {flags}")).ok().parse::<toml::Table>();
        let text = std::fs::read_to_string(repo_path(&format!("collectives/{name}.toml"))).unwrap();
        assert_eq!(step, text.replace("dp=-1", "dp=2").parse());
    }
}

#[test]
fn a_whole_step_adds_up_and_its_file_gives_it_again() {
    let sandbox = Sandbox::new();
    let cluster = "step dgx-h100 --nodes 2 --effort quick --format json";
    for flags in
        ["llama3-8b --parallel tp=2,pp=2", "qwen3-30b-a3b --parallel tp=2,ep=8,pp=2 --virtual-stages 2 --precision fp8"]
    {
        let whole = sandbox.run(&format!("{cluster} --batch 64 --seq-len 4096 -o s.toml --model {flags}")).json();
        let step = number(&whole["step_us"]);
        let parts = whole["parts"].as_array().unwrap().iter().map(|part| number(&part["time_us"]));
        assert!(is_near(parts.sum(), step, 1e-6));
        assert!(is_near(number(&whole["tokens_per_second"]), 64.0 * 4096.0 / step * 1e6, 1e-9));
        assert_eq!(sandbox.run(&format!("{cluster} s.toml")).json()["step_us"], step);
        let given =
            |source: &str| number(&sandbox.run(&format!("{cluster} --compute 100ms {source}")).json()["step_us"]);
        assert!(is_near(given("s.toml"), given(&format!("--batch 64 --seq-len 4096 --model {flags}")), 1e-4));
    }
}

#[test]
fn mfu_counts_six_operations_for_each_weight_and_the_causal_scores() {
    let whole = report("dgx-h100 --model llama3-8b --parallel dp=8 --batch 64 --seq-len 8192");
    let weights = (32 * (llama_layer(4096, 14336, 1) - 2 * 4096) + 4096 * 128256) as f64;
    let flops = 64.0 * 8192.0 * 6.0 * (weights + 32.0 * 8192.0 * 4096.0);
    assert!(is_near(number(&whole["model"]["flops"]), flops, 1e-12));
    assert!(is_near(number(&whole["mfu_percent"]), 100.0 * flops / (8.0 * 989e6 * number(&whole["step_us"])), 1e-9));
}

#[test]
fn each_setting_moves_the_time_and_the_memory_its_own_way() {
    let of = |flags| {
        let whole =
            report(&format!("dgx-h100 --model llama3-8b --parallel tp=2,pp=2 --batch 16 --seq-len 8192 {flags}"));
        [&whole["step_us"], &whole["model"]["memory_bytes"]].map(number)
    };
    let plain = of("");
    for (flags, is_slower, is_larger) in [
        ("--precision fp8", false, false),
        ("--recompute", true, false),
        ("--recompute=selective", true, false),
        ("--no-flash-attention", true, true),
        ("--virtual-stages 4", false, true),
        ("--micro-batch 4", true, true),
    ] {
        let [time, memory] = of(flags);
        assert_eq!((time > plain[0], memory > plain[1]), (is_slower, is_larger), "{flags}");
    }
}

#[test]
fn the_memory_has_the_known_parts() {
    let memory = |flags: &str| report(&format!("dgx-h100 --model llama3-8b {flags}"))["model"]["memory"].clone();
    let long = memory("--parallel dp=8 --sharding fsdp --batch 8 --seq-len 32768 --recompute");
    assert_eq!(long["logits_bytes"], 10_u64 * 32768 * 128256);
    assert_eq!(long["optimizer_bytes"], 12 * 8_030_261_248_u64 / 8);
    // torchtitan measures 83.9 GiB.
    assert!(is_near(long.as_object().unwrap().values().map(number).sum(), 83.9 * GIB, 0.1));
    assert_eq!(memory("--parallel dp=8 --fp32-gradients")["gradients_bytes"], 4 * 8_030_261_248_u64);

    // The first stage has 8 layers for each micro-batch in flight, and one more runs backward.
    let layer = 8192 * (8 * 4096 + (2 * 6144 + 2 * 4096) + 6 * 14336) / 2_u64;
    let first = |chunks| {
        memory(&format!("--parallel tp=2,pp=4 --batch 16 --virtual-stages {chunks}"))["activations_bytes"].clone()
    };
    assert_eq!([first(1), first(2)], [(4 * 8 + 1) * layer, (4 * 8 + 3 * 4 + 1) * layer]);
}

#[test]
fn a_given_computation_replaces_the_predicted_one() {
    let whole = report("dgx-h100 --model llama3-8b --parallel tp=2,pp=2 --batch 16 --compute 8s");
    assert_eq!(whole["compute_us"], 8e6);
    // Eight micro-batches on two stages idle for nearly an eighth.
    assert!((8.8e6..9.2e6).contains(&number(&whole["step_us"])), "{}", whole["step_us"]);
}

#[test]
fn a_gpu_of_unknown_peak_has_no_whole_step() {
    let sandbox = Sandbox::new();
    let run =
        |flags| sandbox.write("t.toml", UNKNOWN).run(&format!("step t.toml --model llama3-8b --effort quick {flags}"));
    let traffic = run("--parallel tp=8 --format json").json();
    assert!(traffic["step_us"].is_null() && traffic["mfu_percent"].is_null() && number(&traffic["predicted_us"]) > 0.0);
    run("--parallel auto --memory 80GB").fails(2, &["names no GPU", "--compute"]);
    run("--parallel auto --compute 1s").fails(2, &["--memory"]);
    assert_eq!(run("--parallel auto --memory 80GB --compute 1s --format json").json()["compute_us"], 1e6);
}

#[test]
fn what_cannot_run_is_refused_with_its_rule() {
    for (name, split, phrase) in [
        ("llama3-70b", "tp=3", "64 attention heads"),
        ("llama3-70b", "pp=6", "80 layers"),
        ("llama3-70b", "ep=2", "no experts"),
        ("llama3-70b", "tp=8,dp=2", "multiply to 16"),
        ("llama3-70b", "tp=2,edp=24", "no experts"),
        ("llama3-70b", "dp_replicate=2 --sharding none", "HSDP"),
        ("llama3-70b", "xp=2", "xp"),
        ("llama3-70b", "dp=2,dp_shard=24", "not both"),
        ("llama3-70b", "cp=2 --seq-len 4098", "two pieces"),
        ("llama3-70b", "tp=8,pp=2 --virtual-stages 2 --batch 9", "3 micro-batches"),
        ("deepseek-v3", "ep=24", "256 experts"),
        ("deepseek-v3", "ep=32", "ep=32"),
        ("deepseek-v3", "tp=2,ep=8 --no-sequence-parallel", "need sequence parallelism"),
    ] {
        tacos(&format!("step dgx-h100 --nodes 6 --model {name} --parallel {split}")).fails(2, &["--parallel", phrase]);
    }
    tacos("step dgx-a100 --model llama3-8b --parallel dp=8 --precision fp8").fails(2, &["a100", "--precision bf16"]);
    tacos("step dgx1 --model llama3-8b --parallel dp=8 --precision bf16").fails(2, &["v100", "--precision fp16"]);
    tacos("step dgx1 --model llama3-8b --parallel dp=8 --recompute selective").fails(2, &["--recompute=selective"]);
    tacos("step dgx1 llama3-8b --parallel dp=8").fails(2, &["--model llama3-8b"]);
    let huge = "step dgx1 --model llama3-405b --micro-batch 1000000 --seq-len 100000 --memory 80GB --parallel";
    for split in ["dp=8", "auto"] {
        tacos(&format!("{huge} {split}")).fails(2, &["1 PiB of memory"]);
    }
}

#[test]
fn auto_gives_the_fastest_split_that_leaves_a_margin_and_its_flags_give_it_again() {
    let job = "dgx-h100 --nodes 2 --model qwen3-30b-a3b --batch 64 --seq-len 4096";
    let chosen = report(&format!("{job} --parallel auto"));
    let splits = chosen["splits"].as_array().unwrap();
    assert!(splits.len() > 10 && splits.iter().all(|split| number(&split["memory_bytes"]) <= 0.9 * 79.6 * GIB));
    assert!(splits.is_sorted_by_key(|split| number(&split["step_us"])));
    assert_eq!(chosen["step_us"], splits[0]["step_us"]);
    for split in splits.iter().step_by(splits.len() / 4) {
        let [parallel, flags] = ["parallel", "flags"].map(|key| split[key].as_str().unwrap());
        let again = report(&format!("{job} --parallel {parallel} {flags}"));
        assert_eq!([&again["step_us"], &again["model"]["memory_bytes"]], [&split["step_us"], &split["memory_bytes"]]);
    }
}

#[test]
fn auto_keeps_what_is_typed_and_recomputes_only_to_fit() {
    let job = "dgx-h100 --model llama3-8b --batch 64 --seq-len 8192 --parallel auto";
    let roomy = report(&format!("{job} --memory 200GiB"));
    assert_eq!(roomy["model"]["recompute"], "none");
    assert!(roomy["axes"].as_array().unwrap().iter().all(|axis| axis["name"] != "pp"));
    assert_eq!(report(&format!("{job} --micro-batch 8 --memory 45GiB"))["model"]["recompute"], "full");
    let typed = report(&format!("{job} --micro-batch 2 --sharding zero1 --virtual-stages 1"));
    let is_kept = |it: &Value| it["micro_batch"] == 2 && it["virtual_stages"] == 1 && it["sharding"] != "fsdp";
    assert!(typed["splits"].as_array().unwrap().iter().all(is_kept));
    tacos(&format!("step {job} --memory 16GB")).fails(1, &["no split fits", "more NPUs"]);
    tacos("step dgx-h100 --model llama3-70b --parallel dp=8 --memory 80GiB").fails(1, &["over --memory"]);
    assert_eq!(report("dgx-h100 --model llama3-70b --parallel dp=8")["model"]["fits"], false);
}

#[test]
fn auto_passes_over_splits_that_the_library_cannot_run() {
    // No spine joins the rails, so a group must have the same GPUs of each server.
    let chosen = report("h800 --nodes 3 --model llama3-8b --parallel auto --batch 24");
    assert!(chosen["no_prediction"].is_null() && chosen["splits"].as_array().unwrap().len() > 1);

    let gated = "step h800 --nodes 2 --model llama3-8b --parallel tp=8 --effort quick --max-time 100s";
    tacos(gated).ok();
    tacos(&format!("{gated} --fail-nic 3")).fails(1, &["cannot run", "--max-time"]);
}

#[test]
fn auto_takes_uneven_stages_and_a_placement_names_its_split() {
    // Kimi K2 has 61 layers.
    let job = "--model kimi-k2 --parallel auto --batch 4096 --seq-len 4096 --format json";
    let placed = tacos(&format!("place hosts dgx-b200 --nodes 32 --count 32 {job}")).json();
    let [axes, flags] = ["axes", "flags"].map(|key| placed[key].as_str().unwrap());
    assert!(axes.contains("pp=") && axes.contains("ep=") && flags.contains("--uneven-stages"), "{axes} {flags}");
}

#[test]
fn flags_that_a_split_does_not_use_draw_a_note() {
    let run = |flags| tacos(&format!("step dgx1 --model llama3-70b -o - --parallel {flags}"));
    let plain = run("dp=8").ok();
    let idle = run("dp=8 --virtual-stages 7 --uneven-stages --no-sequence-parallel");
    let notes =
        ["--virtual-stages changes nothing", "--uneven-stages changes nothing", "--no-sequence-parallel changes"];
    assert_eq!(idle.fails(0, &notes).stdout, plain);
    run("tp=8 --sharding fsdp").fails(0, &["--sharding changes nothing"]);
    let used = run("tp=2,pp=2 --virtual-stages 7 --uneven-stages --no-sequence-parallel --sharding none");
    assert!(!used.fails(0, &[]).stderr.contains("changes nothing"));
}

#[test]
fn the_bound_of_routed_tokens_is_their_servers_nics_on_any_number_of_servers() {
    let bound = |nodes| {
        let job = "--model deepseek-v3 --parallel tp=4,pp=2,etp=1,ep=64 --micro-batch 2 --batch 512 --seq-len 4096";
        let whole = report(&format!("dgx-h100 --nodes {nodes} {job}"));
        number(&whole["rows"].as_array().unwrap().iter().find(|row| row["axis"] == "ep").unwrap()["lower_bound_us"])
    };
    assert!(is_near(bound(256), bound(16), 0.01));
}

#[test]
fn a_fault_never_shortens_a_step_by_a_luckier_hash() {
    let job = "dgx-h100 --nodes 16 --fabric leaf-spine --leaf-nodes 1 --routing ecmp --model gpt-oss-120b --batch 128 \
               --seq-len 32768 --parallel tp=2,cp=4,dp=16,etp=1,ep=64";
    let [healthy, damaged] = ["", "--fail-nic 1"].map(|fault| number(&report(&format!("{job} {fault}"))["step_us"]));
    assert!(damaged >= healthy, "{damaged} {healthy}");
}
