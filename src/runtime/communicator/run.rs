//! Running a plan on a rank's buffers.

use super::Communicator;
use crate::runtime::buffers::View;
use crate::runtime::exchange::Exchange;
use crate::runtime::memory::Memory;
use crate::runtime::sites::Sites;
use crate::runtime::{Element, Merge, Plan, Reduction, RunError, zeroed};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ptr;
use twox_hash::XxHash64;

impl Communicator {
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

    /// Checks, the first time, that all ranks mean this run.
    pub(in crate::runtime) fn agree_on(&mut self, plan: &Plan, merge: Merge) -> Result<(), RunError> {
        if !self.agreed.contains(&stamp(plan, merge)) {
            let (element, reduction) = (merge.element.name(), merge.reduction.name());
            let size = plan.size.map(|size| format!(" at {} bytes", size.0)).unwrap_or_default();
            self.agree(&format!("schedule {:016x}{size} with {element} {reduction}", plan.digest))?;
            self.agreed.insert(stamp(plan, merge));
        }
        Ok(())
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
        *words = zeroed(bytes.div_ceil(size_of::<u64>()))?;
    }
    Ok(&mut cast_slice_mut(words)[..bytes])
}
