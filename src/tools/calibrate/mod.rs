//! Holds the model against nccl-tests logs, and fits it to them.

mod evidence;
mod fit;
mod library;
mod ranks;
mod sweep;
mod verdict;

pub use crate::formats::nccl_tests::row::Row;
pub use evidence::Evidence;
pub use fit::{Calibration, ClassFit, fit};
pub use library::{Health, Library};
pub use ranks::Shortfall;
pub use sweep::{Excess, LARGE, Sweep};
pub use verdict::{Criteria, Flaw, GATED};

use crate::model::topology::Topology;
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use crate::synth::{Options, SynthError, solve};
use std::collections::BTreeMap;

/// The simulated time of a synthesized schedule for each row of each sweep.
pub fn predict(
    topology: &Topology,
    sweeps: &[Sweep],
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Vec<Picos>>, SynthError> {
    let key = |sweep: &Sweep, row: &Row| (sweep.kind.name(), sweep.npus.clone(), row.size, row.root);
    let rows = sweeps.iter().flat_map(|sweep| sweep.rows.iter().map(move |row| (sweep, row)));
    let distinct: BTreeMap<_, _> = rows.map(|(sweep, row)| (key(sweep, row), sweep.collective(row))).collect();
    let time = |&(key, collective): &(_, _)| {
        solve(topology, collective, options, &|_| {}).map(|found| (key, found.report.time))
    };
    let times = BTreeMap::from_iter(in_parallel(&Vec::from_iter(&distinct), progress, time)?);
    Ok(sweeps.iter().map(|sweep| sweep.rows.iter().map(|row| times[&key(sweep, row)]).collect()).collect())
}
