//! Hosts, and their NPUs and NICs, as users name them and as reports call them.

mod labels;

use super::nodes::{NodeError, Nodes};
use super::servers::Port;
use super::{Host, NodeId, Topology};
use crate::support::names::{self, UnknownName};
use crate::support::{host_list, ranges};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// A position in [`Topology::hosts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub u32);

impl HostId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The hosts of one fabric, found by name or by NPU.
pub struct HostNames<'a> {
    topology: &'a Topology,
    hosts: Cow<'a, [Host]>,
    /// By the name, and by its short form unless two hosts share that.
    ids: FxHashMap<String, Option<HostId>>,
    by_npu: Vec<HostId>,
}

/// A name without its domain, in lower case. One program prints `gpu01.example.org` where another prints `gpu01`.
pub fn short_name(name: &str) -> String {
    let is_address = name.split('.').all(|part| part.parse::<u8>().is_ok());
    name.split('.').next().filter(|_| !is_address).unwrap_or(name).to_lowercase()
}

impl Topology {
    pub(crate) fn host_names(&self) -> HostNames<'_> {
        let (hosts, mut ids) = (self.hosts(), FxHashMap::default());
        let mut by_npu = vec![HostId(0); if hosts.is_empty() { 0 } else { self.npus() as usize }];
        for (id, host) in (0..).map(HostId).zip(hosts.iter()) {
            ids.entry(short_name(&host.name)).and_modify(|shared| *shared = None).or_insert(Some(id));
            host.npus.iter().for_each(|npu| by_npu[npu.index()] = id);
        }
        ids.extend((0..).zip(hosts.iter()).map(|(id, host)| (host.name.clone(), Some(HostId(id)))));
        HostNames { topology: self, hosts, ids, by_npu }
    }

    /// This fabric, made from some of the links of `whole`, with that one's hosts: its own links may show others.
    pub(crate) fn named_as(self, whole: &Self) -> Self {
        let Cow::Owned(hosts) = whole.hosts_to_state() else { return self };
        if hosts.is_empty() {
            return self;
        }
        let mut parts = self.to_builder();
        parts.hosts = hosts;
        parts.build().expect("both have the same nodes")
    }
}

impl std::ops::Index<HostId> for HostNames<'_> {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.hosts[id.index()]
    }
}

impl HostNames<'_> {
    pub fn all(&self) -> &[Host] {
        &self.hosts
    }

    pub fn ids(&self) -> impl Iterator<Item = HostId> + use<> {
        (0..self.hosts.len() as u32).map(HostId)
    }

    /// The host of an NPU. `None` for a switch, or if the fabric has no hosts.
    pub fn of(&self, npu: NodeId) -> Option<HostId> {
        self.by_npu.get(npu.index()).copied()
    }

    /// One of the two names may have a domain that the other lacks.
    pub fn get(&self, name: &str) -> Option<HostId> {
        let fits = |id: &HostId| {
            let own = &self[*id].name;
            !own.contains('.') || !name.contains('.') || own.eq_ignore_ascii_case(name)
        };
        let short = || self.ids.get(&short_name(name)).copied().flatten().filter(fits);
        self.ids.get(name).copied().flatten().or_else(short)
    }

    pub fn find(&self, name: &str) -> Result<HostId, NodeError> {
        let names = || self.hosts.iter().map(|host| host.name.as_str()).collect_vec();
        self.get(name).ok_or_else(|| match self.hosts.is_empty() {
            true => NodeError::NoHosts(name.to_owned()),
            false => UnknownName::among_hosts(name, &names()).into(),
        })
    }

    /// The hosts of a list such as `gpu[01-04],gpu09`, in its order. A number is a host's position, unless the
    /// hosts' names are numbers.
    pub fn list(&self, text: &str) -> Result<Vec<HostId>, NodeError> {
        if !self.has_names(text) && !self.hosts.is_empty() && self.hosts.iter().all(|it| it.name.parse::<u32>().is_ok())
        {
            let numbered = |number: u32| self.ids().find(|&id| self[id].name.parse() == Ok(number));
            return ranges::parse(text)?
                .into_iter()
                .map(|it| numbered(it).map_or_else(|| self.find(&it.to_string()), Ok))
                .collect();
        } else if !self.has_names(text) {
            let last = (self.hosts.len() as u32).saturating_sub(1);
            let known = |server| match server < self.hosts.len() as u32 {
                true => Ok(HostId(server)),
                false => Err(NodeError::UnknownServer { server, last }),
            };
            return ranges::parse(text)?.into_iter().map(known).collect();
        }
        match self.get(text.trim()) {
            Some(host) => Ok(vec![host]),
            None => host_list::expand(text)?.iter().map(|name| self.find(name)).collect(),
        }
    }

    /// Whether `text` is meant as names and not as numbers.
    pub fn has_names(&self, text: &str) -> bool {
        !self.hosts.is_empty() && (text.contains(char::is_alphabetic) || text.matches('.').count() >= 3)
    }

    /// The NPUs of a list such as `0-3,8`, `gpu[01-04]` or `gpu01:0-3`, in its order. A host counts its NPUs from 0.
    /// Named alone, it stands for those that work.
    pub fn npus(&self, text: &str) -> Result<Vec<NodeId>, NodeError> {
        if !self.has_names(text) {
            return Ok(ranges::parse(text)?.into_iter().map(NodeId).collect());
        }
        let mut npus = Vec::new();
        for (hosts, own) in self.parts(text) {
            let places = own.map(ranges::parse).transpose()?;
            for Host { name, npus: all, .. } in self.list(hosts)?.into_iter().map(|host| &self[host]) {
                let Some(places) = &places else {
                    let working = all.iter().copied().filter(|&npu| !self.topology.is_failed(npu)).collect_vec();
                    npus.extend(if working.is_empty() { all } else { &working });
                    continue;
                };
                for &npu in places {
                    let unknown = || NodeError::UnknownHostNpu { host: name.clone(), npu, last: all.len() - 1 };
                    npus.push(*all.get(npu as usize).ok_or_else(unknown)?);
                }
            }
        }
        Ok(npus)
    }

    /// As [`Self::npus`], but switches may be among them, and a host named alone brings its own.
    pub fn nodes(&self, text: &str) -> Result<Vec<NodeId>, NodeError> {
        let (plain, mut nodes) = (Nodes::new(&self.topology.to_builder()), Vec::new());
        let parts = if plain.could_be(text) || !self.has_names(text) { vec![(text, None)] } else { self.parts(text) };
        for (list, own) in parts {
            let (mut numbers, hosts) = (Vec::new(), self.hosts.iter().map(|host| &host.name));
            let nearest = || names::nearest(list, hosts.chain(self.topology.switches()).map(String::as_str));
            let is_like_a_switch = || self.get(list).is_none() && nearest().is_some_and(|it| self.get(it).is_none());
            match (own, plain.extend(&mut numbers, list)) {
                (Some(own), _) => nodes.extend(self.npus(&format!("{list}:{own}"))?),
                (None, Ok(())) => nodes.extend(numbers.into_iter().map(NodeId)),
                (None, Err(error)) if !self.has_names(list) || is_like_a_switch() => return Err(error),
                (None, Err(_)) => {
                    self.list(list)?
                        .into_iter()
                        .for_each(|id| nodes.extend(self[id].npus.iter().chain(&self[id].switches)));
                }
            }
        }
        Ok(nodes)
    }

    /// Each list of hosts in a text such as `a:0,2,b[1-2]`, with what follows its colon: `0,2` belongs to `a`.
    pub fn parts<'t>(&self, text: &'t str) -> Vec<(&'t str, Option<&'t str>)> {
        let split = |part: &'t str| part.rsplit_once(':').map_or((part, None), |(hosts, own)| (hosts, Some(own)));
        // What follows a colon may be names too: those of NICs.
        let is_part = |it: &str| {
            self.has_names(it) && self.list(it).is_ok() || self.topology.switches().iter().any(|own| own == it)
        };
        if self.get(text).is_some() {
            return vec![(text, None)];
        } else if let (host, own) = split(text)
            && self.get(host).is_some()
            && !own.into_iter().flat_map(host_list::entries).any(is_part)
        {
            return vec![split(text)];
        }
        let mut spans: Vec<std::ops::Range<usize>> = Vec::new();
        for entry in host_list::entries(text) {
            let start = entry.as_ptr().addr() - text.as_ptr().addr();
            match spans.last_mut().filter(|last| !self.has_names(entry) && text[(*last).clone()].contains(':')) {
                Some(last) => last.end = start + entry.len(),
                None => spans.push(start..start + entry.len()),
            }
        }
        spans.into_iter().map(|span| split(&text[span])).collect()
    }

    /// By host: its NICs in the intact fabric, in the order of their NPUs. That order numbers them.
    pub fn nics(&self) -> Vec<Vec<Port>> {
        let (intact, mut nics) =
            (self.topology.intact().map_or(self.topology, |it| it), vec![Vec::new(); self.hosts.len()]);
        let Some(servers) = intact.servers() else { return nics };
        let ports = (0..servers.count()).flat_map(|server| servers.ports(intact, server));
        let ports = ports.flat_map(|(npu, ports)| ports.into_iter().map(move |port| (npu, port)));
        ports.unique_by(|(_, port)| port.out).for_each(|(npu, port)| nics[self.by_npu[npu.index()].index()].push(port));
        nics
    }
}

impl Host {
    /// Such as `NIC 1 of gpu01`, or `NIC mlx5_3 of gpu01` if the device's name is known.
    pub(crate) fn nic_name(&self, nic: usize) -> String {
        format!("NIC {} of {}", self.nics.get(nic).cloned().unwrap_or_else(|| nic.to_string()), self.name)
    }
}
