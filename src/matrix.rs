//! Tables by NPU and chunk, which for a large fabric span gigabytes and are read all over.

use crate::collective::ChunkId;
use crate::pages;
use crate::prefetch::prefetch;
use crate::topology::NodeId;

/// Up to this many bytes, the cache holds the part of a table that is in use, and asking ahead only costs.
const CACHED: usize = 512 << 10;

/// How many cells ahead memory is asked for.
const AHEAD: usize = 16;

/// A byte for each NPU and chunk, zero at first.
pub struct ByteMatrix {
    bytes: Vec<u8>,
    row: usize,
}

impl ByteMatrix {
    pub fn new(npus: usize, row: usize) -> Self {
        Self { bytes: pages::zeroed(npus * row), row }
    }

    #[inline(always)]
    pub fn at(&mut self, npu: NodeId, chunk: ChunkId) -> &mut u8 {
        &mut self.bytes[npu.index() * self.row + chunk.index()]
    }

    #[inline(always)]
    pub fn prefetch(&self, npu: NodeId, chunk: ChunkId) {
        prefetch(&self.bytes, npu.index() * self.row + chunk.index());
    }
}

/// A bit for each NPU and chunk, clear at first.
pub struct BitMatrix(ByteMatrix);

/// The bits of one NPU.
pub struct BitRow<'a>(&'a mut [u8]);

pub struct Bit<'a> {
    byte: &'a mut u8,
    mask: u8,
}

impl<'a> Bit<'a> {
    #[inline(always)]
    fn of(bytes: &'a mut [u8], row: usize, (npu, chunk): (NodeId, ChunkId)) -> Self {
        Self { byte: &mut bytes[npu.index() * row + chunk.index() / 8], mask: 1 << (chunk.0 % 8) }
    }

    #[inline(always)]
    pub fn get(&self) -> bool {
        *self.byte & self.mask != 0
    }

    /// Sets it, and returns whether it was set before.
    #[inline(always)]
    pub fn put(self) -> bool {
        std::mem::replace(self.byte, *self.byte | self.mask) & self.mask != 0
    }
}

impl BitMatrix {
    pub fn new(npus: usize, chunks: usize) -> Self {
        Self(ByteMatrix::new(npus, chunks.div_ceil(8)))
    }

    #[inline(always)]
    pub fn get(&self, npu: NodeId, chunk: ChunkId) -> bool {
        self.0.bytes[npu.index() * self.0.row + chunk.index() / 8] >> (chunk.0 % 8) & 1 != 0
    }

    /// Sets a bit, and returns whether it was set before.
    #[inline(always)]
    pub fn put(&mut self, npu: NodeId, chunk: ChunkId) -> bool {
        Bit::of(&mut self.0.bytes, self.0.row, (npu, chunk)).put()
    }

    pub fn is_large(&self) -> bool {
        self.0.bytes.len() > CACHED
    }

    /// Hands over the bit of each cell in turn, and loads those that come next meanwhile.
    #[inline(always)]
    pub fn visit<I>(&mut self, cells: I, mut visit: impl FnMut((NodeId, ChunkId), Bit<'_>))
    where
        I: Iterator<Item = (NodeId, ChunkId)> + Clone,
    {
        let mut ahead = self.is_large().then(|| cells.clone().skip(AHEAD));
        let (bytes, row) = (&mut self.0.bytes[..], self.0.row);
        for cell in cells {
            if let Some((npu, chunk)) = ahead.as_mut().and_then(Iterator::next) {
                prefetch(bytes, npu.index() * row + chunk.index() / 8);
            }
            visit(cell, Bit::of(bytes, row, cell));
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, npu: NodeId, chunk: ChunkId) {
        self.0.prefetch(npu, ChunkId(chunk.0 / 8));
    }

    #[inline(always)]
    pub fn row(&mut self, npu: NodeId) -> BitRow<'_> {
        BitRow(&mut self.0.bytes[npu.index() * self.0.row..][..self.0.row])
    }
}

impl BitRow<'_> {
    #[inline(always)]
    pub fn get(&self, chunk: ChunkId) -> bool {
        u32::from(self.0[chunk.index() / 8]) >> (chunk.0 % 8) & 1 != 0
    }

    #[inline(always)]
    pub fn set(&mut self, chunk: ChunkId) {
        self.0[chunk.index() / 8] |= 1 << (chunk.0 % 8);
    }
}
