//! What must move: a request ([`Collective`]), the request checked against a fabric ([`Job`]),
//! and the job cut into chunks ([`Layout`]).

mod file;
mod job;
mod kind;
mod layout;
pub(crate) mod offsets;
mod parse;

pub use file::CollectiveFile;
pub use job::{Chunking, Collective, Job, JobError};
pub use kind::Kind;
pub use layout::{Chunk, ChunkId, ELEMENT_BYTES, Layout, Party};
pub use parse::ChunkingError;

use crate::input::{Preset, presets};

/// The files of `collectives/`.
pub const PRESETS: &[Preset] = presets!("collectives":
    "all-gather-12mib", "all-reduce-1gib", "gradient-bucket", "broadcast-weights", "two-groups", "custom-shift",
);
