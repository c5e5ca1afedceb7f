//! Each host's place in the fabric, and its health. These only suggest candidates: the predictor times them.

use crate::model::topology::{Host, HostId, HostNames, LinkId, NodeId, Topology};
use crate::tools::predict::{Fabric, Predictor, Tier};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

/// The sites of all hosts.
pub struct Survey {
    sites: Vec<Site>,
}

pub struct Site {
    pub npus: Vec<NodeId>,
    /// Its own switches.
    pub switches: Vec<NodeId>,
    /// The switches that its working NICs are cabled to.
    pub leaves: Vec<NodeId>,
    /// Hosts of one class have the same links to the same switches, so that either can stand in for the other.
    pub class: usize,
    /// Whether it is one of several trays of a rack.
    pub is_tray: bool,
    /// Those that hold it, the widest first: all that it still reaches, and then such as its pod, its leaf and its rack.
    pub domains: Vec<Domain>,
    /// More is better: the NICs that reach most hosts, the speed of the slowest, and that of its worst-connected NPU.
    pub health: [f64; 3],
}

#[derive(Clone, Copy, Debug)]
pub struct Domain {
    /// Counts from 0 in each level.
    pub number: usize,
    /// The bytes per second out of it, on the host's worst rail. 0 for a rack and for the widest.
    pub uplink: f64,
}

impl std::ops::Index<HostId> for Survey {
    type Output = Site;

    fn index(&self, host: HostId) -> &Site {
        &self.sites[host.index()]
    }
}

/// A working NIC.
struct Cable {
    leaf: NodeId,
    plane: u32,
    speed: f64,
}

impl Survey {
    pub fn new(predictor: &Predictor<'_>, names: &HostNames<'_>) -> Self {
        let (fabric, hosts) = (&predictor.fabric, names.all());
        let cables = hosts.iter().map(|host| cables(fabric, host)).collect_vec();
        let reach = cables.iter().flat_map(|own| own.iter().map(|cable| cable.plane).unique()).counts();
        let widest = reach.values().copied().max().unwrap_or(0);
        let owners = hosts.iter().flat_map(|host| host.switches.iter().copied()).counts();
        let trays = hosts.iter().map(|host| node_of(fabric, host)).counts();
        let classes = numbered(hosts.iter().map(|host| wiring(fabric, host, &owners)));
        let levels = levels(predictor, hosts, &cables);
        let site = |(at, (host, cables)): (usize, (&Host, &Vec<Cable>))| Site {
            npus: host.npus.clone(),
            switches: host.switches.clone(),
            leaves: cables.iter().map(|cable| cable.leaf).sorted().dedup().collect(),
            class: classes[at],
            is_tray: trays[&node_of(fabric, host)] > 1,
            domains: levels.iter().map(|level| level[at]).collect(),
            health: [
                cables.iter().filter(|cable| 2 * reach[&cable.plane] > widest).count() as f64,
                least(cables.iter().map(|cable| cable.speed)),
                inner_speed(fabric, host),
            ],
        };
        Self { sites: hosts.iter().zip(&cables).enumerate().map(site).collect() }
    }

    /// How many leaf switches these hosts are cabled to.
    pub fn leaves(&self, hosts: &[HostId]) -> usize {
        hosts.iter().flat_map(|&host| &self[host].leaves).unique().count()
    }
}

/// 0 if there are none.
fn least(speeds: impl Iterator<Item = f64>) -> f64 {
    speeds.reduce(f64::min).unwrap_or(0.0)
}

/// A number for each key, which equal keys share.
fn numbered<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut numbers = FxHashMap::default();
    let number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.map(number).collect()
}

fn node_of(fabric: &Fabric<'_>, host: &Host) -> usize {
    fabric.places[host.npus[0].index()].0
}

fn cables(fabric: &Fabric<'_>, host: &Host) -> Vec<Cable> {
    let (node, design) = (&fabric.nodes[node_of(fabric, host)], fabric.design(node_of(fabric, host)));
    let own =
        design.nics.iter().zip(&node.nics).filter(|(port, _)| host.npus.contains(&node.parts[port.npus[0].index()]));
    own.filter_map(|(port, nic)| {
        let (nic, plane) = nic.zip(port.plane)?;
        let speed = fabric.speed(nic.out).min(fabric.speed(nic.back));
        Some(Cable { leaf: fabric.switches[nic.leaf.index()], plane, speed })
    })
    .collect()
}

fn links_at(topology: &Topology, part: NodeId) -> impl Iterator<Item = LinkId> {
    topology.outgoing(part).iter().chain(topology.incoming(part)).copied()
}

/// All that a prediction can depend on. The host's own parts go by their position, and the others by their id.
fn wiring(fabric: &Fabric<'_>, host: &Host, owners: &HashMap<NodeId, usize>) -> impl Hash + Eq + use<> {
    let own = host.npus.iter().chain(host.switches.iter().filter(|it| owners[it] == 1)).copied().collect_vec();
    let end = |part: NodeId| own.binary_search(&part).map_err(|_| part);
    let links = own.iter().flat_map(|&part| links_at(fabric.topology, part)).map(|id| {
        let link = fabric.topology.link(id);
        (end(link.from), end(link.to), link.latency, [fabric.speed(id), fabric.nominal(id)].map(f64::to_bits))
    });
    (own.iter().map(|&part| fabric.topology.reduces(part)).collect_vec(), links.sorted_unstable().collect_vec())
}

/// The library loads the links of a host by their nominal speeds, so the most slowed one holds back all.
fn inner_speed(fabric: &Fabric<'_>, host: &Host) -> f64 {
    let inner = |&part: &NodeId| links_at(fabric.topology, part).filter(|id| fabric.tiers[id.index()] != Tier::Nic);
    let nominal = least(host.npus.iter().map(|npu| inner(npu).map(|id| fabric.nominal(id)).sum()));
    let links = host.npus.iter().flat_map(inner).chain(host.switches.iter().flat_map(inner).filter(|&id| {
        let link = fabric.topology.link(id);
        !fabric.topology.is_npu(link.from.min(link.to))
    }));
    nominal * least(links.map(|id| fabric.speed(id) / fabric.nominal(id)))
}

/// By level and host. Each level divides the domains of the one before.
fn levels(predictor: &Predictor<'_>, hosts: &[Host], cables: &[Vec<Cable>]) -> Vec<Vec<Domain>> {
    let (fabric, intact) = (&predictor.fabric, predictor.healthy.as_ref().unwrap_or(&predictor.fabric));
    let racks = numbered(hosts.iter().map(|host| node_of(fabric, host)));
    let count = |numbers: &[usize]| numbers.iter().max().map_or(0, |last| last + 1);
    let first_leaves = hosts.iter().map(|host| self::cables(intact, host).iter().map(|it| it.leaf).min()).collect_vec();

    let mut splits = vec![(racks.clone(), vec![0.0; hosts.len()])];
    for planes in &intact.topology.hierarchy().planes {
        let (mut out, mut into) = (vec![0.0; planes.of.len()], vec![0.0; planes.of.len()]);
        for edge in &fabric.network.edges {
            let [from, to] = [edge.from, edge.to].map(|end| planes.of[fabric.switches[end.index()].index()] as usize);
            if from != to {
                out[from] += fabric.speed(edge.link);
                into[to] += fabric.speed(edge.link);
            }
        }
        let plane = |leaf: NodeId| planes.of[leaf.index()] as usize;
        let mut numbers = numbered(first_leaves.iter().map(|leaf| leaf.map(plane)));
        // A rack that straddles two wider domains stays whole, in that of its first tray.
        if count(&numbers) <= count(&racks) {
            let firsts: FxHashMap<_, _> = racks.iter().zip(&numbers).rev().collect();
            numbers = numbered(racks.iter().map(|rack| firsts[rack]));
        }
        let uplink = |own: &Vec<Cable>| least(own.iter().map(|it| f64::min(out[plane(it.leaf)], into[plane(it.leaf)])));
        splits.push((numbers, cables.iter().map(uplink).collect()));
    }
    // Of two that divide alike, the one that has uplinks stays.
    splits.sort_by_key(|(numbers, uplinks)| (count(numbers), Reverse(uplinks.iter().any(|&it| it > 0.0))));

    let mut levels = vec![(islands(&racks, cables), vec![0.0; hosts.len()])];
    let mut known = 1;
    for (numbers, uplinks) in splits {
        if count(&numbers) > known && (count(&numbers) < hosts.len() || uplinks.iter().any(|&it| it > 0.0)) {
            known = count(&numbers);
            levels.push((numbered(levels[levels.len() - 1].0.iter().zip(&numbers)), uplinks));
        }
    }
    let domains = |(numbers, uplinks): (Vec<usize>, Vec<f64>)| {
        numbers.into_iter().zip(uplinks).map(|(number, uplink)| Domain { number, uplink }).collect()
    };
    levels.into_iter().map(domains).collect()
}

/// By host: a number that those share which a rack or a plane of the network joins.
fn islands(racks: &[usize], cables: &[Vec<Cable>]) -> Vec<usize> {
    let (mut joined, mut firsts) = (UnionFind::new(racks.len()), FxHashMap::default());
    for (&rack, own) in racks.iter().zip(cables) {
        own.iter().for_each(|cable| _ = joined.union(rack, *firsts.entry(cable.plane).or_insert(rack)));
    }
    numbered(racks.iter().map(|&rack| joined.find(rack)))
}
