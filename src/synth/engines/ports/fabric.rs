//! Who can send to whom: each link out of a holder, and the links into other holders that it reaches in each tier.

use super::domains::Domains;
use crate::model::collective::Job;
use crate::model::topology::{Level, LinkId, NodeId, Tier, Topology};
use crate::support::lists::Lists;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A link out of a holder.
pub struct Port {
    pub link: LinkId,
    pub node: NodeId,
    /// Its place among its server's ports.
    pub nth: u32,
    /// Whether it leaves its server, and so keeps to the rounds.
    pub is_paced: bool,
    /// The highest tier first.
    pub reaches: Vec<Reach>,
}

/// The receivers of a port in one tier.
#[derive(Clone, Copy)]
pub struct Reach {
    /// A chunk is sent only if it is new to the receiver's domain at this depth.
    pub depth: usize,
    /// Whether the receiver's server has the chunk already, so that the message only spares the links within it.
    pub is_repeat: bool,
    /// Whether it is of no use unless a link from the port's switch to another is free.
    pub crosses: bool,
    /// The last links of the routes, in lists by receiving server.
    pub receivers: u32,
    /// The list after the port's own server's.
    pub next: u32,
}

pub struct Fabric<'a> {
    pub topology: &'a Topology,
    pub domains: Domains,
    /// The first port of every server, then the second, and so on.
    pub ports: Vec<Port>,
    /// By node.
    pub ports_of: Lists<u32>,
    pub receivers: Vec<Lists<LinkId>>,
    /// By switch: its links to other switches.
    pub trunks: Lists<LinkId>,
    /// By the switch that a route is at and its last switch: the links that bring it nearer.
    onward: Lists<LinkId>,
}

impl<'a> Fabric<'a> {
    pub fn new(topology: &'a Topology, job: &Job) -> Self {
        let (domains, hierarchy) = (Domains::new(topology, job), topology.hierarchy());
        let (islands, tiers) = (hierarchy.islands(), &hierarchy.tiers);
        let network = network(topology, &domains);
        let server_depth = network.first().map_or(0, |&(_, depth)| depth);
        let mut tier_of = vec![0; topology.nodes()];
        tiers.iter().enumerate().for_each(|(at, tier)| tier.switches.iter().for_each(|it| tier_of[it.index()] = at));
        let mut builder = Receivers { topology, domains: &domains, all: Vec::new(), known: FxHashMap::default() };
        let (mut ports, mut counts) = (Vec::new(), FxHashMap::<_, u32>::default());
        for (node, link) in domains.holders.iter().flat_map(|&it| topology.outgoing(it).iter().map(move |&id| (it, id)))
        {
            let (to, mut reaches) = (topology.link(link).to, Vec::new());
            let tier = if topology.is_npu(node.max(to)) {
                tiers.iter().position(|tier| tier.domains[node.index()] == tier.domains[to.index()])
            } else {
                Some(tier_of[node.max(to).index()])
            };
            let (depth, level) =
                tier.map_or((domains.of.len() - 1, Level::Direct), |tier| (domains.joined_by[tier], tiers[tier].level));
            if domains.holds(to) {
                let receivers = builder.add([vec![link]]);
                reaches.extend((0..=depth).rev().map(|depth| Reach {
                    depth,
                    is_repeat: false,
                    crosses: false,
                    receivers,
                    next: 0,
                }));
            } else if topology.is_npu(to) {
                continue;
            } else if level == Level::Server || !topology.is_npu(node) {
                reaches.push(builder.reach(node, to, hierarchy.planes.len(), depth, depth));
            } else {
                for &(height, depth) in network.iter().rev() {
                    reaches.push(Reach { crosses: height > 1, ..builder.reach(node, to, height, depth, server_depth) });
                }
                if server_depth > 0 {
                    reaches.push(Reach { is_repeat: true, ..builder.reach(node, to, network[0].0, 0, 0) });
                }
            }
            let count = counts.entry((islands[node.index()], level)).or_default();
            let nth = std::mem::replace(count, *count + 1);
            ports.push(Port { link, node, nth, is_paced: level != Level::Server, reaches });
        }
        let has_servers = domains.of.len() > 1 && ports.iter().any(|port| port.is_paced);
        ports.iter_mut().for_each(|port| port.is_paced |= !has_servers);
        ports.sort_by_key(|port| (port.is_paced, port.nth));
        let ports_of = Lists::grouped(topology.nodes(), || ports.iter().map(|port| port.node.index()).zip(0..));
        let receivers = builder.all;
        let trunks = || topology.working_links().iter().map(|&id| (topology.link(id), id));
        let trunks = || trunks().filter(|(link, _)| !topology.is_npu(link.from.min(link.to)));
        let trunks = Lists::grouped(topology.nodes(), || trunks().map(|(link, id)| (link.from.index(), id)));
        Self { topology, domains, ports, ports_of, receivers, onward: onward(topology, &trunks), trunks }
    }

    /// The links from switch `at` that are on a shortest way to switch `goal`.
    #[inline]
    pub fn onward(&self, at: NodeId, goal: NodeId) -> &[LinkId] {
        let (first, count) = (self.topology.npus() as usize, self.topology.switches().len());
        self.onward.get((goal.index() - first) * count + at.index() - first)
    }
}

/// The tiers of the network that join something, from the lowest up: their height, and the depth of what they join.
/// If none does, the lowest.
fn network(topology: &Topology, domains: &Domains) -> Vec<(usize, usize)> {
    let (mut joining, mut lowest) = (Vec::new(), None);
    for ((below, tier), &depth) in topology.hierarchy().tiers.iter().tuple_windows().zip(&domains.joined_by[1..]) {
        let Level::Switches(height) = tier.level else { continue };
        let count = |tier: &Tier| domains.holders.iter().map(|node| tier.domains[node.index()]).unique().count();
        joining.extend((count(tier) < count(below)).then_some((height as usize, depth)));
        lowest.get_or_insert((height as usize, depth));
    }
    if joining.is_empty() { Vec::from_iter(lowest) } else { joining }
}

struct Receivers<'a> {
    topology: &'a Topology,
    domains: &'a Domains,
    all: Vec<Lists<LinkId>>,
    /// By the first switch, the height, and the depth by which they are listed.
    known: FxHashMap<(usize, u32, usize), u32>,
}

impl Receivers<'_> {
    fn add(&mut self, groups: impl IntoIterator<Item = Vec<LinkId>>) -> u32 {
        let mut lists = Lists::default();
        groups.into_iter().for_each(|group| lists.push(group));
        self.all.push(lists);
        self.all.len() as u32 - 1
    }

    /// The holders that `node` reaches from `switch` without rising past `height`, listed by their domains at `listed`.
    fn reach(&mut self, node: NodeId, switch: NodeId, height: usize, depth: usize, listed: usize) -> Reach {
        let (topology, domains) = (self.topology, self.domains);
        let planes = &topology.hierarchy().planes[height - 1].of;
        let domain = |id: &LinkId| domains.of[listed][topology.link(*id).to.index()];
        let key = (height, planes[switch.index()], listed);
        let receivers = self.known.get(&key).copied().unwrap_or_else(|| {
            let is_in_plane = |id: &LinkId| planes[topology.link(*id).from.index()] == key.1;
            let links = domains.holders.iter().flat_map(|&it| topology.incoming(it)).copied().filter(is_in_plane);
            let links: Vec<_> = links.sorted_by_key(domain).collect();
            let id = self.add(links.chunk_by(|a, b| domain(a) == domain(b)).map(<[_]>::to_vec));
            self.known.insert(key, id);
            id
        });
        let Lists { ends, items } = &self.all[receivers as usize];
        let own = domains.of[listed][node.index()];
        let next = ends[1..].partition_point(|&end| domain(&items[end as usize - 1]) <= own) as u32;
        Reach { depth, is_repeat: false, crosses: false, receivers, next }
    }
}

fn onward(topology: &Topology, trunks: &Lists<LinkId>) -> Lists<LinkId> {
    let (switches, mut onward) = ((topology.npus()..topology.nodes() as u32).map(NodeId), Lists::default());
    let links = || trunks.items.iter().map(|&id| topology.link(id));
    let into = Lists::grouped(topology.nodes(), || links().map(|link| (link.to.index(), link.from)));
    let mut hops = vec![u32::MAX; topology.nodes()];
    for goal in switches.clone() {
        hops[topology.npus() as usize..].fill(u32::MAX);
        hops[goal.index()] = 0;
        let mut queue = VecDeque::from([goal]);
        while let Some(node) = queue.pop_front() {
            for &before in into.get(node.index()) {
                if hops[before.index()] == u32::MAX {
                    hops[before.index()] = hops[node.index()] + 1;
                    queue.push_back(before);
                }
            }
        }
        for at in switches.clone() {
            let is_nearer = |&id: &LinkId| hops[topology.link(id).to.index()] < hops[at.index()];
            onward.push(trunks.get(at.index()).iter().copied().filter(is_nearer));
        }
    }
    onward
}
