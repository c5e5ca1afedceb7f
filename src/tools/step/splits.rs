//! The ways to split a model over some ranks that fit in memory, each with its best settings, the fastest first.

use super::derive::{Computer, TooLarge};
use super::{Library, Parallel, Total, rules};
use crate::model::step::{Degrees, Split, Step};
use crate::model::training::{Recompute, Sharding, Training};
use crate::model::transformer::Transformer;
use crate::support::divisors::{divisors, factorings};
use crate::support::parallel::in_parallel;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::PredictError;
use itertools::{Itertools, iproduct};

/// The share of an NPU's memory that a chosen split leaves free, since the estimate can be low.
pub const MARGIN: f64 = 0.1;

/// Context parallelism leaves a rank at least so many tokens, or its attention could not hide the sends.
const LEAST_TOKENS: u64 = 2048;

/// Larger micro-batches and more chunks gain nothing that the model can see.
const MOST_MICRO_BATCH_TOKENS: u64 = 1 << 16;
const MOST_VIRTUAL_STAGES: u64 = 32;

/// FSDP, more chunks, uneven ones or a larger micro-batch must gain this share of the step over the simpler setting.
const LEAST_GAIN: f64 = 0.005;

/// Which settings the search may choose. It takes the others as given.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub micro_batch: bool,
    pub recompute: bool,
    pub virtual_stages: bool,
    pub sharding: bool,
}

pub struct Search<'a> {
    pub model: &'a Transformer,
    pub training: Training,
    pub open: Open,
    pub computer: Computer,
    pub ranks: u32,
    /// Of one NPU, with the margin.
    pub memory: Bytes,
    pub relay: bool,
}

pub struct Ranked<'a> {
    pub parallel: Parallel<'a>,
    pub memory: Bytes,
    pub step: Step,
    pub total: Total,
}

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error(
        "no split of {0} ranks divides the model and the batch; give a --batch that {0} times the micro-batch divides, or choose other --ranks"
    )]
    NoneDivides(u32),
    /// The split that needs the least memory, and how much.
    #[error("no split fits")]
    NoneFits(Split, Bytes),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error("the library can run none of the splits that fit: {0}")]
    Predict(PredictError),
}

/// What one split comes to.
struct Outcome<'a> {
    /// Without one, why the library cannot run the split, if that is the reason.
    best: Result<Ranked<'a>, Option<PredictError>>,
    least_memory: Option<Bytes>,
}

impl<'a> Search<'a> {
    pub fn rank(&self, library: &Library<'_>, progress: &(dyn Fn(f64) + Sync)) -> Result<Vec<Ranked<'a>>, SearchError> {
        let all = self.degrees();
        let outcomes = in_parallel(&all, progress, |&degrees| self.best_settings(degrees, library))?;
        let least = outcomes.iter().zip(&all).filter_map(|(it, degrees)| Some((it.least_memory?, *degrees)));
        let (least, degrees) = least.min_by_key(|it| it.0).ok_or(SearchError::NoneDivides(self.ranks))?;
        let (fitting, reasons): (Vec<_>, Vec<_>) = outcomes.into_iter().map(|it| it.best).partition_result();
        let ranked = fitting.into_iter().sorted_by_key(|it| (it.total.time(&it.step), it.memory)).collect_vec();
        match reasons.into_iter().flatten().next() {
            _ if !ranked.is_empty() => Ok(ranked),
            Some(error) => Err(SearchError::Predict(error)),
            None => Err(SearchError::NoneFits(Split::of(degrees), least)),
        }
    }

    /// Experts are whole or split as the other matrices are. HSDP is tried where FSDP is.
    fn degrees(&self) -> Vec<Degrees> {
        let (experts, mut all) = (self.model.router().map(|router| router.experts), Vec::new());
        for sizes in factorings(self.ranks, &[self.ranks; 4]) {
            let [tp, cp, dp, pp] = [sizes[0], sizes[1], sizes[2], sizes[3]];
            let is_thin = cp > 1 && self.training.sequence / u64::from(cp) < LEAST_TOKENS;
            if is_thin || pp as usize > self.model.layers.len() || !self.training.batch.is_multiple_of(dp.into()) {
                continue;
            }
            let has_fsdp = self.shardings(pp).contains(&Sharding::Fsdp);
            for dp_replicate in divisors(dp).filter(|&size| size == 1 || has_fsdp && size < dp) {
                for etp in [experts.map_or(tp, |_| 1), tp].into_iter().dedup() {
                    let eps = divisors(tp * cp * dp / dp_replicate / etp);
                    let eps = eps.filter(|&ep| experts.unwrap_or(1).is_multiple_of(ep.into()));
                    all.extend(eps.map(|ep| Degrees { tp, cp, pp, dp, dp_replicate, ep, etp }));
                }
            }
        }
        all
    }

    /// People do not gather each layer's weights for every micro-batch of a pipeline.
    fn shardings(&self, pp: u32) -> Vec<Sharding> {
        match self.open.sharding {
            true if pp == 1 => vec![Sharding::Zero1, Sharding::Fsdp],
            _ => vec![self.training.sharding],
        }
    }

    fn best_settings(&self, degrees: Degrees, library: &Library<'_>) -> Result<Outcome<'a>, SearchError> {
        let (given, open, split) = (self.training, self.open, Split::of(degrees));
        let own = (given.batch / u64::from(degrees.dp)).min(u32::MAX.into()) as u32;
        let is_small =
            |&size: &u64| size == 1 || size * given.sequence / u64::from(degrees.cp) <= MOST_MICRO_BATCH_TOKENS;
        let sizes = or_given(open.micro_batch, divisors(own).map(u64::from).filter(is_small), given.micro_batch);
        let most = (self.model.layers.len() as u64 + 2) / u64::from(degrees.pp);
        let chunks =
            or_given(open.virtual_stages && degrees.pp > 1, 1..=most.min(MOST_VIRTUAL_STAGES), given.virtual_stages);
        let is_even = |&count: &u64| rules::divides_evenly(self.model, count * u64::from(degrees.pp));
        let chunks = chunks.into_iter().sorted_by_key(|count| !is_even(count)).collect_vec();
        let levels =
            or_given(open.recompute, [Recompute::None, Recompute::Selective, Recompute::Full], given.recompute);
        let shardings = self.shardings(degrees.pp).into_iter();
        let shardings = shardings.filter(|&it| degrees.dp_replicate == 1 || it == Sharding::Fsdp);

        // The simplest come first, so only those that beat all before them are kept.
        let (mut records, mut least_memory) = (Vec::<(Picos, Parallel<'a>, Bytes, Step)>::new(), None::<Bytes>);
        for (sharding, &virtual_stages, &micro_batch) in iproduct!(shardings, &chunks, &sizes) {
            let training = Training { sharding, virtual_stages, micro_batch, uneven_stages: true, ..given };
            let Ok(mut parallel) = Parallel::new(self.model, training, split.clone()) else { continue };
            if parallel.micro_batches() < degrees.pp.into() {
                continue;
            }
            // Recomputation only costs time, so the least that fits is the best.
            let fitting = levels.iter().find_map(|&recompute| {
                parallel.training.recompute = recompute;
                let memory = parallel.memory(&self.computer.constants()).total();
                least_memory = Some(least_memory.map_or(memory, |least| least.min(memory)));
                (memory <= self.memory.scaled(1.0 - MARGIN)).then_some(memory)
            });
            let Some(memory) = fitting else { continue };
            let step = Step { relay: self.relay, ..parallel.step(&self.computer)? };
            if records.last().is_some_and(|best| step.without_communication() >= best.0) {
                continue;
            }
            // The settings are compared with each line alone on the links, which is far quicker.
            let lines = step.traffic.iter().map(|line| Ok((library.line(&step, line)?, None)));
            let time = match lines.collect::<Result<Vec<_>, PredictError>>() {
                Ok(lines) => Total::of(&step, lines).time(&step),
                Err(error) => return Ok(Outcome { best: Err(Some(error)), least_memory }),
            };
            if records.last().is_none_or(|best| time < best.0) {
                records.push((time, parallel, memory, step));
            }
        }
        let fastest = records.last().map_or(Picos::ZERO, |best| best.0);
        let best = records.into_iter().find(|it| it.0.scaled(1.0 - LEAST_GAIN) <= fastest);
        let ranked = |(_, parallel, memory, step)| Ok(Ranked { total: library.total(&step)?, parallel, memory, step });
        Ok(Outcome { best: best.ok_or(None).and_then(ranked), least_memory })
    }
}

fn or_given<T>(is_open: bool, choices: impl IntoIterator<Item = T>, given: T) -> Vec<T> {
    if is_open { choices.into_iter().collect() } else { vec![given] }
}
