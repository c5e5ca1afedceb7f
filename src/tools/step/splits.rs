//! The ways to split a model over some ranks that fit in memory, best first.

use super::derive::{AXES, Parallel, Split, Training};
use super::{Clock, LineError, Total, ranking};
use crate::model::step::{Axis, Step};
use crate::model::topology::NodeId;
use crate::model::transformer::Transformer;
use crate::support::divisors::factorings;
use crate::support::units::Picos;
use itertools::Itertools;
use std::sync::Arc;

/// Context parallelism leaves a rank at least so many tokens, or its attention could not hide the sends.
const LEAST_TOKENS: u64 = 2048;

/// Every split that divides the model and fills its pipeline, in Megatron's default order.
pub fn all(model: &Transformer, training: Training, ranks: u32) -> Vec<Parallel<'_>> {
    let parallel = |sizes: Vec<u32>| {
        let axes = AXES.iter().zip(sizes).filter(|&(&name, size)| size > 1 || name == "dp");
        let split = Split(axes.map(|(&name, size)| Axis { name: name.into(), size }).collect());
        let ([_, cp, .., pp], parallel) = (split.sizes(), Parallel::new(model, training, split).ok()?);
        (parallel.micro_batches() >= pp && (cp == 1 || training.sequence / cp >= LEAST_TOKENS)).then_some(parallel)
    };
    factorings(ranks, &AXES.map(|_| ranks)).into_iter().filter_map(parallel).collect()
}

pub struct Ranked<'a> {
    pub parallel: Parallel<'a>,
    pub step: Arc<Step>,
    pub total: Total,
    /// The communication, and the pipeline's idle time.
    pub overhead: Picos,
}

pub fn rank<'a>(
    clock: &mut Clock<'_>,
    splits: Vec<(Parallel<'a>, Step)>,
    ranks: &[NodeId],
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Ranked<'a>>, LineError> {
    let (splits, placed): (Vec<_>, Vec<_>) =
        splits.into_iter().map(|(parallel, step)| (parallel, clock.place(&Arc::new(step), ranks, |_| true))).unzip();
    let overhead = |index: usize, total: &Total| {
        let busy = total.blocking + placed[index].step.compute.unwrap_or_default();
        total.communication + Picos((busy.0 as f64 * splits[index].bubble()) as u64)
    };
    let totals = ranking::totals(clock, &Vec::from_iter(&placed), &overhead, progress)?;
    let ranked = totals.into_iter().enumerate().map(|(index, total)| Ranked {
        parallel: splits[index].clone(),
        step: placed[index].step.clone(),
        total,
        overhead: overhead(index, &total),
    });
    Ok(ranked.sorted_by_key(|it| (it.overhead, it.total.key())).collect())
}
