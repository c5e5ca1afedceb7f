//! The textbook algorithms as the portfolio's baseline, or one of them alone.

use super::choose::{MOVES, STRETCH};
use super::{Algorithm, Allowance, Draft, Refusal, fastest, in_switch, sends};
use crate::judge::sim::SimError;
use crate::support::units::Picos;
use crate::synth::SynthError;
use crate::synth::engine::{Candidate, Cost, Engine, Outcome, Started, Turn, Worker};
use crate::synth::problem::{Problem, View};
use crate::synth::timed::Timed;

/// The work for each move, and in all at the usual size. Measured.
const MOVE_WORK: f64 = 25e3;
const MOST_WORK: f64 = 4e8;

/// The moves of a variant for each unit of the budget, and at least. By hand: planning them takes a tenth of the time.
const MOVES_PER_WORK: f64 = 1e-4;
const LEAST_MOVES: f64 = 4e4;

/// A job past the usual size is tried if its best time is so many times the bound. By hand: nearer than that, the
/// algorithms would double the search's time for nothing.
const WORTH_STRETCHING: f64 = 1.15;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    if problem.job.kind.is_custom() && !problem.job.is_point_to_point() {
        return Err("a custom collective has no textbook form");
    }
    Ok(Box::new(Textbook { problem, only: None, has_proposed: false }))
}

pub fn start_one<'a>(problem: &'a Problem<'a>, algorithm: Algorithm) -> Box<dyn Engine<'a> + 'a> {
    Box::new(Textbook { problem, only: Some(algorithm), has_proposed: false })
}

struct Textbook<'a> {
    problem: &'a Problem<'a>,
    only: Option<Algorithm>,
    has_proposed: bool,
}

impl<'a> Engine<'a> for Textbook<'a> {
    fn least_cost(&self) -> Cost {
        let moves = self.problem.scale.moves;
        Cost { work: (moves * MOVE_WORK).min(MOST_WORK), bytes: 0.0, moves }
    }

    /// Once is enough, as the time to beat only falls. The lower it is, the fewer variants are built.
    fn propose(&mut self, &Turn { best, work, needs_schedule, .. }: &Turn) -> Vec<Candidate<'a>> {
        let (problem, only, is_first) = (self.problem, self.only, !std::mem::replace(&mut self.has_proposed, true));
        let allowance = match needs_schedule {
            true => Allowance::Unlimited,
            _ if work < STRETCH * MOST_WORK
                || problem.budget.is_brief
                || best.0 as f64 <= WORTH_STRETCHING * problem.bound().time.0 as f64 =>
            {
                Allowance::Within((problem.budget.work * MOVES_PER_WORK).clamp(LEAST_MOVES, MOVES) as u32)
            }
            _ => Allowance::Stretched,
        };
        let is_first = is_first && (only.is_some() || problem.view == View::Real || !problem.is_not_worth_more(best));
        let counted = move |worker: Worker<'_>| {
            // Elsewhere it runs on top of the budget. A large job is past a sketch's allowance, and takes no work.
            if problem.budget.is_sketch && !problem.is_large() {
                (worker.progress)(1.0);
            }
            run(problem, only, best, allowance)
        };
        Vec::from_iter(is_first.then(|| Candidate::new(self.least_cost(), counted)))
    }
}

fn run(problem: &Problem<'_>, only: Option<Algorithm>, beat: Picos, allowance: Allowance) -> Outcome {
    let Problem { topology, job, chunking, .. } = *problem;
    let algorithms = if only.is_some() { only.as_slice() } else { Algorithm::ALL };
    // The other algorithms run on the fabric without its reducing switches.
    let draft = match topology.reducing_switches() {
        _ if job.kind.is_custom() && job.is_point_to_point() && algorithms.contains(&Algorithm::Direct) => {
            sends::direct(problem, beat, allowance)
        }
        [] => fastest(topology, job, chunking, algorithms, beat, allowance),
        _ => in_switch::fastest(problem, beat, only.is_some()),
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
