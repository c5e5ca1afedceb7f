//! A topology cut into nodes and a network, once for any number of jobs.

use super::grid::Grid;
use super::inside::{Design, Inside, Port, Switch};
use super::member::Member;
use super::nodes::nodes_of;
use super::paths::{Edge, Graph};
use crate::formats::topology::Machine;
use crate::model::interconnect::Interconnect;
use crate::model::topology::{Host, LinkId, NodeId, Topology};
use crate::support::units::Picos;
use crate::tools::predict::work::{Meter, Work};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, OnceLock};

/// A link between switches is taken as cables of a NIC's speed, and as at most so many.
const MOST_CABLES: f64 = 1024.0;

/// What a link is to the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// Between the GPUs of a node.
    Inside,
    /// PCIe that leads only to NICs.
    ToNic,
    Nic,
    /// Between the switches of the network.
    Trunk,
}

pub struct Fabric<'a> {
    pub topology: &'a Topology,
    pub nodes: Vec<Node>,
    /// By NPU: its node, and its id in that node's design.
    pub places: Vec<(usize, NodeId)>,
    /// The network's switches, by their position in `switches`.
    pub network: Graph,
    pub switches: Vec<NodeId>,
    /// By link.
    pub tiers: Vec<Tier>,
    /// RCCL leaves PXN off.
    pub has_pxn: bool,
    /// Whether the library can use a reducing switch in a node, and in the network.
    pub has_nvls: bool,
    pub has_sharp: bool,
    pub meter: Meter,
    designs: Vec<Arc<Design>>,
    members: Mutex<FxHashMap<MemberKey, Arc<[Arc<Member>]>>>,
    hosts: OnceLock<Vec<Host>>,
    grid: OnceLock<Option<Grid>>,
}

/// A design, its ranks, and whether other NPUs relay.
type MemberKey = (usize, Vec<NodeId>, bool);

/// Its lists turn the ids of its design into the topology's.
#[derive(Default)]
pub struct Node {
    design: usize,
    pub parts: Vec<NodeId>,
    pub links: Vec<LinkId>,
    /// `None` for one that is down.
    pub nics: Vec<Option<Nic>>,
    /// The first of the switches that its NICs are cabled to, by the topology's id.
    pub leaf: Option<NodeId>,
}

#[derive(Clone, Copy)]
pub struct Nic {
    pub out: LinkId,
    pub back: LinkId,
    /// In [`Fabric::network`].
    pub leaf: NodeId,
}

impl<'a> Fabric<'a> {
    pub fn new(topology: &'a Topology, machine: &Machine) -> Self {
        let node_of = nodes_of(topology);
        let (mut nodes, mut switches, mut own_ids) = (Vec::<Node>::new(), Vec::new(), Vec::new());
        nodes.resize_with(node_of.iter().flatten().max().map_or(0, |last| last + 1), Node::default);
        for (part, node) in (0..).map(NodeId).zip(&node_of) {
            let list = node.map_or(&mut switches, |node| &mut nodes[node].parts);
            own_ids.push(NodeId(list.len() as u32));
            list.push(part);
        }
        let edge = |id: LinkId, bytes_per_second: f64| {
            let link = topology.link(id);
            let (from, to) = (own_ids[link.from.index()], own_ids[link.to.index()]);
            Edge { from, to, bytes_per_second: bytes_per_second as u64, latency: link.latency, cables: 1, link: id }
        };
        let (mut designs, mut trunks) = (vec![Design::default(); nodes.len()], Vec::new());
        let (mut tiers, mut nic_speed) = (vec![Tier::Inside; topology.links().len()], 1.0_f64);
        for &id in topology.working_links() {
            let link = topology.link(id);
            match [link.from, link.to].map(|end| node_of[end.index()]) {
                [Some(node), Some(_)] => designs[node].links.push(edge(id, nominal(topology, id))),
                [None, None] => trunks.push(edge(id, link.bandwidth.bytes_per_second())),
                _ => (tiers[id.index()], nic_speed) = (Tier::Nic, nic_speed.max(nominal(topology, id))),
            }
        }
        let mut planes = UnionFind::new(switches.len());
        for trunk in &mut trunks {
            trunk.cables = (nominal(topology, trunk.link) / nic_speed).round().clamp(1.0, MOST_CABLES) as u32;
            tiers[trunk.link.index()] = Tier::Trunk;
            planes.union(trunk.from.0, trunk.to.0);
        }
        let mut firsts = FxHashMap::default();
        let planes = (0..).zip(planes.into_labeling()).map(|(at, it)| *firsts.entry(it).or_insert(at)).collect_vec();
        add_nics(topology, (&node_of, &own_ids, &planes), &mut nodes, &mut designs);

        let pcie: fixedbitset::FixedBitSet = topology.fallback_switches().iter().map(|it| it.index()).collect();
        let (mut numbers, mut distinct) = (FxHashMap::default(), Vec::new());
        for (node, mut design) in nodes.iter_mut().zip(designs) {
            let (npus, switches) = node.parts.split_at(node.parts.partition_point(|&it| topology.is_npu(it)));
            let switch = |&it: &NodeId| Switch { is_pcie: pcie.contains(it.index()), reduces: topology.reduces(it) };
            (design.npus, design.switches) = (npus.len() as u32, switches.iter().map(switch).collect());
            design.links.sort_unstable();
            node.links =
                (0..).zip(&mut design.links).map(|(at, it)| std::mem::replace(&mut it.link, LinkId(at))).collect();
            let (number, to_nics) = numbers.entry(Arc::new(design)).or_insert_with_key(|design| {
                distinct.push(Arc::clone(design));
                (distinct.len() - 1, links_to_nics(design))
            });
            node.design = *number;
            to_nics.iter().for_each(|link| tiers[node.links[link.index()].index()] = Tier::ToNic);
        }
        let places =
            node_of.iter().zip(own_ids).take(topology.npus() as usize).map(|(node, id)| (node.unwrap_or(0), id));
        let (places, network) = (places.collect(), Graph::new(trunks, vec![true; switches.len()], usize::MAX));
        let (members, hosts) = Default::default();
        let has_pxn = machine.gpu.is_none_or(|gpu| gpu.vendor != "AMD");
        let has_nvls = machine.gpu.is_none_or(|gpu| gpu.reduces);
        let has_sharp = machine.interconnect.unwrap_or_default() == Interconnect::Infiniband;
        Self {
            topology,
            nodes,
            places,
            network,
            switches,
            tiers,
            has_pxn,
            has_nvls,
            has_sharp,
            meter: Meter::default(),
            designs: distinct,
            members,
            hosts,
            grid: if machine.constants().is_some() { None.into() } else { OnceLock::new() },
        }
    }

    /// If it is a mesh or a torus of chips for which no library is known.
    pub fn grid(&self) -> Option<&Grid> {
        self.grid.get_or_init(|| Grid::find(self.topology)).as_ref()
    }

    /// In bytes per second, before any fault.
    pub fn nominal(&self, link: LinkId) -> f64 {
        nominal(self.topology, link)
    }

    pub fn speed(&self, link: LinkId) -> f64 {
        self.topology.link(link).bandwidth.bytes_per_second()
    }

    pub fn design(&self, node: usize) -> &Design {
        &self.designs[self.nodes[node].design]
    }

    /// See [`Member::all`].
    pub fn members(&self, node: usize, ranks: Vec<NodeId>, relay: bool) -> Arc<[Arc<Member>]> {
        let (design, mut known) = (self.nodes[node].design, self.members.lock().expect("no holder panics"));
        let entry = known.entry((design, ranks, relay));
        let study = |(_, ranks, _): &MemberKey| {
            self.meter.add(Work::DESIGN_LINK * self.designs[design].links.len() * ranks.len());
            Member::all(&self.designs[design], ranks, relay).into()
        };
        entry.or_insert_with_key(study).clone()
    }

    /// The latency from one NIC to another, if a path joins them.
    pub fn latency(&self, from: &Nic, to: &Nic) -> Option<Picos> {
        let ends = self.topology.link(from.out).latency + self.topology.link(to.back).latency;
        Some(ends + self.network.distance(from.leaf, to.leaf)?.1)
    }

    /// The host of an NPU, if the fabric shows hosts.
    pub fn host(&self, npu: NodeId) -> Option<&Host> {
        self.hosts().iter().find(|host| host.npus.contains(&npu))
    }

    pub fn hosts(&self) -> &[Host] {
        self.hosts.get_or_init(|| self.topology.hosts().into_owned())
    }
}

fn nominal(topology: &Topology, link: LinkId) -> f64 {
    topology.intact().map_or(topology, |it| it).link(topology.intact_link(link)).bandwidth.bytes_per_second()
}

/// They are those of the intact fabric, so that a fault does not renumber them. `planes` goes by network switch.
fn add_nics(
    topology: &Topology,
    (node_of, own_ids, planes): (&[Option<usize>], &[NodeId], &[u32]),
    nodes: &mut [Node],
    designs: &mut [Design],
) {
    let (intact, mut numbers) = (topology.intact().map_or(topology, |it| it), FxHashMap::default());
    let Some(servers) = intact.servers() else { return };
    for (npu, ports) in (0..servers.count()).flat_map(|server| servers.ports(intact, server)) {
        for (out, back) in ports.iter().filter_map(|port| Some((port.out, port.back?))) {
            let (sender, leaf, receiver) = (intact.link(out).from, intact.link(out).to, intact.link(back).to);
            let (Some(node), None) = (node_of[npu.index()], node_of[leaf.index()]) else { continue };
            nodes[node].leaf = Some(nodes[node].leaf.map_or(leaf, |known| known.min(leaf)));
            let number = *numbers.entry(out).or_insert_with(|| {
                let [sender, leaf, receiver] = [sender, leaf, receiver].map(|part| own_ids[part.index()]);
                let links = topology.remaining_link(out).zip(topology.remaining_link(back));
                let plane = links.map(|_| planes[leaf.index()]);
                nodes[node].nics.push(links.map(|(out, back)| Nic { out, back, leaf }));
                designs[node].nics.push(Port { sender, receiver, npus: Vec::new(), plane });
                nodes[node].nics.len() - 1
            });
            designs[node].nics[number].npus.push(own_ids[npu.index()]);
        }
    }
}

/// A design's PCIe links, if its GPUs reach each other without them.
fn links_to_nics(design: &Design) -> Vec<LinkId> {
    let pcie = design.links.iter().filter(|link| design.is_pcie(link)).map(|link| link.link).collect_vec();
    let npus = (0..design.npus).map(NodeId).filter(|&npu| !design.leaving(npu).is_empty()).collect_vec();
    if pcie.is_empty() || Inside::new(design, &npus, false).islands(&npus, false).len() > 1 { Vec::new() } else { pcie }
}
