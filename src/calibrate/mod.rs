//! Holds the model against nccl-tests logs, and fits it to them.

mod fit;
pub mod log;
mod row;
mod sweep;

pub use fit::{ClassFit, Fit, fit};
pub use row::Row;
pub use sweep::{Excess, LARGE, Sweep};

use crate::synth::{Options, SynthError, synthesize};
use crate::topology::Topology;
use crate::units::Picos;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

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
    let done = AtomicUsize::new(0);
    let times = distinct.par_iter().map(|(&key, collective)| {
        let time = synthesize(topology, collective, options)?.report.time;
        progress((done.fetch_add(1, Ordering::Relaxed) + 1) as f64 / distinct.len() as f64);
        Ok((key, time))
    });
    let times = times.collect::<Result<BTreeMap<_, _>, SynthError>>()?;
    Ok(sweeps.iter().map(|sweep| sweep.rows.iter().map(|row| times[&key(sweep, row)]).collect()).collect())
}
