//! The bytes that an algorithm puts on each link, and what the library can see of that.

use super::{Group, Obstacle};
use crate::model::topology::{LinkId, NodeId};
use crate::tools::predict::algorithm::Algorithm;
use crate::tools::predict::links::{End, Fabric, Loads, Member, Nic, Split, Tier};
use crate::tools::predict::work::Work;
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// One connection between two leaves.
#[derive(Clone, Copy)]
pub struct Flow {
    pub from: NodeId,
    pub to: NodeId,
    pub bytes: f64,
    /// The channels of one hop between two nodes have the same number.
    pub hop: u32,
}

/// Connections from each of some NICs to each of others, but for those within a node. An end is a node and a leaf.
pub struct Block {
    pub senders: Vec<(usize, NodeId)>,
    pub receivers: Vec<(usize, NodeId)>,
    /// Of each pair of NICs.
    pub connections: u32,
    pub bytes_each: f64,
}

impl Block {
    /// Under ECMP, an all-to-all of more connections than this gets a draw for each cable, and not for each connection.
    pub const MOST_LISTED: usize = 100_000;
}

/// The longest chain of hops: within nodes, and between them. Sends overlap, so theirs counts a rank's peers, and has the
/// latency of one path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chain {
    pub hops: [f64; 2],
    /// The latency of the links on them.
    pub micros: [f64; 2],
}

/// What the library goes by when it chooses. It knows neither the network's switches nor a link that is slow without
/// saying so.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub algorithm: Algorithm,
    pub ranks: usize,
    pub nodes: usize,
    pub ranks_per_node: usize,
    /// Between nodes: those that run, and those that the best node could have.
    pub channels: usize,
    pub full_channels: usize,
    pub chain: Chain,
    /// The longest latency of a link or a pair of links at a switch, within a node and to the network.
    pub hop_micros: [f64; 2],
    /// The seconds on the busiest link within a node, and at the busiest NIC.
    pub inside: f64,
    pub nic: f64,
    /// What `inside` comes to if a node's channels go no faster for being fewer than its NICs.
    pub inside_by_channel: f64,
    /// The bytes of a rank's own share, which it copies, over those that it sends.
    pub own_share: f64,
    /// Whether a switch reduces within the nodes.
    pub has_nvls: bool,
    /// The busiest NIC that ranks borrow through the CPU, with its bytes.
    pub borrowed: Option<(LinkId, f64)>,
    /// The most bytes that one pair of ranks sends through one NIC.
    pub pair: Option<(LinkId, f64)>,
    pub pair_seconds: f64,
}

impl View {
    /// Of one node, before any traffic.
    pub fn new(algorithm: Algorithm, ranks: usize) -> Self {
        Self {
            algorithm,
            ranks,
            nodes: 1,
            ranks_per_node: ranks,
            channels: 0,
            full_channels: 0,
            chain: Chain::default(),
            hop_micros: [0.0; 2],
            inside: 0.0,
            nic: 0.0,
            inside_by_channel: 0.0,
            own_share: 0.0,
            has_nvls: false,
            borrowed: None,
            pair: None,
            pair_seconds: 0.0,
        }
    }
}

pub struct Layout {
    pub view: View,
    /// Without the flows and blocks, which are routed only if the algorithm is chosen.
    pub loads: Vec<(LinkId, f64)>,
    pub flows: Vec<Flow>,
    pub blocks: Vec<Block>,
}

pub struct Traffic<'a> {
    pub fabric: &'a Fabric<'a>,
    pub view: View,
    pub blocks: Vec<Block>,
    /// By link.
    loads: Vec<f64>,
    used: Vec<LinkId>,
    flows: Vec<Flow>,
    hops: u32,
    connections: usize,
    borrowed: FxHashMap<LinkId, f64>,
    /// By node that has more NICs than channels: the ratio.
    spare: FxHashMap<usize, f64>,
}

impl<'a> Traffic<'a> {
    pub fn new(fabric: &'a Fabric<'a>, algorithm: Algorithm, groups: &[Group]) -> Self {
        let (group, channels) = (&groups[0], groups[0].channels().map_or(0, |nics| nics[0].len()));
        // On PCIe the channels share the links, so that fewer of them each go faster. Sends take no channel's NIC.
        let counts = |member: &Member| member.is_linked && channels > 0 && algorithm != Algorithm::SendRecv;
        let stops = groups.iter().flat_map(|group| group.stops.iter().map(|it| (it.node, &*group.members[it.member])));
        let spare = stops.filter(|(_, member)| counts(member) && member.installed > channels).collect_vec();
        let view = View {
            nodes: group.stops.len(),
            ranks_per_node: group.ranks_per_node(),
            channels,
            full_channels: spare.iter().map(|(_, member)| member.installed).fold(channels, usize::max),
            ..View::new(algorithm, group.ranks.len())
        };
        fabric.meter.add(Work::FABRIC_LINK * fabric.tiers.len());
        let (loads, (used, flows, blocks, borrowed)) = (vec![0.0; fabric.tiers.len()], Default::default());
        let spare = spare.iter().map(|(node, member)| (*node, member.installed as f64 / channels as f64)).collect();
        Self { fabric, view, blocks, loads, used, flows, hops: 0, connections: 0, borrowed, spare }
    }

    pub fn add(&mut self, link: LinkId, bytes: f64) {
        let load = &mut self.loads[link.index()];
        if *load == 0.0 {
            self.used.push(link);
        }
        *load += bytes;
    }

    pub fn add_inside(&mut self, node: usize, loads: &Loads, times: f64) {
        let links = &self.fabric.nodes[node].links;
        loads.iter().for_each(|(link, bytes)| self.add(links[link.index()], bytes * times));
    }

    /// Adds to each stop the loads of its member.
    pub fn add_to_each(&mut self, group: &Group, loads: &[Loads]) {
        group.stops.iter().for_each(|stop| self.add_inside(stop.node, &loads[stop.member], 1.0));
    }

    /// Adds what a stop sends and receives through one of its NICs, and returns that.
    pub fn add_at_nic(&mut self, group: &Group, (stop, nic): (usize, usize), sent: f64, received: f64) -> Nic {
        let nic = group.nic(self.fabric, stop, nic);
        for (link, bytes) in [(nic.out, sent), (nic.back, received)].into_iter().filter(|it| it.1 > 0.0) {
            self.add(link, bytes);
            if group.member(stop).borrows {
                *self.borrowed.entry(link).or_default() += bytes;
            }
        }
        nic
    }

    /// Starts the connections of another pair of nodes.
    pub fn next_hop(&mut self) {
        self.hops += 1;
    }

    /// Adds a connection from one stop's NIC to another's, and returns its microseconds of latency.
    pub fn connect(
        &mut self,
        group: &Group,
        from: (usize, usize),
        to: (usize, usize),
        bytes: f64,
    ) -> Result<f64, Obstacle> {
        let (sender, receiver) = (self.add_at_nic(group, from, bytes, 0.0), self.add_at_nic(group, to, 0.0, bytes));
        self.connections += 1;
        if sender.leaf != receiver.leaf {
            self.flows.push(Flow { from: sender.leaf, to: receiver.leaf, bytes, hop: self.hops });
        }
        Ok(self.fabric.latency(&sender, &receiver).ok_or_else(|| group.apart(from.0, to.0))?.micros())
    }

    /// Takes a group's chain in a tier, 0 within nodes and 1 between them, if it is the longest.
    pub fn chain(&mut self, tier: usize, hops: f64, micros: f64) {
        let chain = &mut self.view.chain;
        (chain.hops[tier], chain.micros[tier]) = (chain.hops[tier].max(hops), chain.micros[tier].max(micros));
    }

    pub fn finish(self) -> Layout {
        let Self { fabric, mut view, blocks, mut loads, used, flows, borrowed, spare, .. } = self;
        fabric.meter.add(Work::USED_LINK * used.len() + Work::CONNECTION * self.connections);
        let loads = used.into_iter().map(|link| (link, std::mem::take(&mut loads[link.index()])));
        let loads = loads.filter(|&(_, bytes)| bytes > 1e-12).collect_vec();
        // All nodes take the speed of the slowest NIC that any reports.
        let (mut most_bytes, mut least_speed) = (0.0_f64, f64::INFINITY);
        for &(link, bytes) in &loads {
            match fabric.tiers[link.index()] {
                Tier::Inside => {
                    let (seconds, sender) = (bytes / fabric.nominal(link), fabric.topology.link(link).from);
                    let ratio = fabric.places.get(sender.index()).and_then(|(node, _)| spare.get(node));
                    view.inside = view.inside.max(seconds);
                    view.inside_by_channel = view.inside_by_channel.max(ratio.map_or(0.0, |ratio| ratio * seconds));
                }
                Tier::ToNic => view.nic = view.nic.max(bytes / fabric.nominal(link)),
                Tier::Nic if view.algorithm == Algorithm::SendRecv => {
                    view.nic = view.nic.max(bytes / fabric.nominal(link))
                }
                Tier::Nic => (most_bytes, least_speed) = (most_bytes.max(bytes), least_speed.min(fabric.nominal(link))),
                Tier::Trunk => {}
            }
        }
        view.nic = view.nic.max(most_bytes / least_speed);
        for &(id, _) in loads.iter().filter(|_| view.algorithm == Algorithm::SendRecv) {
            let (link, tier) = (fabric.topology.link(id), usize::from(fabric.tiers[id.index()] != Tier::Inside));
            let links = if fabric.topology.is_npu(link.from.max(link.to)) { 1.0 } else { 2.0 };
            view.hop_micros[tier] = view.hop_micros[tier].max(links * link.latency.micros());
        }
        view.borrowed = borrowed.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
        Layout { view, loads, flows, blocks }
    }
}

impl Layout {
    /// The bytes of the flows and blocks on each edge of the network.
    pub fn route(&self, fabric: &Fabric<'_>, split: Split<'_>) -> Vec<f64> {
        let (network, mut pairs) = (&fabric.network, FxHashMap::<_, f64>::default());
        let mut loads = vec![0.0; network.edges.len()];
        self.flows.iter().for_each(|flow| *pairs.entry((flow.to, flow.from)).or_default() += flow.bytes);
        // Blocks between the same leaves take one sweep.
        let mut sweeps = FxHashMap::<_, f64>::default();
        for Block { senders, receivers, connections, bytes_each } in &self.blocks {
            let leaves =
                |ends: &[(usize, NodeId)]| ends.iter().map(|end| end.1).sorted().dedup_with_count().collect_vec();
            let bytes = bytes_each * f64::from(*connections);
            *sweeps.entry([leaves(senders), leaves(receivers)]).or_default() += bytes;
            // A sweep also joins the leaves of one node.
            let own = senders.iter().zip(receivers).filter(|(from, to)| from.0 == to.0 && from.1 != to.1);
            own.for_each(|(from, to)| *pairs.entry((to.1, from.1)).or_default() -= bytes);
        }
        let mut spread = |senders: &[End], twins: &[End]| {
            let mut steps = senders.len();
            network
                .spread(senders, twins, split, |edge, bytes| (loads[edge], steps) = (loads[edge] + bytes, steps + 1));
            fabric.meter.add(Work::EDGE * steps + Work::SWEEP);
        };
        for ([senders, receivers], bytes) in sweeps {
            let ends =
                |leaves: Vec<(usize, NodeId)>, each| leaves.iter().map(|it| (it.1, it.0 as f64 * each)).collect_vec();
            let senders = ends(senders, bytes);
            network.twins(&ends(receivers, 1.0)).iter().for_each(|twins| spread(&senders, twins));
        }
        let pairs = pairs.into_iter().sorted_unstable_by_key(|pair| pair.0).collect_vec();
        for same in pairs.chunk_by(|a, b| a.0.0 == b.0.0) {
            spread(&same.iter().map(|&((_, from), bytes)| (from, bytes)).collect_vec(), &[(same[0].0.0, 1.0)]);
        }
        loads
    }
}
