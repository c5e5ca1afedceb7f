//! The overlay's search: one candidate as fine as the work pays for, and variations of it while the work lasts.

use super::{LEAST_TREES, LONGEST_CHAIN, Recipe, Relays, cache_factor, slotted, style};
use crate::model::collective::Layout;
use crate::model::topology::LinkId;
use crate::support::units::{Bytes, Picos};
use crate::synth::cost::Cost;
use crate::synth::engine::{Candidate, Engine, Started, Turn};
use crate::synth::pipeline::tapered;
use crate::synth::problem::Problem;
use crate::synth::scale::LEAST_LATENCY;
use crate::synth::scheduler;
use crate::synth::timed::Timed;
use std::sync::Arc;

/// How one candidate differs from the first.
struct Variation {
    /// The factors on the piece count and on the depth's weight.
    fineness: f64,
    depth_weight: f64,
    /// The longest ring that gets no other across it.
    longest_chain: usize,
}

/// Swept with the styles.
const FIRST: Variation = Variation { fineness: 1.0, depth_weight: 1.0, longest_chain: LONGEST_CHAIN };
const VARIATIONS: [Variation; 4] = [
    FIRST,
    Variation { fineness: 0.5, longest_chain: 4, ..FIRST },
    Variation { fineness: 0.5, depth_weight: 0.5, ..FIRST },
    Variation { fineness: 2.0, ..FIRST },
];
const ALL_REDUCE_VARIATIONS: [Variation; 4] = [
    FIRST,
    Variation { fineness: 2.0, ..FIRST },
    Variation { depth_weight: 0.5, ..FIRST },
    Variation { fineness: 0.5, depth_weight: 2.0, ..FIRST },
];

/// Use the coarse style if the budget buys under this share of the pieces. By hand.
const COARSE: f64 = 0.7;

/// With fewer pieces than it wants, it ends over so many times the bound. By hand.
const COARSE_GAP: f64 = 1.1;

/// A message has at least so many bytes. By hand.
const LEAST_BYTES: f64 = 64.0;

/// The most passes after the first, for the variations of a small job that then take at most so much work.
/// Four gain up to 3%.
const EXTRA_PASSES: u32 = 4;
const WORK_WITH_PASSES: f64 = 5e8;

/// The share of a candidate's work that is one pass. Planning and judging have half of the rest each. Measured.
const PASS_SHARE: f64 = 0.4;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    if problem.job.kind.phases() == 0 {
        return Err("it needs a collective that reduces over a group or spreads to it");
    }
    Ok(Box::new(Overlaying { problem, has_tried_slots: false, is_slotted: false, trial: 0, needs_relays: false }))
}

struct Overlaying<'a> {
    problem: &'a Problem<'a>,
    /// Whether it has looked at slots, and whether they suited.
    has_tried_slots: bool,
    is_slotted: bool,
    trial: u32,
    /// Whether the ranks alone have turned out not to be joined.
    needs_relays: bool,
}

impl<'a> Engine<'a> for Overlaying<'a> {
    fn least_cost(&self) -> Cost {
        self.cost(self.least_pieces(), false)
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        let (problem, Problem { topology, job, .. }) = (self.problem, self.problem);
        let variations = if job.kind.phases() == 2 { ALL_REDUCE_VARIATIONS } else { VARIATIONS };
        let variation = variations.get(self.trial as usize).filter(|_| problem.bound().time <= Picos::LIMIT);
        let Some(&Variation { fineness, depth_weight, longest_chain }) = variation else { return Vec::new() };
        if !std::mem::replace(&mut self.has_tried_slots, true)
            && let Some(candidate) = slotted::candidate(problem, turn.work.min(problem.budget.work))
            && (candidate.cost.work <= turn.work || turn.needs_schedule)
        {
            self.is_slotted = true;
            return vec![candidate];
        }
        let (relays, is_free_to_cut) = (self.relays(turn), problem.fixed_pieces().is_none());

        // Each message pays a latency, and the pipeline fills and drains in a few messages.
        let (span, (per_byte, latency)) = (problem.goal().bound.0.max(1) as f64, self.bottleneck());
        let messages = (style::of(problem, false).depth * span / latency.max(span * LEAST_LATENCY)).sqrt() * fineness;
        let bytes = (span / messages / per_byte).max(LEAST_BYTES);
        let uncut = if self.cuts_whole() { job.size } else { job.share_bytes(job.groups[0].len()) }.0 as f64;
        let (wanted, affordable) =
            ((uncut / bytes).round().max(1.0), turn.work / self.cost(1, relays != Relays::None).work);
        let pieces = problem.fixed_pieces().unwrap_or(wanted.min(affordable.max(self.least_pieces().into())) as u32);
        let mut cost = self.cost(pieces, relays != Relays::None);
        // With too few pieces it would not beat a variation, or a schedule that is about as near the bound as it gets.
        let has_rival = self.trial > 0 || self.is_slotted || turn.best.0 as f64 <= COARSE_GAP * span;
        let is_coarser = has_rival && is_free_to_cut && f64::from(pieces) < wanted;
        if (cost.work > turn.work || is_coarser) && !(turn.needs_schedule && self.trial < 2) {
            return Vec::new();
        }

        let spare =
            if problem.is_large() || self.trial == 0 { 0.0 } else { turn.work.min(WORK_WITH_PASSES) / cost.work - 1.0 };
        let extra_passes = EXTRA_PASSES.min((spare / PASS_SHARE) as u32);
        let whole = 1.0 + PASS_SHARE * f64::from(extra_passes);
        cost.work *= whole;
        cost.bytes *= if extra_passes > 0 { scheduler::PASSES_BYTES / scheduler::ONE_PASS_BYTES } else { 1.0 };

        let mut style = style::of(problem, is_free_to_cut && f64::from(pieces) < COARSE * wanted);
        style.depth_weight *= depth_weight;
        let weights = tapered(pieces, if is_free_to_cut { style.taper } else { 0.0 });
        let (message_bytes, seed, cuts_whole) =
            (bytes.max(uncut / f64::from(pieces)), problem.seed(self.trial), self.cuts_whole());
        let recipe = Recipe {
            relays,
            message: per_byte * message_bytes,
            message_bytes,
            style,
            longest_chain,
            span,
            repeats: 1,
            seed,
        };
        let settings = scheduler::Settings {
            span,
            tail_weight: 1.0,
            deferral: style.deferral,
            message: recipe.message,
            tightenings: style.tightenings,
            merged: Bytes((bytes * style.merged) as u64),
            extra_passes,
            ..Default::default()
        };
        self.trial += 1;
        vec![Candidate::new(cost, move |worker| {
            let layout = if cuts_whole { Layout::cut_whole(job, &weights) } else { Layout::cut(job, &weights) };
            let done = |weight: f64| move |share: f64| (worker.progress)(weight * share / whole);
            let half_rest = done((1.0 - PASS_SHARE) / 2.0);
            let Some(trees) = super::plan(topology, &layout, recipe, &half_rest) else { return Ok(None) };
            let timing = scheduler::time((topology, &layout), trees, &settings, problem.goal(), &done(PASS_SHARE));
            let timed = Timed::listed(topology, &Arc::new(layout), timing.transfers);
            half_rest(1.0);
            timed.map(Some)
        })]
    }
}

impl Overlaying<'_> {
    /// Every other candidate has relays, and all do where the ranks' own links fall short.
    fn relays(&mut self, turn: &Turn) -> Relays {
        let problem @ Problem { topology, job, budget, .. } = self.problem;
        let has_outsiders = job.relay && job.groups.iter().any(|ranks| ranks.len() < topology.healthy_npus().count());
        self.needs_relays |= has_outsiders && self.trial == 1 && turn.times == [Picos::NEVER];
        let is_affordable = self.cost(self.least_pieces(), true).work <= budget.work;
        match self.needs_relays {
            true => Relays::All,
            _ if has_outsiders && (self.trial % 2 == 1 || is_affordable && problem.gains_from_relays()) => {
                Relays::OwnServers
            }
            _ => Relays::None,
        }
    }

    fn least_pieces(&self) -> u32 {
        if self.cuts_whole() { LEAST_TREES } else { self.problem.least_pieces() }
    }

    /// Whether the chunks need not follow the ranks' shares, so that their number is free.
    fn cuts_whole(&self) -> bool {
        self.problem.job.kind.phases() == 2 && self.problem.fixed_pieces().is_none()
    }

    /// The picoseconds per byte and the latency of the links that set the bound, on average.
    fn bottleneck(&self) -> (f64, f64) {
        let Problem { topology, .. } = self.problem;
        let links = self.problem.bottleneck();
        let speed = |id: &LinkId| topology.link(*id).bandwidth.bytes_per_second();
        let total = links.iter().map(speed).sum::<f64>().max(1.0);
        let mean = |of: &dyn Fn(LinkId) -> f64| links.iter().map(|id| speed(id) * of(*id)).sum::<f64>() / total;
        (mean(&|id| topology.link(id).per_byte()).max(1e-6), mean(&|id| topology.link(id).latency.0 as f64))
    }

    fn cost(&self, pieces: u32, relays: bool) -> Cost {
        let Problem { topology, job, .. } = self.problem;
        let in_group = |ranks: &Vec<_>| {
            let chunks = if self.cuts_whole() || job.kind.has_root() { 1 } else { ranks.len() };
            chunks as f64 * if relays { f64::from(topology.npus()) } else { ranks.len() as f64 }
        };
        let moves = job.groups.iter().map(in_group).sum::<f64>() * f64::from(job.kind.phases()) * f64::from(pieces);
        let per_share = if self.cuts_whole() { pieces.div_ceil(job.groups[0].len() as u32) } else { pieces };
        // Measured.
        let move_work = cache_factor(topology)
            * match (job.kind.reduces(), job.kind.spreads()) {
                (false, _) => 900.0,
                (true, true) => 1100.0,
                (true, false) => 1300.0,
            };
        self.problem.cost(moves * move_work, per_share, moves, scheduler::ONE_PASS_BYTES)
    }
}
