//! Reads the `collective` object.

use super::Micros;
use super::json::{JsonError, Placed, error};
use super::whole::{Whole, node_ids};
use crate::model::collective::{Chunk, Collective, Job, JobError, Kind, Layout, Party};
use crate::model::topology::Topology;
use crate::support::names;
use crate::support::units::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use std::fmt;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `kind`, `size_bytes` and `chunks`")]
pub(super) struct CollectiveEntry {
    kind: Placed<String>,
    size_bytes: Option<Whole<u64>>,
    #[serde(default)]
    root: Whole<u32>,
    groups: Option<Vec<Vec<Whole<u32>>>>,
    relay: Option<bool>,
    round_cost_us: Option<Micros>,
    chunks: Vec<Placed<ChunkEntry>>,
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

pub(super) fn build(
    Placed(entry, position): Placed<CollectiveEntry>,
    topology: &Topology,
) -> Result<Layout, JsonError> {
    let kind = entry.kind.choice("collective", Kind::ALL, Kind::name)?;
    let size = entry.size_bytes.map(|size| size.0).or((kind == Kind::Custom).then_some(0));
    let size = size.ok_or_else(|| error(position, "collective: the key `size_bytes` is missing; add it"))?;
    if entry.groups.as_ref().is_some_and(Vec::is_empty) {
        return Err(error(position, "collective: `groups` is empty; list a group, or leave the key out for all NPUs"));
    }
    let positions: Vec<_> = entry.chunks.iter().map(|chunk| chunk.1).collect();
    let chunks = entry.chunks.into_iter().enumerate().map(|(index, chunk)| build_chunk(index, chunk, kind));
    let chunks = chunks.collect::<Result<Vec<_>, _>>()?;

    let mut collective = Collective::new(kind, Bytes(size));
    collective.root = entry.root.0;
    collective.relay = entry.relay.unwrap_or(true);
    collective.groups = entry.groups.into_iter().flatten().map(node_ids).collect();
    if kind == Kind::Custom {
        collective.custom.clone_from(&chunks);
    }
    let round_cost = entry.round_cost_us.map(|cost| cost.0);
    let layout = Job::new(&collective, topology).and_then(|job| Layout::new(Job { round_cost, ..job }, chunks));
    layout.map_err(|cause| match cause {
        JobError::EmptyParty { chunk, .. }
        | JobError::RepeatedParty { chunk, .. }
        | JobError::Outsider { chunk, .. }
        | JobError::UnknownGroup { chunk, .. } => error(positions[chunk], cause),
        _ => error(position, format_args!("collective: {cause}")),
    })
}

fn build_chunk(index: usize, Placed(entry, position): Placed<ChunkEntry>, kind: Kind) -> Result<Chunk, JsonError> {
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
    Err(error(position, format_args!("chunk {index}: {problem}")))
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
