//! Kinds and chunk counts as people type them.

use super::job::MAX_PIECES;
use super::{Chunking, Kind};
use crate::support::names::{self, UnknownName};
use std::str::FromStr;

impl FromStr for Kind {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        names::choose("collective", name, Self::ALL, Self::name)
    }
}

/// A text that is neither `auto` nor a positive count.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is no chunk count; give a whole number from 1 to {MAX_PIECES}, or \"auto\"")]
pub struct ChunkingError(String);

impl FromStr for Chunking {
    type Err = ChunkingError;

    fn from_str(text: &str) -> Result<Self, ChunkingError> {
        match text.trim() {
            text if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            text => text.parse().map(Self::Fixed).map_err(|_| ChunkingError(text.chars().take(60).collect())),
        }
    }
}
