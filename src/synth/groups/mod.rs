//! Groups that share no link are solved apart, each on its own part of the fabric, and like parts once.

mod part;
mod routes;

use super::cost::LISTED_BYTES;
use super::engine::Outcome;
use super::problem::Problem;
use super::timed::Timed;
use super::{Solution, SynthError};
use crate::model::collective::{Job, Layout};
use crate::model::schedule::Transfers;
use crate::model::topology::Topology;
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use part::{Part, Pattern};
use std::sync::Arc;

pub const NAME: &str = "groups";

/// The share of the work for solving the parts. By hand: the rest is for engines that also use the idle links.
const SOLVE_SHARE: f64 = 0.4;

/// Finding the parts may take this share of the work, or of routing every chunk once if that is more. By hand.
const SPLIT_SHARE: f64 = 0.1;

/// The work of looking at one link on the way, and of merging and simulating one move. By hand.
const STEP_WORK: f64 = 10.0;
const MOVE_WORK: f64 = 300.0;

/// Solves a part, and tells of its progress. A strict budget may pay for no schedule.
type Solve = fn(&Problem<'_>, &(dyn Fn(f64) + Sync)) -> Result<Option<Solution>, SynthError>;

pub struct Split {
    patterns: Vec<Pattern>,
    parts: Vec<Part>,
    /// For all patterns together.
    work: f64,
}

/// The error says why the job is solved whole. If this step `is_alone`, it has all the work and takes a single group too.
pub fn split(problem: &Problem<'_>, is_alone: bool) -> Result<Split, &'static str> {
    let Problem { topology, job, budget, scale, .. } = *problem;
    let work = budget.work * if is_alone { 1.0 } else { SOLVE_SHARE };
    if job.kind.is_custom() {
        return Err("it is not for custom collectives");
    } else if job.groups.len() == 1 && !is_alone {
        return Err("there is one group");
    } else if budget.strict && work + scale.moves * MOVE_WORK > budget.work {
        return Err("the work that is left buys no candidate");
    }
    let splitting = SPLIT_SHARE * if budget.strict { budget.work } else { budget.work.max(scale.sweep_work) };
    let steps = if is_alone { usize::MAX } else { (splitting / STEP_WORK) as usize };
    let sets = routes::split(topology, job, steps, false).ok_or("finding the groups' routes would take too long")?;
    Split::of(problem, sets, work).ok_or("the groups share links")
}

/// For a sketch, which takes custom collectives too, and finds the routes from a few ranks of each group.
pub fn split_unmerged(problem: &Problem<'_>) -> Option<Split> {
    let Problem { topology, job, budget, .. } = *problem;
    let steps = (job.groups.len() > 1).then_some((SOLVE_SHARE * budget.work / STEP_WORK) as usize)?;
    Split::of(problem, routes::split(topology, job, steps, true)?, budget.work)
}

impl Split {
    fn of(&Problem { topology, job, .. }: &Problem<'_>, sets: Vec<routes::GroupSet>, work: f64) -> Option<Self> {
        if job.groups.len() > 1 && sets.iter().filter(|set| !set.links.is_empty()).count() < 2 {
            return None;
        }
        let mut patterns = Vec::new();
        let parts = sets.into_iter().map(|set| Part::new(topology, job, set, &mut patterns)).collect();
        Some(Self { patterns, parts, work })
    }

    pub fn patterns(&self) -> impl Iterator<Item = (&Arc<Topology>, &Job)> {
        self.patterns.iter().map(|pattern| (&pattern.topology, &pattern.job))
    }

    /// The time of all parts at once and how long they hold each link, from those of each pattern.
    pub fn side_by_side(&self, whole: &Topology, patterns: &[(Picos, Vec<Picos>)]) -> (Picos, Vec<Picos>) {
        let mut busy = vec![Picos::ZERO; whole.links().len()];
        for part in &self.parts {
            part.links.iter().zip(&patterns[part.pattern].1).for_each(|(link, &time)| busy[link.index()] = time);
        }
        (patterns.iter().map(|pattern| pattern.0).max().unwrap_or_default(), busy)
    }

    /// The merged schedule, and the work that it took.
    pub fn solve(&self, problem: &Problem<'_>, solve: Solve, progress: &(dyn Fn(f64) + Sync)) -> (Outcome, u64) {
        let (each, share) = (self.work / self.patterns.len() as f64, self.work / problem.budget.work);
        let solve = |Pattern { topology, job }: &Pattern| {
            solve(&problem.part(topology, job, each), &|done| progress(done * each / problem.budget.work))
        };
        match in_parallel(&self.patterns, &|done| progress(done * share), solve).map(Option::<Vec<_>>::from_iter) {
            Ok(Some(solutions)) => {
                let work = solutions.iter().map(|solution| solution.search.work).sum::<u64>();
                (self.merge(problem, &solutions).map(Some), work + (problem.scale.moves * MOVE_WORK) as u64)
            }
            failed => (failed.map(|_| None), self.work as u64),
        }
    }

    fn merge(&self, problem: &Problem<'_>, solutions: &[Solution]) -> Result<Timed, SynthError> {
        let moves = self.parts.iter().map(|part| solutions[part.pattern].report.usage.transfers as f64).sum();
        let pieces = solutions.iter().map(|solution| solution.schedule.layout.pieces_per_share()).max().unwrap_or(1);
        problem.cost(0.0, pieces, moves, LISTED_BYTES).check_memory()?;
        let (mut chunks, mut transfers) = (Vec::new(), Transfers::default());
        for part in &self.parts {
            part.copy(&solutions[part.pattern].schedule, &mut chunks, &mut transfers);
        }
        Timed::listed(problem.topology, &Arc::new(Layout { job: problem.job.clone(), chunks }), transfers)
    }
}
