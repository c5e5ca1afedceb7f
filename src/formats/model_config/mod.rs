//! A Hugging Face `config.json`, of a dense decoder or a mixture of experts in a family that tacos can count.

mod family;
mod keys;

use super::text::{InputError, Preset, Source, presets};
use crate::model::step::Router;
use crate::model::transformer::{self as shape, BlockKind, Cut, Matrix, Transformer};
use crate::support::names::joined;
use family::{Attention, Block, Experts, Family};
use keys::{Keys, error_at_key};
use serde_json::Value;

/// The configs in `collectives/models/`.
pub const PRESETS: &[Preset] = presets!("collectives/models", ".json":
    "llama3-8b", "llama3-70b", "llama3-405b", "gpt3-175b", "mixtral-8x7b", "qwen3-30b-a3b", "qwen3-235b-a22b",
    "gpt-oss-120b", "deepseek-v3", "kimi-k2",
);

const MOST_LAYERS: u64 = 4096;

const HIDDEN: &[&str] = &["hidden_size", "n_embd", "n_embed", "d_model"];
const LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "n_layers", "num_layers"];
const HEADS: &[&str] = &["num_attention_heads", "n_head", "n_heads"];
const KV_HEADS: &[&str] = &["num_key_value_heads", "num_kv_heads"];
const WIDTH: &[&str] = &["intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"];
const POSITIONS: &[&str] = &["max_position_embeddings", "n_positions"];
const EXPERTS: &[&str] = &["num_experts", "num_local_experts", "n_routed_experts"];
const PER_TOKEN: &[&str] = &["num_experts_per_tok", "experts_per_token"];

/// The kinds of layer that differ only in how far back they look.
const ATTENDING: [&str; 3] = ["full_attention", "sliding_attention", "chunked_attention"];

/// A thousand times the largest models, and few enough for an `f64` to count exactly.
const MOST_PARAMETERS: u64 = 10u64.pow(15);

pub fn read(source: &Source) -> Result<Transformer, InputError> {
    // Python writes these two words, which JSON lacks. No dimension may be so large.
    let text = source.text.replace("Infinity", "1e308").replace("NaN", "1e308");
    let whole: Value = serde_json::from_str(&text)
        .map_err(|error| source.error(format!("invalid JSON: {error}; give the model's config.json")))?;
    let values =
        whole.as_object().ok_or_else(|| source.error("this is no JSON object; give the model's config.json"))?;
    if let Some(decoder) = values.get("text_config").filter(|decoder| !decoder.is_null()) {
        family_of(source, if decoder["model_type"].is_string() { decoder } else { &whole })?;
        let cause = format_args!(
            "is only the decoder of {:.64}, whose other parts tacos cannot count; to time the decoder alone, give \
             that object as the file",
            whole["model_type"].as_str().unwrap_or("a model")
        );
        return Err(error_at_key(source, "text_config", cause));
    }
    let family = family_of(source, &whole)?;
    let mut keys = Keys::new(source, family, values);
    let model = transformer(&mut keys, family)?;
    keys.finish()?;
    if model.parameters() > MOST_PARAMETERS {
        let cause = format!("the model has over {MOST_PARAMETERS:e} parameters; check its dimensions");
        return Err(source.error(cause));
    }
    Ok(model)
}

fn family_of(source: &Source, config: &Value) -> Result<&'static Family, InputError> {
    let Some(name) = config["model_type"].as_str() else {
        let cause = "must name the family, which says what `hidden_size` and the other keys add up to; give the \
                     model's config.json";
        return Err(error_at_key(source, "model_type", cause));
    };
    Family::all().iter().find(|family| family.name == name).ok_or_else(|| {
        let known = joined(Family::all().iter().map(|family| family.name), ", ");
        let cause = format_args!(
            "is {name:.64}, a family that tacos does not read; write the traffic as a step file. It reads {known}"
        );
        error_at_key(source, "model_type", cause)
    })
}

fn transformer(keys: &mut Keys<'_>, family: &Family) -> Result<Transformer, InputError> {
    let (hidden, layers, heads) = (keys.need(HIDDEN)?, keys.need(LAYERS)?, keys.need(HEADS)?);
    keys.number(LAYERS, (1, MOST_LAYERS))?;
    let kv_heads = kv_heads(keys, family, heads)?;
    if !heads.is_multiple_of(kv_heads) {
        let cause = format_args!("is {kv_heads} for this {}, and must divide its {heads} heads; mend it", family.name);
        return Err(keys.error(KV_HEADS, cause));
    }
    let (matrices, key_width, value_width) = match family.attention {
        Attention::Latent => latent_attention(keys, hidden, heads)?,
        _ => {
            let head = head_width(keys, family, hidden, heads)?;
            (
                vec![
                    matrix(hidden, head * (heads + 2 * kv_heads), Cut::Outputs),
                    matrix(head * heads, hidden, Cut::Inputs),
                ],
                head,
                head,
            )
        }
    };
    let attends = |kinds: &Vec<Value>| kinds.iter().all(|kind| ATTENDING.iter().any(|known| kind == known));
    if keys.take("layer_types").is_some_and(|kinds| !kinds.as_array().is_some_and(attends)) {
        return Err(keys.unread("layer_types"));
    }
    let width = match family.block {
        Block::Fourfold => keys.size(WIDTH)?.unwrap_or(4 * hidden),
        _ => keys.need(WIDTH)?,
    };
    let ups = if family.block == Block::Gated { 2 } else { 1 };
    let pair = |width| vec![matrix(hidden, ups * width, Cut::Outputs), matrix(width, hidden, Cut::Inputs)];

    keys.fixed("word_embed_proj_dim", hidden)?;
    let longest_sequence = keys.number(POSITIONS, (1, u32::MAX.into()))?;
    let positions = if family.learns_positions { keys.need(POSITIONS)? } else { 0 };
    let is_latent = family.attention == Attention::Latent;
    let window = keys.size(&["sliding_window"])?.filter(|_| family.name == "gpt_oss");
    let block = |kind, matrices| shape::Block { kind, matrices, other_parameters: hidden };
    let attention = |window| {
        let kv_heads = if is_latent { heads } else { kv_heads };
        let attention = shape::Attention { heads, kv_heads, key_width, value_width, window, is_latent };
        block(BlockKind::Attention(attention), matrices.clone())
    };
    let mut mixture = None;
    let (mut first, mut step) = (0, 1);
    if family.experts != Experts::None {
        let expert = if family.experts == Experts::Mixtral { width } else { keys.need(&["moe_intermediate_size"])? };
        let router = router(keys)?;
        keys.fixed("moe_layer_freq", 1)?;
        let mut own = vec![matrix(hidden, router.experts, Cut::Whole)];
        if matches!(family.experts, Experts::Qwen | Experts::QwenShared) {
            step = keys.size(&["decoder_sparse_step"])?.unwrap_or(1);
        }
        if family.experts == Experts::QwenShared {
            own.extend(pair(keys.count("shared_expert_intermediate_size")?));
            own.push(matrix(hidden, 1, Cut::Whole));
        } else if family.experts == Experts::Deepseek {
            first = keys.count("first_k_dense_replace")?;
            own.extend(pair(expert * keys.count("n_shared_experts")?));
        }
        own.retain(|matrix| matrix.parameters() > 0);
        mixture = Some(block(
            BlockKind::Experts(shape::Experts { router, matrices: pair(expert), other_parameters: 0 }),
            own,
        ));
    }
    let mut blocks = Vec::new();
    let mut position = |block| {
        blocks.iter().position(|known| *known == block).unwrap_or_else(|| {
            blocks.push(block);
            blocks.len() - 1
        })
    };
    let layers = Vec::from_iter((0..layers).map(|layer| {
        let experts = mixture.clone().filter(|_| layer >= first && (layer + 1) % step == 0);
        let second = experts.unwrap_or_else(|| block(BlockKind::FeedForward, pair(width)));
        vec![position(attention(window.filter(|_| layer % 2 == 0))), position(second)]
    }));
    Ok(Transformer {
        hidden,
        vocabulary: keys.need(&["vocab_size"])?,
        is_tied: keys.flag("tie_word_embeddings")?.unwrap_or(family.is_tied),
        other_parameters: (positions + 1) * hidden,
        longest_sequence,
        blocks,
        layers,
        extra_layers: keys.count("num_nextn_predict_layers")?,
        left_out: Vec::new(),
    })
}

fn matrix(inputs: u64, outputs: u64, cut: Cut) -> Matrix {
    Matrix { inputs, outputs, cut }
}

fn kv_heads(keys: &mut Keys<'_>, family: &Family, heads: u64) -> Result<u64, InputError> {
    match family.attention {
        Attention::Full => keys.fixed(KV_HEADS[0], heads).map(|()| heads),
        Attention::Grouped | Attention::GroupedEven | Attention::Latent => Ok(keys.size(KV_HEADS)?.unwrap_or(heads)),
        Attention::MultiQuery => {
            // The later Falcons have groups, and all the others state a number of them that they do not use.
            let (groups, is_shared) = (keys.size(&["num_kv_heads"])?, keys.flag("multi_query")?.unwrap_or(true));
            let has_groups = keys.flag("new_decoder_architecture")?.unwrap_or(false);
            Ok(if has_groups { groups } else { is_shared.then_some(1) }.unwrap_or(heads))
        }
    }
}

fn head_width(keys: &mut Keys<'_>, family: &Family, hidden: u64, heads: u64) -> Result<u64, InputError> {
    let given = match family.attention {
        Attention::Grouped => keys.size(&["head_dim"])?,
        _ => keys.fixed("head_dim", hidden / heads).map(|()| None)?,
    };
    let even = hidden.is_multiple_of(heads).then_some(hidden / heads);
    given.or(even).ok_or_else(|| keys.error(HEADS, format_args!("must divide the hidden size of {hidden}; mend it")))
}

/// The matrices, and the widths of a key and a value.
fn latent_attention(keys: &mut Keys<'_>, hidden: u64, heads: u64) -> Result<(Vec<Matrix>, u64, u64), InputError> {
    let (rank, value) = (keys.need(&["kv_lora_rank"])?, keys.need(&["v_head_dim"])?);
    let (plain, rotary) = (keys.need(&["qk_nope_head_dim"])?, keys.need(&["qk_rope_head_dim"])?);
    // Saved files repeat these sizes, in keys that the model overwrites.
    let _ = ["head_dim", "qk_head_dim"].map(|name| keys.take(name));
    let queries = heads * (plain + rotary);
    let mut matrices = match keys.count("q_lora_rank")? {
        0 => vec![matrix(hidden, queries, Cut::Outputs)],
        rank => vec![matrix(hidden, rank, Cut::Whole), matrix(rank, queries, Cut::Outputs)],
    };
    matrices.extend([
        matrix(hidden, rank + rotary, Cut::Whole),
        matrix(rank, heads * (plain + value), Cut::Outputs),
        matrix(heads * value, hidden, Cut::Inputs),
    ]);
    Ok((matrices, plain + rotary, value))
}

fn router(keys: &mut Keys<'_>) -> Result<Router, InputError> {
    let (experts, per_token) = (keys.need(EXPERTS)?, keys.need(PER_TOKEN)?);
    let (groups, groups_per_token) = keys.size(&["n_group"])?.zip(keys.size(&["topk_group"])?).unwrap_or((1, 1));
    if !experts.is_multiple_of(groups) {
        return Err(keys.error(&["n_group"], format_args!("must divide the {experts} experts; mend it")));
    }
    if groups_per_token > groups {
        return Err(keys.error(&["topk_group"], format_args!("is more than the {groups} groups; lower it")));
    }
    let choice = experts / groups * groups_per_token;
    if per_token > choice {
        let cause = format_args!("is {per_token}, but a token has only {choice} experts to choose from; lower it");
        return Err(keys.error(PER_TOKEN, cause));
    }
    Ok(Router { experts, per_token, groups, groups_per_token })
}
