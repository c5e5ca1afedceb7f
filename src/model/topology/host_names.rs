//! Hosts, and their NPUs and NICs, as users name them and as reports call them.

use super::nodes::NodeError;
use super::servers::Port;
use super::{Host, LinkId, NodeId, Topology};
use crate::support::names::UnknownName;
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

    /// The hosts of a list such as `gpu[01-04],gpu09`, in its order. A number is a host's position.
    pub fn list(&self, text: &str) -> Result<Vec<HostId>, NodeError> {
        if !self.has_names(text) {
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

    /// Each list of hosts in a text such as `a:0,2,b[1-2]`, with what follows its colon: `0,2` belongs to `a`.
    pub fn parts<'t>(&self, text: &'t str) -> Vec<(&'t str, Option<&'t str>)> {
        let split = |part: &'t str| part.rsplit_once(':').map_or((part, None), |(hosts, own)| (hosts, Some(own)));
        if self.get(text).is_some() {
            return vec![(text, None)];
        } else if self.get(split(text).0).is_some() {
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

/// What reports call the parts of a fabric. Flags take the same names.
impl HostNames<'_> {
    /// Whether NPUs go by their hosts. In a single server, their numbers say as much.
    pub fn are_used(&self) -> bool {
        self.hosts.len() > 1
    }

    /// An NPU's host and its place there.
    pub fn place(&self, npu: NodeId) -> Option<(&Host, usize)> {
        let host = &self[self.of(npu).filter(|_| self.are_used())?];
        Some((host, host.npus.partition_point(|&it| it < npu)))
    }

    /// A switch's name, or an NPU as `gpu01:3`: as `gpu01` if that has no other, and as `3` if there are no hosts.
    pub fn label(&self, node: NodeId) -> String {
        match self.place(node) {
            Some((host, _)) if host.npus.len() == 1 => host.name.clone(),
            Some((host, place)) => format!("{}:{place}", host.name),
            None => self.topology.label(node),
        }
    }

    /// A node within a sentence: `gpu01:3`, `NPU 3` or `switch leaf0`.
    pub fn noun(&self, node: NodeId) -> String {
        match self.place(node) {
            Some(_) => self.label(node),
            None => format!("{} {}", if self.topology.is_npu(node) { "NPU" } else { "switch" }, self.label(node)),
        }
    }

    /// A link's ends, such as `gpu01:3->leaf0`.
    pub fn link_label(&self, id: LinkId) -> String {
        let link = self.topology.link(id);
        format!("{}->{}", self.label(link.from), self.label(link.to))
    }

    /// The entries of a short list of NPUs: `gpu[01-04]` and `gpu07:0-3`, or else `0-3` and `8`.
    /// A host named alone stands for those of its NPUs that work.
    pub fn runs(&self, npus: impl IntoIterator<Item = NodeId>) -> Vec<String> {
        let npus = npus.into_iter().sorted_unstable_by_key(|&npu| (self.of(npu), npu)).dedup().collect_vec();
        if !self.are_used() {
            return ranges::runs(npus.iter().map(|npu| npu.0));
        }
        let entry = |own: &[NodeId]| {
            let host = &self[self.by_npu[own[0].index()]];
            let is_whole =
                own == host.npus || own.iter().eq(host.npus.iter().filter(|&&it| !self.topology.is_failed(it)));
            let places = ranges::runs(own.iter().filter_map(|&npu| Some(self.place(npu)?.1 as u32)));
            (&host.name, if is_whole { String::new() } else { format!(":{}", places.join(",")) })
        };
        let hosts = npus.chunk_by(|&a, &b| self.of(a) == self.of(b)).map(entry).collect_vec();
        let alike = |run: &[(&String, String)]| {
            let list = host_list::compress(run.iter().map(|it| it.0));
            host_list::entries(&list).map(|entry| format!("{entry}{}", run[0].1)).collect_vec()
        };
        hosts.chunk_by(|a, b| a.1 == b.1).flat_map(alike).collect()
    }
}

impl Host {
    /// Such as `NIC 1 of gpu01`, or `NIC mlx5_3 of gpu01` if the device's name is known.
    pub(crate) fn nic_name(&self, nic: usize) -> String {
        format!("NIC {} of {}", self.nics.get(nic).cloned().unwrap_or_else(|| nic.to_string()), self.name)
    }
}
