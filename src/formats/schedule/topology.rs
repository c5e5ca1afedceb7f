//! Reads the `topology` object.

use super::Micros;
use super::faults::{FaultsEntry, Mask, bandwidth};
use super::json::{JsonError, Placed, error};
use super::whole::{Whole, node_ids};
use crate::model::topology::{Host, LinkModel, NodeId, Topology, TopologyError};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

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
    #[serde(default)]
    hosts: Vec<Placed<HostEntry>>,
    #[serde(default)]
    fallback_switches: Vec<Whole<u32>>,
    faults: Option<Placed<FaultsEntry>>,
    // What `tacos topo` adds of the machine. No schedule depends on it.
    #[serde(default, rename = "gpu")]
    _gpu: IgnoredAny,
    #[serde(default, rename = "network")]
    _network: IgnoredAny,
    #[serde(default, rename = "pcie")]
    _pcie: IgnoredAny,
    #[serde(default, rename = "library")]
    _library: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `npus`")]
struct HostEntry {
    name: String,
    npus: Vec<Whole<u32>>,
    switches: Option<Vec<Whole<u32>>>,
    #[serde(default)]
    nics: Vec<String>,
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
    parts.fallback_switches = node_ids(entry.fallback_switches);
    parts.startup = entry.startup_us.0;
    parts.link_model = entry.link_model.choice("link model", LinkModel::ALL, LinkModel::name)?;
    for (index, Placed(link, position)) in entry.links.iter().enumerate() {
        let bandwidth = bandwidth(link.bytes_per_second, || format!("link {index}: `bytes_per_second`"), *position)?;
        parts.link(NodeId(link.from.0), NodeId(link.to.0), bandwidth, link.latency_us.0);
    }
    let places: FxHashMap<_, _> = entry.hosts.iter().map(|Placed(host, place)| (host.name.clone(), *place)).collect();
    let host = |Placed(HostEntry { name, npus, switches, nics }, _)| {
        let lists_switches = switches.is_some();
        (Host { name, npus: node_ids(npus), switches: node_ids(switches.unwrap_or_default()), nics }, lists_switches)
    };
    let hosts = entry.hosts.into_iter().map(host).collect();
    let place = |cause: TopologyError| match cause {
        TopologyError::UnknownNode { link, .. } | TopologyError::SelfLink { link, .. } => {
            error(entry.links[link.index()].1, cause)
        }
        TopologyError::Host { ref name, .. } => error(places[name], &cause),
        _ => error(position, cause),
    };
    let listed = parts.build().map_err(place)?;
    let Some(faults) = entry.faults else { return listed.with_hosts(hosts).map_err(place) };
    let mut parts = listed.to_builder();
    let mask = Mask::lift(faults, &mut parts)?;
    mask.apply(&parts.build().and_then(|intact| intact.with_hosts(hosts)).map_err(place)?)
}
