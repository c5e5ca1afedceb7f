//! Groups that share no link are solved apart, each on its own part of the fabric, and like parts once.

mod part;
mod routes;

use crate::model::collective::Layout;
use crate::model::schedule::Transfers;
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use crate::synth::engine::{Candidate, Cost, Engine, Outcome, Standing, Started, Worker};
use crate::synth::problem::{Budget, Problem, Solve};
use crate::synth::timed::Timed;
use crate::synth::tuning::groups as tuning;
use crate::synth::tuning::portfolio::LISTED_BYTES;
use crate::synth::{Effort, Options, Solution, Stop, SynthError};
use part::{Part, Shape};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// A part reports its progress in so many equal steps, so that the work counted does not depend on the threads.
const TICKS: u32 = 256;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let Problem { topology, job, budget, scale, options, .. } = *problem;
    let (solve, is_asked_for) = (problem.solve_part.ok_or("a part is not split again")?, options.engine.is_some());
    if job.kind.is_custom() {
        return Err("it is not for custom collectives");
    }
    if job.groups.len() == 1 && !is_asked_for {
        return Err("there is one group");
    }
    let work = tuning::SPLIT_SHARE * if budget.strict { budget.work } else { budget.work.max(scale.sweep_work) };
    let steps = if is_asked_for { usize::MAX } else { (work / tuning::STEP_WORK) as usize };
    let sets = routes::split(topology, job, steps).ok_or("finding the groups' routes would take too long")?;
    if job.groups.len() > 1 && sets.iter().filter(|set| !set.links.is_empty()).count() < 2 {
        return Err("the groups share links");
    }
    let mut shapes = Vec::new();
    let parts = sets.into_iter().map(|set| Part::new(topology, job, set, &mut shapes)).collect();
    Ok(Box::new(Groups { problem, split: Some(Split { solve, shapes, parts }) }))
}

struct Groups<'a> {
    problem: &'a Problem<'a>,
    /// Until it is proposed.
    split: Option<Split>,
}

struct Split {
    solve: Solve,
    shapes: Vec<Shape>,
    parts: Vec<Part>,
}

impl<'a> Engine<'a> for Groups<'a> {
    fn least_cost(&self) -> Cost {
        let Problem { scale, .. } = self.problem;
        // The memory is checked by the parts' searches, and before the merge.
        Cost { work: parts_work(self.problem) + scale.moves * tuning::MOVE_WORK, bytes: 0.0, moves: scale.moves }
    }

    fn propose(&mut self, _: &Standing) -> Vec<Candidate<'a>> {
        let (problem, cost) = (self.problem, self.least_cost());
        Vec::from_iter(self.split.take().map(|split| Candidate::new(cost, move |worker| split.run(problem, worker))))
    }

    fn settles(&self, time: Picos) -> Option<Stop> {
        let is_hurried =
            self.split.is_none() && self.problem.options.effort == Effort::Quick && self.problem.is_large();
        (is_hurried && time.0 as f64 <= tuning::QUICK_GAP * self.problem.bound().time.0 as f64)
            .then_some(Stop::EffortSpent)
    }
}

fn parts_work(problem: &Problem<'_>) -> f64 {
    problem.budget.work * if problem.options.engine.is_some() { 1.0 } else { tuning::SOLVE_SHARE }
}

impl Split {
    fn run(&self, problem: &Problem<'_>, worker: Worker<'_>) -> Outcome {
        let (options, count) = (Options { engine: None, ..problem.options.clone() }, self.shapes.len() as f64);
        let budget = Budget { work: parts_work(problem) / count, ..problem.budget };
        let solutions = in_parallel(&self.shapes, &|_| {}, |Shape { topology, job }| {
            let reported = AtomicU32::new(0);
            let progress = |done: f64| {
                let ticks = (done * f64::from(TICKS)) as u32;
                let new = reported.fetch_max(ticks, Ordering::Relaxed)..ticks;
                new.for_each(|_| (worker.progress)(1.0 / f64::from(TICKS) / count));
            };
            (self.solve)(&Problem::new((topology, job), problem.chunking, &options, budget), &progress)
        })?;
        let solutions: Option<Vec<_>> = solutions.into_iter().collect();
        solutions.map(|solutions| self.merge(problem, &solutions)).transpose()
    }

    fn merge(&self, problem: &Problem<'_>, solutions: &[Solution]) -> Result<Timed, SynthError> {
        let moves = self.parts.iter().map(|part| solutions[part.shape].report.usage.transfers as f64).sum();
        let pieces = solutions.iter().map(|solution| solution.schedule.layout.pieces_per_share()).max().unwrap_or(1);
        problem.cost(0.0, pieces, moves, LISTED_BYTES).check_memory()?;
        let (mut chunks, mut transfers) = (Vec::new(), Transfers::default());
        for part in &self.parts {
            part.copy(&solutions[part.shape].schedule, &mut chunks, &mut transfers);
        }
        Timed::listed(problem.topology, &Arc::new(Layout { job: problem.job.clone(), chunks }), transfers)
    }
}
