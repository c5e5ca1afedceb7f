//! Which NPU holds which chunk.

use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::NodeId;
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

/// With this many NPUs to a destination, a set of the holders is smaller than a bit for each NPU.
const SPARSE: usize = 4096;

pub enum Held {
    Bits { bits: FixedBitSet, chunks: usize },
    Set(FxHashSet<(NodeId, ChunkId)>),
}

impl Held {
    /// Whether chunks visit few of the NPUs, as the borders of a stencil do.
    pub fn is_sparse(npus: usize, layout: &Layout) -> bool {
        let destinations = || layout.ids().map(|chunk| layout.destinations(chunk).len()).sum::<usize>();
        layout.job.kind.is_custom() && destinations() * SPARSE < npus * layout.chunks.len()
    }

    pub fn new(npus: usize, layout: &Layout) -> Self {
        let chunks = layout.chunks.len();
        match Self::is_sparse(npus, layout) {
            true => Self::Set(FxHashSet::default()),
            false => Self::Bits { bits: FixedBitSet::with_capacity(npus * chunks), chunks },
        }
    }

    #[inline]
    pub fn contains(&self, npu: NodeId, chunk: ChunkId) -> bool {
        match self {
            Self::Bits { bits, chunks } => bits.contains(npu.index() * chunks + chunk.index()),
            Self::Set(set) => set.contains(&(npu, chunk)),
        }
    }

    #[inline]
    pub fn insert(&mut self, npu: NodeId, chunk: ChunkId) {
        match self {
            Self::Bits { bits, chunks } => bits.insert(npu.index() * *chunks + chunk.index()),
            Self::Set(set) => _ = set.insert((npu, chunk)),
        }
    }
}
