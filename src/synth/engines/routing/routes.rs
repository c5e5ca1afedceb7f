//! The ways from an NPU to an NPU that the trees use, and how each link's chunks are shared among them.
//!
//! Two senders that pick one receiver leave another idle, and on a saturated switch that time is lost
//! for good. So a route pays a surcharge on links that it shares, and the routes settle into a few
//! that have their links to themselves: the switch unwinds itself into rails and rings.

use super::prices::Prices;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::synth::scheduler::Side;
use rustc_hash::FxHashMap;

/// A route is offered to new trees while it has one in this many of the chunks on its end links. By hand.
const WORTH_OFFERING: u32 = 8;

/// A direct link's route has the link's number. Routes through switches come after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteId(pub u32);

impl RouteId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
struct Route {
    first: u32,
    hops: u32,
    /// The sender and the receiver.
    ends: [NodeId; 2],
    chunks: u32,
    offered: [bool; 2],
}

pub struct Routes {
    routes: Vec<Route>,
    links: Vec<LinkId>,
    known: FxHashMap<Box<[LinkId]>, RouteId>,
    /// The chunks on each link.
    chunks: Vec<u32>,
    /// By side and NPU: the routes through switches that are worth offering.
    offered: [Vec<Vec<RouteId>>; 2],
    /// The surcharge, as a multiple of the price, on a link that carries only other routes' chunks.
    pub surcharge: f64,
}

impl Routes {
    pub fn new(topology: &Topology, surcharge: f64) -> Self {
        let direct = (0..).zip(topology.links());
        let direct = direct.map(|(first, link)| Route {
            first,
            hops: 1,
            ends: [link.from, link.to],
            chunks: 0,
            offered: [false; 2],
        });
        Self {
            routes: direct.collect(),
            links: (0..topology.links().len() as u32).map(LinkId).collect(),
            known: FxHashMap::default(),
            chunks: vec![0; topology.links().len()],
            offered: [(); 2].map(|()| vec![Vec::new(); topology.npus() as usize]),
            surcharge,
        }
    }

    /// From the sender to the receiver.
    #[inline]
    pub fn links(&self, id: RouteId) -> &[LinkId] {
        let route = &self.routes[id.index()];
        &self.links[route.first as usize..][..route.hops as usize]
    }

    /// The end nearer the root of a tree of this side, then the other.
    #[inline]
    pub fn ends(&self, id: RouteId, side: Side) -> (NodeId, NodeId) {
        let ends = self.routes[id.index()].ends;
        (ends[side as usize], ends[1 - side as usize])
    }

    /// The route over `links`, which run from the sender to the receiver.
    pub fn intern(&mut self, links: &[LinkId]) -> RouteId {
        if let [direct] = links {
            return RouteId(direct.0);
        }
        if let Some(&id) = self.known.get(links) {
            return id;
        }
        let ends = [self.routes[links[0].index()].ends[0], self.routes[links[links.len() - 1].index()].ends[1]];
        let id = RouteId(self.routes.len() as u32);
        self.routes.push(Route {
            first: self.links.len() as u32,
            hops: links.len() as u32,
            ends,
            chunks: 0,
            offered: [false; 2],
        });
        self.links.extend_from_slice(links);
        self.known.insert(links.into(), id);
        id
    }

    /// The routes through switches that a tree of this side should weigh at `npu`, beside new ones.
    #[inline]
    pub fn offered(&self, npu: NodeId, side: Side) -> &[RouteId] {
        &self.offered[side as usize][npu.index()]
    }

    /// The factor on a link's price for a route that has `own` of its chunks.
    #[inline]
    fn factor(&self, link: LinkId, own: u32) -> f64 {
        let all = self.chunks[link.index()];
        if all == own { 1.0 } else { 1.0 + self.surcharge * f64::from(all - own) / f64::from(all) }
    }

    /// What a link costs as part of a new route through a switch.
    #[inline]
    pub fn new_price(&self, link: LinkId, prices: &Prices<'_>) -> f64 {
        prices.price(link) * if self.chunks[link.index()] == 0 { 1.0 } else { 1.0 + self.surcharge }
    }

    #[inline]
    pub fn price(&self, id: RouteId, prices: &Prices<'_>) -> f64 {
        let own = self.routes[id.index()].chunks;
        self.links(id).iter().map(|&link| prices.price(link) * self.factor(link, own)).sum()
    }

    #[inline]
    pub fn delay(&self, id: RouteId, prices: &Prices<'_>) -> f64 {
        self.links(id).iter().map(|&link| prices.delay(link)).sum()
    }

    /// Puts the chunk in hand on the route, and returns what it paid.
    #[inline]
    pub fn add(&mut self, id: RouteId, prices: &mut Prices<'_>) -> f64 {
        let paid = self.price(id, prices);
        self.shift(id, 1, prices);
        if self.surcharge > 0.0 && self.routes[id.index()].hops > 1 {
            [Side::Outward, Side::Inward].into_iter().for_each(|side| self.review(id, side));
        }
        paid
    }

    /// Takes the chunk in hand off the route, and returns what putting it back would cost.
    #[inline]
    pub fn remove(&mut self, id: RouteId, prices: &mut Prices<'_>) -> f64 {
        self.shift(id, -1, prices);
        self.price(id, prices)
    }

    #[inline]
    fn shift(&mut self, id: RouteId, by: i32, prices: &mut Prices<'_>) {
        let route = &mut self.routes[id.index()];
        route.chunks = route.chunks.wrapping_add_signed(by);
        for &link in &self.links[route.first as usize..][..route.hops as usize] {
            self.chunks[link.index()] = self.chunks[link.index()].wrapping_add_signed(by);
            prices.shift(link, f64::from(by));
        }
    }

    fn is_worth_offering(&self, id: RouteId) -> bool {
        let (links, own) = (self.links(id), self.routes[id.index()].chunks);
        own > 0
            && own * WORTH_OFFERING >= self.chunks[links[0].index()].min(self.chunks[links[links.len() - 1].index()])
    }

    /// Lists a route that has become worth offering, in place of those at its end that no longer are.
    fn review(&mut self, id: RouteId, side: Side) {
        if self.routes[id.index()].offered[side as usize] || !self.is_worth_offering(id) {
            return;
        }
        let npu = self.ends(id, side).0.index();
        let mut list = std::mem::take(&mut self.offered[side as usize][npu]);
        list.push(id);
        list.retain(|&other| {
            self.routes[other.index()].offered[side as usize] = self.is_worth_offering(other);
            self.routes[other.index()].offered[side as usize]
        });
        self.offered[side as usize][npu] = list;
    }
}
