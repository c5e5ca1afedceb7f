//! Judges cuts where there are too many ranks for a table of distances. Parts then go to the NPUs in order, so what
//! matters is whether a cut's rows line up with the fabric's. A sample of ranks shows that.

use super::RankNetwork;
use crate::model::topology::{Direction, Hops, Topology};
use crate::tools::halo::{Cuts, Stencil};
use rayon::prelude::*;

const SAMPLES: usize = 15;

/// Sorts `cuts` by the cost of a typical part's messages. It drops those whose messages go further than the cheapest's
/// of their style, as their contention is not counted.
pub fn keep_near(fabric: &RankNetwork, topology: &Topology, stencil: &Stencil, cuts: &mut Vec<Cuts>) {
    let npus: Vec<_> = fabric.by_npu().into_iter().map(|rank| fabric.npus[rank]).collect();
    // Sampling at multiples of the golden ratio avoids hitting the same column of every row.
    let slot = |sample: usize| ((sample as f64 * 0.618_033_988_75).fract() * npus.len() as f64) as usize;
    let survey = |slot: usize| (slot, Hops::from(topology, vec![npus[slot]], Direction::Forward).counts);
    let samples: Vec<_> = (1..=SAMPLES).into_par_iter().map(slot).map(survey).collect();
    let median_hops = |cuts: Cuts, axis: usize| {
        let (stride, parts) = (cuts.stride(axis), cuts.along[axis] as usize);
        let beside = |slot: usize| if slot / stride % parts + 1 < parts { slot + stride } else { slot - stride };
        let mut hops: Vec<_> = samples.iter().map(|(slot, counts)| counts[npus[beside(*slot)].index()]).collect();
        f64::from(*hops.select_nth_unstable(SAMPLES / 2).1)
    };
    let judge = |cuts: Cuts| {
        let (mut cost, mut furthest) = (0.0, 0.0f64);
        for axis in (0..3).filter(|&axis| cuts.along[axis] > 1) {
            let across = (0..3).filter(|&other| other != axis);
            let face: u64 =
                across.map(|other| u64::from(stencil.grid.along[other].div_ceil(cuts.along[other]))).product();
            let hops = median_hops(cuts, axis);
            cost += hops * hops * fabric.weight(stencil.element * face * stencil.width.into());
            furthest = furthest.max(hops);
        }
        (cost, furthest, cuts)
    };
    let mut judged: Vec<_> = cuts.drain(..).map(judge).collect();
    judged.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut allowed = [None, None];
    judged.retain(|&(_, furthest, cuts)| furthest <= *allowed[usize::from(cuts.is_strips())].get_or_insert(furthest));
    cuts.extend(judged.into_iter().map(|(.., cuts)| cuts));
}
