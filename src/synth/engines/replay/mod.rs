//! The healthy fabric's schedule, run again on the damaged one.

mod renumber;

use crate::judge::sim::{SimError, match_links};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::Picos;
use crate::synth::engine::{Candidate, Cost, Engine, Outcome, Standing, Started};
use crate::synth::problem::{Goal, Problem};
use crate::synth::timed::Timed;
use crate::synth::tuning::portfolio::{LATE_GAP, LISTED_BYTES};
use crate::synth::{Solution, SynthError};

pub const NAME: &str = "replay";

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let related = problem.related.ok_or("no schedule of the healthy fabric is at hand")?;
    if related.schedule.layout.job != *problem.job {
        return Err("the healthy fabric's job has other ranks");
    }
    let twins = used_links(related, problem.topology).ok_or("the healthy fabric's schedule uses a failed link")?;
    let healthy = related.schedule.topology();
    let slowed: Vec<_> = twins.iter().filter(|&&(old, new)| healthy.link(old) != problem.topology.link(new)).collect();
    let smallest = related.schedule.layout.chunks.iter().map(|chunk| chunk.bytes).min().unwrap_or_default();
    // The smallest message is slowed least, since its latency stays.
    let busy = |&&(old, new): &&(LinkId, LinkId)| {
        let (before, after) = (healthy.crossing(old, smallest).hold, problem.topology.crossing(new, smallest).hold);
        Picos((related.report.usage.busy[old.index()].0 as f64 * after.0 as f64 / before.0.max(1) as f64) as u64)
    };
    let floor = slowed.iter().map(busy).fold(related.report.time, Picos::max);
    Ok(Box::new(Replay { problem, related, is_slowed: !slowed.is_empty(), floor, turn: Turn::First }))
}

/// Whether `topology` has every rank and link that `related` needs.
pub fn could_run(related: &Solution, topology: &Topology) -> bool {
    let mut ranks = related.schedule.layout.job.groups.iter().flatten();
    ranks.all(|&npu| !topology.is_failed(npu)) && used_links(related, topology).is_some()
}

/// Each link that `related` uses with its twin in `topology`, unless one has none.
fn used_links(related: &Solution, topology: &Topology) -> Option<Vec<(LinkId, LinkId)>> {
    let twins = (0..).map(LinkId).zip(match_links(related.schedule.topology(), topology));
    let used = twins.filter(|(old, _)| related.report.usage.busy[old.index()] > Picos::ZERO);
    used.map(|(old, new)| Some((old, new?))).collect()
}

struct Replay<'a> {
    problem: &'a Problem<'a>,
    related: &'a Solution,
    is_slowed: bool,
    /// The replay is no faster than this.
    floor: Picos,
    turn: Turn,
}

/// A first schedule keeps the costly engines from running. So on its first turn the replay counts only if they have
/// little to gain, and otherwise it waits until the others have had theirs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    First,
    /// The portfolio asks again at once after a proposal.
    Yielding,
    Last,
    Done,
}

impl Replay<'_> {
    /// A time that needs no improving, or one that is about the healthy time and would end a search that is under way.
    fn good_time(&self) -> Picos {
        let (Goal { bound, enough }, startup) = (self.problem.goal(), self.problem.topology.startup());
        let margin = enough - bound;
        (startup + enough).max((startup + bound + margin * LATE_GAP).min(self.related.report.time + margin))
    }
}

impl<'a> Engine<'a> for Replay<'a> {
    fn least_cost(&self) -> Cost {
        let pieces = self.related.schedule.layout.pieces_per_share();
        let moves = self.problem.scale.moves * f64::from(pieces);
        if self.is_slowed { self.problem.cost(0.0, pieces, moves, LISTED_BYTES) } else { Cost::default() }
    }

    fn propose(&mut self, standing: &Standing) -> Vec<Candidate<'a>> {
        let Self { problem, related, is_slowed, .. } = *self;
        let (limit, next) = match self.turn {
            Turn::First if problem.options.engine.is_none() => {
                let good = self.good_time();
                (Some(good), if self.floor <= good { Turn::Yielding } else { Turn::Last })
            }
            Turn::Yielding => (None, if standing.times == [Picos::NEVER] { Turn::Last } else { Turn::Done }),
            Turn::First | Turn::Last => ((self.floor < standing.best).then_some(standing.best), Turn::Done),
            Turn::Done => (None, Turn::Done),
        };
        self.turn = next;
        let candidate = |limit| {
            let within = move |timed: &Timed| timed.time() <= limit;
            Candidate::new(self.least_cost(), move |_| Ok(run(problem, related, is_slowed)?.filter(within)))
        };
        Vec::from_iter(limit.filter(|&limit| self.floor <= limit).map(candidate))
    }

    fn is_baseline(&self) -> bool {
        true
    }
}

fn run(problem: &Problem<'_>, related: &Solution, is_slowed: bool) -> Outcome {
    if !is_slowed {
        let used = used_links(related, problem.topology);
        return Ok(used.map(|used| renumber::onto(problem.topology, related, &used)).transpose()?);
    }
    match Timed::replayed(related.schedule.clone(), problem.topology.clone()) {
        Err(SynthError::Sim(SimError::Unordered)) => Ok(None),
        timed => timed.map(Some),
    }
}
