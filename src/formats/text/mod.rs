//! What every reader shares: decoded text, errors that point into it, and TOML.

pub mod csv;
mod error;
mod preset;
mod source;
mod stream;
pub mod toml;

pub use error::{InputError, Note, Position, Span};
pub use preset::Preset;
pub(crate) use preset::presets;
pub use source::Source;
pub use stream::Stream;
