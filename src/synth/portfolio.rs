//! Spends the work among the engines, and keeps the fastest schedule.
//!
//! Work is counted, never timed, and waves have a fixed width, so the thread count changes nothing.

use super::engine::{Candidate, Engine, Standing, Worker};
use super::engines::{self, ENGINES};
use super::problem::{Goal, Problem};
use super::timed::Timed;
use super::tuning::portfolio::{LATE_GAP, LATE_SHARE, WAVE};
use super::{Search, Solution, Stop, SynthError};
use crate::judge::bound::Bound;
use crate::judge::report::Report;
use crate::judge::sim::SimError;
use crate::support::units::Picos;
use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering};

/// The end of a search.
pub struct Found {
    pub bound: Bound,
    /// Simulated but not yet verified. A strict budget may pay for none.
    pub best: Option<(Timed, Search)>,
}

impl Found {
    pub fn into_solution(self) -> Result<Option<Solution>, SynthError> {
        let Some((timed, search)) = self.best else { return Ok(None) };
        let (schedule, usage) = timed.verified()?;
        Ok(Some(Solution { report: Report::new(&schedule, self.bound, usage), schedule, search }))
    }
}

/// Runs the engines that apply, or the one that the options name. `progress` hears the share of the work that is done.
pub fn search(problem: &Problem<'_>, progress: &(dyn Fn(f64) + Sync)) -> Result<Found, SynthError> {
    let only = engines::chosen(problem.options)?;
    let mut portfolio = Portfolio {
        problem,
        entries: Vec::new(),
        best: None,
        candidates: 0,
        spent: AtomicU64::new(0),
        refusal: None,
        is_settled: false,
        progress,
    };
    for &(name, start) in ENGINES.iter().filter(|(name, _)| only.map_or((problem.roster)(name), |only| only == *name)) {
        match start(problem) {
            Ok(engine) => portfolio.entries.push(Entry { name, engine, times: Vec::new(), has_begun: false }),
            Err(reason) if only.is_some() => return Err(SynthError::EngineMismatch { engine: name, reason }),
            Err(_) => {}
        }
    }
    while (0..portfolio.entries.len()).try_fold(false, |any, entry| portfolio.take_turn(entry).map(|ran| any | ran))? {}

    let stop = portfolio.stop().unwrap_or(Stop::EffortSpent);
    let is_brief = stop == Stop::MetRoundBound && problem.is_large();
    let Portfolio { best, candidates, refusal, spent, .. } = portfolio;
    if best.is_none() && !problem.budget.strict {
        let unsuited = only.map(|engine| SynthError::EngineMismatch { engine, reason: "it finds no schedule here" });
        return Err(refusal.or(unsuited).unwrap_or(SimError::TooLong.into()));
    }
    if let (None, Some(error @ SynthError::Sim(SimError::TooLong))) = (&best, refusal) {
        return Err(error);
    }
    let best = best.map(|(timed, engine)| {
        let (engine, chunks) = timed.label.unwrap_or((engine, timed.pieces_per_share()));
        (timed, Search { engine, chunks, candidates, stop, work: spent.into_inner() })
    });
    Ok(Found { best, bound: if is_brief { problem.bound_in_hand() } else { problem.bound().clone() } })
}

struct Entry<'a> {
    name: &'static str,
    engine: Box<dyn Engine<'a> + 'a>,
    /// Of its last proposal.
    times: Vec<Picos>,
    has_begun: bool,
}

struct Portfolio<'a> {
    problem: &'a Problem<'a>,
    entries: Vec<Entry<'a>>,
    /// The fastest so far and its engine. Ties go to the earlier candidate.
    best: Option<(Timed, &'static str)>,
    candidates: u32,
    spent: AtomicU64,
    /// Whether the best is too near the bound for the next candidate to be worth its work.
    is_settled: bool,
    /// Why a candidate gave no schedule, which is the search's error if none does.
    refusal: Option<SynthError>,
    progress: &'a (dyn Fn(f64) + Sync),
}

impl Portfolio<'_> {
    fn time(&self) -> Picos {
        self.best.as_ref().map_or(Picos::NEVER, |(timed, _)| timed.time())
    }

    fn left(&self) -> f64 {
        self.problem.budget.work - self.spent.load(Ordering::Relaxed) as f64
    }

    fn must(&self) -> bool {
        self.best.is_none() && !self.problem.budget.strict
    }

    /// Why the best schedule is good enough, if it is.
    fn stop(&self) -> Option<Stop> {
        let time = self.best.as_ref()?.0.time();
        self.entries
            .iter()
            .find_map(|entry| entry.engine.settles(time))
            .or_else(|| (self.is_settled || self.is_near_enough(time, 0.0)).then_some(Stop::MetLowerBound))
    }

    /// Whether `time` would end the search once so much more `work` is spent.
    fn is_near_enough(&self, time: Picos, work: f64) -> bool {
        let Goal { bound, enough } = self.problem.goal();
        let is_late = self.left() - work <= self.problem.budget.work * (1.0 - LATE_SHARE);
        time - self.problem.topology.startup() <= bound + (enough - bound) * if is_late { LATE_GAP } else { 1 }
    }

    fn is_over_for(&self, entry: usize) -> bool {
        match self.stop() {
            Some(Stop::MetRoundBound) if self.problem.is_large() => true,
            stop => stop.is_some() && !self.entries[entry].engine.is_baseline(),
        }
    }

    /// Runs what an engine proposes until it proposes nothing, and returns whether it proposed anything.
    fn take_turn(&mut self, index: usize) -> Result<bool, SynthError> {
        let mut proposed = false;
        while !self.is_over_for(index) {
            let (best, left, must, strict) = (self.time(), self.left(), self.must(), self.problem.budget.strict);
            let entry = &mut self.entries[index];
            let overdraft = if strict { 0.0 } else { entry.engine.overdraft() };
            let left = left + overdraft;
            // A baseline's work comes on top of the budget, so that the effort cannot leave it out.
            let is_free = entry.engine.is_baseline() && !strict;
            if !(entry.has_begun || must || is_free || entry.engine.least_cost().work <= left) {
                break;
            }
            entry.has_begun = true;
            let candidates =
                entry.engine.propose(&Standing { best, left, must, times: std::mem::take(&mut entry.times) });
            if candidates.is_empty() {
                break;
            }
            proposed = true;
            let mut times = vec![Picos::NEVER; candidates.len()];
            for (wave, times) in candidates.chunks(WAVE).zip(times.chunks_mut(WAVE)) {
                if !self.is_over_for(index) {
                    self.run(self.entries[index].name, wave, if is_free { None } else { Some(overdraft) }, times)?;
                }
            }
            self.entries[index].times = times;
        }
        Ok(proposed)
    }

    /// Runs side by side those of `wave` that the work and the memory allow, and notes their times. Without
    /// an `overdraft`, their work does not count.
    fn run(
        &mut self,
        engine: &'static str,
        wave: &[Candidate<'_>],
        overdraft: Option<f64>,
        times: &mut [Picos],
    ) -> Result<(), SynthError> {
        let (mut admitted, mut left, is_free) = (Vec::new(), self.left(), overdraft.is_none());
        for (candidate, time) in wave.iter().zip(times) {
            if let Err(error) = candidate.cost.check_memory() {
                self.refusal.get_or_insert(error);
            } else if !is_free && self.problem.is_large() && self.is_near_enough(self.time(), candidate.cost.work) {
                // It would run far past the point at which the search ends.
                self.is_settled = true;
            } else if is_free
                || candidate.cost.work <= left + overdraft.unwrap_or(0.0)
                || (self.must() && admitted.is_empty())
            {
                left -= if is_free { 0.0 } else { candidate.cost.work };
                admitted.push((candidate, time));
            }
        }
        let (planned, spent, report) = (self.problem.budget.work - left.min(0.0), &self.spent, self.progress);
        let spare_core = admitted.len() == 1 && rayon::current_num_threads() > 1;
        let run = |(candidate, _): &(&Candidate<'_>, _)| {
            let progress = |share: f64| {
                let work = if is_free { 0 } else { (share * candidate.cost.work) as u64 };
                report(((spent.fetch_add(work, Ordering::Relaxed) + work) as f64 / planned).min(1.0));
            };
            (candidate.run)(Worker { spare_core, progress: &progress })
        };
        let outcomes: Vec<_> = match &admitted[..] {
            [only] => vec![run(only)],
            several => several.par_iter().with_max_len(1).map(run).collect(),
        };
        for (outcome, (_, time)) in outcomes.into_iter().zip(admitted) {
            self.candidates += 1;
            match outcome {
                Ok(Some(timed)) => {
                    *time = timed.time();
                    if timed.time() < self.time() {
                        self.best = Some((timed, engine));
                    }
                }
                Ok(None) => {}
                // Another candidate may be smaller, or avoid a hopelessly slow link.
                Err(
                    error @ (SynthError::TooLarge { .. }
                    | SynthError::Sim(SimError::TooLong | SimError::TooLarge { .. })),
                ) => {
                    self.refusal.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
