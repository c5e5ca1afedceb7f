//! The fast way to read a transfer, for the spellings that programs write: any key order and spacing, plain
//! numbers, no escapes. It explains nothing: whatever it declines goes to the parser in `transfers`.

use super::micros::{PICOS_PER_MICRO, PLACES};
use super::transfers::Entry;
use crate::collective::ChunkId;
use crate::schedule::{Hop, Op};
use crate::topology::LinkId;
use crate::units::Picos;

/// Reads the transfer that `text` starts with, and returns its length.
#[inline]
pub(super) fn read(text: &[u8], entry: &mut Entry) -> Option<usize> {
    let (mut rest, mut op) = (Rest(text), None);
    let Entry { chunks, hops, .. } = entry;
    chunks.clear();
    hops.clear();
    rest.each(b'{', b'}', |rest| {
        if chunks.is_empty() && rest.key(b"\"chunks\"")? {
            rest.each(b'[', b']', |rest| rest.id().map(|id| chunks.push(ChunkId(id))))
        } else if op.is_none() && rest.key(b"\"op\"")? {
            op = Some(rest.op()?);
            Some(())
        } else if hops.is_empty() && rest.key(b"\"hops\"")? {
            rest.each(b'[', b']', |rest| rest.hop().map(|hop| hops.push(hop)))
        } else {
            None
        }
    })?;
    entry.op = op?;
    (!entry.chunks.is_empty() && !entry.hops.is_empty()).then_some(text.len() - rest.0.len())
}

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\t')
}

/// The text that is yet to be read.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    #[inline(always)]
    fn skip_space(&mut self) {
        while let [first, rest @ ..] = self.0
            && is_space(*first)
        {
            self.0 = rest;
        }
    }

    #[inline(always)]
    fn eat<const N: usize>(&mut self, word: &[u8; N]) -> bool {
        self.0.split_first_chunk().filter(|(first, _)| *first == word).map(|(_, rest)| self.0 = rest).is_some()
    }

    /// Whether this key comes next. If so, moves on to its value.
    #[inline(always)]
    fn key<const N: usize>(&mut self, quoted: &[u8; N]) -> Option<bool> {
        if !self.eat(quoted) {
            return Some(false);
        }
        if !self.eat(b": ") {
            self.skip_space();
            self.eat(b":").then_some(())?;
        }
        self.skip_space();
        Some(true)
    }

    /// A list or an object, with one item at least.
    #[inline(always)]
    fn each(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.eat(&[open]).then_some(())?;
        loop {
            self.skip_space();
            item(self)?;
            if self.eat(b", ") {
                continue;
            }
            self.skip_space();
            if !self.eat(b",") {
                return self.eat(&[close]).then_some(());
            }
        }
    }

    #[inline(always)]
    fn op(&mut self) -> Option<Op> {
        if self.eat(b"\"copy\"") { Some(Op::Copy) } else { self.eat(b"\"reduce\"").then_some(Op::Reduce) }
    }

    #[inline(always)]
    fn hop(&mut self) -> Option<Hop> {
        let (mut link, mut start) = (None, None);
        self.each(b'{', b'}', |rest| {
            if link.is_none() && rest.key(b"\"link\"")? {
                link = Some(LinkId(rest.id()?));
            } else if start.is_none() && rest.key(b"\"start_us\"")? {
                start = Some(rest.time()?);
            } else {
                return None;
            }
            Some(())
        })?;
        Some(Hop { link: link?, start: start? })
    }

    /// Up to `most` digits: their value and their count.
    #[inline(always)]
    fn digits(&mut self, most: usize) -> (u64, usize) {
        let (mut value, mut count) = (0, 0);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0
            && count < most
        {
            (value, count, self.0) = (value * 10 + u64::from(digit - b'0'), count + 1, rest);
        }
        (value, count)
    }

    /// Digits past the twelfth, or after a leading zero, stay unread, and no separator matches them.
    #[inline(always)]
    fn whole(&mut self) -> Option<u64> {
        if self.eat(b"0") {
            return Some(0);
        }
        let (value, count) = self.digits(12);
        (count > 0).then_some(value)
    }

    #[inline(always)]
    fn id(&mut self) -> Option<u32> {
        self.whole()?.try_into().ok()
    }

    /// Twelve digits of microseconds cannot pass [`Picos::LIMIT`].
    #[inline(always)]
    fn time(&mut self) -> Option<Picos> {
        const SCALES: [u64; PLACES] = [100_000, 10_000, 1_000, 100, 10, 1];
        let mut picos = self.whole()? * PICOS_PER_MICRO;
        if self.eat(b".") {
            let (fraction, count) = self.digits(PLACES);
            picos += fraction * SCALES[count.checked_sub(1)?];
            picos += u64::from(self.digits(1).0 >= 5);
            while self.digits(1).1 > 0 {}
        }
        Some(Picos(picos))
    }
}
