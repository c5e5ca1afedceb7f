//! The peak scratch of a stream, by the rule of [`super::Usage`].
//!
//! Only a chunk or a partial sum on its way to another rank takes scratch there, and it is sent on exactly once.

use crate::model::collective::{ChunkId, Layout};
use crate::model::matrix::BitMatrix;
use crate::model::topology::{Link, NodeId, Topology};
use crate::support::calendar::Calendar;
use crate::support::prefetch::prefetch;
use crate::support::units::{Bytes, Picos};

pub struct Scratch {
    bytes: Bytes,
    /// By chunk: its first source, and its destination.
    ends: Vec<[NodeId; 2]>,
    /// Only partial sums come to an NPU more than once.
    received: Option<BitMatrix>,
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
        let only = |chunk| {
            <[NodeId; 1]>::try_from(layout.destinations(chunk)).ok().map(|[npu]| [layout.sources(chunk)[0], npu])
        };
        Some(Self {
            bytes: layout.chunks.first()?.bytes,
            ends: layout.ids().map(only).collect::<Option<_>>()?,
            received: layout.job.kind.reduces().then(|| BitMatrix::new(topology.nodes(), layout.chunks.len())),
            leaving: Calendar::default(),
            left: Vec::new(),
            held: vec![0; topology.nodes()],
            peak: 0,
        })
    }

    pub fn expect(&self, chunks: &[ChunkId]) {
        prefetch(&self.ends, chunks[0].index());
    }

    /// Takes a message that starts at `start` and has left its sender at `sent`.
    pub fn push(&mut self, &Link { from, to, .. }: &Link, chunks: &[ChunkId], start: Picos, sent: Picos) {
        while self.leaving.pop(start, &mut self.left).is_some() {
            self.left.iter().for_each(|(npu, count)| self.held[npu.index()] -= count);
        }
        let onward = chunks.iter().filter(|chunk| self.ends[chunk.index()][1] != to);
        let (freed, taken) = match &mut self.received {
            Some(received) => {
                (received.row(from).count(chunks), onward.filter(|&&it| !received.row(to).put(it)).count())
            }
            None => (chunks.iter().filter(|chunk| self.ends[chunk.index()][0] != from).count(), onward.count()),
        };
        self.leaving.push(sent, (from, freed as u32));
        self.held[to.index()] += taken as u32;
        self.peak = self.peak.max(self.held[to.index()]);
    }

    pub fn peak(self) -> Bytes {
        self.bytes * self.peak.into()
    }
}
