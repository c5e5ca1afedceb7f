//! The matching engine: whenever a link is free, give it chunks that its source has and its
//! destination lacks. It floods every chunk over the direct links; reductions are floods run backwards.

pub mod engine;
mod flood;
mod lanes;
mod logs;
mod merging;
mod replay;
mod round_bound;
mod slow;
#[cfg(test)]
mod tests;

pub use round_bound::round_bound;

use crate::model::collective::{ChunkId, Job, Layout};
use crate::model::matrix::BitMatrix;
use crate::model::schedule::{Generator, Transfers};
use crate::model::topology::{NodeId, Topology};
use crate::synth::timed::Timed;
use crate::synth::{SynthError, mirror};
use flood::Flood;
use replay::{MAX_DEGREE, Replay};
use std::ops::ControlFlow;
use std::sync::Arc;

/// What must be kept of a job's transfers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeps {
    /// They are judged as they are made.
    Nothing,
    /// The order of the messages on each link.
    Orders,
    Everything,
}

pub fn keeps(topology: &Topology, job: &Job) -> Keeps {
    match job.kind {
        _ if has_relays(topology, job) => Keeps::Everything,
        kind if !kind.reduces() => Keeps::Nothing,
        _ if topology.healthy_npus().all(|npu| topology.incoming(npu).len() <= MAX_DEGREE) => Keeps::Orders,
        _ => Keeps::Everything,
    }
}

fn has_relays(topology: &Topology, job: &Job) -> bool {
    job.relay && job.groups[0].len() < topology.healthy_npus().count()
}

/// One trial, simulated. All chunks have one size. `progress` hears of each further share of the work.
fn schedule(flood: Flood, spare_core: bool, progress: &dyn Fn(f64)) -> Result<Timed, SynthError> {
    let (topology, layout) = (&flood.topology.clone(), &flood.layout.clone());
    let (keeps, phases) = (keeps(topology, &layout.job), layout.job.kind.phases() as usize);
    let passes = if keeps == Keeps::Nothing { 1 } else { 2 };
    let total = (passes * phases * layout.chunks.len() * layout.job.groups[0].len()) as f64;
    let moved = |moves: usize| progress(moves as f64 / total);
    let stream: Arc<dyn Generator> = match keeps {
        Keeps::Nothing => Arc::new(flood),
        Keeps::Orders => Arc::new(Replay::record(&flood, &moved)),
        Keeps::Everything => {
            let timed = Timed::listed(topology, layout, list(&flood));
            progress(1.0);
            return timed;
        }
    };
    Timed::streamed((topology, layout), stream, spare_core, &moved)
}

fn list(flood: &Flood) -> Transfers {
    let Flood { topology, layout, .. } = flood;
    let copies = |flood: &Flood| {
        let mut copies = Transfers::default();
        flood.generate(&mut |batch| {
            copies.extend(batch.iter());
            ControlFlow::Continue(())
        });
        if has_relays(topology, &layout.job) { prune(&flood.topology, layout, &copies) } else { copies }
    };
    let reductions = || mirror::reversed(topology, layout, &copies(&flood.transposed()));
    match (layout.job.kind.reduces(), layout.job.kind.spreads()) {
        (true, true) => mirror::sequence(topology, layout, reductions(), copies(flood)),
        (true, false) => reductions(),
        _ => copies(flood),
    }
}

/// Where each chunk's flood starts: its source, or where its reduction ends.
fn origins(layout: &Layout) -> Vec<NodeId> {
    let ranks = &layout.job.groups[0];
    let origin = |chunk: ChunkId| match (layout.job.kind.reduces(), layout.job.kind.spreads()) {
        (true, true) => ranks[chunk.index() * ranks.len() / layout.chunks.len()],
        (true, false) => layout.destinations(chunk)[0],
        _ => layout.sources(chunk)[0],
    };
    layout.ids().map(origin).collect()
}

/// Drops the copies to relays that no rank gains from.
fn prune(topology: &Topology, layout: &Layout, copies: &Transfers) -> Transfers {
    let mut wanted = BitMatrix::new(topology.nodes(), layout.chunks.len());
    let all = Vec::from_iter(layout.ids());
    for &rank in &layout.job.groups[0] {
        wanted.row(rank).put_all(&all);
    }
    let (mut kept, mut chunks) = (Transfers::default(), Vec::new());
    for copy in copies.iter().rev() {
        chunks.clear();
        chunks.extend(copy.chunks.iter().filter(|&&chunk| wanted.get(copy.receiver(topology), chunk)));
        if !chunks.is_empty() {
            wanted.row(copy.sender(topology)).put_all(&chunks);
            kept.push(copy.op, &chunks, copy.hops);
        }
    }
    kept.iter().rev().collect()
}
