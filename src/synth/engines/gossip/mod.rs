//! The gossip engine, for messages so small that latency sets the time.
//!
//! Each chunk has a hub, the NPU where it is first whole. Chunks that follow one tree are an item.
//! A flood with merged messages gives the trees from the hubs to the destinations,
//! and a mirrored flood those from the sources to the hubs. All-reduce may also swap partial sums.

mod clusters;
pub mod engine;
mod exchange;
mod flood;
#[cfg(test)]
#[path = "../../../../tests/bench/gossip_rules.rs"]
mod ranking;
mod rule;
mod spread;
#[cfg(test)]
mod tests;
mod timetable;

use crate::model::collective::{Chunking, Job, Layout, Role};
use crate::model::schedule::{Op, Transfer, Transfers};
use crate::model::topology::{LinkModel, NodeId, Topology};
use crate::synth::mirror;
use crate::synth::scale::share_in_latencies;
use rule::Rule;
use spread::spread;

/// How many rules are worth trying if there is time, the fixed ones included. By hand.
const RULES: u32 = 40;

/// The most entries in any table by NPU and item or by NPU and route, and the most chunks. Limits on time and memory.
const MAX_CELLS: u64 = 1 << 24;
const MAX_CHUNKS: u64 = 1 << 21;

/// With a share under this many latencies long, one drawn rule in four gives a whole all-reduce one hub. By hand.
const ONE_HUB_LENGTH: f64 = 0.1;

/// How many trials differ in kind; 0 if the job is too large. Later trials draw more random rules.
pub fn variants(topology: &Topology, job: &Job, chunking: Chunking) -> u32 {
    let (npus, pieces) = (u64::from(topology.npus()), u64::from(most_pieces(topology, job, chunking)));
    let cells = npus.saturating_mul(items(job).saturating_mul(pieces).max(topology.links().len() as u64));
    if cells > MAX_CELLS || job.share_count().saturating_mul(pieces) > MAX_CHUNKS {
        0
    } else if job.kind.reduces_and_spreads() {
        1 + rule::FIXED.len() as u32 + RULES
    } else {
        RULES
    }
}

/// The work of one trial. The factors are rough, and good only for sharing out the budget.
pub fn work(topology: &Topology, job: &Job, chunking: Chunking) -> f64 {
    let (npus, links) = (f64::from(topology.npus()), topology.links().len() as f64);
    let pieces = f64::from(most_pieces(topology, job, chunking));
    let items = items(job) as f64 * pieces;
    let merged = links * 2.0 * (npus.log2() + share_in_latencies(topology, job) * items.sqrt());
    let messages =
        if topology.link_model() == LinkModel::Pipelined { 2.0 * npus * items } else { merged.min(npus * items) };
    let (receivers, factor) = if topology.switches().is_empty() { (1.0, 2.0) } else { (npus, 0.4) };
    let flood = messages * (400.0 + receivers * (15.0 + items / 16.0)) + npus * (items + receivers) * 80.0;
    let phases = f64::from(job.kind.phases().max(1));
    phases * (factor * flood + job.share_count() as f64 * pieces * 150.0)
}

/// One trial's schedule, with valid times. `None` if its rule does not suit the fabric.
pub fn schedule(
    topology: &Topology,
    job: &Job,
    chunking: Chunking,
    trial: u32,
    seed: u64,
) -> Option<(Layout, Transfers)> {
    if variants(topology, job, chunking) == 0 {
        return None;
    }
    let (length, fixed) = (share_in_latencies(topology, job), rule::FIXED.len() as u32);
    // All-reduce starts with the exchange, then takes turns between a hub per share and one for all.
    let (number, central) = match (job.kind.reduces_and_spreads(), trial.checked_sub(1)) {
        (true, None) => {
            let layout = whole(job, chunking);
            return exchange::all_reduce(topology, &layout).map(|transfers| (layout, transfers));
        }
        (true, Some(trial)) if trial < 2 * fixed => (trial / 2, trial % 2 == 1),
        (true, Some(trial)) => (trial - fixed, trial % 4 == 0 && length < ONE_HUB_LENGTH),
        _ => (trial, false),
    };
    let seed = seed.wrapping_add(trial.into());
    follow(topology, job, chunking, Rule::numbered(number, length, seed).fitted(topology, length), central, seed)
}

/// The schedule of one rule. If `central`, each group has a single hub.
fn follow(
    topology: &Topology,
    job: &Job,
    chunking: Chunking,
    mut rule: Rule,
    central: bool,
    seed: u64,
) -> Option<(Layout, Transfers)> {
    if let Chunking::Fixed(pieces) = chunking {
        rule.pieces = pieces.get();
    }
    let layout = if central { whole(job, chunking) } else { Layout::cut(job, &vec![1; rule.pieces as usize]) };
    let hubs = hubs(topology, &layout, central, rule.pieces);

    let mut inward = Transfers::default();
    if layout.ids().any(|id| layout.sources(id) != [hubs[id.index()]]) {
        let copies = spread(&topology.transposed(), &layout, &hubs, |id| layout.sources(id), rule, seed)?;
        inward = mirror::reversed(topology, &layout, &copies);
    }
    if gathers(job) {
        inward = inward.iter().map(|transfer| Transfer { op: Op::Copy, ..transfer }).collect();
    }
    let outward = spread(topology, &layout, &hubs, |id| layout.destinations(id), rule, seed)?;
    let transfers = mirror::sequence(topology, &layout, inward, outward);
    Some((layout, transfers))
}

/// An all-reduce's buffers in as few chunks as `chunking` allows.
fn whole(job: &Job, chunking: Chunking) -> Layout {
    match chunking {
        Chunking::Fixed(pieces) => Layout::cut(job, &vec![1; pieces.get() as usize]),
        Chunking::Auto => Layout::cut_whole(job, &[1]),
    }
}

/// A gather follows the trees of a reduce, with copies.
fn gathers(job: &Job) -> bool {
    job.kind.is_personal() && job.kind.destinations_are(Role::Root)
}

/// Where each chunk is first whole.
fn hubs(topology: &Topology, layout: &Layout, central: bool, pieces: u32) -> Vec<NodeId> {
    let groups = &layout.job.groups;
    let centres: Vec<_> = groups.iter().filter(|_| central).map(|ranks| clusters::centre(topology, ranks)).collect();
    let hub = |id| match (layout.sources(id), layout.destinations(id)) {
        _ if central => centres[layout.chunk(id).group as usize],
        (&[source], _) if !gathers(&layout.job) => source,
        (_, destinations) => destinations[(id.0 / pieces) as usize % destinations.len()],
    };
    layout.ids().map(hub).collect()
}

/// The most trees that one piece of every share needs.
fn items(job: &Job) -> u64 {
    let per_group = |ranks: &Vec<NodeId>| if job.kind.has_root() { 1 } else { ranks.len() as u64 };
    job.groups.iter().map(per_group).sum()
}

fn most_pieces(topology: &Topology, job: &Job, chunking: Chunking) -> u32 {
    match chunking {
        Chunking::Fixed(pieces) => pieces.get(),
        Chunking::Auto => Rule::most_pieces(share_in_latencies(topology, job)),
    }
}
