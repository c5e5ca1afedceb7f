//! Lower bounds for many sizes of one job, from few searches.
//!
//! Every bound is a latency plus a time for each byte. So one that holds for a large size holds for a smaller one when
//! scaled down, and one that holds for a small size holds for all larger ones.

use crate::judge::bound::{Bound, brief_bound, lower_bound, quick_bound};
use crate::model::collective::Job;
use crate::model::topology::Topology;
use crate::support::units::{Bytes, Picos};
use rayon::prelude::*;

/// Up to so many links, each size gets a search of its own.
const FEW_LINKS: usize = 64;

/// At this size latency no longer counts.
const VAST: Bytes = Bytes(64 << 30);

/// Keeps the rounding of shares from lifting a scaled bound.
const MARGIN: f64 = 1.0 - 1e-5;

/// The bound where bandwidth is all that counts.
#[derive(Clone, Debug)]
pub struct Cut {
    pub bound: Bound,
    size: Bytes,
    startup: Picos,
}

impl Cut {
    /// For sizes up to `largest`.
    pub fn of(topology: &Topology, job: &Job, largest: Bytes) -> Self {
        let size = largest.max(VAST);
        Self { bound: brief_bound(topology, &Job { size, ..job.clone() }), size, startup: topology.startup() }
    }

    /// For a custom job, which has its own sizes and counts as one of `size`.
    pub fn of_custom(topology: &Topology, job: &Job, size: Bytes) -> Self {
        Self { bound: brief_bound(topology, job), size, startup: topology.startup() }
    }

    pub fn micros_per_byte(&self) -> f64 {
        (self.bound.time - self.startup).micros() / self.size.0 as f64 * MARGIN
    }

    /// The bound at each of `sizes`, for the job that it was made for.
    pub fn bounds(&self, topology: &Topology, job: &Job, sizes: &[Bytes]) -> Vec<Picos> {
        let at = |size| Job { size, ..job.clone() };
        if topology.links().len() <= FEW_LINKS {
            return sizes.par_iter().map(|&size| lower_bound(topology, &at(size)).time).collect();
        }
        let least = sizes.iter().min().map_or(Picos::ZERO, |&size| quick_bound(topology, &at(size)).time);
        let scaled = |size: &Bytes| self.startup + Picos((self.micros_per_byte() * size.0 as f64 * 1e6) as u64);
        sizes.iter().map(|size| scaled(size).max(least)).collect()
    }
}
