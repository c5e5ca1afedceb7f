//! The output of `tacos topo --format json`, and the fabric inside a schedule file.

use super::Reading;
use crate::formats::schedule;
use crate::formats::text::Source;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
struct Stamp {
    format: Option<IgnoredAny>,
}

pub fn recognises(text: &str) -> bool {
    text.trim_start().starts_with('{') && ["\"links\"", "\"npus\"", "\"format\""].iter().any(|key| text.contains(key))
}

pub fn read(source: &Source) -> Reading {
    let stamp = serde_json::from_str::<Stamp>(&source.text);
    let stamp = stamp.map_err(|error| source.error(format!("invalid JSON: {error}")))?;
    let topology = match stamp.format {
        Some(_) => schedule::parse(&source.text).map(|schedule| schedule.topology().clone()),
        None => schedule::parse_topology(&source.text),
    };
    Ok((topology.map_err(|error| error.in_file(&source.name))?, Vec::new()))
}
