//! What the sizes that were measured can tell.

use super::{LARGE, Row, Sweep};
use crate::support::units::Bytes;

/// Under this size, the time is mostly fixed cost and the library's choice of protocol.
const SMALL: Bytes = Bytes(1 << 20);
/// The size of nccl-tests' default run, from which bandwidth takes most of the time even on NVLink.
const MEDIUM: Bytes = Bytes(32 << 20);
/// Microseconds that dwarf any usual start-up cost.
const LONG: f64 = 500.0;
/// Repeated runs differ by about this share.
const NOISE: f64 = 0.02;

/// What can be fitted from some sweeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    pub smallest: Bytes,
    pub largest: Bytes,
    pub tells_bandwidth: bool,
    /// The start-up cost and the latencies.
    pub tells_fixed_costs: bool,
}

impl Evidence {
    /// `None` if there are none.
    pub fn of(sweeps: &[&Sweep]) -> Option<Self> {
        let jobs = rows_by_job(sweeps);
        let rows = || jobs.iter().flatten().map(|(row, _)| row);
        Some(Self {
            smallest: rows().map(|row| row.size).min()?,
            largest: rows().map(|row| row.size).max()?,
            tells_bandwidth: rows().any(|row| tells_bandwidth(row)),
            tells_fixed_costs: jobs.iter().any(|rows| tells_fixed_costs(rows[0].0, rows[rows.len() - 1].0)),
        })
    }
}

/// For each collective and set of NPUs, the median row of each size, from the smallest up.
fn rows_by_job<'a>(sweeps: &[&'a Sweep]) -> Vec<Vec<(&'a Row, &'a Sweep)>> {
    let mut all: Vec<_> = sweeps.iter().flat_map(|&sweep| sweep.rows.iter().map(move |row| (row, sweep))).collect();
    all.sort_by_key(|&(row, sweep)| (sweep.kind as u8, &sweep.npus, row.size, row.time));
    let jobs = all.chunk_by(|a, b| a.1.kind == b.1.kind && a.1.npus == b.1.npus);
    jobs.map(|job| job.chunk_by(|a, b| a.0.size == b.0.size).map(|same| same[same.len() / 2]).collect()).collect()
}

pub(super) fn tells_bandwidth(row: &Row) -> bool {
    row.reaches(MEDIUM) || (row.reaches(SMALL) && row.time.micros() >= LONG)
}

/// Either a size is all fixed cost, or the line through two distant sizes meets size 0 clear of the noise.
fn tells_fixed_costs(first: &Row, last: &Row) -> bool {
    let (ratio, time) = (last.size.0 as f64 / first.size.0 as f64, first.time.micros());
    let fixed = time - (last.time.micros() - time) / (ratio - 1.0);
    !first.reaches(SMALL) || (first.size <= LARGE && ratio > 1.9 && (time < 2.0 * LONG || fixed > NOISE * time))
}
