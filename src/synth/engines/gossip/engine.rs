//! Gossip's search: as many rules as its work buys.

use crate::synth::cost::LISTED_BYTES;
use crate::synth::engine::{Candidate, Cost, Engine, Started, Turn};
use crate::synth::problem::Problem;
use crate::synth::timed::Timed;
use std::sync::Arc;

/// Where rules are so cheap that this much work buys more than the usual number, it tries up to so many times the
/// budget's candidates. On a DGX-1, one drawn rule in some hundreds finds the best all-gather.
const CHEAP_WORK: f64 = 1e8;
const CHEAP_CANDIDATES: u32 = 12;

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
        let wanted = usual.max((CHEAP_CANDIDATES * budget.candidates).min((CHEAP_WORK / cost.work) as u32));
        let trials = self.proposed..wanted.min(self.proposed.saturating_add((turn.work / cost.work) as u32));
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
