//! Unwinds a fabric's switches into a few fixed routes for each port, so that a tree can be grown on NPUs alone.
//!
//! Within each tier of a plane (a leaf, a pod, the whole network) the servers' ports form rings in random order:
//!
//! ```text
//!   tier 1   leaf 0: a → c → b → a      leaf 1: d → f → e → d
//!   tier 2   a → e → c → d → b → f → a
//! ```
//!
//! Rings load every port evenly, the lower tiers spare the uplinks, and random orders keep the trees shallow.

use super::rings::{part_neighbours, vary_pairs};
use super::uplinks::Uplinks;
use crate::model::cost::Pace;
use crate::model::topology::{LinkId, NodeId, Planes, Topology};
use crate::support::lists::Lists;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::VecDeque;

/// With at most so many ports for each server, a port serves several routes. By hand.
const SHARED_PORTS: usize = 2;

/// The ports left to the tiers above: those of so many servers or this share of all, but at most this share of what the
/// uplinks carry. Swept with the styles.
const UPWARD_SERVERS: f64 = 1.5;
const UPWARD_SHARE: f64 = 0.375;
const UPLINK_SHARE: f64 = 0.75;

/// The links from one member to another. Members are positions in [`Overlay::members`].
pub struct Route {
    /// The sender and the receiver.
    pub ends: [u32; 2],
    /// Inline, since a tree looks at every route.
    pub links: SmallVec<[LinkId; 4]>,
    pub pace: Pace,
}

impl Route {
    pub fn new(topology: &Topology, ends: [u32; 2], links: Vec<LinkId>) -> Self {
        Self { ends, pace: topology.pace(&links), links: links.into() }
    }
}

/// The routes among the NPUs that may hold one group's data.
pub struct Overlay {
    pub members: Vec<NodeId>,
    pub routes: Vec<Route>,
    /// By member: one that stands for its server.
    pub servers: Vec<u32>,
    /// The routes from one server to another.
    pub between_servers: Vec<u32>,
    /// The routes by sender, and by receiver.
    by_end: [Lists<u32>; 2],
}

impl Overlay {
    /// The routes whose sender (`end` 0) or receiver (1) is `member`.
    #[inline]
    pub fn routes_at(&self, end: usize, member: u32) -> &[u32] {
        self.by_end[end].get(member as usize)
    }

    /// By member: the fewest routes that lead there from `start`.
    pub fn hops_from(&self, start: u32) -> Vec<u32> {
        let (mut hops, mut queue) = (vec![u32::MAX; self.members.len()], VecDeque::from([(start, 0)]));
        while let Some((member, count)) = queue.pop_front() {
            if hops[member as usize] == u32::MAX {
                hops[member as usize] = count;
                queue.extend(self.routes_at(0, member).iter().map(|&id| (self.routes[id as usize].ends[1], count + 1)));
            }
        }
        hops
    }
}

/// A member's link into a plane and its link out of it. A fault may leave only one.
#[derive(Clone, Copy)]
struct Port {
    member: u32,
    switch: NodeId,
    links: [Option<LinkId>; 2],
}

/// Builds the overlays of all groups, which then share the uplinks evenly.
pub struct Unwinder<'a> {
    topology: &'a Topology,
    /// From the NPUs up.
    tiers: &'a [Planes],
    uplinks: Uplinks<'a>,
    /// A longer ring gets another across it, where its ports may serve several routes.
    longest_chain: usize,
    random: Xoshiro256PlusPlus,
}

impl<'a> Unwinder<'a> {
    pub fn new(topology: &'a Topology, longest_chain: usize, random: Xoshiro256PlusPlus) -> Self {
        Self {
            topology,
            tiers: &topology.hierarchy().planes,
            uplinks: Uplinks::new(topology, random.clone()),
            longest_chain,
            random,
        }
    }

    pub fn overlay(&mut self, members: Vec<NodeId>) -> Overlay {
        let (topology, positions) = (self.topology, FxHashMap::from_iter(members.iter().copied().zip(0u32..)));
        let (islands, mut firsts, mut routes) = (topology.hierarchy().islands(), FxHashMap::default(), Vec::new());
        let server = |(npu, member): (&NodeId, u32)| *firsts.entry(islands[npu.index()]).or_insert(member);
        let servers: Vec<_> = members.iter().zip(0..).map(server).collect();
        for (&npu, from) in members.iter().zip(0..) {
            for &link in topology.outgoing(npu) {
                routes.extend(
                    positions.get(&topology.link(link).to).map(|&to| Route::new(topology, [from, to], vec![link])),
                );
            }
        }
        for (_, ports) in self.planes(&members) {
            let is_inside = ports.iter().map(|port| servers[port.member as usize]).all_equal();
            self.unwind(&ports, |member| if is_inside { member } else { servers[member as usize] }, &mut routes);
        }
        let at = |end: usize| {
            Lists::grouped(members.len(), || {
                routes.iter().zip(0..).map(move |(route, id)| (route.ends[end] as usize, id))
            })
        };
        let leaves_server = |route: &Route| servers[route.ends[0] as usize] != servers[route.ends[1] as usize];
        let between_servers = routes.iter().positions(leaves_server).map(|id| id as u32).collect();
        Overlay { by_end: [at(0), at(1)], members, routes, servers, between_servers }
    }

    /// The members' ports on each plane, with the speed of the best. The fastest plane comes first.
    fn planes(&self, members: &[NodeId]) -> Vec<(f64, Vec<Port>)> {
        let (topology, mut ports) = (self.topology, Vec::<Port>::new());
        for (&npu, member) in members.iter().zip(0..) {
            let first = ports.len();
            for (end, links) in [topology.outgoing(npu), topology.incoming(npu)].into_iter().enumerate() {
                for &id in links {
                    let switch = topology.link(id).from.max(topology.link(id).to);
                    match ports[first..].iter_mut().find(|port| port.switch == switch && port.links[end].is_none()) {
                        _ if topology.is_npu(switch) => {}
                        Some(port) => port.links[end] = Some(id),
                        None => ports.push(Port { member, switch, links: [0, 1].map(|at| (at == end).then_some(id)) }),
                    }
                }
            }
        }
        let plane = |port: &Port| self.tiers[self.tiers.len() - 1].of[port.switch.index()];
        ports.sort_by_key(plane);
        let speed = |ports: &[Port]| {
            let links = ports.iter().flat_map(|port| port.links).flatten();
            links.map(|id| topology.link(id).bandwidth.bytes_per_second()).fold(0.0, f64::max)
        };
        let mut planes: Vec<_> =
            ports.chunk_by(|a, b| plane(a) == plane(b)).map(|it| (speed(it), it.to_vec())).collect();
        planes.sort_by(|a, b| b.0.total_cmp(&a.0));
        planes
    }

    /// Forms the rings of one plane, tier by tier.
    fn unwind(&mut self, ports: &[Port], server: impl Fn(u32) -> u32, routes: &mut Vec<Route>) {
        let servers = FxHashSet::from_iter(ports.iter().map(|port| server(port.member))).len();
        // Routes that share no port never contend, but only a server with several ports can afford that.
        let is_exclusive = ports.len() > SHARED_PORTS * servers;
        // Each port that is still to be placed, with its rings so far and the length of the last.
        let (mut open, mut known) = (Vec::from_iter(ports.iter().map(|&port| (port, 0, 1))), FxHashSet::default());
        let (top, longest_chain, mut pairs) = (self.tiers.len() - 1, self.longest_chain, Vec::new());
        // The members that the tiers so far have joined.
        let mut units = UnionFind::new(
            ports.iter().map(|port| port.member.max(server(port.member)) as usize + 1).max().unwrap_or(0),
        );
        for tier in (0..=top).chain([top]) {
            open.shuffle(&mut self.random);
            let component = |port: &Port| self.tiers[tier].of[port.switch.index()];
            let mut counts = FxHashMap::<_, u32>::default();
            let mut ring_of = |port: &Port| {
                let count = counts.entry((component(port), server(port.member))).or_default();
                (component(port), std::mem::replace(count, *count + 1))
            };
            let mut order: Vec<_> = open.drain(..).map(|entry| (ring_of(&entry.0), entry)).collect();
            order.sort_by_key(|&(ring, _)| ring);
            for part in order.chunk_by(|a, b| a.0.0 == b.0.0) {
                let reached = part.partition_point(|it| it.0.1 == 0);
                let upward = if is_exclusive && reached < servers {
                    self.upward_ports(tier, part[0].0.0, &part[0].1.0, part.len(), reached)
                } else {
                    0
                };
                open.extend(part[..upward].iter().map(|it| it.1));
                let mut rings: Vec<_> = part[upward..].chunk_by(|a, b| a.0 == b.0).map(<[_]>::to_vec).collect();
                let unit = |port: &Port| units.find(server(port.member));
                if is_exclusive && tier > 0 && !part[upward..].iter().map(|it| unit(&it.1.0)).all_equal() {
                    rings = vec![rings.concat()];
                    part_neighbours(&mut rings[0], |it| unit(&it.1.0), &mut self.random);
                } else if is_exclusive {
                    vary_pairs(&mut rings, |it| server(it.1.0.member), &mut self.random);
                }
                for ring in &rings {
                    let wants = |(_, (_, rings, length)): &&(_, (_, u32, usize))| {
                        2 * ring.len() > 3 * length || (*rings < 2 && ring.len() > longest_chain)
                    };
                    let forms = 2 * ring.iter().filter(wants).count() > ring.len();
                    let placed = |&(_, entry @ (port, rings, _)): &(_, _)| {
                        if forms { (port, rings + 1, ring.len()) } else { entry }
                    };
                    open.extend(ring.iter().map(placed).filter(|_| !(forms && is_exclusive)));
                    let ring: Vec<_> = ring.iter().filter(|_| forms).map(|it| it.1.0).collect();
                    for (from, to) in neighbours(&ring).filter(|(from, to)| known.insert((from.links[0], to.links[1])))
                    {
                        let route = from.links[0]
                            .zip(to.links[1])
                            .and_then(|(first, last)| self.uplinks.take(first, last, &[]));
                        pairs.extend(route.map(|route| ([from.member, to.member], route)));
                    }
                }
            }
            let mut firsts = FxHashMap::default();
            for port in ports {
                let first = *firsts.entry(component(port)).or_insert(server(port.member));
                units.union(first, server(port.member));
            }
        }
        let (ends, mut chosen): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        // Ports that serve several routes have a choice already.
        if is_exclusive {
            self.uplinks.level(&mut chosen);
        }
        for (ends, links) in ends.into_iter().zip(chosen) {
            routes.extend(self.uplinks.widen(links).into_iter().map(|links| Route::new(self.topology, ends, links)));
        }
    }

    /// How many of a component's `ports`, on so many `servers`, are left to the tiers above: enough to feed one server
    /// with some to spare, but no more than its uplinks carry with ease.
    fn upward_ports(&self, tier: usize, component: u32, sample: &Port, ports: usize, servers: usize) -> usize {
        let speeds = sample.links.iter().flatten().map(|&id| self.topology.link(id).bandwidth.bytes_per_second());
        let uplinks = self.tiers[tier].uplinks[component as usize] / speeds.fold(1.0, f64::max);
        let (needed, all) = (ports as f64 / servers as f64, ports as f64);
        let ample = (needed * UPWARD_SERVERS).max(all * UPWARD_SHARE).min(uplinks * UPLINK_SHARE);
        (ample.round().max(needed.min(uplinks).ceil()) as usize).min(ports)
    }
}

/// Each sender with the next receiver round the ring, and each receiver with the sender before it.
fn neighbours(ring: &[Port]) -> impl Iterator<Item = (Port, Port)> {
    let count = ring.len();
    (0..count).flat_map(move |at| {
        let next = (1..count).map(|step| ring[(at + step) % count]).find(|port| port.links[1].is_some());
        let before = (1..count).map(|step| ring[(at + count - step) % count]).find(|port| port.links[0].is_some());
        [next.map(|next| (ring[at], next)), before.map(|before| (before, ring[at]))].into_iter().flatten()
    })
}
