//! A job on a damaged fabric, beside the same job on the healthy one.

use super::portfolio::Choice;
use super::solve::{HEALTHY_SHARE, Healthy, solve, solve_beside, solve_briefly};
use super::{Options, Solution, SynthError, reach, replay};
use crate::judge::report::Report;
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use std::sync::Arc;

/// If every link keeps this share of its speed, a replay is likely to win, so the healthy job gets a whole search. By hand.
const NEARLY_HEALTHY: f64 = 0.95;

pub struct WhatIf {
    pub solution: Solution,
    /// Absent on a fabric without faults. An error says why the healthy job has no schedule.
    pub loss: Option<Result<Loss, SynthError>>,
}

/// What faults cost a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The best time known without the faults: that of the same search or, with the same ranks, of the damaged
    /// fabric's schedule, which runs there too.
    pub healthy: Picos,
    pub healthy_ranks: usize,
    after: Picos,
    bound: Picos,
}

impl Loss {
    fn new(healthy: Picos, healthy_job: &Job, Solution { schedule, report, .. }: &Solution) -> Self {
        let Report { time: after, ref bound, .. } = *report;
        let healthy = if *healthy_job == schedule.layout.job { healthy.min(after) } else { healthy };
        Self { healthy, healthy_ranks: healthy_job.ranks(), after, bound: bound.time }
    }

    /// The time added, in percent. It is negative only if there are fewer ranks.
    pub fn percent(self) -> Option<f64> {
        self.percent_at(self.after)
    }

    /// As much of that as no schedule can avoid, because the lower bound lies above the healthy time.
    pub fn proven_percent(self) -> Option<f64> {
        self.percent_at(self.bound.max(self.healthy))
    }

    fn percent_at(self, time: Picos) -> Option<f64> {
        let percent = if time == self.healthy { 0.0 } else { (time.0 as f64 / self.healthy.0 as f64 - 1.0) * 100.0 };
        percent.is_finite().then_some(percent)
    }
}

/// Finds a fast schedule for `collective` on `topology`, on rayon's current thread pool.
///
/// On a fabric with faults the job is first solved without them, and the result is no slower than that schedule's
/// replay, where it can still run.
pub fn synthesize(topology: &Topology, collective: &Collective, options: &Options) -> Result<Solution, SynthError> {
    let may_replay = matches!(options.choice()?, Choice::All | Choice::Only(replay::NAME));
    let has_same_job = |intact: &&Topology| Job::new(collective, intact) == Job::new(collective, topology);
    let healthy = topology.intact().map(Arc::as_ref).filter(|intact| may_replay && has_same_job(intact));
    Ok(what_if((topology, healthy), collective, options, &|_| {})?.solution)
}

/// Solves the job on the `healthy` fabric if there is one, and then on `topology`, no worse than by a replay.
pub fn what_if(
    (topology, healthy): (&Topology, Option<&Topology>),
    collective: &Collective,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<WhatIf, SynthError> {
    let only_replays = options.choice()? == Choice::Only(replay::NAME);
    // A fabric without faults is its own healthy fabric.
    let Some(intact) = healthy.or(only_replays.then_some(topology)) else {
        return Ok(WhatIf { solution: solve(topology, collective, options, progress)?, loss: None });
    };
    reach::check(topology, &Job::new(collective, topology)?)?;
    let own = Options { engine: options.engine.clone().filter(|_| !only_replays), ..options.clone() };
    let share = if only_replays || is_nearly_healthy(topology) { 1.0 } else { HEALTHY_SHARE };
    let related = solve_briefly(intact, collective, &own, share, &|done| progress(done * HEALTHY_SHARE));
    let before = related.as_ref().map(|it| (it.report.time, it.schedule.layout.job.clone())).map_err(Clone::clone);
    let work = related.as_ref().map_or(0, |it| it.search.work);
    // A schedule that cannot be replayed would only take memory from the search.
    let related = related.ok().filter(|it| only_replays || replay::could_run(it, topology));
    let rest = |done| progress(HEALTHY_SHARE + done * (1.0 - HEALTHY_SHARE));
    let solution = solve_beside(Healthy { solution: related.as_ref(), work }, topology, collective, options, &rest)?;
    Ok(WhatIf { loss: healthy.map(|_| before.map(|(time, job)| Loss::new(time, &job, &solution))), solution })
}

fn is_nearly_healthy(topology: &Topology) -> bool {
    let Some(intact) = topology.intact() else { return true };
    intact.working_links().iter().all(|&id| {
        let speed = |topology: &Topology, id| topology.link(id).bandwidth.bytes_per_second();
        topology.remaining_link(id).is_some_and(|twin| speed(topology, twin) >= NEARLY_HEALTHY * speed(intact, id))
    })
}
