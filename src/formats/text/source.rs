//! Files and standard input as clean text.

use super::{InputError, Note, Stream};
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

    /// Wraps text that is already in memory.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let text = text.into().trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text, note: None }
    }

    /// Reads a file, or standard input for `-`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        Self::read_up_to(path, Self::LIMIT)
    }

    /// Like [`Self::read`], for a format whose files may hold `limit` bytes.
    pub fn read_up_to(path: impl AsRef<Path>, limit: u64) -> Result<Self, InputError> {
        Stream::open(path.as_ref())?.into_source(limit)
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_text_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let refuses = |path: &Path, cause| assert!(Source::read_up_to(path, 9).unwrap_err().message().contains(cause));
        refuses(folder.path(), "directory");
        refuses(&path, "no such file");
        for (bytes, cause) in [(&b"\x7fELF\0\x01"[..], "not a text"), (b"a\0b\0", "as UTF-8"), (b"0123456789", "9 B")] {
            std::fs::write(&path, bytes).unwrap();
            refuses(&path, cause);
        }
    }
}
