//! Each chunk's path, and the plainest way to find them: one search for each.

use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{LinkId, Topology};
use crate::support::memory::{self, Shortage};
use crate::support::units::Bytes;
use crate::synth::SynthError;
use crate::synth::router::Router;
use crate::synth::tuning::paths::HOP_BYTES;

/// Chunks between two looks at the memory.
const CHECK_EVERY: usize = 4096;

/// What is left of a chunk's path.
#[derive(Clone, Copy, Default)]
pub struct Trip {
    pub bytes: Bytes,
    /// The position of its next link in [`Trips::links`].
    pub next: u32,
    /// The transfers to come. One ends at each NPU on the way.
    pub legs: u32,
}

pub struct Trips {
    pub by_chunk: Vec<Trip>,
    pub links: Vec<LinkId>,
}

impl Trips {
    pub fn new(layout: &Layout) -> Self {
        Self { by_chunk: vec![Trip::default(); layout.chunks.len()], links: Vec::new() }
    }

    pub fn set(&mut self, topology: &Topology, chunk: ChunkId, bytes: Bytes, path: &[LinkId]) {
        let legs = path.iter().filter(|&&id| topology.is_npu(topology.link(id).to)).count() as u32;
        self.by_chunk[chunk.index()] = Trip { bytes, next: self.links.len() as u32, legs };
        self.links.extend(path);
    }

    /// Gives each chunk its fastest path after those before it. A search goes no further than its chunk does.
    pub fn one_by_one(topology: &Topology, layout: &Layout, progress: &dyn Fn(f64)) -> Result<Self, SynthError> {
        let (job, mut trips, mut group) = (&layout.job, Self::new(layout), 0);
        let mut router = Router::new(topology, &job.groups[0], job.relay);
        for id in layout.ids() {
            let (chunk, from, to) = (layout.chunk(id), layout.sources(id)[0], layout.destinations(id)[0]);
            if chunk.group != group && !job.relay {
                router.change_ranks(&job.groups[group as usize], &job.groups[chunk.group as usize]);
                group = chunk.group;
            }
            if from != to {
                let lost = SynthError::Unreachable { from, to, lost: to, relay: job.relay };
                trips.set(topology, id, chunk.bytes, &router.route(from, to, chunk.bytes).ok_or(lost)?);
            }
            if (id.index() + 1).is_multiple_of(CHECK_EVERY) {
                progress(CHECK_EVERY as f64 / layout.chunks.len() as f64);
                let transfers = trips.links.len() as f64;
                memory::check_more(Bytes((transfers * HOP_BYTES) as u64))
                    .map_err(|Shortage { needed, limit }| SynthError::TooLarge { transfers, needed, limit })?;
            }
        }
        Ok(trips)
    }
}
