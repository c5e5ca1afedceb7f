//! The textbook algorithms as the portfolio's baseline, or one of them alone.

use super::{Algorithm, Allowance, Draft, Refusal, fastest, in_switch, sends};
use crate::judge::sim::SimError;
use crate::support::units::Picos;
use crate::synth::SynthError;
use crate::synth::engine::{Candidate, Cost, Engine, Outcome, Standing, Started};
use crate::synth::engines::chosen_algorithm;
use crate::synth::problem::Problem;
use crate::synth::timed::Timed;
use crate::synth::tuning::{portfolio::BASELINE_WORK, textbook::WORTH_STRETCHING};

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    match chosen_algorithm(problem.options) {
        None if problem.job.kind.is_custom() && !problem.job.is_point_to_point() => {
            Err("a custom collective has no textbook form")
        }
        only => Ok(Box::new(Textbook { problem, only, has_proposed: false })),
    }
}

struct Textbook<'a> {
    problem: &'a Problem<'a>,
    only: Option<Algorithm>,
    has_proposed: bool,
}

impl<'a> Engine<'a> for Textbook<'a> {
    fn least_cost(&self) -> Cost {
        let moves = self.problem.scale.moves;
        Cost { work: (moves * BASELINE_WORK.0).min(BASELINE_WORK.1), bytes: 0.0, moves }
    }

    /// Once is enough, as the time to beat only falls. The lower it is, the fewer variants are built.
    fn propose(&mut self, &Standing { best, .. }: &Standing) -> Vec<Candidate<'a>> {
        let (problem, only, is_first) = (self.problem, self.only, !std::mem::replace(&mut self.has_proposed, true));
        Vec::from_iter(is_first.then(|| Candidate::new(self.least_cost(), move |_| run(problem, only, best))))
    }

    fn is_baseline(&self) -> bool {
        true
    }
}

fn run(
    problem @ &Problem { topology, job, chunking, budget, options, .. }: &Problem<'_>,
    only: Option<Algorithm>,
    beat: Picos,
) -> Outcome {
    let allowance = match only.is_some() || options.engine.is_some() {
        true if budget.strict => Allowance::Stretched,
        true => Allowance::Unlimited,
        false if budget.strict || beat.0 as f64 <= WORTH_STRETCHING * problem.bound().time.0 as f64 => Allowance::Usual,
        false => Allowance::Stretched,
    };
    let algorithms = if only.is_some() { only.as_slice() } else { Algorithm::ALL };
    // The other algorithms run on the fabric without its reducing switches.
    let draft = match topology.reducing_switches() {
        _ if job.kind.is_custom() && job.is_point_to_point() && algorithms.contains(&Algorithm::Direct) => {
            sends::direct(problem, beat, allowance)
        }
        [] => fastest(topology, job, chunking, algorithms, beat, allowance),
        _ => in_switch::fastest(problem, beat),
    };
    match (draft, only) {
        (Ok(Some(Draft { schedule, algorithm, pieces })), _) => {
            let mut timed = Timed::new(schedule)?;
            timed.label = Some((algorithm.name(), pieces));
            Ok(Some(timed))
        }
        (Ok(None), Some(_)) => Err(SimError::TooLong.into()),
        (Err(Refusal::Mismatch(reason)), Some(algorithm)) => Err(SynthError::NotApplicable { algorithm, reason }),
        (Ok(None) | Err(Refusal::OverBudget | Refusal::Mismatch(_)), _) => Ok(None),
        (Err(Refusal::TooLarge { transfers, needed, limit }), _) => {
            Err(SynthError::TooLarge { transfers, needed, limit })
        }
        (Err(Refusal::Sim(error)), _) => Err(error.into()),
    }
}
