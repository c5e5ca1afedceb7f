//! What must move: a request ([`Collective`]), the request checked against a fabric ([`Job`]),
//! and the job cut into chunks ([`Layout`]).

mod job;
mod kind;
mod layout;

pub use job::{Chunking, Collective, Job, JobError};
pub use kind::Kind;
pub use layout::{Chunk, ChunkId, Layout, Party};
