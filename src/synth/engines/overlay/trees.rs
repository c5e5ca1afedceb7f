//! Grows one tree after the other, each on the routes that the earlier ones have loaded least.
//!
//! It is Prim's algorithm. A route costs the load that its busiest link would then have, plus a charge for the time
//! from the root. Both are times, so there are no prices to scale. An NPU whose links are behind, such as a mesh's corner
//! or a server that has lost a NIC, joins last and so becomes a leaf.

use super::Recipe;
use super::graph::{Overlay, Route};
use super::style::Style;
use crate::model::collective::Kind;
use crate::model::topology::{LinkId, Topology};
use crate::support::prefetch::prefetch;
use crate::support::units::Bytes;
use crate::synth::scheduler::Side;
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Routes contend for a link between switches, so it counts as this much slower. Swept with the styles.
const CONTENTION: f64 = 1.04;

/// Small chunks are taken to merge into messages of so many latencies. By hand.
const MERGED_LATENCIES: f64 = 20.0;

/// A link's load so far, and what a chunk adds to it, in picoseconds.
#[derive(Clone, Copy)]
struct Load {
    total: f64,
    /// How much more of it is copies than sums.
    skew: f64,
    per_byte: f64,
    per_chunk: f64,
}

#[derive(Clone, Copy)]
struct Member {
    /// Its time from the root, once it has joined.
    depth: Option<f64>,
    /// The least cost that it has been offered.
    cost: f32,
    is_needed: bool,
}

pub struct Grower {
    loads: Vec<Load>,
    depth_weight: f64,
    skew_weight: f64,
    has_both_phases: bool,
    /// If a tree enters each server only once: what that costs more, so that it spans a server before it goes on.
    entry: Option<f32>,
    /// By server, for the tree in hand.
    is_entered: Vec<bool>,
    /// For the tree in hand: 1 if it copies and -1 if it sums.
    sign: f64,
    members: Vec<Member>,
    /// By route, for the tree in hand: what is taken off its cost.
    discounts: Vec<f32>,
    /// By server: the sum of the costs of the routes that could join it, and their number.
    entries: Vec<(f64, u32)>,
    /// A cost's bits above a member.
    offers: BinaryHeap<Reverse<u64>>,
}

impl Grower {
    pub fn new(topology: &Topology, kind: Kind, overlays: &[Overlay], recipe: &Recipe) -> Self {
        let load = |id| {
            let link = topology.link(LinkId(id));
            let is_contended = !topology.is_npu(link.from) && !topology.is_npu(link.to);
            let per_byte = link.per_byte() * if is_contended { CONTENTION } else { 1.0 };
            let per_chunk = topology.overhead(LinkId(id)).0 as f64;
            // A slow link loses more time while the pipeline fills and drains.
            let total = recipe.style.handicap * per_byte * recipe.message_bytes;
            Load { total, skew: 0.0, per_byte, per_chunk }
        };
        let mut loads: Vec<_> = (0..topology.links().len() as u32).map(load).collect();
        // A route over several switches delivers its first message later, and waits for others on the way.
        let far_routes = overlays
            .iter()
            .flat_map(|overlay| &overlay.routes)
            .map(|route| &route.links)
            .filter(|links| links.len() > 2);
        for last in far_routes.map(|links| links[links.len() - 1]).unique() {
            loads[last.index()].total += recipe.style.far_handicap * recipe.message;
        }
        let Style { depth_weight, skew_weight, .. } = recipe.style;
        Self {
            loads,
            depth_weight,
            skew_weight,
            has_both_phases: kind.phases() == 2,
            entry: recipe.style.enters_once.then_some(2.0 * recipe.span as f32),
            is_entered: Vec::new(),
            sign: 1.0,
            members: Vec::new(),
            discounts: Vec::new(),
            entries: Vec::new(),
            offers: BinaryHeap::new(),
        }
    }

    /// Joins the first `ranks` members to `root`, and loads the routes. Each route of `tree` starts at the root or at
    /// the end of an earlier one. Returns false if a rank cannot be reached.
    pub fn grow(
        &mut self,
        overlay: &Overlay,
        ranks: u32,
        root: u32,
        side: Side,
        bytes: Bytes,
        tree: &mut Vec<u32>,
    ) -> bool {
        let (near, far, bytes) = (side as usize, 1 - side as usize, bytes.0 as f64);
        self.sign = if side == Side::Outward { 1.0 } else { -1.0 };
        self.members.clear();
        self.members.resize(overlay.members.len(), Member { depth: None, cost: f32::INFINITY, is_needed: false });
        self.offers.clear();
        self.discounts.clear();
        self.discounts.resize(overlay.routes.len(), 0.0);
        if self.has_both_phases {
            self.discount(overlay, far, bytes);
        }
        if let Some(entry) = self.entry {
            overlay.between_servers.iter().for_each(|&id| self.discounts[id as usize] -= entry);
        }
        self.is_entered.clear();
        self.is_entered.resize(overlay.members.len(), false);
        tree.clear();
        let (mut newest, mut depth, mut missing) = (root, 0.0, ranks);
        loop {
            self.members[newest as usize].depth = Some(depth);
            // The best offer so far is likely to be next.
            if let Some(&Reverse(next)) = self.offers.peek() {
                let ids = [near, far].into_iter().flat_map(|end| overlay.routes_at(end, next as u32));
                ids.for_each(|&id| prefetch(&overlay.routes, id as usize));
            }
            self.is_entered[overlay.servers[newest as usize] as usize] = true;
            missing -= u32::from(newest < ranks);
            if missing == 0 {
                break;
            }
            for &id in overlay.routes_at(near, newest) {
                let route = &overlay.routes[id as usize];
                if self.members[route.ends[far] as usize].depth.is_none() && self.is_open(overlay, route, far) {
                    self.offer(route.ends[far], self.cost(route, depth, bytes).0 - self.discounts[id as usize]);
                }
            }
            let Some((id, joined)) = self.cheapest(overlay, side, bytes) else { return false };
            (newest, depth) = (overlay.routes[id as usize].ends[far], joined);
            self.shift(&overlay.routes[id as usize].links, bytes, 1.0);
            tree.push(id);
        }
        if overlay.members.len() > ranks as usize {
            self.prune(overlay, ranks, side, bytes, tree);
        }
        true
    }

    /// A server is entered once however busy its ports are, so that should not decide when it joins. If it did, one that
    /// sends more than its share would always join sums last, and its idle receiving links would never get work.
    fn discount(&mut self, overlay: &Overlay, far: usize, bytes: f64) {
        let routes = || overlay.between_servers.iter().map(|&id| (id as usize, &overlay.routes[id as usize]));
        let server = |route: &Route| overlay.servers[route.ends[far] as usize] as usize;
        self.entries.clear();
        self.entries.resize(overlay.members.len(), (0.0, 0));
        let mut mean = 0.0;
        for (_, route) in routes() {
            let cost = f64::from(self.cost(route, 0.0, bytes).0);
            let (sum, count) = &mut self.entries[server(route)];
            (*sum, *count, mean) = (*sum + cost, *count + 1, mean + cost / overlay.between_servers.len() as f64);
        }
        for (id, route) in routes() {
            let (sum, count) = self.entries[server(route)];
            self.discounts[id] = (sum / f64::from(count) - mean) as f32;
        }
    }

    #[inline]
    fn is_open(&self, overlay: &Overlay, route: &Route, far: usize) -> bool {
        self.entry.is_none() || {
            let servers = route.ends.map(|member| overlay.servers[member as usize]);
            servers[0] == servers[1] || !self.is_entered[servers[far] as usize]
        }
    }

    /// The cost of a route from a member at `depth`, and the depth of its other end.
    #[inline]
    fn cost(&self, route: &Route, depth: f64, bytes: f64) -> (f32, f64) {
        let mut load = 0.0;
        for link in route.links.iter().map(|link| &self.loads[link.index()]) {
            let total = link.total + bytes * link.per_byte + self.sign * self.skew_weight * link.skew;
            load = if total > load { total } else { load };
        }
        let depth = depth + route.pace.flight(bytes);
        ((load + self.depth_weight * depth) as f32, depth)
    }

    #[inline]
    fn offer(&mut self, member: u32, cost: f32) {
        // The heap orders costs by their bits, which holds for no negative one.
        let cost = cost.max(0.0);
        if cost < self.members[member as usize].cost {
            self.members[member as usize].cost = cost;
            self.offers.push(Reverse(u64::from(cost.to_bits()) << 32 | u64::from(member)));
        }
    }

    /// The next route of the tree, and the depth of its new member.
    #[inline]
    fn cheapest(&mut self, overlay: &Overlay, side: Side, bytes: f64) -> Option<(u32, f64)> {
        loop {
            let offer = self.offers.pop()?.0;
            let (member, offered) = (offer as u32, f32::from_bits((offer >> 32) as u32));
            let Member { depth, cost, .. } = self.members[member as usize];
            if depth.is_some() || cost != offered {
                continue;
            }
            // The tree itself may have loaded the offer's links since.
            let mut best = (f32::INFINITY, 0, 0.0);
            for &id in overlay.routes_at(1 - side as usize, member) {
                let route = &overlay.routes[id as usize];
                if let Some(depth) = self.members[route.ends[side as usize] as usize].depth
                    && self.is_open(overlay, route, 1 - side as usize)
                {
                    let (cost, depth) = self.cost(route, depth, bytes);
                    let cost = cost - self.discounts[id as usize];
                    best = if cost < best.0 { (cost, id, depth) } else { best };
                }
            }
            if best.0 <= offered {
                return Some((best.1, best.2));
            }
            self.members[member as usize].cost = f32::INFINITY;
            self.offer(member, best.0);
        }
    }

    #[inline]
    fn shift(&mut self, links: &[LinkId], bytes: f64, sign: f64) {
        for link in links {
            let load = &mut self.loads[link.index()];
            // Small chunks will be merged, and so share a message's latency.
            let wire = bytes * load.per_byte;
            load.skew += sign * self.sign * wire;
            load.total += sign * (wire + load.per_chunk.min(wire / MERGED_LATENCIES));
        }
    }

    /// Drops the relays that lead to no rank.
    fn prune(&mut self, overlay: &Overlay, ranks: u32, side: Side, bytes: f64, tree: &mut Vec<u32>) {
        tree.reverse();
        tree.retain(|&id| {
            let route = &overlay.routes[id as usize];
            let (near, far) = (route.ends[side as usize], route.ends[1 - side as usize]);
            let is_needed = far < ranks || self.members[far as usize].is_needed;
            match is_needed {
                true => self.members[near as usize].is_needed = true,
                false => self.shift(&route.links, bytes, -1.0),
            }
            is_needed
        });
        tree.reverse();
    }
}
