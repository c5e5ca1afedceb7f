//! Reads a schedule file. It checks that every id exists; whether the schedule works is the verifier's question.

use super::json::{Fault, Piece};
use super::outline::too_large;
use super::scan::scan;
use super::transfers::Counts;
use super::whole::Whole;
use super::{FORMAT, Micros, VERSION, transfers};
use crate::collective::{Chunk, Collective, Job, JobError, Kind, Layout, Party};
use crate::input::{InputError, Stream, names};
use crate::memory;
use crate::schedule::{Body, Schedule};
use crate::topology::{Link, LinkModel, NodeId, Topology, TopologyError};
use crate::units::{Bandwidth, Bytes};
use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;
use std::sync::Arc;

/// The links and the chunks, while they are parsed, take up to this many times their text.
const MEMORY_PER_BYTE: u64 = 5;

const NO_SCHEDULE: &str = "this is not a schedule file";

/// What every version of the format has.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object, as `tacos synth -o` does")]
struct Stamp<'a> {
    #[serde(borrow)]
    format: Option<&'a RawValue>,
    version: Option<&'a RawValue>,
}

/// The parts stay unparsed at first, because each needs the ones before it and the keys may come in any order.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object, as `tacos synth -o` does")]
struct Document<'a> {
    #[serde(borrow)]
    format: &'a RawValue,
    version: &'a RawValue,
    topology: &'a RawValue,
    collective: &'a RawValue,
    transfers: &'a RawValue,
    time_us: Micros,
}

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `kind`, `size_bytes` and `chunks`")]
struct CollectiveEntry<'a> {
    #[serde(borrow)]
    kind: &'a RawValue,
    size_bytes: Option<Whole<u64>>,
    #[serde(default)]
    root: Whole<u32>,
    groups: Option<Vec<Vec<Whole<u32>>>>,
    relay: Option<bool>,
    chunks: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `bytes`, `sources` and `destinations`")]
struct ChunkEntry {
    bytes: Whole<u64>,
    #[serde(default)]
    group: Whole<u32>,
    #[serde(deserialize_with = "party")]
    sources: Party,
    #[serde(deserialize_with = "party")]
    destinations: Party,
    #[serde(default, alias = "source_offset")]
    source_offset_bytes: Whole<u64>,
    #[serde(default, alias = "destination_offset")]
    destination_offset_bytes: Whole<u64>,
}

/// Reads a schedule file without holding its text. The transfers keep the file's order.
pub fn read(stream: Stream<'_>) -> Result<Schedule, InputError> {
    let (outline, list) = scan(stream)?;
    let source = &outline.source;
    memory::check_more(Bytes(source.text.len() as u64) * MEMORY_PER_BYTE)
        .map_err(|shortage| too_large(&source.name, shortage))?;
    let schedule =
        parse_outline(&source.text, |offset| outline.omitted(offset)).map_err(|fault| outline.error(fault))?;
    Ok(Schedule { body: list.map_or(schedule.body, Body::Listed), ..schedule })
}

/// As [`read`], for a text that is in memory.
pub fn parse(text: &str) -> Result<Schedule, Fault> {
    parse_outline(text, |_| 0)
}

fn parse_outline(text: &str, omitted: impl Fn(usize) -> usize) -> Result<Schedule, Fault> {
    let file = Piece::whole(text);
    if text.trim_start().is_empty() {
        return Err(file.fault("the file is empty; write a schedule with `tacos synth -o`"));
    }
    let document = file.parse::<Document>("the schedule");
    // Another format or version explains any other fault, so it is judged first.
    let stamp = match &document {
        Ok(document) => Stamp { format: Some(document.format), version: Some(document.version) },
        Err(_) => file.parse(NO_SCHEDULE)?,
    };
    check_stamp(file, &stamp)?;
    let document = document?;
    let topology = read_topology(file.part(document.topology))?;
    let layout = read_layout(file.part(document.collective), &topology)?;
    let counts = Counts { links: topology.links().len(), chunks: layout.chunks.len() };
    let list = transfers::read(file.part(document.transfers), counts, omitted)?;
    let (topology, layout) = (Arc::new(topology), Arc::new(layout));
    Ok(Schedule { topology, layout, body: Body::Listed(list), time: document.time_us.0 })
}

/// Reads the `topology` object of a schedule file, standing alone.
pub fn parse_topology(text: &str) -> Result<Topology, Fault> {
    read_topology(Piece::whole(text))
}

fn check_stamp<'a>(file: Piece<'a>, stamp: &Stamp<'a>) -> Result<(), Fault> {
    let format = stamp.format.map_or(file, |format| file.part(format));
    if !format.parse::<String>("format").is_ok_and(|name| names::same(&name, FORMAT)) {
        let fix = "write one with `tacos synth -o`";
        return Err(format.fault(format_args!("{NO_SCHEDULE}: it lacks \"format\": \"{FORMAT}\"; {fix}")));
    }
    let Some(version) = stamp.version.map(|version| file.part(version)) else { return Ok(()) };
    match version.parse::<Whole<u64>>("version")?.0 {
        VERSION => Ok(()),
        0 => Err(version.fault(format_args!("there is no version 0; write {VERSION}"))),
        newer => Err(version.fault(format_args!(
            "the file has version {newer}, but this tacos reads version {VERSION}; upgrade tacos"
        ))),
    }
}

fn read_topology(piece: Piece<'_>) -> Result<Topology, Fault> {
    let entry: TopologyEntry = piece.parse("topology")?;
    let mut parts = Topology::builder(entry.npus.0);
    parts.name = entry.name;
    parts.switches = entry.switches;
    parts.failed_npus = node_ids(entry.failed_npus);
    parts.startup = entry.startup_us.0;
    let models = [LinkModel::AlphaBeta, LinkModel::Pipelined];
    parts.link_model = read_word(piece.part(entry.link_model), "link model", &models, LinkModel::name)?;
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

fn read_layout(piece: Piece<'_>, topology: &Topology) -> Result<Layout, Fault> {
    let entry: CollectiveEntry = piece.parse("collective")?;
    let kind = read_word(piece.part(entry.kind), "collective", Kind::ALL, Kind::name)?;
    let size = entry.size_bytes.map(|size| size.0).or((kind == Kind::Custom).then_some(0));
    let size = size.ok_or_else(|| piece.fault("collective: the key `size_bytes` is missing; add it"))?;
    if entry.groups.as_ref().is_some_and(Vec::is_empty) {
        return Err(piece.fault("collective: `groups` is empty; list a group, or leave the key out for all NPUs"));
    }
    let entries = piece.part(entry.chunks).entries("chunks")?;
    let chunks = entries.iter().enumerate().map(|(index, &chunk)| read_chunk(index, chunk, kind));
    let chunks = chunks.collect::<Result<Vec<_>, _>>()?;

    let mut collective = Collective::new(kind, Bytes(size));
    collective.root = entry.root.0;
    collective.relay = entry.relay.unwrap_or(true);
    collective.groups = entry.groups.into_iter().flatten().map(node_ids).collect();
    if kind == Kind::Custom {
        collective.custom.clone_from(&chunks);
    }
    Job::new(&collective, topology).and_then(|job| Layout::new(job, chunks)).map_err(|error| match error {
        JobError::EmptyParty { chunk, .. }
        | JobError::RepeatedParty { chunk, .. }
        | JobError::Outsider { chunk, .. }
        | JobError::UnknownGroup { chunk, .. } => entries[chunk].fault(error),
        _ => piece.fault(format_args!("collective: {error}")),
    })
}

fn read_chunk(index: usize, piece: Piece<'_>, kind: Kind) -> Result<Chunk, Fault> {
    let entry: ChunkEntry = piece.parse(format_args!("chunk {index}"))?;
    let ChunkEntry { bytes: Whole(bytes), group: Whole(group), sources, destinations, .. } = entry;
    let (source_offset, destination_offset) =
        (Bytes(entry.source_offset_bytes.0), Bytes(entry.destination_offset_bytes.0));
    let (bytes, furthest) = (Bytes(bytes), source_offset.max(destination_offset));
    let problem = if bytes == Bytes(0) || bytes > Bytes::LIMIT {
        JobError::Size(bytes).to_string()
    } else if kind != Kind::Custom && furthest > Bytes(0) {
        "only the chunks of a custom collective have offsets; remove them".to_owned()
    } else if furthest + bytes > Bytes::LIMIT {
        "it ends more than 1 PiB into its buffer; give a smaller offset".to_owned()
    } else {
        return Ok(Chunk { bytes, group, sources, destinations, source_offset, destination_offset });
    };
    Err(piece.fault(format_args!("chunk {index}: {problem}")))
}

/// Reads the name of one of `known`.
fn read_word<T: Copy>(
    piece: Piece<'_>,
    what: &'static str,
    known: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Fault> {
    names::choose(what, &piece.parse::<String>(what)?, known, name).map_err(|error| piece.fault(error))
}

fn node_ids(numbers: Vec<Whole<u32>>) -> Vec<NodeId> {
    numbers.into_iter().map(|Whole(number)| NodeId(number)).collect()
}

fn party<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Party, D::Error> {
    struct PartyVisitor;

    impl<'de> Visitor<'de> for PartyVisitor {
        type Value = Party;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of NPUs or \"all\"")
        }

        fn visit_str<E: Error>(self, word: &str) -> Result<Party, E> {
            let other = || E::invalid_value(serde::de::Unexpected::Str(word), &self);
            names::same(word, "all").then_some(Party::All).ok_or_else(other)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Party, A::Error> {
            let numbers = Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(list))?;
            Ok(Party::of(&node_ids(numbers)))
        }
    }

    deserializer.deserialize_any(PartyVisitor)
}
