//! Errors and notes that point into an input.

use super::Source;
use std::fmt;

/// A range of bytes in [`Source::text`].
pub type Span = std::ops::Range<usize>;

/// A line and a column, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    line: usize,
    column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// Where `text` ends, if it starts here.
    pub fn after(self, text: &str) -> Self {
        let line = self.line + memchr::memchr_iter(b'\n', text.as_bytes()).count();
        match memchr::memrchr(b'\n', text.as_bytes()) {
            Some(last) => Self { line, column: text[last..].chars().count() },
            None => Self { line, column: self.column + text.chars().count() },
        }
    }
}

/// Bad input: the file, the place if there is one, and a message with the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InputError {
    name: String,
    message: String,
    place: Option<Box<Place>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Place {
    position: Position,
    excerpt: String,
    underline: String,
}

impl InputError {
    /// An error about the whole of the input called `name`.
    #[doc(hidden)]
    pub fn new(name: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { name: name.into(), message: message.to_string(), place: None }
    }

    /// The cause and the fix, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.position.line)
    }

    /// The same error, for one found in an extract of the input.
    #[doc(hidden)]
    pub fn moved_to(self, position: Position) -> Self {
        Self { place: self.place.map(|place| Box::new(Place { position, ..*place })), ..self }
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, message) = (&self.name, printable(self.message.chars()));
        let Some(Place { position: Position { line, column }, excerpt, underline }) = self.place.as_deref() else {
            return write!(f, "{name}: {message}");
        };
        let gutter = " ".repeat(line.to_string().len());
        write!(f, "{name}:{line}:{column}: {message}\n  {line} | {excerpt}\n  {gutter} | {underline}")
    }
}

/// Something that a reader assumed and the user should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note(String);

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Source {
    /// How many characters of a line an error quotes on each side of the place.
    pub const CONTEXT: usize = 70;

    /// An error about the whole input.
    pub fn error(&self, message: impl fmt::Display) -> InputError {
        InputError::new(&self.name, message)
    }

    /// An error that quotes the line of `span` and underlines it.
    pub fn error_at(&self, span: Span, message: impl fmt::Display) -> InputError {
        InputError { place: Some(Box::new(self.place(span))), ..self.error(message) }
    }

    /// A note that names the line of `span`.
    pub fn note_at(&self, span: Span, message: impl fmt::Display) -> Note {
        Note(format!("{}:{}: {message}", self.name, self.place(span).position.line))
    }

    /// The line that holds the byte at `offset`, cut in two there.
    pub(super) fn line_around(&self, offset: usize) -> (&str, &str) {
        // A fault at the very end belongs to the last line that shows something.
        let offset = offset.min(self.text.trim_end().len());
        let start = (0..=offset).rev().find(|&index| self.text.is_char_boundary(index)).unwrap_or(0);
        let (before, after) = self.text.split_at(start);
        (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default())
    }

    fn place(&self, span: Span) -> Place {
        let (before, after) = self.line_around(span.start);
        let offset = span.start.min(self.text.trim_end().len());
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let column = before.chars().count();
        let skipped = column.saturating_sub(Self::CONTEXT);
        let dots = |cut| if cut { "..." } else { "" };
        let head = dots(skipped > 0).to_owned() + &printable(before.chars().skip(skipped));
        let tail = printable(after.chars().take(Self::CONTEXT)) + dots(after.chars().nth(Self::CONTEXT).is_some());
        let width = after.char_indices().take(Self::CONTEXT).take_while(|&(index, _)| index < span.len()).count();
        let underline = " ".repeat(head.chars().count()) + &"^".repeat(width.max(1));
        Place { position: Position { line, column: column + 1 }, excerpt: head + &tail, underline }
    }
}

/// Keeps a file's control characters from reaching the terminal.
fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_quotes_and_underlines_its_place() {
        let error = Source::new("a.toml", "x = 1\né = nope # c\n").error_at(11..15, "bad; fix it");
        assert_eq!(error.to_string(), "a.toml:2:5: bad; fix it\n  2 | é = nope # c\n    |     ^^^^");
    }

    #[test]
    fn long_lines_are_cut_and_any_span_is_safe() {
        let source = Source::new("a", "é".repeat(5000));
        for start in [0, 4001, 10_000, 99_999] {
            assert!(source.error_at(start..start + 9000, "bad").to_string().chars().count() < 400);
        }
    }
}
