//! Made-up inputs, and the results that they must give.
//!
//! An input element is a hash of its rank and index, so each rank can compute its own result alone. The result comes
//! from the collective's definition, not from the schedule's chunks.

use super::element::Number;
use super::{Element, Plan, Rank, Reduction, RunError};
use crate::collective::Kind;
use bytemuck::cast_slice;
use std::ops::Range;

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
}

fn claims<T: Element>(plan: &Plan, rank: Rank) -> Result<Vec<Claim>, RunError> {
    let (layout, view) = (&plan.layout, plan.view(rank, T::TYPE)?);
    let mut claims = Vec::new();
    for id in
        layout.ids().filter(|&id| layout.job.kind == Kind::Custom && layout.destinations(id).contains(&plan.npu(rank)))
    {
        let (input, output) = view.place(id);
        claims.push(Claim {
            output,
            sources: layout.sources(id).iter().map(|&npu| (plan.rank(npu), input.start)).collect(),
        });
    }
    for segment in view.segments.iter().filter(|segment| !segment.output.is_empty()) {
        let (own, root, share) = (segment.position, layout.job.root as usize, segment.share);
        let mut members = Vec::new();
        for rank in layout.job.groups[segment.group as usize].iter().map(|&npu| plan.rank(npu)) {
            members.push((rank, plan.view(rank, T::TYPE)?.segment(segment.group).input.start));
        }
        for (index, start) in segment.output.clone().step_by(share).enumerate() {
            let (sources, their_share) = match layout.job.kind {
                Kind::AllGather | Kind::Gather => (&members[index..=index], 0),
                Kind::AllToAll => (&members[index..=index], own),
                Kind::Broadcast => (&members[root..=root], 0),
                Kind::Scatter => (&members[root..=root], own),
                Kind::ReduceScatter => (&members[..], own),
                Kind::AllReduce | Kind::Reduce | Kind::Custom => (&members[..], 0),
            };
            let sources = sources.iter().map(|&(rank, offset)| (rank, offset + their_share * share)).collect();
            claims.push(Claim { output: start..start + share, sources });
        }
    }
    Ok(claims)
}

/// Describes the first wrong element of a rank's `output`, or the first that is too far from MPI's.
///
/// Two float sums of n terms in different orders differ by less than n * epsilon * (the sum of the terms' sizes).
/// Everything else must be exact.
pub fn first_mismatch<T: Element>(
    plan: &Plan,
    rank: Rank,
    reduction: Reduction,
    output: &[T],
    from_mpi: Option<&[T]>,
) -> Result<Option<String>, RunError> {
    let width = size_of::<T>();
    let (mut expected, mut term) = (vec![T::zeroed(); BLOCK + 1], vec![T::zeroed(); BLOCK]);
    let mut sizes = vec![0.0; BLOCK];
    for Claim { output: place, sources } in claims::<T>(plan, rank)? {
        let slack = if reduction == Reduction::Sum { sources.len() as f64 * T::EPSILON } else { 0.0 };
        for done in (0..place.len()).step_by(BLOCK * width) {
            let (start, bytes) = (place.start + done, (place.len() - done).min(BLOCK * width));
            let (first, offset) = (sources[0].0, sources[0].1 + done);
            let count = (offset % width + bytes).div_ceil(width);
            fill(&mut expected[..count], first, offset / width);
            // A copy goes by bytes, since a custom chunk may begin within an element.
            if sources.len() == 1 {
                let expected = &cast_slice::<T, u8>(&expected)[offset % width..][..bytes];
                let mut found =
                    [Some(output), from_mpi].into_iter().flatten().map(|each| &cast_slice(each)[start..][..bytes]);
                if let Some(wrong) = found.position(|found: &[u8]| found != expected) {
                    let whose = ["the output", "MPI's output"][wrong];
                    return Ok(Some(format!(
                        "bytes {start} to {} of {whose} are not those of rank {first}",
                        start + bytes
                    )));
                }
                continue;
            }
            sizes.iter_mut().zip(&expected[..count]).for_each(|(size, value)| *size = value.to_f64().abs());
            for &(source, offset) in &sources[1..] {
                fill(&mut term[..count], source, (offset + done) / width);
                reduction.apply(&mut expected[..count], &term[..count]);
                if slack > 0.0 {
                    sizes.iter_mut().zip(&term[..count]).for_each(|(size, value)| *size += value.to_f64().abs());
                }
            }
            let range = start / width..start / width + count;
            for (whose, wanted) in
                [("the direct result", Some(&expected[..count])), ("MPI's", from_mpi.map(|all| &all[range.clone()]))]
            {
                let mut pairs = range.clone().zip(wanted.unwrap_or_default()).zip(&sizes);
                if let Some(((index, wanted), _)) =
                    pairs.find(|&((index, &wanted), size)| !is_close(output[index], wanted, slack * size))
                {
                    return Ok(Some(format!("element {index} is {}, but {whose} is {wanted}", output[index])));
                }
            }
        }
    }
    Ok(None)
}

fn is_close<T: Number>(a: T, b: T, tolerance: f64) -> bool {
    a == b || (a.to_f64() - b.to_f64()).abs() < tolerance
}
