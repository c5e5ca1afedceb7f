//! Grows one chunk's tree under the link prices.
//!
//! It is Prim's algorithm with a charge for depth. Each step joins the cheapest missing NPU, either by
//! a known route or by a shortest path through transit nodes: switches, and relays not yet in the tree.
//! The steps of a path are routes: single links, or known routes through switches.

use super::prices::Prices;
use super::routes::{RouteId, Routes};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::synth::routes::{Frontier, Length};
use crate::synth::scheduler::Side;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Default)]
pub struct Tree {
    /// Each joins a new NPU to the root or to the end of an earlier one.
    pub routes: Vec<RouteId>,
    /// The sum of the terminals' delays from the root.
    pub depth: f64,
}

/// What to connect.
pub struct Request<'a> {
    pub root: NodeId,
    pub terminals: &'a [NodeId],
    /// The NPUs that may relay, or `None` for all.
    pub relays: Option<&'a [NodeId]>,
    /// The price of a picosecond of one terminal's depth.
    pub charge: f64,
    /// A terminal, and by how much it seems cheaper than it is, so that it joins early.
    pub favourite: Option<(NodeId, f64)>,
}

/// The state that all trees share.
pub struct Network<'a> {
    pub prices: Prices<'a>,
    pub routes: Routes,
}

impl Network<'_> {
    pub fn add(&mut self, routes: &[RouteId]) -> f64 {
        routes.iter().map(|&route| self.routes.add(route, &mut self.prices)).sum()
    }

    pub fn remove(&mut self, routes: &[RouteId]) -> f64 {
        routes.iter().rev().map(|&route| self.routes.remove(route, &mut self.prices)).sum()
    }
}

/// A step, with its cost in bits that sort as it does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    cost: u64,
    id: u32,
}

impl Offer {
    const NONE: Self = Self { cost: f64::INFINITY.to_bits(), id: u32::MAX };

    #[inline]
    fn new(cost: f64, id: u32) -> Self {
        Self { cost: cost.bits(), id }
    }

    #[inline]
    fn cost(self) -> f64 {
        f64::from_bits(self.cost)
    }
}

/// Gives the cheapest offer first.
type Offers = BinaryHeap<Reverse<Offer>>;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Barred,
    Transit,
    Missing,
    Member,
}

/// A link as the tree grows along it.
#[derive(Clone, Copy)]
struct Edge {
    link: LinkId,
    to: NodeId,
    /// Whether either end is a switch.
    switched: bool,
}

impl Edge {
    #[inline]
    fn cost(self, charge: f64, network: &Network<'_>) -> f64 {
        let price = if self.switched {
            network.routes.new_price(self.link, &network.prices)
        } else {
            network.prices.price(self.link)
        };
        price + charge * network.prices.delay(self.link)
    }
}

#[derive(Clone, Default)]
struct Transit {
    /// Steps from members.
    entries: Offers,
    /// Links to missing NPUs, dearest first; listed when first needed.
    exits: Vec<Offer>,
    listed: bool,
}

pub struct Grower<'a> {
    /// Transposed for inward trees.
    topology: &'a Topology,
    side: Side,
    /// Each node's steps to switches, and to NPUs.
    steps: Vec<[Vec<Edge>; 2]>,
    roles: Vec<Role>,
    depths: Vec<f64>,
    /// The price of a missing NPU's cheapest way in. Taking it off all its ways puts first the links
    /// that are best for their NPU, which Prim's order alone misses on directed graphs.
    floors: Vec<f64>,
    /// Single steps from members to missing NPUs, and the best link to each.
    direct: Offers,
    best_link: Vec<Offer>,
    transits: Vec<Transit>,
    entered: Vec<NodeId>,
    frontier: Frontier<f64, RouteId>,
    branch: Vec<RouteId>,
    links: Vec<LinkId>,
}

impl<'a> Grower<'a> {
    pub fn new(topology: &'a Topology, side: Side) -> Self {
        let nodes = topology.nodes();
        let steps = |from| {
            let step = |&link: &LinkId| {
                let to = topology.link(link).to;
                Edge { link, to, switched: !(topology.is_npu(from) && topology.is_npu(to)) }
            };
            topology.outgoing(from).iter().map(step).partition(|step| !topology.is_npu(step.to))
        };
        Self {
            topology,
            side,
            steps: (0..nodes as u32).map(|node| <[Vec<_>; 2]>::from(steps(NodeId(node)))).collect(),
            roles: vec![Role::Transit; nodes],
            depths: vec![0.0; nodes],
            floors: vec![0.0; nodes],
            direct: Offers::new(),
            best_link: vec![Offer::NONE; nodes],
            transits: vec![Transit::default(); nodes],
            entered: Vec::new(),
            frontier: Frontier::new(nodes),
            branch: Vec::new(),
            links: Vec::new(),
        }
    }

    /// Grows `tree`, loading its routes, and returns the price paid. If a terminal cannot be reached,
    /// nothing stays loaded.
    pub fn grow(&mut self, request: &Request<'_>, network: &mut Network<'_>, tree: &mut Tree) -> Option<f64> {
        tree.routes.clear();
        tree.depth = 0.0;
        let npus = &mut self.roles[..self.topology.npus() as usize];
        npus.fill(if request.relays.is_some() { Role::Barred } else { Role::Transit });
        request.relays.into_iter().flatten().for_each(|npu| npus[npu.index()] = Role::Transit);
        self.depths[request.root.index()] = 0.0;
        let paid = match *request.terminals {
            [only] => self.path(request, only, network, tree),
            _ => self.span(request, network, tree),
        };
        if paid.is_none() {
            network.remove(&tree.routes);
            tree.routes.clear();
        }
        paid
    }

    fn path(&mut self, request: &Request<'_>, to: NodeId, network: &mut Network<'_>, tree: &mut Tree) -> Option<f64> {
        self.roles[request.root.index()] = Role::Member;
        self.frontier.clear();
        self.frontier.reach(request.root, 0.0, None);
        while let Some((node, cost)) = self.frontier.settle() {
            if node == to {
                return Some(self.attach(self.frontier.last_step(to)?, network, tree));
            }
            self.relax(node, cost, self.frontier.length(to), true, request.charge, network);
        }
        None
    }

    /// Labels the transit nodes one step on from `node` that cost less than `limit`.
    #[inline]
    fn relax(&mut self, node: NodeId, cost: f64, limit: f64, relays: bool, charge: f64, network: &Network<'_>) {
        let mut reach = |to: NodeId, step: f64, id| {
            if cost + step < limit && self.roles[to.index()] == Role::Transit {
                self.frontier.reach(to, cost + step, Some(RouteId(id)));
            }
        };
        for steps in &self.steps[node.index()][..1 + usize::from(relays)] {
            steps.iter().for_each(|step| reach(step.to, step.cost(charge, network), step.link.0));
        }
        if self.topology.is_npu(node) {
            for &route in network.routes.offered(node, self.side) {
                reach(network.routes.ends(route, self.side).1, route_cost(route, charge, network), route.0);
            }
        }
    }

    fn span(&mut self, request: &Request<'_>, network: &mut Network<'_>, tree: &mut Tree) -> Option<f64> {
        self.direct.clear();
        self.best_link.fill(Offer::NONE);
        for transit in &mut self.transits {
            transit.entries.clear();
            transit.listed = false;
        }
        self.entered.clear();
        request.terminals.iter().for_each(|npu| self.roles[npu.index()] = Role::Missing);
        let missing = request.terminals.len() - usize::from(self.roles[request.root.index()] == Role::Missing);
        self.set_floors(request.terminals, &network.prices);
        if let Some((npu, lead)) = request.favourite {
            self.floors[npu.index()] += lead;
        }
        self.join(request.root, request.charge, network);
        let relays = self.roles[..self.topology.npus() as usize].contains(&Role::Transit);
        let mut paid = 0.0;
        for _ in 0..missing {
            let (last, first) = (self.cheapest_branch(request.charge, relays, network)?, tree.routes.len());
            paid += self.attach(last, network, tree);
            for &route in &tree.routes[first..] {
                self.join(network.routes.ends(route, self.side).1, request.charge, network);
            }
        }
        Some(paid)
    }

    /// Follows the labels from the step `last` back to a member, and adds that branch to the tree.
    fn attach(&mut self, last: RouteId, network: &mut Network<'_>, tree: &mut Tree) -> f64 {
        let (mut step, mut at) = (last, network.routes.ends(last, self.side).0);
        self.branch.clear();
        self.branch.push(step);
        while self.roles[at.index()] != Role::Member {
            step = self.frontier.last_step(at).expect("a branch starts at a member");
            at = network.routes.ends(step, self.side).0;
            self.branch.push(step);
        }
        let (first, mut depth) = (tree.routes.len(), self.depths[at.index()]);
        while let Some(step) = self.branch.pop() {
            let (from, to) = network.routes.ends(step, self.side);
            depth += network.routes.delay(step, &network.prices);
            self.depths[to.index()] = depth;
            if self.topology.is_npu(from) && self.topology.is_npu(to) {
                tree.routes.push(step);
                continue;
            }
            self.links.push(LinkId(step.0));
            if self.topology.is_npu(to) {
                if self.side == Side::Inward {
                    self.links.reverse();
                }
                tree.routes.push(network.routes.intern(&self.links));
                self.links.clear();
            }
        }
        tree.depth += depth;
        network.add(&tree.routes[first..])
    }

    fn set_floors(&mut self, terminals: &[NodeId], prices: &Prices<'_>) {
        let topology = self.topology;
        let cheapest = |node, upstream: &dyn Fn(NodeId) -> f64| {
            let ways = topology.incoming(node).iter().map(|&id| prices.price(id) + upstream(topology.link(id).from));
            ways.fold(f64::MAX, f64::min)
        };
        for switch in (topology.npus()..topology.nodes() as u32).map(NodeId) {
            self.floors[switch.index()] = cheapest(switch, &|_| 0.0);
        }
        for &npu in terminals {
            self.floors[npu.index()] =
                cheapest(npu, &|from| if topology.is_npu(from) { 0.0 } else { self.floors[from.index()] });
        }
    }

    fn join(&mut self, npu: NodeId, charge: f64, network: &Network<'_>) {
        self.roles[npu.index()] = Role::Member;
        let base = charge * self.depths[npu.index()];
        let links = self.steps[npu.index()].iter().flatten().map(|step| (step.to, step.link.0, Some(*step)));
        let known = network
            .routes
            .offered(npu, self.side)
            .iter()
            .map(|&route| (network.routes.ends(route, self.side).1, route.0, None));
        for (to, id, link) in links.chain(known) {
            let cost = || {
                base + link.map_or_else(|| route_cost(RouteId(id), charge, network), |step| step.cost(charge, network))
            };
            match self.roles[to.index()] {
                Role::Barred | Role::Member => {}
                Role::Missing => {
                    let offer = Offer::new(cost() - self.floors[to.index()], id);
                    if offer < self.best_link[to.index()] {
                        // A route's price can still rise, so only a link rules out dearer offers.
                        self.best_link[to.index()] = if link.is_some() { offer } else { self.best_link[to.index()] };
                        self.direct.push(Reverse(offer));
                    }
                }
                Role::Transit => {
                    let entries = &mut self.transits[to.index()].entries;
                    if entries.is_empty() {
                        self.entered.push(to);
                    }
                    entries.push(Reverse(Offer::new(cost(), id)));
                }
            }
        }
    }

    /// Today's cost of a step from a member. A switch cannot copy, so a link into one gets dearer with each branch.
    #[inline]
    fn current_cost(&self, step: RouteId, charge: f64, network: &Network<'_>) -> f64 {
        let (from, to) = network.routes.ends(step, self.side);
        charge * self.depths[from.index()]
            + match self.topology.is_npu(to) {
                true => route_cost(step, charge, network),
                false => Edge { link: LinkId(step.0), to, switched: true }.cost(charge, network),
            }
    }

    /// The cheapest single step to a missing NPU.
    fn cheapest_direct(&mut self, charge: f64, network: &Network<'_>) -> Offer {
        while let Some(&Reverse(top)) = self.direct.peek() {
            let to = network.routes.ends(RouteId(top.id), self.side).1;
            if self.roles[to.index()] == Role::Missing {
                if (top.id as usize) < self.topology.links().len() {
                    return top;
                }
                let now =
                    Offer::new(self.current_cost(RouteId(top.id), charge, network) - self.floors[to.index()], top.id);
                if now <= top {
                    return top;
                }
                self.direct.pop();
                self.direct.push(Reverse(now));
            } else {
                self.direct.pop();
            }
        }
        Offer::NONE
    }

    fn cheapest_entry(&mut self, node: NodeId, charge: f64, network: &Network<'_>) -> Option<Offer> {
        loop {
            let top = self.transits[node.index()].entries.peek()?.0;
            let now = Offer::new(self.current_cost(RouteId(top.id), charge, network), top.id);
            if now <= top {
                return Some(top);
            }
            *self.transits[node.index()].entries.peek_mut()? = Reverse(now);
        }
    }

    /// The last step of the cheapest way from a member to a missing NPU.
    fn cheapest_branch(&mut self, charge: f64, relays: bool, network: &Network<'_>) -> Option<RouteId> {
        let mut best = self.cheapest_direct(charge, network);
        self.frontier.clear();
        for position in 0..self.entered.len() {
            let node = self.entered[position];
            let transit = &self.transits[node.index()];
            let spent = !relays && transit.listed && transit.exits.is_empty() && self.steps[node.index()][0].is_empty();
            if !spent
                && self.roles[node.index()] == Role::Transit
                && let Some(entry) = self.cheapest_entry(node, charge, network)
            {
                self.frontier.reach(node, entry.cost(), Some(RouteId(entry.id)));
            }
        }
        while let Some((node, cost)) = self.frontier.settle() {
            if let Some((exit_cost, link)) = self.cheapest_exit(node, charge, network) {
                best = best.min(Offer::new(cost + exit_cost, link));
            }
            self.relax(node, cost, f64::INFINITY, relays, charge, network);
        }
        (best != Offer::NONE).then_some(RouteId(best.id))
    }

    /// The cost less the floor, which may be negative, of a transit node's best link to a missing NPU.
    fn cheapest_exit(&mut self, node: NodeId, charge: f64, network: &Network<'_>) -> Option<(f64, u32)> {
        let (topology, transit) = (self.topology, &mut self.transits[node.index()]);
        let missing = |npu: NodeId| self.roles[npu.index()] == Role::Missing;
        let upstream = if topology.is_npu(node) { 0.0 } else { self.floors[node.index()] };
        if !std::mem::replace(&mut transit.listed, true) {
            let offer = |step: &Edge| {
                Offer::new(upstream + step.cost(charge, network) - self.floors[step.to.index()], step.link.0)
            };
            transit.exits.clear();
            transit.exits.extend(self.steps[node.index()][1].iter().filter(|step| missing(step.to)).map(offer));
            transit.exits.sort_unstable_by_key(|&offer| Reverse(offer));
        }
        while transit.exits.pop_if(|exit| !missing(topology.link(LinkId(exit.id)).to)).is_some() {}
        transit.exits.last().map(|exit| (exit.cost() - upstream, exit.id))
    }
}

#[inline]
fn route_cost(route: RouteId, charge: f64, network: &Network<'_>) -> f64 {
    network.routes.price(route, &network.prices) + charge * network.routes.delay(route, &network.prices)
}
