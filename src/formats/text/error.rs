//! Errors and notes that point into an input.

use super::Source;
use std::fmt;

/// A range of bytes in [`Source::text`].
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
    /// An error about the whole of the input called `name`.
    pub(crate) fn new(name: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { name: name.into(), message: message.to_string(), position: None, excerpt: String::new() }
    }

    pub(crate) fn at(self, position: Position) -> Self {
        Self { position: Some(position), ..self }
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
        write!(f, "{}{place}: {}{}", self.name, printable(self.message.chars()), self.excerpt)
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
    const CONTEXT: usize = 70;

    /// An error about the whole input.
    pub fn error(&self, message: impl fmt::Display) -> InputError {
        InputError::new(&self.name, message)
    }

    /// An error that quotes the line of `span` and underlines it.
    pub fn error_at(&self, span: Span, message: impl fmt::Display) -> InputError {
        let (before, after) = self.line_around(span.start);
        let line = self.line(span.start);
        let column = before.chars().count();
        let skipped = column.saturating_sub(Self::CONTEXT);
        let dots = |cut| if cut { "..." } else { "" };
        let head = dots(skipped > 0).to_owned() + &printable(before.chars().skip(skipped));
        let tail = printable(after.chars().take(Self::CONTEXT)) + dots(after.chars().nth(Self::CONTEXT).is_some());
        let width = after.char_indices().take(Self::CONTEXT).take_while(|&(index, _)| index < span.len()).count();
        let underline = " ".repeat(head.chars().count()) + &"^".repeat(width.max(1));
        let gutter = " ".repeat(line.to_string().len());
        let excerpt = format!("\n  {line} | {head}{tail}\n  {gutter} | {underline}");
        InputError { excerpt, ..self.error(message).at(Position { line, column: column + 1 }) }
    }

    /// A note that names the line of `span`.
    pub fn note_at(&self, span: Span, message: impl fmt::Display) -> Note {
        Note(format!("{}:{}: {message}", self.name, self.line(span.start)))
    }

    /// The line that holds the byte at `offset`, cut in two there.
    pub(super) fn line_around(&self, offset: usize) -> (&str, &str) {
        // A fault at the very end belongs to the last line that shows something.
        let offset = offset.min(self.text.trim_end().len());
        let start = (0..=offset).rev().find(|&index| self.text.is_char_boundary(index)).unwrap_or(0);
        let (before, after) = self.text.split_at(start);
        (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default())
    }

    fn line(&self, offset: usize) -> usize {
        self.text.trim_end().bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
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
