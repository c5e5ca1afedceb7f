//! Turns bytes into text, a block at a time: any common encoding, no byte order mark, and lines that end in `\n`.

use std::borrow::Cow;

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
    /// Old Windows editors save the micro sign, and accents in comments, this way.
    Latin1,
}

pub(super) struct Decoder {
    encoding: Encoding,
    at_start: bool,
    after_return: bool,
}

impl Decoder {
    /// The first two bytes show UTF-16. Other text is UTF-8 until a block is not, and Latin-1 from there.
    pub fn new(head: &[u8]) -> Self {
        let encoding = match head {
            [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => Encoding::Utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => Encoding::Utf16(u16::from_be_bytes),
            _ => Encoding::Utf8,
        };
        Self { encoding, at_start: true, after_return: false }
    }

    /// Appends the whole characters of `bytes` to `text` and returns how many bytes they took, unless this is no text.
    pub fn append(&mut self, bytes: &[u8], is_last: bool, text: &mut String) -> Option<usize> {
        let (decoded, used) = self.decode(bytes, is_last)?;
        if memchr::memchr(0, decoded.as_bytes()).is_some() {
            return None;
        }
        self.clean(&decoded, text);
        Some(used)
    }

    /// Appends decoded text, less its byte order marks and carriage returns.
    pub fn clean(&mut self, mut decoded: &str, text: &mut String) {
        if self.at_start {
            decoded = decoded.trim_start_matches('\u{feff}');
        }
        if decoded.is_empty() {
            return;
        }
        self.at_start = false;
        let after_return = std::mem::replace(&mut self.after_return, decoded.ends_with('\r'));
        let mut from = usize::from(after_return && decoded.starts_with('\n'));
        text.reserve(decoded.len());
        for at in memchr::memchr_iter(b'\r', decoded.as_bytes()) {
            text.push_str(&decoded[from..at]);
            from = at + 1;
            if !decoded[from..].starts_with('\n') {
                text.push('\n');
            }
        }
        text.push_str(&decoded[from..]);
    }

    fn decode<'a>(&mut self, bytes: &'a [u8], is_last: bool) -> Option<(Cow<'a, str>, usize)> {
        match self.encoding {
            Encoding::Utf8 => match str::from_utf8(bytes) {
                Ok(text) => Some((text.into(), text.len())),
                Err(error) if error.error_len().is_none() && !is_last => {
                    self.decode(&bytes[..error.valid_up_to()], is_last)
                }
                Err(_) => {
                    self.encoding = Encoding::Latin1;
                    self.decode(bytes, is_last)
                }
            },
            Encoding::Utf16(unit) => {
                let (pairs, _) = bytes.as_chunks();
                let lacks_second_half = pairs.last().is_some_and(|&last| (0xd800..0xdc00).contains(&unit(last)));
                let units: Vec<_> =
                    pairs[..pairs.len() - usize::from(lacks_second_half)].iter().map(|&pair| unit(pair)).collect();
                let (text, used) = (String::from_utf16(&units).ok()?, 2 * units.len());
                (used == bytes.len() || !is_last).then_some((text.into(), used))
            }
            Encoding::Latin1 => {
                let binary = bytes.iter().any(|byte| byte.is_ascii_control() && !b"\t\n\r\x0c\x1b".contains(byte));
                (!binary).then(|| (bytes.iter().copied().map(char::from).collect(), bytes.len()))
            }
        }
    }
}
