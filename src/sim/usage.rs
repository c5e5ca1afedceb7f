//! What a schedule asks of the links and of the NPUs' memory.

use crate::collective::ChunkId;
use crate::schedule::{Schedule, WireTimes};
use crate::topology::{NodeId, Topology};
use crate::units::{Bytes, Picos};
use rustc_hash::FxHashSet;
use std::ops::ControlFlow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    pub transfers: u64,
    /// How long each link is held in all.
    pub busy: Vec<Picos>,
    /// The most that one NPU holds at once of chunks that it only passes on, partial sums included.
    pub peak_scratch: Bytes,
}

impl Usage {
    pub(super) fn idle(topology: &Topology) -> Self {
        Self { transfers: 0, busy: vec![Picos::ZERO; topology.links().len()], peak_scratch: Bytes(0) }
    }

    pub fn of(schedule: &Schedule) -> Self {
        let topology = &*schedule.topology;
        let (mut usage, mut wire) = (Self::idle(topology), WireTimes::new(topology));
        let _: ControlFlow<()> = schedule.try_for_each(|_, transfer| {
            let bytes = schedule.layout.bytes(transfer.chunks);
            for hop in transfer.hops {
                let hold = topology.link_model().hold(topology.link(hop.link).latency, wire.of(hop.link, bytes));
                usage.busy[hop.link.index()] += hold;
            }
            usage.transfers += 1;
            ControlFlow::Continue(())
        });
        Self { peak_scratch: peak_scratch(schedule), ..usage }
    }
}

/// A chunk takes room from the start of the first hop that brings it until its last send has left.
fn peak_scratch(schedule: &Schedule) -> Bytes {
    let (topology, layout) = (&*schedule.topology, &*schedule.layout);
    let healthy = topology.healthy_npus().count();
    if layout.ids().all(|chunk| layout.destinations(chunk).len() == healthy) {
        return Bytes(0);
    }
    let groups = (0..).zip(&layout.job.groups);
    let members: FxHashSet<_> = groups.flat_map(|(group, ranks)| ranks.iter().map(move |&npu| (group, npu))).collect();
    let passes_on = |npu: NodeId, chunk: ChunkId| {
        let (group, destinations) = (layout.chunk(chunk).group, layout.destinations(chunk));
        let to_all = destinations.len() == layout.job.groups[group as usize].len();
        !if to_all { members.contains(&(group, npu)) } else { destinations.contains(&npu) }
    };
    // Per NPU: the chunk, whether it is being received, and the start or the end of that use.
    let mut uses: Vec<Vec<(ChunkId, bool, Picos)>> = vec![Vec::new(); topology.nodes()];
    let mut wire = WireTimes::new(topology);
    for transfer in schedule.transfers().iter() {
        let (first, last) = (transfer.hops[0], transfer.hops[transfer.hops.len() - 1]);
        let sent = first.start + wire.of(first.link, layout.bytes(transfer.chunks));
        for (npu, receives, at) in
            [(transfer.sender(topology), false, sent), (transfer.receiver(topology), true, last.start)]
        {
            let passed = transfer.chunks.iter().filter(|&&chunk| passes_on(npu, chunk));
            uses[npu.index()].extend(passed.map(|&chunk| (chunk, receives, at)));
        }
    }
    let peak = |mut uses: Vec<(ChunkId, bool, Picos)>| {
        uses.sort_unstable();
        let mut changes = Vec::new();
        for chunk in uses.chunk_by(|a, b| a.0 == b.0) {
            let Some(&(id, _, from)) = chunk.iter().find(|(_, receives, _)| *receives) else { continue };
            let until = chunk.iter().rfind(|(_, receives, _)| !receives).map_or(Picos::NEVER, |send| send.2);
            let bytes = i128::from(layout.chunk(id).bytes.0);
            changes.extend([(from, bytes), (until.max(from), -bytes)]);
        }
        changes.sort_unstable();
        let levels = changes.iter().scan(0, |held, (_, change)| {
            *held += change;
            Some(*held)
        });
        Bytes(levels.max().unwrap_or(0).try_into().unwrap_or(u64::MAX))
    };
    uses.into_iter().map(peak).max().unwrap_or_default()
}
