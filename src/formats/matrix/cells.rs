//! The numbers in the cells.

use crate::support::units::{Bytes, QuantityError};

/// What parts thousands in any language.
const GAPS: [char; 4] = [' ', '\'', '\u{a0}', '\u{202f}'];
/// A spreadsheet may put a negative number in brackets.
const MINUS: [char; 3] = ['-', '\u{2212}', '('];
const SPELLED: [(&str, &str); 8] = [
    ("kilo", "k"),
    ("mega", "m"),
    ("giga", "g"),
    ("tera", "t"),
    ("kibi", "ki"),
    ("mebi", "mi"),
    ("gibi", "gi"),
    ("tebi", "ti"),
];

pub enum Amount {
    /// In the matrix's unit.
    Bare(f64),
    Size(Bytes),
    Percent,
}

/// Whether a cell strikes out its place, as on the diagonal.
pub fn is_mark(cell: &str) -> bool {
    ["-", "\u{2013}", "\u{2014}", "x", "nan", "na", "n/a"].iter().any(|mark| mark.eq_ignore_ascii_case(cell))
}

/// Whether a cell is meant as an amount, even a wrong one.
pub fn is_number(cell: &str) -> bool {
    let unsigned = cell.trim_start_matches(MINUS).trim_start_matches(['+', '.']);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || ".,_".contains(c) || GAPS.contains(&c));
    let rest = rest.trim_end_matches([')', '%']);
    let one = || format!("1{rest}");
    unsigned.starts_with(|c: char| c.is_ascii_digit())
        && (rest.is_empty() || one().parse::<f64>().is_ok() || Bytes::parse_offset(&one()).is_ok())
}

/// Whether a cell holds a label or other text.
pub fn is_word(cell: &str) -> bool {
    !cell.is_empty() && !is_number(cell) && !is_mark(cell)
}

/// Whether `mark` can part the thousands of `cell`.
fn is_grouped(cell: &str, mark: char) -> bool {
    let number = cell.trim_end_matches(|c: char| !c.is_ascii_digit());
    let mut groups = number.split(|c| c == mark || GAPS.contains(&c));
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.bytes().take_while(u8::is_ascii_digit).count() == 3)
}

/// How a file writes its numbers.
#[derive(Clone, Copy)]
pub struct Notation {
    thousands: char,
}

impl Notation {
    /// A cell such as `0.125` or `2,5` shows the decimal mark. Without one, it is a comma only among `semicolons`.
    pub fn of<'a>(cells: impl Iterator<Item = &'a String> + Clone, semicolons: bool) -> Self {
        let is_decimal = |mark| cells.clone().any(|it| it.contains(mark) && is_number(it) && !is_grouped(it, mark));
        let has_decimal_comma = match (is_decimal(','), is_decimal('.')) {
            (comma, point) if comma != point => comma,
            _ => semicolons,
        };
        Self { thousands: if has_decimal_comma { '.' } else { ',' } }
    }

    /// An empty cell is zero.
    pub fn amount(self, cell: &str) -> Result<Amount, String> {
        let mark = ['.', ','].into_iter().find(|&mark| cell.matches(mark).count() > 1).unwrap_or(self.thousands);
        let ungrouped = || cell.replace(|c| c == mark || GAPS.contains(&c), "");
        let number = if is_grouped(cell, mark) { ungrouped() } else { cell.to_owned() }.replace(',', ".");
        match number.parse::<f64>() {
            _ if cell.is_empty() || cell == "-" => Ok(Amount::Bare(0.0)),
            Ok(number) if (0.0..=Bytes::LIMIT.0 as f64).contains(&number) => Ok(Amount::Bare(number)),
            _ if cell.starts_with(MINUS) => Err(format!("{cell:?} is negative; give 0 bytes or more")),
            _ if cell.ends_with('%') => Ok(Amount::Percent),
            _ => Bytes::parse_offset(&number)
                .map(Amount::Size)
                .map_err(|error| QuantityError { what: "size", ..error }.to_string()),
        }
    }

    /// For comparing sums: 0 unless the cell is an amount.
    pub fn value(self, cell: &str) -> f64 {
        match self.amount(cell) {
            Ok(Amount::Bare(number)) => number,
            Ok(Amount::Size(bytes)) => bytes.0 as f64,
            _ => 0.0,
        }
    }
}

/// Whether a word can only be a unit of size, as `MiB` and `bytes` can.
pub fn is_size(word: &str) -> bool {
    size(word).is_some() && word.to_lowercase().contains('b') && word.len() > 1
}

pub fn size(word: &str) -> Option<Bytes> {
    let lower = word.to_lowercase();
    let short = SPELLED.iter().find_map(|(long, short)| Some(format!("{short}{}", lower.strip_prefix(long)?)));
    let word = short.as_deref().unwrap_or(word);
    word.starts_with(|c| "bkmgtBKMGT".contains(c)).then(|| format!("1 {word}").parse().ok())?
}
