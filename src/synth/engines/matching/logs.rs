//! An NPU's chunks in the order of their arrival.

use super::lanes::Lane;
use crate::model::collective::ChunkId;
use crate::model::matrix::BitRow;
use crate::model::schedule::append;
use crate::support::prefetch::prefetch;
use std::ops::Range;

/// Positions count from the NPU's first chunk, although those that every lane has passed are dropped.
#[derive(Clone, Default)]
#[repr(align(64))]
pub struct Log {
    kept: Vec<ChunkId>,
    dropped: u32,
    /// The positions of the NPU's own chunks that no lane has taken yet.
    unsent: Range<u32>,
    /// The lanes out of the NPU.
    pub readers: Vec<u32>,
}

impl Log {
    pub fn push_own(&mut self, chunk: ChunkId) {
        self.kept.push(chunk);
        self.unsent.end += 1;
    }

    #[inline(always)]
    pub fn extend(&mut self, chunks: &[ChunkId], lanes: &[Lane]) {
        // `append` may write two more.
        if self.kept.len() + chunks.len() + 2 > self.kept.capacity() {
            self.make_room(chunks.len(), lanes);
        }
        append(&mut self.kept, chunks);
    }

    #[inline(always)]
    pub fn prefetch_end(&self) {
        prefetch(&self.kept, self.kept.len());
        prefetch(&self.kept, self.kept.len() + 15);
    }

    #[inline(always)]
    pub fn prefetch_at(&self, cursor: u32, count: usize) {
        let first = (cursor - self.dropped) as usize;
        for line in 0..=count.div_ceil(16) {
            prefetch(&self.kept, (first + 16 * line).min(self.kept.len()));
        }
    }

    /// Drops what every lane has passed, and leaves at least half of the room free.
    #[cold]
    fn make_room(&mut self, more: usize, lanes: &[Lane]) {
        if self.unsent.is_empty() {
            let cursors = self.readers.iter().map(|&lane| lanes[lane as usize].cursor);
            let first = cursors.fold(self.dropped + self.kept.len() as u32, u32::min);
            self.kept.drain(..(first - self.dropped) as usize);
            self.dropped = first;
        }
        self.kept.reserve((self.kept.len() + 2 * more).max(64));
    }

    #[inline(always)]
    pub fn since(&self, cursor: u32) -> &[ChunkId] {
        self.kept.get((cursor - self.dropped) as usize..).unwrap_or_default()
    }

    /// Claims the oldest chunks past `cursor` that are not `claimed`, as many as fit in `message`. Returns their number.
    #[inline(always)]
    pub fn claim(&mut self, cursor: &mut u32, mut claimed: BitRow<'_>, message: &mut [ChunkId]) -> usize {
        let mut count = 0;
        // Each lane first takes chunks that no other has, or a source's lanes would all carry the same ones.
        while count < message.len()
            && let Some(position) = self.unsent.next()
        {
            message[count] = self.kept[position as usize];
            count += usize::from(!claimed.put(message[count]));
        }
        let mut unseen = self.since(*cursor);
        while count < message.len() && !unseen.is_empty() {
            // Most of the time goes here. A block's bits are read with no branch or store between, so their misses overlap.
            let block = &unseen[..unseen.len().min(2 + 2 * (message.len() - count)).min(64)];
            let mut taken = u64::MAX;
            for &chunk in block.iter().rev() {
                taken = (taken << 1) + u64::from(claimed.get(chunk));
            }
            let mut wanted = !taken;
            while wanted != 0 && count < message.len() {
                message[count] = block[wanted.trailing_zeros() as usize];
                claimed.put(message[count]);
                count += 1;
                wanted &= wanted - 1;
            }
            let passed = block.len().min(wanted.trailing_zeros() as usize);
            *cursor += passed as u32;
            unseen = &unseen[passed..];
        }
        count
    }
}
