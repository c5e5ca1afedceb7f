//! One rank's handle on a group of ranks.

use super::buffers::View;
use super::exchange::Exchange;
use super::memory::Memory;
use super::sites::Sites;
use super::tcp::Tcp;
use super::transport::{SHARE_LIMIT, Transport, out_of_step};
use super::{Element, Merge, Plan, Rank, Reduction, RunError, UniqueId};
use bytemuck::{cast_slice, cast_slice_mut};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::time::Duration;
use std::{fmt, ptr};
use twox_hash::XxHash64;

/// One rank's connection to the others. All ranks must make the same calls in the same order.
///
/// When one rank fails, every call on every rank fails with the first cause.
pub struct Communicator {
    rank: Rank,
    size: usize,
    link: Link,
    scratch: Vec<u64>,
    /// Copies of an input and an output that cannot serve as they lie.
    staging: [Vec<u64>; 2],
    /// The stamps of the runs that all ranks were seen to mean alike.
    agreed: FxHashSet<u64>,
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
        Self {
            rank,
            size,
            link: Link(Ok(transport)),
            scratch: Vec::new(),
            staging: Default::default(),
            agreed: FxHashSet::default(),
        }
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
        let merge = Merge::new(T::TYPE, reduction)?;
        self.agree_on(plan, merge)?;
        // SAFETY: both are borrowed for the call.
        unsafe { self.run_agreed(plan, cast_slice::<T, u8>(input), cast_slice_mut::<T, u8>(output), merge) }
    }

    /// As [`Self::run`], with the input and the output in one buffer, as long as the longer of them.
    ///
    /// Where one is a single share, as in an all-gather or a reduce-scatter, it is this rank's share of the other.
    /// What lies outside the output is left as it is. A custom collective, or a rank in several groups, has no such form.
    pub fn run_in_place<T: Element>(
        &mut self,
        plan: &Plan,
        buffer: &mut [T],
        reduction: Reduction,
    ) -> Result<(), RunError> {
        let merge = Merge::new(T::TYPE, reduction)?;
        self.agree_on(plan, merge)?;
        let view = self.view(plan, merge)?;
        let starts = view.starts_in_place().ok_or_else(|| {
            RunError::Usage(
                "a custom collective, or a rank in several groups, cannot run in place; use `run`".to_owned(),
            )
        })?;
        self.check_length("buffer", size_of_val(buffer), view.input.max(view.output), merge)?;
        let whole = buffer.as_mut_ptr().cast::<u8>();
        let part = |start, bytes| ptr::slice_from_raw_parts_mut(whole.wrapping_add(start), bytes);
        // SAFETY: both lie in the buffer, which is borrowed for the call.
        unsafe { self.run_agreed(plan, part(starts[0], view.input), part(starts[1], view.output), merge) }
    }

    /// Runs without asking the other ranks first. The buffers may overlap in any way, and need no alignment.
    ///
    /// # Safety
    /// `input` must be valid to read and `output` to write, and until it returns nothing else may use `output` or change `input`.
    pub(crate) unsafe fn run_agreed(
        &mut self,
        plan: &Plan,
        mut input: *const [u8],
        output: *mut [u8],
        merge: Merge,
    ) -> Result<(), RunError> {
        let (view, program) = (self.view(plan, merge)?, plan.program(self.rank));
        self.check_length("input", input.len(), view.input, merge)?;
        self.check_length("output", output.len(), view.output, merge)?;
        let is_aligned = |address: usize| address.is_multiple_of(merge.element.bytes());
        let [staged_input, staged_output] = &mut self.staging;
        let target = if is_aligned(output.addr()) { output } else { grown(staged_output, output.len())? };
        let overlap = input.addr().max(target.addr()) < (input.addr() + input.len()).min(target.addr() + target.len());
        // The shares of an all-to-all change places.
        let is_in_place = overlap
            && !plan.layout.job.kind.is_pairwise()
            && view.starts_in_place().is_some_and(|starts| input.addr() + starts[1] == target.addr() + starts[0]);
        if (overlap && !is_in_place) || !is_aligned(input.addr()) {
            let copy = grown(staged_input, input.len())?;
            // SAFETY: the caller vouches for it.
            copy.copy_from_slice(unsafe { &*input });
            input = copy;
        }
        let sites = Sites::new(program, &view, is_in_place);
        // SAFETY: each is the caller's, or a copy that nothing else touches during the run.
        let memory = unsafe { Memory::new(input, target, grown(&mut self.scratch, sites.scratch)?) };
        let mut exchange = Exchange::new(program, &sites, memory, merge);
        self.link.call(|transport| transport.exchange(&mut exchange, stamp(plan, merge)))?;
        exchange.finish();
        if target.addr() != output.addr() {
            // SAFETY: the copy has the output's length, and lies apart from it.
            unsafe { (*output).copy_from_slice(&*target) };
        }
        Ok(())
    }

    fn view<'a>(&self, plan: &'a Plan, merge: Merge) -> Result<View<'a>, RunError> {
        if plan.ranks() != self.size {
            let (needed, size) = (plan.ranks(), self.size);
            return Err(RunError::Usage(format!("the schedule has {needed} ranks, but the communicator has {size}")));
        }
        plan.view(self.rank, merge.element)
    }

    /// Both lengths are in bytes.
    fn check_length(&self, name: &str, given: usize, needed: usize, merge: Merge) -> Result<(), RunError> {
        if given == needed {
            return Ok(());
        }
        let (rank, [given, needed]) = (self.rank, [given, needed].map(|bytes| bytes / merge.element.bytes()));
        Err(RunError::Usage(format!("the {name} of rank {rank} has {given} elements; give it {needed}")))
    }

    /// Waits until every rank has called it.
    pub fn barrier(&mut self) -> Result<(), RunError> {
        self.share(&()).map(drop)
    }

    /// Leaves, and waits until all others have. The process that made the id must not end before that.
    pub fn finish(mut self) -> Result<(), RunError> {
        self.link.call(|transport| transport.finish())
    }

    /// Gives every rank every rank's small value.
    pub(crate) fn share<V: Serialize + DeserializeOwned>(&mut self, value: &V) -> Result<Vec<V>, RunError> {
        let text = serde_json::to_string(value).ok().filter(|text| text.len() <= SHARE_LIMIT);
        let text =
            text.ok_or_else(|| RunError::Usage(format!("a shared value must fit {SHARE_LIMIT} bytes of JSON")))?;
        let texts = self.link.call(|transport| transport.gather(text))?;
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
        self.link.call(|_| Err(RunError::Differs { ranks, what }))
    }

    /// Checks, the first time, that all ranks mean this run.
    pub(super) fn agree_on(&mut self, plan: &Plan, merge: Merge) -> Result<(), RunError> {
        if !self.agreed.contains(&stamp(plan, merge)) {
            let (element, reduction) = (merge.element.name(), merge.reduction.name());
            let size = plan.size.map(|size| format!(" at {} bytes", size.0)).unwrap_or_default();
            self.agree(&format!("schedule {:016x}{size} with {element} {reduction}", plan.digest))?;
            self.agreed.insert(stamp(plan, merge));
        }
        Ok(())
    }
}

/// The transport, until it fails. The streams are then in no known state, so they close and the failure stays.
struct Link(Result<Box<dyn Transport>, RunError>);

impl Link {
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Transport) -> Result<T, RunError>) -> Result<T, RunError> {
        let transport = self.0.as_mut().map_err(|failure| failure.clone())?;
        call(&mut **transport).inspect_err(|failure| self.0 = Err(failure.clone()))
    }
}

/// Tells a run from others.
fn stamp(plan: &Plan, merge: Merge) -> u64 {
    let size = plan.size.map_or(u64::MAX, |size| size.0);
    XxHash64::oneshot(0, cast_slice(&[plan.digest, size, merge.element as u64, merge.reduction as u64]))
}

/// The first `bytes` of a buffer that is kept between runs.
fn grown(words: &mut Vec<u64>, bytes: usize) -> Result<&mut [u8], RunError> {
    if size_of_val(&words[..]) < bytes {
        *words = Vec::new();
        *words = super::zeroed(bytes.div_ceil(size_of::<u64>()))?;
    }
    Ok(&mut cast_slice_mut(words)[..bytes])
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}
