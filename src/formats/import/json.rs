//! The output of `tacos topo --format json`, and the fabric inside a schedule file.

use crate::formats::schedule;
use crate::formats::text::{InputError, Source};
use crate::formats::topology::{MACHINE_KEYS, Machine};
use crate::model::topology::Topology;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

pub fn recognises(text: &str) -> bool {
    text.trim_start().starts_with('{') && ["\"links\"", "\"npus\"", "\"format\""].iter().any(|key| text.contains(key))
}

pub fn read(source: &Source) -> Result<(Topology, Machine), InputError> {
    let invalid = |error| source.error(format!("invalid JSON: {error}"));
    let keys: BTreeMap<String, &RawValue> = serde_json::from_str(&source.text).map_err(invalid)?;
    let topology = match keys.contains_key("format") {
        true => schedule::parse(&source.text).map(|schedule| schedule.topology().clone()),
        false => schedule::parse_topology(&source.text),
    };
    let topology = topology.map_err(|error| error.in_file(&source.name))?;
    let own = keys.iter().filter(|(key, _)| MACHINE_KEYS.contains(&key.as_str()));
    let has_null = |key| source.error(format!("`{key}` holds a null, or a number out of range; mend it, or remove it"));
    let own = own.map(|(key, value)| Ok((key.clone(), serde_json::from_str(value.get()).map_err(|_| has_null(key))?)));
    let text = own.collect::<Result<toml::Table, InputError>>()?.to_string();
    let machine = Machine::read(&Source::new(format!("{} (as TOML)", source.name), &text), topology.npus())?;
    Ok((topology, machine))
}
