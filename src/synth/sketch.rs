//! A search for one of the many lines of a step, which needs a schedule's time but not the schedule.

use super::groups::{self, Split};
use super::problem::{Budget, Problem};
use super::solve::{search, solve_part};
use super::{Found, Options, Solution, SynthError, reach};
use crate::judge::bound::Bound;
use crate::judge::report::Report;
use crate::model::collective::{Collective, Job};
use crate::model::schedule::Body;
use crate::model::topology::Topology;
use crate::support::units::Picos;
use std::sync::Arc;

/// What a search takes beside its candidates: its set-up and its bound, in itself and for each link and custom chunk.
/// Measured.
const SEARCH_WORK: f64 = 4e6;
const LINK_WORK: f64 = 5e3;
const CHUNK_WORK: f64 = 3e3;

/// The work of verifying and measuring one listed transfer. Measured.
const TRANSFER_WORK: f64 = 500.0;

pub struct Sketch {
    pub bound: Bound,
    /// The time of a verified and simulated schedule, and how long it holds each link. The work may pay for none.
    pub found: Option<(Picos, Vec<Picos>)>,
    /// All that it took.
    pub work: f64,
}

/// Groups that share no link are solved apart, like ones once, and their schedules are never merged.
pub fn sketch(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    work: f64,
) -> Result<Sketch, SynthError> {
    let (job, shared) = (Job::new(collective, topology)?, Arc::new(topology.clone()));
    reach::check(&shared, &job)?;
    let fixed = fixed_work(topology, &job);
    let budget = Budget::sketch((work - fixed).max(0.0));
    let problem = Problem::new((&shared, &job), collective.chunks, options, budget);
    // Where a group is in pieces, its sample of routes can miss one.
    let is_whole = |split: &Split| split.patterns().all(|(topology, job)| reach::check(topology, job).is_ok());
    let found = match groups::split_unmerged(&problem).filter(is_whole) {
        Some(split) => apart(&problem, &split)?,
        None => solved(search(topology, collective, options, budget, &|_| {})?)?,
    };
    Ok(Sketch { work: fixed + found.work, ..found })
}

fn apart(problem: &Problem<'_>, split: &Split) -> Result<Sketch, SynthError> {
    let (each, mut parts, mut work) = (problem.budget.work / split.patterns().count() as f64, Vec::new(), 0.0);
    for (topology, job) in split.patterns() {
        let fixed = fixed_work(topology, job);
        let part = solved(solve_part(&problem.part(topology, job, (each - fixed).max(0.0)), &|_| {})?)?;
        work += fixed + part.work;
        let Some(found) = part.found else { return Ok(Sketch { bound: problem.bound().clone(), found: None, work }) };
        parts.push(found);
    }
    Ok(Sketch { bound: problem.bound().clone(), found: Some(split.side_by_side(problem.topology, &parts)), work })
}

fn fixed_work(topology: &Topology, job: &Job) -> f64 {
    SEARCH_WORK + LINK_WORK * topology.links().len() as f64 + CHUNK_WORK * job.custom.len() as f64
}

fn solved(found: Found) -> Result<Sketch, SynthError> {
    let (bound, work) = (found.bound.clone(), found.work as f64);
    let Some(Solution { report: Report { time, usage, .. }, schedule, .. }) = found.into_solution()? else {
        return Ok(Sketch { bound, found: None, work });
    };
    let listed = if matches!(schedule.body, Body::Listed(_)) { usage.transfers as f64 } else { 0.0 };
    Ok(Sketch { bound, found: Some((time, usage.busy)), work: work + TRANSFER_WORK * listed })
}
