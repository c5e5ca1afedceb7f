//! The healthy fabric's schedule, run again on the damaged one.

mod renumber;

use crate::judge::sim::{SimError, match_links};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::Picos;
use crate::synth::cost::LISTED_BYTES;
use crate::synth::engine::Outcome;
use crate::synth::problem::Problem;
use crate::synth::timed::Timed;
use crate::synth::{Solution, SynthError};

pub const NAME: &str = "replay";

pub struct Replay<'a> {
    problem: &'a Problem<'a>,
    healthy: &'a Solution,
    /// Each link in use, with its twin on the damaged fabric.
    twins: Vec<(LinkId, LinkId)>,
    is_slowed: bool,
    /// The replay is no faster than this.
    pub floor: Picos,
}

impl<'a> Replay<'a> {
    /// The error says why there is none.
    pub fn new(problem: &'a Problem<'a>, healthy: Option<&'a Solution>) -> Result<Self, &'static str> {
        let healthy @ Solution { schedule, report, .. } =
            healthy.ok_or("no schedule of a healthy fabric can run here")?;
        if schedule.layout.job != *problem.job {
            return Err("the healthy fabric's job has other ranks");
        }
        let twins = used_links(healthy, problem.topology).ok_or("the healthy fabric's schedule uses a failed link")?;
        let slowed = twins.iter().filter(|&&(old, new)| schedule.topology.link(old) != problem.topology.link(new));
        let smallest = schedule.layout.chunks.iter().map(|chunk| chunk.bytes).min().unwrap_or_default();
        // The smallest message is slowed least, since its latency stays.
        let busy = |&(old, new): &(LinkId, LinkId)| {
            let (before, after) = (schedule.topology.crossing(old, smallest), problem.topology.crossing(new, smallest));
            Picos((report.usage.busy[old.index()].0 as f64 * after.hold.0 as f64 / before.hold.0.max(1) as f64) as u64)
        };
        let (is_slowed, floor) = (slowed.clone().next().is_some(), slowed.map(busy).fold(report.time, Picos::max));
        Ok(Self { problem, healthy, twins, is_slowed, floor })
    }

    /// A time that needs no improving, or one that is about the healthy time and would end a search that is under way.
    pub fn good_time(&self) -> Picos {
        let (goal, startup) = (self.problem.goal(), self.problem.topology.startup());
        let about_healthy = self.healthy.report.time + (goal.enough - goal.bound);
        (startup + goal.enough).max((startup + goal.late_enough()).min(about_healthy))
    }

    pub fn run(&self) -> Outcome {
        let Self { problem, healthy, .. } = *self;
        if !self.is_slowed {
            return Ok(Some(renumber::onto(problem.topology, healthy, &self.twins)?));
        }
        let pieces = healthy.schedule.layout.pieces_per_share();
        problem.cost(0.0, pieces, problem.scale.moves * f64::from(pieces), LISTED_BYTES).check_memory()?;
        match Timed::replayed(healthy.schedule.clone(), problem.topology.clone()) {
            Err(SynthError::Sim(SimError::Unordered)) => Ok(None),
            timed => timed.map(Some),
        }
    }
}

/// Whether `topology` has every rank and link that `healthy` needs.
pub fn could_run(healthy: &Solution, topology: &Topology) -> bool {
    let mut ranks = healthy.schedule.layout.job.groups.iter().flatten();
    ranks.all(|&npu| !topology.is_failed(npu)) && used_links(healthy, topology).is_some()
}

/// Each link that `healthy` uses with its twin in `topology`, unless one has none.
fn used_links(healthy: &Solution, topology: &Topology) -> Option<Vec<(LinkId, LinkId)>> {
    let twins = (0..).map(LinkId).zip(match_links(healthy.schedule.topology(), topology));
    let used = twins.filter(|(old, _)| healthy.report.usage.busy[old.index()] > Picos::ZERO);
    used.map(|(old, new)| Some((old, new?))).collect()
}
