//! The network file of ASTRA-sim's analytical backend: four YAML lists with an entry per dimension.

use super::Reading;
use super::fields::{self, Field};
use super::yaml::{self, Node};
use crate::formats::text::{InputError, Source, Span};
use crate::support::names;
use crate::support::units::{Bandwidth, Picos};
use std::fmt::Write;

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

/// The lists in the order of [`KEYS`].
fn lists(source: &Source) -> Result<[List; 4], InputError> {
    let expected = |node: &Node, what: &str| source.error_at(node.span.clone(), format!("expected {what}"));
    let (documents, mut found) = (yaml::documents(source)?, KEYS.map(|_| None::<List>));
    if let Some(other) = documents.iter().find(|document| document.entries().is_empty()) {
        return Err(expected(other, "a key, as in `topology: [ Ring ]`"));
    }
    for (key, value) in documents.iter().flat_map(Node::entries) {
        let name = names::choose("ASTRA-sim key", key.text().unwrap_or_default(), &[0, 1, 2, 3], |index| KEYS[index]);
        let index = name.map_err(|error| source.error_at(key.span.clone(), error))?;
        let items = value.items().iter().map(|item| Some((item.text()?.to_owned(), item.span.clone())));
        let items = items.collect::<Option<Vec<_>>>().filter(|items| (1..=MAX_DIMENSIONS).contains(&items.len()));
        let items = items.ok_or_else(|| expected(value, &format!("a list of 1 to {MAX_DIMENSIONS} plain values")))?;
        if found[index].replace(List { key: key.span.clone(), items }).is_some() {
            let cause = format!("`{}` is given twice; keep one of the two", KEYS[index]);
            return Err(source.error_at(key.span.clone(), cause));
        }
    }
    let mut take = |index: usize| {
        let missing = || format!("`{}` is missing; an ASTRA-sim network needs {}", KEYS[index], KEYS.join(", "));
        found[index].take().ok_or_else(|| source.error(missing()))
    };
    Ok([take(0)?, take(1)?, take(2)?, take(3)?])
}
