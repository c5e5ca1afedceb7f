//! A quick proof for chunks that only go from NPU to NPU, as in an all-to-all: it follows each along its one path.
//!
//! It needs one record for each chunk, and nothing for what is in flight. What it rejects may still be right.

use super::demands;
use super::links::Links;
use crate::model::collective::{ChunkId, Layout, Sizes};
use crate::model::schedule::{Op, Schedule};
use crate::model::topology::NodeId;
use crate::support::prefetch::prefetch;
use crate::support::units::Picos;
use std::ops::ControlFlow;

/// By chunk: the NPU that it was last sent to, and when it is there.
pub struct Places(Vec<(NodeId, Picos)>);

impl Places {
    /// `None` unless each chunk has one source and one destination.
    pub fn new(layout: &Layout) -> Option<Self> {
        let place = |chunk| match (layout.sources(chunk), layout.destinations(chunk)) {
            (&[source], [_]) => Some((source, Picos::ZERO)),
            _ => None,
        };
        layout.ids().map(place).collect::<Option<_>>().map(Self)
    }

    #[inline]
    pub fn expect(&self, chunks: &[ChunkId]) {
        chunks.iter().for_each(|chunk| prefetch(&self.0, chunk.index()));
    }

    /// Moves the chunks, and returns whether all were at the sender in time.
    #[inline]
    pub fn pass(&mut self, chunks: &[ChunkId], (sender, start): (NodeId, Picos), arrival: (NodeId, Picos)) -> bool {
        let was_there = |chunk: &ChunkId| {
            let (npu, since) = std::mem::replace(&mut self.0[chunk.index()], arrival);
            npu == sender && since <= start
        };
        arrival.1 > start && chunks.iter().all(was_there)
    }

    /// A chunk that has not ended at its destination.
    pub fn stray(&self, layout: &Layout) -> Option<ChunkId> {
        layout.ids().find(|&chunk| self.0[chunk.index()].0 != layout.destinations(chunk)[0])
    }
}

/// Whether this proves the schedule right.
pub fn prove(schedule @ Schedule { topology, layout, .. }: &Schedule) -> bool {
    let Some(mut places) = layout.job.relay.then(|| Places::new(layout)).flatten() else { return false };
    let (mut links, sizes, mut now, mut last) =
        (Links::new(topology, None), Sizes::new(layout), Picos::ZERO, Picos::ZERO);
    let outcome = schedule.try_for_each(|index, transfer| {
        let ((sender, receiver), start) = (transfer.ends(topology), transfer.start());
        let is_in_order = std::mem::replace(&mut now, start) <= start && links.advance(start).is_ok();
        match is_in_order.then(|| links.carry(index, transfer.hops, sizes.of(transfer.chunks))) {
            Some(Ok(end))
                if transfer.op == Op::Copy && places.pass(transfer.chunks, (sender, start), (receiver, end)) =>
            {
                last = last.max(end);
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Break(()),
        }
    });
    outcome.is_continue()
        && links.advance(Picos::NEVER).is_ok()
        && last == schedule.time
        && places.stray(layout).is_none()
        && demands::check(layout, None).is_ok()
}
