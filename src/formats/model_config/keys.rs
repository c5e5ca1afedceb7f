//! The keys of a config: their values, and the refusal of those that change the layout and were not read.

use super::family::Family;
use crate::formats::text::{InputError, Source};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

/// Keeps every product of three dimensions within a `u64`.
const LARGEST: u64 = 1 << 20;

/// Parts of the names of keys that add, replace or resize a part of the model.
const LAYOUT: &[&str] = &[
    "attn_layer",
    "audio_config",
    "block_config",
    "block_type",
    "cross_att",
    "dense_layer",
    "dense_replace",
    "encoder_decoder",
    "expert",
    "ffn_",
    "full_attention",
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
    "per_layer",
    "shared",
    "sparse_step",
    "ssm",
    "vision_config",
];

/// Keys that end so set how a part is trained or run, and not its size.
const HARMLESS: &[&str] = &["_bias", "_coef", "_dropout", "_implementation", "_loss", "_mode"];

pub struct Keys<'a> {
    source: &'a Source,
    family: &'a Family,
    values: &'a Map<String, Value>,
    read: BTreeSet<&'static str>,
}

/// The names of one quantity in the families' files, the usual one first.
type Names<'a> = &'a [&'static str];

impl<'a> Keys<'a> {
    pub fn new(source: &'a Source, family: &'a Family, values: &'a Map<String, Value>) -> Self {
        Self { source, family, values, read: BTreeSet::new() }
    }

    pub fn error(&self, names: Names<'_>, cause: impl std::fmt::Display) -> InputError {
        let name = names.iter().find(|name| self.values.contains_key(**name)).unwrap_or(&names[0]);
        error_at_key(self.source, name, cause)
    }

    /// The value of a key, unless it is null. The key then counts as read.
    pub fn take(&mut self, name: &'static str) -> Option<&'a Value> {
        self.read.insert(name);
        self.values.get(name).filter(|value| !value.is_null())
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, InputError> {
        let value = self.take(name);
        value.map(|value| value.as_bool().ok_or_else(|| self.error(&[name], "needs true or false"))).transpose()
    }

    /// A whole number in `range`. Null gives none, and a missing key the family's default.
    pub fn number(&mut self, names: Names<'_>, (least, most): (u64, u64)) -> Result<Option<u64>, InputError> {
        let mut found = None;
        for &name in names {
            let Some(value) = self.take(name) else { continue };
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let number = number.filter(|it| it.fract() == 0.0 && (least as f64..=most as f64).contains(it));
            let wrong = || self.error(&[name], format_args!("needs a whole number from {least} to {most}"));
            let number = number.ok_or_else(wrong)? as u64;
            if let Some((other, value)) = found.replace((name, number)).filter(|&(_, value)| value != number) {
                return Err(self.error(&[name], format_args!("is {number}, but `{other}` is {value}; remove one")));
            }
        }
        let is_given = names.iter().any(|name| self.values.contains_key(*name));
        Ok(if is_given { found.map(|(_, number)| number) } else { self.family.default_of(names[0]) })
    }

    pub fn size(&mut self, names: Names<'_>) -> Result<Option<u64>, InputError> {
        self.number(names, (1, LARGEST))
    }

    pub fn need(&mut self, names: Names<'_>) -> Result<u64, InputError> {
        self.size(names)?.ok_or_else(|| self.error(names, "is missing; add it, or give the model's config.json"))
    }

    /// Of a part that a model may lack.
    pub fn count(&mut self, name: &'static str) -> Result<u64, InputError> {
        Ok(self.number(&[name], (0, LARGEST))?.unwrap_or(0))
    }

    /// A key that is read only if it has this value.
    pub fn fixed(&mut self, name: &'static str, value: u64) -> Result<(), InputError> {
        let is_other = self.take(name).is_some_and(|given| given.as_f64() != Some(value as f64));
        if is_other { Err(self.unread(name)) } else { Ok(()) }
    }

    /// Refuses a key that changes the layout and was not read. Null, false, 0 and an empty list change nothing.
    pub fn finish(self) -> Result<(), InputError> {
        let is_off = |value: &Value| {
            value.is_null()
                || value == false
                || value.as_f64() == Some(0.0)
                || value.as_array().is_some_and(Vec::is_empty)
        };
        let is_layout =
            |name: &str| LAYOUT.iter().any(|it| name.contains(it)) && !HARMLESS.iter().any(|it| name.ends_with(it));
        let mut left = self.values.iter().filter(|(name, _)| !self.read.contains(name.as_str()));
        left.find(|(name, value)| is_layout(name) && !is_off(value)).map_or(Ok(()), |(name, _)| Err(self.unread(name)))
    }

    pub fn unread(&self, name: &str) -> InputError {
        let cause = format_args!(
            "changes the layout in a way that tacos does not read for {}; write the traffic as a step file",
            self.family.name
        );
        error_at_key(self.source, name, cause)
    }
}

/// An error whose sentence starts with the key `name`, at that key if the file has it.
pub fn error_at_key(source: &Source, name: &str, cause: impl std::fmt::Display) -> InputError {
    let message = format!("`{name:.64}` {cause}");
    match source.text.find(&format!("\"{name}\"")) {
        Some(at) => source.error_at(at..at + name.len() + 2, message),
        None => source.error(message),
    }
}
