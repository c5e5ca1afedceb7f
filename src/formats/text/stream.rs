//! A file or standard input, opened and not yet read.

use super::InputError;
use crate::support::units::Bytes;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

/// Enough to tell the format.
const HEAD: u64 = 4096;

/// An input whose text need not fit in memory.
pub struct Stream {
    /// The name that errors call it by.
    pub name: String,
    /// Unknown for a pipe.
    pub length: Option<u64>,
    pub bytes: io::Chain<Cursor<Vec<u8>>, Box<dyn Read>>,
}

impl Stream {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, InputError> {
        let (name, length, mut reader): (_, _, Box<dyn Read>) = if path == Path::new("-") {
            ("<stdin>".to_owned(), None, Box::new(io::stdin()))
        } else {
            let name = path.display().to_string();
            if path.is_dir() {
                return Err(InputError::new(name, "is a directory; name a file in it"));
            }
            let file = File::open(path).map_err(|error| unreadable(&name, &error))?;
            (name, file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len()), Box::new(file))
        };
        let mut head = Vec::new();
        reader.by_ref().take(HEAD).read_to_end(&mut head).map_err(|error| unreadable(&name, &error))?;
        Ok(Self { name, length, bytes: Cursor::new(head).chain(reader) })
    }

    /// The first bytes, as they were saved.
    pub fn head(&self) -> &[u8] {
        self.bytes.get_ref().0.get_ref()
    }

    /// The whole input, which may hold `limit` bytes.
    pub fn read_up_to(&mut self, limit: u64) -> Result<Vec<u8>, InputError> {
        let mut bytes = Vec::new();
        self.bytes.by_ref().take(limit + 1).read_to_end(&mut bytes).map_err(|error| unreadable(&self.name, &error))?;
        if bytes.len() as u64 > limit {
            let message = format!("is larger than the limit of {}; check that it is the right file", Bytes(limit));
            return Err(InputError::new(&self.name, message));
        }
        Ok(bytes)
    }
}

fn unreadable(name: &str, error: &io::Error) -> InputError {
    match error.kind() {
        io::ErrorKind::NotFound => InputError::new(name, "no such file; check the path"),
        _ => InputError::new(name, format_args!("cannot be read: {error}")),
    }
}
