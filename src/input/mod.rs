//! What every reader shares: decoded text, errors that point into it, forgiving names, and TOML.

mod decode;
mod error;
pub mod names;
mod preset;
pub mod ranges;
mod source;
mod stream;
pub mod toml;

pub use error::{InputError, Note, Position, Span};
pub use names::UnknownName;
pub use preset::Preset;
pub(crate) use preset::presets;
pub use source::Source;
pub use stream::Stream;
