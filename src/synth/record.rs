//! The fastest schedule of all steps and views of one search, and the log of how it came about.

use super::engine::Outcome;
use super::problem::{Problem, View};
use super::timed::Timed;
use super::{Search, Solution, Stop, SynthError, resize};
use crate::judge::bound::Bound;
use crate::judge::report::Report;
use crate::judge::sim::SimError;
use crate::support::units::Picos;
use log::info;

/// The end of a search.
pub struct Found {
    pub bound: Bound,
    /// Simulated but not yet verified. A strict budget may pay for none.
    pub best: Option<(Timed, Search)>,
    /// What its candidates took.
    pub work: u64,
}

impl Found {
    /// Of a search whose budget is not strict.
    pub fn into_only_solution(self) -> Result<Solution, SynthError> {
        Ok(self.into_solution()?.expect("only a strict budget ends without a schedule"))
    }

    pub fn into_solution(self) -> Result<Option<Solution>, SynthError> {
        let Some((timed, search)) = self.best else { return Ok(None) };
        let (schedule, usage) = timed.verified()?;
        Ok(Some(Solution { report: Report::new(&schedule, self.bound, usage), schedule, search }))
    }
}

struct Best {
    timed: Timed,
    engine: &'static str,
    view: View,
    /// Known once the run that found it has ended, or for a step's schedule the next run.
    stop: Option<Stop>,
}

#[derive(Default)]
pub struct Record {
    best: Option<Best>,
    candidates: u32,
    work: u64,
    /// Why the first candidate that failed did, which is the search's error if all do.
    refusal: Option<SynthError>,
}

impl Record {
    /// Never, without a schedule.
    pub fn time(&self) -> Picos {
        self.best.as_ref().map_or(Picos::NEVER, |best| best.timed.time())
    }

    /// Takes a candidate's outcome, and returns its time. Of equals the earlier one is kept, unless the later one does
    /// without reducing switches, so that more runtimes take it.
    pub fn add(
        &mut self,
        problem: &Problem<'_>,
        engine: &'static str,
        outcome: Outcome,
        work: u64,
    ) -> Result<Picos, SynthError> {
        (self.candidates, self.work) = (self.candidates + 1, self.work + work);
        match outcome {
            Ok(Some(timed)) => {
                let (time, (name, chunks)) = (timed.time(), timed.label(engine));
                let is_plainer =
                    problem.view == View::Plain && self.best.as_ref().is_some_and(|it| it.view != View::Plain);
                let wins = time < self.time() || (is_plainer && time == self.time());
                info!(
                    "{problem}: {name}: work {work:.2e}, chunks {chunks}, {time}{}",
                    if wins { ", best so far" } else { "" }
                );
                if wins {
                    self.best = Some(Best { timed, engine, view: problem.view, stop: None });
                }
                return Ok(time);
            }
            Ok(None) => info!("{problem}: {engine}: work {work:.2e}, no schedule that could win"),
            // These are bugs. After any other error, another candidate may be smaller or avoid a hopelessly slow link.
            Err(error @ (SynthError::Internal(_) | SynthError::Sim(SimError::Unordered))) => return Err(error),
            Err(error) => {
                info!("{problem}: {engine}: work {work:.2e}, no schedule: {error}");
                self.refusal.get_or_insert(error);
            }
        }
        Ok(Picos::NEVER)
    }

    pub fn work(&self) -> u64 {
        self.work
    }

    /// Has the best schedule resized, if that could gain. It keeps its engine's name.
    pub fn resize(&mut self, problem: &Problem<'_>) {
        let is_good = |time| time - problem.topology.startup() <= problem.goal().enough;
        if problem.is_large() || problem.budget.strict || is_good(self.time()) {
            return;
        }
        let Some(Best { timed, engine, .. }) = &mut self.best else { return };
        match resize::run(problem, timed) {
            Ok((resized, work)) => {
                self.work += work;
                info!("{problem}: resizing: work {work:.2e}, {}", resized.as_ref().unwrap_or(timed).time());
                if let Some(mut resized) = resized {
                    resized.label = Some(timed.label(engine));
                    *timed = resized;
                }
            }
            Err(reason) => info!("{problem}: resizing skipped: {reason}"),
        }
    }

    /// Notes why an engine does not run, which is an error if it `was_asked_for`.
    pub fn skip(&mut self, problem: &Problem<'_>, engine: &'static str, reason: &'static str, was_asked_for: bool) {
        info!("{problem}: {engine} skipped: {reason}");
        if was_asked_for {
            self.refusal.get_or_insert(SynthError::EngineMismatch { engine, reason });
        }
    }

    /// Notes why a run of the portfolio has ended.
    pub fn end(&mut self, problem: &Problem<'_>, stop: Stop) {
        info!("{problem}: stopped: {stop}");
        self.best.iter_mut().for_each(|best| _ = best.stop.get_or_insert(stop));
    }

    /// `only` is the engine that was asked for, if one was.
    pub fn finish(self, problem: &Problem<'_>, only: Option<&'static str>) -> Result<Found, SynthError> {
        let Some(Best { timed, engine, stop, .. }) = self.best else {
            let unsuited =
                only.map(|engine| SynthError::EngineMismatch { engine, reason: "it finds no schedule here" });
            return match self.refusal {
                None | Some(SynthError::TooLarge { .. } | SynthError::Sim(SimError::TooLarge { .. }))
                    if problem.budget.strict =>
                {
                    Ok(Found { best: None, bound: problem.bound().clone(), work: self.work })
                }
                refusal => Err(refusal.or(unsuited).unwrap_or(SimError::TooLong.into())),
            };
        };
        let stop = stop.unwrap_or_else(|| match timed.time() - problem.topology.startup() <= problem.goal().enough {
            true => Stop::MetLowerBound,
            false => Stop::EffortSpent,
        });
        let is_brief = stop == Stop::MetRoundBound && problem.is_large();
        let (engine, chunks) = timed.label(engine);
        let search = Search { engine, chunks, candidates: self.candidates, stop, work: self.work };
        Ok(Found {
            work: self.work,
            best: Some((timed.moved_to(problem.topology, problem.job), search)),
            bound: if is_brief { problem.bound_in_hand() } else { problem.bound().clone() },
        })
    }
}
