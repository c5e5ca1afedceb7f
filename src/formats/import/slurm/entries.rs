//! The switches and blocks that a file defines, and the network that they make.

use crate::formats::text::{InputError, Source, Span};
use crate::model::topology::{HostNetwork, ListedHost, Topology};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Display;
use std::rc::Rc;

/// One switch or block.
pub struct Entry {
    /// Its file, which may be an included one.
    pub source: Rc<Source>,
    pub span: Span,
    pub name: String,
    pub is_block: bool,
    pub hosts: Vec<String>,
    pub children: Vec<String>,
}

impl Entry {
    pub fn at(source: &Rc<Source>, span: Span) -> Self {
        let (name, is_block, hosts, children) = Default::default();
        Self { source: source.clone(), span, name, is_block, hosts, children }
    }

    pub fn error(&self, message: impl Display) -> InputError {
        self.source.error_at(self.span.clone(), message)
    }
}

#[derive(Default)]
pub struct Entries {
    all: Vec<Entry>,
    names: FxHashSet<String>,
    listed: u64,
}

impl Entries {
    pub fn add(&mut self, entry: Entry) -> Result<(), InputError> {
        self.listed += (entry.hosts.len() + entry.children.len()) as u64;
        Topology::check_size(0, self.listed).map_err(|error| entry.error(error))?;
        if !self.names.insert(entry.name.clone()) {
            return Err(entry.error(format!("{:?} is defined twice; merge the two", entry.name)));
        }
        self.all.push(entry);
        Ok(())
    }

    /// Its hosts are in the order in which the entries first name them.
    pub fn network(&self, source: &Source) -> Result<HostNetwork, InputError> {
        let (mut ids, mut network) = (FxHashMap::default(), HostNetwork::default());
        let switches: Vec<_> = self.all.iter().filter(|entry| !entry.is_block).collect();
        let positions: FxHashMap<_, _> = switches.iter().enumerate().map(|(at, entry)| (&entry.name, at)).collect();
        network.switches = switches.iter().map(|entry| (entry.name.clone(), Vec::new())).collect();
        for entry in &self.all {
            for name in &entry.hosts {
                let id = *ids.entry(name).or_insert_with(|| {
                    network.hosts.push(ListedHost { name: name.clone(), ..ListedHost::default() });
                    network.hosts.len() - 1
                });
                let host = &mut network.hosts[id];
                if !entry.is_block {
                    host.leaves.push(positions[&entry.name]);
                } else if host.block.replace(entry.name.clone()).is_some_and(|other| other != entry.name) {
                    return Err(entry.error(format!("host {name:?} is in two blocks; keep it in one")));
                }
            }
            for child in &entry.children {
                let unknown =
                    || entry.error(format!("no line defines switch {child:?}; add it, or give the whole file"));
                network.switches[*positions.get(child).ok_or_else(unknown)?].1.push(positions[&entry.name]);
            }
        }
        if let Err(switch) = network.upwards() {
            return Err(switches[switch].error("this switch lies below itself; mend the list of those below it"));
        }
        match network.hosts.iter().find(|host| host.leaves.is_empty() && !switches.is_empty()) {
            _ if network.hosts.is_empty() => Err(source.error("names no host; give a switch or a block its nodes")),
            Some(host) => {
                Err(source.error(format!("host {:?} is on no switch; add it to the Nodes of one", host.name)))
            }
            None => Ok(network),
        }
    }
}

/// Why Slurm's rings and toruses are refused.
pub fn no_switches(kind: &str) -> String {
    format!(
        "a {kind} topology does not say which NPUs its links join, so it cannot be modelled; give a tree or a block \
         topology, or write the fabric as TOML"
    )
}
