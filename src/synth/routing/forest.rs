//! Gives every chunk its trees, and reroutes them under ever steeper prices.

use super::Recipe;
use super::prices::Prices;
use super::routes::{Routes, Side};
use super::tasks::Tasks;
use super::tree::{Grower, Market, Request, Tree};
use crate::collective::{ChunkId, Layout};
use crate::topology::{Link, NodeId, Topology};
use crate::units::Picos;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use std::cmp::Reverse;

/// Prices count the loads within about one in this many of the greatest: at first, and in the last sweep.
const FIRST_STEEPNESS: f64 = 10.0;
const LAST_STEEPNESS: f64 = 400.0;

/// Once the routes have formed, the surcharge drops below 1, or no chunk would move to a link that
/// is idle at one end of a switch and shared at the other.
const LATER_SURCHARGE: f64 = 0.9;

/// One chunk's way: its sources are reduced into the root, which then copies to the destinations.
#[derive(Clone)]
pub struct Plan {
    pub root: NodeId,
    pub inward: Tree,
    pub outward: Tree,
}

pub struct Forest<'a> {
    layout: &'a Layout,
    market: Market<'a>,
    inward: Grower<'a>,
    outward: Grower<'a>,
    /// Largest first, so that small chunks fill the gaps.
    order: Vec<ChunkId>,
    /// The weight of one terminal's depth against the greatest load.
    depth_weight: f64,
    steepness: f64,
    /// Whether some link has no twin. Otherwise a tree costs the same both ways, and any root is as good.
    lopsided: bool,
    plans: Vec<Plan>,
    spare: Tree,
}

impl<'a> Forest<'a> {
    /// Routes every chunk once, or returns one whose sources have no meeting point.
    pub fn plant(
        [topology, transposed]: [&'a Topology; 2],
        layout: &'a Layout,
        recipe: &Recipe,
        bound: Picos,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Result<Self, ChunkId> {
        let terminals: usize =
            layout.ids().map(|id| layout.sources(id).len() + layout.destinations(id).len() - 1).sum();
        let mut forest = Self {
            layout,
            market: Market {
                prices: Prices::new(topology, recipe.merged_latencies),
                routes: Routes::new(topology, recipe.surcharge),
            },
            inward: Grower::new(transposed, Side::Inward),
            outward: Grower::new(topology, Side::Outward),
            order: layout.ids().collect(),
            depth_weight: recipe.depth_weight / terminals.max(1) as f64,
            lopsided: is_lopsided(topology),
            steepness: FIRST_STEEPNESS,
            plans: vec![
                Plan { root: NodeId(0), inward: Tree::default(), outward: Tree::default() };
                layout.chunks.len()
            ],
            spare: Tree::default(),
        };
        forest.sweep(bound.0 as f64 / FIRST_STEEPNESS, rng, |forest, chunk| {
            forest.plant_one(chunk, recipe.pieces as usize)
        })?;
        Ok(forest)
    }

    pub fn greatest_load(&self) -> f64 {
        self.market.prices.greatest_load()
    }

    pub fn into_tasks(self, topology: &Topology) -> Tasks {
        Tasks::new(topology, self.layout, &self.plans, &self.market.routes)
    }

    /// Offers every chunk a new tree. The fewer sweeps are `left`, this one included, the steeper the prices.
    pub fn reroute(&mut self, left: u32, rng: &mut Xoshiro256PlusPlus) {
        self.steepness = (self.steepness * 4.0).min(LAST_STEEPNESS / f64::from(left * left).min(30.0));
        let _ = self.sweep(self.greatest_load() / self.steepness, rng, |forest, chunk| {
            forest.regrow(chunk, Side::Inward);
            forest.regrow(chunk, Side::Outward);
            if forest.lopsided {
                forest.reroot(chunk);
            }
            Ok(())
        });
    }

    pub fn relax_surcharge(&mut self) {
        self.market.routes.surcharge = self.market.routes.surcharge.min(LATER_SURCHARGE);
    }

    fn sweep(
        &mut self,
        scale: f64,
        rng: &mut Xoshiro256PlusPlus,
        mut visit: impl FnMut(&mut Self, ChunkId) -> Result<(), ChunkId>,
    ) -> Result<(), ChunkId> {
        // A refresh visits every link, so it comes no more often than the trees themselves do.
        const REFRESH_EVERY: usize = 32;
        self.order.shuffle(rng);
        self.order.sort_by_key(|&chunk| Reverse(self.layout.chunk(chunk).bytes));
        self.market.prices.rescale(scale);
        for position in 0..self.order.len() {
            if position % REFRESH_EVERY == 0 {
                self.market.prices.refresh();
            }
            self.market.prices.take(self.layout.chunk(self.order[position]).bytes);
            visit(self, self.order[position])?;
        }
        Ok(())
    }

    fn plant_one(&mut self, chunk: ChunkId, pieces: usize) -> Result<(), ChunkId> {
        let (sources, destinations) = (self.layout.sources(chunk), self.layout.destinations(chunk));
        // The destinations take turns at being the root, share by share.
        let turn =
            destinations.iter().cycle().skip(chunk.index() / pieces % destinations.len()).take(destinations.len());
        let only_source = sources.iter().filter(|_| sources.len() == 1);
        let group = &self.layout.job.groups[self.layout.chunk(chunk).group as usize];
        for &root in only_source.chain(turn).chain(group) {
            self.plans[chunk.index()].root = root;
            if self.regrow(chunk, Side::Inward) && self.regrow(chunk, Side::Outward) {
                return Ok(());
            }
            self.market.remove(&std::mem::take(&mut self.plans[chunk.index()].inward.routes));
        }
        Err(chunk)
    }

    /// A root neither sends its part nor fetches the result, so the far end of the dearest route may make a better one.
    fn reroot(&mut self, chunk: ChunkId) {
        if self.layout.sources(chunk).len() == 1 || self.layout.destinations(chunk).len() == 1 {
            return;
        }
        let old = self.plans[chunk.index()].clone();
        let charge = self.depth_weight * self.market.prices.per_pico();
        let lift = |market: &mut Market<'_>, plan: &Plan| {
            let depth = charge * (plan.inward.depth + plan.outward.depth);
            depth + market.remove(&plan.outward.routes) + market.remove(&plan.inward.routes)
        };
        let Market { prices, routes } = &self.market;
        let sides = [(&old.inward, Side::Inward), (&old.outward, Side::Outward)];
        let ends = sides.into_iter().flat_map(|(tree, side)| {
            tree.routes.iter().map(move |&route| (routes.price(route, prices), routes.ends(route, side).1))
        });
        let Some((_, root)) = ends.max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        let old_cost = lift(&mut self.market, &old);
        self.plans[chunk.index()] = Plan { root, inward: Tree::default(), outward: Tree::default() };
        let whole = self.regrow(chunk, Side::Inward) && self.regrow(chunk, Side::Outward);
        let plan = &mut self.plans[chunk.index()];
        if lift(&mut self.market, plan) >= old_cost || !whole {
            *plan = old;
        }
        self.market.add(&plan.inward.routes);
        self.market.add(&plan.outward.routes);
    }

    /// Replaces one tree if the new one is no dearer. Returns whether the chunk has that tree.
    fn regrow(&mut self, chunk: ChunkId, side: Side) -> bool {
        let (layout, plan) = (self.layout, &mut self.plans[chunk.index()]);
        let (grower, tree, terminals) = match side {
            Side::Inward => (&mut self.inward, &mut plan.inward, layout.sources(chunk)),
            Side::Outward => (&mut self.outward, &mut plan.outward, layout.destinations(chunk)),
        };
        if terminals == [plan.root] {
            return true;
        }
        let charge = self.depth_weight * self.market.prices.per_pico();
        let old_cost = charge * tree.depth + self.market.remove(&tree.routes);
        let relays = (!layout.job.relay).then(|| &layout.job.groups[layout.chunk(chunk).group as usize][..]);
        let request = Request { root: plan.root, terminals, relays, charge };
        let Some(paid) = grower.grow(&request, &mut self.market, &mut self.spare) else { return false };
        if tree.routes.is_empty() || paid + charge * self.spare.depth <= old_cost {
            tree.clone_from(&self.spare);
        } else {
            self.market.remove(&self.spare.routes);
            self.market.add(&tree.routes);
        }
        true
    }
}

fn is_lopsided(topology: &Topology) -> bool {
    let sorted = |key: fn(&Link) -> (NodeId, NodeId)| {
        let links = topology.working_links().iter().map(|&id| topology.link(id));
        let mut keys: Vec<_> = links.map(|link| (key(link), link.bandwidth.bytes_per_second().to_bits())).collect();
        keys.sort_unstable();
        keys
    };
    sorted(|link| (link.from, link.to)) != sorted(|link| (link.to, link.from))
}
