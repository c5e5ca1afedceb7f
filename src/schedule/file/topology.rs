//! Reads the `topology` object.

use super::Micros;
use super::json::{Fault, Piece};
use super::whole::{Whole, node_ids};
use crate::topology::{Link, LinkModel, NodeId, Topology, TopologyError};
use crate::units::Bandwidth;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `npus`, `switches`, `link_model` and `links`")]
struct TopologyEntry<'a> {
    #[serde(default)]
    name: String,
    npus: Whole<u32>,
    switches: Vec<String>,
    #[serde(borrow)]
    link_model: &'a RawValue,
    links: &'a RawValue,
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

pub(super) fn read(piece: Piece<'_>) -> Result<Topology, Fault> {
    let entry: TopologyEntry = piece.parse("topology")?;
    let mut parts = Topology::builder(entry.npus.0);
    parts.name = entry.name;
    parts.switches = entry.switches;
    parts.failed_npus = node_ids(entry.failed_npus);
    parts.startup = entry.startup_us.0;
    parts.link_model = piece.part(entry.link_model).word("link model", LinkModel::ALL, LinkModel::name)?;
    let links = piece.part(entry.links).entries("links")?;
    parts.links = links.iter().enumerate().map(|(index, &link)| read_link(index, link)).collect::<Result<_, _>>()?;
    parts.build().map_err(|error| match error {
        TopologyError::UnknownNode { link, .. } | TopologyError::SelfLink { link, .. } => {
            links[link.index()].fault(error)
        }
        _ => piece.fault(error),
    })
}

fn read_link(index: usize, piece: Piece<'_>) -> Result<Link, Fault> {
    let LinkEntry { from, to, bytes_per_second, latency_us } = piece.parse(format_args!("link {index}"))?;
    let bandwidth = Bandwidth::new(bytes_per_second).ok_or_else(|| {
        let (least, most) = Bandwidth::RANGE.into_inner();
        piece.fault(format_args!("link {index}: `bytes_per_second` is out of range; give {least} to {most:e}"))
    })?;
    Ok(Link { from: NodeId(from.0), to: NodeId(to.0), bandwidth, latency: latency_us.0 })
}
