//! A window that moves through a file, and the outline that it leaves behind: the text less its sound transfers.
//!
//! The outline is itself a schedule file, with the faults of the whole one and the text around them. So the
//! parser of whole texts judges it, and its cuts lead back to the line, the column and the transfer's number.

use super::json::{Fault, Piece};
use super::plain::is_space;
use crate::input::{InputError, Position, Source, Stream};
use crate::memory::{self, Shortage};
use crate::units::Bytes;
use std::ops::Range;

/// An error quotes fewer characters than this on each side of its place.
pub(super) const MARGIN: usize = Source::CONTEXT + 2;

/// Where text was left out.
struct Cut {
    /// In the outline.
    offset: usize,
    /// Of what follows, in the file.
    position: Position,
    /// Left out here and before.
    transfers: usize,
}

pub(super) struct Outline {
    pub source: Source,
    cuts: Vec<Cut>,
}

impl Outline {
    /// How many transfers were left out before `offset`.
    pub fn omitted(&self, offset: usize) -> usize {
        self.cut_before(offset).map_or(0, |cut| cut.transfers)
    }

    pub fn error(&self, Fault { offset, message }: Fault) -> InputError {
        let error = self.source.error_at(offset..offset, message);
        match self.cut_before(offset) {
            Some(cut) => error.moved_to(cut.position.after(&self.source.text[cut.offset..offset])),
            None => error,
        }
    }

    fn cut_before(&self, offset: usize) -> Option<&Cut> {
        self.cuts[..self.cuts.partition_point(|cut| cut.offset <= offset)].last()
    }
}

/// Offsets count from the start of the file's text.
pub(super) struct Window<'a> {
    stream: Stream<'a>,
    has_more: bool,
    text: String,
    /// The offset of `text`.
    first: usize,
    /// Up to here the text is in the outline or left out, and `position` is the line and column.
    settled: usize,
    position: Position,
    /// Where the text to be left out next ends, and its transfers.
    omission: (usize, usize),
    cursor: usize,
    outline: Outline,
}

impl<'a> Window<'a> {
    pub fn new(stream: Stream<'a>) -> Self {
        let outline = Outline { source: Source::new(stream.name(), ""), cuts: Vec::new() };
        let (text, position) = (String::new(), Position::START);
        Self { stream, has_more: true, text, first: 0, settled: 0, position, omission: (0, 0), cursor: 0, outline }
    }

    pub fn cursor(&self) -> usize {
        self.cursor
    }

    /// The text at hand from the cursor on.
    #[inline]
    pub fn ahead(&self) -> &[u8] {
        &self.text.as_bytes()[self.cursor - self.first..]
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.cursor += bytes;
    }

    /// Moves past white space, and returns the byte there.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>, InputError> {
        loop {
            match self.ahead().first() {
                Some(&byte) if is_space(byte) => self.cursor += 1,
                None if self.has_more => self.extend()?,
                other => return Ok(other.copied()),
            }
        }
    }

    /// Moves past `byte` if it comes next.
    #[inline]
    pub fn eat(&mut self, byte: u8) -> Result<bool, InputError> {
        let found = self.peek()? == Some(byte);
        self.cursor += usize::from(found);
        Ok(found)
    }

    /// Moves past the next JSON value and returns it, or stops where it breaks the syntax.
    pub fn value(&mut self) -> Result<Option<&str>, InputError> {
        self.peek()?;
        loop {
            let start = self.cursor;
            let length = Piece::whole(self.slice(start..self.end())).first_value();
            let (Ok(end) | Err(end)) = length.map(|length| start + length).map_err(|length| start + length);
            // Near the window's end, the rest of the value may be yet to come.
            if !self.has_more || self.shows_margin_after(end) {
                self.cursor = end;
                return Ok(length.is_ok().then(|| self.slice(start..end)));
            }
            self.extend()?;
        }
    }

    /// Puts the unsettled text before `end` in the outline.
    pub fn keep(&mut self, end: usize) -> Result<(), InputError> {
        self.cut();
        let (kept, outline) = (&self.text[self.settled - self.first..end - self.first], &mut self.outline.source.text);
        reserve(outline, kept.len()).map_err(|shortage| too_large(self.stream.name(), shortage))?;
        outline.push_str(kept);
        (self.settled, self.position) = (end, self.position.after(kept));
        Ok(())
    }

    /// Leaves out the unsettled text before `end`: whole transfers, each with its comma.
    #[inline]
    pub fn omit(&mut self, end: usize, transfers: usize) {
        self.omission = (end, self.omission.1 + transfers);
    }

    /// Ends the outline after the cursor, which is at the end of the file or at a fault.
    pub fn finish(mut self) -> Result<Outline, InputError> {
        while self.has_more && !self.shows_margin_after(self.cursor) {
            self.extend()?;
        }
        self.keep(self.end())?;
        Ok(self.outline)
    }

    pub fn name(&self) -> &str {
        self.stream.name()
    }

    /// About how much text follows the cursor, unless this is a pipe.
    pub fn bytes_ahead(&self) -> Option<f64> {
        self.stream.share_read().map(|share| self.end() as f64 / share - self.cursor as f64)
    }

    fn end(&self) -> usize {
        self.first + self.text.len()
    }

    fn slice(&self, range: Range<usize>) -> &str {
        &self.text[range.start - self.first..range.end - self.first]
    }

    fn shows_margin_after(&self, offset: usize) -> bool {
        self.slice(offset..self.end()).trim_end().len() > MARGIN * size_of::<char>()
    }

    fn cut(&mut self) {
        let (end, omitted @ 1..) = std::mem::take(&mut self.omission) else { return };
        (self.position, self.settled) = (self.position.after(self.slice(self.settled..end)), end);
        let offset = self.outline.source.text.len();
        let transfers = self.outline.omitted(offset) + omitted;
        self.outline.cuts.pop_if(|cut| cut.offset == offset);
        self.outline.cuts.push(Cut { offset, position: self.position, transfers });
    }

    /// Drops what is settled and doubles the rest, so that a long value is parsed only a few times.
    #[cold]
    fn extend(&mut self) -> Result<(), InputError> {
        self.cut();
        self.text.drain(..self.settled - self.first);
        self.first = self.settled;
        let held = self.text.len();
        self.text.shrink_to(2 * held + Stream::MOST_TEXT);
        reserve(&mut self.text, held + Stream::MOST_TEXT)
            .map_err(|shortage| too_large(self.stream.name(), shortage))?;
        while self.has_more && self.text.len() <= 2 * held {
            self.has_more = self.stream.append_to(&mut self.text)?;
        }
        Ok(())
    }
}

fn reserve(text: &mut String, bytes: usize) -> Result<(), Shortage> {
    if text.capacity() - text.len() < bytes {
        let more = bytes.max(text.len() / 4);
        memory::check_more(Bytes(more as u64))?;
        text.reserve_exact(more);
    }
    Ok(())
}

pub(super) fn too_large(name: &str, shortage: Shortage) -> InputError {
    InputError::new(name, format_args!("reading it takes {shortage}"))
}
