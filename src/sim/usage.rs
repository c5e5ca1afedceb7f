//! What a schedule asks of the links and of the NPUs' memory.

use crate::collective::ChunkId;
use crate::schedule::{Fold, Folded, Schedule, WireTimes};
use crate::topology::{LinkId, NodeId, Topology};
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
        Self { peak_scratch: peak_scratch(schedule, None), ..Self::of_links(schedule) }
    }

    pub(crate) fn of_folded(Folded { base, fold }: &Folded) -> Self {
        let (own, mut lanes) = (Self::of_links(base), Self::idle(&base.topology).busy);
        let lane = |link: usize| fold.symmetry.lane(LinkId(link as u32)).index();
        own.busy.iter().enumerate().for_each(|(link, &busy)| lanes[lane(link)] += busy);
        Self {
            transfers: own.transfers * u64::from(fold.symmetry.order()),
            busy: (0..lanes.len()).map(|link| lanes[lane(link)]).collect(),
            peak_scratch: peak_scratch(base, Some(fold)),
        }
    }

    fn of_links(schedule: &Schedule) -> Self {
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
        usage
    }
}

/// A chunk, whether it is being received, and the start of that or the end of its sending.
type Use = (ChunkId, bool, Picos);

/// About the most memory that [`Usage::of`] takes: two uses for each chunk sent, in lists that are a quarter empty.
pub(super) fn memory(schedule: &Schedule) -> Bytes {
    if all_keep_everything(schedule) {
        return Bytes(0);
    }
    Bytes(3 * size_of::<Use>() as u64) * schedule.transfers().chunk_entries() as u64
}

fn all_keep_everything(Schedule { topology, layout, .. }: &Schedule) -> bool {
    let healthy = topology.healthy_npus().count();
    layout.ids().all(|chunk| layout.destinations(chunk).len() == healthy)
}

/// A chunk takes room from the start of the first hop that brings it until its last send has left.
fn peak_scratch(schedule: &Schedule, fold: Option<&Fold>) -> Bytes {
    let (topology, layout) = (&*schedule.topology, &*schedule.layout);
    if all_keep_everything(schedule) {
        return Bytes(0);
    }
    let groups = (0..).zip(&layout.job.groups);
    let members: FxHashSet<_> = groups.flat_map(|(group, ranks)| ranks.iter().map(move |&npu| (group, npu))).collect();
    let passes_on = |npu: NodeId, chunk: ChunkId| {
        let (group, destinations) = (layout.chunk(chunk).group, layout.destinations(chunk));
        let to_all = destinations.len() == layout.job.groups[group as usize].len();
        !if to_all { members.contains(&(group, npu)) } else { destinations.contains(&npu) }
    };
    let mut uses: Vec<Vec<Use>> = vec![Vec::new(); topology.nodes()];
    let (mut wire, transfers) = (WireTimes::new(topology), schedule.transfers());
    for (index, transfer) in transfers.iter().enumerate() {
        let (first, last) = (transfer.hops[0], transfer.hops[transfer.hops.len() - 1]);
        let sent = first.start + wire.of(first.link, layout.bytes(transfer.chunks));
        for (&chunk, entry) in transfer.chunks.iter().zip(transfers.chunk_range(index)) {
            let (sender, receiver) = Fold::ends(fold, entry, transfer.ends(topology));
            for (npu, receives, at) in [(sender, false, sent), (receiver, true, last.start)] {
                if passes_on(npu, chunk) {
                    uses[npu.index()].push((chunk, receives, at));
                }
            }
        }
    }
    let changes = |mut uses: Vec<Use>| {
        uses.sort_unstable();
        let mut changes = Vec::new();
        for chunk in uses.chunk_by(|a, b| a.0 == b.0) {
            let Some(&(id, _, from)) = chunk.iter().find(|(_, receives, _)| *receives) else { continue };
            let until = chunk.iter().rfind(|(_, receives, _)| !receives).map_or(Picos::NEVER, |send| send.2);
            let bytes = i128::from(layout.chunk(id).bytes.0);
            changes.extend([(from, bytes), (until.max(from), -bytes)]);
        }
        changes
    };
    let peak = |mut changes: Vec<(Picos, i128)>| {
        changes.sort_unstable();
        let levels = changes.iter().scan(0, |held, (_, change)| {
            *held += change;
            Some(*held)
        });
        Bytes(levels.max().unwrap_or(0).try_into().unwrap_or(u64::MAX))
    };
    // Under a fold, what an NPU's translates hold of block 0's chunks is what it holds of all chunks.
    let (block, npus) = (fold.map_or(topology.npus(), |fold| fold.symmetry.block()) as usize, topology.npus() as usize);
    let mut translates =
        |home| (home..npus).step_by(block).flat_map(|npu| changes(std::mem::take(&mut uses[npu]))).collect();
    (0..block).map(|home| peak(translates(home))).max().unwrap_or_default()
}
