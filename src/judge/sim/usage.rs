//! What a schedule asks of the links and of the NPUs' memory.

use crate::model::collective::{ChunkId, Layout, Sizes};
use crate::model::schedule::{Fold, Folded, Schedule, Transfers};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};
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
        let (own, mut classes) = (Self::of_links(base), Self::idle(&base.topology).busy);
        let class = |link: usize| fold.symmetry.class(LinkId(link as u32)).index();
        own.busy.iter().enumerate().for_each(|(link, &busy)| classes[class(link)] += busy);
        Self {
            transfers: own.transfers * u64::from(fold.symmetry.order()),
            busy: (0..classes.len()).map(|link| classes[class(link)]).collect(),
            peak_scratch: peak_scratch(base, Some(fold)),
        }
    }

    fn of_links(schedule: &Schedule) -> Self {
        let topology = &*schedule.topology;
        let mut usage = Self::idle(topology);
        let sizes = Sizes::new(&schedule.layout);
        let _: ControlFlow<()> = schedule.try_for_each(|_, transfer| {
            let bytes = sizes.of(transfer.chunks);
            for hop in transfer.hops {
                usage.busy[hop.link.index()] += topology.crossing(hop.link, bytes).hold;
            }
            usage.transfers += 1;
            ControlFlow::Continue(())
        });
        usage
    }
}

/// One end of a transfer, and the scratch that it takes or frees there.
#[derive(Clone, Copy)]
struct End {
    npu: NodeId,
    /// When the send has left, or the last hop starts.
    at: Picos,
    bytes: Bytes,
}

/// About the most memory that [`Usage::of`] takes: each transfer's ends, twice, and each chunk's transfers.
pub(super) fn memory(schedule: &Schedule) -> Bytes {
    if all_keep_everything(schedule) {
        return Bytes(0);
    }
    let transfers = schedule.transfers();
    Bytes(4 * size_of::<End>() as u64) * transfers.len() as u64 + Bytes(12) * transfers.chunk_entries() as u64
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
    let (transfers, sizes) = (schedule.transfers(), Sizes::new(layout));
    let ends = transfers.iter().map(|transfer| {
        let (first, last) = (transfer.hops[0], transfer.hops[transfer.hops.len() - 1]);
        let sent = first.start + topology.crossing(first.link, sizes.of(transfer.chunks)).wire;
        let (sender, receiver) = transfer.ends(topology);
        [(sender, sent), (receiver, last.start)].map(|(npu, at)| End { npu, at, bytes: Bytes(0) })
    });
    let mut ends: Vec<_> = ends.collect();
    if fold.is_some() || !count_along_paths((topology, layout), &transfers, &sizes, &mut ends) {
        ends.iter_mut().flatten().for_each(|end| end.bytes = Bytes(0));
        count_by_chunk((topology, layout), &transfers, fold, &mut ends);
    }
    // Under a fold, what an NPU's translates hold of block 0's chunks is what it holds of all chunks.
    let block = fold.map_or(topology.npus(), |fold| fold.symmetry.block()) as usize;
    let mut changes = Lists::grouped(block, || {
        let all = ends.iter().flat_map(|&[send, receipt]| [(send, false), (receipt, true)]);
        all.filter(|(end, _)| end.bytes > Bytes(0))
            .map(|(end, adds)| (end.npu.index() % block, (end.at, adds, end.bytes)))
    });
    let peak = |npu| {
        let range = changes.range(npu);
        let own = &mut changes.items[range];
        own.sort_unstable_by_key(|&(at, adds, _)| (at, adds));
        let levels = own.iter().scan(Bytes(0), |held, &(_, adds, bytes)| {
            *held = if adds { *held + bytes } else { *held - bytes };
            Some(*held)
        });
        levels.max().unwrap_or_default()
    };
    (0..block).map(peak).max().unwrap_or_default()
}

/// Counts each end's scratch in one pass, and returns whether that is right: if each chunk only goes from NPU to NPU.
fn count_along_paths(
    (topology, layout): (&Topology, &Layout),
    transfers: &Transfers,
    sizes: &Sizes,
    ends: &mut [[End; 2]],
) -> bool {
    // By chunk: where it is, where it goes, and whether it takes room there.
    let place = |chunk| (layout.sources(chunk)[0], layout.destinations(chunk)[0], false);
    let Some(places) = layout.job.is_point_to_point().then(|| layout.ids().map(place)) else { return false };
    let mut places: Vec<_> = places.collect();
    transfers.iter().zip(ends).all(|(transfer, [send, receipt])| {
        transfer.chunks.iter().all(|&chunk| {
            let (at, destination, takes_room) = &mut places[chunk.index()];
            send.bytes += sizes.of(&[chunk]) * u64::from(*takes_room);
            *takes_room = receipt.npu != *destination && topology.is_npu(receipt.npu);
            receipt.bytes += sizes.of(&[chunk]) * u64::from(*takes_room);
            std::mem::replace(at, receipt.npu) == send.npu
        })
    })
}

fn count_by_chunk(
    (topology, layout): (&Topology, &Layout),
    transfers: &Transfers,
    fold: Option<&Fold>,
    ends: &mut [[End; 2]],
) {
    let groups = (0..).zip(&layout.job.groups);
    let members: FxHashSet<_> = groups.flat_map(|(group, ranks)| ranks.iter().map(move |&npu| (group, npu))).collect();
    let passes_on = |npu: NodeId, chunk: ChunkId| {
        let (group, destinations) = (layout.chunk(chunk).group, layout.destinations(chunk));
        let to_all = destinations.len() == layout.job.groups[group as usize].len();
        !if to_all { members.contains(&(group, npu)) } else { destinations.contains(&npu) }
    };
    let (carriers, mut uses) = (transfers.carriers(layout), Vec::new());
    for chunk in layout.ids() {
        uses.clear();
        for &(index, entry) in carriers.get(chunk.index()) {
            let [send, receipt] = ends[index as usize];
            let (sender, receiver) = Fold::ends(fold, entry as usize, (send.npu, receipt.npu));
            uses.extend([(sender, false, send.at, index), (receiver, true, receipt.at, index)]);
        }
        uses.sort_unstable_by_key(|&(npu, ..)| npu);
        for here in
            uses.chunk_by(|a, b| a.0 == b.0).filter(|here| topology.is_npu(here[0].0) && passes_on(here[0].0, chunk))
        {
            let of = |receives: bool| here.iter().filter(move |each| each.1 == receives).map(|each| (each.2, each.3));
            let (Some((from, brings)), last_send) = (of(true).min(), of(false).max()) else { continue };
            if last_send.is_none_or(|(until, _)| until > from) {
                let bytes = layout.chunk(chunk).bytes;
                ends[brings as usize][1].bytes += bytes;
                last_send.into_iter().for_each(|(_, takes)| ends[takes as usize][0].bytes += bytes);
            }
        }
    }
}
