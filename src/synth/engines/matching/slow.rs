//! What a lane takes when its destination has a faster one.
//!
//! Slow lanes side by side would all take the same oldest chunk, so they draw at random, and first among the chunks that
//! no faster lane will come across.

use super::lanes::Lane;
use crate::model::collective::ChunkId;
use crate::model::matrix::BitMatrix;
use crate::support::units::Picos;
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
    /// The faster lanes into the destination.
    pub faster: &'a [Lane],
    /// How many chunks the destination neither has nor awaits.
    pub lacking: u32,
}

impl Pool {
    /// Claims as many chunks as fit in `message`, and returns their number.
    #[inline(never)]
    pub fn draw(
        &mut self,
        unseen: &[ChunkId],
        choice: &Choice<'_>,
        claimed: &mut BitMatrix,
        message: &mut [ChunkId],
        rng: &mut Xoshiro256PlusPlus,
    ) -> usize {
        let (to, mut count) = (choice.lane.to, 0);
        self.novel.extend(unseen.iter().filter(|&&chunk| !claimed.get(to, chunk)));
        while count < message.len() && !self.novel.is_empty() {
            let chunk = self.novel.swap_remove(rng.random_range(0..self.novel.len() as u32) as usize);
            if claimed.get(to, chunk) {
                continue;
            }
            if choice.faster.iter().any(|other| claimed.get(other.from, chunk)) {
                self.common.push(chunk);
            } else {
                claimed.row(to).put(chunk);
                message[count] = chunk;
                count += 1;
            }
        }
        // For good: were the lane to take one later, it would have waited for nothing.
        if count == 0 && !self.common.is_empty() && choice.others_finish_first() {
            self.common.clear();
        }
        // Faster lanes reach the newest last.
        while count < message.len()
            && let Some(chunk) = self.common.pop()
        {
            message[count] = chunk;
            count += usize::from(!claimed.row(to).put(chunk));
        }
        count
    }
}

impl Choice<'_> {
    /// Whether the faster lanes could bring all that the destination lacks before this lane brings one.
    fn others_finish_first(&self) -> bool {
        let messages = |other: &Lane| {
            let left = self.now + self.lane.flight - other.free_at.max(self.now);
            if left > other.flight { (left - other.flight).0.div_ceil(other.hold.0) } else { 0 }
        };
        self.faster.iter().map(messages).fold(0, u64::saturating_add) >= self.lacking.into()
    }
}
