//! Reads a schedule file. It checks that every id exists; whether the schedule works is the verifier's question.

use super::json::{Fault, Piece};
use super::outline::too_large;
use super::scan::scan;
use super::transfers::Counts;
use super::whole::Whole;
use super::{FORMAT, Micros, VERSION, collective, topology, transfers};
use crate::input::{InputError, Stream, names};
use crate::memory;
use crate::schedule::{Body, Schedule};
use crate::topology::Topology;
use crate::units::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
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
    let topology = topology::read(file.part(document.topology))?;
    let layout = collective::read(file.part(document.collective), &topology)?;
    let counts = Counts { links: topology.links().len(), chunks: layout.chunks.len() };
    let list = transfers::read(file.part(document.transfers), counts, omitted)?;
    let (topology, layout) = (Arc::new(topology), Arc::new(layout));
    Ok(Schedule { topology, layout, body: Body::Listed(list), time: document.time_us.0 })
}

/// Reads the `topology` object of a schedule file, standing alone.
pub fn parse_topology(text: &str) -> Result<Topology, Fault> {
    topology::read(Piece::whole(text))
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
