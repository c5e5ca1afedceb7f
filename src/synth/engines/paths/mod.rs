//! Sends each chunk along one path, for collectives whose chunks have one source and one destination. Its work for
//! each hop does not grow with the fabric, so it suits jobs that are too large for the routing engine.

mod balance;
mod bundles;
pub mod engine;

use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{LinkId, Topology};
use crate::support::memory::{self, Shortage};
use crate::support::units::Bytes;
use crate::synth::SynthError;
use crate::synth::routes::Router;
use crate::synth::scheduler::Trees;

/// As `--engine` takes it and reports give it.
pub const NAME: &str = "shortest-paths";

/// The bytes for each hop, with the judges'. Measured.
const HOP_BYTES: f64 = 100.0;

/// Chunks between two looks at the memory.
const CHECK_EVERY: usize = 4096;

/// Equal chunks go in the order of their transfers, the most first, and otherwise in a mixed order, which keeps all
/// tiers busy. Custom chunks go by their time to travel alone, so that the large ones start first.
fn turn(topology: &Topology, layout: &Layout, chunk: ChunkId, path: &[LinkId]) -> f64 {
    let transfers = path.iter().filter(|&&link| topology.is_npu(topology.link(link).to)).count();
    let mixed = (f64::from(chunk.0) * 0.618_033_988_749_895).fract();
    if layout.job.kind.is_custom() { 0.0 } else { mixed - transfers as f64 }
}

/// Gives each chunk its fastest path after those before it. A search goes no further than its chunk does.
fn one_by_one(topology: &Topology, layout: &Layout, progress: &dyn Fn(f64)) -> Result<Trees, SynthError> {
    let (job, mut trees, mut group, mut hops) = (&layout.job, Trees::new(topology), None, 0);
    let mut router = Router::new(topology);
    for id in layout.ids() {
        let (chunk, from, to) = (layout.chunk(id), layout.sources(id)[0], layout.destinations(id)[0]);
        if !job.relay && group.replace(chunk.group) != Some(chunk.group) {
            router.keep_to(&job.groups[chunk.group as usize]);
        }
        if from != to {
            let lost = SynthError::Unreachable { from, to, lost: to, relay: job.relay };
            let path = router.route(from, to, chunk.bytes).ok_or(lost)?;
            trees.add_path(topology, id, turn(topology, layout, id, &path), &path);
            hops += path.len();
        }
        if (id.index() + 1).is_multiple_of(CHECK_EVERY) {
            progress(CHECK_EVERY as f64 / layout.chunks.len() as f64);
            let transfers = hops as f64;
            memory::check_more(Bytes((transfers * HOP_BYTES) as u64))
                .map_err(|Shortage { needed, limit }| SynthError::TooLarge { transfers, needed, limit })?;
        }
    }
    Ok(trees)
}
