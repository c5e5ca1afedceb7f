//! A Hugging Face `config.json`, of a dense decoder or a mixture of experts.

use super::text::{InputError, Source};
use crate::model::transformer::{Mixture, Transformer};
use serde_json::{Map, Value};

/// Keeps every product of three dimensions within a `u64`.
const LARGEST: u64 = 1 << 20;

/// Families whose feed-forward block has two matrices. A gated one has three.
const UNGATED: [&str; 11] =
    ["gpt2", "gpt_neox", "gptj", "gpt_bigcode", "opt", "bloom", "falcon", "phi", "starcoder2", "nemotron", "bert"];

struct Config<'a> {
    source: &'a Source,
    keys: &'a Map<String, Value>,
}

pub fn read(source: &Source) -> Result<Transformer, InputError> {
    let whole: Value = serde_json::from_str(&source.text)
        .map_err(|error| source.error(format!("invalid JSON: {error}; give the model's config.json")))?;
    // A multimodal model keeps its decoder's keys apart.
    let keys = whole.get("text_config").unwrap_or(&whole).as_object();
    let config = Config {
        source,
        keys: keys.ok_or_else(|| source.error("this is no JSON object; give the model's config.json"))?,
    };

    let hidden = config.need(&["hidden_size", "n_embd", "d_model"])?;
    let layers = config.need(&["num_hidden_layers", "n_layer", "n_layers", "num_layers"])?;
    let heads = config.need(&["num_attention_heads", "n_head", "n_heads"])?;
    let is_set = |key| config.keys.get(key).or(whole.get(key)).and_then(Value::as_bool);
    let all_heads = if is_set("multi_query") == Some(true) { 1 } else { heads };
    let kv_heads = config.get(&["num_key_value_heads", "num_kv_heads"])?.unwrap_or(all_heads);
    let head = config.get(&["head_dim"])?.unwrap_or(hidden.div_ceil(heads));
    let (attention, kv_width) = match config.get(&["kv_lora_rank"])? {
        Some(rank) => config.latent_attention(hidden, heads, rank)?,
        None => (2 * hidden * head * (heads + kv_heads), 2 * kv_heads * head),
    };
    let family = config.keys.get("model_type").and_then(Value::as_str).unwrap_or_default();
    let (is_gated, widths) = (!UNGATED.contains(&family), ["intermediate_size", "n_inner", "ffn_dim"]);
    let width = if is_gated { config.need(&widths)? } else { config.get(&widths)?.unwrap_or(4 * hidden) };
    let block = |width: u64| hidden * width * if is_gated { 3 } else { 2 };
    let is_tied = is_set("tie_word_embeddings").unwrap_or(family == "gpt2" || family.starts_with("gemma"));

    let experts = config.get(&["num_local_experts", "num_experts", "n_routed_experts"])?.filter(|&count| count > 1);
    let mixture = experts.map(|experts| {
        let expert_width = config.get(&["moe_intermediate_size"])?.unwrap_or(width);
        let shared_width = config.get(&["n_shared_experts"])?.map(|count| count * expert_width);
        let shared_width = shared_width.or(config.get(&["shared_expert_intermediate_size"])?).unwrap_or(0);
        let every = config.get(&["decoder_sparse_step", "interleave_moe_layer_step"])?.unwrap_or(1);
        Ok(Mixture {
            layers: layers.saturating_sub(config.get(&["first_k_dense_replace"])?.unwrap_or(0)) / every,
            experts,
            per_token: config.need(&["num_experts_per_tok", "experts_per_token"])?,
            expert: block(expert_width),
            shared: block(shared_width) + hidden * experts,
        })
    });
    Ok(Transformer {
        hidden,
        layers,
        extra_layers: config.get(&["num_nextn_predict_layers"])?.unwrap_or(0),
        heads,
        kv_heads,
        kv_width,
        attention,
        feed_forward: block(config.get(&["intermediate_size_mlp"])?.unwrap_or(width)),
        embeddings: config.need(&["vocab_size"])? * hidden * if is_tied { 1 } else { 2 },
        longest_sequence: ["max_position_embeddings", "n_positions"]
            .iter()
            .find_map(|key| config.keys.get(*key)?.as_u64()),
        mixture: mixture.transpose()?.filter(|mixture| mixture.layers > 0),
    })
}

impl Config<'_> {
    /// The value of the first of `names` that has one. Null and 0 say that a model lacks the part.
    fn get(&self, names: &[&str]) -> Result<Option<u64>, InputError> {
        let found = names.iter().find_map(|name| Some((name, self.keys.get(*name).filter(|value| !value.is_null())?)));
        let Some((name, value)) = found else { return Ok(None) };
        match value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()) {
            Some(0.0) => Ok(None),
            Some(number) if number.fract() == 0.0 && (1.0..=LARGEST as f64).contains(&number) => {
                Ok(Some(number as u64))
            }
            _ => {
                let at = self.source.text.find(&format!("\"{name}\"")).unwrap_or(0);
                Err(self
                    .source
                    .error_at(at..at + name.len() + 2, format!("`{name}` needs a whole number up to {LARGEST}")))
            }
        }
    }

    fn need(&self, names: &[&str]) -> Result<u64, InputError> {
        let missing =
            || self.source.error(format!("`{}` is missing or zero; add it, or give the model's config.json", names[0]));
        self.get(names)?.ok_or_else(missing)
    }

    /// The parameters and the width of the keys and values, where low-rank projections make them, as in DeepSeek.
    fn latent_attention(&self, hidden: u64, heads: u64, rank: u64) -> Result<(u64, u64), InputError> {
        let (plain, rotary, value) =
            (self.need(&["qk_nope_head_dim"])?, self.need(&["qk_rope_head_dim"])?, self.need(&["v_head_dim"])?);
        let queries = heads * (plain + rotary);
        let query = self.get(&["q_lora_rank"])?.map_or(hidden * queries, |rank| rank * (hidden + queries));
        let keys_and_values = hidden * (rank + rotary) + rank * heads * (plain + value);
        Ok((query + keys_and_values + heads * value * hidden, heads * (plain + rotary + value)))
    }
}
