//! One search, step by step: faults, then groups, then the views of reducing switches, and in each view the portfolio.

use super::algorithm::Algorithm;
use super::portfolio::{Choice, ENGINES, HeadStart, TEXTBOOK};
use super::problem::{Budget, Problem};
use super::record::{Found, Record};
use super::replay::{self, Replay};
use super::{Options, Solution, SynthError, groups, reach, reducing};
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::support::names;
use std::sync::Arc;

/// Within so many times the bound, a quick search of a large job ends with its groups solved apart. By hand.
const QUICK_GROUPS_GAP: f64 = 1.15;

/// On a damaged fabric, the healthy job's share of the work. By hand: its symmetry makes it the easier search.
pub const HEALTHY_SHARE: f64 = 0.2;

impl Options {
    /// Who may run, by either of the fields that say so.
    pub(crate) fn choice(&self) -> Result<Choice, SynthError> {
        if let Some(algorithm) = self.algorithm.or_else(|| self.engine.as_ref()?.parse().ok()) {
            return Ok(Choice::Algorithm(algorithm));
        }
        let Some(name) = &self.engine else { return Ok(Choice::All) };
        let engines = [replay::NAME, groups::NAME].into_iter().chain(ENGINES.iter().map(|row| row.name));
        let all: Vec<_> = engines.chain(Algorithm::ALL.iter().map(|one| one.name())).collect();
        names::choose("engine", name, &all, |name| name).map(Choice::Only).map_err(SynthError::UnknownEngine)
    }
}

/// One search on the fabric as it is. The workers call `progress` with the share of the work that is done.
pub fn solve(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    solve_beside(Healthy::default(), topology, collective, options, progress)
}

/// What a search on a fabric with the same nodes has left.
#[derive(Clone, Copy, Default)]
pub struct Healthy<'a> {
    /// Its replay is a candidate.
    pub solution: Option<&'a Solution>,
    /// A job that is not large takes this out of its own budget, up to [`HEALTHY_SHARE`].
    pub work: u64,
}

/// Searches on a damaged fabric.
pub fn solve_beside(
    healthy: Healthy<'_>,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    search_beside(healthy, topology, collective, options, Budget::of(options.effort), progress)?.into_only_solution()
}

/// One of several searches that together cost about as much as one, with this `share` of the work.
pub fn solve_briefly(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    share: f64,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    search(topology, collective, options, Budget::of(options.effort).share(share), progress)?.into_only_solution()
}

/// Searches on `budget`, which stands for the options' effort.
pub fn search(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    budget: Budget,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Found, SynthError> {
    search_beside(Healthy::default(), topology, collective, options, budget, progress)
}

fn search_beside(
    healthy: Healthy<'_>,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    budget: Budget,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Found, SynthError> {
    let (job, topology, choice) = (Job::new(collective, topology)?, Arc::new(topology.clone()), options.choice()?);
    reach::check(&topology, &job)?;
    let problem = &Problem::new((&topology, &job), collective.chunks, options, budget);
    let (mut record, mut head_start) = (Record::default(), HeadStart::NONE);
    let only = match choice {
        Choice::All => None,
        Choice::Only(name) => Some(name),
        Choice::Algorithm(_) => Some(TEXTBOOK),
    };
    let may_run = |step| only.is_none_or(|only| only == step);

    // A first schedule keeps the costly engines from running, so a replay is a head start only if they have little to gain.
    let replay = may_run(replay::NAME).then(|| Replay::new(problem, healthy.solution));
    let mut replay =
        replay.and_then(|it| it.inspect_err(|why| record.skip(problem, replay::NAME, why, only.is_some())).ok());
    if let Some(replay) = replay.take_if(|replay| replay.floor <= replay.good_time()) {
        let time = record.add(problem, replay::NAME, replay.run(), 0)?;
        head_start.time = if time <= replay.good_time() { time } else { head_start.time };
    }

    let is_wanted =
        || head_start.time == HeadStart::NONE.time || head_start.time - topology.startup() > problem.goal().enough;
    if may_run(groups::NAME) && !budget.is_sketch && is_wanted() {
        match groups::split(problem, only.is_some()) {
            Ok(split) => {
                let (outcome, work) =
                    split.solve(problem, |part, progress| solve_part(part, progress)?.into_solution(), progress);
                let time = record.add(problem, groups::NAME, outcome, work)?;
                let is_final =
                    problem.is_hurried() && time.0 as f64 <= QUICK_GROUPS_GAP * problem.bound().time.0 as f64;
                head_start = HeadStart { time: time.min(head_start.time), work, is_final };
            }
            Err(reason) => record.skip(problem, groups::NAME, reason, only.is_some()),
        }
    }

    if !problem.is_large() {
        head_start.work += healthy.work.min((HEALTHY_SHARE * problem.budget.work) as u64);
    }
    reducing::run_views(problem, choice, head_start, &mut record, progress)?;

    match replay {
        Some(replay) if replay.floor < record.time() => _ = record.add(problem, replay::NAME, replay.run(), 0)?,
        Some(_) => record.skip(problem, replay::NAME, "it cannot beat the best", false),
        None => {}
    }
    if choice == Choice::All {
        record.resize(problem);
    }
    record.finish(problem, only)
}

/// A part is not split again.
pub(super) fn solve_part(part: &Problem<'_>, progress: &(dyn Fn(f64) + Sync)) -> Result<Found, SynthError> {
    let mut record = Record::default();
    reducing::run_views(part, Choice::All, HeadStart::NONE, &mut record, progress)?;
    record.resize(part);
    record.finish(part, None)
}
