//! The collective file.

use crate::formats::text::toml::{Document, Table, Value};
use crate::formats::text::{InputError, Preset, Source, Span, presets};
use crate::model::collective::offsets::{self, Buffers};
use crate::model::collective::{Chunk, Collective, JobError, Kind, Party};
use crate::model::topology::NodeId;
use crate::support::names;
use crate::support::units::Bytes;

/// The files of `collectives/`.
pub const PRESETS: &[Preset] = presets!("collectives":
    "all-gather-12mib", "all-reduce-1gib", "gradient-bucket", "broadcast-weights", "two-groups", "custom-shift",
);

const KEYS: &[&str] = &["kind", "size", "chunks", "root", "ranks", "groups", "relay", "chunk"];
const CHUNK_KEYS: &[&str] = &["bytes", "sources", "destinations", "group", "source_offset", "destination_offset"];

/// The most NPUs that a file may name in all. Ranges let a short file name far more than fit in memory.
const MOST_NPUS: usize = 1 << 24;

/// A collective as a file gives it, with the places that later errors point to.
#[derive(Clone, Debug)]
pub struct CollectiveFile {
    pub collective: Collective,
    /// Whether the file gives `size`. If not, the collective has the default.
    pub has_size: bool,
    source: Source,
    root: Option<Span>,
    groups: Vec<Span>,
    chunks: Vec<Span>,
}

impl CollectiveFile {
    /// Reads a collective file. Whether it fits a fabric is for `Job::new` to say.
    pub fn read(source: &Source) -> Result<Self, InputError> {
        let document = Document::parse(source)?;
        if document.has("axes") {
            return Err(source.error("this is a step, not a collective; give it to `tacos step`"));
        }
        let table = document.root(KEYS)?;
        let kind: Kind = table.require("kind", "\"all-reduce\"")?.parse()?;
        let context = format!("kind \"{kind}\"");
        table.forbid(if kind.has_root() { &[] } else { &["root"] }, &context)?;
        table.forbid(if kind.is_custom() { &["size"] } else { &["chunk"] }, &context)?;
        let mut npus = NpuLists::default();
        let groups = groups(&table)?;
        let default = Collective::default();
        let mut collective = Collective {
            kind,
            size: table.read("size", Value::parse)?.unwrap_or(default.size),
            chunks: table.read("chunks", Value::parse)?.unwrap_or(default.chunks),
            root: table.read("root", |root| root.number(0))?.unwrap_or(default.root),
            groups: groups.iter().map(|&group| npus.read(group)).collect::<Result<_, _>>()?,
            relay: table.read("relay", Value::boolean)?.unwrap_or(default.relay),
            custom: Vec::new(),
        };
        let chunks = table.tables("chunk", CHUNK_KEYS)?;
        collective.custom = custom_chunks(&chunks, &collective.groups, &mut npus)?;
        Ok(Self {
            collective,
            has_size: table.get("size").is_some(),
            source: source.clone(),
            root: table.get("root").map(Value::span),
            groups: groups.into_iter().map(Value::span).collect(),
            chunks: chunks.iter().filter_map(Table::span).collect(),
        })
    }

    /// Gives an error of `Job::new` the file's name and the line that caused it.
    pub fn locate(&self, error: &JobError) -> InputError {
        let span = match *error {
            JobError::EmptyGroup { group } | JobError::RepeatedRank { group, .. } => self.groups.get(group),
            JobError::UnknownNpu { npu, .. } | JobError::FailedNpu { npu } => self
                .collective
                .groups
                .iter()
                .position(|ranks| ranks.contains(&npu))
                .and_then(|group| self.groups.get(group)),
            JobError::Root { .. } => self.root.as_ref(),
            JobError::EmptyParty { chunk, .. }
            | JobError::RepeatedParty { chunk, .. }
            | JobError::Outsider { chunk, .. }
            | JobError::UnknownGroup { chunk, .. } => self.chunks.get(chunk),
            _ => None,
        };
        span.map_or_else(|| self.source.error(error), |span| self.source.error_at(span.clone(), error))
    }
}

/// The value of each group, from `ranks` or `groups`.
fn groups<'a>(table: &Table<'a>) -> Result<Vec<Value<'a>>, InputError> {
    let Some(groups) = table.get("groups") else { return Ok(table.get("ranks").into_iter().collect()) };
    table.forbid(&["ranks"], "a file with `groups`, which lists the ranks")?;
    // [0, 1, 2] would be three groups of one, with nothing to send.
    let lone = |group: Value<'_>| group.number(0).is_ok();
    if groups.items().len() == 0 || groups.items().any(lone) {
        return Err(groups.expected("a list of groups, such as [[0, 1], [2, 3]] or [\"0-3\", \"4-7\"]"));
    }
    Ok(groups.items().collect())
}

/// Reads lists of NPUs and keeps their total within [`MOST_NPUS`].
#[derive(Default)]
struct NpuLists {
    named: usize,
}

impl NpuLists {
    fn read(&mut self, value: Value<'_>) -> Result<Vec<NodeId>, InputError> {
        let npus = value.numbers()?;
        self.named += npus.len();
        if self.named > MOST_NPUS {
            return Err(value.error(format!("the file names more than {MOST_NPUS} NPUs in all; split the job")));
        }
        Ok(npus.into_iter().map(NodeId).collect())
    }

    fn party(&mut self, value: Value<'_>) -> Result<Party, InputError> {
        if !value.is_list() && names::same(&value.text()?, "all") {
            Ok(Party::All)
        } else {
            Ok(Party::of(&self.read(value)?))
        }
    }
}

fn custom_chunks(tables: &[Table<'_>], groups: &[Vec<NodeId>], npus: &mut NpuLists) -> Result<Vec<Chunk>, InputError> {
    let (mut inputs, mut outputs) = (Buffers::default(), Buffers::default());
    let mut chunks = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let bytes: Bytes = table.require("bytes", "\"1 MiB\"")?.parse()?;
        let group = table.read("group", |group| group.number(0))?.unwrap_or(0);
        let sources = npus.party(table.require("sources", "[0]")?)?;
        let destinations = npus.party(table.require("destinations", "[0]")?)?;
        let place = |party, offset_key, buffers: &mut Buffers| {
            let holders = offsets::holders(party, group, groups);
            let written = table.read(offset_key, |offset| offset.parse_with(Bytes::parse_offset))?;
            let offset = written.unwrap_or_else(|| buffers.next(holders, bytes, &sources));
            if offset + bytes > Bytes::LIMIT {
                return Err(
                    table.error("this chunk ends past 1 PiB in its buffer; make it smaller or lower its offset")
                );
            }
            buffers.fill(holders, (offset + bytes, index));
            Ok(offset)
        };
        let source_offset = place(&sources, "source_offset", &mut inputs)?;
        let destination_offset = place(&destinations, "destination_offset", &mut outputs)?;
        chunks.push(Chunk { bytes, group, sources, destinations, source_offset, destination_offset });
    }
    match offsets::overlap(&chunks, groups) {
        None => Ok(chunks),
        Some((first, second)) => Err(tables[second].error(format!(
            "chunk {second} overlaps chunk {first} in a destination's buffer; change or remove its `destination_offset`"
        ))),
    }
}
