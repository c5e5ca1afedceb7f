//! Grows one chunk's tree under the link prices.
//!
//! It is Prim's algorithm with a charge for depth. Each step joins the cheapest missing NPU, either by
//! a known route or by a shortest path through transit nodes: switches, and relays not yet in the tree.
//! The steps of a path are routes: single links, or known routes through switches.

use super::frontier::{Frontier, Offer, Offers};
use super::prices::Prices;
use super::routes::{RouteId, Routes, Side};
use crate::topology::{LinkId, NodeId, Topology};
use std::cmp::Reverse;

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
}

/// The state that all trees share.
pub struct Market<'a> {
    pub prices: Prices<'a>,
    pub routes: Routes,
}

impl Market<'_> {
    pub fn add(&mut self, routes: &[RouteId]) -> f64 {
        routes.iter().map(|&route| self.routes.add(route, &mut self.prices)).sum()
    }

    pub fn remove(&mut self, routes: &[RouteId]) -> f64 {
        routes.iter().rev().map(|&route| self.routes.remove(route, &mut self.prices)).sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Barred,
    Transit,
    Missing,
    Member,
}

/// A link as the tree grows along it.
#[derive(Clone, Copy)]
struct Step {
    link: LinkId,
    to: NodeId,
    /// Whether either end is a switch.
    switched: bool,
}

impl Step {
    #[inline]
    fn cost(self, charge: f64, market: &Market<'_>) -> f64 {
        let price = if self.switched {
            market.routes.new_price(self.link, &market.prices)
        } else {
            market.prices.price(self.link)
        };
        price + charge * market.prices.delay(self.link)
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
    steps: Vec<[Vec<Step>; 2]>,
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
    frontier: Frontier,
    branch: Vec<RouteId>,
    links: Vec<LinkId>,
}

impl<'a> Grower<'a> {
    pub fn new(topology: &'a Topology, side: Side) -> Self {
        let nodes = topology.nodes();
        let steps = |from| {
            let step = |&link: &LinkId| {
                let to = topology.link(link).to;
                Step { link, to, switched: !(topology.is_npu(from) && topology.is_npu(to)) }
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
    pub fn grow(&mut self, request: &Request<'_>, market: &mut Market<'_>, tree: &mut Tree) -> Option<f64> {
        tree.routes.clear();
        tree.depth = 0.0;
        let npus = &mut self.roles[..self.topology.npus() as usize];
        npus.fill(if request.relays.is_some() { Role::Barred } else { Role::Transit });
        request.relays.into_iter().flatten().for_each(|npu| npus[npu.index()] = Role::Transit);
        self.depths[request.root.index()] = 0.0;
        let paid = match *request.terminals {
            [only] => self.path(request, only, market, tree),
            _ => self.span(request, market, tree),
        };
        if paid.is_none() {
            market.remove(&tree.routes);
            tree.routes.clear();
        }
        paid
    }

    fn path(&mut self, request: &Request<'_>, to: NodeId, market: &mut Market<'_>, tree: &mut Tree) -> Option<f64> {
        self.roles[request.root.index()] = Role::Member;
        self.frontier.clear();
        self.frontier.reach(request.root, Offer::new(0.0, 0));
        while let Some((node, cost)) = self.frontier.settle() {
            if node == to {
                return Some(self.attach(RouteId(self.frontier.label(to).id), market, tree));
            }
            self.relax(node, cost, self.frontier.label(to).cost(), true, request.charge, market);
        }
        None
    }

    /// Labels the transit nodes one step on from `node` that cost less than `limit`.
    #[inline]
    fn relax(&mut self, node: NodeId, cost: f64, limit: f64, relays: bool, charge: f64, market: &Market<'_>) {
        let mut reach = |to: NodeId, step: f64, id| {
            if cost + step < limit && self.roles[to.index()] == Role::Transit {
                self.frontier.reach(to, Offer::new(cost + step, id));
            }
        };
        for steps in &self.steps[node.index()][..1 + usize::from(relays)] {
            steps.iter().for_each(|step| reach(step.to, step.cost(charge, market), step.link.0));
        }
        if self.topology.is_npu(node) {
            for &route in market.routes.offered(node, self.side) {
                reach(market.routes.ends(route, self.side).1, route_cost(route, charge, market), route.0);
            }
        }
    }

    fn span(&mut self, request: &Request<'_>, market: &mut Market<'_>, tree: &mut Tree) -> Option<f64> {
        self.direct.clear();
        self.best_link.fill(Offer::NONE);
        for transit in &mut self.transits {
            transit.entries.clear();
            transit.listed = false;
        }
        self.entered.clear();
        request.terminals.iter().for_each(|npu| self.roles[npu.index()] = Role::Missing);
        let missing = request.terminals.len() - usize::from(self.roles[request.root.index()] == Role::Missing);
        self.set_floors(request.terminals, &market.prices);
        self.join(request.root, request.charge, market);
        let relays = self.roles[..self.topology.npus() as usize].contains(&Role::Transit);
        let mut paid = 0.0;
        for _ in 0..missing {
            let (last, first) = (self.cheapest_branch(request.charge, relays, market)?, tree.routes.len());
            paid += self.attach(last, market, tree);
            for &route in &tree.routes[first..] {
                self.join(market.routes.ends(route, self.side).1, request.charge, market);
            }
        }
        Some(paid)
    }

    /// Follows the labels from the step `last` back to a member, and adds that branch to the tree.
    fn attach(&mut self, last: RouteId, market: &mut Market<'_>, tree: &mut Tree) -> f64 {
        let (mut step, mut at) = (last, market.routes.ends(last, self.side).0);
        self.branch.clear();
        self.branch.push(step);
        while self.roles[at.index()] != Role::Member {
            step = RouteId(self.frontier.label(at).id);
            at = market.routes.ends(step, self.side).0;
            self.branch.push(step);
        }
        let (first, mut depth) = (tree.routes.len(), self.depths[at.index()]);
        while let Some(step) = self.branch.pop() {
            let (from, to) = market.routes.ends(step, self.side);
            depth += market.routes.delay(step, &market.prices);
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
                tree.routes.push(market.routes.intern(&self.links));
                self.links.clear();
            }
        }
        tree.depth += depth;
        market.add(&tree.routes[first..])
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

    fn join(&mut self, npu: NodeId, charge: f64, market: &Market<'_>) {
        self.roles[npu.index()] = Role::Member;
        let base = charge * self.depths[npu.index()];
        let links = self.steps[npu.index()].iter().flatten().map(|step| (step.to, step.link.0, Some(*step)));
        let known = market
            .routes
            .offered(npu, self.side)
            .iter()
            .map(|&route| (market.routes.ends(route, self.side).1, route.0, None));
        for (to, id, link) in links.chain(known) {
            let cost = || {
                base + link.map_or_else(|| route_cost(RouteId(id), charge, market), |step| step.cost(charge, market))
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
    fn current_cost(&self, step: RouteId, charge: f64, market: &Market<'_>) -> f64 {
        let (from, to) = market.routes.ends(step, self.side);
        charge * self.depths[from.index()]
            + match self.topology.is_npu(to) {
                true => route_cost(step, charge, market),
                false => Step { link: LinkId(step.0), to, switched: true }.cost(charge, market),
            }
    }

    /// The cheapest single step to a missing NPU.
    fn cheapest_direct(&mut self, charge: f64, market: &Market<'_>) -> Offer {
        while let Some(&Reverse(top)) = self.direct.peek() {
            let to = market.routes.ends(RouteId(top.id), self.side).1;
            if self.roles[to.index()] == Role::Missing {
                if (top.id as usize) < self.topology.links().len() {
                    return top;
                }
                let now =
                    Offer::new(self.current_cost(RouteId(top.id), charge, market) - self.floors[to.index()], top.id);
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

    fn cheapest_entry(&mut self, node: NodeId, charge: f64, market: &Market<'_>) -> Option<Offer> {
        loop {
            let top = self.transits[node.index()].entries.peek()?.0;
            let now = Offer::new(self.current_cost(RouteId(top.id), charge, market), top.id);
            if now <= top {
                return Some(top);
            }
            *self.transits[node.index()].entries.peek_mut()? = Reverse(now);
        }
    }

    /// The last step of the cheapest way from a member to a missing NPU.
    fn cheapest_branch(&mut self, charge: f64, relays: bool, market: &Market<'_>) -> Option<RouteId> {
        let mut best = self.cheapest_direct(charge, market);
        self.frontier.clear();
        for position in 0..self.entered.len() {
            let node = self.entered[position];
            let transit = &self.transits[node.index()];
            let spent = !relays && transit.listed && transit.exits.is_empty() && self.steps[node.index()][0].is_empty();
            if !spent
                && self.roles[node.index()] == Role::Transit
                && let Some(entry) = self.cheapest_entry(node, charge, market)
            {
                self.frontier.reach(node, entry);
            }
        }
        while let Some((node, cost)) = self.frontier.settle() {
            if let Some((exit_cost, link)) = self.cheapest_exit(node, charge, market) {
                best = best.min(Offer::new(cost + exit_cost, link));
            }
            self.relax(node, cost, f64::INFINITY, relays, charge, market);
        }
        (best != Offer::NONE).then_some(RouteId(best.id))
    }

    /// The cost less the floor, which may be negative, of a transit node's best link to a missing NPU.
    fn cheapest_exit(&mut self, node: NodeId, charge: f64, market: &Market<'_>) -> Option<(f64, u32)> {
        let (topology, transit) = (self.topology, &mut self.transits[node.index()]);
        let missing = |npu: NodeId| self.roles[npu.index()] == Role::Missing;
        let upstream = if topology.is_npu(node) { 0.0 } else { self.floors[node.index()] };
        if !std::mem::replace(&mut transit.listed, true) {
            let offer = |step: &Step| {
                Offer::new(upstream + step.cost(charge, market) - self.floors[step.to.index()], step.link.0)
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
fn route_cost(route: RouteId, charge: f64, market: &Market<'_>) -> f64 {
    market.routes.price(route, &market.prices) + charge * market.routes.delay(route, &market.prices)
}
