//! Errors and notes that point into an input.

use std::fmt;

/// A range of bytes in an input's text.
pub type Span = std::ops::Range<usize>;

/// A line and a column, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// Bad input: the file, the place if there is one, and a message with the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InputError {
    name: String,
    message: String,
    position: Option<Position>,
    /// The quoted line and its underline, or nothing.
    excerpt: String,
}

impl InputError {
    /// An error about the whole of the input called `name`, which is empty if there is no such input.
    pub(crate) fn new(name: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { name: name.into(), message: message.to_string(), position: None, excerpt: String::new() }
    }

    pub(crate) fn at(self, position: Position) -> Self {
        Self { position: Some(position), ..self }
    }

    pub(super) fn quoting(self, excerpt: String) -> Self {
        Self { excerpt, ..self }
    }

    /// The cause and the fix, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.position.map(|position| position.line)
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.position.map(|Position { line, column }| format!(":{line}:{column}")).unwrap_or_default();
        let colon = if self.name.is_empty() { "" } else { ": " };
        write!(f, "{}{place}{colon}{}{}", self.name, printable(self.message.chars()), self.excerpt)
    }
}

/// Something that a reader assumed and the user should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note(pub(crate) String);

impl Note {
    pub(crate) fn idle(flag: &str, reason: &str) -> Self {
        Self(format!("{flag} changes nothing: {reason}"))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Keeps a file's control characters from reaching the terminal.
pub(super) fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| if c.is_control() { ' ' } else { c }).collect()
}
