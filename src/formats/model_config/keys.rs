//! The values of a decoder's keys, under any of their names, or else the family's defaults.

use super::family::{Family, Setting, Switch};
use crate::formats::text::{InputError, Source};
use serde_json::{Map, Value};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

/// Keeps every product of three dimensions within a `u64`.
pub const LARGEST: u64 = 1 << 20;

/// The names that mean the same in every family, the usual one first.
const SYNONYMS: &[&[&str]] = &[
    &["hidden_size", "n_embd", "n_embed", "d_model"],
    &["num_hidden_layers", "n_layer", "n_layers", "num_layers"],
    &["num_attention_heads", "n_head", "n_heads"],
    &["num_key_value_heads", "num_kv_heads"],
    &["intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"],
    &["max_position_embeddings", "n_positions"],
    &["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"],
    &["num_experts_per_tok", "experts_per_token", "num_experts_per_token", "moe_k", "moe_topk", "top_k_experts"],
    &["n_shared_experts", "num_shared_experts", "moe_num_shared_experts"],
    &["n_group", "num_expert_group"],
    &["layer_types", "layers_block_type"],
    &["num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers"],
];

/// transformers leaves these out only of a nested config. In any other, a default would hide a mistake.
const DIMENSIONS: &[&str] =
    &["hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size"];

pub type Result<T> = std::result::Result<T, InputError>;

pub struct Keys<'a> {
    pub family: &'a Family,
    source: &'a Source,
    /// Where the decoder's object starts in the text.
    start: usize,
    pub is_nested: bool,
    /// Those of an inner object that the family reads are named as `ffn_config.moe_top_k` is.
    values: Map<String, Value>,
    read: RefCell<BTreeSet<String>>,
}

impl<'a> Keys<'a> {
    /// `parent` is the key under which the file has the `object`.
    pub fn new(source: &'a Source, family: &'a Family, object: &Map<String, Value>, parent: Option<&str>) -> Self {
        let mut values = Map::new();
        for (name, value) in object {
            let is_parent = || family.known.iter().any(|key| key.split_once('.').is_some_and(|it| it.0 == name));
            match value.as_object().filter(|_| is_parent()) {
                Some(inner) => values.extend(inner.iter().map(|(key, it)| (format!("{name}.{key}"), it.clone()))),
                None => values.extend([(name.clone(), value.clone())]),
            }
        }
        let start = parent.and_then(|parent| source.text.find(&format!("\"{parent}\""))).unwrap_or(0);
        let is_nested = parent.is_some() || family.name.ends_with("_text");
        Self { family, source, start, is_nested, values, read: RefCell::default() }
    }

    fn names<'k>(&'k self, key: &'k str) -> Vec<&'k str> {
        match self.family.names.get(key) {
            Some(names) => names.split('|').collect(),
            None => SYNONYMS.iter().find(|names| names[0] == key).map_or(vec![key], |names| names.to_vec()),
        }
    }

    /// Whether the family has the part that `key` describes.
    pub fn knows(&self, key: &str) -> bool {
        self.family.known.contains(key) || self.family.names.contains_key(key)
    }

    pub fn is_stated(&self, key: &str) -> bool {
        self.names(key).iter().any(|name| self.values.contains_key(*name))
    }

    /// The keys that were not read, and that the family's entry does not mention under any name.
    pub fn unknown(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter().filter(|(name, _)| {
            let usual = SYNONYMS.iter().find(|names| names.contains(&name.as_str())).map_or(&***name, |names| names[0]);
            let is_known = [name, usual].iter().any(|it| self.family.known.contains(*it));
            !is_known && !self.read.borrow().contains(*name) && !self.family.ignores.contains(name)
        })
    }

    pub fn stated(&self, name: &str) -> Option<&Value> {
        self.values.get(name).filter(|value| !value.is_null())
    }

    pub fn error(&self, key: &str, cause: impl Display) -> InputError {
        let names = self.names(key);
        self.error_at(names.iter().find(|name| self.values.contains_key(**name)).unwrap_or(&names[0]), cause)
    }

    pub fn error_at(&self, name: &str, cause: impl Display) -> InputError {
        error_at_key(self.source, self.start, name, cause)
    }

    /// Null gives none, and a missing key the family's default.
    pub fn value(&self, key: &str) -> Result<Option<Value>> {
        let names = self.names(key);
        self.read.borrow_mut().extend(names.iter().map(|&name| name.into()));
        if !self.is_stated(key) {
            return Ok(self.default(key));
        }
        let mut stated = names.iter().filter_map(|name| Some((name, self.stated(name)?)));
        let Some((first, value)) = stated.next() else { return Ok(None) };
        let differs = |other: &Value| other != value && whole(other).is_none_or(|it| Some(it) != whole(value));
        match stated.find(|(_, other)| differs(other) && !self.family.names.contains_key(key)) {
            Some((name, other)) => {
                let [other, value] = [other, value].map(Value::to_string);
                Err(self.error_at(name, format_args!("is {other:.32}, but `{first}` is {value:.32}; remove one")))
            }
            None => Ok(Some(value.clone())),
        }
    }

    pub fn default(&self, key: &str) -> Option<Value> {
        let mut names = self.names(key).into_iter().filter(|name| self.is_nested || !DIMENSIONS.contains(name));
        names.find_map(|name| self.family.default_of(name)).filter(|value| !value.is_null())
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        self.value(key)?.map_or(Ok(false), |it| it.as_bool().ok_or_else(|| self.error(key, "needs true or false")))
    }

    pub fn is_on(&self, switch: &Switch) -> Result<bool> {
        match switch {
            Setting::Fixed(is_on) => Ok(*is_on),
            Setting::Key(key) => self.flag(key),
        }
    }

    /// A condition that a family may lack, and that then holds.
    pub fn holds(&self, condition: &Option<Switch>) -> Result<bool> {
        condition.as_ref().map_or(Ok(true), |switch| self.is_on(switch))
    }

    pub fn number(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let Some(value) = self.value(key)? else { return Ok(None) };
        let value = match &value {
            // Hunyuan repeats the sizes of its experts for each layer.
            Value::Array(each) if key.contains("expert") && each.iter().any(|it| *it != each[0]) => {
                return Err(self.error(key, "differs between layers, which tacos does not read; give one number"));
            }
            Value::Array(each) if key.contains("expert") => each.first(),
            value => Some(value),
        };
        let wrong = || self.error(key, format_args!("needs a whole number from {} to {}", range.start(), range.end()));
        value.and_then(whole).filter(|number| range.contains(number)).ok_or_else(wrong).map(Some)
    }

    pub fn size(&self, key: &str) -> Result<Option<u64>> {
        self.number(key, 1..=LARGEST)
    }

    /// Of a size that follows from others if it is "auto".
    pub fn size_or_auto(&self, key: &str) -> Result<Option<u64>> {
        if self.value(key)?.is_some_and(|value| value == "auto") { Ok(None) } else { self.size(key) }
    }

    pub fn need(&self, key: &str) -> Result<u64> {
        self.size(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn missing(&self, key: &str) -> InputError {
        self.error(key, "is missing; add it, or give the model's config.json")
    }

    /// Of a part that a model may lack.
    pub fn count(&self, key: &str) -> Result<u64> {
        Ok(self.number(key, 0..=LARGEST)?.unwrap_or(0))
    }

    /// The same, for a part that only some families can have.
    pub fn optional(&self, key: &str) -> Result<Option<u64>> {
        Ok(if self.knows(key) { Some(self.count(key)?).filter(|&count| count > 0) } else { None })
    }

    pub fn option(&self, key: &str) -> Result<bool> {
        Ok(self.knows(key) && self.flag(key)?)
    }

    /// Refuses `key` if it has another value.
    pub fn fixed(&self, key: &str, value: u64) -> Result<()> {
        if self.value(key)?.is_some_and(|it| whole(&it) != Some(value)) { Err(self.unread(key)) } else { Ok(()) }
    }

    /// `whole / parts`, where `parts` is the value of `key`.
    pub fn divided(&self, whole: u64, what: &str, parts: u64, key: &str) -> Result<u64> {
        let cause =
            format_args!("is {parts} for this {}, and must divide its {whole} {what}; mend it", self.family.name);
        if whole.is_multiple_of(parts) { Ok(whole / parts) } else { Err(self.error(key, cause)) }
    }

    pub fn unread(&self, key: &str) -> InputError {
        let cause = format_args!(
            "changes the layout in a way that tacos does not read for {}; write the traffic as a step file",
            self.family.name
        );
        self.error(key, cause)
    }
}

pub fn whole(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|it| it.fract() == 0.0 && *it >= 0.0).map(|it| it as u64)
}

/// An error whose sentence starts with the key `name`, at that key if the file has it after `start`.
pub fn error_at_key(source: &Source, start: usize, name: &str, cause: impl Display) -> InputError {
    let (message, quoted) = (format!("`{name:.64}` {cause}"), format!("\"{}\"", last_part(name)));
    match source.text[start..].find(&quoted) {
        Some(at) => source.error_at(start + at..start + at + quoted.len(), message),
        None => source.error(message),
    }
}

pub fn last_part(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}
