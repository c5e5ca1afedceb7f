//! The search among schedules that a runtime takes.

use super::buffers::{Buffers, MAX_CHUNKS, Shape};
use super::lower::lower;
use super::program::RESIDENT_BLOCKS;
use super::{Dialect, FitError, Placement};
use crate::baseline::Algorithm;
use crate::collective::{Chunking, Collective, Job};
use crate::synth::{Options, Solution, SynthError, synthesize, synthesize_with_progress};
use crate::topology::Topology;
use crate::units::Picos;
use rayon::prelude::*;
use std::num::NonZeroU32;

/// Chunk counts tried at once. It is fixed, so that the thread count changes nothing.
const WAVE: usize = 2;
/// Within this factor of the unrestricted time, finer chunks are not worth their steps.
const NEAR_ENOUGH: f64 = 1.01;

/// The fastest schedule found that exports.
#[derive(Clone, Debug)]
pub struct Fitted {
    pub solution: Solution,
    /// The simulated time of the search that heeds no runtime.
    pub unrestricted: Picos,
}

impl Fitted {
    /// Its time over the unrestricted one.
    pub fn cost(&self) -> f64 {
        self.solution.report.time.0 as f64 / self.unrestricted.0 as f64
    }
}

struct Fit {
    solution: Solution,
    /// Whether it has so many thread blocks that it may hang.
    crowded: bool,
}

impl Fit {
    fn rank(&self) -> (bool, Picos) {
        (self.crowded, self.solution.report.time)
    }
}

/// Tries ever more chunks, in powers of two unless `collective` fixes the count, while that pays and still fits.
pub fn synthesize_for(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    dialect: Dialect,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Fitted, FitError> {
    let job = Job::new(collective, topology).map_err(SynthError::from)?;
    let counts = chunk_counts(&job, collective.chunks, dialect)?;
    let part = 1.0 / (1 + counts.len().div_ceil(WAVE)) as f64;
    let unrestricted =
        synthesize_with_progress(topology, collective, options, &|done| progress(done * part))?.report.time;

    let attempt = |&count: &NonZeroU32| {
        let collective = Collective { chunks: Chunking::Fixed(count), relay: false, ..collective.clone() };
        let found = fit(topology, &collective, options, dialect);
        let falls_short = found.as_ref().map_or_else(|error| matches!(error, FitError::Misfit(_)), |fit| fit.crowded);
        if falls_short && options.algorithm.is_none() {
            // A ring has the fewest peers.
            let ring = Options { algorithm: Some(Algorithm::Ring), ..options.clone() };
            return fit(topology, &collective, &ring, dialect).or(found);
        }
        found
    };
    let (mut best, mut refusal, mut tried) = (None::<Fit>, None, 0);
    for (wave, done) in counts.chunks(WAVE).zip(2..) {
        let mut improved = false;
        for outcome in wave.par_iter().map(attempt).collect::<Vec<_>>() {
            match outcome {
                Ok(fit) => {
                    tried += fit.solution.search.candidates;
                    if best.as_ref().is_none_or(|best| fit.rank() < best.rank()) {
                        (best, improved) = (Some(fit), true);
                    }
                }
                Err(error @ FitError::Synth(SynthError::Internal(_))) => return Err(error),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        progress(f64::from(done) * part);
        let near =
            |best: &Fit| !best.crowded && best.solution.report.time.0 as f64 <= unrestricted.0 as f64 * NEAR_ENOUGH;
        if !improved || best.as_ref().is_some_and(near) {
            break;
        }
    }
    let mut solution = best.ok_or_else(|| refusal.expect("at least one count was tried"))?.solution;
    solution.search.candidates = tried;
    Ok(Fitted { solution, unrestricted })
}

/// Never empty. A finer cut is left out if it would serve fewer element types than the coarsest.
fn chunk_counts(job: &Job, chunking: Chunking, dialect: Dialect) -> Result<Vec<NonZeroU32>, FitError> {
    let widest =
        |count: NonZeroU32| Shape::with_pieces(job, count.get(), dialect).map(|shape| shape.widest_element(dialect));
    if let Chunking::Fixed(count) = chunking {
        widest(count)?;
        return Ok(vec![count]);
    }
    let coarsest = widest(NonZeroU32::MIN)?;
    let powers = (0..=MAX_CHUNKS.ilog2()).filter_map(|exponent| NonZeroU32::new(1 << exponent));
    Ok(powers.take_while(|&count| widest(count) == Ok(coarsest)).collect())
}

/// Synthesizes, and proves by translating it that the schedule fits both in place and out of place.
fn fit(topology: &Topology, collective: &Collective, options: &Options, dialect: Dialect) -> Result<Fit, FitError> {
    let solution = synthesize(topology, collective, options)?;
    let mut crowded = false;
    for placement in [Placement::OutOfPlace, Placement::InPlace] {
        if dialect.serves(collective.kind, placement) {
            let buffers = Buffers::new(&solution.schedule.layout, dialect, placement)?;
            crowded |= lower(&solution.schedule, &buffers, dialect)?.most_blocks() > RESIDENT_BLOCKS;
        }
    }
    Ok(Fit { solution, crowded })
}
