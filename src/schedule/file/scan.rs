//! Walks through a file once. It takes the transfers out as they pass, and judges nothing: wherever the text
//! may be at fault it stays in the [`Outline`].

use super::outline::{MARGIN, Outline, Window, too_large};
use super::plain;
use super::transfers::{Counts, Entry, TOO_LONG};
use crate::input::{InputError, Stream};
use crate::memory;
use crate::schedule::Transfers;
use crate::units::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The outline, and all the transfers unless one is at fault or the file has no such list.
pub(super) fn scan(stream: Stream<'_>) -> Result<(Outline, Option<Transfers>), InputError> {
    let mut scanner = Scanner {
        window: Window::new(stream),
        list: None,
        list_start: 0,
        entry: Entry::default(),
        trusted: Counts::NONE,
    };
    scanner.document()?;
    Ok((scanner.window.finish()?, scanner.list))
}

/// The list that the ids of a transfer refer to, in `topology` or in `collective`.
#[derive(Deserialize)]
struct Listed {
    #[serde(alias = "chunks")]
    links: Vec<IgnoredAny>,
}

/// Neighbouring transfers that are kept or left out together. A full run is longer than any excerpt.
#[derive(Clone, Copy, Default)]
struct Run {
    end: usize,
    transfers: usize,
    characters: usize,
    suspect: bool,
}

struct Scanner<'a> {
    window: Window<'a>,
    list: Option<Transfers>,
    list_start: usize,
    entry: Entry,
    /// The first transfer to name an id that does not exist names one past these: past the list's length if
    /// the list came first, and otherwise past every id before it.
    trusted: Counts,
}

impl Scanner<'_> {
    /// Stops at the end of the text, or at the first fault of syntax.
    fn document(&mut self) -> Result<(), InputError> {
        if !self.window.eat(b'{')? {
            self.window.value()?;
        } else {
            while self.member()? && self.window.eat(b',')? {}
            self.window.eat(b'}')?;
        }
        self.window.peek().map(drop)
    }

    /// One key and its value. Returns whether the syntax was sound.
    fn member(&mut self) -> Result<bool, InputError> {
        let Some(key) = self.window.value()? else { return Ok(false) };
        let key = serde_json::from_str::<String>(key).unwrap_or_default();
        if !self.window.eat(b':')? {
            return Ok(false);
        }
        let count = match &*key {
            "topology" => Some(&mut self.trusted.links),
            "collective" => Some(&mut self.trusted.chunks),
            // Under a misspelt key the list is just as long.
            _ if self.window.eat(b'[')? => {
                self.list = (key == "transfers").then(Transfers::default);
                return self.transfers();
            }
            _ => None,
        };
        let Some(value) = self.window.value()? else { return Ok(false) };
        if let Some(count) = count {
            *count = serde_json::from_str::<Listed>(value).map_or(0, |listed| listed.links.len());
        }
        self.window.keep(self.window.cursor())?;
        Ok(true)
    }

    /// A run is left out if neither it nor a neighbour is suspect. The text around the list counts as suspect.
    fn transfers(&mut self) -> Result<bool, InputError> {
        self.list_start = self.window.cursor();
        let mut before = Run::default();
        let mut middle = Run { end: self.window.cursor(), suspect: true, ..before };
        let mut run = Run::default();
        if self.window.eat(b']')? {
            return Ok(true);
        }
        loop {
            self.window.peek()?;
            let Some((characters, suspect)) = self.transfer()? else { return Ok(false) };
            if !self.window.eat(b',')? {
                return self.window.eat(b']');
            }
            run.end = self.window.cursor();
            run.transfers += 1;
            run.characters += characters;
            run.suspect |= suspect;
            if run.characters >= MARGIN {
                if before.suspect || middle.suspect || run.suspect {
                    self.window.keep(middle.end)?;
                } else {
                    self.window.omit(middle.end, middle.transfers);
                }
                (before, middle, run) = (middle, run, Run::default());
            }
        }
    }

    /// Moves past one transfer. Returns its characters and whether it may be the first fault, if it is JSON.
    #[inline]
    fn transfer(&mut self) -> Result<Option<(usize, bool)>, InputError> {
        let (characters, is_sound) = if let Some(length) = plain::read(self.window.ahead(), &mut self.entry) {
            self.window.advance(length);
            (length, true)
        } else {
            let Some(text) = self.window.value()? else { return Ok(None) };
            (text.chars().count(), self.list.is_some() && self.entry.parse(text))
        };
        let Some(list) = &mut self.list else { return Ok(Some((characters, false))) };
        if !is_sound {
            self.list = None;
            return Ok(Some((characters, true)));
        }
        let Entry { op, chunks, hops } = &self.entry;
        if list.room() < chunks.len().max(hops.len()) {
            grow(list, chunks.len().max(hops.len()), self.list_start, &self.window)?;
        }
        list.push(*op, chunks, hops);
        let trusted = self.trusted;
        chunks.iter().for_each(|chunk| self.trusted.chunks = self.trusted.chunks.max(chunk.index() + 1));
        hops.iter().for_each(|hop| self.trusted.links = self.trusted.links.max(hop.link.index() + 1));
        Ok(Some((characters, self.trusted != trusted)))
    }
}

/// Grows in small steps, so that a schedule that just fits is read. One that will not fit is refused early.
#[cold]
fn grow(list: &mut Transfers, entries: usize, start: usize, window: &Window<'_>) -> Result<(), InputError> {
    const STEPS: usize = 16;
    let (name, held) = (window.name(), list.memory().0);
    // The rest of a file is taken to be like the transfers so far.
    let rest = window.bytes_ahead().map(|ahead| (held as f64 * ahead / (window.cursor() - start) as f64) as u64);
    memory::check_more(Bytes(rest.unwrap_or(0).max(held / STEPS as u64))).map_err(|shortage| match rest {
        Some(_) => too_large(name, shortage),
        None => InputError::new(name, format_args!("reading past transfer {} takes {shortage}", list.len())),
    })?;
    list.grow(STEPS, entries.max(1024));
    if list.room() < entries { Err(InputError::new(name, TOO_LONG)) } else { Ok(()) }
}
