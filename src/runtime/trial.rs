//! Runs a plan on made-up data, checks it and times it.

use super::element::with_element;
use super::sample::{self, Check};
use super::sites::Sites;
use super::{Communicator, Element, ElementType, Merge, Plan, Rank, Reduction, RunError, zeroed};
use crate::support::memory;
use crate::support::units::Bytes;
use bytemuck::{cast_slice, cast_slice_mut};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};
use twox_hash::XxHash64;

/// Another implementation of the same collective: from this rank's input to its output.
pub type Rival<'a> = &'a mut dyn FnMut(&[u8], &mut [u8]);

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub element: ElementType,
    pub reduction: Reduction,
    /// Timed runs, after one that warms up. At least one.
    pub iterations: u32,
}

/// The same on every rank.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The ranks whose result is wrong, and how.
    pub mismatches: Vec<(Rank, String)>,
    /// Of every rank's output.
    pub checksum: u64,
    pub times: Times,
    pub rival_times: Option<Times>,
}

/// The time of each run on its slowest rank, ascending.
#[derive(Clone, Debug)]
pub struct Times(Vec<Duration>);

impl Times {
    fn new(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        Self(times)
    }

    pub fn median(&self) -> Duration {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2
    }

    pub fn fastest(&self) -> Duration {
        self.0[0]
    }

    pub fn slowest(&self) -> Duration {
        self.0[self.0.len() - 1]
    }
}

impl Trial {
    /// Fails if the element type does not fit the plan, or if the buffers of `ranks` do not fit this machine.
    pub fn check_fits(
        &self,
        plan: &Plan,
        ranks: impl IntoIterator<Item = Rank>,
        has_rival: bool,
    ) -> Result<(), RunError> {
        let mut needed = Bytes(0);
        for rank in ranks {
            let view = plan.view(rank, self.element)?;
            let scratch = Sites::new(plan.program(rank), &view, false).scratch;
            needed += [view.input, view.output, scratch, usize::from(has_rival) * view.output]
                .into_iter()
                .map(|bytes| Bytes(bytes as u64))
                .sum();
        }
        memory::check(needed).map_err(|limit| {
            RunError::Usage(format!(
                "the buffers take {needed} of memory, but there is {limit}; synthesize for a smaller size, or spread the ranks over hosts"
            ))
        })
    }

    pub fn run(
        &self,
        communicator: &mut Communicator,
        plan: &Plan,
        rival: Option<Rival<'_>>,
        progress: &dyn Fn(f64),
    ) -> Result<Outcome, RunError> {
        with_element!(self.element, T => self.run_on::<T>(communicator, plan, rival, progress))
    }

    fn run_on<T: Element>(
        &self,
        communicator: &mut Communicator,
        plan: &Plan,
        mut rival: Option<Rival<'_>>,
        progress: &dyn Fn(f64),
    ) -> Result<Outcome, RunError> {
        let rank = communicator.rank();
        communicator.agree(&format!("{} iterations", self.iterations))?;
        let mut input = zeroed::<T>(plan.input_len::<T>(rank)?)?;
        let mut output = zeroed::<T>(plan.output_len::<T>(rank)?)?;
        let mut rival_output = zeroed::<T>(if rival.is_some() { output.len() } else { 0 })?;
        sample::fill(&mut input, rank, 0);
        let checksum = |output: &[T]| XxHash64::oneshot(0, cast_slice(output));

        communicator.run(plan, &input, &mut output, self.reduction)?;
        rival.iter_mut().for_each(|rival| rival(cast_slice(&input), cast_slice_mut(&mut rival_output)));
        let first = checksum(&output);
        // Or a run that wrote nothing would pass on the result of the one before.
        output.fill(T::zeroed());

        let (mut times, mut rival_times) = (Vec::new(), Vec::new());
        for run in 1..=self.iterations.max(1) {
            // The warm-up and the check count as a run each.
            progress(f64::from(run) / (f64::from(self.iterations) + 2.0));
            times
                .push(timed(communicator, |communicator| communicator.run(plan, &input, &mut output, self.reduction))?);
            if let Some(rival) = &mut rival {
                rival_times.push(timed(communicator, |_| {
                    rival(cast_slice(&input), cast_slice_mut(&mut rival_output));
                    Ok(())
                })?);
            }
        }

        let from_mpi = rival.is_some().then_some(&rival_output[..]);
        let checksums = communicator.share(&[first, checksum(&output), checksum(&rival_output)])?;
        let check = Check { merge: Merge::new(T::TYPE, self.reduction)?, output: &output, from_mpi };
        Ok(Outcome {
            mismatches: mismatches(communicator, plan, &check, &checksums)?,
            checksum: XxHash64::oneshot(
                0,
                &checksums.iter().flat_map(|sums| sums[0].to_le_bytes()).collect::<Vec<_>>(),
            ),
            times: Times::new(times),
            rival_times: rival.map(|_| Times::new(rival_times)),
        })
    }
}

/// `checksums` are by rank: of the first run's output, of the last run's, and of the rival's.
fn mismatches<T: Element>(
    communicator: &mut Communicator,
    plan: &Plan,
    check: &Check<'_, T>,
    checksums: &[[u64; 3]],
) -> Result<Vec<(Rank, String)>, RunError> {
    // Each element of an all-reduce costs a term per rank, so the ranks that hold the same bits split the check.
    let job = &plan.layout.job;
    let members = if job.kind.reduces_and_spreads() && job.groups.len() == 1 { job.ranks() } else { 0 };
    let twins = |rank: usize| {
        let candidates = if rank < members { 0..members } else { rank..rank + 1 };
        candidates.filter(move |&other| checksums[other] == checksums[rank])
    };
    let own = communicator.rank();
    let share = (twins(own.index()).filter(|&twin| twin < own.index()).count(), twins(own.index()).count());
    let found = communicator.share(&check.first_mismatch(plan, own, share)?)?;
    let strays = strays(&communicator.share(&check.shared_sums(plan, own)?)?);
    let verdict = |rank: usize| {
        let astray = |first| {
            format!(
                "its sums differ in their last bits from those of rank {first}, since the schedule adds them up in another order; synthesize it anew"
            )
        };
        let unsteady = || "the first and the last run gave different bits".to_owned();
        let how = twins(rank).find_map(|twin| found[twin].clone()).or_else(|| strays[rank].map(astray));
        Some((Rank(rank as u32), how.or_else(|| (checksums[rank][0] != checksums[rank][1]).then(unsteady))?))
    };
    let is_right =
        |rank: usize| found[rank].is_none() && strays[rank].is_none() && checksums[rank][0] == checksums[rank][1];
    let all_right = (0..found.len()).all(is_right);
    Ok(if all_right { Vec::new() } else { (0..found.len()).filter_map(verdict).collect() })
}

/// For each rank, an earlier one that has other bits of a sum that both get.
fn strays(digests: &[Vec<(u32, u64)>]) -> Vec<Option<Rank>> {
    let mut firsts = FxHashMap::default();
    let stray = |(rank, own): (u32, &Vec<(u32, u64)>)| {
        own.iter().fold(None, |found, &(sum, digest)| {
            let (first, theirs) = *firsts.entry(sum).or_insert((Rank(rank), digest));
            found.or((theirs != digest).then_some(first))
        })
    };
    (0..).zip(digests).map(stray).collect()
}

/// From a barrier to the end of the slowest rank.
fn timed(
    communicator: &mut Communicator,
    run: impl FnOnce(&mut Communicator) -> Result<(), RunError>,
) -> Result<Duration, RunError> {
    communicator.barrier()?;
    let began = Instant::now();
    run(communicator)?;
    let nanos = communicator.share(&(began.elapsed().as_nanos() as u64))?;
    Ok(Duration::from_nanos(nanos.into_iter().max().unwrap_or_default()))
}
