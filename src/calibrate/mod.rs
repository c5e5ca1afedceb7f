//! Holds the model against nccl-tests logs, and fits it to them.

mod fit;
pub mod log;
mod row;
mod sweep;

pub use fit::{ClassFit, Fit, fit};
pub use row::Row;
pub use sweep::{Excess, LARGE, Sweep};

use crate::parallel::in_parallel;
use crate::synth::{Options, SynthError, synthesize};
use crate::topology::Topology;
use crate::units::Picos;
use std::collections::BTreeMap;

/// The simulated time of a synthesized schedule for each row of each sweep.
pub fn predict(
    topology: &Topology,
    sweeps: &[Sweep],
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Vec<Picos>>, SynthError> {
    let key = |sweep: &Sweep, row: &Row| (sweep.kind.name(), row.size, row.root);
    let rows = sweeps.iter().flat_map(|sweep| sweep.rows.iter().map(move |row| (sweep, row)));
    let distinct: BTreeMap<_, _> = rows.map(|(sweep, row)| (key(sweep, row), sweep.collective(row))).collect();
    let time =
        |&(&key, collective): &(_, _)| synthesize(topology, collective, options).map(|found| (key, found.report.time));
    let times = BTreeMap::from_iter(in_parallel(&Vec::from_iter(&distinct), progress, time)?);
    Ok(sweeps.iter().map(|sweep| sweep.rows.iter().map(|row| times[&key(sweep, row)]).collect()).collect())
}
