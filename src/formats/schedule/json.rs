//! Streams JSON through serde_json, and keeps the place of values that can be checked only later.

use crate::formats::text::{InputError, Position};
use crate::support::names;
use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde_json::error::Category;
use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, BufRead, Read};

thread_local! {
    // serde gives a `Deserialize` no way to ask its reader, so the reader leaves these here.
    static LINE: Cell<usize> = const { Cell::new(1) };
    static COLUMN: Cell<usize> = const { Cell::new(0) };
}

/// What is wrong with a JSON text, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct JsonError {
    position: Position,
    message: String,
}

impl JsonError {
    pub fn in_file(self, name: &str) -> InputError {
        InputError::new(name, self.message).at(self.position)
    }
}

/// A value, and where it starts.
#[derive(Clone, Copy)]
pub(super) struct Placed<T>(pub T, pub Position);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Placed<T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let position = Position { line: LINE.get(), column: COLUMN.get().max(1) };
        Ok(Self(T::deserialize(deserializer)?, position))
    }
}

impl Placed<String> {
    /// The one of `known` that it names.
    pub fn choice<T: Copy>(
        &self,
        what: &'static str,
        known: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<T, JsonError> {
        names::choose(what, &self.0, known, name).map_err(|unknown| error(self.1, unknown))
    }
}

pub(super) fn error(position: Position, message: impl Display) -> JsonError {
    JsonError { position, message: message.to_string() }
}

/// Reads one value. `fix` is the advice for an error that brings none.
pub(super) fn read<T: DeserializeOwned>(text: impl BufRead, fix: &str) -> Result<T, JsonError> {
    LINE.set(1);
    COLUMN.set(0);
    let ended = Cell::new(false);
    serde_json::from_reader(Counted { text, ended: &ended }).map_err(|failure| {
        let (line, column) = (failure.line(), failure.column());
        let cause = failure.to_string().replace(&format!(" at line {line} column {column}"), "");
        let message = match failure.classify() {
            Category::Io => format!("cannot be read: {cause}"),
            Category::Data if cause.contains("; ") => cause,
            Category::Data => format!("{cause}; {fix}"),
            Category::Syntax if !ended.get() => format!("this is not valid JSON ({cause}); {fix}"),
            Category::Syntax | Category::Eof => "the file is empty or cut off; copy or write it again".to_owned(),
        };
        error(Position { line: line.max(1), column: column.max(1) }, message)
    })
}

/// Counts lines and columns. serde_json takes a byte at a time.
struct Counted<'a, R> {
    text: R,
    ended: &'a Cell<bool>,
}

impl<R: BufRead> Read for Counted<'_, R> {
    #[inline(always)]
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(slot)) = (self.text.fill_buf()?.first(), out.first_mut()) else {
            self.ended.set(true);
            return Ok(0);
        };
        self.text.consume(1);
        *slot = byte;
        COLUMN.set(COLUMN.get() + 1);
        if byte == b'\n' {
            LINE.set(LINE.get() + 1);
            COLUMN.set(0);
        }
        Ok(1)
    }
}
