//! Hyper-connections: several residual streams, which each block reads and writes through small matrices.

use super::choices::Streams;
use super::keys::{Keys, Result};
use super::weights::Weights;
use crate::model::transformer::Cut;

pub fn around_block(keys: &Keys<'_>, hidden: u64) -> Result<Weights> {
    let Some(kind) = keys.family.streams else { return Ok(Weights::default()) };
    let streams = keys.need("hc_mult")?;
    Ok(match kind {
        Streams::Mixed | Streams::MixedAndAveraged => weighted(streams, hidden, (2 + streams) * streams, 3),
        Streams::Unmixed => weighted(streams, hidden, 2 * streams, 2),
        Streams::Gated => {
            let mut weights = gated(keys, streams * hidden)?;
            weights.add(streams * hidden, streams, Cut::Whole);
            weights
        }
    })
}

/// The parameters that join the streams after the last layer.
pub fn join(keys: &Keys<'_>, hidden: u64) -> Result<u64> {
    let Some(kind) = keys.family.streams else { return Ok(0) };
    let streams = keys.need("hc_mult")?;
    let weights = match kind {
        Streams::MixedAndAveraged => Weights::default(),
        Streams::Mixed | Streams::Unmixed => weighted(streams, hidden, streams, 1),
        Streams::Gated => gated(keys, streams * hidden)?,
    };
    Ok(weights.matrices.iter().map(|matrix| matrix.parameters()).sum::<u64>() + weights.others)
}

fn weighted(streams: u64, hidden: u64, outputs: u64, scales: u64) -> Weights {
    let mut weights = Weights { others: scales, ..Weights::default() };
    weights.add_biased(streams * hidden, outputs, Cut::Whole, true);
    weights
}

/// A norm, and a gate of a low rank for each element.
fn gated(keys: &Keys<'_>, width: u64) -> Result<Weights> {
    let (rank, mut weights) = (keys.need("hc_lowrank")?, Weights { others: width, ..Weights::default() });
    weights.add(width, rank, Cut::Whole);
    weights.add(rank, width, Cut::Whole);
    Ok(weights)
}
