//! The matching engine: whenever a link is free, give it a chunk that its source has and its
//! destination lacks. It floods every chunk over the direct links; reductions are floods run backwards.

mod flood;
mod lanes;
mod logs;
mod replay;
mod round_bound;
mod slow;
#[cfg(test)]
mod tests;

pub use round_bound::{fill_time, round_bound};

use super::judge::Timed;
use super::{SynthError, mirror, reach};
use crate::collective::{ChunkId, Job, Kind, Layout};
use crate::schedule::{Generator, MoveStream, Transfers};
use crate::topology::{NodeId, Topology};
use fixedbitset::FixedBitSet;
use flood::Flood;
use replay::{MAX_DEGREE, Replay};
use std::ops::ControlFlow;
use std::sync::Arc;

/// For each transfer of a job that keeps its orders.
pub const ORDER_BYTES: f64 = 6.5;

/// Whether the engine can do this job: one group, a collective made of broadcasts, and no need of a switch.
pub fn applies(topology: &Topology, job: &Job) -> bool {
    let of_broadcasts =
        matches!(job.kind, Kind::AllGather | Kind::ReduceScatter | Kind::AllReduce | Kind::Broadcast | Kind::Reduce);
    let without_switches = || {
        let mut parts = topology.to_builder();
        parts.links.retain(|link| topology.is_npu(link.from) && topology.is_npu(link.to));
        parts.build().is_ok_and(|direct| reach::check(&direct, job).is_ok())
    };
    of_broadcasts && job.groups.len() == 1 && (topology.switches().is_empty() || without_switches())
}

/// What must be kept of a job's transfers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeps {
    /// They are judged as they are made.
    Nothing,
    /// The order of the chunks on each link.
    Orders,
    Everything,
}

pub fn keeps(topology: &Topology, job: &Job) -> Keeps {
    match job.kind {
        _ if has_relays(topology, job) => Keeps::Everything,
        Kind::AllGather | Kind::Broadcast => Keeps::Nothing,
        _ if topology.healthy_npus().all(|npu| topology.incoming(npu).len() <= MAX_DEGREE) => Keeps::Orders,
        _ => Keeps::Everything,
    }
}

fn has_relays(topology: &Topology, job: &Job) -> bool {
    job.relay && job.groups[0].len() < topology.healthy_npus().count()
}

/// One trial, simulated. All chunks of `layout` have one size. `progress` hears of each further share of the work.
pub fn schedule(
    topology: &Arc<Topology>,
    layout: &Arc<Layout>,
    seed: u64,
    spare_core: bool,
    progress: &dyn Fn(f64),
) -> Result<Timed, SynthError> {
    let (keeps, phases) = (keeps(topology, &layout.job), if layout.job.kind == Kind::AllReduce { 2 } else { 1 });
    let passes = if keeps == Keeps::Nothing { 1 } else { 2 };
    let total = (passes * phases * layout.chunks.len() * layout.job.groups[0].len()) as f64;
    let moved = |moves: usize| progress(moves as f64 / total);
    let judge = |stream, progress| Timed::streamed((topology, layout), stream, spare_core, progress);
    if keeps == Keeps::Everything {
        let timed = Timed::listed(topology, layout, list(topology, layout, seed));
        progress(1.0);
        return timed;
    }
    let mut heard: &dyn Fn(usize) = &moved;
    if keeps == Keeps::Nothing {
        if let Some(timed) = judge(Arc::new(Flood { topology: topology.clone(), layout: layout.clone(), seed }), heard)?
        {
            return Ok(timed);
        }
        // A slow link has waited for nothing, so the gaps must be closed.
        heard = &|_| {};
        SynthError::check_memory(total, total * ORDER_BYTES)?;
    }
    let replay = Replay::record(topology, layout, seed, heard);
    Ok(judge(Arc::new(replay), heard)?.expect("a replay starts each move as early as it can"))
}

fn list(topology: &Arc<Topology>, layout: &Arc<Layout>, seed: u64) -> Transfers {
    let flood = |topology: Arc<Topology>| {
        let flood: Arc<dyn MoveStream> = Arc::new(Flood { topology: topology.clone(), layout: layout.clone(), seed });
        let mut copies = Transfers::default();
        flood.generate(&mut |batch| {
            copies.extend(batch.iter());
            ControlFlow::Continue(())
        });
        if has_relays(&topology, &layout.job) { prune(&topology, layout, &copies) } else { copies }
    };
    let reductions = || mirror::reductions(topology, layout, &flood(Arc::new(topology.transposed())));
    match layout.job.kind {
        Kind::AllReduce => mirror::sequence(topology, layout, reductions(), flood(topology.clone())),
        Kind::ReduceScatter | Kind::Reduce => reductions(),
        _ => flood(topology.clone()),
    }
}

/// Where each chunk's flood starts: its source, or where its reduction ends.
fn origins(layout: &Layout) -> Vec<NodeId> {
    let ranks = &layout.job.groups[0];
    let origin = |chunk: ChunkId| match layout.job.kind {
        Kind::AllGather | Kind::Broadcast => layout.sources(chunk)[0],
        Kind::AllReduce => ranks[chunk.index() * ranks.len() / layout.chunks.len()],
        _ => layout.destinations(chunk)[0],
    };
    layout.ids().map(origin).collect()
}

/// Drops the copies to relays that no rank gains from.
fn prune(topology: &Topology, layout: &Layout, copies: &Transfers) -> Transfers {
    let chunks = layout.chunks.len();
    let mut wanted = FixedBitSet::with_capacity(topology.nodes() * chunks);
    layout.job.groups[0]
        .iter()
        .for_each(|rank| wanted.insert_range(rank.index() * chunks..(rank.index() + 1) * chunks));
    let mut kept = FixedBitSet::with_capacity(copies.len());
    for (index, copy) in copies.iter().enumerate().rev() {
        let cell = |npu: NodeId| npu.index() * chunks + copy.chunks[0].index();
        if wanted.contains(cell(copy.receiver(topology))) {
            wanted.insert(cell(copy.sender(topology)));
            kept.insert(index);
        }
    }
    kept.ones().map(|index| copies.get(index)).collect()
}
