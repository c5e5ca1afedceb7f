//! Runs waves of candidates on rayon's workers, keeps the fastest, and counts the work.

use super::SynthError;
use super::candidate::{Candidate, Problem};
use super::judge::Timed;
use crate::sim::SimError;
use crate::units::Picos;
use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Trials<'a> {
    /// The fastest so far and its engine. Ties go to the earlier candidate.
    pub best: Option<(Timed, &'static str)>,
    pub count: u32,
    budget: f64,
    spent: AtomicU64,
    progress: &'a (dyn Fn(f64) + Sync),
}

impl<'a> Trials<'a> {
    pub fn new(budget: f64, progress: &'a (dyn Fn(f64) + Sync)) -> Self {
        Self { best: None, count: 0, budget, spent: AtomicU64::new(0), progress }
    }

    pub fn time(&self) -> Picos {
        self.best.as_ref().map_or(Picos::NEVER, |(timed, _)| timed.schedule.time)
    }

    /// The work left to spend.
    pub fn left(&self) -> f64 {
        self.budget - self.spent.load(Ordering::Relaxed) as f64
    }

    pub fn offer(&mut self, timed: Timed, engine: &'static str) {
        if timed.schedule.time < self.time() {
            self.best = Some((timed, engine));
        }
    }

    /// Runs all of `wave`, past the budget if need be, and returns each one's time.
    pub fn run(&mut self, problem: &Problem<'_>, wave: &[Candidate]) -> Result<Vec<Picos>, SynthError> {
        wave.iter().try_for_each(|candidate| candidate.check_memory(problem))?;
        let planned = self.budget - self.left() + wave.iter().map(|candidate| candidate.work(problem)).sum::<f64>();
        let done = |work: f64| {
            let spent = self.spent.fetch_add(work as u64, Ordering::Relaxed) as f64 + work;
            (self.progress)((spent / planned.max(self.budget)).min(1.0));
        };
        let results: Vec<_> = match wave {
            [only] => vec![only.run(problem, rayon::current_num_threads() > 1, &done)],
            _ => wave.par_iter().with_max_len(1).map(|candidate| candidate.run(problem, false, &done)).collect(),
        };
        let mut times = Vec::new();
        for (candidate, result) in wave.iter().zip(results) {
            // One candidate may use a hopelessly slow link that another avoids.
            let timed = if matches!(result, Err(SynthError::Sim(SimError::TooLong))) { None } else { result? };
            times.push(timed.as_ref().map_or(Picos::NEVER, |timed| timed.schedule.time));
            timed.into_iter().for_each(|timed| self.offer(timed, candidate.engine()));
            self.count += 1;
        }
        Ok(times)
    }
}
