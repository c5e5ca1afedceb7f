//! Nodes as users name them: by number, by range, or by a switch's name.

use super::{NodeId, TopologyBuilder};
use crate::support::host_list::HostListError;
use crate::support::names::UnknownName;
use crate::support::ranges::{self, RangeError};
use rustc_hash::{FxHashMap, FxHashSet};

/// Why a text names no node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Range(#[from] RangeError),
    #[error(transparent)]
    HostList(#[from] HostListError),
    #[error(transparent)]
    UnknownName(#[from] UnknownName),
    #[error("there is no host {0:?}: the fabric's file states no `hosts`, and its links show none")]
    NoHosts(String),
    #[error("server {server} does not exist; the servers are 0 to {last}")]
    UnknownServer { server: u32, last: u32 },
    #[error("{host} has no NPU {npu}; its NPUs are {host}:0 to {host}:{last}")]
    UnknownHostNpu { host: String, npu: u32, last: usize },
    #[error("{0:?} is no NPU number, and the fabric has no switches; give a number, or declare it under `switches`")]
    NoSwitches(String),
    #[error("NPU {npu} does not exist; the NPUs are 0 to {last}")]
    UnknownNpu { npu: u32, last: u32 },
    #[error("{0:?} names several nodes; give one NPU or switch here")]
    Several(String),
}

/// Finds the nodes of one fabric.
pub struct Nodes {
    npus: u32,
    switches: Vec<String>,
    /// By the name in lower case, unless two names differ only in case.
    ids: FxHashMap<String, u32>,
}

impl Nodes {
    pub fn new(parts: &TopologyBuilder) -> Self {
        let named = || parts.switches.iter().zip(parts.npus..);
        let lower = named().map(|(name, id)| (name.to_lowercase(), id));
        let ids = lower.chain(named().map(|(name, id)| (name.clone(), id))).collect();
        Self { npus: parts.npus, switches: parts.switches.clone(), ids }
    }

    fn switch(&self, name: &str) -> Option<u32> {
        self.ids.get(name).or_else(|| self.ids.get(&name.trim().to_lowercase())).copied()
    }

    /// Adds the nodes of a text such as `0-3,8` or `leaf0` to `list`.
    pub fn extend(&self, list: &mut Vec<u32>, text: &str) -> Result<(), NodeError> {
        if let Some(switch) = self.switch(text) {
            list.push(switch);
            return Ok(());
        }
        for entry in ranges::entries(text) {
            if let Some(switch) = self.switch(entry) {
                list.push(switch);
            } else if entry.starts_with(char::is_alphabetic) {
                let names: Vec<_> = self.switches.iter().map(String::as_str).collect();
                return Err(match names[..] {
                    [] => NodeError::NoSwitches(entry.to_owned()),
                    _ => UnknownName::among_families("switch", entry, &names).into(),
                });
            } else {
                ranges::extend(list, entry)?;
                if let Some(&npu) =
                    list.last().filter(|&&node| node as usize >= self.npus as usize + self.switches.len())
                {
                    return Err(NodeError::UnknownNpu { npu, last: self.npus - 1 });
                }
            }
        }
        Ok(())
    }

    pub fn one(&self, text: &str) -> Result<NodeId, NodeError> {
        let mut list = Vec::new();
        self.extend(&mut list, text)?;
        match list[..] {
            [node] => Ok(NodeId(node)),
            _ => Err(NodeError::Several(text.to_owned())),
        }
    }

    /// Whether `text` is a number or a switch's name.
    pub fn could_be(&self, text: &str) -> bool {
        self.switch(text).is_some() || text.trim().parse::<u64>().is_ok()
    }

    pub fn label(&self, node: NodeId) -> String {
        node.0.checked_sub(self.npus).map_or_else(|| node.to_string(), |switch| self.switches[switch as usize].clone())
    }
}

/// Whether a file and a flag can tell a switch of this name from NPUs.
pub fn can_name_switch(name: &str) -> bool {
    !name.trim().is_empty() && matches!(ranges::parse(name), Err(RangeError::Syntax(_)))
}

/// The names, of which each that could pass for NPUs or is taken gets `switch` before it, and if need be a number.
pub fn distinct_names(names: &[String]) -> Vec<String> {
    let (given, mut taken) = (FxHashSet::from_iter(names), FxHashSet::default());
    let settle = |name: &String| {
        let renamed = (taken.len()..).map(|number| format!("switch{name}.{number}"));
        let mut choices = [name.clone(), format!("switch{name}")].into_iter().chain(renamed);
        let is_free =
            |it: &String| can_name_switch(it) && (it == name || !given.contains(it)) && taken.insert(it.clone());
        choices.find(is_free).expect("the names never end")
    };
    names.iter().map(settle).collect()
}
