//! What a lane takes when its destination has a faster one.
//!
//! Slow lanes side by side would all take the same oldest chunk, so they draw at random, and first among the chunks that
//! no faster lane will come across.

use super::lanes::Lane;
use crate::collective::ChunkId;
use crate::matrix::BitMatrix;
use crate::units::Picos;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

/// The chunks that a slow lane has seen and not sent.
#[derive(Clone, Default)]
pub struct Pool {
    novel: Vec<ChunkId>,
    /// Those that a faster lane will come across too.
    common: Vec<ChunkId>,
}

/// A slow lane and its destination at one instant.
pub struct Choice<'a> {
    pub lane: &'a Lane,
    pub now: Picos,
    /// The faster lanes into the destination, and when each comes free.
    pub faster: (&'a [Lane], &'a [Picos]),
    pub claimed: &'a BitMatrix,
    /// How many chunks the destination neither has nor awaits.
    pub lacking: u32,
}

impl Pool {
    #[inline(never)]
    pub fn draw(
        &mut self,
        unseen: impl Iterator<Item = ChunkId>,
        choice: &Choice<'_>,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Option<ChunkId> {
        let is_wanted = |chunk: &ChunkId| !choice.claimed.get(choice.lane.to, *chunk);
        self.novel.extend(unseen.filter(is_wanted));
        while !self.novel.is_empty() {
            let chunk = self.novel.swap_remove(rng.random_range(0..self.novel.len() as u32) as usize);
            if !is_wanted(&chunk) {
                continue;
            }
            if !choice.faster.0.iter().any(|other| choice.claimed.get(other.from, chunk)) {
                return Some(chunk);
            }
            self.common.push(chunk);
        }
        if self.common.is_empty() || choice.others_finish_first() {
            return None;
        }
        std::iter::from_fn(|| self.common.pop()).find(is_wanted)
    }
}

impl Choice<'_> {
    /// Whether the faster lanes could bring all that the destination lacks before this lane brings one.
    fn others_finish_first(&self) -> bool {
        let messages = |(other, &free_at): (&Lane, &Picos)| {
            let left = self.now + self.lane.flight - free_at.max(self.now);
            if left > other.flight { (left - other.flight).0.div_ceil(other.hold.0) } else { 0 }
        };
        self.faster.0.iter().zip(self.faster.1).map(messages).fold(0, u64::saturating_add) >= self.lacking.into()
    }
}
