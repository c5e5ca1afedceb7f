//! The output of `tacos topo --format json`, and the fabric inside a schedule file.

use super::{Hints, Reading};
use crate::input::Source;
use crate::schedule::file;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// An empty schedule around a bare topology, so that one parser checks both.
const HEAD: &str = r#"{"format": "tacos-schedule", "version": 1, "time_us": 0, "transfers": [], "collective":
    {"kind": "custom", "chunks": [{"bytes": 1, "sources": "all", "destinations": "all"}]}, "topology": "#;

#[derive(Deserialize)]
struct Stamp {
    format: Option<IgnoredAny>,
}

pub fn recognises(text: &str) -> bool {
    text.trim_start().starts_with('{') && ["\"links\"", "\"npus\"", "\"format\""].iter().any(|key| text.contains(key))
}

pub fn read(source: &Source, _: &Hints) -> Reading {
    let stamp = serde_json::from_str::<Stamp>(&source.text);
    let stamp = stamp.map_err(|error| source.error(format!("invalid JSON: {error}")))?;
    let (schedule, skipped) = match stamp.format {
        Some(_) => (file::parse(&source.text), 0),
        None => (file::parse(&format!("{HEAD}{}}}", source.text)), HEAD.len()),
    };
    let schedule = schedule.map_err(|fault| {
        let offset = fault.offset.saturating_sub(skipped);
        source.error_at(offset..offset, fault.message)
    })?;
    Ok((schedule.topology().clone(), Vec::new()))
}
