//! What synthesized schedules make of a step: at the links' own speeds, and at the library's costs.

use super::timing::{self, Basis, Granted, Limit, Timing};
use super::{Clock, Library, LineError, Placed, Total};
use crate::model::step::Step;
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use crate::synth::{Effort, Options};
use itertools::Itertools;
use std::sync::Arc;

/// Up to so many NPUs, each line gets a whole search at any effort.
const FEW_NPUS: u32 = 64;

/// On more, the searches of a step share about a second's work, unless more effort is asked for.
const SHARED_WORK: f64 = 8e8;

/// The share of that for the step as written, at the links' own speeds.
const FIRST_SHARE: f64 = 0.65;

/// A line with less than this share of the library's communication is not worth a search at its costs.
const SLIGHT: f64 = 0.005;

/// Nor is one that gets less than this share of the work that its first search took.
const WORTH_SEARCHING: f64 = 0.7;

type Progress<'a> = &'a (dyn Fn(f64) + Sync);

pub struct Synthesis<'a> {
    clock: Clock<'a>,
    library: &'a Library<'a>,
    written: Placed,
    /// What is left, if the searches share their work, and what the step as written took.
    work: Option<[f64; 2]>,
}

impl<'a> Synthesis<'a> {
    /// Synthesizes the step as written, on the NPUs of `library`. `is_unhurried` gives each line a whole search.
    pub fn new(
        library: &'a Library<'a>,
        step: &Step,
        (options, is_unhurried): (&'a Options, bool),
        progress: Progress<'_>,
    ) -> Result<Self, LineError> {
        let mut clock = Clock::new(library.predictor().fabric.topology, options);
        let written = clock.place(&Arc::new(step.clone()), library.npus(), |_| true);
        let work = if is_unhurried || clock.topology.npus() <= FEW_NPUS {
            clock.simulate(&[&written], progress)?;
            None
        } else {
            let spent =
                clock.simulate_within(&written, FIRST_SHARE * SHARED_WORK, (1.0 - FIRST_SHARE) * SHARED_WORK)?;
            Some([SHARED_WORK - spent, spent])
        };
        Ok(Self { clock, library, written, work })
    }

    pub fn lines(&self) -> impl Iterator<Item = &Timing> + Clone {
        self.clock.timings(&self.written)
    }

    pub fn total(&self) -> Total {
        self.clock.total(&self.written)
    }

    /// The same sum over the lines' bounds, which no schedules can beat.
    pub fn bound(&self) -> Picos {
        Total::of(&self.written.step, self.lines().map(|timing| (timing.bound.time, None))).communication
    }

    /// Of another order of the step, unless the work is spent.
    pub fn total_of(&mut self, order: &Step, progress: Progress<'_>) -> Result<Option<Total>, LineError> {
        let placed = self.clock.place(&Arc::new(order.clone()), self.library.npus(), |_| true);
        match self.work {
            None => self.clock.simulate(&[&placed], progress)?,
            Some([left, needed]) if needed <= left => _ = self.clock.simulate_within(&placed, left, 0.0)?,
            Some(_) => return Ok(None),
        }
        Ok(Some(self.clock.total(&placed)))
    }

    /// The total when each schedule pays what the library pays for its line, and the library runs the lines that it is
    /// faster on. `None` without a prediction.
    pub fn at_library_costs(&mut self, progress: Progress<'_>) -> Result<Option<Total>, LineError> {
        let (step, library) = (&*self.written.step, self.library);
        let Ok((total, parts)) = library.by_line(step) else { return Ok(None) };
        let predicted = step.traffic.iter().map(|line| library.line(step, line).unwrap_or_default()).collect_vec();
        let may_gain = |&at: &usize| {
            let bound = self.clock.timing(self.written.lines[at]).bound.time;
            bound < predicted[at] && parts[at] > total.communication.scaled(SLIGHT)
        };
        let worth = (0..parts.len()).filter(may_gain).unique_by(|&at| self.written.lines[at]).collect_vec();
        let found = match library.predictor().constants {
            Some(_) => self.charged(&worth, &predicted, progress)?,
            None => worth.iter().map(|&at| self.clock.timing(self.written.lines[at]).clone()).collect(),
        };
        self.work.iter_mut().for_each(|[left, _]| *left -= found.iter().map(|timing| timing.work).sum::<f64>());
        let own = |at: usize| {
            let searched = worth.iter().position(|&other| self.written.lines[other] == self.written.lines[at]);
            searched.map(|position| &found[position]).filter(|it| it.basis != Basis::Bound && it.time < predicted[at])
        };
        // The library's lines keep their links, so that all count the links alike, and a schedule holds them for less.
        let factors = (0..parts.len()).map(|at| own(at).map_or(1.0, |it| it.time.over(predicted[at])));
        let is_simulated = found.iter().all(|timing| timing.basis == Basis::Simulated);
        Ok(library.scaled_total(step, &factors.collect_vec()).ok().map(|total| Total { is_simulated, ..total }))
    }

    /// Searches `those` lines on fabrics that charge the library's costs.
    fn charged(&self, those: &[usize], predicted: &[Picos], progress: Progress<'_>) -> Result<Vec<Timing>, LineError> {
        let (Placed { step, lines }, library) = (&self.written, self.library);
        let quick = Options { effort: Effort::Quick, ..self.clock.options.clone() };
        let search = |at: usize, limit| {
            let (line, free) = (&step.traffic[at], self.clock.timing(lines[at]));
            let costs = library.laid(step, line).ok().flatten().expect("it takes time").run.time(line.size).line;
            // Without a search: the schedule that pays no costs, at the share that the library gets of its bottleneck.
            let share = library.predictor().efficiency(&costs, free.bound.links.first().copied());
            let estimate = free.scaled(1.0 / share + costs.startup / free.time.micros(), free.bound.clone());
            if matches!(limit, Limit::Sketch(work) if work < WORTH_SEARCHING * free.work || free.basis == Basis::Bound)
            {
                return Ok(estimate);
            }
            let timing =
                Timing::search(&library.predictor().charged(&costs), &self.clock.collective(lines[at]), &quick, limit)
                    .map_err(|error| LineError::new(step, line, error))?;
            Ok(if timing.basis == Basis::Bound { Timing { work: timing.work, ..estimate } } else { timing })
        };
        let Some([mut left, _]) = self.work else {
            return in_parallel(those, progress, |&at| search(at, Limit::Effort));
        };
        let claims = those.iter().map(|&at| self.clock.claim(&self.written, at)).collect_vec();
        let granted =
            timing::share_work(&claims, (&mut left, 0.0), |claim, work| search(those[claim], Limit::Sketch(work)))?;
        let timing = |(own, &at): (&Granted, &usize)| match *own {
            Granted::Own(ref timing) => timing.clone(),
            Granted::Like(head) => {
                let Granted::Own(like) = &granted[head] else { unreachable!("a family's first line has a search") };
                like.scaled(predicted[at].over(predicted[those[head]]), self.clock.timing(lines[at]).bound.clone())
            }
        };
        Ok(granted.iter().zip(those).map(timing).collect())
    }
}
