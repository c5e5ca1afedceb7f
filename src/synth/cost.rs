//! The work and the memory of a candidate.

use super::SynthError;
use crate::support::memory;
use crate::support::units::Bytes;

/// Bytes for each node or link, each chunk, and each move of a listed schedule, with the judges'. Measured.
pub const FABRIC_BYTES: f64 = 300.0;
pub const CHUNK_BYTES: f64 = 200.0;
pub const LISTED_BYTES: f64 = 200.0;

/// What a candidate takes at most.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// In about a nanosecond of one core each.
    pub work: f64,
    pub bytes: f64,
    /// How often it moves a chunk from an NPU to an NPU.
    pub moves: f64,
}

impl Cost {
    /// Whether a few transfers decide the time, so that luck counts and a candidate takes a millisecond. By hand.
    pub fn is_tiny(self) -> bool {
        self.moves <= 500.0
    }

    /// Refuses what does not fit in memory.
    pub fn check_memory(self) -> Result<(), SynthError> {
        let needed = Bytes(self.bytes as u64);
        memory::check(needed).map_err(|limit| SynthError::TooLarge { transfers: self.moves, needed, limit })
    }
}
