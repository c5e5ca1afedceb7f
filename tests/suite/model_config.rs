//! The configs that `tacos step --model` counts, and those that it refuses.

use crate::{Run, Sandbox, tacos};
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

fn parameters(config: Value) -> Value {
    step(config).json()["model"]["parameters"].take()
}

/// tests/python/test_models.py holds every family against transformers.
#[test]
fn each_kind_of_family_is_counted() {
    let (words, gated, plain, full) = (500 * 64, 3 * 64 * 100, 2 * 64 * 100, 4 * 64 * 64);
    let grouped = |kv_heads: u64, head: u64| 2 * 64 * head * (8 + kv_heads);
    let (expert, router) = (3 * 64 * 10, 64 * 6);
    let latent = 64 * 8 * (6 + 2) + 64 * (16 + 2) + 16 + 16 * 8 * (6 + 4) + 8 * 4 * 64;
    let mamba = 64 * (2 * 128 + 2 * 16 + 8) + (128 + 2 * 16) * 5 + 3 * 8 + 128 + 128 * 64;
    for (family, changes, matrices, norms) in [
        ("llama", json!({"num_experts": 0, "is_encoder_decoder": false}), 2 * words + 4 * (full + gated), 9),
        ("cohere", json!({"num_key_value_heads": 2}), words + 4 * (grouped(2, 8) + gated), 5),
        ("gemma2", json!({}), words + 4 * (grouped(4, 256) + gated), 17),
        ("arcee", json!({}), 2 * words + 4 * (full + plain), 9),
        (
            "gpt2",
            json!({"intermediate_size": null, "n_positions": 90}),
            words + 90 * 64 + 4 * (full + 8 * 64 * 64 + 9 * 64),
            18,
        ),
        ("falcon", json!({"num_kv_heads": 8}), words + 4 * (grouped(1, 8) + plain), 10),
        (
            "falcon",
            json!({"num_kv_heads": 2, "new_decoder_architecture": true}),
            words + 4 * (grouped(2, 8) + plain),
            18,
        ),
        (
            "mixtral",
            json!({"num_local_experts": 6, "num_experts_per_tok": 2}),
            2 * words + 4 * (full + 6 * gated + router),
            9,
        ),
        (
            "qwen2_moe",
            json!({"num_key_value_heads": 8, "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10,
                   "shared_expert_intermediate_size": 20, "mlp_only_layers": [0, 2]}),
            2 * words + 4 * (full + 3 * 64) + 2 * gated + 2 * (8 * expert + router + 64),
            9,
        ),
        (
            "deepseek_v3",
            json!({"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10, "q_lora_rank": null,
                   "kv_lora_rank": 16, "qk_nope_head_dim": 6, "qk_rope_head_dim": 2, "v_head_dim": 4}),
            2 * words + 4 * latent + 3 * gated + 7 * expert + router,
            9,
        ),
        (
            "bamba",
            json!({"attn_layer_indices": [2], "mamba_n_heads": 8, "mamba_d_state": 16}),
            2 * words + full + 3 * mamba + 4 * gated,
            9,
        ),
    ] {
        assert_eq!(parameters(config(family, changes)), matrices + norms * 64, "{family}");
    }
}

#[test]
fn a_preset_is_a_model() {
    let run = |name| tacos(&format!("step dgx-h100 --model {name} --parallel dp=8 --effort quick --format json"));
    assert_eq!(run("llama3-8b").json()["model"]["parameters"], 8_030_261_248u64);
    run("lama3-8b").fails(2, &["no model file or preset", "llama3-8b"]);
    assert!(tacos("topo").ok().contains("mixtral-8x7b     Mixtral 8x7B: 2 of 8 experts, 32 layers\n"));
}

#[test]
fn a_multimodal_model_gives_its_decoder() {
    let tied = |is_tied: bool| json!({"tie_word_embeddings": is_tied});
    let around = |name: &str, mut outer: Value, decoder: Value| {
        outer["model_type"] = name.into();
        outer["text_config"] = decoder;
        parameters(outer)
    };
    let [untied_alone, tied_alone] = [false, true].map(|is_tied| parameters(config("llama", tied(is_tied))));
    assert_eq!(around("llava", json!({}), config("", json!({"model_type": null}))), untied_alone);
    assert_eq!(around("smolvlm", json!({}), config("llama", tied(true))), tied_alone);
    assert_eq!(around("smolvlm", tied(false), config("llama", tied(true))), untied_alone);
    assert_eq!(around("llava", tied(false), config("llama", tied(true))), tied_alone);
    assert_eq!(around("llava", json!({}), json!({})), 6_738_415_616u64);
    let flat = |family, changes| parameters(config(family, changes));
    assert_eq!(flat("qwen2_vl", json!({"vision_config": {}})), flat("qwen2", json!({"num_key_value_heads": 8})));
    step(json!({"model_type": "llava"})).fails(2, &["`text_config` needs the decoder's keys"]);
    let vision_first = "{\"vision_config\": {\"hidden_size\": 8},\n\"text_config\": {\"hidden_size\": 0},\n";
    step(format!("{vision_first}\"model_type\": \"llava\"}}")).fails(2, &["c.json:2", "`hidden_size`"]);
}

#[test]
fn only_a_nested_config_may_leave_out_its_dimensions() {
    for key in ["hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size"] {
        let mut config = config("llama", json!({}));
        config.as_object_mut().unwrap().remove(key);
        step(&config).fails(2, &[&format!("`{key}` is missing")]);
        step(json!({"model_type": "llava", "text_config": config})).ok();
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
    let nested = |outer, family| step(json!({"model_type": outer, "text_config": config(family, json!({}))}));
    nested("flamingo", "llama").fails(2, &["flamingo", "does not read"]);
    nested("llava", "rwkv").fails(2, &["rwkv", "does not read"]);
}

#[test]
fn keys_that_change_the_layout_are_refused_by_name() {
    for (family, key, value) in [
        ("llama", "num_local_experts", json!(8)),
        ("llama", "kv_lora_rank", json!(16)),
        ("llama", "mamba_d_state", json!(16)),
        ("llama", "layer_types", json!(["full_attention", "linear_attention"].repeat(2))),
        ("llama", "is_encoder_decoder", json!(true)),
        ("gpt2", "add_cross_attention", json!(true)),
        ("gpt2", "num_key_value_heads", json!(2)),
        ("opt", "word_embed_proj_dim", json!(32)),
        ("qwen3_5_text", "attn_output_gate", json!(false)),
        ("qwen3_5_text", "layer_types", json!(["linear_attention", "mlp"].repeat(2))),
        ("qwen4_moe_text", "ple_layer_ids", json!([2])),
        ("qwen3_moe", "moe_latent_size", json!(16)),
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
        (json!({"n_group": 4, "topk_group": 1}), "must divide its 6 experts"),
        (json!({"n_group": 2, "topk_group": 3}), "more than the 2 groups"),
        (json!({"num_experts": 12}), "remove one"),
        (json!({"num_key_value_heads": 3}), "must divide its 8 heads"),
        (json!({"num_key_value_heads": 0}), "whole number from 1"),
        (json!({"hidden_size": 60}), "must divide the hidden size"),
        (json!({"max_position_embeddings": -1}), "whole number from 1"),
        (json!({"tie_word_embeddings": "no"}), "true or false"),
        (json!({"vocab_size": null}), "`vocab_size` is missing"),
        (json!({"hidden_size": most, "intermediate_size": most, "num_hidden_layers": 4096}), "parameters"),
        (json!({"num_hidden_layers": 4097}), "from 1 to 4096"),
        (json!({"layer_types": ["full_attention"]}), "the model has 4 layers"),
        (json!({"num_experts_per_tok": [1, 2, 2, 2]}), "differs between layers"),
    ] {
        let mut config = config("mixtral", json!({"num_local_experts": 6, "num_experts_per_tok": 2}));
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        step(config).fails(2, &["c.json", cause]);
    }
}

#[test]
fn impossible_hybrids_are_refused() {
    for (family, changes, cause) in [
        (
            "nemotron_h",
            json!({"hybrid_override_pattern": "M*X-"}),
            "`hybrid_override_pattern` changes the layout with \"X\"",
        ),
        ("nemotron_h", json!({"hybrid_override_pattern": "M*-"}), "has 3 entries"),
        ("nemotron_h", json!({"hybrid_override_pattern": ""}), "from 1 to 4096 layers"),
        ("nemotron_h", json!({"n_groups": 3}), "must divide its 128 Mamba heads"),
        ("mamba2", json!({"num_heads": 8}), "8 heads share 128 channels"),
        ("jamba", json!({"attn_layer_offset": 8}), "less than its period"),
        ("bamba", json!({"attn_layer_indices": "2"}), "needs a list"),
        ("qwen3_next", json!({"linear_num_key_heads": 5}), "must divide its 32 linear value heads"),
    ] {
        step(config(family, changes)).fails(2, &["c.json", cause]);
    }
}

#[test]
fn keys_that_only_sound_like_layout_are_accepted() {
    for (family, keys) in [
        ("qwen3_5_text", json!({"attn_output_gate": true, "mamba_ssm_dtype": "float32", "mlp_only_layers": []})),
        ("qwen3_5_moe_text", json!({"attn_output_gate": true, "output_gate_type": "swish"})),
        ("qwen3_next", json!({"attn_output_gate": true, "use_sliding_window": false})),
        ("nemotron_h", json!({"mamba_expand": 2, "mamba_hidden_act": "silu", "mtp_hybrid_override_pattern": "*E"})),
        ("falcon_h1", json!({"ssm_multipliers": [0.5, 0.25], "mamba_use_mlp": true, "mamba_chunk_size": 128})),
        ("minimax", json!({"layernorm_linear_attention_alpha": 3.5, "shared_moe_mode": "sigmoid"})),
        ("minimax_m2", json!({"attn_type_list": [1, 1, 1, 1], "shared_intermediate_size": 0})),
        ("ernie4_5_moe", json!({"moe_capacity": [64, 64, 64], "moe_gate": "topk", "moe_use_aux_free": true})),
        ("kimi_linear", json!({"head_dim": 72, "moe_layer_freq": 1, "moe_router_activation_func": "sigmoid"})),
    ] {
        assert_eq!(parameters(config(family, keys)), parameters(config(family, json!({}))), "{family}");
    }
}
