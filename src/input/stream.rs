//! A file or standard input, read a block at a time.

use super::decode::Decoder;
use super::{InputError, Source};
use crate::units::Bytes;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Small enough to stay in the cache from the read to the parser.
const BLOCK: u64 = 128 << 10;

pub(super) const NOT_TEXT: &str = "is not a text file; check the path, or save it as UTF-8";

/// An input whose text need not fit in memory.
pub struct Stream<'a> {
    name: String,
    reader: Box<dyn Read + 'a>,
    block: u64,
    /// Unknown for a pipe.
    length: Option<u64>,
    taken: u64,
    ended: bool,
    /// Read, and not yet decoded.
    bytes: Vec<u8>,
    decoder: Decoder,
    progress: &'a dyn Fn(f64),
}

impl<'a> Stream<'a> {
    /// The most that [`Self::append_to`] appends of an opened file: a byte of Latin-1 may become two.
    pub const MOST_TEXT: usize = 2 * BLOCK as usize + 8;

    /// Opens a file, or standard input for `-`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, InputError> {
        let path = path.as_ref();
        if path == Path::new("-") {
            return Self::new("<stdin>", io::stdin(), BLOCK);
        }
        let name = path.display().to_string();
        if path.is_dir() {
            return Err(InputError::new(name, "is a directory; name a file in it"));
        }
        let file = File::open(path).map_err(|error| unreadable(&name, &error))?;
        let length = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        Ok(Self { length, ..Self::new(name, file, BLOCK)? })
    }

    /// Takes `block` bytes at a time from `reader`: two at least, which show the encoding.
    pub fn new(name: impl Into<String>, reader: impl Read + 'a, block: u64) -> Result<Self, InputError> {
        let (name, reader, block, decoder) = (name.into(), Box::new(reader), block.max(2), Decoder::new(&[]));
        let mut stream = Self {
            name,
            reader,
            block,
            length: None,
            taken: 0,
            ended: false,
            bytes: Vec::new(),
            decoder,
            progress: &|_| {},
        };
        stream.take(block)?;
        stream.decoder = Decoder::new(&stream.bytes);
        Ok(stream)
    }

    /// Has it tell `progress` how much of a file has been read.
    pub fn watched(self, progress: &'a dyn Fn(f64)) -> Self {
        Self { progress, ..self }
    }

    /// The name that errors call it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The first block as it was saved, until text is read.
    pub fn head(&self) -> &[u8] {
        &self.bytes
    }

    /// How much of a file has been handed out as text, from 0 to 1.
    pub fn share_read(&self) -> Option<f64> {
        self.length.map(|length| (self.taken - self.bytes.len() as u64) as f64 / length.max(self.taken).max(1) as f64)
    }

    /// Appends a block to `text`, cleaned as [`Source::text`] is. Returns whether more may follow.
    pub fn append_to(&mut self, text: &mut String) -> Result<bool, InputError> {
        let is_last = self.ended;
        let used = self.decoder.append(&self.bytes, is_last, text);
        self.bytes.drain(..used.ok_or_else(|| InputError::new(&self.name, NOT_TEXT))?);
        self.take(self.block)?;
        Ok(!is_last)
    }

    /// The whole of an unread input, which may hold `limit` bytes.
    pub fn into_source(mut self, limit: u64) -> Result<Source, InputError> {
        self.take(limit.saturating_add(1).saturating_sub(self.taken))?;
        if self.taken > limit {
            let message = format!("is larger than the limit of {}; check that it is the right file", Bytes(limit));
            return Err(InputError::new(self.name, message));
        }
        Source::decode(self.name, self.bytes)
    }

    /// Only the end cuts a block short, so a pipe's timing changes nothing.
    fn take(&mut self, count: u64) -> Result<(), InputError> {
        if !self.ended {
            let read = self.reader.by_ref().take(count).read_to_end(&mut self.bytes);
            let read = read.map_err(|error| unreadable(&self.name, &error))? as u64;
            (self.taken, self.ended) = (self.taken + read, read < count);
            self.share_read().into_iter().for_each(self.progress);
        }
        Ok(())
    }
}

fn unreadable(name: &str, error: &io::Error) -> InputError {
    match error.kind() {
        io::ErrorKind::NotFound => InputError::new(name, "no such file; check the path"),
        _ => InputError::new(name, format_args!("cannot be read: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_and_line_ends_may_straddle_blocks() {
        let saved = "\u{feff}a\r\nµ\r\r\n€😀\n\r😀\r";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [saved.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            for block in 2..=bytes.len() as u64 + 1 {
                let (mut stream, mut text) = (Stream::new("a", &bytes[..], block).unwrap(), String::new());
                while stream.append_to(&mut text).unwrap() {}
                assert_eq!(text, "a\nµ\n\n€😀\n\n😀\n", "in blocks of {block}");
            }
        }
    }
}
