//! The peak scratch of a stream of moves, by the rule of [`super::Usage`].
//!
//! Only a partial sum on its way to another rank takes scratch there, and it is sent on exactly once.

use crate::calendar::Calendar;
use crate::collective::Layout;
use crate::matrix::BitMatrix;
use crate::schedule::{Move, Salvo, WireTimes};
use crate::topology::{NodeId, Topology};
use crate::units::Bytes;

/// How many moves ahead memory is asked for.
const AHEAD: usize = 16;

pub struct Scratch<'a> {
    topology: &'a Topology,
    wire: WireTimes<'a>,
    bytes: Bytes,
    /// By chunk.
    destinations: Vec<NodeId>,
    received: BitMatrix,
    /// When sends have left, and so free their room.
    leaving: Calendar<NodeId>,
    left: Vec<NodeId>,
    /// In chunks, by NPU.
    held: Vec<u32>,
    peak: u32,
}

impl<'a> Scratch<'a> {
    /// Nothing, if every rank wants every chunk.
    pub fn new(topology: &'a Topology, layout: &'a Layout) -> Option<Self> {
        let only = |chunk| <[NodeId; 1]>::try_from(layout.destinations(chunk)).ok().map(|[npu]| npu);
        Some(Self {
            topology,
            wire: WireTimes::new(topology),
            bytes: layout.chunks.first()?.bytes,
            destinations: layout.ids().map(only).collect::<Option<_>>()?,
            received: BitMatrix::new(topology.nodes(), layout.chunks.len()),
            leaving: Calendar::default(),
            left: Vec::new(),
            held: vec![0; topology.nodes()],
            peak: 0,
        })
    }

    pub fn push(&mut self, Salvo { start, moves, .. }: Salvo<'_>) {
        while self.leaving.pop(start, &mut self.left).is_some() {
            self.left.iter().for_each(|npu| self.held[npu.index()] -= 1);
        }
        for (index, &Move { link: id, chunk }) in moves.iter().enumerate() {
            if let Some(later) = moves.get(index + AHEAD) {
                let link = self.topology.link(later.link);
                [link.from, link.to].into_iter().for_each(|npu| self.received.prefetch(npu, later.chunk));
            }
            let link = self.topology.link(id);
            if self.received.get(link.from, chunk) {
                self.leaving.push(start + self.wire.of(id, self.bytes), link.from);
            }
            if link.to != self.destinations[chunk.index()] && !self.received.put(link.to, chunk) {
                self.held[link.to.index()] += 1;
                self.peak = self.peak.max(self.held[link.to.index()]);
            }
        }
    }

    pub fn peak(self) -> Bytes {
        self.bytes * self.peak.into()
    }
}
