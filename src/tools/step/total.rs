//! How the lines of a step add up. Computation is one given time, and is not simulated.
//!
//! Blocking lines run one after another. Overlapped lines run beside them and beside the computation, those of one
//! communicator one after another. No link carries more than one message at a time.

use crate::model::step::Step;
use crate::support::units::Picos;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Total {
    /// The time that the step takes beyond its computation.
    pub communication: Picos,
    pub blocking: Picos,
    pub overlapped: Picos,
    /// Whether every line has a schedule.
    pub is_simulated: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the step would take more than 11 days; check its sizes and counts, and the units of the bandwidths")]
pub struct TooLong;

impl Total {
    /// Each of `lines` is the time of one run, and how long that holds each link if it has a schedule.
    pub fn of<'a>(step: &Step, lines: impl IntoIterator<Item = (Picos, Option<&'a [Picos]>)>) -> Self {
        let (mut blocking, mut is_simulated) = (Picos::ZERO, true);
        let (mut streams, mut links) = (FxHashMap::<_, Picos>::default(), Vec::new());
        for (line, (time, busy)) in step.traffic.iter().zip(lines) {
            let (count, axes) = (u64::from(line.count), line.axes.iter().fold(0u32, |set, axis| set | 1 << axis));
            *if line.overlap { streams.entry(axes).or_default() } else { &mut blocking } += time * count;
            is_simulated &= busy.is_some();
            let busy = busy.unwrap_or_default();
            links.resize(links.len().max(busy.len()), Picos::ZERO);
            links.iter_mut().zip(busy).for_each(|(sum, &time)| *sum += time * count);
        }
        let longest = streams.values().chain(&links).copied().max().unwrap_or_default();
        let communication = blocking.max(longest - step.compute.unwrap_or_default().min(longest));
        Self { communication, blocking, overlapped: streams.into_values().sum(), is_simulated }
    }

    /// Sums saturate, so only a total that passes this may be reported.
    pub fn checked(self, step: &Step) -> Result<Self, TooLong> {
        let all = self.blocking + self.overlapped + step.compute.unwrap_or_default();
        if all.max(self.communication) > Picos::LIMIT { Err(TooLong) } else { Ok(self) }
    }

    pub fn basis(&self) -> &'static str {
        if self.is_simulated { "simulated" } else { "estimated" }
    }

    /// The least is the best. Of equals, the one that hides less.
    pub fn key(&self) -> (Picos, Picos, bool) {
        (self.communication, self.blocking + self.overlapped, !self.is_simulated)
    }
}
