//! Slurm's `topology.conf`: the switches above a cluster's hosts, or its blocks. It gives no speeds.

use crate::formats::text::{InputError, Source, Span};
use crate::model::topology::{HostNetwork, ListedHost, Topology};
use crate::support::host_list;
use crate::support::names::UnknownName;
use rustc_hash::{FxHashMap, FxHashSet};

/// A file's hosts and what joins them.
pub struct Slurm {
    /// Its hosts are in the order in which the file first names them.
    network: HostNetwork,
}

pub fn recognises(text: &str) -> bool {
    text.lines().any(|line| {
        ["switchname", "blockname"]
            .iter()
            .any(|key| line.split_once('=').is_some_and(|(start, _)| start.trim().eq_ignore_ascii_case(key)))
    })
}

/// One line's name and lists.
#[derive(Default)]
struct Entry {
    span: Span,
    name: String,
    is_block: bool,
    hosts: Vec<String>,
    children: Vec<String>,
}

pub fn read(source: &Source) -> Result<Slurm, InputError> {
    let entries = entries(source)?;
    let (mut ids, mut network) = (FxHashMap::default(), HostNetwork::default());
    let switches: Vec<_> = entries.iter().filter(|entry| !entry.is_block).collect();
    let positions: FxHashMap<_, _> = switches.iter().enumerate().map(|(at, entry)| (&entry.name, at)).collect();
    network.switches = switches.iter().map(|entry| (entry.name.clone(), Vec::new())).collect();
    for entry in &entries {
        let refuse = |cause: String| source.error_at(entry.span.clone(), cause);
        for name in &entry.hosts {
            let id = *ids.entry(name).or_insert_with(|| {
                network.hosts.push(ListedHost { name: name.clone(), ..ListedHost::default() });
                network.hosts.len() - 1
            });
            let host = &mut network.hosts[id];
            if !entry.is_block {
                host.leaves.push(positions[&entry.name]);
            } else if host.block.replace(entry.name.clone()).is_some_and(|other| other != entry.name) {
                return Err(refuse(format!("host {name:?} is in two blocks; keep it in one")));
            }
        }
        for child in &entry.children {
            let unknown =
                || refuse(format!("no line defines switch {child:?}; add one that starts with SwitchName={child}"));
            network.switches[*positions.get(child).ok_or_else(unknown)?].1.push(positions[&entry.name]);
        }
    }
    if let Err(switch) = network.upwards() {
        return Err(source.error_at(switches[switch].span.clone(), "this switch lies below itself; mend its Switches"));
    }
    match network.hosts.iter().find(|host| host.leaves.is_empty() && !switches.is_empty()) {
        _ if network.hosts.is_empty() => Err(source.error("names no host; give a switch or a block its Nodes")),
        Some(host) => Err(source.error(format!("host {:?} is on no switch; add it to the Nodes of one", host.name))),
        None => Ok(Slurm { network }),
    }
}

fn entries(source: &Source) -> Result<Vec<Entry>, InputError> {
    let (mut entries, mut names, mut text, mut span) = (Vec::new(), FxHashSet::default(), String::new(), 0..0);
    let mut listed = 0;
    for line in source.text.split_inclusive('\n').chain([""]) {
        span.end += line.len();
        let own = line.split('#').next().unwrap_or_default().trim_end();
        text += own.trim_end_matches('\\');
        if own.ends_with('\\') {
            continue;
        }
        let mut entry = Entry { span: span.clone(), ..Entry::default() };
        span.start = span.end;
        let refuse = |cause: String| source.error_at(entry.span.clone(), cause);
        let tight =
            std::mem::take(&mut text).split('=').map(str::trim).collect::<Vec<_>>().join("=").replace(", ", ",");
        for word in tight.split_whitespace() {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            let value = value.trim_matches('"');
            match key.to_ascii_lowercase().as_str() {
                _ if value.is_empty() => {
                    return Err(refuse(format!("{key:?} has no value; write pairs such as Nodes=gpu[01-16]")));
                }
                key @ ("switchname" | "blockname") => {
                    (entry.name, entry.is_block) = (value.to_owned(), key == "blockname")
                }
                "nodes" => entry.hosts.extend(expand(value).map_err(refuse)?),
                "switches" => entry.children.extend(expand(value).map_err(refuse)?),
                // Slurm itself gives LinkSpeed no unit, and BlockSizes only guides its scheduler.
                "linkspeed" | "blocksizes" => {}
                _ => return Err(refuse(format!("unknown key {key:?}; use SwitchName, BlockName, Nodes or Switches"))),
            }
        }
        listed += (entry.hosts.len() + entry.children.len()) as u64;
        Topology::check_size(0, listed).map_err(|error| refuse(error.to_string()))?;
        match (entry.name.is_empty(), entry.hosts.is_empty() && entry.children.is_empty()) {
            (true, true) => {}
            (true, false) => {
                return Err(refuse("this line has no name; start it with SwitchName= or BlockName=".into()));
            }
            _ if entry.is_block && !entry.children.is_empty() => {
                return Err(refuse("a block has no Switches; remove them".into()));
            }
            _ if !names.insert(entry.name.clone()) => {
                return Err(refuse(format!("{:?} is defined twice; merge the lines", entry.name)));
            }
            _ => entries.push(entry),
        }
    }
    Ok(entries)
}

fn expand(list: &str) -> Result<Vec<String>, String> {
    host_list::expand(list).map_err(|error| error.to_string())
}

impl Slurm {
    /// The network of the hosts in `nodelist`, in its order, or of all.
    pub fn network(mut self, nodelist: Option<&str>) -> Result<HostNetwork, String> {
        let Some(nodelist) = nodelist else { return Ok(self.network) };
        let names: Vec<_> = self.network.hosts.iter().map(|host| host.name.clone()).collect();
        let ids = FxHashMap::from_iter(names.iter().zip(0usize..));
        let mut left: Vec<_> = self.network.hosts.into_iter().map(Some).collect();
        let take = |name: &String| match ids.get(name) {
            Some(&id) => left[id].take().ok_or_else(|| format!("host {name:?} is listed twice; list it once")),
            None => Err(UnknownName::among_hosts(name, &Vec::from_iter(names.iter().map(String::as_str))).to_string()),
        };
        self.network.hosts = expand(nodelist)?.iter().map(take).collect::<Result<_, _>>()?;
        self.network.others = left.into_iter().flatten().collect();
        Ok(self.network)
    }
}
