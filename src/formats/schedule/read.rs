//! Reads a schedule file. It checks that every id exists; whether the schedule works is the verifier's question.

use super::collective::CollectiveEntry;
use super::json::{self, JsonError, Placed};
use super::transfers::{SHARE_READ, TransferList};
use super::whole::Whole;
use super::{FORMAT, Micros, VERSION, collective, topology};
use crate::formats::text::{InputError, Stream};
use crate::model::schedule::{Body, Schedule};
use crate::model::topology::Topology;
use crate::support::names;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Document {
    #[serde(rename = "format", deserialize_with = "check_format")]
    _format: (),
    #[serde(deserialize_with = "check_version")]
    version: u64,
    topology: Placed<topology::TopologyEntry>,
    collective: Placed<CollectiveEntry>,
    transfers: TransferList,
    time_us: Micros,
}

/// Reads a schedule file without holding its text, and tells `progress` how much of it has been read.
/// The transfers keep the file's order.
pub fn read(stream: Stream, progress: &dyn Fn(f64)) -> Result<Schedule, InputError> {
    let Stream { name, length, bytes } = stream;
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true);
    let text = decoder.build(Watched { bytes, taken: 0, length, progress });
    parse_from(BufReader::new(text)).map_err(|error| error.in_file(&name))
}

/// As [`read`], for a text that is in memory.
pub fn parse(text: &str) -> Result<Schedule, JsonError> {
    parse_from(text.as_bytes())
}

/// Reads the `topology` object of a schedule file, standing alone.
pub fn parse_topology(text: &str) -> Result<Topology, JsonError> {
    topology::build(json::read(text.as_bytes(), "mend it, or write it again with `tacos topo --format json`")?, VERSION)
}

fn parse_from(text: impl BufRead) -> Result<Schedule, JsonError> {
    SHARE_READ.set(0.0);
    let file: Document = json::read(text, "mend it, or if it is not a schedule file, write one with `tacos synth -o`")?;
    let topology = Arc::new(topology::build(file.topology, file.version)?);
    let layout = Arc::new(collective::build(file.collective, &topology)?);
    let list = file.transfers.checked(topology.links().len(), layout.chunks.len())?;
    Ok(Schedule { topology, layout, body: Body::Listed(list), time: file.time_us.0 })
}

fn check_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    if names::same(&String::deserialize(deserializer)?, FORMAT) {
        return Ok(());
    }
    let fix = "write one with `tacos synth -o`";
    Err(Error::custom(format_args!("this is not a schedule file: it lacks \"format\": \"{FORMAT}\"; {fix}")))
}

fn check_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Err(Error::custom(match Whole::<u64>::deserialize(deserializer)?.0 {
        version @ 1..=VERSION => return Ok(version),
        0 => "there is no version 0; write 1".to_owned(),
        newer => format!("the file has version {newer}, but this tacos reads up to version {VERSION}; upgrade tacos"),
    }))
}

/// Reports the share of a file that has been read.
struct Watched<'a, R> {
    bytes: R,
    taken: usize,
    length: Option<u64>,
    progress: &'a dyn Fn(f64),
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(out)?;
        self.taken += count;
        if let Some(length @ 1..) = self.length {
            SHARE_READ.set(self.taken as f64 / length as f64);
            (self.progress)(SHARE_READ.get());
        }
        Ok(count)
    }
}
