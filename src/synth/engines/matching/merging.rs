//! How long a flood's messages may be. Long ones save latencies, but each hop takes longer.

use crate::model::collective::Job;
use crate::model::topology::{Direction, Hops, Topology};
use crate::support::units::Picos;

/// With the bound spread over the hops of the longest path, a message may take this share of a hop's time, or this
/// multiple of the geometric mean of that time and the latency. Measured on meshes and tori of 1,024 to 10,000 NPUs:
/// shorter messages gain under 1% and take more work, and from 0.7 on the farthest chunks come late.
const HOP_SHARE: f64 = 0.55;
const BALANCE: f64 = 5.0;

/// Until then it may take this share of the time so far. Measured likewise.
const RAMP: f32 = 0.3;

/// An average message is so full. Measured.
const MEAN_FILL: f64 = 0.4;

/// A message's wire time in picoseconds, at the start and at most. The default merges nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Merging {
    first: f32,
    most: f32,
}

impl Merging {
    /// For a job in which every rank has a share.
    pub fn new(topology: &Topology, job: &Job) -> Self {
        let ranks = &job.groups[0];
        let links = |&npu| if job.kind.spreads() { topology.incoming(npu) } else { topology.outgoing(npu) };
        let speed = |npu| links(npu).iter().map(|&id| 1.0 / topology.link(id).per_byte()).sum::<f64>();
        let bound = job.size.0 as f64 / ranks.iter().map(speed).fold(f64::MAX, f64::min);
        let overheads = topology.working_links().iter().map(|&id| topology.overhead(id).0 as f64);
        let overhead = overheads.sum::<f64>() / topology.working_links().len().max(1) as f64;
        let farthest = |start| {
            let Hops { order, counts } = Hops::from(topology, vec![start], Direction::Forward);
            let last = order[order.len() - 1];
            (last, counts[last.index()])
        };
        let hop = bound / f64::from(farthest(farthest(ranks[0]).0).1.max(1));
        let most = (HOP_SHARE * hop).max(BALANCE * (hop * overhead).sqrt());
        Self { first: overhead as f32, most: most as f32 }
    }

    /// Early messages are short, so that the worst-placed NPU soon has a backlog on every link.
    #[inline]
    pub fn longest_at(self, elapsed: Picos) -> f32 {
        (self.first + RAMP * elapsed.0 as f32).min(self.most)
    }

    #[inline]
    pub fn merges(self) -> bool {
        self.most > 0.0
    }

    /// Whether a message may take so many picoseconds.
    pub fn fits(self, wire: f64) -> bool {
        wire <= self.most.into()
    }

    /// About how many chunks an average message carries, if each takes `wire` picoseconds.
    pub fn mean_chunks(self, wire: f64) -> f64 {
        (f64::from(self.most) / wire * MEAN_FILL).max(1.0)
    }
}
