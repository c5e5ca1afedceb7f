//! Ranks placed steps by their communication, and synthesizes the most promising ones while the work lasts.

use super::{Clock, LineError, Placed, Total};
use crate::support::units::Picos;
use crate::synth::Budget;
use rustc_hash::FxHashMap;

/// The work for steps that could be the best, and for the others, as shares of one search's effort.
const CONTENDERS: f64 = 1.5;
const OTHERS: f64 = 0.5;

/// A quick search is too little for any comparison.
const LEAST_WORK: f64 = 2e9;

/// An estimate is raised by this factor, so that it beats a simulated time only by more than a search's noise.
const DOUBT: f64 = 1.005;

/// What the lines of one name and kind have shown so far: the least time over the bound, and the most work.
type Experience = FxHashMap<(String, &'static str), (f64, f64)>;

/// The total of each; the least `score` is the best. A line without a schedule counts with its bound, times what such a line has needed over its own.
pub fn totals(
    clock: &mut Clock<'_>,
    all: &[&Placed],
    score: &dyn Fn(usize, &Total) -> Picos,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Total>, LineError> {
    clock.bound(all, &|done| progress(done / 2.0))?;
    let (effort, mut spent) = (Budget::of(clock.options.effort).work.max(LEAST_WORK), 0.0);
    loop {
        let experience = experience(clock, all);
        let (totals, costs): (Vec<_>, Vec<_>) = all.iter().map(|placed| estimate(clock, placed, &experience)).unzip();
        let key = |&index: &usize| (score(index, &totals[index]), totals[index].key());
        let best = (0..all.len()).min_by_key(key);
        let is_affordable = |&index: &usize| {
            // The best is worth its cost, whatever that is.
            let (limit, counted) = if Some(index) == best { (CONTENDERS, 0.0) } else { (OTHERS, 1.0) };
            costs[index].is_some_and(|cost| spent + counted * cost <= effort * limit)
        };
        let Some(next) = (0..all.len()).filter(is_affordable).min_by_key(key) else {
            return Ok(totals);
        };
        spent += clock.simulate(&[all[next]], &|_| {})?;
        progress(0.5 + (spent / effort / CONTENDERS).min(1.0) / 2.0);
    }
}

fn kinds(placed: &Placed) -> impl Iterator<Item = (String, &'static str)> {
    placed.step.traffic.iter().map(|line| (placed.step.names(&line.axes), line.pattern.name()))
}

fn experience(clock: &Clock<'_>, all: &[&Placed]) -> Experience {
    let mut known = Experience::default();
    for (kind, &key) in all.iter().flat_map(|placed| kinds(placed).zip(&placed.lines)) {
        if let Some(timing) = clock.timing(key).filter(|timing| timing.bound.time > Picos::ZERO) {
            let (ratio, work) = known.entry(kind).or_insert((f64::INFINITY, 0.0));
            (*ratio, *work) = (ratio.min(timing.time.0 as f64 / timing.bound.time.0 as f64), work.max(timing.work));
        }
    }
    known
}

/// Also the likely work of the lines that are yet to be synthesized, if there are any.
fn estimate(clock: &Clock<'_>, placed: &Placed, experience: &Experience) -> (Total, Option<f64>) {
    let mut cost = None;
    let lines = kinds(placed).zip(&placed.lines).map(|(kind, &key)| match clock.timing(key) {
        Some(timing) => (timing.time, timing.busy.as_ref()),
        None => {
            let (ratio, work) = experience.get(&kind).copied().unwrap_or((1.0, 0.0));
            *cost.get_or_insert(0.0) += work;
            (Picos((clock.rough_bound(key).0 as f64 * ratio * DOUBT) as u64), None)
        }
    });
    (Total::of(&placed.step, lines), cost)
}
