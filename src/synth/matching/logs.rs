//! Each NPU's chunks in the order of their arrival. All logs share one block of memory, so that it can have huge pages.

use super::lanes::Lane;
use crate::collective::ChunkId;
use crate::matrix::BitRow;
use crate::pages;
use crate::prefetch::prefetch;
use crate::topology::NodeId;
use std::ops::Range;

/// The least room of a log, in chunks. Any other is a power of two above it.
const LEAST_ROOM: u32 = 64;

/// Positions count from an NPU's first chunk, although those that every lane has passed are dropped.
#[derive(Clone, Default)]
struct Log {
    /// Where position 0 would lie in the block. It wraps.
    base: usize,
    kept: Range<u32>,
    /// The position at which the room ends.
    limit: u32,
    /// The part that holds the NPU's own chunks that no lane has taken yet.
    unsent: Range<u32>,
}

pub struct Logs {
    logs: Vec<Log>,
    block: Vec<u32>,
    used: usize,
    /// By the logarithm of their size: rooms that were outgrown.
    vacant: [Vec<usize>; u32::BITS as usize],
    /// By NPU: the lanes out of it.
    readers: Vec<Vec<u32>>,
}

impl Log {
    #[inline(always)]
    fn place(&self, position: u32) -> usize {
        self.base.wrapping_add(position as usize)
    }
}

impl Logs {
    /// `origins` is by chunk.
    pub fn new(npus: usize, lanes: &[Lane], origins: &[NodeId]) -> Self {
        let mut readers = vec![Vec::new(); npus];
        (0..).zip(lanes).for_each(|(index, lane)| readers[lane.from.index()].push(index));
        let block = pages::zeroed(npus * LEAST_ROOM as usize);
        let mut logs = Self { logs: vec![Log::default(); npus], block, used: 0, vacant: Default::default(), readers };
        for (chunk, &origin) in (0..).map(ChunkId).zip(origins) {
            logs.logs[origin.index()].unsent.end += 1;
            logs.push(origin, chunk, lanes);
        }
        logs
    }

    #[inline(always)]
    pub fn push(&mut self, npu: NodeId, chunk: ChunkId, lanes: &[Lane]) {
        if self.logs[npu.index()].kept.end == self.logs[npu.index()].limit {
            self.make_room(npu, lanes);
        }
        let log = &mut self.logs[npu.index()];
        self.block[log.place(log.kept.end)] = chunk.0;
        log.kept.end += 1;
    }

    /// Drops what every lane has passed, and moves to a room twice the size if that frees less than half.
    #[cold]
    fn make_room(&mut self, npu: NodeId, lanes: &[Lane]) {
        let log = self.logs[npu.index()].clone();
        let cursors = self.readers[npu.index()].iter().map(|&lane| lanes[lane as usize].cursor);
        let first = if log.unsent.is_empty() { cursors.fold(log.kept.end, u32::min) } else { log.kept.start };
        let (mut room, mut place) = (log.limit - log.kept.start, log.place(log.kept.start));
        if (log.kept.end - first) * 2 > room || room == 0 {
            self.vacant[room.max(1).ilog2() as usize].push(place);
            room = (room * 2).max(LEAST_ROOM);
            place = self.allocate(room);
        }
        self.block.copy_within(log.place(first)..log.place(log.kept.end), place);
        let base = place.wrapping_sub(first as usize);
        self.logs[npu.index()] = Log { base, kept: first..log.kept.end, limit: first + room, unsent: log.unsent };
    }

    fn allocate(&mut self, room: u32) -> usize {
        self.vacant[room.ilog2() as usize].pop().unwrap_or_else(|| {
            let place = self.used;
            self.used += room as usize;
            if self.used > self.block.len() {
                let mut larger = pages::zeroed(2 * self.used);
                larger[..self.block.len()].copy_from_slice(&self.block);
                self.block = larger;
            }
            place
        })
    }

    #[inline(always)]
    pub fn since(&self, npu: NodeId, cursor: u32) -> impl ExactSizeIterator<Item = ChunkId> {
        let log = &self.logs[npu.index()];
        self.block[log.place(cursor)..log.place(log.kept.end)].iter().copied().map(ChunkId)
    }

    /// The next chunk of the lane's source that is not `claimed`. The lane's cursor moves past it.
    #[inline(always)]
    pub fn next(&mut self, lane: &mut Lane, claimed: &BitRow<'_>) -> Option<ChunkId> {
        let (log, chunks) = (&mut self.logs[lane.from.index()], &self.block[..]);
        // Each lane first takes a chunk that no other has, or a source's lanes would all carry the same ones.
        while let Some(position) = log.unsent.next() {
            let own = ChunkId(chunks[log.place(position)]);
            if !claimed.get(own) {
                return Some(own);
            }
        }
        let unseen = &chunks[log.place(lane.cursor)..log.place(log.kept.end)];
        let found = unseen.iter().position(|&chunk| !claimed.get(ChunkId(chunk)));
        lane.cursor += found.map_or(unseen.len(), |at| at + 1) as u32;
        found.map(|at| ChunkId(unseen[at]))
    }

    /// About the next `N` chunks of a lane, as a hint. Past the log's end they are any numbers.
    #[inline(always)]
    pub fn glimpse<const N: usize>(&self, lane: &Lane) -> Option<[ChunkId; N]> {
        let place = self.logs[lane.from.index()].place(lane.cursor);
        self.block.get(place..)?.first_chunk().map(|chunks| chunks.map(ChunkId))
    }

    #[inline(always)]
    pub fn prefetch_at(&self, lane: &Lane) {
        let place = self.logs[lane.from.index()].place(lane.cursor);
        prefetch(&self.block, place);
        prefetch(&self.block, place.wrapping_add(7));
    }

    #[inline(always)]
    pub fn prefetch_end(&self, npu: NodeId) {
        let log = &self.logs[npu.index()];
        prefetch(&self.block, log.place(log.kept.end));
    }
}
