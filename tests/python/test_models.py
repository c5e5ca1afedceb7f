"""`tacos step --model` counts the parameters of the model that transformers builds from the same config."""

import copy
import csv
import dataclasses
import json
import random
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch
import transformers

ROOT = Path(__file__).parents[2]
TABLES = ROOT / "src/formats/model_config"
FAMILIES = re.findall(r"^\[(\w+)\]$", (TABLES / "families.toml").read_text(), re.MULTILINE)
MULTIMODAL = [row["name"] for row in csv.DictReader((TABLES / "multimodal.csv").read_text().splitlines()[1:])]
TACOS = Path(sysconfig.get_path("scripts")) / "tacos"
LAYERS = 7

# Sizes that must suit each other.
BOUND = {
    "hidden_size n_embd d_model": 96,
    "num_attention_heads n_head n_heads": 12,
    "num_key_value_heads num_kv_heads": 2,
    "mamba_n_heads mamba_num_heads num_heads": 8,
    "mamba_n_groups n_groups n_group o_groups linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 10,
    "num_experts_per_tok moe_k moe_topk top_k_experts": 3,
    "topk_group": 1,
    "head_dim": 24,
    "mamba_d_ssm": 80,
}
# Sizes that are free, and the values to draw them from.
FREE = {
    "vocab_size vocab_size_per_layer_input max_position_embeddings n_positions": range(200, 300),
    "intermediate_size intermediate_size_mlp dense_intermediate_size n_inner ffn_dim ffn_hidden_size": range(100, 200),
    "moe_intermediate_size shared_intermediate_size shared_expert_intermediate_size": range(20, 90),
    "moe_shared_expert_intermediate_size kv_lora_rank q_lora_rank o_lora_rank hc_lowrank": range(20, 90),
    "qk_nope_head_dim qk_rope_head_dim v_head_dim index_head_dim mamba_head_dim": range(8, 40, 4),
    "linear_key_head_dim linear_value_head_dim linear_head_dim block_multiple_of": range(8, 40, 4),
    "state_size ssm_state_size mamba_d_state mamba_dt_rank time_step_rank": range(5, 30),
    "conv_kernel mamba_d_conv linear_conv_kernel_dim conv_L_cache index_n_heads linear_num_heads hc_mult": range(2, 7),
    "hc_count indexer_n_heads index_kpool short_conv_kernel_size layer_group_size": [2, 4],
    "n_shared_experts num_shared_experts moe_num_shared_experts": range(1, 4),
    "first_k_dense_replace num_dense_layers moe_layer_start_index": range(4),
    "decoder_sparse_step interleave_moe_layer_step moe_layer_interval": range(1, 4),
    "sliding_window attention_chunk_size": range(4, 40),
    "sliding_window_pattern global_attn_every_n_layers no_rope_layer_interval max_window_layers": range(2, 6),
    "num_mtp_layers num_nextn_predict_layers": [0],
    "moe_layer_end_index": [-1, 4],
    "attn_layer_period expert_layer_period": [5, 6],
    "attn_layer_offset expert_layer_offset": range(5),
    "mlp_only_layers attn_layer_indices full_attn_idxs moe_layers": [[1], [0, 3, 6]],
    "moe_latent_size num_ln_in_parallel_attn": [None, 1, 2],
    "hidden_size_per_layer_input": [0, 10],
    "block_ffn_dim_multiplier": [1.0, 1.3],
}
# What a class needs beyond its defaults.
NEEDS = {
    "dbrx": {"attn_config": {"rope_theta": 1e4}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gemma4_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 30},
    "glm4_moe": {"head_dim": 32},
    "glm4v_moe_text": {"head_dim": 32},
    "hunyuan_v1_dense": {"head_dim": 32},
    "hunyuan_v1_moe": {"head_dim": 32},
    "ministral": {"head_dim": 32},
    "nemotron": {"num_key_value_heads": 4},
    "qwen3_vl_moe_text": {"tie_word_embeddings": False},
}
# Keys that cannot be drawn freely in a family.
FIXED = {
    "afmoe": {"attention_bias": False},
    "dbrx": {"tie_word_embeddings": False},
    "deepseek_v4": {"num_key_value_heads": 1, "n_shared_experts": 1},
    "helium": {"head_dim": 8},
    "internlm3": {"attention_bias": True, "mlp_bias": True},
    "laguna": {"attention_bias": False, "moe_apply_router_weight_on_input": False},
    "lfm3": {"attention_bias": False},
    "glm5_next_text": {"qk_rope_head_dim": 0},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3 + ["conv"]},
    "mpt": {"no_bias": True},
}
NOT_READ = ["add_cross_attention", "_remove_final_layer_norm"]

MIXED = ["linear_attention", "full_attention", "linear_attention"] * 2 + ["linear_attention"]
WINDOWS = [kind.replace("linear", "sliding") for kind in MIXED]
SPARSE = ["dense", "sparse", "sparse", "dense", "sparse", "sparse", "sparse"]
CONVOLVED = [kind.replace("linear_attention", "conv") for kind in MIXED]
# Other ways to state the layers and their parts, each over a drawn config.
SPELLINGS = [
    ("nemotron_h", {"hybrid_override_pattern": "MEM*E-ME", "moe_latent_size": 40, "mlp_bias": True}),
    ("nemotron_h", {"layers_block_type": ["mamba", "moe", "attention", "mlp", "moe"], "mamba_d_conv": 9}),
    ("granitemoehybrid", {"layer_types": ["mamba", "attention"] * 3 + ["mamba"], "num_local_experts": 0}),
    ("granitemoeshared", {"shared_intermediate_size": 0}),
    ("jamba", {"num_experts": 1, "num_experts_per_tok": 1, "mamba_expand": 3, "mamba_dt_rank": "auto"}),
    ("falcon_h1", {"mamba_d_ssm": None, "mamba_expand": 3, "head_dim": 16}),
    ("falcon_mamba", {"expand": 16, "intermediate_size": 192}),
    ("lfm2", {"layer_types": CONVOLVED, "block_ff_dim": 333, "tie_embedding": False}),
    ("qwen3_next", {"full_attention_interval": 3}),
    ("qwen3_5_moe_text", {"layer_types": MIXED}),
    ("qwen3_moe", {"num_experts": 0}),
    ("olmo_hybrid", {"num_hidden_layers": 3}),
    ("minimax", {"layer_types": MIXED}),
    ("kimi_linear", {"layer_types": MIXED, "mlp_layer_types": SPARSE}),
    (
        "kimi_linear",
        {"linear_attn_config": {"kda_layers": [1, 2, 4, 5, 6], "full_attn_layers": [3, 7], "head_dim": 10}},
    ),
    ("deepseek_v2", {"q_lora_rank": None}),
    ("deepseek_v32", {"mlp_layer_types": SPARSE}),
    ("glm_moe_dsa", {"index_topk_freq": 3, "index_skip_topk_offset": 3}),
    ("glm_moe_dsa", {"index_topk_pattern": "FSFFSSF"}),
    ("deepseek_v4", {"compress_ratios": [0, 0, 4, 128, 4, 128, 4, 0], "num_nextn_predict_layers": 1}),
    ("deepseek_v4", {"compress_rates": {"compressed_sparse_attention": 8, "heavily_compressed_attention": 32}}),
    ("gemma4_text", {"enable_moe_block": True, "attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    ("gemma4_text", {"layer_types": WINDOWS, "num_kv_shared_layers": 2, "use_double_wide_mlp": True}),
    ("gemma4_unified_text", {"global_head_dim": 40, "num_kv_shared_layers": 1}),
    ("mimo_v2_flash", {"layer_types": WINDOWS, "mlp_layer_types": SPARSE}),
    ("minimax_m3_vl_text", {"sparse_attention_config": {"sparse_attention_freq": [0, 1, 1, 0, 1, 1, 1]}}),
    ("minimax_m3_vl_text", {"moe_layer_freq": [0, 0, 1, 1, 1, 1, 1]}),
    ("laguna", {"num_attention_heads_per_layer": [6, 8, 8, 6, 8, 8, 6], "gating": "per-element"}),
    ("qwen4_text", {"layer_types": MIXED, "indexer_head_dim": 64}),
    ("hunyuan_v1_moe", {"moe_topk": [2] * LAYERS}),
    ("falcon", {"new_decoder_architecture": True, "parallel_attn": True, "num_ln_in_parallel_attn": None}),
    (
        "dbrx",
        {
            "attn_config": {"rope_theta": 1e4, "kv_n_heads": 3},
            "ffn_config": {"ffn_hidden_size": 50, "moe_num_experts": 6, "moe_top_k": 2},
        },
    ),
]


def by_key(table):
    return {key: value for keys, value in table.items() for key in keys.split()}


def report(model):
    """Of a preset's name or of a config."""
    name, text = (model, "") if isinstance(model, str) else ("-", json.dumps(model))
    flags = ["--parallel", "dp=2", "--batch", "2", "--seq-len", "128", "--effort", "quick", "--format", "json"]
    command = [TACOS, "step", "dgx-h100", "--ranks", "0-1", "--model", name, *flags]
    run = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert run.returncode == 0, (run.stderr, model)
    return json.loads(run.stdout)


def counted(model):
    return report(model)["model"]["parameters"]


def class_of(family):
    return transformers.CONFIG_MAPPING["deepseek_v3" if family == "kimi_k2" else family]


def loaded(config):
    keys = {key: copy.deepcopy(value) for key, value in config.items() if key != "model_type"}
    return class_of(config["model_type"])(**keys)


def saved(config):
    """As `save_pretrained` writes it."""
    return json.loads(loaded(config).to_json_string())


def built(config):
    """By transformers. A decoder that it has only within a multimodal model lacks the output."""
    config = loaded(config)
    is_whole = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    with torch.device("meta"):
        model = (transformers.AutoModelForCausalLM if is_whole else transformers.AutoModel).from_config(config)
    has_output = is_whole or getattr(config, "tie_word_embeddings", False)
    return model.num_parameters() + (0 if has_output else config.vocab_size * config.hidden_size)


def nested(config):
    return {"model_type": "llava", "text_config": config}


def drawn(family, seed):
    """A small config, whose keys come from the class alone. An odd seed flips every switch of the one before."""
    rng, switches = random.Random(f"{family} {seed}"), random.Random(f"{family} {seed // 2}")
    bound, free = by_key(BOUND), by_key(FREE)
    config = {"model_type": family, **NEEDS.get(family, {})}
    for field in dataclasses.fields(class_of(family)):
        key = field.name
        if key in NOT_READ or key in vars(transformers.PreTrainedConfig):
            continue
        if key in ("num_hidden_layers", "n_layer", "n_layers"):
            config[key] = LAYERS
        elif key in bound:
            config[key] = bound[key]
        elif key in free:
            config[key] = rng.choice(free[key])
        elif isinstance(field.default, bool):
            config[key] = switches.getrandbits(1) != seed % 2
        elif key.endswith("token_id"):
            config[key] = 0
    if "qk_rope_head_dim" in config and "kv_lora_rank" in config:
        config.pop("head_dim", None)
        config["num_key_value_heads"] = config["num_attention_heads"]
    return config | FIXED.get(family, {})


def assert_equal(config):
    read = report(config)
    assert read["model"]["parameters"] == built(config), config
    # A saved config lists each layer's kind, so equal times show that the patterns of windows are read alike.
    assert report(saved(config)) == read, config


@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_configs(family):
    for seed in range(2):
        assert_equal(drawn(family, seed))


@pytest.mark.parametrize("family", FAMILIES)
def test_keys_that_are_left_out(family):
    rng, free = random.Random(family), by_key(FREE)
    least = {"model_type": family, **NEEDS.get(family, {})}
    if family == "lfm2_moe":
        least["layer_types"] = ["conv", "full_attention"] * 16
    assert counted(nested(least)) == counted(saved(least))
    # The class's own width, with some of the drawn keys.
    kept = ("num_hidden_layers", "n_layer", "n_layers", "layer_types")
    some = {
        key: value
        for key, value in drawn(family, 2).items()
        if key in kept or key.endswith("token_id") or (key in free and "_layer_" not in key and rng.random() < 0.5)
    }
    assert counted(nested(least | some)) == built(least | some), some


@pytest.mark.parametrize(("family", "changes"), SPELLINGS)
def test_other_spellings(family, changes):
    assert_equal(drawn(family, 4) | changes)


@pytest.mark.parametrize("name", MULTIMODAL)
def test_the_decoder_of_a_multimodal_model(name):
    family = transformers.CONFIG_MAPPING[name]().text_config.model_type
    decoder = drawn(family, 0)
    unnamed = {key: value for key, value in decoder.items() if key != "model_type"}
    for outer, inner in [(True, False), (False, True)]:
        config = {"model_type": name, "tie_word_embeddings": outer}
        if name == "llava_onevision1_5":
            config["vision_config"] = {"out_hidden_size": decoder["hidden_size"]}
        config["text_config"] = unnamed | {"tie_word_embeddings": inner}
        expected = built(decoder | {"tie_word_embeddings": loaded(config).tie_word_embeddings})
        assert counted(saved(config) if outer else config) == expected


@pytest.mark.parametrize("path", sorted((ROOT / "collectives/models").iterdir()), ids=lambda path: path.stem)
def test_presets(path):
    assert counted(path.stem) == built(json.loads(path.read_text()))
