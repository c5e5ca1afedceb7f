//! How long a message may grow. A long one saves latencies, but keeps its first chunk waiting for its last.

use super::Settings;
use crate::model::collective::ChunkId;
use crate::model::topology::{LinkModel, Topology};
use crate::support::units::Bytes;

/// A message gains nothing past this many latencies of wire time. By hand.
const MAX_LATENCIES: f64 = 600.0;

/// It grows to this multiple of the length at which its link would just finish in time. By hand.
const MARGIN: f64 = 3.0;

/// Times are in picoseconds from the start.
pub struct Merging {
    merged: Bytes,
    merged_latencies: f64,
    segment: u32,
    /// `None` under the pipelined model, where a message's latency costs the link nothing.
    ramp: Option<f64>,
    /// When the pass is expected to end.
    pub end: f64,
    /// By move: when its followers should start. Empty until a pass has shown that.
    pub needed_by: Vec<f32>,
}

/// A flow as a message starts on it.
pub struct FlowState {
    /// Picoseconds per byte on its slowest link, and the greatest of its links' latencies.
    pub per_byte: f64,
    pub latency: f64,
    /// Its part of all the bytes on the link where that part is least.
    pub share: f64,
    /// The wire time that its busiest link has yet to carry.
    pub left: f64,
    /// When a message of no length would arrive.
    pub arrival: f64,
}

/// The sizes that one message may reach.
pub struct Limits {
    /// Whatever is due, and at most.
    free: f64,
    most: f64,
    per_byte: f64,
    arrival: f64,
}

impl Merging {
    pub fn new(topology: &Topology, settings: &Settings) -> Self {
        let ramp = (topology.link_model() == LinkModel::AlphaBeta).then_some(settings.ramp);
        let Settings { merged, merged_latencies, segment, span: end, .. } = *settings;
        Self { merged, merged_latencies, segment, ramp, end, needed_by: Vec::new() }
    }

    #[inline]
    pub fn may_join(&self, first: ChunkId, next: ChunkId) -> bool {
        self.segment == 0 || first.0 / self.segment == next.0 / self.segment
    }

    #[inline]
    pub fn needed_by(&self, index: u32) -> f64 {
        self.needed_by.get(index as usize).map_or(f64::INFINITY, |&time| time.into())
    }

    #[inline]
    pub fn limits(&self, FlowState { per_byte, latency, share, left, arrival }: FlowState, now: f64) -> Limits {
        let (free, most) = self.ramp.map_or((0.0, 0.0), |ramp| {
            // Flows take turns on a link, so each gets its share of the ramp. That gains 1% on symmetric clusters.
            let ramped = ramp * share * now.min((self.end - now) / (1.0 + ramp));
            let needed = latency * left / (self.end - now - left).max(1.0);
            (latency * self.merged_latencies, ramped.min(needed * MARGIN).min(latency * MAX_LATENCIES))
        });
        let free = (free / per_byte).max(self.merged.0 as f64);
        Limits { free, most: (most / per_byte).max(free), per_byte, arrival }
    }
}

impl Limits {
    /// Whether a message may have so many bytes, if its chunks are needed by `deadline`.
    #[inline]
    pub fn admit(&self, bytes: Bytes, deadline: f64) -> bool {
        let bytes = bytes.0 as f64;
        bytes <= self.free || (bytes <= self.most && self.arrival + bytes * self.per_byte <= deadline)
    }
}
