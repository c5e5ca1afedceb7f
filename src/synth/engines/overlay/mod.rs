//! The overlay engine, for large fabrics of any shape: faults, tiers, subsets and groups cost it nothing.
//!
//! It unwinds the switches into a sparse graph of routes (`graph`), grows each chunk's trees on that graph in one sweep
//! (`trees`), and has them timed in one pass. An all-reduce needs no chunk for each rank, only enough trees to even out
//! the loads, so its work grows with the ranks and not with their square.

pub mod engine;
mod graph;
mod rings;
mod slotted;
pub mod style;
mod trees;
mod uplinks;

use crate::model::collective::{ChunkId, Job, Layout};
use crate::model::topology::{NodeId, Topology};
use crate::synth::scheduler::{Side, Trees};
use graph::{Overlay, Unwinder};
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rustc_hash::FxHashSet;
use trees::Grower;

/// A rank's place is judged from so many far-flung others. If the worst is this many times as remote as the best, only
/// this share of the range between gives roots. By hand.
const OUTPOSTS: usize = 8;
const LOPSIDED: f64 = 1.6;
const CENTRAL: f64 = 0.3;

/// Fewer trees cannot even out an all-reduce's loads. By hand.
const LEAST_TREES: u32 = 256;

/// The longest ring that usually gets no other across it. Swept with the styles.
const LONGEST_CHAIN: usize = 8;

/// The healthy NPUs outside a group that join its trees.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relays {
    None,
    /// Those in its ranks' servers, which lend their NICs. Any other would only lengthen the rings.
    OwnServers,
    All,
}

/// What one candidate is told.
#[derive(Clone, Copy)]
struct Recipe {
    relays: Relays,
    /// The time of a message on the slowest tier in picoseconds, and its size.
    message: f64,
    message_bytes: f64,
    style: style::Style,
    longest_chain: usize,
    /// About how long the schedule takes.
    span: f64,
    /// So many chunks in turn go on the same trees.
    repeats: usize,
    seed: u64,
}

/// How the work for each move grows as the tables outgrow the caches. It is 1 at 1,024 NPUs. Measured.
fn cache_factor(topology: &Topology) -> f64 {
    let eighth_root = (f64::from(topology.npus()) / 1024.0).max(0.25).sqrt().sqrt().sqrt();
    eighth_root * eighth_root.sqrt()
}

/// Every chunk's trees, unless the overlay does not join some group.
fn plan(topology: &Topology, layout: &Layout, recipe: Recipe, progress: &dyn Fn(f64)) -> Option<Trees> {
    let (job, mut random) = (&layout.job, Xoshiro256PlusPlus::seed_from_u64(recipe.seed));
    let mut unwinder = Unwinder::new(topology, recipe.longest_chain, Xoshiro256PlusPlus::from_rng(&mut random));
    let others = match recipe.relays {
        Relays::None => Vec::new(),
        Relays::All => topology.healthy_npus().map(|npu| (npu, 0)).collect(),
        Relays::OwnServers => {
            topology.healthy_npus().map(|npu| (npu, topology.hierarchy().islands()[npu.index()])).collect()
        }
    };
    let overlays: Vec<_> = job.groups.iter().map(|ranks| unwinder.overlay(members(ranks, &others))).collect();
    let (mut trees, mut grower) = (Trees::new(topology), Grower::new(topology, job.kind, &overlays, &recipe));
    let sides = [(Side::Inward, job.kind.reduces()), (Side::Outward, job.kind.spreads())];
    let sides: Vec<_> = sides.into_iter().filter_map(|(side, is_needed)| is_needed.then_some(side)).collect();
    let mut flows = |overlay: &Overlay| {
        let pairs = overlay.routes.iter().cartesian_product(&sides);
        pairs.map(|(route, &side)| trees.new_flow(side, &route.links)).collect::<Vec<_>>()
    };
    let (flows, mut tree) = (overlays.iter().map(&mut flows).collect::<Vec<_>>(), Vec::new());
    for alike in sequence(layout, &overlays, &mut random).chunks(recipe.repeats) {
        let (turn, chunk, root) = alike[0];
        let (group, bytes) = (layout.chunk(chunk).group as usize, layout.chunk(chunk).bytes * alike.len() as u64);
        let (overlay, ranks) = (&overlays[group], job.groups[group].len() as u32);
        trees.begin(chunk, overlay.members[root as usize], turn);
        for (nth, &side) in sides.iter().enumerate() {
            grower.grow(overlay, ranks, root, side, bytes, &mut tree).then_some(())?;
            for &id in &tree {
                let ends = overlay.routes[id as usize].ends.map(|member| overlay.members[member as usize]);
                let flow = flows[group][id as usize * sides.len() + nth];
                trees.join(flow, ends[side as usize], ends[1 - side as usize]);
            }
        }
        alike[1..].iter().for_each(|&(turn, chunk, _)| trees.repeat(chunk, turn));
        progress(alike.len() as f64 / layout.chunks.len() as f64);
    }
    Some(trees)
}

/// The ranks in their order, and then those of `others` that share a server with one. Each comes with its server.
fn members(ranks: &[NodeId], others: &[(NodeId, u32)]) -> Vec<NodeId> {
    let is_rank = FxHashSet::from_iter(ranks);
    let servers =
        FxHashSet::from_iter(others.iter().filter(|(npu, _)| is_rank.contains(npu)).map(|&(_, server)| server));
    let relays = others.iter().filter(|(npu, server)| servers.contains(server) && !is_rank.contains(npu));
    ranks.iter().copied().chain(relays.map(|&(npu, _)| npu)).collect()
}

/// The chunks in the order in which they are to travel, each with the share of its group's bytes that goes before it
/// and the rank at its root. Roots take turns in a random order, so that any stretch of time loads the fabric evenly.
fn sequence(layout: &Layout, overlays: &[Overlay], random: &mut Xoshiro256PlusPlus) -> Vec<(f64, ChunkId, u32)> {
    let (Job { kind, groups, root, .. }, mut sequence) = (&layout.job, Vec::new());
    for chunks in layout.chunks.chunk_by(|a, b| a.group == b.group) {
        let (ranks, first) = (groups[chunks[0].group as usize].len(), sequence.len());
        let mut turns = if kind.phases() == 2 {
            central_ranks(&overlays[chunks[0].group as usize], ranks)
        } else {
            Vec::from_iter(0..ranks)
        };
        turns.shuffle(random);
        let (total, mut before) = (chunks.iter().map(|chunk| chunk.bytes.0 as f64).sum::<f64>(), 0.0);
        for turn in 0..chunks.len() {
            let rank = if kind.has_root() { *root as usize } else { turns[turn % turns.len()] };
            // Only where each rank has a share of its own does the root choose the chunk.
            let index =
                if kind.has_root() || kind.phases() == 2 { turn } else { rank * (chunks.len() / ranks) + turn / ranks };
            sequence.push((before / total, ChunkId((first + index) as u32), rank as u32));
            before += chunks[index].bytes.0 as f64;
        }
    }
    sequence.sort_by(|a, b| a.0.total_cmp(&b.0));
    sequence
}

/// The ranks that make good roots: all, unless some are far nearer the middle of the fabric than others, as on a mesh.
fn central_ranks(overlay: &Overlay, ranks: usize) -> Vec<usize> {
    // By member: its hops from the nearest and from the farthest of a few members that lie far apart.
    let (mut nearest, mut farthest) = (vec![u32::MAX; ranks], vec![0; ranks]);
    for _ in 0..OUTPOSTS {
        let outpost = (0..ranks).max_by_key(|&rank| nearest[rank]).unwrap_or(0);
        for (rank, hops) in overlay.hops_from(outpost as u32).into_iter().take(ranks).enumerate() {
            (nearest[rank], farthest[rank]) = (nearest[rank].min(hops), farthest[rank].max(hops));
        }
    }
    let (least, most) = farthest
        .iter()
        .fold((f64::MAX, 0.0), |(least, most), &hops| (least.min(hops.into()), f64::max(most, hops.into())));
    let limit = if most > LOPSIDED * least { least + CENTRAL * (most - least) } else { most };
    (0..ranks).filter(|&rank| f64::from(farthest[rank]) <= limit).collect()
}
