//! Parses the `transfers` list straight into flat arrays.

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

/// Reads the list in the file's order, given how many links and chunks there are.
pub(super) fn read(list: Piece<'_>, link_count: usize, chunk_count: usize) -> Result<Transfers, Fault> {
    let mut reader = Reader { link_count, chunk_count, ..Reader::default() };
    match list.parse_with(&mut reader) {
        Ok(()) => Ok(reader.done),
        Err(error) if reader.in_list => Err(list.explain(&error, format_args!("transfer {}", reader.done.len()))),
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

#[derive(Default)]
struct Reader {
    link_count: usize,
    chunk_count: usize,
    in_list: bool,
    done: Transfers,
    chunk_entries: usize,
    // The lists of the transfer at hand; their memory serves every transfer.
    chunks: Vec<ChunkId>,
    hops: Vec<Hop>,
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
        while list.next_element_seed(Entry(self))?.is_some() {}
        Ok(())
    }
}

/// Reads one transfer.
struct Entry<'a>(&'a mut Reader);

impl<'de> DeserializeSeed<'de> for Entry<'_> {
    seed!(deserialize_map);
}

impl<'de> Visitor<'de> for Entry<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `chunks`, `op` and `hops`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Reader { link_count, chunk_count, done, chunk_entries, chunks, hops, .. } = self.0;
        chunks.clear();
        hops.clear();
        let mut op = None;
        while let Some(key) = map.next_key()? {
            match key {
                Key::Chunks if chunks.is_empty() => map.next_value_seed(Each::new("chunk", |Whole(id)| {
                    check_id("chunk", id, *chunk_count).map(|()| chunks.push(ChunkId(id)))
                }))?,
                Key::Hops if hops.is_empty() => {
                    map.next_value_seed(Each::new("hop", |HopEntry { link: Whole(link), start_us }| {
                        check_id("link", link, *link_count)
                            .map(|()| hops.push(Hop { link: LinkId(link), start: start_us.0 }))
                    }))?
                }
                Key::Op if op.is_none() => op = Some(parse_op(&map.next_value::<Word>()?.0).map_err(Error::custom)?),
                Key::Chunks => return Err(Error::duplicate_field("chunks")),
                Key::Hops => return Err(Error::duplicate_field("hops")),
                Key::Op => return Err(Error::duplicate_field("op")),
            }
        }
        let op = op.ok_or_else(|| Error::missing_field("op"))?;
        if chunks.is_empty() || hops.is_empty() {
            return Err(Error::missing_field(if chunks.is_empty() { "chunks" } else { "hops" }));
        }
        *chunk_entries += chunks.len();
        if (*chunk_entries).max(done.hops().len() + hops.len()) > Transfers::LIMIT {
            return Err(Error::custom("the schedule is too long to hold in memory; use fewer chunks"));
        }
        done.push(op, chunks, hops);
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
