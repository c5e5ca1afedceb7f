//! The matching engine: whenever a link is free, give it a chunk that its source has and its
//! destination lacks. It floods every chunk over the direct links; reductions are floods run backwards.

mod flood;
mod round_bound;

pub use round_bound::round_bound;

use super::{mirror, reach};
use crate::collective::{ChunkId, Job, Kind, Layout};
use crate::schedule::{Body, Generator, Transfers};
use crate::topology::{LinkId, NodeId, Topology};
use fixedbitset::FixedBitSet;
use flood::Flood;
use std::ops::ControlFlow;
use std::sync::Arc;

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

/// Whether the schedule can be judged as it is made, and never kept.
pub fn streams(topology: &Topology, job: &Job) -> bool {
    matches!(job.kind, Kind::AllGather | Kind::Broadcast) && !has_relays(topology, job)
}

fn has_relays(topology: &Topology, job: &Job) -> bool {
    job.relay && job.groups[0].len() < topology.healthy_npus().count()
}

/// One trial. All chunks of `layout` have one size.
pub fn schedule(topology: &Arc<Topology>, layout: &Arc<Layout>, seed: u64) -> Body {
    let flood = |topology| Flood::new(topology, layout, seed);
    if streams(topology, &layout.job) {
        return Body::Generated(Arc::new(flood(topology.clone())));
    }
    let list = |topology: Arc<Topology>| {
        let mut copies = Transfers::default();
        flood(topology.clone()).generate(&mut |batch| {
            copies.extend(batch.iter());
            ControlFlow::Continue(())
        });
        if has_relays(&topology, &layout.job) { prune(&topology, layout, &copies) } else { copies }
    };
    let reductions = || mirror::reductions(topology, layout, &list(Arc::new(topology.transposed())));
    Body::Listed(match layout.job.kind {
        Kind::AllReduce => mirror::sequence(topology, layout, reductions(), list(topology.clone())),
        Kind::ReduceScatter | Kind::Reduce => reductions(),
        _ => list(topology.clone()),
    })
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

/// The links that a flood may use, ordered by their destination.
fn usable_links(topology: &Topology, job: &Job) -> Vec<LinkId> {
    let mut allowed = vec![false; topology.nodes()];
    allowed[..topology.npus() as usize].fill(job.relay);
    job.groups[0].iter().for_each(|rank| allowed[rank.index()] = true);
    let into = topology.healthy_npus().filter(|npu| allowed[npu.index()]).flat_map(|npu| topology.incoming(npu));
    into.copied().filter(|&id| allowed[topology.link(id).from.index()]).collect()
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
