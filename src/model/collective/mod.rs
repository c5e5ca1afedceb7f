//! What must move: a request ([`Collective`]), the request checked against a fabric ([`Job`]),
//! and the job cut into chunks ([`Layout`]).

mod chunk;
mod custom;
mod job;
mod kind;
mod layout;
pub(crate) mod offsets;
mod pairs;
mod parse;

pub use chunk::{Chunk, Party};
pub use custom::CustomChunk;
pub use job::{Chunking, Collective, Job, JobError};
pub use kind::{Kind, Role};
pub(crate) use layout::Sizes;
pub use layout::{ChunkId, ELEMENT_BYTES, Layout};
pub use pairs::TrafficMatrix;
pub use parse::ChunkingError;
