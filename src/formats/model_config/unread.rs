//! The refusal of keys that change the layout and were not read.

use super::keys::{Keys, Result, last_part};
use serde_json::Value;

/// Parts of the names of keys that add, replace or resize a part of the model.
const LAYOUT: &[&str] = &[
    "attn_layer",
    "attn_res",
    "attn_type",
    "audio_config",
    "block_config",
    "block_type",
    "compress_rat",
    "cross_att",
    "dense_layer",
    "dense_replace",
    "encoder_decoder",
    "expert",
    "ffn_",
    "full_attention",
    "hc_count",
    "hc_mult",
    "head_dim",
    "hybrid",
    "index_",
    "intermediate_size_",
    "kv_channels",
    "kv_heads",
    "layer_types",
    "linear_",
    "lora_rank",
    "mamba",
    "mlp_only",
    "moe",
    "multi_query",
    "output_gate",
    "ple_layer",
    "per_layer",
    "shared",
    "sparse_attention",
    "sparse_step",
    "ssm",
    "use_cla",
    "use_mla",
    "vision_config",
];

/// Parts of the names of keys that set how a part is started, trained or run, and not its size.
const HARMLESS: &[&str] = &[
    "_act",
    "_alpha",
    "_beta",
    "_bias",
    "_coef",
    "_dropout",
    "_dtype",
    "_factor",
    "_implementation",
    "_kernels",
    "_limit",
    "_loss",
    "_lower_bound",
    "_mode",
    "_multiplier",
    "_overlap",
    "a_log_",
    "chunk_size",
    "drop",
    "dt_",
    "fp32",
    "init_",
    "jitter",
    "mambapy",
    "mtp_",
    "normalize",
    "theta",
];

/// Null, false, 0 and an empty list change nothing.
pub fn refuse(keys: &Keys<'_>) -> Result<()> {
    let assumes = &keys.family.assumes;
    let is_as_assumed = |value: &Value, assumed: &Value| match value {
        Value::Array(each) => each.iter().all(|it| it == assumed),
        _ => value == assumed || value.is_number() && value.as_f64() == assumed.as_f64(),
    };
    let broken = assumes.iter().find(|(name, it)| keys.stated(name).is_some_and(|value| !is_as_assumed(value, it)));
    let is_layout = |name: &str| {
        let has = |parts: &[&str]| parts.iter().any(|part| last_part(name).contains(part));
        has(LAYOUT) && !has(HARMLESS) && !assumes.contains_key(name)
    };
    let unread = keys.unknown().find(|(name, value)| is_layout(name) && !is_off(value));
    broken.or(unread).map_or(Ok(()), |(name, _)| Err(keys.unread(name)))
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_on) => !is_on,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(_) => false,
        Value::Array(values) => values.is_empty(),
        Value::Object(values) => values.is_empty(),
    }
}
