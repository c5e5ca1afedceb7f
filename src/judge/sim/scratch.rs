//! The peak scratch of a stream, by the rule of [`super::Usage`].
//!
//! Only a partial sum on its way to another rank takes scratch there, and it is sent on exactly once.

use crate::model::collective::{ChunkId, Layout};
use crate::model::matrix::BitMatrix;
use crate::model::topology::{Link, NodeId, Topology};
use crate::support::calendar::Calendar;
use crate::support::units::{Bytes, Picos};

pub struct Scratch {
    bytes: Bytes,
    /// By chunk.
    destinations: Vec<NodeId>,
    received: BitMatrix,
    /// When sends have left, and so free their room.
    leaving: Calendar<(NodeId, u32)>,
    left: Vec<(NodeId, u32)>,
    /// In chunks, by NPU.
    held: Vec<u32>,
    peak: u32,
}

impl Scratch {
    /// Nothing, if every rank wants every chunk.
    pub fn new(topology: &Topology, layout: &Layout) -> Option<Self> {
        let only = |chunk| <[NodeId; 1]>::try_from(layout.destinations(chunk)).ok().map(|[npu]| npu);
        Some(Self {
            bytes: layout.chunks.first()?.bytes,
            destinations: layout.ids().map(only).collect::<Option<_>>()?,
            received: BitMatrix::new(topology.nodes(), layout.chunks.len()),
            leaving: Calendar::default(),
            left: Vec::new(),
            held: vec![0; topology.nodes()],
            peak: 0,
        })
    }

    /// Takes a message that starts at `start` and has left its sender at `sent`.
    pub fn push(&mut self, &Link { from, to, .. }: &Link, chunks: &[ChunkId], start: Picos, sent: Picos) {
        while self.leaving.pop(start, &mut self.left).is_some() {
            self.left.iter().for_each(|(npu, count)| self.held[npu.index()] -= count);
        }
        self.leaving.push(sent, (from, self.received.row(from).count(chunks) as u32));
        let mut received = self.received.row(to);
        let takes_room = |&&chunk: &&ChunkId| to != self.destinations[chunk.index()] && !received.put(chunk);
        self.held[to.index()] += chunks.iter().filter(takes_room).count() as u32;
        self.peak = self.peak.max(self.held[to.index()]);
    }

    pub fn peak(self) -> Bytes {
        self.bytes * self.peak.into()
    }
}
