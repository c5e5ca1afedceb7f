//! What a bare number stands for, as the labels, the corner and the titles say.

use super::cells::{is_number, is_size, size};
use super::table::Table;
use crate::formats::text::{InputError, Source, Span};
use crate::support::units::Bytes;
use itertools::Itertools;

/// Units whose size in bytes only the user knows.
const COUNTS: [&str; 11] =
    ["%", "x1000", "percent", "tokens", "elements", "packets", "messages", "bits", "thousands", "millions", "billions"];
/// The number after one of these is no part of a size, as in `layer 3 MiB`.
const NUMBERED: [&str; 6] = ["layer", "step", "iteration", "epoch", "rank", "gpu"];

/// How surely a word is the unit. In `Bytes sent (MiB)` the last one is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Bytes,
    Prefixed,
    Stated,
}

struct Mention {
    claim: Claim,
    word: String,
    /// `None` if it is no size.
    bytes: Option<Bytes>,
    span: Span,
}

/// The unit that some texts give, if any. A wrong one is an error only to a cell that needs it.
type Unit = Option<Result<Bytes, InputError>>;

pub struct Units {
    rows: Vec<Unit>,
    columns: Vec<Unit>,
    /// For cells whose labels give none.
    all: Unit,
}

impl Units {
    pub fn of(source: &Source, table: &Table) -> Self {
        let of_label = |label: &String, span: &Span| surest(source, mentions(label, span, false));
        let side = table.side.iter().flatten().zip(&table.rows);
        let heading = table.heading.iter().flat_map(|row| row.cells.iter().map(move |label| (label, row)));
        let titles = table.titles.iter().map(|title| (&source.text[title.span.clone()], title.span.clone()));
        let comments = source.text.lines().filter(|line| line.trim_start().starts_with('#')).map(|line| {
            let start = line.as_ptr().addr() - source.text.as_ptr().addr();
            (line, start..start + line.len())
        });
        // A size that fills the corner can only be the unit.
        let corner = if is_number(&table.corner) { format!("unit {}", table.corner) } else { table.corner.clone() };
        let corner = table.heading.iter().map(|heading| (&corner[..], heading.span.clone()));
        let texts = titles.chain(comments).chain(corner).flat_map(|(text, span)| mentions(text, &span, true));
        let labels = side.clone().chain(heading.clone()).flat_map(|(label, row)| mentions(label, &row.span, false));
        Self {
            all: surest(source, texts.collect()).or_else(|| surest(source, labels.collect())),
            rows: side.map(|(label, row)| of_label(label, &row.span)).collect(),
            columns: heading.map(|(label, row)| of_label(label, &row.span)).collect(),
        }
    }

    pub fn at(&self, row: usize, column: usize) -> Result<Bytes, InputError> {
        let own = self.columns.get(column).into_iter().chain(self.rows.get(row));
        own.chain([&self.all]).flatten().next().cloned().unwrap_or(Ok(Bytes(1)))
    }
}

fn surest(source: &Source, mentions: Vec<Mention>) -> Unit {
    let surest = mentions.into_iter().max_set_by_key(|mention| mention.claim);
    let first = surest.first()?;
    let refuse = |at: &Mention, cause| source.error_at(at.span.clone(), cause);
    Some(match surest.iter().find(|other| other.bytes != first.bytes) {
        Some(other) => Err(refuse(other, format!("the unit may be {} or {}; keep one", first.word, other.word))),
        None => first.bytes.ok_or_else(|| {
            let fix = "convert them to bytes, or replace that with what 1 stands for, such as `unit: 14 KiB`";
            refuse(first, format!("the cells are in {}, which is no size; {fix}", first.word))
        }),
    })
}

/// Whether a word is a unit of bits or of bandwidth, such as `Mb`, `Gbit` or `GBps`.
fn is_of_networks(word: &str) -> bool {
    let lower = word.to_lowercase();
    let rest = lower.strip_prefix(['k', 'm', 'g', 't']).map(|rest| rest.trim_start_matches('i'));
    size(word).is_none() && matches!(rest, Some("b" | "bit" | "bits" | "bps"))
}

/// The words and the numbers of a text, each with what stands before it.
fn tokens(text: &str) -> Vec<(&str, &str)> {
    let is_digit = |c: char| c.is_ascii_digit();
    let (mut tokens, mut rest) = (Vec::new(), text);
    while let Some(start) = rest.find(|c: char| c.is_alphanumeric() || c == '%') {
        let (gap, from) = rest.split_at(start);
        let goes_on = |c: char| match from.starts_with(is_digit) {
            true => is_digit(c) || c == '.',
            false => c.is_alphanumeric() || c == '%',
        };
        let (token, after) = from.split_at(from.find(|c| !goes_on(c)).unwrap_or(from.len()));
        tokens.push((gap, token));
        rest = after;
    }
    tokens
}

/// The units in a text. Unless it `is_title`, a lone `K` or `B` is a name.
fn mentions(text: &str, span: &Span, is_title: bool) -> Vec<Mention> {
    let tokens = tokens(text);
    let mention = |(at, &(gap, word)): (usize, &(&str, &str))| {
        let is_before = |steps, words: &[&str]| {
            at.checked_sub(steps).is_some_and(|at| words.contains(&&*tokens[at].1.to_lowercase()))
        };
        let is_rate = tokens.get(at + 1).is_some_and(|&(gap, per)| gap == "/" && ["s", "sec", "second"].contains(&per));
        let found = |claim, word: String, bytes: Option<Bytes>| {
            let word = if is_rate { word + "/s" } else { word };
            Some(Mention { claim, word, bytes: bytes.filter(|_| !is_rate), span: span.clone() })
        };
        let number = at.checked_sub(1).map(|at| tokens[at].1).filter(|it| it.starts_with(|c: char| c.is_ascii_digit()));
        if let Some(number) = number.filter(|_| gap.trim_matches(' ').is_empty() && !is_before(2, &NUMBERED)) {
            // A size, such as the 80 GB of a GPU, is the unit only if it is called so.
            let is_unit = is_before(2, &["unit", "units"]) || is_before(2, &["of"]) && is_before(3, &["units"]);
            let word = format!("{number} {word}");
            return is_unit.then(|| found(Claim::Stated, word.clone(), word.parse().ok()))?;
        }
        let is_stated =
            gap.contains(['(', '[']) || is_before(1, &["in", "unit", "units"]) || is_title && tokens.len() == 1;
        let claim = match size(word) {
            bytes if is_stated && (bytes.is_some() || is_of_networks(word)) => Claim::Stated,
            _ if is_stated && COUNTS.contains(&&*word.to_lowercase()) => Claim::Stated,
            Some(Bytes(1)) if is_size(word) => Claim::Bytes,
            _ if is_size(word) || is_of_networks(word) => Claim::Prefixed,
            _ => return None,
        };
        found(claim, word.to_owned(), size(word))
    };
    tokens.iter().enumerate().filter_map(mention).collect()
}
