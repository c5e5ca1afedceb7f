//! MSCCL and RCCL as targets of the portfolio.

use super::buffers::Division;
use super::program::MAX_CHUNKS;
use super::{Dialect, Fit, FitError, Misfit};
use crate::judge::report::{Report, bandwidths};
use crate::judge::sim::Usage;
use crate::model::collective::{Chunking, Collective, Job};
use crate::model::schedule::Schedule;
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::{self, Options, Solution, SynthError, Target};
use std::num::NonZeroU32;

struct Runtime {
    dialect: Dialect,
    chunkings: Vec<Chunking>,
}

impl Target for Runtime {
    type Fit = Fit;
    type Error = FitError;

    fn chunkings(&self) -> &[Chunking] {
        &self.chunkings
    }

    fn admit(&self, schedule: &Schedule, _: Picos) -> Result<Option<Fit>, FitError> {
        Ok(Some(Fit::of(schedule, self.dialect)?))
    }

    fn rank(fit: &Fit) -> (bool, Picos) {
        fit.cost()
    }
}

/// The schedule with the fastest file found.
#[derive(Clone, Debug)]
pub struct Fitted {
    /// Its report has the figures of the file, while the schedule keeps its own times.
    pub solution: Solution,
    /// The simulated time of the search that heeds no runtime.
    pub unrestricted: Picos,
}

/// Runs the portfolio for the runtime of `dialect`.
pub fn synthesize_for(
    topology: &Topology,
    collective: &Collective,
    options: &Options,
    dialect: Dialect,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Fitted, FitError> {
    let job = Job::new(collective, topology).map_err(SynthError::from)?;
    let runtime = Runtime { dialect, chunkings: chunk_counts(&job, collective.chunks, dialect)? };
    let synth::Fitted { mut solution, fit } = synth::synthesize_for(&runtime, topology, collective, options, progress)?;
    let (time, Report { bound, usage, .. }) = (fit.timing.time, solution.report);
    let (algbw, busbw) = bandwidths(&job, time.seconds());
    solution.report =
        Report { time, bound, usage: Usage { transfers: usage.transfers, ..fit.timing.usage }, algbw, busbw };
    let free = synth::solve(topology, collective, options, &|done| progress(0.75 + done / 4.0))?;
    Ok(Fitted { solution, unrestricted: free.report.time })
}

/// Never empty. A finer cut is left out if it would serve fewer element types than the coarsest.
fn chunk_counts(job: &Job, chunking: Chunking, dialect: Dialect) -> Result<Vec<Chunking>, Misfit> {
    let widest = |count: NonZeroU32| {
        Division::with_pieces(job, count.get(), dialect).map(|division| division.widest_element(dialect))
    };
    if let Chunking::Fixed(count) = chunking {
        return widest(count).map(|_| vec![chunking]);
    }
    let coarsest = widest(NonZeroU32::MIN)?;
    let powers = (0..=MAX_CHUNKS.ilog2()).filter_map(|exponent| NonZeroU32::new(1 << exponent));
    Ok(powers.take_while(|&count| widest(count) == Ok(coarsest)).map(Chunking::Fixed).collect())
}
