//! The configs that `tacos step --model` counts, and those that it refuses.

use crate::{Run, Sandbox};
use serde_json::{Value, json};

/// Four layers of width 64 with eight heads, a block of width 100 and 500 tokens, and then `changes`.
fn config(family: &str, changes: Value) -> Value {
    let mut config = json!({
        "model_type": family, "hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 8,
        "intermediate_size": 100, "vocab_size": 500,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

fn step(config: impl ToString) -> Run {
    let sandbox = Sandbox::new();
    sandbox
        .write("c.json", config.to_string())
        .write("t.toml", "kind = 'full'\nnpus = 2\nbandwidth = '1 GB/s'\nlatency = 0");
    sandbox.run("step t.toml --model c.json --parallel dp=2 --effort quick --format json")
}

#[test]
fn each_kind_of_family_is_counted() {
    let (words, gated, plain, full) = (500 * 64, 3 * 64 * 100, 2 * 64 * 100, 4 * 64 * 64);
    let grouped = |kv_heads: u64, head: u64| 2 * 64 * head * (8 + kv_heads);
    let (expert, router) = (3 * 64 * 10, 64 * 6);
    let latent = 64 * 8 * (6 + 2) + 64 * (16 + 2) + 16 * 8 * (6 + 4) + 8 * 4 * 64;
    for (family, changes, parameters) in [
        ("llama", json!({"num_experts": 0, "is_encoder_decoder": false}), 2 * words + 4 * (full + gated)),
        ("cohere", json!({"num_key_value_heads": 2}), words + 4 * (grouped(2, 8) + gated)),
        ("gemma2", json!({"layer_types": ["sliding_attention"]}), words + 4 * (grouped(4, 256) + gated)),
        ("arcee", json!({}), 2 * words + 4 * (full + plain)),
        ("gpt2", json!({"intermediate_size": null, "n_positions": 90}), words + 90 * 64 + 4 * (full + 8 * 64 * 64)),
        ("falcon", json!({"num_kv_heads": 8}), words + 4 * (grouped(1, 8) + plain)),
        ("falcon", json!({"num_kv_heads": 2, "new_decoder_architecture": true}), words + 4 * (grouped(2, 8) + plain)),
        (
            "mixtral",
            json!({"num_local_experts": 6, "num_experts_per_tok": 2}),
            2 * words + 4 * (full + 6 * gated + router),
        ),
        (
            "qwen2_moe",
            json!({"num_key_value_heads": 8, "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10,
                   "shared_expert_intermediate_size": 20, "decoder_sparse_step": 2, "mlp_only_layers": []}),
            2 * words + 4 * full + 2 * gated + 2 * (8 * expert + router + 64),
        ),
        (
            "deepseek_v3",
            json!({"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10, "q_lora_rank": null,
                   "kv_lora_rank": 16, "qk_nope_head_dim": 6, "qk_rope_head_dim": 2, "v_head_dim": 4}),
            2 * words + 4 * latent + 3 * gated + 7 * expert + router,
        ),
    ] {
        assert_eq!(step(config(family, changes)).json()["model"]["parameters"], parameters, "{family}");
    }
}

#[test]
fn what_python_writes_for_infinity_is_read() {
    let with = |key: &str| step(config("llama", json!({key: "HERE"})).to_string().replace("\"HERE\"", "Infinity"));
    assert_eq!(with("clip_qkv").json()["model"], step(config("llama", json!({}))).json()["model"]);
    with("num_key_value_heads").fails(2, &["`num_key_value_heads` needs a whole number"]);
}

#[test]
fn other_families_are_refused_by_name() {
    step(config("zamba", json!({}))).fails(2, &["c.json:1", "zamba", "does not read", "step file"]);
    step(json!({"model_type": "bart", "encoder_layers": 6})).fails(2, &["bart", "does not read"]);
    step(config("", json!({"model_type": null}))).fails(2, &["`model_type`"]);
    let nested = |family| step(json!({"model_type": "llava", "text_config": config(family, json!({}))}));
    nested("llama").fails(2, &["`text_config`", "llava", "give that object"]);
    nested("rwkv").fails(2, &["rwkv", "does not read"]);
}

#[test]
fn keys_that_change_the_layout_are_refused_by_name() {
    for (family, key, value) in [
        ("llama", "num_local_experts", json!(8)),
        ("llama", "kv_lora_rank", json!(16)),
        ("llama", "mamba_d_state", json!(16)),
        ("llama", "layer_types", json!(["full_attention", "linear_attention"])),
        ("llama", "is_encoder_decoder", json!(true)),
        ("gpt2", "add_cross_attention", json!(true)),
        ("gpt2", "num_key_value_heads", json!(2)),
        ("opt", "word_embed_proj_dim", json!(32)),
        ("qwen3_moe", "mlp_only_layers", json!([0])),
        ("qwen3_moe", "n_shared_experts", json!(1)),
        ("qwen3_moe", "moe_layer_freq", json!(2)),
    ] {
        let experts = json!({"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10});
        let mut config = config(family, if family == "qwen3_moe" { experts } else { json!({}) });
        step(&config).ok();
        config[key] = value;
        step(config).fails(2, &[&format!("`{key}` changes the layout"), family]);
    }
}

#[test]
fn impossible_models_are_refused() {
    let most = 1 << 20;
    for (changes, cause) in [
        (json!({"num_experts_per_tok": 7}), "only 6 experts"),
        (json!({"num_experts_per_tok": 4, "n_group": 2, "topk_group": 1}), "only 3 experts"),
        (json!({"n_group": 4, "topk_group": 1}), "must divide the 6 experts"),
        (json!({"n_group": 2, "topk_group": 3}), "more than the 2 groups"),
        (json!({"num_experts": 12}), "remove one"),
        (json!({"num_key_value_heads": 3}), "must divide its 8 heads"),
        (json!({"num_key_value_heads": 0}), "whole number from 1"),
        (json!({"hidden_size": 60}), "must divide the hidden size"),
        (json!({"max_position_embeddings": -1}), "whole number from 1"),
        (json!({"tie_word_embeddings": "no"}), "true or false"),
        (json!({"vocab_size": null}), "`vocab_size` is missing"),
        (json!({"hidden_size": most, "intermediate_size": most, "num_hidden_layers": most}), "parameters"),
    ] {
        let mut config = config("mixtral", json!({"num_local_experts": 6, "num_experts_per_tok": 2}));
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        step(config).fails(2, &["c.json", cause]);
    }
}
