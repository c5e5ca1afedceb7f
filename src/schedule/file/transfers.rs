//! Parses transfers in every spelling that JSON allows, and says what is wrong with them.

use super::Micros;
use super::json::{Fault, Piece};
use super::whole::Whole;
use crate::collective::ChunkId;
use crate::input::{UnknownName, names};
use crate::schedule::{Hop, Op, Transfers};
use crate::topology::LinkId;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

pub(super) const TOO_LONG: &str = "the schedule is too long to hold in memory; use fewer chunks";

/// How many links and chunks there are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Counts {
    pub links: usize,
    pub chunks: usize,
}

impl Counts {
    pub const NONE: Self = Self { links: 0, chunks: 0 };
    const ANY: Self = Self { links: usize::MAX, chunks: usize::MAX };
}

/// The transfer at hand. Its memory serves every transfer.
pub(super) struct Entry {
    pub op: Op,
    pub chunks: Vec<ChunkId>,
    pub hops: Vec<Hop>,
}

impl Default for Entry {
    fn default() -> Self {
        Self { op: Op::Copy, chunks: Vec::new(), hops: Vec::new() }
    }
}

impl Entry {
    /// Becomes the transfer in `text`. Returns whether that is one, whatever ids it names.
    pub fn parse(&mut self, text: &str) -> bool {
        Piece::whole(text).parse_with(EntryReader(self, Counts::ANY)).is_ok()
    }
}

/// Reads the list in the file's order. `omitted` tells how many transfers the text lacks before an offset.
pub(super) fn read(list: Piece<'_>, counts: Counts, omitted: impl Fn(usize) -> usize) -> Result<Transfers, Fault> {
    let mut reader = Reader { counts, in_list: false, done: Transfers::default() };
    match list.parse_with(&mut reader) {
        Ok(()) => Ok(reader.done),
        Err(error) if reader.in_list => {
            let number = reader.done.len() + omitted(list.locate(&error));
            Err(list.explain(&error, format_args!("transfer {number}")))
        }
        Err(error) => Err(list.explain(&error, "transfers")),
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Key {
    Chunks,
    Op,
    Hops,
}

#[derive(Deserialize)]
struct Word<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `link` and `start_us`")]
struct HopEntry {
    link: Whole<u32>,
    start_us: Micros,
}

struct Reader {
    counts: Counts,
    in_list: bool,
    done: Transfers,
}

/// Makes a visitor its own seed.
macro_rules! seed {
    ($method:ident) => {
        type Value = ();

        fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
            deserializer.$method(self)
        }
    };
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    seed!(deserialize_seq);
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.in_list = true;
        let (mut entry, mut chunk_entries) = (Entry::default(), 0);
        while list.next_element_seed(EntryReader(&mut entry, self.counts))?.is_some() {
            chunk_entries += entry.chunks.len();
            if chunk_entries.max(self.done.hops().len() + entry.hops.len()) > Transfers::LIMIT {
                return Err(Error::custom(TOO_LONG));
            }
            self.done.push(entry.op, &entry.chunks, &entry.hops);
        }
        Ok(())
    }
}

struct EntryReader<'a>(&'a mut Entry, Counts);

impl<'de> DeserializeSeed<'de> for EntryReader<'_> {
    seed!(deserialize_map);
}

impl<'de> Visitor<'de> for EntryReader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `chunks`, `op` and `hops`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(Entry { op: found_op, chunks, hops }, counts) = self;
        chunks.clear();
        hops.clear();
        let mut op = None;
        while let Some(key) = map.next_key()? {
            match key {
                Key::Chunks if chunks.is_empty() => map.next_value_seed(Each::new("chunk", |Whole(id)| {
                    check_id("chunk", id, counts.chunks).map(|()| chunks.push(ChunkId(id)))
                }))?,
                Key::Hops if hops.is_empty() => {
                    map.next_value_seed(Each::new("hop", |HopEntry { link: Whole(link), start_us }| {
                        check_id("link", link, counts.links)
                            .map(|()| hops.push(Hop { link: LinkId(link), start: start_us.0 }))
                    }))?
                }
                Key::Op if op.is_none() => op = Some(parse_op(&map.next_value::<Word>()?.0).map_err(Error::custom)?),
                Key::Chunks => return Err(Error::duplicate_field("chunks")),
                Key::Hops => return Err(Error::duplicate_field("hops")),
                Key::Op => return Err(Error::duplicate_field("op")),
            }
        }
        *found_op = op.ok_or_else(|| Error::missing_field("op"))?;
        if chunks.is_empty() || hops.is_empty() {
            return Err(Error::missing_field(if chunks.is_empty() { "chunks" } else { "hops" }));
        }
        Ok(())
    }
}

fn parse_op(name: &str) -> Result<Op, UnknownName> {
    const OPS: [Op; 2] = [Op::Copy, Op::Reduce];
    // `choose` allocates, so the exact names go first.
    OPS.into_iter().find(|op| op.name() == name).map_or_else(|| names::choose("op", name, &OPS, Op::name), Ok)
}

fn check_id(what: &str, id: u32, count: usize) -> Result<(), String> {
    match count.checked_sub(1) {
        Some(last) if id as usize <= last => Ok(()),
        Some(last) => Err(format!("there is no {what} {id}; give one from 0 to {last}")),
        None => Err(format!("there is no {what} {id}; the file lists no {what}s, so add them")),
    }
}

/// Hands each entry of a list to a function. The list may not be empty.
struct Each<T, F> {
    what: &'static str,
    take: F,
    entry: PhantomData<T>,
}

impl<T, F: FnMut(T) -> Result<(), String>> Each<T, F> {
    fn new(what: &'static str, take: F) -> Self {
        Self { what, take, entry: PhantomData }
    }
}

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> Result<(), String>> DeserializeSeed<'de> for Each<T, F> {
    seed!(deserialize_seq);
}

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> Result<(), String>> Visitor<'de> for Each<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of {}s", self.what)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        let empty = || Error::custom(format_args!("it has no {}s; list at least one", self.what));
        let mut next = Some(list.next_element()?.ok_or_else(empty)?);
        while let Some(entry) = next {
            (self.take)(entry).map_err(Error::custom)?;
            next = list.next_element()?;
        }
        Ok(())
    }
}
