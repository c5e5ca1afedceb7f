//! Fits the constants to measured times.
//!
//! The time is the least of several lines, so it has kinks, and a pattern search does better than slopes would.

use super::workload::Workload;
use crate::model::library::{Constants, SPECS, Scope, Spec};
use crate::support::units::{Bytes, Picos};
use itertools::{Itertools, iproduct};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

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
    pub workload: &'a Workload<'a>,
    pub times: Vec<(Bytes, Picos)>,
}

impl Series<'_> {
    /// Each predicted time over the measured one.
    pub fn ratios(&self, constants: &Constants) -> impl Iterator<Item = f64> {
        let lines = self.workload.lines(Some(constants));
        self.times.iter().map(move |&(size, time)| self.workload.time(&lines, size).micros / time.micros())
    }
}

pub struct Fit<'a> {
    /// A set of constants for each generation. Those that are no generation's own move together.
    pub start: &'a [Constants],
    pub series: &'a [Series<'a>],
    /// The cost of moving a constant by a factor of e, in relative errors. It keeps those that the times do not tell.
    pub pull: f64,
    /// Whether a constant may move in a set.
    pub is_free: &'a (dyn Fn(usize, &Spec) -> bool + Sync),
}

/// Constants that move by one factor, each as its set and its position.
type Move = Vec<(usize, usize)>;

impl Fit<'_> {
    /// The pull for a start that comes from machines like this one.
    pub const KNOWN: f64 = 0.6;

    /// As [`Self::best_of`], from a start that is only a guess. All latencies and all efficiencies are scaled first, and
    /// each constant is then pulled to that.
    pub fn guessing(&self, searches: u64, seed: u64) -> Vec<Constants> {
        let start = Fit { pull: self.pull / 300.0, ..*self }.descend(self.start.to_vec(), &self.families());
        Fit { start: &start, pull: self.pull / 10.0, ..*self }.best_of(searches, seed)
    }

    /// The best of so many searches. All but the first begin at a seeded distance from the start.
    pub fn best_of(&self, searches: u64, seed: u64) -> Vec<Constants> {
        let mut moves = self.families();
        moves.extend(self.free().into_group_map_by(|&it| (owner(it), it.1)).into_values().sorted());
        let search = |number: u64| {
            let (mut sets, mut random) = (self.start.to_vec(), Xoshiro256PlusPlus::seed_from_u64(seed ^ number << 32));
            moves.iter().filter(|_| number > 0).for_each(|it| scale(&mut sets, it, random.random_range(-0.4..0.4)));
            self.descend(sets, &moves)
        };
        let found: Vec<_> = (0..searches).into_par_iter().map(search).collect();
        found.into_iter().min_by(|a, b| self.cost(a, None).total_cmp(&self.cost(b, None))).unwrap_or_default()
    }

    fn free(&self) -> impl Iterator<Item = (usize, usize)> {
        iproduct!(0..self.start.len(), 0..SPECS.len()).filter(|&(set, at)| (self.is_free)(set, &SPECS[at]))
    }

    /// Where two lines tie, no constant alone can slow a job. So all latencies, or all efficiencies, also move together.
    fn families(&self) -> Vec<Move> {
        let members = self.free().filter(|it| SPECS[it.1].is_latency() || SPECS[it.1].is_efficiency());
        members.into_group_map_by(|&it| (owner(it), SPECS[it.1].is_latency())).into_values().sorted().collect()
    }

    /// Of the series of `only` one set, if the others have not changed.
    fn cost(&self, sets: &[Constants], only: Option<usize>) -> f64 {
        let own = self.series.iter().filter(|series| only.is_none_or(|set| set == series.set));
        let errors = own.flat_map(|series| series.ratios(&sets[series.set])).map(|ratio| ratio.ln().hypot(NOISE));
        let counted =
            iproduct!(0..sets.len(), 0..SPECS.len()).filter(|&(set, at)| set == 0 || owner((set, at)).is_some());
        let moved = counted.filter(|&(set, at)| sets[set].0[at] != self.start[set].0[at]);
        errors.chain(moved.map(|(set, at)| self.pull * (sets[set].0[at] / self.start[set].0[at]).ln().powi(2))).sum()
    }

    fn descend(&self, mut sets: Vec<Constants>, moves: &[Move]) -> Vec<Constants> {
        for step in STEPS {
            for _ in 0..PASSES {
                let before = sets.clone();
                for moved in moves {
                    let only = moved.iter().map(|it| it.0).all_equal_value().ok();
                    let mut tried = [(); 4].map(|()| sets.clone());
                    moved.iter().for_each(|&(set, at)| tried[0][set].0[at] = self.start[set].0[at]);
                    scale(&mut tried[2], moved, step);
                    scale(&mut tried[3], moved, -step);
                    let costs = tried.into_iter().dedup().map(|sets| (self.cost(&sets, only), sets));
                    sets = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(sets, |best| best.1);
                }
                if sets == before {
                    break;
                }
            }
        }
        sets
    }
}

/// The set whose own a constant is, unless all share it.
fn owner((set, at): (usize, usize)) -> Option<usize> {
    Some(set).filter(|_| SPECS[at].scope == Scope::Generation)
}

/// By a factor of e to the `power`, and to four digits, so that a file gives back the same constants.
fn scale(sets: &mut [Constants], moved: &Move, power: f64) {
    for &(set, at) in moved {
        let (value, (least, most)) = (sets[set].0[at] * power.exp(), SPECS[at].range);
        sets[set].0[at] = format!("{value:.3e}").parse().unwrap_or(value).clamp(least, most);
    }
}
