//! Words of a table that have run together. A terminal drops the tab at its right margin, so `SYS SYS` is copied as
//! `SYSSYS`.

/// The words of one tool's tables, in upper case.
pub struct Vocabulary {
    /// Those that stand for themselves, such as `SYS`.
    pub plain: &'static [&'static str],
    /// Those that a number follows, such as `GPU`.
    pub numbered: &'static [&'static str],
}

impl Vocabulary {
    /// The words that `text` is made of, or else `text`. A list of CPUs stays with the last word, because only the
    /// table can tell whether `NV120-31` holds 1 link or 12.
    pub fn unglue<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let (mut words, mut rest) = (Vec::new(), text);
        while let Some(length) = self.first_word(rest) {
            if self.first_word(&rest[length..]).is_some() {
                words.push(&rest[..length]);
                rest = &rest[length..];
            } else if rest[length..] == *"N/A" || !rest[length..].contains(char::is_alphabetic) {
                words.push(rest);
                return words;
            } else {
                break;
            }
        }
        vec![text]
    }

    /// The length of the known word that `text` starts with.
    fn first_word(&self, text: &str) -> Option<usize> {
        let plain = self.plain.iter().filter(|&word| text.starts_with(word)).map(|word| word.len());
        let numbered = self.numbered.iter().filter_map(|stem| {
            let number = text.strip_prefix(stem)?;
            let digits = number.bytes().take_while(u8::is_ascii_digit).count();
            (digits > 0).then_some(stem.len() + digits)
        });
        plain.chain(numbered).max()
    }
}
