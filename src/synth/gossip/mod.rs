//! The gossip engine, for messages so small that latency sets the time.
//!
//! Each chunk has a hub. A flood with merged messages gives the trees from the hubs to the destinations,
//! and a mirrored flood those from the sources to the hubs. All-reduce may also swap partial sums.

mod exchange;
mod flood;
mod router;
mod rule;
mod spread;
#[cfg(test)]
mod tests;
mod tiers;

use super::mirror;
use crate::collective::{Chunking, Job, Kind, Layout};
use crate::schedule::{Op, Transfer, Transfers};
use crate::topology::{LinkModel, NodeId, Topology};
use crate::units::Picos;
use rule::Rule;
use spread::spread;

/// The most entries in any table by NPU and rumour, or by NPU and route.
const MAX_CELLS: u64 = 1 << 24;

/// The most chunks.
const MAX_CHUNKS: u64 = 1 << 21;

/// How many rules are worth trying, if there is time: the fixed ones and some random ones.
const RULES: u32 = 4 * Rule::FIXED;

/// Above this [`weight`], one hub for a whole all-reduce is not worth a random rule.
const LIGHT: f64 = 0.1;

/// How many trials differ in kind; 0 if the job is too large. Later trials draw more random rules.
pub fn variants(topology: &Topology, job: &Job, chunking: Chunking) -> u32 {
    let (npus, pieces) = (u64::from(topology.npus()), u64::from(most_pieces(topology, job, chunking)));
    let cells = npus.saturating_mul(rumours(job).saturating_mul(pieces).max(topology.links().len() as u64));
    if cells > MAX_CELLS || job.share_count().saturating_mul(pieces) > MAX_CHUNKS {
        0
    } else if job.kind == Kind::AllReduce {
        1 + Rule::FIXED + RULES
    } else {
        RULES
    }
}

/// Roughly the nanoseconds that one trial takes.
pub fn work(topology: &Topology, job: &Job, chunking: Chunking) -> u64 {
    let (npus, links) = (f64::from(topology.npus()), topology.links().len() as f64);
    let pieces = f64::from(most_pieces(topology, job, chunking));
    let rumours = rumours(job) as f64 * pieces;
    let merged = links * 2.0 * (npus.log2() + weight(topology, job) * rumours.sqrt());
    let messages =
        if topology.link_model() == LinkModel::Pipelined { 2.0 * npus * rumours } else { merged.min(npus * rumours) };
    let receivers = if topology.switches().is_empty() { 1.0 } else { npus };
    let flood = messages * (400.0 + receivers * (15.0 + rumours / 16.0)) + npus * (rumours + receivers) * 80.0;
    let phases = if job.kind == Kind::AllReduce { 2.0 } else { 1.0 };
    (phases * (flood + job.share_count() as f64 * pieces * 150.0)) as u64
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
    // All-reduce starts with the exchange, then takes turns between a hub per share and one for all.
    let (number, central) = match (job.kind, trial.checked_sub(1)) {
        (Kind::AllReduce, None) => {
            let layout = whole(job, chunking);
            return exchange::all_reduce(topology, &layout).map(|transfers| (layout, transfers));
        }
        (Kind::AllReduce, Some(trial)) if trial < 2 * Rule::FIXED => (trial / 2, trial % 2 == 1),
        (Kind::AllReduce, Some(trial)) => (trial - Rule::FIXED, trial % 4 == 0 && weight(topology, job) < LIGHT),
        _ => (trial, false),
    };
    let seed = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(trial.into());
    let mut rule = Rule::new(number, topology, weight(topology, job), seed);
    if let Chunking::Fixed(pieces) = chunking {
        rule.pieces = pieces.get();
    }
    let layout = if central { whole(job, chunking) } else { Layout::cut(job, &vec![1; rule.pieces as usize]) };
    let hubs = hubs(topology, &layout, central, rule.pieces);

    let mut inward = Transfers::default();
    if layout.ids().any(|id| layout.sources(id) != [hubs[id.index()]]) {
        let copies = spread(&topology.transposed(), &layout, &hubs, |id| layout.sources(id), rule, seed)?;
        inward = mirror::reductions(topology, &layout, &copies);
    }
    if job.kind == Kind::Gather {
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
        Chunking::Auto => {
            // A broadcast has one share per group, as large as the buffer.
            let mut chunks = Layout::cut(&Job { kind: Kind::Broadcast, ..job.clone() }, &[1]).chunks;
            chunks.iter_mut().for_each(|chunk| chunk.sources = chunk.destinations.clone());
            Layout { job: job.clone(), chunks }
        }
    }
}

/// Where each chunk is first whole.
fn hubs(topology: &Topology, layout: &Layout, central: bool, pieces: u32) -> Vec<NodeId> {
    let groups = &layout.job.groups;
    let centres: Vec<_> = groups.iter().filter(|_| central).map(|ranks| tiers::centre(topology, ranks)).collect();
    let hub = |id| match (layout.sources(id), layout.destinations(id)) {
        _ if central => centres[layout.chunk(id).group as usize],
        (&[source], _) if layout.job.kind != Kind::Gather => source,
        (_, destinations) => destinations[(id.0 / pieces) as usize % destinations.len()],
    };
    layout.ids().map(hub).collect()
}

/// The most trees that one piece of every share needs.
fn rumours(job: &Job) -> u64 {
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
    let shares = if job.kind == Kind::Custom { job.custom.len() } else { job.groups[0].len() };
    let (bytes, links) = (job.share_bytes(shares).0 as f64, topology.links());
    let wire: f64 = links.iter().map(|link| bytes / link.bandwidth.bytes_per_second()).sum();
    wire / links.iter().map(|link| link.latency).sum::<Picos>().max(Picos(1)).seconds()
}
