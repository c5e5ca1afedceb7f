//! Lower bounds for many sizes of one job, from few searches.
//!
//! Every bound is a latency plus a time for each byte. So one that holds for a large size holds for a smaller one when
//! scaled down, and one that holds for a small size holds for all larger ones.

use crate::judge::bound::{brief_bound, lower_bound, quick_bound};
use crate::model::collective::{Chunk, Job};
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use rayon::prelude::*;

/// Up to so many links, each size gets a search of its own.
const FEW_LINKS: usize = 64;

/// At this size latency no longer counts.
const VAST: Bytes = Bytes(64 << 30);

/// Keeps the rounding of shares from lifting a scaled bound.
const MARGIN: f64 = 1.0 - 1e-5;

/// The bound at each of `sizes`. A custom job counts as one of size `unit`, and its chunks grow in proportion.
pub fn bounds(topology: &Topology, job: &Job, unit: Bytes, sizes: &[Bytes]) -> Vec<Picos> {
    let at = |size: Bytes| {
        let scaled = |bytes: Bytes| Bytes((u128::from(bytes.0) * u128::from(size.0) / u128::from(unit.0)) as u64);
        let custom = job.custom.iter().map(|chunk| Chunk { bytes: scaled(chunk.bytes), ..chunk.clone() }).collect();
        Job { size, custom, ..job.clone() }
    };
    if topology.links().len() <= FEW_LINKS {
        return sizes.par_iter().map(|&size| lower_bound(topology, &at(size)).time).collect();
    }
    let (largest, startup) = (sizes.iter().copied().fold(VAST, Bytes::max), topology.startup());
    let least = || sizes.iter().min().map_or(Picos::ZERO, |&size| quick_bound(topology, &at(size)).time);
    let (least, most) = rayon::join(least, || brief_bound(topology, &at(largest)).time);
    let per_byte = (most - startup.min(most)).0 as f64 / largest.0 as f64 * MARGIN;
    sizes.iter().map(|size| least.max(startup + Picos((per_byte * size.0 as f64) as u64))).collect()
}
