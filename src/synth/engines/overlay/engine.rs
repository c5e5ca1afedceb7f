//! The overlay's search: one candidate as fine as the work pays for, and variations of it while the work lasts.

use super::{Relays, Settings};
use crate::judge::bound::brief_bound;
use crate::model::collective::{Job, Kind, Layout};
use crate::model::topology::{Direction, Hops, LinkId};
use crate::support::units::{Bytes, Picos};
use crate::synth::cost::Cost;
use crate::synth::engine::{Candidate, Engine, Standing, Started};
use crate::synth::problem::Problem;
use crate::synth::scheduler;
use crate::synth::timed::Timed;
use crate::synth::tuning::overlay as tuning;
use std::sync::Arc;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    if problem.job.kind.phases() == 0 {
        return Err("it needs a collective that reduces over a group or spreads to it");
    }
    let mut engine =
        Unwinding { problem, trial: 0, left: problem.budget.work, needs_relays: false, wants_relays: false };
    engine.wants_relays = engine.ranks_fall_short();
    if !(problem.is_large() || problem.options.engine.is_some() || engine.wants_relays) {
        engine.left *= tuning::SMALL_SHARE;
    }
    Ok(Box::new(engine))
}

struct Unwinding<'a> {
    problem: &'a Problem<'a>,
    trial: u32,
    /// The work that it may yet spend.
    left: f64,
    /// Whether the ranks alone have turned out not to be joined.
    needs_relays: bool,
    /// Whether every candidate has relays, and not just every other.
    wants_relays: bool,
}

impl<'a> Engine<'a> for Unwinding<'a> {
    fn least_cost(&self) -> Cost {
        self.cost(self.problem.fixed_pieces().unwrap_or(if self.cuts_whole() { tuning::LEAST_TREES } else { 1 }), false)
    }

    fn propose(&mut self, standing: &Standing) -> Vec<Candidate<'a>> {
        let (problem, Problem { topology, job, .. }) = (self.problem, self.problem);
        let has_relays = job.relay && job.groups.iter().any(|ranks| ranks.len() < topology.healthy_npus().count());
        self.needs_relays |= has_relays && self.trial == 1 && standing.times == [Picos::NEVER];
        let variations = if job.kind.phases() == 2 { tuning::VARIATIONS } else { tuning::ONE_PHASE_VARIATIONS };
        let variation = variations.get(self.trial as usize).filter(|_| problem.bound().time <= Picos::LIMIT);
        let Some(&(fineness, depth_weight, longest_chain)) = variation else { return Vec::new() };
        let relays = self.needs_relays || self.wants_relays || (has_relays && self.trial % 2 == 1);

        // Each message pays a latency, and the pipeline fills and drains in a few messages.
        let (span, (per_byte, latency)) = (problem.goal().bound.0.max(1) as f64, self.bottleneck());
        let messages = (self.style(false).depth * span / latency.max(span * tuning::LEAST_LATENCY)).sqrt() * fineness;
        let bytes = (span / messages / per_byte).max(tuning::LEAST_BYTES);
        let uncut = if self.cuts_whole() { job.size } else { job.share_bytes(job.groups[0].len()) }.0 as f64;
        let wanted = (uncut / bytes).round().max(1.0);
        let left = if standing.must { standing.left } else { standing.left.min(self.left + self.overdraft()) };
        let least = if self.cuts_whole() { f64::from(tuning::LEAST_TREES).min(wanted) } else { 1.0 };
        let pieces = problem.fixed_pieces().unwrap_or(wanted.min(left / self.cost(1, relays).work).max(least) as u32);
        let cost = self.cost(pieces, relays);
        // With too few pieces it would not beat a variation, or a schedule that is about as near the bound as it gets.
        let has_rival = self.trial > 0 || standing.best.0 as f64 <= tuning::COARSE_GAP * span;
        let is_coarser = has_rival && problem.fixed_pieces().is_none() && f64::from(pieces) < wanted;
        if (cost.work > left || is_coarser) && !(standing.must && self.trial < 2) {
            return Vec::new();
        }

        let mut style = self.style(problem.fixed_pieces().is_none() && f64::from(pieces) < tuning::COARSE * wanted);
        style.depth_weight *= depth_weight;
        let weights = weights(pieces, if problem.fixed_pieces().is_none() { style.taper } else { 0.0 });
        let chunk = uncut / f64::from(pieces);
        let merged = Bytes(bytes as u64);
        let (message, seed, cuts_whole) = (per_byte * chunk.max(bytes), problem.seed(self.trial), self.cuts_whole());
        let relays = match relays {
            false => Relays::None,
            true if self.needs_relays => Relays::All,
            true => Relays::Mates,
        };
        let settings = Settings { relays, message, message_bytes: chunk.max(bytes), style, longest_chain, seed };
        let (deferral, tightenings) = (style.deferral, style.rounds);
        let timing = scheduler::Settings {
            span,
            tail_weight: 1.0,
            deferral,
            message,
            tightenings,
            merged,
            ..Default::default()
        };
        (self.trial, self.left) = (self.trial + 1, self.left - cost.work);
        vec![Candidate::new(cost, move |worker| {
            let layout = if cuts_whole { Layout::cut_whole(job, &weights) } else { Layout::cut(job, &weights) };
            let done = |weight: f64| move |share: f64| (worker.progress)(weight * share);
            let Some(trees) = super::plan(topology, &layout, settings, &done(0.3)) else { return Ok(None) };
            let timing = scheduler::time((topology, &layout), trees, &timing, problem.goal(), &done(0.4));
            let timed = Timed::listed(topology, &Arc::new(layout), timing.transfers);
            (worker.progress)(0.3);
            timed.map(Some)
        })]
    }

    fn overdraft(&self) -> f64 {
        if self.trial <= 1 && self.problem.is_large() {
            self.problem.budget.work * self.style(false).overdraft
        } else {
            0.0
        }
    }
}

impl Unwinding<'_> {
    /// How far an all-reduce's two phases must overlap depends on how long they would take one after the other.
    fn style(&self, is_coarse: bool) -> tuning::Style {
        if self.problem.job.kind.phases() == 1 {
            return if self.problem.job.kind.reduces() { tuning::REDUCING } else { tuning::SPREADING };
        }
        let Problem { topology, job, .. } = self.problem;
        let Hops { order, counts } = Hops::from(topology, vec![job.groups[0][0]], Direction::Forward);
        let across = counts[order[order.len() - 1].index()];
        let is_deep = across >= tuning::DEEP_FROM || topology.nodes() == topology.npus() as usize;
        let (style, most) =
            if is_deep { (tuning::DEEP, tuning::IN_TURN.1) } else { (tuning::SHALLOW, tuning::IN_TURN.0) };
        if self.problem.in_turn() > most {
            return tuning::pipelined(across);
        }
        if is_coarse { tuning::coarse(style) } else { style }
    }

    /// Whether the ranks' own links fall short, as in a server of which only some GPUs are ranks.
    fn ranks_fall_short(&self) -> bool {
        let Problem { topology, job, budget, .. } = self.problem;
        let least = if self.cuts_whole() { tuning::LEAST_TREES } else { self.problem.least_pieces() };
        let gathering =
            |relay| brief_bound(topology, &Job { kind: Kind::AllGather, relay, ..(*job).clone() }).time.0 as f64;
        let npus = topology.healthy_npus().count();
        job.relay
            && job.ranks() < npus
            && npus >= tuning::RELAYS_FROM
            && self.cost(least, true).work <= budget.work
            && gathering(false) > tuning::RELAYS_GAIN * gathering(true)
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
        self.problem.cost(
            moves * tuning::move_work(topology.npus(), !job.kind.spreads()),
            per_share,
            moves,
            tuning::MOVE_BYTES,
        )
    }
}

/// The first and the last pieces are smaller, so that the pipeline fills and drains sooner.
fn weights(pieces: u32, share: f64) -> Vec<u32> {
    let least = tuning::LEAST_WEIGHT;
    let weight = |piece: u32| {
        let from_end = f64::from(piece.min(pieces - 1 - piece)) / f64::from(pieces);
        (1000.0 * (least + (1.0 - least) * (from_end / share).min(1.0))) as u32
    };
    (0..pieces).map(|piece| if share > 0.0 { weight(piece) } else { 1 }).collect()
}
