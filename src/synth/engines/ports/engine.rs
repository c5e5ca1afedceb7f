//! The engine's candidates. A flood takes milliseconds, so one candidate tries many and lists only the best.

use super::fabric::Fabric;
use super::flood::flood;
use super::overlap;
use super::search::Search;
use super::sets::MOST_CHUNKS;
use crate::support::units::Picos;
use crate::synth::cost::Cost;
use crate::synth::engine::{Candidate, Engine, Outcome, Started, Turn, Worker};
use crate::synth::mirror;
use crate::synth::problem::Problem;
use crate::synth::timed::Timed;
use std::ops::Range;
use std::sync::Arc;

/// The work and the bytes for each move of the schedule that is listed, with the judges'. From a root, few chunks
/// share a message. Measured.
const MOVE_WORK: f64 = 170.0;
const ROOTED_MOVE_WORK: f64 = 350.0;
const MOVE_BYTES: f64 = 120.0;

/// The table of routes has an entry for each pair of switches.
const MOST_SWITCHES: usize = 1024;

/// Two phases overlap a little, so an all-reduce takes at least this share of twice one flood. By hand.
const OVERLAPPED: f64 = 0.95;

/// An all-reduce is also tried with its phases overlapped, on this share of the work, if in turn they would take over so
/// many times the bound; and from so many on, only in that way. By hand.
const OVERLAP_SHARE: f64 = 0.5;
const SLOW_PHASES: Range<f64> = 1.08..1.25;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let Problem { topology, job, .. } = problem;
    if job.kind.phases() == 0 || job.groups.len() > 1 || job.ranks() < 2 {
        return Err("it needs one group, and a collective that reduces over it or spreads to it");
    } else if topology.switches().len() > MOST_SWITCHES || least_chunks(problem) > MOST_CHUNKS as f64 {
        return Err("its tables would be too large");
    }
    Ok(Box::new(Ports { problem, has_proposed: false }))
}

struct Ports<'a> {
    problem: &'a Problem<'a>,
    has_proposed: bool,
}

impl<'a> Engine<'a> for Ports<'a> {
    fn least_cost(&self) -> Cost {
        listing(self.problem, least_chunks(self.problem))
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        let problem = self.problem;
        if std::mem::replace(&mut self.has_proposed, true) || problem.bound().time > Picos::LIMIT {
            return Vec::new();
        }
        let has_long_phases = problem.job.kind.phases() == 2 && !problem.scale.is_small_message();
        let ratio = if has_long_phases { problem.two_phase_ratio() } else { 1.0 };
        let share = if SLOW_PHASES.contains(&ratio) { OVERLAP_SHARE } else { 1.0 };
        let overlapped = (ratio >= SLOW_PHASES.start).then(|| overlap::candidate(problem, share * turn.work)).flatten();
        if overlapped.is_some() && ratio >= SLOW_PHASES.end {
            return Vec::from_iter(overlapped);
        }
        let (least, best) = (self.least_cost().work, turn.best);
        let work = (turn.work - overlapped.as_ref().map_or(0.0, |it| it.cost.work)).max(least);
        // Listing may take half of the work.
        let most_chunks = (least_chunks(problem) * (work / 2.0 / least).max(1.0)).min(MOST_CHUNKS as f64);
        let cost = Cost { work, ..listing(problem, most_chunks) };
        let in_turn = Candidate::new(cost, move |worker| run(problem, most_chunks, work, best, worker));
        [in_turn].into_iter().chain(overlapped).collect()
    }
}

fn least_chunks(problem: &Problem<'_>) -> f64 {
    problem.job.share_count() as f64 * f64::from(problem.least_pieces())
}

fn listing(problem: &Problem<'_>, chunks: f64) -> Cost {
    let moves = chunks * f64::from(problem.topology.npus() * problem.job.kind.phases());
    let pieces = (chunks / problem.job.share_count() as f64).ceil() as u32;
    problem.cost(
        moves * if problem.job.kind.has_root() { ROOTED_MOVE_WORK } else { MOVE_WORK },
        pieces,
        moves,
        MOVE_BYTES,
    )
}

fn run(problem: &Problem<'_>, most_chunks: f64, work: f64, best: Picos, worker: Worker<'_>) -> Outcome {
    let Problem { topology, job, .. } = *problem;
    let transposed = job.kind.reduces().then(|| topology.transposed());
    let fabrics = [transposed.as_ref(), job.kind.spreads().then_some(&**topology)];
    let fabrics: Vec<_> = fabrics.into_iter().flatten().map(|topology| Fabric::new(topology, job)).collect();
    let Some(search) = Search::new(problem, &fabrics, most_chunks) else { return Ok(None) };

    let done = |spent: f64| (worker.progress)(spent / work);
    let to_list = |pieces: u32| listing(problem, job.share_count() as f64 * f64::from(pieces)).work;
    let starts = search.starts();
    let left = work - to_list(starts[0].pieces);
    let Some((first, recipe)) = search.run(starts, left, &done) else { return Ok(None) };
    if (first.time - topology.startup()).0 as f64 * fabrics.len() as f64 * OVERLAPPED > best.0 as f64 {
        return Ok(None);
    }

    let (layout, task) = search.task(0, recipe.pieces);
    let mut transfers = first.messages.list(task.fabric, task.owners.len());
    if job.kind.reduces() {
        transfers = mirror::reversed(topology, &layout, &transfers);
    }
    if fabrics.len() > 1 {
        let (_, task) = search.task(1, recipe.pieces);
        let Some(second) = flood(&task, &recipe, Picos::LIMIT).0 else { return Ok(None) };
        transfers =
            mirror::sequence(topology, &layout, transfers, second.messages.list(task.fabric, task.owners.len()));
    }
    done(to_list(recipe.pieces));
    Timed::listed(topology, &Arc::new(layout), transfers).map(Some)
}
