//! The fit. A fixed schedule's time is piecewise linear in the start-up cost, the latencies and the links' times per
//! byte, so Gauss-Newton steps on replays converge fast. New schedules then take advantage of the fitted fabric.

use super::Sweep;
use super::evidence::{self, Evidence};
use crate::judge::sim::{SimError, simulate_on};
use crate::model::collective::Collective;
use crate::model::schedule::Schedule;
use crate::model::topology::{LinkClass, Topology};
use crate::support::parallel::in_parallel;
use crate::support::units::{Bandwidth, Picos};
use crate::synth::{Effort, Options, SynthError, solve};
use rayon::prelude::*;
use std::sync::Arc;

const ROUNDS: usize = 3;
const STEPS: usize = 4;
/// How many sizes are sampled over all collectives, and the fewest for any one.
const SAMPLES: (usize, usize) = (16, 4);
/// A small size's error counts this much, for libraries change protocol there and the model does not.
const SMALL_WEIGHT: f64 = 0.3;
/// The cost of doubling a given figure, as a relative error. It keeps figures that the logs do not determine as given.
const PULL: f64 = 0.003;
/// The relative change by which slopes are measured.
const NUDGE: f64 = 0.05;
/// A figure is left alone unless doubling it would move some time by this share.
const FELT: f64 = 0.02;
/// New schedules that differ from the replayed ones by less than this share end the fit.
const SETTLED: f64 = 0.02;

/// A fabric with fitted figures.
#[derive(Clone, Debug)]
pub struct LinkFit {
    pub topology: Topology,
    pub classes: Vec<ClassFit>,
    pub evidence: Evidence,
}

/// A class of links and its new figures. `None` stays as given, because no measurement calls for a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClassFit {
    pub given: LinkClass,
    pub bandwidth: Option<Bandwidth>,
    pub latency: Option<Picos>,
}

struct Sample {
    collective: Collective,
    micros: f64,
    weight: f64,
    tells_bandwidth: bool,
}

/// One unknown: the start-up cost or a latency in microseconds, or how many times slower than given a class is.
struct Unknown {
    given: f64,
    least: f64,
    /// A change of its own order of magnitude.
    scale: f64,
    pull: f64,
}

/// The unknowns are the start-up cost, then each class's latency and slowdown.
struct FitProblem<'a> {
    given: &'a Topology,
    classes: Vec<LinkClass>,
    unknowns: Vec<Unknown>,
    samples: Vec<Sample>,
    evidence: Evidence,
}

/// Fits `topology` to the sweeps. `None` if they determine no figure.
pub fn fit(
    topology: &Topology,
    sweeps: &[&Sweep],
    seed: u64,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Option<LinkFit>, SynthError> {
    let Some(evidence) = Evidence::of(sweeps).filter(|it| it.tells_bandwidth || it.tells_fixed_costs) else {
        return Ok(None);
    };
    let model = FitProblem::new(topology, samples(sweeps), evidence);
    let options = Options { seed, effort: Effort::Quick, ..Options::default() };
    let mut values: Vec<_> = model.unknowns.iter().map(|unknown| unknown.given).collect();
    let mut replayed: Vec<f64> = Vec::new();
    for round in 0..ROUNDS {
        let fabric = model.fabric(&values);
        let schedules =
            in_parallel(&model.samples, &|done| progress((round as f64 + done) / ROUNDS as f64), |sample| {
                solve(&fabric, &sample.collective, &options, &|_| {}).map(|solution| solution.schedule)
            })?;
        let times: Vec<_> = schedules.iter().map(|schedule| schedule.time().micros()).collect();
        let settled = !replayed.is_empty() && times.iter().zip(&replayed).all(|(a, b)| (a / b - 1.0).abs() < SETTLED);
        (values, replayed) = model.descend(&schedules, values, times)?;
        if settled {
            break;
        }
    }
    Ok(Some(LinkFit { topology: model.fabric(&values), classes: model.class_fits(&values), evidence }))
}

/// Evenly spaced sizes of each collective, each with the median of its measurements.
fn samples(sweeps: &[&Sweep]) -> Vec<Sample> {
    let jobs = evidence::rows_by_job(sweeps);
    let most = (SAMPLES.0 / jobs.len().max(1)).max(SAMPLES.1);
    let picked = jobs.iter().flat_map(|rows| {
        let count = most.min(rows.len());
        (0..count).map(move |index| rows[index * (rows.len() - 1) / (count - 1).max(1)])
    });
    let samples = picked.map(|(row, sweep)| Sample {
        collective: sweep.collective(row),
        micros: row.time.micros(),
        weight: if row.size >= sweep.large_from() && evidence::tells_bandwidth(row) { 1.0 } else { SMALL_WEIGHT },
        tells_bandwidth: evidence::tells_bandwidth(row),
    });
    samples.collect()
}

impl<'a> FitProblem<'a> {
    fn new(given: &'a Topology, samples: Vec<Sample>, evidence: Evidence) -> Self {
        let classes = given.link_classes();
        let mut unknowns = vec![Unknown { given: given.startup().micros(), least: 0.0, scale: 1.0, pull: 0.0 }];
        for class in &classes {
            let latency = class.latency.micros();
            unknowns.push(Unknown { given: latency, least: 0.0, scale: latency.max(1.0), pull: PULL });
            unknowns.push(Unknown { given: 1.0, least: 1.0, scale: 1.0, pull: PULL });
        }
        Self { given, classes, unknowns, samples, evidence }
    }

    /// The figures are rounded to what a person would write.
    fn class_fits(&self, values: &[f64]) -> Vec<ClassFit> {
        let fit = |(&given, &[latency, slowdown]): (&LinkClass, &[f64; 2])| {
            let speed = given.bandwidth.bytes_per_second() / slowdown;
            let unit = 10f64.powi(speed.log10() as i32 - 3);
            ClassFit {
                given,
                bandwidth: Bandwidth::new((speed / unit).floor() * unit).filter(|_| slowdown != 1.0),
                latency: (latency != given.latency.micros())
                    .then(|| whole_nanos(latency))
                    .filter(|&new| new != given.latency),
            }
        };
        self.classes.iter().zip(values[1..].as_chunks().0).map(fit).collect()
    }

    fn fabric(&self, values: &[f64]) -> Topology {
        let (mut parts, fits) = (self.given.to_builder(), self.class_fits(values));
        if self.evidence.tells_fixed_costs {
            parts.startup = whole_nanos(values[0]);
        }
        for link in &mut parts.links {
            if let Some(fit) = fits.iter().find(|fit| fit.given.holds(self.given, link)) {
                link.bandwidth = fit.bandwidth.unwrap_or(link.bandwidth);
                link.latency = fit.latency.unwrap_or(link.latency);
            }
        }
        parts.build().expect("only speeds and times have changed")
    }

    /// Each schedule's time in microseconds.
    fn replay(&self, schedules: &[Schedule], values: &[f64]) -> Result<Vec<f64>, SynthError> {
        let fabric = Arc::new(self.fabric(values));
        let time = |(schedule, sample): (&Schedule, &Sample)| match simulate_on(schedule.clone(), fabric.clone()) {
            Ok(replayed) => Ok(replayed.time().micros()),
            Err(SimError::Unordered) => {
                let quick = Options { effort: Effort::Quick, ..Options::default() };
                Ok(solve(&fabric, &sample.collective, &quick, &|_| {})?.report.time.micros())
            }
            Err(error) => Err(error.into()),
        };
        schedules.par_iter().zip(&self.samples).map(time).collect()
    }

    fn cost(&self, values: &[f64], times: &[f64]) -> f64 {
        let errors = self.samples.iter().zip(times).map(|(sample, time)| sample.weight * (time / sample.micros - 1.0));
        let moves = self.unknowns.iter().zip(values).map(|(it, value)| it.pull * (value - it.given) / it.scale);
        errors.chain(moves).map(|term| term * term).sum()
    }

    /// The best values for these schedules, and the times with them.
    fn descend(
        &self,
        schedules: &[Schedule],
        mut values: Vec<f64>,
        mut times: Vec<f64>,
    ) -> Result<(Vec<f64>, Vec<f64>), SynthError> {
        for _ in 0..STEPS {
            let slopes = (0..values.len()).map(|index| self.slopes(schedules, &values, &times, index));
            let mut next = self.solve(&values, &times, &slopes.collect::<Result<Vec<_>, _>>()?);
            let before = self.cost(&values, &times);
            for _ in 0..STEPS {
                let tried = self.replay(schedules, &next)?;
                if self.cost(&next, &tried) < before {
                    (values, times) = (next, tried);
                    break;
                }
                next.iter_mut().zip(&values).for_each(|(next, &value)| *next = next.midpoint(value));
            }
            if self.cost(&values, &times) > 0.95 * before {
                break;
            }
        }
        Ok((values, times))
    }

    /// How each time changes with one unknown. Where two classes are both saturated, the slope differs on the two
    /// sides, and the mean splits the effect between them.
    fn slopes(
        &self,
        schedules: &[Schedule],
        values: &[f64],
        times: &[f64],
        index: usize,
    ) -> Result<Vec<f64>, SynthError> {
        if index == 0 {
            return Ok(vec![1.0; times.len()]);
        }
        let (value, step) = (values[index], NUDGE * values[index].max(self.unknowns[index].scale));
        let at = |value| self.replay(schedules, &[&values[..index], &[value], &values[index + 1..]].concat());
        let (high, low) = (value + step, (value - step).max(0.0));
        Ok(at(high)?.iter().zip(at(low)?).map(|(slow, fast)| (slow - fast) / (high - low)).collect())
    }

    /// Minimises the cost of the linear model by coordinate descent, which keeps to the limits with no extra work.
    fn solve(&self, values: &[f64], times: &[f64], slopes: &[Vec<f64>]) -> Vec<f64> {
        const SWEEPS: usize = 20_000;
        let weighted = |column: &[f64]| -> Vec<f64> {
            self.samples.iter().zip(column).map(|(sample, cell)| sample.weight * cell / sample.micros).collect()
        };
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let mut errors: Vec<_> = weighted(times).iter().zip(&self.samples).map(|(time, it)| time - it.weight).collect();
        let columns: Vec<_> = slopes.iter().map(|column| weighted(column)).collect();
        let felt = |index: usize| {
            let doubling = values[index].max(self.unknowns[index].scale);
            let is_slowdown = index > 0 && index.is_multiple_of(2);
            let tells = |it: &Sample| if is_slowdown { it.tells_bandwidth } else { self.evidence.tells_fixed_costs };
            let mut effects = slopes[index].iter().zip(times).zip(&self.samples);
            effects.any(|((slope, time), sample)| tells(sample) && (index == 0 || slope * doubling > FELT * time))
        };
        let felt: Vec<_> = (0..values.len()).map(felt).collect();
        let mut next = values.to_vec();
        for _ in 0..SWEEPS {
            for (index, (unknown, column)) in self.unknowns.iter().zip(&columns).enumerate() {
                let pull = (unknown.pull / unknown.scale).powi(2);
                let gradient = dot(column, &errors) + pull * (next[index] - unknown.given);
                let best = (next[index] - gradient / (dot(column, column) + pull)).max(unknown.least);
                let change = if felt[index] { best } else { unknown.given } - next[index];
                errors.iter_mut().zip(column).for_each(|(error, slope)| *error += slope * change);
                next[index] = if felt[index] { best } else { unknown.given };
            }
        }
        next
    }
}

fn whole_nanos(micros: f64) -> Picos {
    Picos::from_micros((micros * 1e3).round() / 1e3)
}
