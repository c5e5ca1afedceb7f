//! The faults that a fabric has, part by part, as someone would mend them.

use super::{Faults, Host, HostId, LinkId, NodeId, Port, Topology};
use crate::support::host_list;
use crate::support::names::count;
use crate::support::units::Bandwidth;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::fmt;

/// So many NICs with the same fault under one leaf are one repair.
const LEAST_RAIL: usize = 3;

/// What one repair mends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Host(HostId),
    Npu(NodeId),
    Switch(NodeId),
    /// All of a switch's links to other switches.
    Uplinks(NodeId),
    /// With those of its rail that have the same fault.
    Nic(HostId, usize),
    /// All of a host's NICs, or all the links within it.
    HostLinks(HostId),
    /// One cable, or parallel ones with the same fault.
    Cable(NodeId, NodeId),
}

/// A part that is dead or slow.
#[derive(Clone, Debug, PartialEq)]
pub struct Damage {
    pub part: Part,
    /// Such as `NIC 2 of gpu07`.
    pub name: String,
    /// Of its bandwidth, what remains. 0 if it is dead.
    pub share: f64,
    /// In the intact fabric. Those that are lost only with their NPUs are not listed.
    pub links: Vec<LinkId>,
    pub npus: Vec<NodeId>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = format!("{:.1e}", 100.0 * self.share).parse().unwrap_or(0.0_f64);
        match self.share > 0.0 {
            true => write!(f, "{}, at {}% of its speed", self.name, percent.min(99.0)),
            false => write!(f, "{}, down", self.name),
        }
    }
}

/// The faults that no part accounts for yet.
struct Survey<'a> {
    intact: &'a Topology,
    /// By link of the intact fabric. 1 once it is accounted for.
    shares: Vec<f64>,
    found: Vec<Damage>,
}

impl Survey<'_> {
    fn links_at(&self, node: NodeId) -> impl Iterator<Item = LinkId> {
        self.intact.outgoing(node).iter().chain(self.intact.incoming(node)).copied()
    }

    /// Takes those of `links` that are damaged as one part.
    fn take(&mut self, part: Part, name: String, mut links: Vec<LinkId>, npus: Vec<NodeId>) {
        links.retain(|link| self.shares[link.index()] < 1.0);
        let shares = links.iter().map(|link| std::mem::replace(&mut self.shares[link.index()], 1.0));
        let share = shares.fold(if npus.is_empty() { 1.0 } else { 0.0 }, f64::min);
        self.found.extend((share < 1.0).then_some(Damage { part, name, share, links, npus }));
    }
}

impl Topology {
    /// Its faults against [`Self::intact`]: hosts and NPUs, then switches, NICs and the other cables.
    pub(crate) fn damage(&self) -> Vec<Damage> {
        let Some(intact) = self.intact() else { return Vec::new() };
        let is_lost = |id: LinkId| self.is_failed(intact.link(id).from) || self.is_failed(intact.link(id).to);
        let share = |id: LinkId| match self.remaining_link(id) {
            Some(left) => self.link(left).bandwidth.bytes_per_second() / intact.link(id).bandwidth.bytes_per_second(),
            None => f64::from(is_lost(id)),
        };
        let all = || (0..intact.links().len() as u32).map(LinkId);
        let (mut survey, hosts) =
            (Survey { intact, shares: all().map(share).collect(), found: Vec::new() }, self.host_names());

        let is_down = |host: &HostId| hosts[*host].npus.iter().all(|&npu| self.is_failed(npu));
        let needed: FxHashSet<_> = hosts.ids().filter(|it| !is_down(it)).flat_map(|it| &hosts[it].switches).collect();
        let has_failed = |npu: &NodeId| self.is_failed(*npu) && !intact.is_failed(*npu);
        for host in hosts.ids().filter(is_down) {
            let own = hosts[host].switches.iter().filter(|switch| !needed.contains(switch));
            let links = own.flat_map(|&switch| survey.links_at(switch)).collect();
            let npus = hosts[host].npus.iter().copied().filter(has_failed).collect();
            survey.take(Part::Host(host), format!("host {}", hosts[host].name), links, npus);
        }
        for npu in self.failed_npus().iter().copied().filter(has_failed) {
            let name = match hosts.of(npu).filter(|_| hosts.all().len() > 1) {
                Some(host) if is_down(&host) => continue,
                Some(host) => {
                    format!("NPU {} of {}", hosts[host].npus.partition_point(|&it| it < npu), hosts[host].name)
                }
                None => format!("NPU {npu}"),
            };
            survey.take(Part::Npu(npu), name, Vec::new(), vec![npu]);
        }

        let inner: FxHashSet<_> = hosts.all().iter().flat_map(|host| host.switches.iter().copied()).collect();
        let is_network = |node: NodeId| !intact.is_npu(node) && !inner.contains(&node);
        let switches = || (intact.npus()..intact.nodes() as u32).map(NodeId);
        let are_alike = |links: &[LinkId]| {
            let shares = links.iter().filter(|&&id| !is_lost(id)).map(|&id| share(id)).collect_vec();
            shares.len() > 2 && shares.iter().all(|it| (it - shares[0]).abs() < 1e-6 && *it < 1.0)
        };
        for switch in switches() {
            let links = survey.links_at(switch).collect_vec();
            if are_alike(&links) {
                survey.take(Part::Switch(switch), format!("switch {}", intact.label(switch)), links, Vec::new());
            }
        }
        for switch in switches() {
            let is_trunk = |id: &LinkId| is_network(intact.link(*id).from) && is_network(intact.link(*id).to);
            let (trunks, others): (Vec<_>, Vec<_>) = survey.links_at(switch).partition(is_trunk);
            if !others.is_empty() && are_alike(&trunks) {
                survey.take(Part::Uplinks(switch), format!("uplinks of {}", intact.label(switch)), trunks, Vec::new());
            }
        }
        for (host, nics) in hosts.ids().zip(hosts.nics()) {
            let Host { name, npus, switches, .. } = &hosts[host];
            let is_own = |node: NodeId| npus.binary_search(&node).is_ok() || switches.binary_search(&node).is_ok();
            let within = npus.iter().chain(switches).flat_map(|&node| intact.outgoing(node)).copied();
            let within = within.filter(|&id| hosts.all().len() > 1 && is_own(intact.link(id).to)).collect();
            for (links, what) in
                [(nics.iter().flat_map(Port::links).collect_vec(), "NICs of"), (within, "links within")]
            {
                if are_alike(&links) {
                    survey.take(Part::HostLinks(host), format!("all {what} {name}"), links, Vec::new());
                }
            }
        }
        // Like faults at one position under one leaf hide each other, and most likely have one cause.
        let nics = hosts
            .ids()
            .zip(hosts.nics())
            .flat_map(|(host, nics)| (0..).zip(nics).map(move |(nic, port)| (host, nic, port)));
        let nics = nics.filter(|(.., port)| port.links().any(|link| survey.shares[link.index()] < 1.0));
        let rail = |&(_, nic, port): &(HostId, usize, Port)| (intact.link(port.out).to, nic, share(port.out).to_bits());
        for alike in nics.sorted_by_key(rail).collect_vec().chunk_by(|a, b| rail(a) == rail(b)) {
            for own in alike.chunks(if alike.len() < LEAST_RAIL { 1 } else { alike.len() }) {
                let ((host, nic, _), links) = (own[0], own.iter().flat_map(|it| it.2.links()).collect());
                let names = host_list::compress(own.iter().map(|it| &hosts[it.0].name));
                let name = Host { name: names, ..hosts[host].clone() }.nic_name(nic);
                survey.take(Part::Nic(host, nic), name, links, Vec::new());
            }
        }

        let cable = |id: &LinkId| {
            let link = intact.link(*id);
            (link.from.min(link.to), link.from.max(link.to), share(*id).to_bits())
        };
        let rest = all().filter(|id| survey.shares[id.index()] < 1.0).sorted_by_key(cable).collect_vec();
        for links in rest.chunk_by(|a, b| cable(a) == cable(b)) {
            let ((low, high, _), first) = (cable(&links[0]), intact.link(links[0]));
            let forward = links.iter().filter(|&&id| intact.link(id).from == first.from).count();
            let ends = match forward == links.len() {
                true => intact.link_label(links[0]),
                false => format!("{}-{}", intact.label(low), intact.label(high)),
            };
            let what = if forward == 1 { "link".to_owned() } else { count(forward, "link") };
            survey.take(Part::Cable(low, high), format!("{what} {ends}"), links.to_vec(), Vec::new());
        }
        survey.found
    }

    /// The intact fabric with only these of its faults.
    pub(crate) fn with_only<'a>(&self, damage: impl IntoIterator<Item = &'a Damage>) -> Self {
        let mut faults = Faults::new(self.intact().map_or(self, |it| it));
        for Damage { links, npus, .. } in damage {
            npus.iter().for_each(|&npu| faults.fail_npu(npu));
            for &id in links {
                let left: Option<Bandwidth> = self.remaining_link(id).map(|left| self.link(left).bandwidth);
                match left {
                    Some(speed) => faults.slow_link(id, speed),
                    None => faults.fail_link(id),
                }
            }
        }
        faults.finish().expect("fewer faults leave more NPUs")
    }
}
