//! The network file of ASTRA-sim's analytical backend: four YAML lists with an entry per dimension.

use super::Reading;
use super::fields::{self, Field};
use crate::formats::text::{InputError, Source, Span};
use crate::support::names;
use crate::support::units::{Bandwidth, Picos};
use std::fmt::Write;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::Marker;

const KEYS: [&str; 4] = ["topology", "npus_count", "bandwidth", "latency"];
/// Each building block with the `[[dim]]` kind that is wired alike.
const BLOCKS: [(&str, &str); 3] = [("Ring", "ring"), ("FullyConnected", "full"), ("Switch", "switch")];
const MAX_DIMENSIONS: usize = 64;

pub fn recognises(text: &str) -> bool {
    text.lines().filter_map(|line| line.split_once(':')).any(|(key, _)| {
        let key = key.trim_matches([' ', '\t', '{', '"', '\'']);
        KEYS[..2].iter().any(|known| names::same(known, key))
    })
}

pub fn read(source: &Source) -> Reading {
    let [blocks, sizes, bandwidths, latencies] = lists(source)?;
    for list in [&sizes, &bandwidths, &latencies] {
        let (given, wanted) = (list.items.len(), blocks.items.len());
        if given != wanted {
            let cause = format!("this list has length {given} and `topology` has length {wanted}");
            return Err(source.error_at(list.key.clone(), format!("{cause}; give each one entry per dimension")));
        }
    }
    let (mut toml, mut any_bare, mut ring_of_two) = (String::new(), false, false);
    for index in 0..blocks.items.len() {
        let [block, size, bandwidth, latency] = [&blocks, &sizes, &bandwidths, &latencies].map(|list| {
            let (text, span) = &list.items[index];
            Field { source, text, span: span.clone() }
        });
        let (_, kind) = names::choose("topology", block.text, &BLOCKS, |known| known.0).map_err(|e| block.error(e))?;
        let count = size.whole("a count of NPUs")?;
        if count == 0 {
            return Err(size.error("a dimension needs at least one NPU; give 1 or more"));
        }
        any_bare |= fields::is_bare(bandwidth.text);
        ring_of_two |= kind == "ring" && count == 2;
        let bandwidth = bandwidth.quantity::<Bandwidth>(Some("GiB/s"))?.exact();
        let latency = latency.quantity::<Picos>(Some("ns"))?.exact();
        let _ = writeln!(
            toml,
            "[[dim]]\nkind = {kind:?}\nsize = {count}\nbandwidth = {bandwidth:?}\nlatency = {latency:?}"
        );
    }
    // The product form numbers NPUs as ASTRA-sim does. Only the size limits can still refuse it.
    let (topology, mut notes) = crate::formats::topology::read(&Source::new(&source.name, toml))
        .map_err(|error| source.error_at(sizes.key.clone(), error.message()))?;
    if any_bare {
        notes.push(source.note_at(bandwidths.key, "bandwidths are read as GiB/s, which ASTRA-sim labels GB/s"));
    }
    if ring_of_two {
        notes.push(source.note_at(sizes.key, "a ring of 2 is read as one duplex link; double its bandwidth for two"));
    }
    Ok((topology, notes))
}

struct List {
    key: Span,
    items: Vec<(String, Span)>,
}

/// The lists in the order of [`KEYS`]. Events keep their places, and aliases are never expanded.
fn lists(source: &Source) -> Result<[List; 4], InputError> {
    let mut parser = Parser::new_from_str(&source.text);
    let mut next = || match parser.next_token() {
        Ok((event, marker)) => Ok((event, marker)),
        Err(error) => Err(source.error_at(span(source, *error.marker(), 1), format!("invalid YAML: {}", error.info()))),
    };
    let expected = |marker, what: &str| source.error_at(span(source, marker, 1), format!("expected {what}"));
    let mut found = KEYS.map(|_| None::<List>);
    loop {
        let (name, key) = match next()? {
            (Event::StreamEnd, _) => break,
            (Event::Scalar(name, ..), _) if name.is_empty() => continue,
            (Event::Scalar(name, ..), marker) => (name.clone(), span(source, marker, name.len())),
            (Event::SequenceStart(..) | Event::Alias(_), marker) => {
                return Err(expected(marker, "a key, as in `topology: [ Ring ]`"));
            }
            _ => continue,
        };
        let name = names::choose("ASTRA-sim key", &name, &[0, 1, 2, 3], |index| KEYS[index]);
        let index = name.map_err(|error| source.error_at(key.clone(), error))?;
        let (mut items, mut open) = (Vec::new(), false);
        loop {
            match next()? {
                (Event::SequenceStart(..), _) if !open => open = true,
                (Event::SequenceEnd, _) if !items.is_empty() => open = false,
                (Event::Scalar(text, ..), marker) if items.len() < MAX_DIMENSIONS => {
                    let place = span(source, marker, text.len());
                    items.push((text, place));
                }
                (_, marker) => return Err(expected(marker, &format!("a list of 1 to {MAX_DIMENSIONS} plain values"))),
            }
            if !open {
                break;
            }
        }
        if found[index].replace(List { key: key.clone(), items }).is_some() {
            return Err(source.error_at(key, format!("`{}` is given twice; keep one of the two", KEYS[index])));
        }
    }
    let mut take = |index: usize| {
        let missing = || format!("`{}` is missing; an ASTRA-sim network needs {}", KEYS[index], KEYS.join(", "));
        found[index].take().ok_or_else(|| source.error(missing()))
    };
    Ok([take(0)?, take(1)?, take(2)?, take(3)?])
}

/// The parser counts characters, and a span counts bytes.
fn span(source: &Source, marker: Marker, length: usize) -> Span {
    let start = source.text.char_indices().nth(marker.index()).map_or(source.text.len(), |(offset, _)| offset);
    start..start + length
}
