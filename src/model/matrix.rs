//! Tables by NPU and chunk, which for a large fabric span gigabytes. A message touches one row at each end.

use crate::model::collective::ChunkId;
use crate::model::topology::NodeId;
use crate::support::prefetch::prefetch;

/// Up to this many bytes of bits, the cache holds a job's tables, and asking ahead only costs.
const CACHED: usize = 256 << 10;

/// A row of zeros for each NPU.
pub struct Matrix<T> {
    cells: Vec<T>,
    width: usize,
}

impl<T: Clone + From<u8>> Matrix<T> {
    pub fn new(npus: usize, width: usize) -> Self {
        Self { cells: vec![T::from(0); npus * width], width }
    }

    #[inline(always)]
    pub fn row(&mut self, npu: NodeId) -> &mut [T] {
        &mut self.cells[npu.index() * self.width..][..self.width]
    }
}

/// A bit for each NPU and chunk, clear at first.
pub struct BitMatrix(Matrix<u32>);

/// The bits of one NPU.
pub struct BitRow<'a>(&'a mut [u32]);

impl BitMatrix {
    pub fn new(npus: usize, chunks: usize) -> Self {
        Self(Matrix::new(npus, chunks.div_ceil(32)))
    }

    #[inline(always)]
    pub fn get(&self, npu: NodeId, chunk: ChunkId) -> bool {
        self.0.cells[npu.index() * self.0.width + chunk.index() / 32] >> (chunk.0 % 32) & 1 != 0
    }

    #[inline(always)]
    pub fn is_large(&self) -> bool {
        size_of_val(&*self.0.cells) > CACHED
    }

    #[inline(always)]
    pub fn prefetch(&self, npu: NodeId, chunks: &[ChunkId]) {
        for chunk in chunks {
            prefetch(&self.0.cells, npu.index() * self.0.width + chunk.index() / 32);
        }
    }

    #[inline(always)]
    pub fn row(&mut self, npu: NodeId) -> BitRow<'_> {
        BitRow(self.0.row(npu))
    }
}

impl BitRow<'_> {
    #[inline(always)]
    pub fn get(&self, chunk: ChunkId) -> bool {
        self.0[chunk.index() / 32] >> (chunk.0 % 32) & 1 != 0
    }

    /// Sets a bit, and returns whether it was set before.
    #[inline(always)]
    pub fn put(&mut self, chunk: ChunkId) -> bool {
        let (word, bit) = (&mut self.0[chunk.index() / 32], 1 << (chunk.0 % 32));
        std::mem::replace(word, *word | bit) & bit != 0
    }

    /// How many of the chunks' bits are set.
    #[inline(always)]
    pub fn count(&self, chunks: &[ChunkId]) -> usize {
        chunks.iter().fold(0, |count, &chunk| count + usize::from(self.get(chunk)))
    }

    /// Sets the chunks' bits, and returns whether any was set before.
    #[inline(always)]
    pub fn put_all(&mut self, chunks: &[ChunkId]) -> bool {
        chunks.iter().fold(false, |any, &chunk| any | self.put(chunk))
    }
}
