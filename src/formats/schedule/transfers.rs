//! Reads the `transfers` list straight into its flat arrays.

use super::Micros;
use super::json::{JsonError, Placed, error};
use super::whole::Whole;
use crate::formats::text::Position;
use crate::model::collective::ChunkId;
use crate::model::schedule::{Hop, Op, Transfers};
use crate::model::topology::LinkId;
use crate::support::units::Bytes;
use crate::support::{memory, names};
use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use std::cell::Cell;
use std::fmt;

thread_local! {
    /// How much of the file has been read, from 0 to 1. It stays 0 for a pipe.
    pub(super) static SHARE_READ: Cell<f64> = const { Cell::new(0.0) };
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `chunks`, `op` and `hops`")]
struct TransferEntry {
    chunks: Vec<Whole<u32>>,
    op: OpName,
    hops: Vec<HopEntry>,
}

/// The exact names allocate nothing.
#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase", expecting = "\"copy\" or \"reduce\"")]
enum OpName {
    Copy,
    Reduce,
    Other(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `link` and `start_us`")]
struct HopEntry {
    link: Whole<u32>,
    start_us: Micros,
}

/// The links and the chunks may follow the transfers, so ids are checked at the end, by the highest of each kind.
#[derive(Default)]
pub(super) struct TransferList {
    list: Transfers,
    highest_link: Highest,
    highest_chunk: Highest,
    first_error: Option<JsonError>,
}

/// An id, with the number and the place of the first transfer that names it.
#[derive(Default)]
struct Highest(Option<(u32, usize, Position)>);

impl Highest {
    fn see(&mut self, id: u32, transfer: usize, position: Position) -> u32 {
        if self.0.is_none_or(|(highest, ..)| id > highest) {
            self.0 = Some((id, transfer, position));
        }
        id
    }

    fn check(&self, what: &str, count: usize) -> Result<(), JsonError> {
        let Some((id, transfer, position)) = self.0.filter(|&(id, ..)| id as usize >= count) else { return Ok(()) };
        let fix = match count {
            0 => format!("the file lists no {what}s, so add them"),
            _ => format!("give one from 0 to {}", count - 1),
        };
        Err(error(position, format_args!("transfer {transfer}: there is no {what} {id}; {fix}")))
    }
}

impl TransferList {
    /// The transfers, if they name only ids below these counts.
    pub fn checked(self, links: usize, chunks: usize) -> Result<Transfers, JsonError> {
        self.highest_chunk.check("chunk", chunks)?;
        self.highest_link.check("link", links)?;
        self.first_error.map_or(Ok(self.list), Err)
    }
}

impl<'de> Deserialize<'de> for TransferList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for TransferList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of transfers")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let (share_before, mut chunks, mut hops) = (SHARE_READ.get(), Vec::new(), Vec::new());
        while let Some(Placed(entry, position)) = entries.next_element::<Placed<TransferEntry>>()? {
            let number = self.list.len();
            let op = entry.op().map_err(|problem| error(position, format_args!("transfer {number}: {problem}")));
            // Raised here, the error would point at the next transfer.
            self.first_error = self.first_error.take().or_else(|| op.clone().err());
            let (Ok(op), None) = (op, &self.first_error) else { continue };
            chunks.clear();
            chunks.extend(entry.chunks.iter().map(|id| ChunkId(self.highest_chunk.see(id.0, number, position))));
            hops.clear();
            hops.extend(entry.hops.iter().map(|hop| Hop {
                link: LinkId(self.highest_link.see(hop.link.0, number, position)),
                start: hop.start_us.0,
            }));
            make_room(&mut self.list, chunks.len().max(hops.len()), share_before).map_err(Error::custom)?;
            self.list.push(op, &chunks, &hops);
        }
        Ok(self)
    }
}

impl TransferEntry {
    /// Its op, if it is a whole transfer.
    fn op(&self) -> Result<Op, String> {
        match &self.op {
            _ if self.chunks.is_empty() => Err("it has no chunks; list at least one".to_owned()),
            _ if self.hops.is_empty() => Err("it has no hops; list at least one".to_owned()),
            OpName::Copy => Ok(Op::Copy),
            OpName::Reduce => Ok(Op::Reduce),
            OpName::Other(name) => {
                names::choose("op", name, &[Op::Copy, Op::Reduce], Op::name).map_err(|unknown| unknown.to_string())
            }
        }
    }
}

/// Grows in small steps, so that a schedule that just fits is read. One that will not fit is refused early.
fn make_room(list: &mut Transfers, entries: usize, share_before: f64) -> Result<(), String> {
    const STEPS: usize = 16;
    if list.room() >= entries {
        return Ok(());
    }
    let (held, share) = (list.memory().0, SHARE_READ.get());
    // The rest of a file is taken to be like the transfers so far.
    let rest = (share > share_before).then(|| (held as f64 * (1.0 - share) / (share - share_before)) as u64);
    memory::check_more(Bytes(rest.unwrap_or(0).max(held / STEPS as u64))).map_err(|shortage| match rest {
        Some(_) => format!("reading it takes {shortage}"),
        None => format!("reading past transfer {} takes {shortage}", list.len()),
    })?;
    list.grow(STEPS, entries.max(1 << 14));
    (list.room() >= entries).then_some(()).ok_or("the schedule is too long to hold; use fewer chunks".to_owned())
}
