//! A schedule's figures beside its bound.

use crate::judge::bound::{Bound, lower_bound};
use crate::judge::sim::Usage;
use crate::model::collective::Job;
use crate::model::schedule::Schedule;
use crate::support::units::{Bytes, Picos};
use rustc_hash::FxHashMap;

/// How fast a schedule is, and how fast one could be.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The simulated time.
    pub time: Picos,
    /// The time that no schedule can beat.
    pub bound: Bound,
    pub(crate) usage: Usage,
    /// The size over the time, in bytes per second; zero if nothing moves.
    pub algbw: f64,
    /// nccl-tests' bus bandwidth for the largest group, in bytes per second.
    pub busbw: f64,
}

impl Report {
    /// Measures a verified schedule.
    pub fn of(schedule: &Schedule) -> Self {
        Self::new(schedule, lower_bound(&schedule.topology, &schedule.layout.job), Usage::of(schedule))
    }

    pub(crate) fn new(schedule: &Schedule, bound: Bound, usage: Usage) -> Self {
        let (job, time) = (&schedule.layout.job, schedule.time);
        let (algbw, busbw) = bandwidths(job, time.seconds());
        Self { time, bound, usage, algbw, busbw }
    }

    /// The bound over the time: 1 is optimal.
    pub fn efficiency(&self) -> f64 {
        if self.time == Picos::ZERO { 1.0 } else { self.bound.time.0 as f64 / self.time.0 as f64 }
    }
}

/// nccl-tests' algorithm bandwidth and bus bandwidth, in bytes per second.
pub fn bandwidths(job: &Job, seconds: f64) -> (f64, f64) {
    let rate = |bytes: Bytes| if seconds == 0.0 { 0.0 } else { bytes.0 as f64 / seconds };
    let factor = job.kind.bus_factor(job.groups.iter().map(Vec::len).max().unwrap_or(1));
    (rate(job.size), if job.custom.is_empty() { rate(job.size) * factor } else { rate(busiest_rank(job)) })
}

/// The most bytes of custom chunks that one rank must send, or must receive.
fn busiest_rank(job: &Job) -> Bytes {
    let mut traffic = FxHashMap::<_, Bytes>::default();
    for chunk in &job.custom {
        let [sources, destinations] =
            [&chunk.sources, &chunk.destinations].map(|party| party.npus(&job.groups[chunk.group as usize]));
        for (sends, own, others) in [(true, sources, destinations), (false, destinations, sources)] {
            for &npu in own.iter().filter(|&&npu| others != [npu]) {
                *traffic.entry((npu, sends)).or_default() += chunk.bytes;
            }
        }
    }
    traffic.into_values().max().unwrap_or_default()
}
