//! How the routing and symmetry engines cut shares into pieces, and have them timed.

use super::scheduler::Settings;
use crate::model::collective::ChunkId;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

/// The fields that are not about pieces are the scheduler's [`Settings`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pipeline {
    pub pieces: u32,
    /// How many pieces at the start and at the end shrink, to fill and drain the pipeline sooner.
    pub taper: (u32, u32),
    pub tail_weight: f64,
    pub merged_latencies: f64,
    pub ramp: f64,
    pub passes: u32,
}

impl Pipeline {
    /// Where a search starts. By hand: routing's search varies all but the passes.
    pub fn new(pieces: u32) -> Self {
        Self { pieces, taper: (1, 1), tail_weight: 30.0, merged_latencies: 2.0, ramp: 0.5, passes: 12 }
    }

    /// The pieces' relative sizes.
    pub fn weights(&self) -> Vec<u32> {
        let weight = |piece: u32| {
            let steps = self.taper.0.saturating_sub(piece).max(self.taper.1.saturating_sub(self.pieces - 1 - piece));
            (0..steps).fold(81, |weight, _| weight * 2 / 3)
        };
        // Too few pieces to spare any for the ends stay equal.
        (0..self.pieces)
            .map(|piece| if self.pieces > self.taper.0 + self.taper.1 { weight(piece) } else { 1 })
            .collect()
    }

    /// Draws a chunk's turn. Pieces go in the order of the buffer, spread over the whole time.
    pub fn turns(&self, random: &mut Xoshiro256PlusPlus) -> impl FnMut(ChunkId) -> f64 {
        let mut ends = vec![0.0];
        self.weights().into_iter().for_each(|weight| ends.push(ends[ends.len() - 1] + f64::from(weight)));
        move |chunk| {
            let piece = chunk.index() % (ends.len() - 1);
            random.random_range(ends[piece]..ends[piece + 1]) / ends[ends.len() - 1]
        }
    }

    /// `load` is the greatest of any link.
    pub fn settings(&self, load: f64) -> Settings {
        let Self { tail_weight, merged_latencies, ramp, passes, .. } = *self;
        Settings {
            span: load,
            tail_weight,
            merged_latencies,
            ramp,
            extra_passes: passes.saturating_sub(1),
            ..Settings::default()
        }
    }
}

/// The first and the last piece of [`tapered`], as a share of one in the middle. By hand.
const LEAST_WEIGHT: f64 = 0.25;

/// The weights of pieces of which a `share` at each end is smaller, so that the pipeline fills and drains sooner.
pub fn tapered(pieces: u32, share: f64) -> Vec<u32> {
    let weight = |piece: u32| {
        let from_end = f64::from(piece.min(pieces - 1 - piece)) / f64::from(pieces);
        (1000.0 * (LEAST_WEIGHT + (1.0 - LEAST_WEIGHT) * (from_end / share).min(1.0))) as u32
    };
    (0..pieces).map(|piece| if share > 0.0 { weight(piece) } else { 1 }).collect()
}
