//! The NPUs and links that the text of a fault names.

use super::{FaultError, Faults};
use crate::model::topology::nodes::NodeError;
use crate::model::topology::{HostId, HostNames, LinkId, NodeId, Port, Servers, Topology};
use crate::support::{host_list, names, ranges};
use itertools::{Itertools, iproduct};
use rustc_hash::FxHashSet;

impl<'a> Faults<'a> {
    fn hosts(&self) -> &HostNames<'a> {
        self.hosts.get_or_init(|| self.before.host_names())
    }

    pub(super) fn npus(&self, text: &str) -> Result<Vec<NodeId>, NodeError> {
        let (npus, last) = (self.hosts().npus(text)?, self.before.npus() - 1);
        npus.iter().find(|npu| npu.0 > last).map_or(Ok(()), |npu| Err(NodeError::UnknownNpu { npu: npu.0, last }))?;
        Ok(npus)
    }

    fn fail_links_at(&mut self, node: NodeId) {
        let before = self.before;
        before.outgoing(node).iter().chain(before.incoming(node)).for_each(|&id| self.fail_link(id));
    }

    pub(super) fn fail_switches(&mut self, text: &str) -> Result<(), FaultError> {
        let (before, mut nodes) = (self.before, Vec::new());
        if before.switches().is_empty() {
            return Err(FaultError::NoSwitches);
        }
        // A name may hold commas.
        let entries = if self.nodes.could_be(text) { vec![text] } else { ranges::entries(text).collect() };
        for entry in entries {
            if let Some(switch) = self.own_switch(entry).filter(|_| !self.nodes.could_be(entry)) {
                nodes.push(switch.0);
                continue;
            }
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

    /// `gpu05.nvswitch`, where the switch itself is named after its host's position.
    fn own_switch(&self, text: &str) -> Option<NodeId> {
        let (host, name) = text.rsplit_once('.')?;
        let switches = &self.hosts()[self.hosts().get(host)?].switches;
        switches.iter().copied().find(|&switch| self.before.label(switch).ends_with(&format!(".{name}")))
    }

    /// Servers and ports are those of the intact fabric, so that earlier faults do not renumber them.
    fn servers(&self) -> Result<(&'a Topology, &'a Servers), FaultError> {
        let intact = self.before.intact().map_or(self.before, |intact| intact);
        Ok((intact, intact.servers().ok_or(FaultError::NoServers)?))
    }

    /// A switch that several hosts share stays.
    pub(super) fn fail_hosts(&mut self, text: &str) -> Result<(), FaultError> {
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
    pub(super) fn nic_links(&mut self, text: &str) -> Result<Vec<LinkId>, FaultError> {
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
    pub(super) fn named_links(&self, text: &str) -> Result<Vec<LinkId>, FaultError> {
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

    pub(super) fn links(&self, from: &[NodeId], to: &[NodeId], both: bool) -> Result<Vec<LinkId>, FaultError> {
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
