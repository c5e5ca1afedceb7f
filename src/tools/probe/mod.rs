//! Measures the links between the ranks of a communicator, and makes a topology of them.
//!
//! Each pair is timed alone. Then several flows run at once, each sized to take the same time alone: if together they take
//! much longer, they share a link.

mod meter;
mod wiring;

use crate::model::topology::Topology;
use crate::runtime::{Communicator, RunError};
use meter::Meter;
use std::time::Duration;

/// What one rank gets when it sends to another and nothing else moves.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Path {
    pub bytes_per_second: f64,
    /// Half a round trip.
    pub seconds: f64,
}

/// The same on every rank.
pub struct Survey {
    /// By sender and receiver.
    pub paths: Vec<Vec<Path>>,
    pub topology: Topology,
}

/// All ranks call it together. Each measurement of a bandwidth takes about `duration`.
pub fn survey(communicator: &mut Communicator, duration: Duration, progress: &dyn Fn(f64)) -> Result<Survey, RunError> {
    communicator.agree(&format!("a probe of {duration:?}"))?;
    let (ranks, mut meter) = (communicator.size(), Meter::new(communicator, duration));
    let mut paths = vec![vec![Path::default(); ranks]; ranks];
    for (a, b) in (0..ranks).flat_map(|a| (a + 1..ranks).map(move |b| (a, b))) {
        let seconds = meter.latency(a, b)?;
        for (from, to) in [(a, b), (b, a)] {
            paths[from][to] = Path { bytes_per_second: meter.bandwidth(from, to, seconds)?, seconds };
        }
        progress((a * (2 * ranks - a - 1) + 2 * (b - a)) as f64 / (ranks * ranks) as f64);
    }
    let topology = wiring::infer(&paths, &mut |flows| meter.slowdown(flows, &paths))?;
    Ok(Survey { paths, topology })
}
