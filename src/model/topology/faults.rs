//! Failed and slowed parts, as a mask over any fabric.

use super::nodes::{NodeError, Nodes};
use super::{HostId, HostNames, LinkId, NodeId, Port, Servers, Topology, TopologyBuilder, TopologyError};
use crate::support::units::Bandwidth;
use crate::support::{host_list, names, ranges};
use itertools::{Itertools, iproduct};
use rustc_hash::FxHashSet;
use std::cell::OnceCell;

/// A fault as the user writes it.
///
/// A link is `0-1` for both directions or `0>1` for one, and stands for all parallel links between those ends.
/// Hosts go by their names: `gpu01:3` is an NPU or a NIC of one, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault<'a> {
    /// A failed link, such as `0-1` or `3-leaf0`.
    Link(&'a str),
    /// Failed NPUs, such as `5` or `0-3,8`.
    Npu(&'a str),
    /// A link and the share of its bandwidth that remains, such as `0-1=0.5`.
    Slow(&'a str),
    /// Failed switches by name, such as `leaf3` or `spine0,spine1`. `plane1` stands for all that begin with `plane1.`.
    Switch(&'a str),
    /// Failed hosts of a cluster, such as `gpu[01-04]`, or `0-3` counted in the order of their NPUs.
    Node(&'a str),
    /// Failed NICs, such as `gpu01:3` or `gpu01:mlx5_3`. `3` is the first network port of NPU 3, and `3:1` its second.
    Nic(&'a str),
    /// NICs and the share of their bandwidth that remains, such as `gpu01:3=0.5`.
    SlowNic(&'a str),
}

/// Why a fault does not apply.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum FaultError {
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error("a link needs two ends; write 0-1 or 0-SWITCH, or 0>1 for one direction")]
    Ends,
    #[error("there is no link from {from} to {to}; {from} has links to {neighbours}")]
    NoLink { from: String, to: String, neighbours: String },
    #[error(
        "the share of the bandwidth that remains must be above 0 and at most 1; 0-1=0.5 halves a link, and gpu01:3=0.5 a NIC"
    )]
    Factor,
    #[error("that leaves the link with less than 1 B/s; fail it instead")]
    TooSlow,
    #[error("the fabric has no switches; fail a link or an NPU instead")]
    NoSwitches,
    #[error("{0} is an NPU; give a switch's name, one of {1}")]
    NotASwitch(NodeId, String),
    #[error(
        "this fabric is no cluster: its file states no `hosts`, and its links show none; fail its NPUs or links instead"
    )]
    NoServers,
    #[error("{host} has no NIC {nic:?}; its NICs are {known}")]
    UnknownNic { host: String, nic: String, known: String },
    #[error("{0:?} names no NIC; add its number or its device, such as {0}:0")]
    WhichNic(String),
    #[error("NPU {npu} has no network port; {}", match others.is_empty() {
        true => "nor has any NPU of its server, so fail a link instead".to_owned(),
        false => format!("in its server, name one of {others}"),
    })]
    NoPort { npu: NodeId, others: String },
    #[error("NPU {npu} has no port {port:?}; its ports are counted from {npu}:0 to {npu}:{last}")]
    UnknownPort { npu: NodeId, port: String, last: usize },
    #[error(transparent)]
    Topology(#[from] TopologyError),
}

impl Topology {
    /// The fabric that `faults` leave. NPUs keep their numbers; the links that are left are numbered anew.
    ///
    /// ```
    /// use tacos::{Fault, NodeId, Topology};
    ///
    /// let (ring, _notes) = Topology::read("topologies/ring-8.toml")?;
    /// let damaged = ring.with_faults(&[Fault::Npu("5"), Fault::Slow("0-1=0.5")])?;
    /// assert_eq!(damaged.failed_npus(), [NodeId(5)]);
    /// assert_eq!(damaged.links().len(), ring.links().len() - 4);
    /// assert!(ring.with_faults(&[Fault::Link("0-4")]).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_faults(&self, faults: &[Fault<'_>]) -> Result<Self, FaultError> {
        let mut mask = Faults::new(self);
        faults.iter().try_for_each(|&fault| mask.add(fault))?;
        Ok(mask.finish()?)
    }
}

/// Collects faults. Each is checked against the fabric as it was, so their order does not matter.
pub struct Faults<'a> {
    before: &'a Topology,
    nodes: Nodes,
    hosts: OnceCell<HostNames<'a>>,
    nics: OnceCell<Vec<Vec<Port>>>,
    parts: TopologyBuilder,
    failed_links: Vec<bool>,
    failed_npus: Vec<bool>,
    meanings: Vec<String>,
}

impl<'a> Faults<'a> {
    pub fn new(before: &'a Topology) -> Self {
        let parts = before.to_builder();
        let failed_npus = (0..before.npus()).map(|npu| before.is_failed(NodeId(npu))).collect();
        let (nodes, failed_links) = (Nodes::new(&parts), vec![false; parts.links.len()]);
        let (hosts, nics, meanings) = Default::default();
        Self { before, nodes, hosts, nics, failed_links, failed_npus, parts, meanings }
    }

    /// What the hosts and the ports that were given by number since the last call were taken to be.
    pub fn take_meanings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.meanings)
    }

    pub fn add(&mut self, fault: Fault<'_>) -> Result<(), FaultError> {
        match fault {
            Fault::Link(text) => {
                self.named_links(text)?.into_iter().for_each(|id| self.fail_link(id));
                Ok(())
            }
            Fault::Npu(text) => {
                self.npus(text)?.into_iter().for_each(|npu| self.fail_npu(npu));
                Ok(())
            }
            Fault::Switch(text) => self.fail_switches(text),
            Fault::Node(text) => self.fail_hosts(text),
            Fault::Nic(text) => {
                self.nic_links(text)?.into_iter().for_each(|id| self.fail_link(id));
                Ok(())
            }
            Fault::Slow(text) | Fault::SlowNic(text) => {
                let (part, factor) = text.rsplit_once('=').ok_or(FaultError::Factor)?;
                let factor = factor.trim().parse().ok().filter(|&factor: &f64| factor > 0.0 && factor <= 1.0);
                let factor = factor.ok_or(FaultError::Factor)?;
                let links = if let Fault::Slow(_) = fault { self.named_links(part) } else { self.nic_links(part) };
                links?.into_iter().try_for_each(|id| self.scale_link(id, factor))
            }
        }
    }

    /// Leaves one link this share of its bandwidth.
    pub fn scale_link(&mut self, id: LinkId, share: f64) -> Result<(), FaultError> {
        let speed = &mut self.parts.links[id.index()].bandwidth;
        *speed = Bandwidth::new(speed.bytes_per_second() * share).ok_or(FaultError::TooSlow)?;
        Ok(())
    }

    /// The fabric without the failed links and the links of the failed NPUs. NPUs keep their numbers.
    pub fn finish(self) -> Result<Topology, TopologyError> {
        let Self { before, mut parts, failed_links, failed_npus, .. } = self;
        let failed = |node: NodeId| failed_npus.get(node.index()) == Some(&true);
        let works =
            |&id: &LinkId| !(failed_links[id.index()] || failed(before.link(id).from) || failed(before.link(id).to));
        let kept = (0..parts.links.len() as u32).map(LinkId).filter(works);
        parts.links = kept.clone().map(|id| parts.links[id.index()]).collect();
        parts.failed_npus = (0..parts.npus).map(NodeId).filter(|&npu| failed(npu)).collect();
        Ok(parts.build()?.masking(before, kept))
    }

    /// Fails one link, and none that is parallel to it.
    pub fn fail_link(&mut self, id: LinkId) {
        self.failed_links[id.index()] = true;
    }

    pub fn fail_npu(&mut self, npu: NodeId) {
        self.failed_npus[npu.index()] = true;
    }

    /// Leaves one link this bandwidth.
    pub fn slow_link(&mut self, id: LinkId, bandwidth: Bandwidth) {
        self.parts.links[id.index()].bandwidth = bandwidth;
    }

    pub fn fail_between(&mut self, from: NodeId, to: NodeId, both: bool) -> Result<(), FaultError> {
        self.links(&[from], &[to], both)?.into_iter().for_each(|id| self.fail_link(id));
        Ok(())
    }

    fn hosts(&self) -> &HostNames<'a> {
        self.hosts.get_or_init(|| self.before.host_names())
    }

    fn npus(&self, text: &str) -> Result<Vec<NodeId>, NodeError> {
        let (npus, last) = (self.hosts().npus(text)?, self.before.npus() - 1);
        npus.iter().find(|npu| npu.0 > last).map_or(Ok(()), |npu| Err(NodeError::UnknownNpu { npu: npu.0, last }))?;
        Ok(npus)
    }

    fn fail_links_at(&mut self, node: NodeId) {
        let before = self.before;
        before.outgoing(node).iter().chain(before.incoming(node)).for_each(|&id| self.fail_link(id));
    }

    fn fail_switches(&mut self, text: &str) -> Result<(), FaultError> {
        let (before, mut nodes) = (self.before, Vec::new());
        if before.switches().is_empty() {
            return Err(FaultError::NoSwitches);
        }
        // A name may hold commas.
        let entries = if self.nodes.could_be(text) { vec![text] } else { ranges::entries(text).collect() };
        for entry in entries {
            let start = format!("{}.", entry.to_lowercase());
            let named = (before.npus()..).zip(before.switches());
            let family: Vec<_> = named.filter(|(_, name)| name.to_lowercase().starts_with(&start)).collect();
            if family.is_empty() || self.nodes.could_be(entry) {
                self.nodes.extend(&mut nodes, entry)?;
            } else {
                nodes.extend(family.iter().map(|switch| switch.0));
            }
        }
        for node in nodes.into_iter().map(NodeId) {
            if before.is_npu(node) {
                return Err(FaultError::NotASwitch(node, names::families(before.switches())));
            }
            self.fail_links_at(node);
        }
        Ok(())
    }

    /// Servers and ports are those of the intact fabric, so that earlier faults do not renumber them.
    fn servers(&self) -> Result<(&'a Topology, &'a Servers), FaultError> {
        let intact = self.before.intact().map_or(self.before, |intact| intact);
        Ok((intact, intact.servers().ok_or(FaultError::NoServers)?))
    }

    /// A switch that several hosts share stays.
    fn fail_hosts(&mut self, text: &str) -> Result<(), FaultError> {
        let hosts = self.hosts();
        hosts.all().first().ok_or(FaultError::NoServers)?;
        let failed = FxHashSet::from_iter(hosts.list(text)?);
        let those = |is_failed: bool| {
            let failed = &failed;
            hosts.ids().filter(move |id| failed.contains(id) == is_failed).map(|id| &hosts[id])
        };
        let needed: FxHashSet<_> = those(false).flat_map(|host| &host.switches).collect();
        let npus: Vec<_> = those(true).flat_map(|host| host.npus.iter().copied()).collect();
        let switches = those(true).flat_map(|host| &host.switches).filter(|switch| !needed.contains(switch));
        let switches: Vec<_> = switches.copied().collect();
        if !hosts.has_names(text) {
            let names = host_list::compress(those(true).map(|host| &host.name));
            self.meanings.push(format!("NPUs {} of {names}", ranges::runs(npus.iter().map(|npu| npu.0)).join(",")));
        }
        npus.into_iter().for_each(|npu| self.fail_npu(npu));
        switches.into_iter().for_each(|switch| self.fail_links_at(switch));
        Ok(())
    }

    /// The links that remain of the NICs in `text`, each once.
    fn nic_links(&mut self, text: &str) -> Result<Vec<LinkId>, FaultError> {
        let mut ports = Vec::new();
        if self.hosts().has_names(text) {
            for (hosts, nics) in self.hosts().parts(text) {
                let hosts_named = self.hosts().list(hosts)?;
                let nics = nics.ok_or_else(|| FaultError::WhichNic(hosts.into()))?;
                for (host, nic) in iproduct!(hosts_named, ranges::entries(nics).collect_vec()) {
                    ports.extend(self.host_ports(host, nic)?);
                }
            }
        } else {
            ranges::entries(text).try_for_each(|entry| self.npu_ports(entry).map(|more| ports.extend(more)))?;
        }
        Ok(ports.iter().flat_map(Port::links).unique().filter_map(|id| self.before.remaining_link(id)).collect())
    }

    /// `nic` is a number, a range or a device.
    fn host_ports(&mut self, id: HostId, nic: &str) -> Result<Vec<Port>, FaultError> {
        let (host, ports) = (&self.hosts()[id], &self.nics.get_or_init(|| self.hosts().nics())[id.index()]);
        if let Some(at) = host.nics.iter().position(|device| device.eq_ignore_ascii_case(nic)) {
            return Ok(ports.get(at).into_iter().copied().collect());
        }
        let numbered = nic.strip_prefix("mlx5_").filter(|_| host.nics.is_empty());
        let numbers = ranges::parse(numbered.unwrap_or(nic)).ok();
        let named = numbers.and_then(|it| it.iter().map(|&at| ports.get(at as usize).copied()).collect());
        let known = match (ports.len(), host.nics.is_empty()) {
            (0, _) => "none".to_owned(),
            (count, true) => format!("0 to {}", count - 1),
            (count, false) => format!("0 to {}, or {}", count - 1, host.nics.join(", ")),
        };
        let named = named.ok_or_else(|| FaultError::UnknownNic { host: host.name.clone(), nic: nic.into(), known })?;
        let meaning = numbered.map(|at| format!("NIC {at} of {}, since the fabric names no devices", host.name));
        self.meanings.extend(meaning);
        Ok(named)
    }

    fn npu_ports(&mut self, entry: &str) -> Result<Vec<Port>, FaultError> {
        let (intact, servers) = self.servers()?;
        let ((npus, number), mut named) = (entry.split_once(':').unwrap_or((entry, "0")), Vec::new());
        for npu in self.npus(npus)? {
            let all = servers.ports(intact, servers.of(npu).expect("every NPU is in a server"));
            let Some((_, ports)) = all.iter().find(|(owner, ports)| *owner == npu && !ports.is_empty()) else {
                let others = all.iter().filter(|(_, ports)| !ports.is_empty()).map(|(npu, _)| npu.0);
                return Err(FaultError::NoPort { npu, others: ranges::runs(others).join(",") });
            };
            let port = number.trim().parse().ok().and_then(|number: usize| ports.get(number));
            let port =
                port.ok_or_else(|| FaultError::UnknownPort { npu, port: number.into(), last: ports.len() - 1 })?;
            let (from, to) = (intact.link(port.out).from, intact.link(port.out).to);
            self.meanings.push(format!("the cable {}-{}", intact.label(from), intact.label(to)));
            named.push(*port);
        }
        Ok(named)
    }

    /// The links between the two ends in `text`.
    fn named_links(&self, text: &str) -> Result<Vec<LinkId>, FaultError> {
        /// A name may hold hyphens, but not more than this.
        const MOST_CUTS: usize = 32;
        let one_way = text.split_once("->").or_else(|| text.split_once('>'));
        let cuts = text.match_indices(['-', ',', '\u{2013}']).take(MOST_CUTS);
        let cuts = cuts.map(|(at, mark)| (&text[..at], &text[at + mark.len()..]));
        let is_known = |end: &str| self.nodes.could_be(end) || self.host_at(end).is_some();
        let ends = one_way.or_else(|| cuts.max_by_key(|&(from, to)| u8::from(is_known(from)) + u8::from(is_known(to))));
        let (from, to) = ends.filter(|(from, to)| !from.is_empty() && !to.is_empty()).ok_or(FaultError::Ends)?;
        self.links(&self.end(from)?, &self.end(to)?, one_way.is_none())
    }

    fn host_at(&self, end: &str) -> Option<HostId> {
        self.hosts().get(end.rsplit_once(':').map_or(end, |(host, _)| host).trim())
    }

    /// An NPU, a switch, or all of a host.
    fn end(&self, text: &str) -> Result<Vec<NodeId>, NodeError> {
        let error = match self.nodes.one(text) {
            Ok(node) => return Ok(vec![node]),
            Err(error) => error,
        };
        let hosts = self.hosts();
        let names = hosts.all().iter().map(|host| &host.name).chain(self.before.switches()).map(String::as_str);
        match self.host_at(text) {
            Some(_) if text.contains(':') => hosts.npus(text),
            Some(host) => Ok([&hosts[host].npus[..], &hosts[host].switches].concat()),
            None if text.contains(':') || names::nearest(text, names).is_some_and(|it| hosts.get(it).is_some()) => {
                hosts.npus(text)
            }
            None => Err(error),
        }
    }

    fn links(&self, from: &[NodeId], to: &[NodeId], both: bool) -> Result<Vec<LinkId>, FaultError> {
        const LISTED: usize = 8;
        let before = self.before;
        let leaving = |nodes: &[NodeId]| nodes.iter().flat_map(|&node| before.outgoing(node)).copied().collect_vec();
        let between = |from, to: &[NodeId]| {
            leaving(from).into_iter().filter(|&id| to.contains(&before.link(id).to)).collect_vec()
        };
        let back = if both { between(to, from) } else { Vec::new() };
        let links: Vec<_> = between(from, to).into_iter().chain(back).unique().collect();
        if !links.is_empty() {
            return Ok(links);
        }
        let ends = leaving(from).into_iter().map(|id| before.link(id).to).filter(|end| !from.contains(end));
        let ends = ends.sorted_unstable().dedup().collect_vec();
        let mut labels: Vec<_> = ends.iter().take(LISTED).map(|&end| before.label(end)).collect();
        labels.extend((ends.len() > LISTED).then(|| "...".to_owned()));
        let neighbours = if ends.is_empty() { "nothing".to_owned() } else { labels.join(", ") };
        let label = |nodes: &[NodeId]| match self.hosts().of(nodes[0]).filter(|_| nodes.len() > 1) {
            Some(host) => self.hosts()[host].name.clone(),
            None => before.label(nodes[0]),
        };
        Err(FaultError::NoLink { from: label(from), to: label(to), neighbours })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::units::Picos;

    #[test]
    fn faults_added_twice_mask_the_first_fabric() {
        let mut ring = Topology::builder(5);
        for npu in 0..5 {
            ring.duplex(NodeId(npu), NodeId((npu + 1) % 5), Bandwidth::new(8e9).unwrap(), Picos::from_micros(1.0));
        }
        let ring = ring.build().unwrap();
        assert!(ring.with_faults(&[Fault::Slow("0-1=1")]).unwrap().intact().is_none());

        let once = ring.with_faults(&[Fault::Link("0>1"), Fault::Slow("1-2=0.5")]).unwrap();
        let twice = once.with_faults(&[Fault::Npu("3"), Fault::Slow("2>1=0.5")]).unwrap();
        assert_eq!(**twice.intact().unwrap(), ring);
        assert_eq!(**twice.transposed().intact().unwrap(), ring.transposed());
        let left = (0..)
            .zip(twice.links())
            .map(|(id, link)| (twice.intact_link(LinkId(id)).0, link.bandwidth.bytes_per_second()));
        assert_eq!(left.collect::<Vec<_>>(), [(1, 8e9), (2, 4e9), (3, 2e9), (8, 8e9), (9, 8e9)]);
        assert_eq!(twice.to_builder().build().unwrap(), twice);
    }
}
