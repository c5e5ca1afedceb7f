//! Gives the engines their turns as the table says, until the best schedule is good enough or the work is spent.
//!
//! Work is counted, never timed, and waves have a fixed width, so the thread count changes nothing.

mod table;

pub use table::{ENGINES, TEXTBOOK};

use super::algorithm::Algorithm;
use super::engine::{Candidate, Engine, Turn, WAVE, Worker};
use super::engines::{matching, textbook};
use super::problem::{Goal, Problem, View};
use super::record::Record;
use super::{Stop, SynthError};
use crate::support::units::Picos;
use rayon::prelude::*;
use std::cell::OnceCell;
use std::sync::atomic::{AtomicU64, Ordering};
use table::{Grant, Row, Situation, Work};

/// Once this share of the work is spent, [`Goal::late_enough`] ends the search. By hand: late gains are small.
const LATE_SHARE: f64 = 0.35;

/// With a chunk's wire time below this many latencies, merged messages may beat the round bound. By hand.
const SMALL_CHUNK: f64 = 8.0;

/// Who may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    All,
    /// One engine, or one of the steps before the portfolio.
    Only(&'static str),
    Algorithm(Algorithm),
}

impl Choice {
    /// The rows that run in a view.
    pub fn rows(self, view: View) -> impl Iterator<Item = &'static Row> {
        ENGINES.iter().filter(move |row| {
            row.views.contains(&view)
                && match self {
                    Self::All => true,
                    Self::Only(name) => row.name == name,
                    Self::Algorithm(_) => row.name == TEXTBOOK,
                }
        })
    }
}

/// What the steps before the portfolio have found and spent.
#[derive(Clone, Copy)]
pub struct HeadStart {
    pub time: Picos,
    pub work: u64,
    /// Whether the time is good enough, however far from the bound.
    pub is_final: bool,
}

impl HeadStart {
    pub const NONE: Self = Self { time: Picos::NEVER, work: 0, is_final: false };
}

/// Adds the engines' schedules to the record. `progress` hears the share of the work that is done.
pub fn run(
    problem: &Problem<'_>,
    choice: Choice,
    head_start: HeadStart,
    record: &mut Record,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<(), SynthError> {
    let mut entries = Vec::new();
    for row in choice.rows(problem.view) {
        let started = match choice {
            Choice::Algorithm(algorithm) => Ok(textbook::engine::start_one(problem, algorithm)),
            _ => (row.start)(problem),
        };
        match started {
            Ok(engine) => entries.push(Entry {
                row,
                engine,
                times: Vec::new(),
                tried: 0,
                best: Picos::NEVER,
                work: 0.0,
                excuse: None,
            }),
            Err(reason) => record.skip(problem, row.name, reason, choice != Choice::All),
        }
    }
    let mut portfolio = Portfolio {
        problem,
        is_alone: choice != Choice::All,
        round_bound: entries.iter().any(|entry| entry.row.name == table::MATCHING).then(OnceCell::new),
        best: head_start.time,
        spent: AtomicU64::new(head_start.work),
        settled: head_start.is_final.then_some(Stop::EffortSpent),
        round: 0,
        is_last_resort: false,
        record,
        progress,
    };
    loop {
        let has_proposed =
            entries.iter_mut().try_fold(false, |any, entry| portfolio.take_turn(entry).map(|it| any | it))?;
        portfolio.round += 1;
        // The real view always has others after it.
        let is_last = portfolio.is_alone || problem.view != View::Real;
        if !has_proposed
            && (!portfolio.needs_schedule() || !is_last || std::mem::replace(&mut portfolio.is_last_resort, true))
        {
            break;
        }
    }
    let stop = portfolio.stop().unwrap_or(Stop::EffortSpent);
    for entry in entries.iter().filter(|entry| entry.tried == 0) {
        record.skip(problem, entry.row.name, entry.excuse.unwrap_or("the work that is left buys no candidate"), false);
    }
    record.end(problem, stop);
    Ok(())
}

struct Entry<'a> {
    row: &'static Row,
    engine: Box<dyn Engine<'a> + 'a>,
    /// Of its last proposal.
    times: Vec<Picos>,
    /// The candidates that it has run, the time of the best, and their work.
    tried: u32,
    best: Picos,
    work: f64,
    /// Why it was first passed over.
    excuse: Option<&'static str>,
}

struct Portfolio<'a> {
    problem: &'a Problem<'a>,
    is_alone: bool,
    /// Only where matching runs, whose schedules meet it.
    round_bound: Option<OnceCell<Picos>>,
    best: Picos,
    spent: AtomicU64,
    /// Set once no further candidate is worth its work.
    settled: Option<Stop>,
    round: u32,
    /// Whether a whole round has ended without a schedule.
    is_last_resort: bool,
    record: &'a mut Record,
    progress: &'a (dyn Fn(f64) + Sync),
}

impl Portfolio<'_> {
    fn left(&self) -> f64 {
        self.problem.budget.work - self.spent.load(Ordering::Relaxed) as f64
    }

    fn needs_schedule(&self) -> bool {
        self.best == Picos::NEVER && !self.problem.budget.strict
    }

    /// Why the best schedule is good enough, if it is.
    fn stop(&self) -> Option<Stop> {
        match self.settled {
            _ if self.best == Picos::NEVER => None,
            _ if self.meets_round_bound() => Some(Stop::MetRoundBound),
            None => self.is_near_enough(0.0).then_some(Stop::MetLowerBound),
            settled => settled,
        }
    }

    /// The round bound says nothing of merged messages. On a small job where those may pay, the search goes on.
    fn meets_round_bound(&self) -> bool {
        let (problem, best) = (self.problem, self.best);
        let Some((pieces, cell)) = problem.fixed_pieces().zip(self.round_bound.as_ref()) else { return false };
        let bound = *cell.get_or_init(|| matching::round_bound(problem.topology, &problem.even_layout(pieces)));
        let has_long_chunks = problem.scale.share_in_latencies >= SMALL_CHUNK * f64::from(pieces);
        if problem.is_large() { best <= bound } else { best == bound && has_long_chunks }
    }

    /// Whether the best time would end the search once so much more `work` is spent.
    fn is_near_enough(&self, work: f64) -> bool {
        let goal: Goal = self.problem.goal();
        let is_late = self.left() - work <= self.problem.budget.work * (1.0 - LATE_SHARE);
        self.best - self.problem.topology.startup() <= if is_late { goal.late_enough() } else { goal.enough }
    }

    /// The table's grant. An engine that runs alone gets the whole budget, and a strict budget is never passed.
    fn grant(&self, entry: &Entry<'_>) -> Grant {
        let (problem, least_work) = (self.problem, entry.engine.least_cost().work);
        let situation = Situation {
            problem,
            best: self.best,
            is_first_turn: self.round == 0,
            tried: entry.tried,
            own_best: entry.best,
            least_work,
        };
        let grant = match entry.row.work {
            Work::Granted(rule) => rule(&situation),
            Work::OnTop => Ok(f64::INFINITY),
        };
        let least = if self.is_last_resort { least_work * WAVE as f64 } else { 0.0 };
        let least = if self.is_alone { least.max(problem.budget.work) } else { least };
        let work = if least > 0.0 { grant.unwrap_or(0.0).max(least) } else { grant? };
        Ok(if problem.budget.strict { work.min(problem.budget.work) } else { work })
    }

    fn is_over_for(&self, entry: &Entry<'_>) -> bool {
        match self.stop() {
            Some(Stop::MetRoundBound) if self.problem.is_large() => true,
            stop => stop.is_some() && !matches!(entry.row.work, Work::OnTop),
        }
    }

    /// Runs what an engine proposes until it proposes nothing, and returns whether it proposed anything.
    fn take_turn(&mut self, entry: &mut Entry<'_>) -> Result<bool, SynthError> {
        let mut has_proposed = false;
        while !self.is_over_for(entry) {
            let Ok(grant) = self.grant(entry).inspect_err(|&reason| entry.excuse = Some(reason)) else {
                return Ok(has_proposed);
            };
            let overdraft = (grant - self.problem.budget.work).max(0.0);
            let (left, needs_schedule) = (self.left() + overdraft, self.needs_schedule());
            if entry.tried == 0 && !needs_schedule && entry.engine.least_cost().work > left {
                return Ok(has_proposed);
            }
            let (work, times) = (left.min(grant - entry.work), std::mem::take(&mut entry.times));
            let candidates = entry.engine.propose(&Turn { best: self.best, work, needs_schedule, times });
            if candidates.is_empty() {
                return Ok(has_proposed);
            }
            has_proposed = true;
            for wave in candidates.chunks(WAVE) {
                let times = if self.is_over_for(entry) {
                    vec![Picos::NEVER; wave.len()]
                } else {
                    self.run(entry, wave, overdraft)?
                };
                entry.times.extend(times);
            }
        }
        entry.excuse.get_or_insert("the best schedule is good enough");
        Ok(has_proposed)
    }

    /// Runs side by side those of `wave` that the work and the memory allow, and returns the times of all.
    fn run(&mut self, entry: &mut Entry<'_>, wave: &[Candidate<'_>], overdraft: f64) -> Result<Vec<Picos>, SynthError> {
        let (problem, mut admitted, mut left) = (self.problem, Vec::new(), self.left());
        for (position, Candidate { cost, .. }) in wave.iter().enumerate() {
            if let Err(error) = cost.check_memory() {
                self.record.add(problem, entry.row.name, Err(error), 0)?;
            } else if matches!(entry.row.work, Work::OnTop) && !problem.budget.strict {
                admitted.push(position);
            } else if problem.is_large() && self.is_near_enough(cost.work) {
                // It would run far past the point at which the search ends.
                self.settled = Some(Stop::MetLowerBound);
            } else if cost.work <= left + overdraft || (self.needs_schedule() && admitted.is_empty()) {
                left -= cost.work;
                admitted.push(position);
            }
        }
        let (planned, spent, report) = (problem.budget.work - left.min(0.0), &self.spent, self.progress);
        let spare_core = admitted.len() == 1 && rayon::current_num_threads() > 1;
        let run = |&position: &usize| {
            let (candidate, own) = (&wave[position], AtomicU64::new(0));
            let progress = |share: f64| {
                let work = (share * candidate.cost.work) as u64;
                own.fetch_add(work, Ordering::Relaxed);
                report(((spent.fetch_add(work, Ordering::Relaxed) + work) as f64 / planned).min(1.0));
            };
            ((candidate.run)(Worker { spare_core, progress: &progress }), own.into_inner())
        };
        let outcomes: Vec<_> = match &admitted[..] {
            [only] => vec![run(only)],
            several => several.par_iter().with_max_len(1).map(run).collect(),
        };
        let mut times = vec![Picos::NEVER; wave.len()];
        for ((outcome, work), position) in outcomes.into_iter().zip(admitted) {
            (entry.tried, entry.work) = (entry.tried + 1, entry.work + work as f64);
            times[position] = self.record.add(problem, entry.row.name, outcome, work)?;
            (self.best, entry.best) = (self.best.min(times[position]), entry.best.min(times[position]));
        }
        Ok(times)
    }
}
