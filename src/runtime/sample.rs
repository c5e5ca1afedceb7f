//! Made-up inputs, and the results that they must give.
//!
//! An input element is a hash of its rank and index, so each rank can compute its own result alone. The result comes
//! from the collective's definition, not from the schedule's chunks.

use super::element::Number;
use super::reduction::Terms;
use super::{Element, Merge, Plan, Rank, Reduction, RunError};
use crate::model::collective::Role;
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;
use twox_hash::XxHash64;

/// Elements that are computed at a time.
const BLOCK: usize = 2048;

/// Fills `values` with a rank's input from element `first` on.
pub fn fill<T: Element>(values: &mut [T], rank: Rank, first: usize) {
    // The multipliers are SplitMix64's.
    let start = (u64::from(rank.0) << 48).wrapping_add(first as u64 + 1);
    for (value, index) in values.iter_mut().zip(start..) {
        let noise = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise = (noise ^ (noise >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        *value = T::from_noise(noise ^ (noise >> 27));
    }
}

/// Some bytes of an output, and the inputs whose reduction they are: each a rank and a byte offset.
struct Claim {
    output: Range<usize>,
    sources: Vec<(Rank, usize)>,
    /// If several ranks get this reduction, a number that they all give it: its group's, or its custom chunk's.
    shared: Option<u32>,
}

fn claims<T: Element>(plan: &Plan, rank: Rank) -> Result<Vec<Claim>, RunError> {
    let (layout, view) = (&plan.layout, plan.view(rank, T::TYPE)?);
    let mut claims = Vec::new();
    for id in
        layout.ids().filter(|&id| layout.job.kind.is_custom() && layout.destinations(id).contains(&plan.npu(rank)))
    {
        let (input, output) = view.place(id);
        claims.push(Claim {
            output,
            sources: layout.sources(id).iter().map(|&npu| (plan.rank(npu), input.start)).collect(),
            shared: (layout.sources(id).len() > 1 && layout.destinations(id).len() > 1).then_some(id.0),
        });
    }
    for segment in view.segments.iter().filter(|segment| !segment.output.is_empty()) {
        let (own, root, share) = (segment.position, layout.job.root as usize, segment.share);
        let mut members = Vec::new();
        for rank in layout.job.groups[segment.group as usize].iter().map(|&npu| plan.rank(npu)) {
            members.push((rank, plan.view(rank, T::TYPE)?.segment(segment.group).input.start));
        }
        for (index, start) in segment.output.clone().step_by(share).enumerate() {
            let sources = match layout.job.kind.roles() {
                Some((Role::Each, _)) => &members[index..=index],
                Some((Role::Root, _)) => &members[root..=root],
                _ => &members[..],
            };
            let their_share = if layout.job.kind.destinations_are(Role::Each) { own } else { 0 };
            let sources = sources.iter().map(|&(rank, offset)| (rank, offset + their_share * share)).collect();
            let shared = layout.job.kind.reduces_and_spreads().then_some(segment.group);
            claims.push(Claim { output: start..start + share, sources, shared });
        }
    }
    Ok(claims)
}

/// A rank's output, to be held against the direct result, and against MPI's if there is one.
pub struct Check<'a, T> {
    pub merge: Merge,
    pub output: &'a [T],
    pub from_mpi: Option<&'a [T]>,
}

impl<T: Element> Check<'_, T> {
    /// A digest of each reduction that other ranks get too, under the number that they all give it.
    pub fn shared_sums(&self, plan: &Plan, rank: Rank) -> Result<Vec<(u32, u64)>, RunError> {
        let digest = |bytes: Range<usize>| XxHash64::oneshot(0, &cast_slice(self.output)[bytes]);
        Ok(claims::<T>(plan, rank)?.into_iter().filter_map(|it| Some((it.shared?, digest(it.output)))).collect())
    }

    /// Describes the first thing wrong. Ranks with equal outputs may split the work: this is `part` of `parts`.
    pub fn first_mismatch(
        &self,
        plan: &Plan,
        rank: Rank,
        (part, parts): (usize, usize),
    ) -> Result<Option<String>, RunError> {
        let step = BLOCK * size_of::<T>();
        let found = claims::<T>(plan, rank)?.iter().find_map(|Claim { output, sources, .. }| {
            (part * step..output.len()).step_by(parts * step).find_map(|done| {
                let block = output.start + done..output.end.min(output.start + done + step);
                match sources[..] {
                    [(source, offset)] => self.copied(block, source, offset + done),
                    _ => self.reduced(block, sources, done),
                }
            })
        });
        Ok(found)
    }

    /// It goes by bytes, since a custom chunk may begin within an element.
    fn copied(&self, block: Range<usize>, source: Rank, offset: usize) -> Option<String> {
        let (width, skipped) = (size_of::<T>(), offset % size_of::<T>());
        let mut covering = vec![T::zeroed(); (skipped + block.len()).div_ceil(width)];
        fill(&mut covering, source, offset / width);
        let expected = &cast_slice::<T, u8>(&covering)[skipped..][..block.len()];
        let is_wrong = |found: &[T]| &cast_slice::<T, u8>(found)[block.clone()] != expected;
        let outputs = [("the output", Some(self.output)), ("MPI's output", self.from_mpi)];
        let (whose, _) = outputs.into_iter().find(|(_, found)| found.is_some_and(is_wrong))?;
        Some(format!("bytes {} to {} of {whose} are not those of rank {source}", block.start, block.end))
    }

    /// Two float sums of n terms in different orders differ by less than n * epsilon * (the sum of the terms' sizes).
    /// Averages and products have such bounds too, and may also underflow. Everything else must be exact.
    fn reduced(&self, block: Range<usize>, sources: &[(Rank, usize)], done: usize) -> Option<String> {
        let block = block.start / size_of::<T>()..block.end / size_of::<T>();
        let (is_product, count) = (self.merge.reduction == Reduction::Product, sources.len() as f64);
        let (mut expected, mut term) = (Vec::new(), vec![T::zeroed(); block.len()]);
        let mut sizes = vec![f64::from(is_product); block.len()];
        for (before, &(source, offset)) in (0..).zip(sources) {
            fill(&mut term, source, (offset + done) / size_of::<T>());
            for (size, value) in sizes.iter_mut().zip(term.iter().map(|value| value.to_f64().abs())) {
                *size = if is_product { *size * value } else { *size + value };
            }
            if before == 0 {
                expected.clone_from(&term);
            } else {
                let terms = Terms { into: before, other: 1, are_all: before as usize + 1 == sources.len() };
                self.merge.apply(cast_slice_mut(&mut expected), cast_slice(&term), terms);
            }
        }
        let tolerance = |size: f64| match self.merge.reduction {
            _ if T::EPSILON == 0.0 => 0.0,
            Reduction::Sum => count * T::EPSILON * size,
            Reduction::Avg => T::EPSILON * size + 2.0 * count * T::TINY,
            Reduction::Product => count * (T::EPSILON * size + T::TINY),
            _ => 0.0,
        };
        let from_mpi = self.from_mpi.map_or(&[][..], |all| &all[block.clone()]);
        [("the direct result", &expected[..]), ("MPI's", from_mpi)].into_iter().find_map(|(whose, wanted)| {
            let mut all = block.clone().zip(wanted).zip(&sizes);
            let ((index, wanted), _) =
                all.find(|&((index, &wanted), &size)| !is_close(self.output[index], wanted, tolerance(size)))?;
            Some(format!("element {index} is {}, but {whose} is {wanted}", self.output[index]))
        })
    }
}

fn is_close<T: Number>(a: T, b: T, tolerance: f64) -> bool {
    a == b || (a.to_f64() - b.to_f64()).abs() < tolerance
}
