//! Synthesis within a fixed amount of work, in about a nanosecond of one core each. The search proper always
//! finishes a schedule, however long that takes; this gives up instead.

use super::candidate::{Candidate, Problem};
use super::folded::Symmetric;
use super::routing::{Goal, Recipe, Scale, symmetric};
use super::trials::Trials;
use super::{Effort, Options, Search, Solution, Stop, SynthError, matching, reach, search};
use crate::bound::Bound;
use crate::collective::{Chunking, Collective, Job, Kind, Layout};
use crate::report::Report;
use crate::sim::SimError;
use crate::topology::Topology;
use crate::units::Picos;
use std::sync::Arc;

/// The most that a quick search spends on small candidates.
const QUICK_WORK: f64 = 2.5e8;

/// The textbook algorithms' work for each task of the routing engine, and in all.
const TEXTBOOK_WORK: (f64, f64) = (25e3, 4e8);

/// Nearer to the bound than this, no further candidate is tried.
const GAP: f64 = 0.03;

/// With fewer sweeps, routes are too uneven to stand for the fabric.
const LEAST_SWEEPS: u32 = 2;

/// About the work of [`crate::bound::lower_bound`], whose searches are capped but whose set-up is not.
pub fn bound_work(topology: &Topology) -> f64 {
    let links = topology.links().len() as f64;
    (100.0 * links * topology.nodes() as f64).min(1.5e8) + 2e3 * links
}

/// The least work for which [`synthesize_within`] gives a schedule.
pub fn least_work(topology: &Topology, job: &Job, chunking: Chunking) -> f64 {
    let topology = Arc::new(topology.clone());
    cheapest(&problem(&topology, job, chunking, 0)) + bound_work(&topology)
}

/// The fastest schedule that `work` pays for, if any: a quick search where that fits, and single candidates with
/// what is left. `bound` is called at most once, and only if there will be a schedule.
pub fn synthesize_within(
    topology: &Topology,
    collective: &Collective,
    seed: u64,
    work: f64,
    bound: impl FnOnce() -> Bound,
) -> Result<Option<Solution>, SynthError> {
    let job = Job::new(collective, topology)?;
    let mut left = work - bound_work(topology);
    if left < 0.0 || least_work(topology, &job, collective.chunks) > work {
        return Ok(None);
    }
    reach::check(topology, &job)?;
    let topology = Arc::new(topology.clone());
    let mut problem = problem(&topology, &job, collective.chunks, seed);
    let mut searched = None;
    if quick_search_work(&problem) <= left {
        left -= quick_search_work(&problem);
        let options = Options { seed, effort: Effort::Quick, algorithm: None };
        searched = Some(search::run(&topology, &job, collective.chunks, &options, &|_| {})?);
    }
    let bound = searched.as_ref().map_or_else(bound, |solution| solution.report.bound.clone());
    let net = bound.time - topology.startup();
    problem.goal = Goal { bound: net, enough: Picos((net.0 as f64 * (1.0 + GAP)) as u64) };
    problem.scale = Scale::new(&topology, &job, net);
    let enough = problem.goal.enough + topology.startup();
    let to_beat = searched.as_ref().map_or(Picos::NEVER, |solution| solution.report.time);

    let mut trials = Trials::new(left, &|_| {});
    for pick in [flood, routes] {
        if trials.time().min(to_beat) > enough
            && let Some(candidate) = pick(&problem, left)
        {
            left -= candidate.work(&problem);
            trials.run(&problem, &[candidate])?;
        }
    }
    let Some((timed, engine)) = trials.best.filter(|(timed, _)| timed.schedule.time < to_beat) else {
        return searched.map(Some).ok_or(SimError::TooLong.into());
    };
    let (schedule, usage) = timed.verified()?;
    let search = Search {
        engine,
        chunks: schedule.layout.pieces_per_share(),
        candidates: trials.count + searched.map_or(0, |solution| solution.search.candidates),
        stop: if schedule.time <= enough { Stop::MetLowerBound } else { Stop::EffortSpent },
    };
    Ok(Some(Solution { report: Report::new(&schedule, bound, usage), schedule, search }))
}

/// The simulated time of a verified schedule found by symmetry, which is never unfolded. `None` if the job has no
/// symmetry or, unless `insist`, if `work` does not pay for it.
pub fn symmetric_time(
    topology: &Topology,
    job: &Job,
    chunking: Chunking,
    seed: u64,
    work: f64,
    insist: bool,
) -> Result<Option<Picos>, SynthError> {
    if !insist && Symmetric::least_work(topology, job, chunking) > work {
        return Ok(None);
    }
    let Some(symmetry) = symmetric::find(topology, job, false) else { return Ok(None) };
    let found = Symmetric::find((&Arc::new(topology.clone()), &symmetry), job, chunking, seed, work, &|_| {})?;
    Ok(found.map(|found| found.time()))
}

fn problem<'a>(topology: &'a Arc<Topology>, job: &'a Job, chunking: Chunking, seed: u64) -> Problem<'a> {
    let (scale, goal) = (Scale::new(topology, job, Picos::ZERO), Goal { bound: Picos::ZERO, enough: Picos::ZERO });
    Problem { topology, job, chunking, seed, scale, goal }
}

/// The work of the smallest candidate of any engine.
fn cheapest(problem: &Problem<'_>) -> f64 {
    let pieces = problem.least_pieces();
    let routed = problem.scale.work(&recipe(problem, pieces, LEAST_SWEEPS));
    let flooded = Candidate::Matching { pieces, trial: 0 }.work(problem);
    if matching::applies(problem.topology, problem.job) { routed.min(flooded) } else { routed }
}

fn quick_search_work(problem: &Problem<'_>) -> f64 {
    let Problem { topology, job, scale, .. } = problem;
    let probes = if topology.switches().is_empty() { 1.0 } else { 2.0 };
    let routing = probes * scale.work(&Recipe::new(job.kind, problem.least_pieces(), 0.0));
    let textbook = if job.kind == Kind::Custom { 0.0 } else { (scale.tasks * TEXTBOOK_WORK.0).min(TEXTBOOK_WORK.1) };
    routing.max(QUICK_WORK) + textbook
}

fn recipe(problem: &Problem<'_>, pieces: u32, sweeps: u32) -> Recipe {
    let usual = Recipe::new(problem.job.kind, pieces, 0.0);
    let taper = if problem.chunking == Chunking::Auto { usual.taper } else { (0, 0) };
    Recipe { taper, sweeps, passes: 2 * sweeps, ..usual }
}

/// The flood with the best round bound that `work` pays for. It leaves most of the work to routing if it can.
fn flood(problem: &Problem<'_>, work: f64) -> Option<Candidate> {
    let Problem { topology, job, chunking, .. } = *problem;
    let (flood, least) = (|pieces| Candidate::Matching { pieces, trial: 0 }, problem.least_pieces());
    if !matching::applies(topology, job) || flood(least).work(problem) > work {
        return None;
    }
    let finer = (2..=6).filter(|&pieces| chunking == Chunking::Auto && flood(pieces).work(problem) <= work / 8.0);
    let rounds = |&pieces: &u32| matching::round_bound(topology, &Layout::cut(job, &vec![1; pieces as usize]));
    std::iter::once(least).chain(finer).min_by_key(rounds).map(flood)
}

/// The routing candidate with the most pieces, or failing that the most sweeps, that `work` pays for.
fn routes(problem: &Problem<'_>, work: f64) -> Option<Candidate> {
    const SWEEPS: u32 = 4;
    let affordable = work / problem.scale.work(&recipe(problem, 1, SWEEPS));
    let pieces = match problem.chunking {
        Chunking::Fixed(pieces) => pieces.get(),
        Chunking::Auto => (problem.scale.balanced_pieces.ceil().min(affordable) as u32).max(1),
    };
    let mut recipes = (LEAST_SWEEPS..=SWEEPS).rev().map(|sweeps| recipe(problem, pieces, sweeps));
    recipes.find(|recipe| problem.scale.work(recipe) <= work).map(|recipe| Candidate::Routing { recipe, trial: 0 })
}
