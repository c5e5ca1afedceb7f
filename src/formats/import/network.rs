//! A scheduler's view of a cluster: hosts under switches, without speeds.

use crate::formats::text::{InputError, Note, Source};
use crate::model::topology::{HostNetwork, ListedHost, short_name};
use crate::support::host_list;
use crate::support::names::{self, UnknownName};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// The topologies of one file. Only a topology.yaml has several, and names them.
pub struct Networks {
    /// One that cannot be modelled is an error only if it is chosen. A flat one has no hosts.
    pub(super) topologies: Vec<(String, Result<HostNetwork, InputError>)>,
    /// The position of the one that the file makes the default.
    pub(super) default: Option<usize>,
    /// What the reader left out.
    pub(super) notes: Vec<Note>,
}

impl Networks {
    pub(super) fn one(network: HostNetwork, notes: Vec<Note>) -> Self {
        Self { topologies: vec![(String::new(), Ok(network))], default: Some(0), notes }
    }

    pub fn has_names(&self) -> bool {
        !self.topologies[0].0.is_empty()
    }

    /// The topology of this name, or the default, above the hosts of `nodelist` in its order, or above all.
    pub fn choose(
        mut self,
        source: &Source,
        (name, nodelist): (Option<&str>, Option<&str>),
        notes: &mut Vec<Note>,
    ) -> Result<HostNetwork, InputError> {
        let names = self.topologies.iter().map(|topology| topology.0.as_str()).collect_vec();
        let position = match (name, self.default) {
            (Some(name), _) => names.iter().position(|&own| own == name).ok_or_else(|| {
                source.error(format_args!("--topology-name: {}", UnknownName::new("topology", name, &names)))
            })?,
            (None, Some(default)) => default,
            (None, None) if names.len() == 1 => 0,
            (None, None) => {
                let names = names::joined(&names, ", ");
                return Err(source
                    .error(format!("no topology is the cluster_default; give --topology-name with one of {names}")));
            }
        };
        let (name, network) = self.topologies.swap_remove(position);
        let mut network = network?;
        let Some(nodelist) = nodelist else {
            if network.hosts.is_empty() {
                let cause = format!("topology {name:?} is flat and lists no host");
                return Err(
                    source.error(format!("{cause}; name them with --nodelist, or choose another with --topology-name"))
                );
            }
            notes.append(&mut self.notes);
            return Ok(network);
        };
        if network.hosts.is_empty() {
            let names = host_list::expand(nodelist).unwrap_or_default().into_iter().unique();
            network.hosts = names.map(|name| ListedHost { name, ..ListedHost::default() }).collect();
        }
        let chosen = positions(source, nodelist, &network.hosts.iter().map(|host| &*host.name).collect_vec())?;
        let mut left = network.hosts.into_iter().map(Some).collect_vec();
        // Whoever names a host knows that it works.
        let take = |at: usize| left[at].take().map(|host| ListedHost { is_down: false, ..host });
        network.hosts = chosen.into_iter().filter_map(take).collect();
        network.others = left.into_iter().flatten().collect();
        Ok(network)
    }
}

/// Where the hosts of `nodelist` stand among `names`. Either side may leave out the domain.
pub(super) fn positions(source: &Source, nodelist: &str, names: &[&str]) -> Result<Vec<usize>, InputError> {
    let refuse = |cause: String| source.error(format_args!("--nodelist: {cause}"));
    let whole: FxHashMap<_, _> = names.iter().copied().zip(0..).collect();
    let short = (0..names.len()).into_group_map_by(|&at| short_name(names[at]));
    let find = |name: &String| {
        let fits = |at: &usize| !name.contains('.') || !names[*at].contains('.');
        let alike = || short.get(&short_name(name))?.iter().copied().exactly_one().ok();
        let found = whole.get(&**name).copied().or_else(|| alike().filter(fits));
        found.ok_or_else(|| refuse(UnknownName::among_hosts(name, names).to_string()))
    };
    let listed = host_list::expand(nodelist).map_err(|error| refuse(error.to_string()))?;
    let positions: Vec<usize> = listed.iter().map(find).try_collect()?;
    match positions.iter().duplicates().next() {
        Some(&twice) => Err(refuse(format!("host {:?} is listed twice; list it once", names[twice]))),
        None => Ok(positions),
    }
}

/// Names for a note: in name order, as a host list, and cut off if that is long.
pub fn brief_list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    const LONGEST: usize = 80;
    let list = host_list::compress(names.into_iter().sorted_by_cached_key(|name| host_list::name_order(name.as_ref())));
    let mut entries = host_list::entries(&list).peekable();
    let mut shown = Vec::from_iter(entries.next());
    while let Some(entry) = entries.next_if(|entry| shown.join(",").len() + entry.len() < LONGEST) {
        shown.push(entry);
    }
    shown.extend(entries.next().map(|_| "..."));
    shown.join(",")
}
