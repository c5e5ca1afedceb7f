//! What each layer is: as the file lists them, or else by the family's pattern.

use super::choices::{AttentionKind, LastIsFull, Layer};
use super::family::{Layers, Setting};
use super::keys::{Keys, LARGEST, Result, whole};
use serde_json::Value;
use std::collections::BTreeSet;

/// Thirty times those of the deepest models.
pub const MOST: u64 = 4096;

/// A layer's first block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Full,
    Windowed,
    /// It attends to the tokens that an indexer picks.
    Indexed,
    /// It has a window, and attends to pools of the farther tokens: those that an indexer picks, or all.
    IndexedPools,
    Pools,
    Recurrent,
    FeedForward,
    Experts,
}

/// Their names in `layer_types`, their letters in `hybrid_override_pattern` and their `compress_ratios`.
const KINDS: &[(Kind, &[&str])] = &[
    (Kind::Full, &["full_attention", "attention", "hybrid", "*"]),
    (Kind::Windowed, &["sliding_attention", "chunked_attention", "0"]),
    (Kind::Indexed, &["indexed_attention", "deepseek_sparse_attention", "qwen_sparse_attention", "minimax_m3_sparse"]),
    (Kind::IndexedPools, &["compressed_sparse_attention", "4"]),
    (Kind::Pools, &["heavily_compressed_attention", "128"]),
    (Kind::Recurrent, &["linear_attention", "mamba", "conv", "M"]),
    (Kind::FeedForward, &["mlp", "-"]),
    (Kind::Experts, &["moe", "E"]),
];

const IS_SPARSE: &[(bool, &[&str])] = &[(false, &["dense"]), (true, &["sparse", "moe", "hash_moe"])];
const HAS_INDEXER: &[(bool, &[&str])] = &[(false, &["shared", "S"]), (true, &["full", "F"])];
const MARKS: &[(bool, &[&str])] = &[(false, &["0", "false"]), (true, &["1", "true"])];

pub fn kinds(keys: &Keys<'_>) -> Result<Vec<Kind>> {
    let (family, layers) = (keys.family, count(keys)?);
    let is_compressed = family.attention == AttentionKind::Compressed;
    let may_have = |kind| match kind {
        Kind::Full => !is_compressed && family.layer != Layer::Recurrent,
        Kind::Windowed => family.windowed.is_some() || family.recurrence.is_none(),
        Kind::Indexed => family.indexed.is_some(),
        Kind::IndexedPools | Kind::Pools => is_compressed,
        Kind::Recurrent => family.recurrence.is_some() && family.layer != Layer::Triple,
        Kind::FeedForward | Kind::Experts => family.layer == Layer::Single,
    };
    let choices = Vec::from_iter(KINDS.iter().copied().filter(|&(kind, _)| may_have(kind)));
    let mut kinds = match named(keys, "layer_types", &choices, layers)? {
        Some(kinds) => kinds,
        None => by_pattern(keys, layers)?,
    };
    if family.last_is_full.is_some_and(|when| when == LastIsFull::Always || !kinds.contains(&Kind::Full)) {
        kinds[layers - 1] = Kind::Full;
    }
    Ok(kinds)
}

fn count(keys: &Keys<'_>) -> Result<usize> {
    let stated = keys.number("num_hidden_layers", 1..=MOST)?.map(|layers| layers as usize);
    if keys.family.layer != Layer::Single {
        return stated.ok_or_else(|| keys.missing("num_hidden_layers"));
    }
    let listed = entries(keys, "layer_types")?.ok_or_else(|| keys.missing("layer_types"))?.len();
    if !(1..=MOST).contains(&(listed as u64)) {
        return Err(keys.error("layer_types", format_args!("needs from 1 to {MOST} layers")));
    }
    Ok(stated.unwrap_or(listed))
}

fn by_pattern(keys: &Keys<'_>, layers: usize) -> Result<Vec<Kind>> {
    let family = keys.family;
    if family.attention == AttentionKind::Compressed {
        return Ok((0..layers)
            .map(|at| if at > 1 && at % 2 == 1 { Kind::IndexedPools } else { Kind::Pools })
            .collect());
    }
    let mut kinds = vec![if family.layer == Layer::Recurrent { Kind::Recurrent } else { Kind::Full }; layers];
    let rules =
        [(Kind::Windowed, &family.windowed), (Kind::Indexed, &family.indexed), (Kind::Recurrent, &family.recurrent)];
    for (kind, rule) in rules {
        let Some(rule) = rule else { continue };
        kinds.iter_mut().zip(chosen(keys, rule, layers)?).filter(|it| it.1).for_each(|it| *it.0 = kind);
    }
    Ok(kinds)
}

/// Whether each layer has experts in place of a feed-forward block.
pub fn sparse(keys: &Keys<'_>, layers: usize) -> Result<Vec<bool>> {
    let family = keys.family;
    match &family.sparse {
        Some(rule) if keys.holds(&family.sparse_if)? && keys.count("num_experts")? >= family.dense_below => {
            named(keys, "mlp_layer_types", IS_SPARSE, layers)?.map_or_else(|| chosen(keys, rule, layers), Ok)
        }
        _ => Ok(vec![false; layers]),
    }
}

/// Whether each layer has an indexer of its own. The others use the choice of an earlier one.
pub fn indexers(keys: &Keys<'_>, layers: usize) -> Result<Vec<bool>> {
    let Some(period) = keys.optional("index_topk_freq")? else { return Ok(vec![true; layers]) };
    let offset = keys.count("index_skip_topk_offset")?;
    let by_period = || (1..=layers as u64).map(|at| at.saturating_sub(offset).is_multiple_of(period)).collect();
    Ok(named(keys, "indexer_types", HAS_INDEXER, layers)?.unwrap_or_else(by_period))
}

fn chosen(keys: &Keys<'_>, rule: &Layers, layers: usize) -> Result<Vec<bool>> {
    if let Some(key) = &rule.listed
        && let Some(list) = keys.value(key)?.or_else(|| keys.default(key))
    {
        let list: Option<BTreeSet<u64>> = list.as_array().and_then(|list| list.iter().map(whole).collect());
        let list = list.ok_or_else(|| keys.error(key, "needs a list of the numbers of layers"))?;
        return Ok((rule.first..).take(layers).map(|at| list.contains(&at)).collect());
    }
    if let Some(key) = &rule.marked
        && entries(keys, key)?.is_some_and(|marks| !marks.is_empty())
        && let Some(marks) = named(keys, key, MARKS, layers)?
    {
        return Ok(marks);
    }
    let number = |setting: &Option<Setting<u64>>, least| match setting {
        Some(Setting::Key(key)) => keys.number(key, least..=LARGEST),
        Some(Setting::Fixed(number)) => Ok(Some(*number)),
        None => Ok(None),
    };
    let (period, from) = (number(&rule.every, 1)?.unwrap_or(1), number(&rule.from, 0)?.unwrap_or(0));
    let offset = number(&rule.offset, 0)?.unwrap_or(period - 1);
    if let Some(Setting::Key(key)) = &rule.offset
        && offset >= period
    {
        return Err(keys.error(key, format_args!("must be less than its period of {period}; lower it")));
    }
    let end = match (&rule.before, &rule.through) {
        (Some(key), _) => keys.count(key)?,
        (_, Some(key)) if keys.value(key)?.is_some_and(|last| last != -1) => keys.count(key)? + 1,
        _ => MOST,
    };
    let except = rule.except.as_ref().map_or(Ok(vec![false; layers]), |rule| chosen(keys, rule, layers))?;
    Ok((0..).zip(except).map(|(at, except)| !except && (from..end).contains(&at) && at % period == offset).collect())
}

/// A list, or a text with a letter for each entry.
fn entries(keys: &Keys<'_>, key: &str) -> Result<Option<Vec<String>>> {
    match keys.value(key)? {
        None => Ok(None),
        Some(Value::String(letters)) => Ok(Some(letters.chars().map(String::from).collect())),
        Some(Value::Array(list)) => {
            Ok(Some(list.iter().map(|it| it.as_str().map_or_else(|| it.to_string(), String::from)).collect()))
        }
        Some(_) => Err(keys.error(key, "needs a list with an entry for each layer")),
    }
}

/// The list under `key`, which names one of the `choices` for each layer.
fn named<T: Copy>(keys: &Keys<'_>, key: &str, choices: &[(T, &[&str])], layers: usize) -> Result<Option<Vec<T>>> {
    let Some(entries) = entries(keys, key)? else { return Ok(None) };
    let choose = |entry: &String| {
        let choice = choices.iter().find(|(_, names)| names.contains(&entry.as_str()));
        choice.map(|choice| choice.0).ok_or_else(|| {
            let (name, family) = (entry.escape_debug().to_string(), keys.family.name);
            let cause = format_args!(
                "changes the layout with \"{name:.32}\", which tacos does not read for {family}; write the traffic \
                 as a step file"
            );
            keys.error(key, cause)
        })
    };
    let list = entries.iter().take(layers).map(choose).collect::<Result<_>>()?;
    // Some lists go on with the layers of multi-token prediction.
    if !(layers..=layers + keys.count("num_nextn_predict_layers")? as usize).contains(&entries.len()) {
        let cause = format_args!("has {} entries, but the model has {layers} layers; make them agree", entries.len());
        return Err(keys.error(key, cause));
    }
    Ok(Some(list))
}
