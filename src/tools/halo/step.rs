//! The time of one step.
//!
//! ```text
//!   with overlap      exchange ──────┐                 without    exchange ─► all cells
//!                     interior ──────┴─► edges
//! ```

use super::{Exchange, HaloRequest, Partition};
use crate::support::units::{Bytes, Picos};

/// What one rank does in a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RankLoad {
    /// The time for all its cells.
    pub compute: Picos,
    /// The time for those that need no other rank's.
    pub interior: Picos,
    /// The ranks that it sends to.
    pub neighbours: usize,
    pub sent: Bytes,
}

impl RankLoad {
    pub(super) fn by_rank(request: &HaloRequest<'_>, partition: &Partition, exchange: &Exchange) -> Vec<Self> {
        let load = |(&part, &speed)| Self {
            interior: request.rate.time(request.stencil.interior(part).cells(), speed),
            compute: request.rate.time(part.cells(), speed),
            ..Self::default()
        };
        let mut loads: Vec<_> = partition.parts.iter().zip(request.speeds.by_rank()).map(load).collect();
        for message in &exchange.messages {
            loads[message.from].neighbours += 1;
            loads[message.from].sent += message.bytes;
        }
        loads
    }
}

/// The slowest rank's time. Times are compared with overlap first, and then without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepTime {
    pub overlapped: Picos,
    pub without_overlap: Picos,
}

impl StepTime {
    pub(super) fn new(loads: &[RankLoad], exchange: Picos) -> Self {
        let slowest = |time: &dyn Fn(&RankLoad) -> Picos| loads.iter().map(time).max().unwrap_or_default();
        Self {
            overlapped: slowest(&|load| exchange.max(load.interior) + (load.compute - load.interior)),
            without_overlap: slowest(&|load| exchange + load.compute),
        }
    }
}
