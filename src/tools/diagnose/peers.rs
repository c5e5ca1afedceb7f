//! Sorts runs into classes of peers, and measures how far each lags behind the healthy ones of its class.
//!
//! A *lag* is the logarithm of a run's time over a healthy run's, so 0.05 is about 5% slower.

use super::fabric::Fabric;
use super::log::UNNAMED;
use super::sweep::{Run, Sweep};
use crate::formats::nccl_tests::Failure;
use crate::model::collective::Kind;
use crate::model::step::Pattern;
use crate::model::topology::HostId;
use crate::support::units::Bytes;
use itertools::Itertools;
use rayon::prelude::*;

/// A lag that no healthy path shows. In a published sweep, `sendrecv_perf` differs by 12% between leaves.
pub const CLEAR_LAG: f64 = 0.15;
/// The least that counts for a collective that fills the links. Published stragglers lag by 6 to 7%.
const MILD_LAG: f64 = 0.04;
/// From this size up, bandwidth decides the time.
const FILLING: Bytes = Bytes(64 << 20);
/// Healthy runs take no longer than the prediction times this: a collective that fills the links, and any other test.
const PREDICTION_BANDS: [f64; 2] = [1.35, 2.0];
/// A run is excused this many times the lag that is predicted for it, since that prediction errs too.
const EXCUSED: f64 = 1.25;
/// The noise that a class is taken to have until its runs show otherwise, and as how many runs that counts.
const USUAL_NOISE: (f64, f64) = (0.02, 3.0);
const LEAST_NOISE: f64 = 0.01;
/// The standard deviation of a normal distribution, in median absolute deviations.
const DEVIATIONS: f64 = 1.4826;

/// Runs of one test on as many hosts and ranks, at one size.
#[derive(Clone, Debug)]
pub struct Class {
    /// In [`Peers::timed`].
    pub runs: std::ops::Range<usize>,
    /// Classes that differ only in their count of hosts share a series: a fault slows them about alike.
    pub series: usize,
    pub size: Bytes,
    pub least_lag: f64,
    /// Whether its runs fill the NICs of all GPUs.
    pub fills_nics: bool,
    /// The logarithm of the best predicted time of its runs.
    pub predicted: Option<f64>,
    /// The hosts that are in all its runs, which those runs cannot vouch for.
    pub in_all: Vec<HostId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timed {
    /// In [`Sweep::runs`].
    pub run: usize,
    pub class: usize,
    /// The logarithm of its time.
    pub time: f64,
    /// The lag that the fabric explains, by an oversubscribed tier or a known fault.
    excuse: f64,
}

pub struct Peers {
    pub classes: Vec<Class>,
    pub timed: Vec<Timed>,
}

/// What healthy runs of a class take, as a logarithm, and how they scatter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub time: f64,
    pub noise: f64,
}

impl Timed {
    pub fn lag(&self, norm: Norm) -> f64 {
        let lag = self.time - norm.time;
        lag - lag.clamp(0.0, self.excuse)
    }
}

impl Class {
    /// The lag of a healthy time behind the prediction, if that is more than the prediction's own error.
    pub fn lag_behind_prediction(&self, time: f64) -> Option<f64> {
        let band = PREDICTION_BANDS[usize::from(self.least_lag > MILD_LAG)];
        Some(time - self.predicted?).filter(|&lag| lag > band.ln())
    }
}

impl Peers {
    pub fn new(sweep: &Sweep, fabric: Option<&Fabric<'_>>) -> Self {
        let is_timed = |run: &Run| !run.rows.is_empty() && run.failure.is_none_or(|it| it == Failure::BrokeOff);
        let key = |&at: &usize| {
            let run = &sweep.runs[at];
            (
                (!sweep.are_local(run.hosts()), &run.test, run.gpus_per_host(), &run.models),
                run.members.len(),
                run.ranks(),
            )
        };
        let sorted = (0..sweep.runs.len()).filter(|&at| is_timed(&sweep.runs[at])).sorted_by_key(key).collect_vec();
        let predictor =
            fabric.filter(|it| it.cluster.machine.constants().is_some()).map(|it| (it, it.cluster.predictor()));
        let mut peers = Self { classes: Vec::new(), timed: Vec::new() };
        for (series, runs) in sorted.chunk_by(|a, b| key(a).0 == key(b).0).enumerate() {
            for (size, runs) in runs.chunk_by(|a, b| key(a) == key(b)).flat_map(|runs| by_size(sweep, runs.to_vec())) {
                let predict =
                    |&at: &usize| predictor.as_ref().and_then(|it| it.0.predict(&it.1, &sweep.runs[at], size));
                let predicted: Vec<_> = runs.par_iter().map(|at| predict(at).map(f64::ln)).collect();
                peers.add_class(sweep, (series, size), &runs, &predicted);
            }
        }
        peers
    }

    fn add_class(&mut self, sweep: &Sweep, (series, size): (usize, Bytes), runs: &[usize], predicted: &[Option<f64>]) {
        let (first, best) = (&sweep.runs[runs[0]], predicted.iter().flatten().copied().reduce(f64::min));
        let is_all_to_all = first.pattern == Some(Pattern::Collective(Kind::AllToAll));
        let is_collective = matches!(first.pattern, Some(Pattern::Collective(_))) || first.test.starts_with(UNNAMED);
        let fills = is_collective && size >= FILLING && !(is_all_to_all && first.gpus_per_host() == 1);
        let in_all =
            first.hosts().filter(|host| runs.iter().all(|&at| sweep.runs[at].hosts().contains(host))).collect();
        let (class, start) = (self.classes.len(), self.timed.len());
        self.timed.extend(runs.iter().zip(predicted).map(|(&run, predicted)| {
            let times = sweep.runs[run].rows.iter().filter(|row| row.size == size).map(|row| row.time.micros().ln());
            let excuse = predicted.zip(best).map_or(0.0, |(own, best)| EXCUSED * (own - best));
            Timed { run, class, time: median(times.collect()), excuse }
        }));
        let fills_nics = fills
            && !sweep.are_local(first.hosts())
            && sweep.runs.iter().all(|it| it.gpus_per_host() <= first.gpus_per_host());
        let least_lag = if fills { MILD_LAG } else { CLEAR_LAG };
        self.classes.push(Class {
            runs: start..self.timed.len(),
            series,
            size,
            least_lag,
            fills_nics,
            predicted: best,
            in_all,
        });
    }

    /// Guesses at each class's norm, to be bettered once suspects are known. Most runs may be slow, so each guess looks
    /// at the fastest: at those near the top, at their faster part, and at the very fastest. The last takes the
    /// prediction where even those are far behind it.
    pub fn first_norms(&self) -> Vec<Vec<Norm>> {
        let guesses = |class: &Class| {
            let times = self.timed[class.runs.clone()].iter().map(|it| it.time).sorted_by(f64::total_cmp).collect_vec();
            let top = times[if times.len() < 6 { 0 } else { 1 + times.len() / 50 }];
            let near = &times[..times.partition_point(|&time| time < top + CLEAR_LAG)];
            let narrow = |time| Norm { time, noise: noise(class, &[]) };
            let middle = median(near.to_vec());
            let spread =
                Norm { time: middle, noise: noise(class, &near.iter().map(|time| time - middle).collect_vec()) };
            let predicted = Norm { time: middle - class.lag_behind_prediction(middle).unwrap_or(0.0), ..spread };
            [spread, narrow(near[near.len() / 6]), narrow(times[0]), predicted].map(|norm| by_prediction(class, norm))
        };
        let all = self.classes.iter().map(guesses).collect_vec();
        let mut norms = Vec::from([0, 3, 1, 2].map(|guess| all.iter().map(|norms| norms[guess]).collect_vec()));
        norms.dedup();
        norms
    }

    /// The norms of the runs that no suspect slows.
    pub fn better_norms(&self, norms: &[Norm], is_slowed: impl Fn(usize) -> bool) -> Vec<Norm> {
        let better = |(class, &norm): (&Class, &Norm)| {
            let healthy = class.runs.clone().filter(|&at| !is_slowed(at)).map(|at| self.timed[at]);
            let healthy = healthy.filter(|it| it.excuse < LEAST_NOISE && it.lag(norm).abs() < CLEAR_LAG);
            let times = healthy.map(|it| it.time).collect_vec();
            let time = if times.is_empty() { norm.time } else { median(times.clone()) };
            by_prediction(class, Norm { time, noise: noise(class, &times.iter().map(|it| it - time).collect_vec()) })
        };
        self.classes.iter().zip(norms).map(better).collect()
    }
}

/// Runs that all share a host may all be slow for it, so only the prediction can judge them.
fn by_prediction(class: &Class, norm: Norm) -> Norm {
    let lag = class.lag_behind_prediction(norm.time).filter(|_| !class.in_all.is_empty());
    Norm { time: norm.time - lag.unwrap_or(0.0), ..norm }
}

fn noise(class: &Class, deviations: &[f64]) -> f64 {
    let seen =
        if deviations.is_empty() { 0.0 } else { DEVIATIONS * median(deviations.iter().map(|it| it.abs()).collect()) };
    let (count, (usual, weight)) = (deviations.len().saturating_sub(1) as f64, USUAL_NOISE);
    let blended = ((count * seen * seen + weight * usual * usual) / (count + weight)).sqrt();
    blended.max(LEAST_NOISE).max(class.least_lag / 4.0)
}

/// Of one value or more.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// Parts `runs` by the size at which they are compared: one that fills the links and that most share, and the largest
/// of those.
fn by_size(sweep: &Sweep, mut runs: Vec<usize>) -> Vec<(Bytes, Vec<usize>)> {
    let (sizes, mut classes) = (|at: usize| sweep.runs[at].rows.iter().map(|row| row.size).unique(), Vec::new());
    let rank = |&(size, count): &(Bytes, usize)| (count > 1 && size >= FILLING, count, size);
    while let Some((size, _)) = runs.iter().flat_map(|&at| sizes(at)).counts().into_iter().max_by_key(rank) {
        let own;
        (own, runs) = runs.into_iter().partition(|&at| sizes(at).contains(&size));
        classes.push((size, own));
    }
    classes
}
