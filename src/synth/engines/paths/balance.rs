//! Paths that load the links evenly. A *hub* is an NPU at which many chunks start or, in a gather, end. One search
//! from it serves a whole batch of them, under link prices that rise with load. The hubs take turns, and their batches
//! shrink, so that the last ones level what the first have left uneven.

use super::bundles::Bundling;
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{Direction, LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::SynthError;
use crate::synth::routes::{ShortestPaths, Step};
use crate::synth::scheduler::Trees;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

/// A link's price is its share of the greatest load, squared so many times. By hand.
const SQUARINGS: u32 = 5;

/// The price of an idle link's time, which keeps paths short. By hand.
const FLOOR: f64 = 0.25;

/// A chunk or a bundle, seen from its hub.
#[derive(Clone, Copy)]
struct Demand {
    group: u32,
    hub: NodeId,
    far: NodeId,
    /// Its first chunk's place among all by hub, and how many follow that.
    first: u32,
    more: u32,
    bytes: Bytes,
}

/// What crossing a link costs, in picoseconds.
#[derive(Clone, Copy)]
struct LinkCost {
    per_byte: f64,
    /// What each chunk holds it for beyond its wire time. Chunks on a direct link share that.
    overhead: f64,
    latency: f64,
    load: f64,
}

struct Balancer<'a> {
    links: Vec<LinkCost>,
    search: ShortestPaths<'a, f64>,
    /// The greatest load so far.
    peak: f64,
    npus: u32,
}

/// Routes every chunk in `rounds` batches from each hub. The hubs are the destinations if `inward`.
/// If `is_direct`, NPUs relay only where they must. `None` if a bundle cannot be parted.
pub fn route(
    (topology, layout): (&Topology, &Layout),
    (rounds, inward, is_direct): (usize, bool, bool),
    (bound, mut bundling): (Picos, Option<Bundling<'_>>),
    progress: &dyn Fn(f64),
) -> Result<Option<Trees>, SynthError> {
    let demand = |chunk| {
        let (from, to) = (layout.sources(chunk)[0], layout.destinations(chunk)[0]);
        let (hub, far) = if inward { (to, from) } else { (from, to) };
        Demand { group: layout.chunk(chunk).group, hub, far, first: chunk.0, more: 0, bytes: layout.chunk(chunk).bytes }
    };
    let mut demands: Vec<_> = layout.ids().map(demand).collect();
    demands.sort_by_key(|demand| (demand.group, demand.hub));
    let chunks: Vec<_> =
        (0..).zip(&mut demands).map(|(place, it)| ChunkId(std::mem::replace(&mut it.first, place))).collect();
    if let Some(Bundling { servers, most, .. }) = bundling {
        demands.dedup_by(|next, bundle| {
            let [home, there, next_there] = [bundle.hub, bundle.far, next.far].map(|npu| servers.of(npu));
            let is_alike = (next.group, next.hub, next_there) == (bundle.group, bundle.hub, there);
            let joins = is_alike && there.is_some() && there != home && bundle.bytes + next.bytes <= most;
            if joins {
                (bundle.more, bundle.bytes) = (bundle.more + 1, bundle.bytes + next.bytes);
            }
            joins
        });
    }
    let (job, mut trees) = (&layout.job, Trees::new(topology));
    let (mut balancer, mut path) = (Balancer::new(topology, inward), Vec::new());
    let mut hubs: Vec<_> = demands.chunk_by_mut(|a, b| (a.group, a.hub) == (b.group, b.hub)).collect();
    // The order need only be mixed, so the seed is fixed.
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    for own in &mut hubs {
        own.shuffle(&mut random);
        // The small chunks come last, to level the loads.
        own.sort_by_key(|demand| demand.bytes.0.leading_zeros());
    }
    for round in 0..rounds {
        hubs.shuffle(&mut random);
        for own in &hubs {
            let batch = &own[batch_start(own.len(), round, rounds)..batch_start(own.len(), round + 1, rounds)];
            let Some(&Demand { group, hub, .. }) = batch.first() else { continue };
            if !job.relay {
                balancer.search.keep_to(&job.groups[group as usize]);
            }
            if !(is_direct && balancer.label(batch, bound, false)) {
                balancer.label(batch, bound, true);
            }
            for demand @ &Demand { far, .. } in batch {
                let (from, to) = if inward { (far, hub) } else { (hub, far) };
                let lost = || SynthError::Unreachable { from, to, lost: far, relay: job.relay };
                let mut bundling = bundling.as_mut().filter(|_| demand.more > 0);
                let cost = |npu: NodeId| balancer.search.frontier.length(npu);
                let beside = bundling.as_ref().map_or(&[][..], |bundling| bundling.beside(far));
                let entry = beside.iter().fold(far, |best, &npu| if cost(npu) < cost(best) { npu } else { best });
                let shared = balancer.load_path(entry, demand.bytes).ok_or_else(lost)?;
                let own = &chunks[demand.first as usize..=(demand.first + demand.more) as usize];
                let turn = super::turn(topology, layout, own[0], &shared);
                for &chunk in own {
                    let parts = match &mut bundling {
                        None => Some([&shared[..], &[]]),
                        Some(it) if inward => {
                            it.inside(layout.sources(chunk)[0], entry).map(|inside| [inside, &shared])
                        }
                        Some(it) => it.inside(entry, layout.destinations(chunk)[0]).map(|inside| [&shared, inside]),
                    };
                    let Some(parts) = parts else { return Ok(None) };
                    path.clear();
                    parts.into_iter().for_each(|part| path.extend_from_slice(part));
                    trees.add_path(topology, chunk, turn, &path);
                }
            }
        }
        progress(1.0 / rounds as f64);
    }
    Ok(Some(trees))
}

/// How many of `count` chunks go before `round`. Batches shrink steadily to about one chunk.
fn batch_start(count: usize, round: usize, rounds: usize) -> usize {
    let (left, spare) = (rounds - round, count.saturating_sub(rounds));
    count - left.min(count) - spare * left * left / (rounds * rounds)
}

impl<'a> Balancer<'a> {
    fn new(topology: &'a Topology, inward: bool) -> Self {
        let cost = |id: LinkId| {
            let link = topology.link(id);
            let overhead = if topology.is_npu(link.from.max(link.to)) { 0.0 } else { topology.overhead(id).0 as f64 };
            LinkCost { per_byte: link.per_byte(), overhead, latency: link.latency.0 as f64, load: 0.0 }
        };
        let search = ShortestPaths::new(topology, if inward { Direction::Backward } else { Direction::Forward });
        Self {
            links: (0..topology.links().len() as u32).map(LinkId).map(cost).collect(),
            search,
            peak: 0.0,
            npus: topology.npus(),
        }
    }

    /// Finds the cheapest path to each far end of `batch`, and returns whether all have one.
    fn label(&mut self, batch: &[Demand], bound: Picos, relays: bool) -> bool {
        let Self { links, search, peak, npus } = self;
        let (bytes, per_load) = (
            batch.iter().map(|demand| demand.bytes.0 as f64).sum::<f64>() / batch.len() as f64,
            1.0 / peak.max(bound.0.max(1) as f64),
        );
        let goals: Vec<_> = batch.iter().map(|demand| demand.far).collect();
        search.start(batch[0].hub, 0.0, None).run(&goals, |Step { link, near, so_far, known, .. }| {
            (relays || near.0 >= *npus || near == batch[0].hub).then_some(())?;
            let LinkCost { per_byte, overhead, latency, load } = links[link.index()];
            let least = Some(so_far + FLOOR * (latency + bytes * per_byte)).filter(|&least| least < known)?;
            // 1 on the busiest link. Squaring, unlike a power, rounds alike on every platform.
            let price = (0..SQUARINGS).fold(1.0 - (*peak - load) * per_load, |price, _| price * price);
            Some(least + price * (overhead + bytes * per_byte))
        });
        goals.iter().all(|&goal| search.length(goal).is_some())
    }

    /// Puts a chunk on the path that was found for `far`, and returns that.
    fn load_path(&mut self, far: NodeId, bytes: Bytes) -> Option<Vec<LinkId>> {
        let path = self.search.length(far).map(|_| self.search.path(far))?;
        for link in &path {
            let link = &mut self.links[link.index()];
            link.load += link.overhead + bytes.0 as f64 * link.per_byte;
            self.peak = self.peak.max(link.load);
        }
        Some(path)
    }
}
