//! `topology.yaml`, which `scontrol show topoconf` prints: a list of named topologies, each of one kind.

use super::entries::{Entries, Entry, no_switches};
use crate::formats::import::network::Networks;
use crate::formats::import::pasted::without_prompts;
use crate::formats::import::yaml::{self, Node};
use crate::formats::text::{InputError, Source};
use crate::model::topology::HostNetwork;
use crate::support::{host_list, names};
use itertools::Itertools;
use std::rc::Rc;

const KINDS: [&str; 5] = ["tree", "block", "flat", "ring", "torus3d"];

/// ASTRA-sim has the key `topology` too, but not beside these.
pub fn recognises(text: &str) -> bool {
    let has = |key: &str| text.contains(&format!("{key}:"));
    let starts_item =
        |line: &str| line.trim_start().strip_prefix('-').is_some_and(|it| it.trim().starts_with("topology:"));
    text.lines().any(starts_item) || has("topology") && ["cluster_default", "switches", "blocks"].into_iter().any(has)
}

pub fn read(source: &Source) -> Result<Networks, InputError> {
    let source = Rc::new(without_prompts(source));
    let documents = yaml::documents(&source)?;
    let lists = documents.iter().map(|document| document.get("topologies").unwrap_or(document));
    let mut networks = Networks { topologies: Vec::new(), default: None, notes: Vec::new() };
    for topology in lists.flat_map(Node::items) {
        let refuse = |cause: String| source.error_at(topology.span.clone(), cause);
        let name = topology.get("topology").and_then(Node::text).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| refuse("this entry has no name; start it with `- topology: NAME`".into()))?;
        if networks.topologies.iter().any(|known| known.0 == name) {
            return Err(refuse(format!("topology {name:?} is defined twice; give each its own name")));
        }
        if topology.get("cluster_default").map_or(Ok(false), |value| boolean(&source, value))? {
            networks.default.get_or_insert(networks.topologies.len());
        }
        networks.topologies.push((name.to_owned(), network(&source, topology)));
    }
    match networks.topologies.is_empty() {
        true => Err(source.error("lists no topology; add one, starting with `- topology: NAME`")),
        false => Ok(networks),
    }
}

fn boolean(source: &Source, value: &Node) -> Result<bool, InputError> {
    match value.text().map(str::to_ascii_lowercase).as_deref() {
        Some("true" | "yes" | "on") => Ok(true),
        Some("false" | "no" | "off") => Ok(false),
        _ => Err(source.error_at(value.span.clone(), "expected true or false")),
    }
}

fn network(source: &Rc<Source>, topology: &Node) -> Result<HostNetwork, InputError> {
    // scontrol prints the kinds that a topology does not have too, as empty or false.
    let is_set = |(kind, value): &(&str, &Node)| {
        !value.entries().is_empty() || *kind == "flat" && boolean(source, value).unwrap_or(!value.items().is_empty())
    };
    let kinds = KINDS.into_iter().filter_map(|kind| Some((kind, topology.get(kind)?))).filter(is_set);
    let Ok((kind, body)) = kinds.exactly_one() else {
        let cause = format!("a topology is of one kind; give it just one of {}", KINDS.join(", "));
        return Err(source.error_at(topology.span.clone(), cause));
    };
    let (list, keys) = match kind {
        "flat" => return Ok(HostNetwork::default()),
        "tree" => ("switches", &["switch", "nodes", "children"][..]),
        "block" => ("blocks", &["block", "nodes"][..]),
        _ => {
            return Err(source.error_at(topology.span.clone(), no_switches(kind) + "; --topology-name chooses another"));
        }
    };
    let items =
        body.get(list).ok_or_else(|| source.error_at(body.span.clone(), format!("`{list}` is missing; list them")))?;
    let mut entries = Entries::default();
    items.items().iter().try_for_each(|item| entries.add(entry(source, item, keys)?))?;
    entries.network(source)
}

/// The first of `keys` names it.
fn entry(source: &Rc<Source>, item: &Node, keys: &[&'static str]) -> Result<Entry, InputError> {
    let mut entry = Entry { is_block: keys[0] == "block", ..Entry::at(source, item.span.clone()) };
    let names = |value: &Node| match value.text() {
        Some("") => Ok(Vec::new()),
        Some(list) => host_list::expand(list).map_err(|error| source.error_at(value.span.clone(), error)),
        None => Err(source.error_at(value.span.clone(), "expected a list of names, such as gpu[01-16]")),
    };
    for (key, value) in item.entries() {
        let known = names::choose("key", key.text().unwrap_or_default(), keys, |key| key);
        let list = match known.map_err(|error| source.error_at(key.span.clone(), error))? {
            "nodes" => &mut entry.hosts,
            "children" => &mut entry.children,
            _ => {
                value.text().unwrap_or_default().clone_into(&mut entry.name);
                continue;
            }
        };
        value.items().iter().try_for_each(|item| names(item).map(|more| list.extend(more)))?;
    }
    match entry.name.is_empty() {
        true => Err(entry.error(format!("this entry has no name; start it with `- {}: NAME`", keys[0]))),
        false => Ok(entry),
    }
}
