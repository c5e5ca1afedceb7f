//! Files and standard input as clean text.

use super::InputError;
use std::fs::File;
use std::io::{self, Read};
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
        let mut text: String = text.into();
        if text.starts_with('\u{feff}') {
            text = text.trim_start_matches('\u{feff}').to_owned();
        }
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n");
        }
        Self { name: name.into(), text }
    }

    /// Reads a file, or standard input for `-`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, InputError> {
        Self::read_up_to(path, Self::LIMIT)
    }

    /// Like [`Self::read`], for a format whose files may hold `limit` bytes.
    pub fn read_up_to(path: impl AsRef<Path>, limit: u64) -> Result<Self, InputError> {
        let path = path.as_ref();
        let piped = path == Path::new("-");
        let name = if piped { "<stdin>".to_owned() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let mut fill = |reader: &mut dyn Read| reader.take(limit.saturating_add(1)).read_to_end(&mut bytes);
        let outcome =
            if piped { fill(&mut io::stdin()) } else { File::open(path).and_then(|mut file| fill(&mut file)) };
        let message = match outcome {
            Ok(length) if length as u64 <= limit => return Self::decode(name, bytes),
            Ok(_) => {
                format!("is larger than the limit of {}; check that it is the right file", crate::units::Bytes(limit))
            }
            Err(_) if path.is_dir() => "is a directory; name a file in it".to_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => "no such file; check the path".to_owned(),
            Err(error) => format!("cannot be read: {error}"),
        };
        Err(InputError::new(name, message))
    }

    /// Decodes UTF-8 or UTF-16, with or without a byte order mark. Other text is taken as Latin-1.
    pub fn decode(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Result<Self, InputError> {
        let bytes = bytes.into();
        let text = match bytes[..] {
            [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(&bytes, u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(&bytes, u16::from_be_bytes),
            _ => String::from_utf8(bytes).map_or_else(|error| latin1(error.as_bytes()), Some),
        };
        match text {
            Some(text) if !text.contains('\0') => Ok(Self::new(name, text)),
            _ => Err(InputError::new(name, "is not a text file; check the path, or save it as UTF-8")),
        }
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

/// Old Windows editors save the micro sign, and accents in comments, this way.
fn latin1(bytes: &[u8]) -> Option<String> {
    let binary = bytes.iter().any(|byte| byte.is_ascii_control() && !b"\t\n\r\x0c\x1b".contains(byte));
    (!binary).then(|| bytes.iter().copied().map(char::from).collect())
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
