//! Times that no schedule can beat, however it is chunked.

mod latency;
mod ports;

use crate::collective::Job;
use crate::topology::Topology;
use crate::units::Picos;

/// A lower bound and its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bound {
    /// No schedule is faster.
    pub time: Picos,
    /// What sets it, in words.
    pub bottleneck: String,
}

/// The larger of the bandwidth bound and the latency bound. Their sum is no bound.
pub fn lower_bound(topology: &Topology, job: &Job) -> Bound {
    let bounds = [latency::bound(topology, job), ports::bound(topology, job)];
    match bounds.into_iter().flatten().max_by_key(|bound| bound.time) {
        Some(bound) => Bound { time: topology.startup() + bound.time, ..bound },
        None => Bound { time: Picos::ZERO, bottleneck: "nothing has to move".into() },
    }
}
