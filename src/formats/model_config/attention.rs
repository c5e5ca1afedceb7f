//! The blocks of attention.

use super::choices::{AttentionKind, Gate, QkNorm, Sinks};
use super::keys::{Keys, LARGEST, Result, whole};
use super::layers::{self, Kind};
use super::weights::Weights;
use crate::model::transformer::{Attention, Block, BlockKind, Cut};

/// What sets one layer's attention apart from another's.
#[derive(Clone, Copy)]
pub struct Place {
    pub layer: usize,
    pub kind: Kind,
    pub has_indexer: bool,
    /// Whether it uses the keys and values of an earlier layer.
    pub reuses_keys: bool,
}

pub fn block(keys: &Keys<'_>, hidden: u64, place: Place) -> Result<Block> {
    let (family, mut weights) = (keys.family, Weights::default());
    let attention = match family.attention {
        AttentionKind::Latent => latent(keys, hidden, place, &mut weights)?,
        AttentionKind::Compressed => compressed(keys, hidden, place.kind, &mut weights)?,
        _ => grouped(keys, hidden, place, &mut weights)?,
    };
    if family.sinks.is_some_and(|sinks| sinks == Sinks::All || place.kind == Kind::Windowed) {
        weights.others += attention.heads;
    }
    Ok(weights.block(BlockKind::Attention(attention)))
}

fn grouped(keys: &Keys<'_>, hidden: u64, place: Place, weights: &mut Weights) -> Result<Attention> {
    let (family, heads) = (keys.family, heads(keys, place)?);
    let [own_width, own_kv_heads] = own_sizes(keys, place)?;
    let key_width = own_width.map_or_else(|| head_width(keys, hidden, heads), Ok)?;
    let value_width = keys.optional("v_head_dim")?.unwrap_or(key_width);
    let kv_heads = own_kv_heads.map_or_else(|| kv_heads(keys, heads), Ok)?;
    let kv_heads = kv_heads * family.windowed_kv_factor.filter(|_| place.kind == Kind::Windowed).unwrap_or(1);
    keys.divided(heads, "heads", kv_heads, "num_key_value_heads")?;

    let made = if place.reuses_keys { 0 } else { kv_heads };
    let keys_are_values = place.kind == Kind::Full && keys.option("attention_k_eq_v")?;
    let values = if keys_are_values { 0 } else { made };
    let projected = (heads + made) * key_width + values * value_width + gate(keys, heads, value_width)?;
    weights.add_biased(hidden, projected, Cut::Outputs, keys.is_on(&family.qkv_bias)?);
    weights.add_biased(heads * value_width, hidden, Cut::Inputs, keys.is_on(&family.output_bias)?);
    if let Some(norm) = family.qk_norm
        && keys.holds(&family.qk_norm_if)?
    {
        weights.others += match norm {
            QkNorm::Shared => (1 + made.min(1)) * key_width * (1 + u64::from(keys.is_on(&family.norm_bias)?)),
            QkNorm::EachHead => (heads + made) * key_width,
        };
    }
    let window = match place.kind {
        Kind::Windowed if family.windowed.is_some() && keys.holds(&family.windowed_if)? => {
            keys.number("sliding_window", 0..=u32::MAX.into())?.filter(|&window| window > 0)
        }
        _ if place.kind == Kind::Indexed || keys.knows("index_topk") => {
            let width = keys.need("index_head_dim")?;
            weights.add(hidden, (keys.need("index_n_heads")? + 1) * width, Cut::Whole);
            weights.others += 2 * width;
            let in_blocks = || Ok(keys.need("index_topk_blocks")? * keys.need("index_block_size")?);
            Some(keys.optional("index_topk")?.map_or_else(in_blocks, Ok)?)
        }
        _ => None,
    };
    Ok(Attention { heads, kv_heads, key_width, value_width, window, is_latent: false })
}

fn heads(keys: &Keys<'_>, place: Place) -> Result<u64> {
    const EACH: &str = "num_attention_heads_per_layer";
    let Some(each) = keys.stated(EACH).filter(|_| keys.knows(EACH)) else { return keys.need("num_attention_heads") };
    let own = each.get(place.layer).and_then(whole).filter(|heads| (1..=LARGEST).contains(heads));
    own.ok_or_else(|| keys.error(EACH, "needs a number of heads for each layer"))
}

/// The width of the gate on the output.
fn gate(keys: &Keys<'_>, heads: u64, value_width: u64) -> Result<u64> {
    let is_finer = keys.knows("gating") && keys.value("gating")?.is_some_and(|it| it != true && it != "per-head");
    Ok(match keys.family.output_gate {
        Some(_) if !keys.holds(&keys.family.output_gate_if)? => 0,
        Some(Gate::Head) if !is_finer => heads,
        Some(_) => heads * value_width,
        None => 0,
    })
}

/// The width of a head and the key-value heads, where Gemma 4 sets them for this layer.
fn own_sizes(keys: &Keys<'_>, place: Place) -> Result<[Option<u64>; 2]> {
    const EACH: &str = "per_layer_config";
    const SIZES: [&str; 2] = ["head_dim", "num_key_value_heads"];
    if !keys.knows("global_head_dim") {
        return Ok([None; 2]);
    }
    if let Some(each) = keys.stated(EACH) {
        let mut sizes = [None; 2];
        let mut each =
            each.as_object().filter(|it| it.len() as u64 <= layers::MOST).ok_or_else(|| keys.unread(EACH))?.iter();
        let Some((_, own)) = each.find(|(layer, _)| layer.parse() == Ok(place.layer)) else { return Ok(sizes) };
        for (key, value) in own.as_object().ok_or_else(|| keys.unread(EACH))? {
            let size = whole(value).filter(|size| (1..=LARGEST).contains(size));
            let (at, size) = SIZES.iter().position(|it| it == key).zip(size).ok_or_else(|| keys.unread(EACH))?;
            sizes[at] = Some(size);
        }
        return Ok(sizes);
    }
    if place.kind != Kind::Full {
        return Ok([None; 2]);
    }
    let kv_heads = if keys.flag("attention_k_eq_v")? { keys.size("num_global_key_value_heads")? } else { None };
    Ok([keys.size("global_head_dim")?, kv_heads])
}

fn kv_heads(keys: &Keys<'_>, heads: u64) -> Result<u64> {
    match keys.family.attention {
        AttentionKind::MultiHead => keys.fixed("num_key_value_heads", heads).map(|()| heads),
        AttentionKind::MultiQuery => {
            // The later Falcons have groups, and all the others state a number of them that they do not use.
            let (groups, is_shared) = (keys.size("num_kv_heads")?, keys.flag("multi_query")?);
            Ok(if keys.option("new_decoder_architecture")? { groups } else { is_shared.then_some(1) }.unwrap_or(heads))
        }
        _ => Ok(keys.size("num_key_value_heads")?.unwrap_or(heads)),
    }
}

pub fn head_width(keys: &Keys<'_>, hidden: u64, heads: u64) -> Result<u64> {
    let stated = match keys.family.attention {
        AttentionKind::Grouped => keys.size("head_dim")?,
        _ => keys.fixed("head_dim", hidden / heads).map(|()| None)?,
    };
    let uneven = || keys.error("num_attention_heads", format_args!("must divide the hidden size of {hidden}; mend it"));
    stated.or(hidden.is_multiple_of(heads).then_some(hidden / heads)).ok_or_else(uneven)
}

fn latent(keys: &Keys<'_>, hidden: u64, place: Place, weights: &mut Weights) -> Result<Attention> {
    let (heads, rank) = (keys.need("num_attention_heads")?, keys.need("kv_lora_rank")?);
    let (plain, rotary) = (keys.need("qk_nope_head_dim")?, keys.count("qk_rope_head_dim")?);
    let value_width = keys.size("v_head_dim")?.unwrap_or(hidden / heads);
    let (key_width, has_bias) = (plain + rotary, keys.is_on(&keys.family.qkv_bias)?);
    let query_rank = keys.optional("q_lora_rank")?;
    if let Some(rank) = query_rank {
        weights.add_biased(hidden, rank, Cut::Whole, has_bias);
    }
    weights.add(query_rank.unwrap_or(hidden), heads * key_width, Cut::Outputs);
    weights.add_biased(hidden, rank + rotary, Cut::Whole, has_bias);
    weights.add(rank, heads * (plain + value_width), Cut::Outputs);
    if keys.family.output_gate.is_some() {
        weights.add(hidden, gate(keys, heads, value_width)?, Cut::Outputs);
    }
    weights.add_biased(heads * value_width, hidden, Cut::Inputs, has_bias);
    weights.others += query_rank.unwrap_or(0) + rank;
    let window = keys.optional("index_topk")?;
    if window.is_some() && place.has_indexer {
        let width = indexer_queries(keys, hidden, weights)?;
        // An indexer that pools its keys has a gate, and a bias for each token of a pool.
        let pool = keys.optional("index_kpool")?;
        weights.add(hidden, if pool.is_some() { 2 * width } else { width }, Cut::Whole);
        weights.others += (2 + pool.unwrap_or(0)) * width;
    }
    Ok(Attention { heads, kv_heads: heads, key_width, value_width, window, is_latent: true })
}

/// Adds the queries of DeepSeek's indexer and the weights of its heads, and gives the width of its keys.
fn indexer_queries(keys: &Keys<'_>, hidden: u64, weights: &mut Weights) -> Result<u64> {
    let (heads, width) = (keys.need("index_n_heads")?, keys.need("index_head_dim")?);
    weights.add(keys.need("q_lora_rank")?, heads * width, Cut::Whole);
    weights.add(hidden, heads, Cut::Whole);
    Ok(width)
}

fn compressed(keys: &Keys<'_>, hidden: u64, kind: Kind, weights: &mut Weights) -> Result<Attention> {
    let (heads, width, rank) = (keys.need("num_attention_heads")?, keys.need("head_dim")?, keys.need("q_lora_rank")?);
    let groups = keys.need("o_groups")?;
    let joined = groups * keys.need("o_lora_rank")?;
    keys.fixed("num_key_value_heads", 1)?;
    weights.add(hidden, rank + width, Cut::Whole);
    weights.add(rank, heads * width, Cut::Outputs);
    weights.add(keys.divided(heads * width, "outputs of attention", groups, "o_groups")?, joined, Cut::Outputs);
    weights.add(joined, hidden, Cut::Inputs);
    weights.others += rank + width;

    // A pool has a value and a gate, a bias for each of its tokens, and a norm. Overlapping ones have two of each.
    let pool = |weights: &mut Weights, width: u64, tokens: u64, overlap: u64| {
        weights.add(hidden, 2 * overlap * width, Cut::Whole);
        weights.others += (tokens * overlap + 1) * width;
    };
    let mut window = keys.need("sliding_window")?;
    if kind == Kind::Pools {
        pool(weights, width, keys.need("compress_rate_hca")?, 1);
    } else if kind == Kind::IndexedPools {
        for width in [width, indexer_queries(keys, hidden, weights)?] {
            pool(weights, width, keys.need("compress_rate_csa")?, 2);
        }
        window += keys.need("index_topk")?;
    }
    Ok(Attention { heads, kv_heads: 1, key_width: width, value_width: width, window: Some(window), is_latent: true })
}
