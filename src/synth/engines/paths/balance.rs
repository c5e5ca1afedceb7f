//! Paths that load the links evenly. A *hub* is an NPU at which many chunks start or, in a gather, end. One search
//! from it serves a whole batch of them, under link prices that rise with load. The hubs take turns, and their batches
//! shrink, so that the last ones level what the first have left uneven.

use super::bundles::Bundling;
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};
use crate::synth::SynthError;
use crate::synth::frontier::{Frontier, Offer};
use crate::synth::scheduler::Trees;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

/// A link's price is its share of the greatest load, squared so many times: at first, and in the last round. By hand.
const FIRST_SQUARINGS: usize = 3;
const LAST_SQUARINGS: usize = 6;

/// The price of an idle link's time, which keeps paths short. By hand.
const FLOOR: f64 = 0.25;

/// Each transfer through switches costs as much as so many typical links, or paths would relay for nothing. By hand.
const TRANSFER_CHARGE: f64 = 2.0;

/// A chunk or a bundle, seen from its hub.
#[derive(Clone, Copy)]
struct Errand {
    group: u32,
    hub: NodeId,
    far: NodeId,
    /// Its first chunk, and how many follow that in the layout.
    chunk: ChunkId,
    more: u32,
    bytes: Bytes,
}

/// A link, as the search crosses it. Times are in picoseconds.
#[derive(Clone, Copy)]
struct Step {
    link: LinkId,
    near: NodeId,
    far: NodeId,
    per_byte: f64,
    /// What each chunk holds it for beyond its wire time. Chunks on a direct link share that.
    overhead: f64,
    /// Its latency and, at the end of a route through switches, a charge for the transfer.
    delay: f64,
    load: f64,
}

struct Balancer {
    /// By the node that they leave.
    steps: Lists<Step>,
    frontier: Frontier,
    usable: Vec<bool>,
    wanted: Vec<bool>,
    /// The greatest load so far.
    peak: f64,
}

/// Routes every chunk in `rounds` batches from each hub. The hubs are the destinations if `inward`, which takes no
/// `bundling`. `None` if a bundle cannot be parted.
pub fn route(
    (topology, layout): (&Topology, &Layout),
    (rounds, inward): (usize, bool),
    (bound, mut bundling): (Picos, Option<Bundling<'_>>),
    progress: &dyn Fn(f64),
) -> Result<Option<Trees>, SynthError> {
    let errand = |chunk| {
        let (from, to) = (layout.sources(chunk)[0], layout.destinations(chunk)[0]);
        let (hub, far) = if inward { (to, from) } else { (from, to) };
        Errand { group: layout.chunk(chunk).group, hub, far, chunk, more: 0, bytes: layout.chunk(chunk).bytes }
    };
    let mut errands: Vec<_> = layout.ids().map(errand).collect();
    if let Some(Bundling { servers, most, .. }) = bundling {
        errands.dedup_by(|next, bundle| {
            let [home, there, next_there] = [bundle.hub, bundle.far, next.far].map(|npu| servers.of(npu));
            let is_alike = (next.group, next.hub, next_there) == (bundle.group, bundle.hub, there);
            let joins = is_alike && there.is_some() && there != home && bundle.bytes + next.bytes <= most;
            if joins {
                (bundle.more, bundle.bytes) = (bundle.more + 1, bundle.bytes + next.bytes);
            }
            joins
        });
    }
    errands.sort_by_key(|errand| (errand.group, errand.hub));
    let (job, mut trees, mut path) = (&layout.job, Trees::new(topology), Vec::new());
    let mut balancer = Balancer::new(topology, inward, job.relay, mean_bytes(&errands));
    let mut hubs: Vec<_> = errands.chunk_by_mut(|a, b| (a.group, a.hub) == (b.group, b.hub)).collect();
    // The order need only be mixed, so the seed is fixed.
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    for own in &mut hubs {
        own.shuffle(&mut random);
        // The small chunks come last, to level the loads.
        own.sort_by_key(|errand| errand.bytes.0.leading_zeros());
    }
    for round in 0..rounds {
        hubs.shuffle(&mut random);
        let squarings = (FIRST_SQUARINGS + (LAST_SQUARINGS + 1 - FIRST_SQUARINGS) * round / rounds) as u32;
        for own in &hubs {
            let batch = &own[batch_start(own.len(), round, rounds)..batch_start(own.len(), round + 1, rounds)];
            let Some(&Errand { group, hub, .. }) = batch.first() else { continue };
            let members = if job.relay { &[][..] } else { &job.groups[group as usize] };
            members.iter().for_each(|npu| balancer.usable[npu.index()] = true);
            balancer.search(batch, bound, squarings);
            members.iter().for_each(|npu| balancer.usable[npu.index()] = false);
            for errand @ &Errand { far, .. } in batch {
                let (from, to) = if inward { (far, hub) } else { (hub, far) };
                let lost = || SynthError::Unreachable { from, to, lost: far, relay: job.relay };
                let mut bundling = bundling.as_mut().filter(|_| errand.more > 0);
                let cost = |npu: NodeId| balancer.frontier.label(npu).cost();
                let beside = bundling.as_ref().map_or(&[][..], |bundling| bundling.beside(far));
                let entry = beside.iter().fold(far, |best, &npu| if cost(npu) < cost(best) { npu } else { best });
                balancer.load_path(&Errand { far: entry, ..*errand }, &mut path).ok_or_else(lost)?;
                if !inward {
                    path.reverse();
                }
                let shared = path.len();
                for chunk in (errand.chunk.0..=errand.chunk.0 + errand.more).map(ChunkId) {
                    path.truncate(shared);
                    if let Some(bundling) = &mut bundling {
                        let Some(rest) = bundling.inside(entry, layout.destinations(chunk)[0]) else { return Ok(None) };
                        path.extend(rest);
                    }
                    super::add_path(&mut trees, topology, layout, chunk, &path);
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

fn mean_bytes(errands: &[Errand]) -> f64 {
    errands.iter().map(|errand| errand.bytes.0 as f64).sum::<f64>() / errands.len().max(1) as f64
}

impl Balancer {
    fn new(topology: &Topology, inward: bool, relay: bool, bytes: f64) -> Self {
        let links = || topology.working_links().iter().map(|&id| topology.link(id));
        // Harmonic, so that one crawling link does not set it.
        let speeds = links().map(|link| 1.0 / (link.latency.0 as f64 + bytes * link.per_byte()));
        let typical = links().len() as f64 / speeds.sum::<f64>() * TRANSFER_CHARGE;
        let step = |&id: &LinkId| {
            let link = topology.link(id);
            let (near, far) = if inward { (link.to, link.from) } else { (link.from, link.to) };
            let is_direct = topology.is_npu(near) && topology.is_npu(far);
            let overhead = if is_direct { 0.0 } else { topology.overhead(id).0 as f64 };
            let delay = link.latency.0 as f64 + if topology.is_npu(far) && !is_direct { typical } else { 0.0 };
            (near.index(), Step { link: id, near, far, per_byte: link.per_byte(), overhead, delay, load: 0.0 })
        };
        let nodes = topology.nodes();
        Self {
            steps: Lists::grouped(nodes, || topology.working_links().iter().map(step)),
            frontier: Frontier::new(nodes),
            usable: (0..nodes as u32).map(|node| relay || !topology.is_npu(NodeId(node))).collect(),
            wanted: vec![false; nodes],
            peak: 0.0,
        }
    }

    /// Labels the cheapest way to each far end of `batch`.
    fn search(&mut self, batch: &[Errand], bound: Picos, squarings: u32) {
        let Self { steps, frontier, usable, wanted, peak } = self;
        let mut open = batch.iter().filter(|errand| !std::mem::replace(&mut wanted[errand.far.index()], true)).count();
        let (bytes, per_load) = (mean_bytes(batch), 1.0 / peak.max(bound.0.max(1) as f64));
        frontier.clear();
        frontier.reach(batch[0].hub, Offer::new(0.0, 0));
        while let Some((node, cost)) = frontier.settle() {
            open -= usize::from(std::mem::take(&mut wanted[node.index()]));
            if open == 0 {
                break;
            }
            for (step, at) in steps.get(node.index()).iter().zip(steps.range(node.index())) {
                let wire = bytes * step.per_byte;
                let least = cost + FLOOR * (step.delay + wire);
                if least < frontier.label(step.far).cost() && usable[step.far.index()] {
                    // 1 on the busiest link. Squaring, unlike a power, rounds alike on every platform.
                    let price = (0..squarings).fold(1.0 - (*peak - step.load) * per_load, |price, _| price * price);
                    frontier.reach(step.far, Offer::new(least + price * (step.overhead + wire), at as u32));
                }
            }
        }
    }

    /// Puts a chunk on its labelled way, and lists the links from the far end on.
    fn load_path(&mut self, errand: &Errand, path: &mut Vec<LinkId>) -> Option<()> {
        path.clear();
        let mut node = errand.far;
        while node != errand.hub {
            let step = self.steps.items.get_mut(self.frontier.label(node).id as usize)?;
            step.load += step.overhead + errand.bytes.0 as f64 * step.per_byte;
            self.peak = self.peak.max(step.load);
            path.push(step.link);
            node = step.near;
        }
        Some(())
    }
}
