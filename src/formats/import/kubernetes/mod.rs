//! The nodes of a Kubernetes cluster, under the switches that their labels name.

mod labels;
mod node;

use super::network::{Networks, brief_list};
use crate::formats::text::{InputError, Note, Source};
use crate::model::topology::{HostNetwork, ListedHost};
use crate::support::host_list::name_order;
use crate::support::names::count;
use itertools::Itertools;
use node::Object;
use rustc_hash::FxHashMap;

/// The switch that joins the labels' top switches, if they are several.
const TOP: &str = "top";

pub fn recognises(text: &str) -> bool {
    let has = |key: &str| text.contains(&format!("\"{key}\"")) || text.contains(&format!("{key}:"));
    has("apiVersion") && (has("items") || has("kind")) || has("metadata") && has("labels")
}

pub fn read(source: &Source) -> Result<Networks, InputError> {
    let (mut nodes, mut notes) = (node::nodes(source)?, Vec::new());
    nodes.sort_by_cached_key(|node| name_order(node.name()));
    if let Some(name) = nodes.iter().map(Object::name).duplicates().next() {
        return Err(source.error(format!("node {name:?} is listed twice; keep one")));
    }
    if nodes.iter().any(Object::has_gpus) {
        // The control plane is in every cluster, so it needs no note.
        nodes.retain(Object::has_gpus);
    }
    let family = most_used(labels::FAMILIES, |family| nodes.iter().filter(|node| !family(node).is_empty()).count());
    let domain = most_used(labels::DOMAINS, |key| nodes.iter().filter(|node| node.label(key).is_some()).count());
    if family.is_none() && domain.is_none() {
        return Err(source.error(format!(
            "no node has a topology label, such as {}; label the nodes, or build the cluster with --nodes",
            labels::EXAMPLES
        )));
    }
    let path = |node: &Object| family.map_or_else(Vec::new, |family| family(node));
    let is_placed = |node: &Object| match family {
        Some(family) => !family(node).is_empty(),
        None => node.has_gpus() || domain.and_then(|key| node.label(key)).is_some(),
    };
    let unplaced = nodes.extract_if(.., |node| !is_placed(node)).collect_vec();
    let unplaced = unplaced.iter().filter(|node| node.has_gpus()).map(Object::name).collect_vec();
    if !unplaced.is_empty() {
        let (how_many, names) = (count(unplaced.len(), "GPU node"), brief_list(&unplaced));
        notes.push(Note(format!("leaving out {how_many} without the topology labels of the others: {names}")));
    }
    let down = nodes.iter().filter(|node| node.is_down()).map(Object::name).collect_vec();
    if down.len() == nodes.len() {
        notes.push(Note("every node is cordoned or not ready; taking them all to work".into()));
    } else if !down.is_empty() {
        notes.push(Note(format!("cordoned or not ready, and so taken as failed: {}", brief_list(&down))));
    }

    let (network, leaves) = tree(&nodes.iter().map(path).collect_vec());
    let host = |(node, leaf): (&Object, Option<usize>)| ListedHost {
        name: node.name().to_owned(),
        leaves: Vec::from_iter(leaf),
        block: domain.and_then(|key| node.label(key)),
        gpus: node.offered_gpus(),
        is_down: node.is_down() && down.len() < nodes.len(),
    };
    let hosts = nodes.iter().zip(leaves).map(host).collect();
    Ok(Networks::one(HostNetwork { hosts, ..network }, notes))
}

/// The first of those that label the most nodes, unless none labels any.
fn most_used<T: Copy>(choices: impl IntoIterator<Item = T>, nodes: impl Fn(T) -> usize) -> Option<T> {
    let counted = choices.into_iter().map(|choice| (choice, nodes(choice))).filter(|it| it.1 > 0);
    counted.min_by_key(|it| std::cmp::Reverse(it.1)).map(|it| it.0)
}

/// The switches of `paths`, which lead upwards, with no hosts yet; and the leaf of each path.
fn tree(paths: &[Vec<String>]) -> (HostNetwork, Vec<Option<usize>>) {
    // A name tells switches apart only under one parent: every spine may have a `leaf1`.
    let (mut ids, mut switches) = (FxHashMap::default(), Vec::<(String, Vec<usize>)>::new());
    let mut step = |above: Option<usize>, name: &String| {
        Some(*ids.entry((above, name.clone())).or_insert_with(|| {
            switches.push((name.clone(), Vec::from_iter(above)));
            switches.len() - 1
        }))
    };
    let leaves = paths.iter().map(|path| path.iter().rev().fold(None, &mut step)).collect();
    let uses = switches.iter().map(|switch| switch.0.clone()).counts();
    for at in 0..switches.len() {
        if let (2.., &[above]) = (uses[&switches[at].0], &switches[at].1[..]) {
            switches[at].0 = format!("{}.{}", switches[above].0, switches[at].0);
        }
    }
    let (roots, top) = (switches.iter().positions(|switch| switch.1.is_empty()).collect_vec(), switches.len());
    if roots.len() > 1 {
        roots.into_iter().for_each(|root| switches[root].1.push(top));
        switches.push((TOP.into(), Vec::new()));
    }
    (HostNetwork { switches, ..HostNetwork::default() }, leaves)
}
