//! An all-reduce on a grid or any fabric whose links are all alike. Its moves are timed in slots and judged as a
//! stream, at a fifth of the usual work. So it can afford the many small chunks that a deep fabric needs.

use super::style::{self, InSlots, Style};
use super::{LEAST_TREES, LONGEST_CHAIN, Recipe, Relays, cache_factor};
use crate::model::collective::Layout;
use crate::synth::engine::Candidate;
use crate::synth::problem::Problem;
use crate::synth::scale::LEAST_LATENCY;
use crate::synth::scheduler::slots::{self, Slots};
use crate::synth::timed::Timed;
use std::sync::Arc;

/// The work of growing a tree, for each link, on 1,024 NPUs. It feels the caches twice as much as the rest. Measured.
const LINK_WORK: f64 = 55.0;

/// Its share of the work that is left. By hand.
const SHARE: f64 = 0.9;

/// If that buys under this share of the chunks, two go on the same trees. Three would lose 4% on a 64x64 mesh.
const ENOUGH: f64 = 0.8;

/// `None` if slots do not suit the job.
pub fn candidate<'a>(problem: &'a Problem<'a>, work: f64) -> Option<Candidate<'a>> {
    let (Problem { topology, job, .. }, bound) = (problem, problem.goal().bound);
    let link = topology.link(*topology.working_links().first().filter(|_| job.kind.phases() == 2)?);
    let (span, ranks) = (bound.0.max(1) as f64, job.ranks() as f64);
    let latency = (link.latency.0 as f64).max(span * LEAST_LATENCY);
    let InSlots { style, lead, fill } = style::in_slots(problem);
    let wire = (span * latency / fill / f64::from(style::across(problem))).sqrt();
    let fixed = problem.fixed_pieces().map(|pieces| f64::from(pieces) * ranks);
    let wanted = fixed.unwrap_or((job.size.0 as f64 * link.per_byte() / wire).max(LEAST_TREES.into()));

    let tree_work =
        2.0 * LINK_WORK * topology.working_links().len() as f64 * cache_factor(topology) * cache_factor(topology);
    let chunk_work = |repeats: u32| tree_work / f64::from(repeats) + 2.0 * ranks * slots::MOVE_WORK;
    let affordable = |repeats: u32| (SHARE * work / chunk_work(repeats)).min(wanted);
    let repeats = if affordable(1) >= ENOUGH * wanted || wanted < 2.0 * f64::from(LEAST_TREES) { 1 } else { 2 };
    let chunks = fixed.unwrap_or(affordable(repeats).max(LEAST_TREES.into())).floor();

    let (moves, message_bytes) = (2.0 * ranks * chunks, job.size.0 as f64 / chunks);
    slots::suits(topology, job, (moves, message_bytes), bound).then_some(())?;
    let recipe = Recipe {
        relays: Relays::None,
        message: message_bytes * link.per_byte(),
        message_bytes,
        // The trees are grown for all their chunks' bytes at once.
        style: Style { depth_weight: style.depth_weight / f64::from(repeats), ..style },
        longest_chain: LONGEST_CHAIN,
        span,
        repeats: repeats as usize,
        seed: problem.seed(0),
    };
    let cost = problem.cost(chunks * chunk_work(repeats), (chunks / ranks).ceil() as u32, moves, slots::MOVE_BYTES);
    let planning = tree_work / f64::from(repeats) / chunk_work(repeats);
    Some(Candidate::new(cost, move |worker| {
        let layout = Arc::new(match problem.fixed_pieces() {
            Some(pieces) => problem.even_layout(pieces),
            None => Layout::cut_whole(job, &vec![1; chunks as usize]),
        });
        let planned = |share: f64| (worker.progress)(planning * share);
        let Some(trees) = super::plan(topology, &layout, recipe, &planned) else { return Ok(None) };
        let slots = Arc::new(Slots::new(topology, layout.chunks[0].bytes, trees, lead));
        let judged = |more: usize| (worker.progress)((1.0 - planning) * more as f64 / moves);
        Timed::streamed((topology, &layout), slots, worker.spare_core, &judged).map(Some)
    }))
}
