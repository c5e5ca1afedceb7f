//! The hosts of a fabric: as whatever built it has stated them, or else as its links show them. No rule reads a name.

use super::{Direction, Link, LinkId, NodeId, Topology, TopologyBuilder, TopologyError};
use crate::support::units::Picos;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::cmp::Reverse;

/// The most speeds at which a fabric is tried for falling apart.
const MOST_SPEEDS: usize = 64;

/// The links inside a host, NVLink or PCIe, take less than this. Those of a network mostly take longer.
const CABLE_LATENCY: Picos = Picos(1_000_000);

/// One machine of a cluster: a server, or a tray of a rack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// No other host has it.
    pub name: String,
    /// Every NPU is in one host.
    pub npus: Vec<NodeId>,
    /// Its switches, as against the network's. The trays of a rack all list its NVSwitch.
    pub switches: Vec<NodeId>,
    /// The device names of its NICs, such as `mlx5_3`, in the order of their NPUs. Empty if they are not known.
    pub nics: Vec<String>,
}

impl Host {
    /// The host that a cluster calls by its position.
    pub(crate) fn numbered(number: usize, npus: Vec<NodeId>, switches: Vec<NodeId>) -> Self {
        Self { name: format!("node{number}"), npus, switches, nics: Vec::new() }
    }
}

impl TopologyBuilder {
    /// States a host. Once one is stated, all must be.
    pub fn host(&mut self, name: impl Into<String>, npus: Vec<NodeId>, switches: Vec<NodeId>) {
        self.hosts.push(Host { name: name.into(), npus, switches, nics: Vec::new() });
    }

    /// States that all NPUs and switches are one host.
    pub(crate) fn make_one_host(&mut self) {
        let ids = |range: std::ops::Range<u32>| range.map(NodeId).collect();
        self.hosts = vec![Host::numbered(0, ids(0..self.npus), ids(self.npus..self.npus + self.switches.len() as u32))];
    }

    /// States that each NPU is a host, and every switch the network's.
    pub(crate) fn make_hosts_of_npus(&mut self) {
        self.hosts = (0..self.npus).map(|npu| Host::numbered(npu as usize, vec![NodeId(npu)], Vec::new())).collect();
    }

    /// Checks the hosts, and puts them in the order of their NPUs.
    pub(super) fn settle_hosts(&mut self) -> Result<(), TopologyError> {
        if self.hosts.is_empty() {
            return Ok(());
        }
        let (npus, nodes) = (self.npus as usize, self.npus as usize + self.switches.len());
        let (mut is_taken, mut names) = (vec![false; npus], FxHashSet::default());
        for Host { name, npus: own, switches, nics } in &mut self.hosts {
            let name = &*name;
            let refuse = |cause: String| Err(TopologyError::Host { name: name.clone(), cause });
            own.sort_unstable();
            switches.sort_unstable();
            switches.dedup();
            if name.trim().is_empty() || !names.insert(name) {
                return refuse("has no name of its own; give it one".into());
            }
            if let Some(nic) = nics.iter().duplicates().next() {
                return refuse(format!("lists NIC {nic:?} twice; give each its own name"));
            }
            if let Some(node) = switches.iter().find(|node| !(npus..nodes).contains(&node.index())) {
                return refuse(format!("lists node {node} among its switches, which is none; remove it"));
            }
            match own.last() {
                None => return refuse("has no NPU; list its NPUs, or remove it".into()),
                Some(npu) if npu.index() >= npus => {
                    return refuse(format!("lists NPU {npu}, but the NPUs are 0 to {}", npus - 1));
                }
                Some(_) => {}
            }
            if let Some(npu) = own.iter().find(|npu| std::mem::replace(&mut is_taken[npu.index()], true)) {
                return refuse(format!("lists NPU {npu}, which is listed already; keep it in one host"));
            }
        }
        self.hosts.sort_by_key(|host| host.npus[0]);
        is_taken.iter().position(|taken| !taken).map_or(Ok(()), |npu| Err(TopologyError::NoHost(NodeId(npu as u32))))
    }
}

impl Topology {
    /// Its hosts, in the order of their NPUs. Faults change none. A fabric that shows no hosts, such as a torus or the
    /// inside of a server, has none.
    pub fn hosts(&self) -> Cow<'_, [Host]> {
        match (self.stated_hosts(), self.intact()) {
            (stated @ [_, ..], _) => Cow::Borrowed(stated),
            (_, None) => Cow::Owned(find(self)),
            (_, Some(intact)) => Cow::Owned(find(intact)),
        }
    }

    /// The hosts that a file must state to mean this fabric, if it holds only the links that faults have left.
    pub(crate) fn hosts_to_state(&self) -> Cow<'_, [Host]> {
        let hosts = self.hosts();
        if !hosts.is_empty() || self.intact().is_none() || find(self).is_empty() {
            return hosts;
        }
        let mut parts = self.to_builder();
        parts.make_one_host();
        Cow::Owned(parts.hosts)
    }

    /// The same fabric with these hosts. Each comes with whether it lists its switches; the others' are found.
    pub(crate) fn with_hosts(self, stated: Vec<(Host, bool)>) -> Result<Self, TopologyError> {
        if stated.is_empty() {
            return Ok(self);
        }
        let listing = FxHashSet::from_iter(stated.iter().filter(|it| it.1).map(|it| it.0.name.clone()));
        let mut parts = self.to_builder();
        parts.hosts = stated.into_iter().map(|it| it.0).collect();
        parts.settle_hosts()?;
        let found = self.own_switches(&parts.hosts);
        let silent = parts.hosts.iter_mut().zip(found).filter(|(host, _)| !listing.contains(&host.name));
        silent.for_each(|(host, switches)| host.switches = switches);
        let topology = parts.build()?;
        topology.check_nic_names().map(|()| topology)
    }

    fn check_nic_names(&self) -> Result<(), TopologyError> {
        if self.stated_hosts().iter().all(|host| host.nics.is_empty()) {
            return Ok(());
        }
        let mut hosts = self.stated_hosts().iter().zip(self.host_names().nics());
        hosts.find(|(host, ports)| ![0, ports.len()].contains(&host.nics.len())).map_or(Ok(()), |(host, ports)| {
            let cause = format!("names {} NICs and has {}; name each once, or none", host.nics.len(), ports.len());
            Err(TopologyError::Host { name: host.name.clone(), cause })
        })
    }

    /// For each of `hosts`, the switches that its links show to be its own: those that reach no other host, and those
    /// that it shares as a tray shares its rack's, which are faster than its way out to the network.
    pub(crate) fn own_switches(&self, hosts: &[Host]) -> Vec<Vec<NodeId>> {
        let planes = pieces(self, |link| !self.is_npu(link.from.min(link.to)));
        let planes_at =
            |npu| self.links_at(npu).filter(|it| !self.is_npu(it.0)).map(|(to, link)| (planes[to.index()], link));
        let mut users = FxHashMap::<_, Vec<usize>>::default();
        for (number, host) in hosts.iter().enumerate() {
            let reached = host.npus.iter().flat_map(|&npu| planes_at(npu)).map(|it| it.0).unique();
            reached.for_each(|plane| users.entry(plane).or_default().push(number));
        }
        let mut network = FxHashSet::default();
        for npu in self.healthy_npus() {
            let shared = || planes_at(npu).filter(|(plane, _)| users.get(plane).is_some_and(|it| it.len() > 1));
            let slowest = shared().map(|(_, link)| speed(link)).min();
            network.extend(shared().filter(|&(_, link)| Some(speed(link)) == slowest).map(|it| it.0));
        }
        let mut own = vec![Vec::new(); hosts.len()];
        for switch in (self.npus()..self.nodes() as u32).map(NodeId).filter(|it| !network.contains(&planes[it.index()]))
        {
            users.get(&planes[switch.index()]).into_iter().flatten().for_each(|&host| own[host].push(switch));
        }
        own
    }

    /// The working links at `node` in both directions, each with its far end.
    fn links_at(&self, node: NodeId) -> impl Iterator<Item = (NodeId, &Link)> {
        let far = move |&id: &LinkId| {
            let link = self.link(id);
            (if link.from == node { link.to } else { link.from }, link)
        };
        self.outgoing(node).iter().chain(self.incoming(node)).map(far)
    }
}

/// Of two links with one bandwidth, that with the longer latency is the slower.
pub(super) fn speed(link: &Link) -> (u64, Reverse<Picos>) {
    (link.bandwidth.bytes_per_second().to_bits(), Reverse(link.latency))
}

/// The first rule that finds several hosts decides.
fn find(topology: &Topology) -> Vec<Host> {
    let direct = under_a_network(topology);
    let are_runs = |hosts: &&Vec<Host>| {
        hosts.len() < topology.npus() as usize && hosts.iter().flat_map(|host| &host.npus).is_sorted()
    };
    let runs = direct.as_ref().filter(are_runs).cloned();
    runs.or_else(|| by_speed(topology)).or_else(|| behind_switches(topology)).or(direct).unwrap_or_default()
}

/// What direct links join, if all switches are a network between those pieces.
fn under_a_network(topology: &Topology) -> Option<Vec<Host>> {
    topology.switches().first()?;
    let hosts = joined_by(topology, |link| topology.is_npu(link.from.max(link.to)))?;
    let planes = pieces(topology, |link| !topology.is_npu(link.from.min(link.to)));
    let switches = |host: &Host| {
        let next = host.npus.iter().flat_map(|&npu| topology.neighbours(npu, Direction::Either));
        next.filter(|&node| !topology.is_npu(node)).unique().collect::<Vec<_>>()
    };
    let reached: Vec<_> = hosts.iter().map(switches).filter(|it| !it.is_empty()).collect();
    let by_plane = reached.iter().flat_map(|own| own.iter().map(|switch| planes[switch.index()]).unique()).counts();
    let is_network = by_plane.values().all(|&count| 2 * count > reached.len());
    // Lone NPUs that share one switch, or a tree of them as PCIe is, are the inside of a server.
    let share_a_switch = reached.iter().flatten().counts().into_values().any(|count| count == reached.len());
    let is_server = hosts.iter().all(|host| host.npus.len() == 1) && (share_a_switch || is_short_tree(topology));
    (reached.len() > 1 && is_network && !is_server).then_some(hosts)
}

/// Whether one way joins any two switches, and no link is as long as a cable.
fn is_short_tree(topology: &Topology) -> bool {
    let links = || topology.working_links().iter().map(|&id| topology.link(id));
    let pairs =
        links().map(|link| (link.from.min(link.to), link.from.max(link.to))).filter(|it| !topology.is_npu(it.0));
    links().all(|link| link.latency < CABLE_LATENCY) && pairs.unique().count() + 1 == topology.switches().len()
}

/// What stays together without the slowest links at NPUs, and without as few of the next slowest as part them.
fn by_speed(topology: &Topology) -> Option<Vec<Host>> {
    let at_npus = topology.healthy_npus().flat_map(|npu| topology.outgoing(npu));
    let speeds = at_npus.map(|&id| speed(topology.link(id))).unique().sorted_unstable();
    let hosts = speeds.skip(1).take(MOST_SPEEDS).find_map(|least| joined_by(topology, |link| speed(link) >= least))?;
    // The rows of a mesh are no hosts, however fast they are.
    let first = &hosts[0].npus;
    let is_near = |npu| topology.neighbours(first[0], Direction::Forward).any(|next| next == npu);
    (!topology.switches().is_empty() || first.len() > 2 && first[1..].iter().copied().all(is_near)).then_some(hosts)
}

/// Where the NICs hang on the hosts' switches: what stays together without the cables, if no NPU has one and they are
/// slower than the NPUs' links. A leaf's uplinks are not.
fn behind_switches(topology: &Topology) -> Option<Vec<Host>> {
    let links = || topology.working_links().iter().map(|&id| topology.link(id));
    let is_short = |link: &Link| link.latency < CABLE_LATENCY;
    let at_npus = || links().filter(|link| topology.is_npu(link.from.min(link.to)));
    let fastest = links().filter(|link| !is_short(link)).map(|link| speed(link).0).max()?;
    at_npus().all(|link| is_short(link) && speed(link).0 > fastest).then(|| joined_by(topology, is_short)).flatten()
}

/// A number for each node, which those share that the `inner` links hold together.
fn pieces(topology: &Topology, inner: impl Fn(&Link) -> bool) -> Vec<u32> {
    let mut sets = UnionFind::new(topology.nodes());
    for link in topology.working_links().iter().map(|&id| topology.link(id)).filter(|link| inner(link)) {
        sets.union(link.from.0, link.to.0);
    }
    sets.into_labeling()
}

/// The pieces that the `inner` links hold together, if there are several.
fn joined_by(topology: &Topology, inner: impl Fn(&Link) -> bool) -> Option<Vec<Host>> {
    let (piece, npus, mut firsts) = (pieces(topology, inner), topology.npus(), FxHashMap::default());
    let first: Vec<_> = (0..npus).map(|npu| *firsts.entry(piece[npu as usize]).or_insert(npu)).collect();
    if topology.healthy_npus().map(|npu| first[npu.index()]).all_equal() {
        return None;
    }
    // Where the pieces fit into equal runs of NPUs, one that has lost its links stays in its run.
    let size = (0..).zip(&first).map(|(npu, first)| npu - first + 1).max()?;
    let has_runs = size < npus && npus % size == 0 && (0..).zip(&first).all(|(npu, first)| npu / size == first / size);
    let starts: Vec<_> = (0..npus).filter(|&npu| first[npu as usize] == npu).collect();
    let count = if has_runs { (npus / size) as usize } else { starts.len() };
    let mut hosts: Vec<_> = (0..count).map(|number| Host::numbered(number, Vec::new(), Vec::new())).collect();
    for (node, &first) in (0..).map(NodeId).zip(&piece).filter_map(|(node, piece)| Some((node, firsts.get(piece)?))) {
        let host =
            &mut hosts[if has_runs { (first / size) as usize } else { starts.partition_point(|&it| it < first) }];
        if topology.is_npu(node) { &mut host.npus } else { &mut host.switches }.push(node);
    }
    Some(hosts)
}
