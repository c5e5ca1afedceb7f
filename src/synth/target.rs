//! The portfolio for a runtime that takes only some schedules, and times them its own way.

use super::algorithm::Algorithm;
use super::portfolio::{Choice, TEXTBOOK};
use super::solve::solve_briefly;
use super::{Options, Solution, SynthError};
use crate::model::collective::{Chunking, Collective};
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use crate::support::units::Picos;
use rayon::prelude::*;

/// Chunk counts tried at once. It is fixed, so that the thread count changes nothing.
const WAVE: usize = 2;

/// The share of a search's work for each of several chunk counts. By hand: rounds and files gain little from the rest.
const COUNT_SHARE: f64 = 0.06;

/// Finer chunks are not worth a search once they gain less than this factor. By hand.
const LEAST_GAIN: f64 = 1.01;

/// A runtime, as the portfolio sees it. Only ranks forward data in it, and no switch reduces.
pub trait Target: Sync {
    /// What it makes of a schedule that it takes.
    type Fit: Send;
    type Error: From<SynthError> + Send;

    /// The ways to cut a share that are worth a search, coarsest first. Never empty.
    fn chunkings(&self) -> &[Chunking];

    /// The textbook algorithms that are tried beside the search, since a runtime may suit them better.
    fn algorithms(&self) -> &[Algorithm] {
        &[Algorithm::Ring]
    }

    /// It may give `None` for a schedule that cannot take less than `beat` there.
    fn admit(&self, schedule: &Schedule, beat: Picos) -> Result<Option<Self::Fit>, Self::Error>;

    /// Whether a textbook algorithm is tried with each chunking, and not only with its own choice.
    fn recuts_textbook(&self) -> bool {
        true
    }

    /// Whether the fit is only a last resort, and its time in the runtime. The least is the best.
    fn rank(fit: &Self::Fit) -> (bool, Picos);
}

/// The schedule that runs fastest in a runtime.
pub struct Fitted<T: Target> {
    pub solution: Solution,
    pub fit: T::Fit,
}

/// Tries ever more chunks: with all engines while that pays, and with a ring while it fits and uses them.
pub fn synthesize_for<T: Target>(
    target: &T,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    progress: &dyn Fn(f64),
) -> Result<Fitted<T>, T::Error> {
    let (counts, choice) = (target.chunkings(), options.choice()?);
    let is_textbook = matches!(choice, Choice::Only(TEXTBOOK) | Choice::Algorithm(_));
    let topology = &topology.with_reducing(&[]);
    let share = if counts.len() == 1 { 1.0 } else { COUNT_SHARE };
    let mut trials = Trials { target, topology, collective, share, best: None, refusal: None, candidates: 0 };
    if !is_textbook {
        let mut before = f64::INFINITY;
        for wave in counts.chunks(WAVE) {
            trials.run(wave, options)?;
            let Some(Fitted { solution, fit }) = &trials.best else { break };
            let ((is_last_resort, time), bound) = (T::rank(fit), solution.report.bound.time.0 as f64);
            let time = time.0 as f64;
            if time * LEAST_GAIN > before || (!is_last_resort && time <= bound * LEAST_GAIN) {
                break;
            }
            before = time;
        }
    }
    progress(0.75);
    let alone = |&algorithm| Options { algorithm: Some(algorithm), ..options.clone() };
    let textbooks = match choice {
        Choice::All => target.algorithms().iter().map(alone).collect(),
        _ => Vec::from_iter(is_textbook.then(|| options.clone())),
    };
    for textbook in &textbooks {
        let mut before = 0;
        for wave in counts.chunks(WAVE).filter(|_| collective.chunks != Chunking::Auto || target.recuts_textbook()) {
            // Once finer chunks only share the same messages, they change nothing.
            let Some(transfers) = trials.run(wave, textbook)?.filter(|&transfers| transfers > before) else { break };
            before = transfers;
        }
        if collective.chunks == Chunking::Auto {
            // Its own choice may be none of the counts, such as one chunk for each of six rings.
            trials.run(&[Chunking::Auto], textbook)?;
        }
    }
    let mut best = trials.best.ok_or_else(|| trials.refusal.expect("at least one count was tried"))?;
    best.solution.search.candidates = trials.candidates;
    Ok(best)
}

struct Trials<'a, T: Target> {
    target: &'a T,
    topology: &'a Topology,
    collective: &'a Collective,
    /// Of a search's work, for each chunk count.
    share: f64,
    best: Option<Fitted<T>>,
    /// The first.
    refusal: Option<T::Error>,
    candidates: u32,
}

impl<T: Target> Trials<'_, T> {
    /// Synthesizes with each of `chunkings`, and returns the transfers of the last one if it fits.
    fn run(&mut self, chunkings: &[Chunking], options: &Options) -> Result<Option<u64>, T::Error> {
        let (Self { target, topology, collective, share, .. }, mut transfers) = (&*self, None);
        let beat = self
            .best
            .as_ref()
            .map(|best| T::rank(&best.fit))
            .filter(|rank| !rank.0)
            .map_or(Picos::NEVER, |rank| rank.1);
        let attempt = |&chunks: &Chunking| {
            let collective = Collective { chunks, relay: false, ..(*collective).clone() };
            let solution = solve_briefly(topology, &collective, options, *share, &|_| {})?;
            Ok(target.admit(&solution.schedule, beat).map(|fit| (solution, fit)))
        };
        for outcome in chunkings.par_iter().map(attempt).collect::<Vec<_>>() {
            transfers = None;
            match outcome {
                Ok(Ok((solution, fit))) => {
                    self.candidates += solution.search.candidates;
                    transfers = Some(solution.report.usage.transfers);
                    let wins = |fit: &T::Fit| self.best.as_ref().is_none_or(|best| T::rank(fit) < T::rank(&best.fit));
                    if let Some(fit) = fit.filter(wins) {
                        self.best = Some(Fitted { solution, fit });
                    }
                }
                Err(error @ SynthError::Internal(_)) => return Err(error.into()),
                Err(error) => drop(self.refusal.get_or_insert(error.into())),
                Ok(Err(misfit)) => drop(self.refusal.get_or_insert(misfit)),
            }
        }
        Ok(transfers)
    }
}
