//! The simulator for a list that has no idle gap to close, as a list scheduler leaves it.
//!
//! It only checks that every hop starts just when its link comes free or its data is there, which needs no sorting and
//! no table of dependencies.

use crate::model::collective::{ChunkId, Layout, Sizes};
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::Transfers;
use crate::model::topology::{NodeId, Topology};
use crate::support::memory;
use crate::support::prefetch::prefetch;
use crate::support::radix_queue::RadixQueue;
use crate::support::units::{Bytes, Picos};

/// How many transfers ahead memory is asked for.
const AHEAD: usize = 16;

/// When each NPU has each chunk.
enum Arrivals {
    Table {
        times: Vec<u64>,
        nodes: usize,
    },
    /// By chunk, where each is only passed on from NPU to NPU, as in an all-to-all: its last arrival.
    Chains(Vec<Option<(NodeId, Picos)>>),
}

impl Arrivals {
    fn new(topology: &Topology, layout: &Layout, list: &Transfers) -> Option<Self> {
        let (nodes, chunks) = (topology.nodes(), layout.chunks.len());
        let is_dense =
            nodes * chunks <= super::cells::SPARSEST * list.chunk_entries() && !layout.job.kind.is_personal();
        memory::check_more(Bytes(8) * (chunks * if is_dense { nodes } else { 3 }) as u64).ok()?;
        match is_dense {
            true => Some(Self::Table { times: vec![0; nodes * chunks], nodes }),
            false => (!layout.job.kind.reduces()).then(|| Self::Chains(vec![None; chunks])),
        }
    }

    #[inline]
    fn prefetch(&self, npu: NodeId, chunk: ChunkId) {
        match self {
            Self::Table { times, nodes } => prefetch(times, chunk.index() * nodes + npu.index()),
            Self::Chains(last) => prefetch(last, chunk.index()),
        }
    }

    /// `None` if that is not known.
    #[inline]
    fn get(&self, npu: NodeId, chunk: ChunkId) -> Option<Picos> {
        match self {
            Self::Table { times, nodes } => Some(Picos(times[chunk.index() * nodes + npu.index()])),
            Self::Chains(last) => {
                last[chunk.index()].map_or(Some(Picos::ZERO), |(at, time)| (at == npu).then_some(time))
            }
        }
    }

    #[inline]
    fn note(&mut self, npu: NodeId, chunk: ChunkId, time: Picos) {
        match self {
            Self::Table { times, nodes } => {
                let cell = &mut times[chunk.index() * *nodes + npu.index()];
                *cell = time.0.max(*cell);
            }
            Self::Chains(last) => last[chunk.index()] = Some((npu, time)),
        }
    }
}

/// The last arrival, if the list is in start order and every hop is at its earliest.
pub fn time(topology: &Topology, layout: &Layout, list: &Transfers) -> Option<Picos> {
    list.is_in_start_order().then_some(())?;
    let (mut ready, mut timer, mut last) = (Arrivals::new(topology, layout, list)?, Timer::new(topology), Picos::ZERO);
    let sizes = Sizes::new(layout);
    // Hops past a switch start later than their transfer, so they wait here for their turn.
    let (mut later, mut due) = (RadixQueue::default(), Vec::new());
    let mut are_tight_until = |now, later: &mut RadixQueue<_>, timer: &mut Timer<'_>| {
        while let Some(start) = later.pop(now, &mut due) {
            due.iter().all(|&(link, bytes, at)| timer.book(link, bytes, at).0.start == start).then_some(())?;
        }
        Some(())
    };
    for (index, transfer) in list.iter().enumerate() {
        let soon = list.get((index + AHEAD).min(list.len() - 1));
        <[_; 2]>::from(soon.ends(topology)).into_iter().for_each(|npu| ready.prefetch(npu, soon.chunks[0]));
        list.get((index + 2 * AHEAD).min(list.len() - 1)).hops.iter().for_each(|hop| timer.expect(hop.link));
        let ((sender, receiver), bytes) = (transfer.ends(topology), sizes.of(transfer.chunks));
        let held =
            transfer.chunks.iter().try_fold(Picos::ZERO, |held, &chunk| Some(held.max(ready.get(sender, chunk)?)))?;
        are_tight_until(transfer.start(), &mut later, &mut timer)?;
        let (first, mut at) = timer.book(transfer.hops[0].link, bytes, Arrival::whole(held));
        (first == transfer.hops[0]).then_some(())?;
        for hop in &transfer.hops[1..] {
            (hop.start >= transfer.start()).then_some(())?;
            later.push(hop.start, (hop.link, bytes, at));
            at = timer.topology.crossing(hop.link, bytes).arrival(hop.start);
        }
        transfer.chunks.iter().for_each(|&chunk| ready.note(receiver, chunk, at.tail));
        last = last.max(at.tail);
    }
    are_tight_until(Picos::NEVER, &mut later, &mut timer)?;
    (last <= Picos::LIMIT).then_some(last)
}
