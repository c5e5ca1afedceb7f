//! Gossip's search: as many rules as the size of a share is worth.

use crate::synth::engine::{Candidate, Cost, Engine, Standing, Started};
use crate::synth::problem::Problem;
use crate::synth::timed::Timed;
use crate::synth::tuning::portfolio::{LISTED_BYTES, NORMAL, WAVE};
use crate::synth::tuning::small_messages as tuning;
use std::sync::Arc;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let Problem { topology, job, chunking, budget, options, scale, .. } = *problem;
    let variants = super::variants(topology, job, chunking);
    let (rules, share) = match super::weight(topology, job) {
        _ if variants == 0 => return Err("its tables by NPU and chunk would be too large"),
        weight if weight <= tuning::ALL_RULES.0 || options.engine.is_some() => {
            let candidates =
                if scale.moves <= tuning::TINY_MOVES { NORMAL.1.max(budget.candidates) } else { budget.candidates };
            (variants.clamp(candidates, 2 * candidates), tuning::ALL_RULES.1)
        }
        weight if weight <= tuning::FEW_RULES.0 => (WAVE as u32, tuning::FEW_RULES.1),
        _ => return Err("it is for small messages"),
    };
    Ok(Box::new(Gossip { problem, rules, share }))
}

struct Gossip<'a> {
    problem: &'a Problem<'a>,
    /// How many it has yet to propose, and the share of the budget that they may take.
    rules: u32,
    share: f64,
}

impl<'a> Engine<'a> for Gossip<'a> {
    fn least_cost(&self) -> Cost {
        let (Problem { topology, job, chunking, scale, .. }, pieces) = (self.problem, self.problem.least_pieces());
        let moves = scale.moves * f64::from(pieces);
        let work = super::work(topology, job, *chunking) as f64 + moves * tuning::MOVE_WORK;
        self.problem.cost(work, pieces, moves, LISTED_BYTES)
    }

    fn propose(&mut self, _: &Standing) -> Vec<Candidate<'a>> {
        let (Problem { topology, job, chunking, options, budget, .. }, cost) = (self.problem, self.least_cost());
        let affordable =
            ((budget.work * self.share / cost.work) as u32).max(if options.engine.is_some() { WAVE as u32 } else { 0 });
        let candidate = |trial| {
            Candidate::new(cost, move |worker| {
                let built = super::schedule(topology, job, *chunking, trial, options.seed);
                (worker.progress)(1.0);
                built.map(|(layout, transfers)| Timed::listed(topology, &Arc::new(layout), transfers)).transpose()
            })
        };
        let rules = std::mem::take(&mut self.rules).min(affordable);
        let far_first = (rules > 0 && job.kind.has_root()).then_some(super::FAR_FIRST);
        (0..rules).chain(far_first).map(candidate).collect()
    }
}
