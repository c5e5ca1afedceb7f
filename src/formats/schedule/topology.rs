//! Reads the `topology` object.

use super::Micros;
use super::json::{JsonError, Placed, error};
use super::whole::{Whole, node_ids};
use crate::model::topology::{LinkModel, NodeId, Topology, TopologyError};
use crate::support::units::Bandwidth;
use rustc_hash::FxHashMap;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `npus`, `switches`, `link_model` and `links`")]
pub(super) struct TopologyEntry {
    #[serde(default)]
    name: String,
    npus: Whole<u32>,
    switches: Vec<String>,
    #[serde(default)]
    reducing_switches: Vec<Placed<String>>,
    link_model: Placed<String>,
    links: Vec<Placed<LinkEntry>>,
    #[serde(default)]
    failed_npus: Vec<Whole<u32>>,
    #[serde(default)]
    startup_us: Micros,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `from`, `to`, `bytes_per_second` and `latency_us`")]
struct LinkEntry {
    from: Whole<u32>,
    to: Whole<u32>,
    bytes_per_second: f64,
    latency_us: Micros,
}

pub(super) fn build(Placed(entry, position): Placed<TopologyEntry>, version: u64) -> Result<Topology, JsonError> {
    let mut parts = Topology::builder(entry.npus.0);
    parts.name = entry.name;
    parts.switches = entry.switches;
    let ids: FxHashMap<_, _> = parts.switches.iter().zip(parts.npus..=u32::MAX).collect();
    for Placed(name, position) in &entry.reducing_switches {
        if version < 2 {
            return Err(error(
                *position,
                "a file of version 1 has no reducing switches; write \"version\": 2, or remove them",
            ));
        }
        let unknown =
            || error(*position, format_args!("there is no switch {name:?} to reduce; name one of `switches`"));
        parts.reducing_switches.push(NodeId(*ids.get(name).ok_or_else(unknown)?));
    }
    parts.failed_npus = node_ids(entry.failed_npus);
    parts.startup = entry.startup_us.0;
    parts.link_model = entry.link_model.choice("link model", LinkModel::ALL, LinkModel::name)?;
    for (index, Placed(link, position)) in entry.links.iter().enumerate() {
        let bandwidth = Bandwidth::new(link.bytes_per_second).ok_or_else(|| {
            let (least, most) = Bandwidth::RANGE.into_inner();
            error(*position, format_args!("link {index}: `bytes_per_second` is out of range; give {least} to {most:e}"))
        })?;
        parts.link(NodeId(link.from.0), NodeId(link.to.0), bandwidth, link.latency_us.0);
    }
    parts.build().map_err(|cause| match cause {
        TopologyError::UnknownNode { link, .. } | TopologyError::SelfLink { link, .. } => {
            error(entry.links[link.index()].1, cause)
        }
        _ => error(position, cause),
    })
}
