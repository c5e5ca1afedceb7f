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
mod ranking;
mod rule;
mod spread;
#[cfg(test)]
mod tests;
mod timetable;

use crate::model::collective::{Chunking, Job, Layout, Role};
use crate::model::schedule::{Op, Transfer, Transfers};
use crate::model::topology::{LinkModel, NodeId, Topology};
use crate::support::units::Picos;
use crate::synth::mirror;
use crate::synth::tuning::gossip::{LIGHT, MAX_CELLS, MAX_CHUNKS, ONE_HUB_EVERY, RULES, nanos};
use rule::Rule;
use spread::spread;

/// The trial that serves far destinations first.
pub const FAR_FIRST: u32 = u32::MAX;

/// How many trials differ in kind; 0 if the job is too large. Later trials draw more random rules.
pub fn variants(topology: &Topology, job: &Job, chunking: Chunking) -> u32 {
    let (npus, pieces) = (u64::from(topology.npus()), u64::from(most_pieces(topology, job, chunking)));
    let cells = npus.saturating_mul(items(job).saturating_mul(pieces).max(topology.links().len() as u64));
    if cells > MAX_CELLS || job.share_count().saturating_mul(pieces) > MAX_CHUNKS {
        0
    } else if job.kind.reduces_and_spreads() {
        1 + Rule::FIXED + RULES
    } else {
        RULES
    }
}

/// Roughly the nanoseconds that one trial takes.
pub fn work(topology: &Topology, job: &Job, chunking: Chunking) -> u64 {
    let (npus, links) = (f64::from(topology.npus()), topology.links().len() as f64);
    let pieces = f64::from(most_pieces(topology, job, chunking));
    let items = items(job) as f64 * pieces;
    let merged = links * 2.0 * (npus.log2() + weight(topology, job) * items.sqrt());
    let messages =
        if topology.link_model() == LinkModel::Pipelined { 2.0 * npus * items } else { merged.min(npus * items) };
    let receivers = if topology.switches().is_empty() { 1.0 } else { npus };
    let flood = messages * (nanos::MESSAGE + receivers * (nanos::OFFER + items * nanos::OFFERED_ITEM))
        + npus * (items + receivers) * nanos::CELL;
    let phases = f64::from(job.kind.phases().max(1));
    (phases * (flood + job.share_count() as f64 * pieces * nanos::CHUNK)) as u64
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
    if trial == FAR_FIRST {
        return follow(topology, job, chunking, Rule::far_first(topology, weight(topology, job)), false, seed);
    }
    // All-reduce starts with the exchange, then takes turns between a hub per share and one for all.
    let (number, central) = match (job.kind.reduces_and_spreads(), trial.checked_sub(1)) {
        (true, None) => {
            let layout = whole(job, chunking);
            return exchange::all_reduce(topology, &layout).map(|transfers| (layout, transfers));
        }
        (true, Some(trial)) if trial < 2 * Rule::FIXED => (trial / 2, trial % 2 == 1),
        (true, Some(trial)) => (trial - Rule::FIXED, trial % ONE_HUB_EVERY == 0 && weight(topology, job) < LIGHT),
        _ => (trial, false),
    };
    let seed = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(trial.into());
    follow(topology, job, chunking, Rule::new(number, topology, weight(topology, job), seed), central, seed)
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
        Chunking::Auto => Rule::pieces(weight(topology, job)),
    }
}

/// A share's wire time over the latency, each summed over the links.
pub fn weight(topology: &Topology, job: &Job) -> f64 {
    let shares = if job.kind.is_custom() { job.custom.len() } else { job.groups[0].len() };
    let (bytes, links) = (job.share_bytes(shares).0 as f64, topology.links());
    let wire: f64 = links.iter().map(|link| bytes * link.per_byte()).sum();
    wire / links.iter().map(|link| link.latency).sum::<Picos>().0.max(1) as f64
}
