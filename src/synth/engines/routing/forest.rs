//! Gives every chunk its trees, and reroutes them under ever steeper prices.

use super::prices::Prices;
use super::recipe::Recipe;
use super::routes::Routes;
use super::tree::{Grower, Network, Request, Tree};
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{Link, LinkId, NodeId, Topology};
use crate::support::units::Picos;
use crate::synth::scheduler::{Side, Trees};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// Prices count the loads within about one in this many of the greatest: at first, and in the last sweep. By hand.
const FIRST_STEEPNESS: f64 = 10.0;
const LAST_STEEPNESS: f64 = 400.0;

/// Once the routes have formed, the surcharge drops below 1, or no chunk would move to a link that is idle at one end of
/// a switch and shared at the other.
const LATER_SURCHARGE: f64 = 0.9;

/// With noise, the chance that a link is avoided altogether. Swept with the disturbances.
const AVOIDED: f64 = 0.04;

/// One chunk's way: its sources are reduced into the root, which then copies to the destinations.
#[derive(Clone)]
pub struct ChunkTrees {
    pub root: NodeId,
    pub inward: Tree,
    pub outward: Tree,
}

pub struct Forest<'a> {
    layout: &'a Layout,
    network: Network<'a>,
    inward: Grower<'a>,
    outward: Grower<'a>,
    /// Largest first, so that small chunks fill the gaps.
    order: Vec<ChunkId>,
    /// The weight of one terminal's depth against the greatest load.
    depth_weight: f64,
    steepness: f64,
    /// Whether some link has no twin, or sources may differ from destinations. Otherwise any root is as good.
    lopsided: bool,
    /// The NPUs outside the groups that may be roots. There each rank sends and receives a chunk only once.
    idle: Vec<NodeId>,
    topology: &'a Topology,
    /// Picks the terminal that each tree of this sweep joins first. On one-way links the cheapest may be a dead end.
    rotation: Option<usize>,
    trees: Vec<ChunkTrees>,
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
        let (job, ranks) = (&layout.job, FxHashSet::from_iter(layout.job.groups.iter().flatten()));
        let may_sum_outside = job.relay && job.kind.reduces_and_spreads();
        let mut forest = Self {
            layout,
            network: Network {
                prices: Prices::new(topology, recipe.expected_latencies),
                routes: Routes::new(topology, recipe.surcharge),
            },
            inward: Grower::new(transposed, Side::Inward),
            outward: Grower::new(topology, Side::Outward),
            order: layout.ids().collect(),
            depth_weight: recipe.depth_weight / terminals.max(1) as f64,
            lopsided: layout.job.kind.is_custom() || is_lopsided(topology),
            idle: Vec::from_iter(topology.healthy_npus().filter(|npu| may_sum_outside && !ranks.contains(npu))),
            topology,
            steepness: FIRST_STEEPNESS,
            rotation: None,
            trees: vec![
                ChunkTrees { root: NodeId(0), inward: Tree::default(), outward: Tree::default() };
                layout.chunks.len()
            ],
            spare: Tree::default(),
        };
        if recipe.noise > 0.0 {
            let draw = || if rng.random_bool(AVOIDED) { 1e3 } else { recipe.noise * rng.random::<f64>() };
            forest.network.prices.handicap(draw);
        }
        forest.sweep(bound.0 as f64 / FIRST_STEEPNESS, rng, |forest, chunk| {
            forest.plant_one(chunk, recipe.pipeline.pieces as usize)
        })?;
        Ok(forest)
    }

    pub fn greatest_load(&self) -> f64 {
        self.network.prices.greatest_load()
    }

    /// The trees for the scheduler, each with its `turn`.
    pub fn into_trees(self, topology: &Topology, mut turn: impl FnMut(ChunkId) -> f64) -> Trees {
        let (routes, mut trees) = (&self.network.routes, Trees::new(topology));
        for (chunk, ChunkTrees { root, inward, outward }) in self.layout.ids().zip(&self.trees) {
            trees.begin(chunk, *root, turn(chunk));
            for (side, tree) in [(Side::Inward, inward), (Side::Outward, outward)] {
                for &id in &tree.routes {
                    let (flow, (near, far)) = (trees.flow(side, routes.links(id)), routes.ends(id, side));
                    trees.join(flow, near, far);
                }
            }
        }
        trees
    }

    /// Offers every chunk a new tree. The fewer sweeps are `left`, this one included, the steeper the prices.
    /// With `rotates`, all but the last sweep favour a terminal.
    pub fn reroute(&mut self, left: u32, rotates: bool, rng: &mut Xoshiro256PlusPlus) {
        self.rotation = (rotates && left > 1).then(|| rng.random::<u16>().into());
        self.steepness = (self.steepness * 4.0).min(LAST_STEEPNESS / f64::from(left * left).min(30.0));
        let _ = self.sweep(self.greatest_load() / self.steepness, rng, |forest, chunk| {
            forest.regrow(chunk, Side::Inward);
            forest.regrow(chunk, Side::Outward);
            for root in [forest.dearest_end(chunk), forest.idlest()].into_iter().flatten() {
                forest.reroot(chunk, root);
            }
            Ok(())
        });
    }

    pub fn relax_surcharge(&mut self) {
        self.network.routes.surcharge = self.network.routes.surcharge.min(LATER_SURCHARGE);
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
        self.network.prices.rescale(scale);
        for position in 0..self.order.len() {
            if position % REFRESH_EVERY == 0 {
                self.network.prices.refresh();
            }
            self.network.prices.take(self.layout.chunk(self.order[position]).bytes);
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
            self.trees[chunk.index()].root = root;
            if self.regrow(chunk, Side::Inward) && self.regrow(chunk, Side::Outward) {
                return Ok(());
            }
            self.network.remove(&std::mem::take(&mut self.trees[chunk.index()].inward.routes));
        }
        Err(chunk)
    }

    /// A root neither sends its part nor fetches the result, so the far end of the dearest route may make a better one.
    fn dearest_end(&self, chunk: ChunkId) -> Option<NodeId> {
        if !self.lopsided || self.layout.sources(chunk).len() == 1 || self.layout.destinations(chunk).len() == 1 {
            return None;
        }
        let (Network { prices, routes }, ChunkTrees { inward, outward, .. }) =
            (&self.network, &self.trees[chunk.index()]);
        let ends = [(inward, Side::Inward), (outward, Side::Outward)].into_iter().flat_map(|(tree, side)| {
            tree.routes.iter().map(move |&route| (routes.price(route, prices), routes.ends(route, side).1))
        });
        ends.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, end)| end)
    }

    /// The idle NPU with the cheapest way in and out.
    fn idlest(&self) -> Option<NodeId> {
        let cheapest =
            |links: &[LinkId]| links.iter().map(|&id| self.network.prices.price(id)).fold(f64::MAX, f64::min);
        let price = |&npu: &NodeId| cheapest(self.topology.incoming(npu)) + cheapest(self.topology.outgoing(npu));
        self.idle.iter().copied().min_by_key(|npu| price(npu).to_bits())
    }

    /// Moves the chunk to another root, if it is cheaper there.
    fn reroot(&mut self, chunk: ChunkId, root: NodeId) {
        let old = self.trees[chunk.index()].clone();
        let charge = self.depth_weight * self.network.prices.per_pico();
        let lift = |network: &mut Network<'_>, chunk_trees: &ChunkTrees| {
            let depth = charge * (chunk_trees.inward.depth + chunk_trees.outward.depth);
            depth + network.remove(&chunk_trees.outward.routes) + network.remove(&chunk_trees.inward.routes)
        };
        let old_cost = lift(&mut self.network, &old);
        self.trees[chunk.index()] = ChunkTrees { root, inward: Tree::default(), outward: Tree::default() };
        let whole = self.regrow(chunk, Side::Inward) && self.regrow(chunk, Side::Outward);
        let chunk_trees = &mut self.trees[chunk.index()];
        if lift(&mut self.network, chunk_trees) >= old_cost || !whole {
            *chunk_trees = old;
        }
        self.network.add(&chunk_trees.inward.routes);
        self.network.add(&chunk_trees.outward.routes);
    }

    /// Replaces one tree if the new one is no dearer. Returns whether the chunk has that tree.
    fn regrow(&mut self, chunk: ChunkId, side: Side) -> bool {
        let (layout, chunk_trees) = (self.layout, &mut self.trees[chunk.index()]);
        let (grower, tree, terminals) = match side {
            Side::Inward => (&mut self.inward, &mut chunk_trees.inward, layout.sources(chunk)),
            Side::Outward => (&mut self.outward, &mut chunk_trees.outward, layout.destinations(chunk)),
        };
        if terminals == [chunk_trees.root] {
            return true;
        }
        let charge = self.depth_weight * self.network.prices.per_pico();
        let old_cost = charge * tree.depth + self.network.remove(&tree.routes);
        let relays = (!layout.job.relay).then(|| &layout.job.groups[layout.chunk(chunk).group as usize][..]);
        let turn = self.rotation.filter(|_| !tree.routes.is_empty());
        let favourite = turn.map(|turn| (terminals[(turn + chunk.index()) % terminals.len()], old_cost));
        let request = Request { root: chunk_trees.root, terminals, relays, charge, favourite };
        let Some(paid) = grower.grow(&request, &mut self.network, &mut self.spare) else { return false };
        if tree.routes.is_empty() || paid + charge * self.spare.depth <= old_cost {
            tree.clone_from(&self.spare);
        } else {
            self.network.remove(&self.spare.routes);
            self.network.add(&tree.routes);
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
