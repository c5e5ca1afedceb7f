//! One rank's handle on a group of ranks.

use super::exchange::{self, Exchange};
use super::tcp::Tcp;
use super::transport::{SHARE_LIMIT, Transport, out_of_step};
use super::{Element, ElementType, Plan, Rank, Reduction, RunError, UniqueId};
use bytemuck::{cast_slice, cast_slice_mut};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt;
use std::time::Duration;
use twox_hash::XxHash64;

/// One rank's connection to the others. All ranks must make the same calls in the same order.
///
/// When one rank fails, every call on every rank fails with the first cause.
pub struct Communicator {
    rank: Rank,
    size: usize,
    transport: Box<dyn Transport>,
    scratch: Vec<u64>,
    /// The stamps of the runs that all ranks were seen to mean alike.
    agreed: FxHashSet<u64>,
    failure: Option<RunError>,
}

impl Communicator {
    /// Joins as one of `size` ranks, and waits for the rest. So each rank of a process needs a thread of its own.
    ///
    /// `timeout` is the longest that this call, or any later one, waits without progress.
    pub fn join(id: &UniqueId, rank: Rank, size: usize, timeout: Duration) -> Result<Self, RunError> {
        RunError::check_rank(rank, size)?;
        Ok(Self::over(Box::new(Tcp::join(id, rank, size, timeout)?), rank, size))
    }

    pub(super) fn over(transport: Box<dyn Transport>, rank: Rank, size: usize) -> Self {
        Self { rank, size, transport, scratch: Vec::new(), agreed: FxHashSet::default(), failure: None }
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Runs this rank's part of `plan`, and returns when `output` is complete and all its sends are under way.
    ///
    /// The slices must have the lengths that [`Plan::input_len`] and [`Plan::output_len`] give. Reductions follow the
    /// schedule's order, so the same inputs give the same bits. Only collectives that reduce use `reduction`.
    pub fn run<T: Element>(
        &mut self,
        plan: &Plan,
        input: &[T],
        output: &mut [T],
        reduction: Reduction,
    ) -> Result<(), RunError> {
        let stamp = self.agree_on(plan, T::TYPE, reduction)?;
        if plan.ranks() != self.size {
            let (needed, size) = (plan.ranks(), self.size);
            return Err(RunError::Usage(format!("the schedule has {needed} ranks, but the communicator has {size}")));
        }
        let (view, program) = (plan.view(self.rank, T::TYPE)?, plan.program(self.rank));
        for (name, given, bytes) in [("input", input.len(), view.input), ("output", output.len(), view.output)] {
            let (rank, needed) = (self.rank, bytes / size_of::<T>());
            if given != needed {
                return Err(RunError::Usage(format!(
                    "the {name} of rank {rank} has {given} elements; give it {needed}"
                )));
            }
        }
        let words = exchange::scratch_bytes(program, &view) / size_of::<u64>();
        if self.scratch.len() < words {
            self.scratch = super::zeroed(words)?;
        }
        let (input, output): (&[u8], &mut [u8]) = (cast_slice(input), cast_slice_mut(output));
        let mut scratch = std::mem::take(&mut self.scratch);
        let mut exchange = Exchange::new::<T>(program, &view, (input, output, cast_slice_mut(&mut scratch)), reduction);
        self.call(|transport| transport.exchange(&mut exchange, stamp))?;
        self.scratch = scratch;
        exchange::copy_own(program, &view, input, output);
        Ok(())
    }

    /// Waits until every rank has called it.
    pub fn barrier(&mut self) -> Result<(), RunError> {
        self.share(&()).map(drop)
    }

    /// Leaves, and waits until all others have. The process that made the id must not end before that.
    pub fn finish(mut self) -> Result<(), RunError> {
        self.call(|transport| transport.finish())
    }

    /// Gives every rank every rank's small value.
    pub(crate) fn share<V: Serialize + DeserializeOwned>(&mut self, value: &V) -> Result<Vec<V>, RunError> {
        let text = serde_json::to_string(value).ok().filter(|text| text.len() <= SHARE_LIMIT);
        let text =
            text.ok_or_else(|| RunError::Usage(format!("a shared value must fit {SHARE_LIMIT} bytes of JSON")))?;
        let texts = self.call(|transport| transport.gather(text))?;
        let read =
            |(rank, text): (u32, &String)| serde_json::from_str(text).map_err(|_| out_of_step(Rank(rank), self.rank));
        (0..).zip(&texts).map(read).collect()
    }

    /// As [`Self::share`], for lists of any length.
    pub(crate) fn share_pairs(&mut self, own: &[(u32, u64)]) -> Result<Vec<Vec<(u32, u64)>>, RunError> {
        const BATCH: usize = SHARE_LIMIT / "[4294967295,18446744073709551615], ".len();
        let lengths = self.share(&own.len())?;
        let (mut lists, mut batches) = (vec![Vec::new(); lengths.len()], own.chunks(BATCH));
        for _ in 0..lengths.into_iter().max().unwrap_or(0).div_ceil(BATCH) {
            let shared = self.share(&batches.next().unwrap_or_default().to_vec())?;
            lists.iter_mut().zip(shared).for_each(|(list, batch)| list.extend(batch));
        }
        Ok(lists)
    }

    /// Fails unless all ranks give the same text. It blames those outside the majority; in a tie, rank 0 is right.
    pub(crate) fn agree(&mut self, text: &str) -> Result<(), RunError> {
        let texts = self.share(&text.to_owned())?;
        let mut votes: FxHashMap<&str, usize> = FxHashMap::default();
        texts.iter().for_each(|text| *votes.entry(text).or_default() += 1);
        let usual = (0..texts.len()).rev().max_by_key(|&rank| votes[texts[rank].as_str()]).unwrap_or_default();
        let ranks: Vec<_> =
            (0..self.size as u32).map(Rank).filter(|rank| texts[rank.index()] != texts[usual]).collect();
        let Some(first) = ranks.first() else { return Ok(()) };
        let what =
            format!("brought a different job: {}, where rank {usual} has {}", texts[first.index()], texts[usual]);
        self.call(|_| Err(RunError::Differs { ranks, what }))
    }

    /// Checks, the first time, that all ranks mean this run. Returns its stamp.
    pub(super) fn agree_on(
        &mut self,
        plan: &Plan,
        element: ElementType,
        reduction: Reduction,
    ) -> Result<u64, RunError> {
        let call = format!("schedule {:016x} with {} {}", plan.digest, element.name(), reduction.name());
        let stamp = XxHash64::oneshot(0, call.as_bytes());
        if !self.agreed.contains(&stamp) {
            self.agree(&call)?;
            self.agreed.insert(stamp);
        }
        Ok(stamp)
    }

    /// After a failure the streams are in no known state, so it stays.
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Transport) -> Result<T, RunError>) -> Result<T, RunError> {
        let outcome = self.failure.clone().map_or_else(|| call(&mut *self.transport), Err);
        self.failure = outcome.as_ref().err().cloned();
        outcome
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}
