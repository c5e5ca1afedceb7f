//! Files and standard input as clean text.

use super::error::printable;
use super::{InputError, Note, Position, Span, Stream};
use std::fmt;
use std::path::Path;

/// The text of an input, with the name that errors call it by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    /// Has no byte order mark, and its lines end in `\n`.
    pub text: String,
    /// Says where bytes could not be read, if any.
    pub note: Option<Note>,
}

impl Source {
    /// The most bytes that [`Self::read`] takes, so that a wrong file cannot fill the memory.
    pub const LIMIT: u64 = 64 << 20;

    pub const UNREADABLE: &str = "some bytes could not be read as text; save the file as UTF-8";

    /// How many characters of a line an error quotes on each side of the place.
    const CONTEXT: usize = 70;

    /// Wraps text that is already in memory.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let text = text.into().trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text, note: None }
    }

    /// Reads a file, or standard input for `-`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        Self::from_stream(Stream::open(path.as_ref())?, Self::LIMIT)
    }

    /// All of `stream`, which may hold `limit` bytes.
    pub fn from_stream(mut stream: Stream, limit: u64) -> Result<Self, InputError> {
        let bytes = stream.read_up_to(limit)?;
        Self::decode(stream.name, bytes)
    }

    /// Decodes UTF-8, or what a byte order mark names. Bytes that cannot be read become U+FFFD.
    pub fn decode(name: impl Into<String>, bytes: impl AsRef<[u8]>) -> Result<Self, InputError> {
        let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes.as_ref());
        let source = Self::new(name, text);
        if source.text.contains('\0') {
            return Err(source.error("is not a text file; check the path, or save it as UTF-8"));
        }
        let first = source.text.find(char::REPLACEMENT_CHARACTER).filter(|_| damaged);
        Ok(Self { note: first.map(|at| source.note_at(at..at, Self::UNREADABLE)), ..source })
    }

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
        self.error(message).at(Position { line, column: column + 1 }).quoting(excerpt)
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

    #[test]
    fn what_is_no_text_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let read = |path: &Path| Source::from_stream(Stream::open(path)?, 9);
        let refuses = |path: &Path, cause| assert!(read(path).unwrap_err().message().contains(cause));
        refuses(folder.path(), "directory");
        refuses(&path, "no such file");
        for (bytes, cause) in [(&b"\x7fELF\0\x01"[..], "not a text"), (b"a\0b\0", "as UTF-8"), (b"0123456789", "9 B")] {
            std::fs::write(&path, bytes).unwrap();
            refuses(&path, cause);
        }
    }
}
