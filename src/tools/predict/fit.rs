//! Fits the constants to measured times.
//!
//! The time is the least of several lines, so it has kinks, and a pattern search does better than slopes would.

use super::Workload;
use crate::model::library::{Constants, SPECS};
use crate::support::units::{Bytes, Picos};

/// The cost of moving a constant by a factor of e, in relative errors. It keeps those that the times do not determine.
const PULL: f64 = 0.6;

/// Runs differ by about this share. Larger errors count by their size, not their square, so outliers weigh little.
const NOISE: f64 = 0.03;

/// The logarithms of the factors that are tried, and the most passes over the constants with each.
const STEPS: [f64; 7] = [0.4, 0.2, 0.1, 0.05, 0.02, 0.01, 0.004];
const PASSES: usize = 8;

/// The times of one job.
#[derive(Clone)]
pub struct Series<'a> {
    /// Its position among the sets of constants.
    pub set: usize,
    pub workload: &'a Workload,
    pub times: Vec<(Bytes, Picos)>,
}

impl Series<'_> {
    /// Each predicted time over the measured one.
    pub fn ratios(&self, constants: &Constants) -> impl Iterator<Item = f64> {
        let lines = self.workload.lines(constants);
        let least =
            move |size: Bytes| lines.iter().map(|line| line.micros(size.0 as f64)).fold(f64::INFINITY, f64::min);
        self.times.iter().map(move |&(size, time)| least(size) / time.micros())
    }
}

/// One set of constants for each of `start`. The shared ones move together.
pub fn fit(start: &[Constants], series: &[Series<'_>]) -> Vec<Constants> {
    let error = |sets: &[Constants], only: Option<usize>| {
        let own = series.iter().filter(|series| only.is_none_or(|set| set == series.set));
        own.flat_map(|series| series.ratios(&sets[series.set])).map(|ratio| ratio.ln().hypot(NOISE)).sum::<f64>()
    };
    let mut sets = start.to_vec();
    for step in STEPS {
        for _ in 0..PASSES {
            let before = sets.clone();
            for (index, spec) in SPECS.iter().enumerate() {
                for set in 0..if spec.is_shared { 1 } else { sets.len() } {
                    let (only, now) = (Some(set).filter(|_| !spec.is_shared), sets[set].0[index]);
                    let mut cost = |value: f64| {
                        let moved = if spec.is_shared { &mut sets[..] } else { &mut sets[set..=set] };
                        moved.iter_mut().for_each(|constants| constants.0[index] = value);
                        error(&sets, only) + PULL * (value / start[set].0[index]).ln().powi(2)
                    };
                    let values =
                        [0.0, step, -step].map(|step| rounded(now * step.exp()).clamp(spec.range.0, spec.range.1));
                    let best = values.map(|value| (cost(value), value)).into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
                    cost(best.map_or(now, |best| best.1));
                }
            }
            if sets == before {
                break;
            }
        }
    }
    sets
}

/// To four digits, so that a file gives back the same constants.
fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
