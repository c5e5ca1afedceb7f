//! Files and standard input as clean text.

use super::decode::Decoder;
use super::stream::NOT_TEXT;
use super::{InputError, Stream};
use std::path::Path;

/// The text of an input, with the name that errors call it by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    /// Has no byte order mark, and its lines end in `\n`.
    pub text: String,
}

impl Source {
    /// The most bytes that [`Self::read`] takes, so that a wrong file cannot fill the memory.
    pub const LIMIT: u64 = 64 << 20;

    /// Wraps text that is already in memory.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let mut clean = String::new();
        Decoder::new(&[]).clean(&text.into(), &mut clean);
        Self { name: name.into(), text: clean }
    }

    /// Reads a file, or standard input for `-`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        Self::read_up_to(path, Self::LIMIT)
    }

    /// Like [`Self::read`], for a format whose files may hold `limit` bytes.
    pub fn read_up_to(path: impl AsRef<Path>, limit: u64) -> Result<Self, InputError> {
        Stream::open(path)?.into_source(limit)
    }

    /// Decodes UTF-8 or UTF-16, with or without a byte order mark. Other text is taken as Latin-1.
    pub fn decode(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Result<Self, InputError> {
        let (name, bytes, mut text) = (name.into(), bytes.into(), String::new());
        match Decoder::new(&bytes).append(&bytes, true, &mut text) {
            Some(_) => Ok(Self { name, text }),
            None => Err(InputError::new(name, NOT_TEXT)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let mut files = vec![b"1 \xb5s\r".to_vec()];
        for text in ["1 µs\r\n", "\u{feff}1 µs\n"] {
            files.push(text.into());
            files.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
            files.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        for bytes in files {
            assert_eq!(Source::decode("a", bytes).unwrap().text, "1 µs\n");
        }
    }

    #[test]
    fn what_is_no_text_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let refuses = |path: &Path, cause| assert!(Source::read_up_to(path, 9).unwrap_err().message().contains(cause));
        refuses(folder.path(), "directory");
        refuses(&path, "no such file");
        for (bytes, cause) in
            [(&b"\x7fELF\0\x01"[..], "not a text"), (b"\xff\xfea", "not a text"), (b"0123456789", "9 B")]
        {
            std::fs::write(&path, bytes).unwrap();
            refuses(&path, cause);
        }
    }
}
