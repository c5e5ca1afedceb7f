//! Gossip's search: as many rules as its work buys.

use crate::synth::cost::LISTED_BYTES;
use crate::synth::engine::{Candidate, Cost, Engine, Started, Turn, WAVE};
use crate::synth::problem::Problem;
use crate::synth::timed::Timed;
use std::sync::Arc;

/// At any effort a tiny job gets up to so many rules, on so much work. On a DGX-1, one drawn rule in some hundreds finds
/// the best all-gather.
const TINY_JOB_RULES: u32 = 576;
const TINY_JOB_WORK: f64 = 2e8;

/// The work of simulating one move. Measured.
const MOVE_WORK: f64 = 225.0;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    match super::variants(problem.topology, problem.job, problem.chunking) {
        0 => Err("its tables by NPU and chunk would be too large"),
        variants => Ok(Box::new(Gossip { problem, variants, proposed: 0 })),
    }
}

struct Gossip<'a> {
    problem: &'a Problem<'a>,
    variants: u32,
    proposed: u32,
}

impl<'a> Engine<'a> for Gossip<'a> {
    fn least_cost(&self) -> Cost {
        let (Problem { topology, job, chunking, scale, .. }, pieces) = (self.problem, self.problem.least_pieces());
        let moves = scale.moves * f64::from(pieces);
        let work = super::work(topology, job, *chunking).ceil() + (moves * MOVE_WORK).ceil();
        self.problem.cost(work, pieces, moves, LISTED_BYTES)
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        let (problem @ &Problem { topology, job, chunking, budget, .. }, cost) = (self.problem, self.least_cost());
        let usual = self.variants.clamp(budget.candidates, 2 * budget.candidates);
        let wanted = usual.max(if cost.is_tiny() { TINY_JOB_RULES.min((TINY_JOB_WORK / cost.work) as u32) } else { 0 });
        // A few at a time, so that the table can end its turn.
        let trials = self.proposed
            ..wanted.min(self.proposed + WAVE as u32).min(self.proposed.saturating_add((turn.work / cost.work) as u32));
        self.proposed = trials.end;
        let candidate = |trial| {
            Candidate::new(cost, move |worker| {
                let built = super::schedule(topology, job, chunking, trial, problem.seed(0));
                (worker.progress)(1.0);
                built.map(|(layout, transfers)| Timed::listed(topology, &Arc::new(layout), transfers)).transpose()
            })
        };
        trials.map(candidate).collect()
    }
}
