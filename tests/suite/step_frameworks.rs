//! The lines that `tacos step` prints for each framework, and the splits that it refuses. tests/python/test_layouts.py
//! holds them against the frameworks themselves.

use crate::{Run, Sandbox};
use serde_json::{Value, json};
use std::process::Command;

/// All orders are as fast on a full mesh, so the best is the one that is written.
fn on_mesh(npus: u32, gpu: &str, name: &str, text: &str, flags: &str) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("mesh.toml", format!("kind = 'full'\nnpus = {npus}\ngpu = '{gpu}'\nlatency = '1 ms'"));
    sandbox.write(name, text).run(&format!("step mesh.toml {flags} --no-relay --effort quick"))
}

fn model(more: Value) -> String {
    let mut config = json!({
        "model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 8, "vocab_size": 1024,
        "num_attention_heads": 8, "num_key_value_heads": 2, "tie_word_embeddings": false,
    });
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    config.to_string()
}

fn experts(family: &str) -> String {
    model(json!({"model_type": family, "num_local_experts": 8, "num_experts_per_tok": 2}))
}

fn mamba(pattern: &str) -> String {
    model(json!({
        "model_type": "nemotron_h", "hybrid_override_pattern": pattern, "num_hidden_layers": pattern.len(),
        "head_dim": 32, "mamba_num_heads": 4, "mamba_head_dim": 128, "n_groups": 2,
    }))
}

fn split(npus: u32, config: &str, flags: &str) -> Run {
    on_mesh(
        npus,
        "h100",
        "config.json",
        config,
        &format!("--model config.json --batch 24 --seq-len 64 --parallel {flags}"),
    )
}

fn best(npus: u32, config: &str, flags: &str) -> Value {
    split(npus, config, &format!("{flags} --format json")).json()["best"].take()
}

fn of_file(npus: u32, head: &str, lines: &[(&str, &str)]) -> Value {
    let line = |(axis, kind): &(&str, &str)| format!("\n[[traffic]]\naxis = '{axis}'\nkind = '{kind}'\nsize = '1 KB'");
    let text = head.to_owned() + &String::from_iter(lines.iter().map(line));
    on_mesh(npus, "h100", "step.toml", &text, "step.toml --format json").json()["best"].take()
}

#[track_caller]
fn has(text: &Value, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| text.as_str().is_some_and(|it| it.contains(phrase))), "{phrases:?} in {text}");
}

#[test]
fn megatron_gets_its_own_fastest_order_where_it_cannot_lay_the_best() {
    let refused = best(8, &model(json!({})), "cp=2,pp=2,dp=2");
    assert_eq!([&refused["megatron"], &refused["megatron_flags"]], [&Value::Null; 2]);
    has(&refused["megatron_caveat"], &["pp must be last"]);
    assert_eq!(refused["megatron_fallback"]["order"], "cp=2,dp=2,pp=2");
    assert_eq!(refused["megatron_fallback"]["megatron_environment"], "CUDA_DEVICE_MAX_CONNECTIONS=1");

    let mapped = best(8, &model(json!({})), "tp=2,pp=2,dp=2");
    assert_eq!([&mapped["megatron"], &mapped["megatron_fallback"]], [&json!("tp-cp-ep-pp-dp"), &Value::Null]);
    has(&mapped["megatron_flags"], &["--use-tp-pp-dp-mapping"]);

    let without_flag = best(4, &model(json!({})), "dp=2,tp=2");
    assert_eq!([&without_flag["megatron"], &without_flag["megatron_flags"]], [&json!("cp-ep-dp-tp-pp"), &Value::Null]);
    assert_eq!(without_flag["megatron_fallback"]["order"], "tp=2,dp=2");
}

#[test]
fn a_fallback_costs_what_the_ranking_says() {
    let sandbox = Sandbox::new();
    let line = |axis, size| format!("[[traffic]]\naxis = '{axis}'\nkind = 'all-reduce'\nsize = '{size}'\n");
    sandbox.write("step.toml", format!("axes = 'tp=2,dp=2'\n{}{}", line("tp", "1 KB"), line("dp", "1 GB")));
    let report = sandbox.run("step dgx-a100 --nodes 2 --ranks 0,1,8,9 step.toml --effort quick --format json").json();
    let [fastest, other] = [0, 1].map(|at| report["orders"][at]["predicted_us"].as_f64().unwrap());
    assert_eq!(report["best"]["order"], "dp=2,tp=2");
    for key in ["megatron_fallback", "torchtitan_fallback"] {
        let extra = report["best"][key]["extra_us"].as_f64().unwrap();
        assert!(extra > fastest && (extra - (other - fastest)).abs() < 1e-3, "{report}");
    }
}

#[test]
fn a_step_file_gets_what_its_names_and_lines_tell() {
    let plain = of_file(4, "axes = 'model=2,data=2'", &[("model", "all-reduce"), ("data", "all-reduce")]);
    assert_eq!(plain["megatron_flags"], "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 1");
    has(&plain["torchtitan"], &["(tensor_parallel_degree=2, data_parallel_replicate_degree=2)"]);

    let hybrid = of_file(6, "axes = 'fsdp=3,data=2'", &[("fsdp", "all-gather"), ("data", "all-reduce")]);
    has(&hybrid["megatron_flags"], &["--num-distributed-optimizer-instances 2"]);
    has(&hybrid["torchtitan"], &["(data_parallel_shard_degree=3, data_parallel_replicate_degree=2)"]);

    let head = "axes = 'tp=2,dp=2'\nfold = { over = 'tp,dp', into = 'ep=4' }";
    let folded = of_file(4, head, &[("ep", "all-to-all"), ("dp", "all-gather")]);
    has(&folded["megatron_flags"], &["--expert-model-parallel-size 4 --expert-tensor-parallel-size 1"]);
    has(&folded["pytorch_experts"], &[r#"(4,), mesh_dim_names=("ep",))"#]);

    for (axes, line, cause) in [
        ("tp=2,rows=2,one=1", ("rows", "all-reduce"), "no parallelism called \"rows\""),
        ("tp=2,pp=2", ("pp,tp", "shift"), "no groups on \"pp,tp\""),
    ] {
        let best = of_file(4, &format!("axes = '{axes}'"), &[line]);
        assert_eq!([&best["megatron"], &best["torchtitan"]], [&Value::Null; 2]);
        ["megatron_caveat", "torchtitan_caveat"].iter().for_each(|key| has(&best[key], &[cause]));
    }
}

#[test]
fn a_split_that_no_framework_runs_is_refused_with_the_rules() {
    let (dense, tied) = (model(json!({})), model(json!({"tie_word_embeddings": true})));
    let narrow = |family| json!({"model_type": family, "intermediate_size": 510, "num_local_experts": 8});
    for (npus, config, flags, phrases) in [
        (3, &dense, "tp=3", &["tp=3 does not divide the 8 attention heads"][..]),
        (4, &model(json!({"intermediate_size": 510})), "tp=4", &["tp=4 does not divide the 510 channels"]),
        (4, &model(narrow("mixtral")), "tp=4,etp=4", &["etp=4 does not divide the 510 channels of an expert"]),
        (2, &experts("mixtral"), "tp=2 --no-sequence-parallel", &["need sequence parallelism"]),
        (3, &dense, "cp=3", &["2 x cp=3 does not divide the 64 tokens"]),
        (2, &dense, "cp=2 --no-flash-attention", &["Megatron: cp needs fused attention", "torchtitan: "]),
        (2, &experts("gpt_oss"), "tp=2,etp=2", &["experts with biases; set etp=1"]),
        (8, &mamba("M-M*"), "cp=8", &["tp=1 x cp=8 does not divide the 4 heads of a recurrent layer"]),
        (4, &tied, "dp=2,pp=2 --sharding fsdp", &["Megatron: its FSDP takes no pipeline", "no tied embedding"]),
        (4, &dense, "pp=4 --virtual-stages 2 --micro-batch 4", &["pp=4 does not divide the 6 micro-batches"]),
    ] {
        split(npus, config, flags).fails(2, phrases);
    }
}

#[test]
fn a_split_that_one_framework_refuses_only_loses_that_line() {
    let dense = model(json!({}));
    for (npus, config, flags, cause) in [
        (2, &dense, "dp=2", "no ZeRO-1"),
        (4, &dense, "tp=4", "tp=4 does not divide the 2 key-value heads"),
        (2, &dense, "cp=2 --sharding none", "shards the weights over cp"),
        (2, &dense, "dp=2 --sharding fsdp --precision fp8", "needs Blackwell"),
        (4, &dense, "pp=4 --micro-batch 8", "a micro-batch for each stage"),
        (4, &experts("mixtral"), "tp=2,ep=2 --sharding fsdp", "add etp=1"),
    ] {
        let best = best(npus, config, flags);
        assert!(best["megatron_flags"].is_string() && best["torchtitan"].is_null(), "{flags}: {best}");
        has(&best["torchtitan_caveat"], &[cause]);
    }
    let best = best(4, &dense, "dp=2,pp=2 --sharding fsdp");
    assert!(best["megatron"].is_null() && best["megatron_fallback"].is_null() && best["torchtitan"].is_string());
}

#[test]
fn tensor_traffic_is_overlapped_only_with_sequence_parallelism() {
    for (more, is_asked) in [("", true), ("--no-sequence-parallel", false)] {
        let best = best(4, &model(json!({})), &format!("tp=2,dp=2 --sharding fsdp --fp32-gradients {more}"));
        has(&best["megatron_flags"], &["--megatron-fsdp-main-grads-dtype fp32"]);
        assert_eq!(best["megatron_flags"].to_string().contains("--tp-comm-overlap"), is_asked);
        assert_eq!(best["torchtitan"].to_string().contains("AsyncTensorParallelTransform"), is_asked);
    }
}

#[test]
fn the_flags_follow_the_gpu() {
    let flags = |gpu, more| {
        let line = format!("--model m.json --batch 8 --seq-len 64 --parallel tp=2,etp=1,ep=2 {more} --format json");
        on_mesh(2, gpu, "m.json", &experts("mixtral"), &line).json()["best"]["megatron_flags"].take()
    };
    has(&flags("h100", "--precision fp8"), &["--fp8-recipe tensorwise", "backend deepep", "--grad-reduce-in-bf16"]);
    has(&flags("gb200", "--precision fp8"), &["--fp8-recipe mxfp8", "backend hybridep"]);
    let old = flags("v100", "--recompute=selective --fp32-gradients");
    has(&old, &["--fp16 --accumulate-allreduce-grads-in-fp32", "--recompute-modules layernorm --"]);
    assert!(!old.to_string().contains("grouped-gemm"));
}

/// The pattern is longer than a line, and means something to a shell.
#[test]
fn a_shell_reads_the_wrapped_flags_as_they_stand_in_json() {
    let (config, flags) = (mamba(&"M-M*".repeat(60)), "pp=2 --virtual-stages 2");
    let report = split(2, &config, flags).ok();
    assert!(report.lines().all(|line| line.chars().count() <= 120), "{report}");
    let words = |text: &str| {
        let printed = Command::new("sh").args(["-c", &format!("printf '%s\\n' {text}\nexit")]).output().unwrap();
        String::from_utf8(printed.stdout).unwrap()
    };
    let pasted = words(report.split_once("Megatron's flags").unwrap().1.split_once("\ntorchtitan").unwrap().0);
    assert_eq!(pasted, words(best(2, &config, flags)["megatron_flags"].as_str().unwrap()));
    let pattern = vec!["M-M*".repeat(15); 4].join("|");
    assert!(pasted.contains(&format!("--hybrid-layer-pattern\n{pattern}\n")), "{pasted}");
}
