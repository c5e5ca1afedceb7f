//! One row of an nccl-tests table, read by the table's header.

use crate::units::{Bytes, Picos};

const TYPES: [&str; 13] = [
    "int8", "uint8", "int32", "uint32", "int64", "uint64", "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2",
    "char",
];
const REDUCTIONS: [&str; 6] = ["sum", "prod", "max", "min", "avg", "mulsum"];

/// The first result of a row, which is the out-of-place one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub size: Bytes,
    pub time: Picos,
    pub root: u32,
    /// The log's own algorithm and bus bandwidths, in GB/s.
    pub algbw: f64,
    pub busbw: f64,
    /// Whether it names a reduction, if the table has that column.
    pub reduces: Option<bool>,
    /// Whether the test counted wrong values.
    pub wrong: bool,
}

pub(super) enum Reading {
    Whole(Row),
    /// A size that was rounded down to nothing.
    Empty,
    Unfinished,
}

pub(super) struct Columns {
    redop: bool,
    root: bool,
    /// The names of the results, from the first time on.
    results: Vec<String>,
}

pub(super) fn number(word: &str) -> Option<f64> {
    word.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

/// The cell that `glued` starts with, if it is a word.
pub(super) fn leading_word(glued: &str) -> Option<&'static str> {
    TYPES.into_iter().chain(REDUCTIONS).chain(["none", "n/a"]).find(|word| glued.starts_with(word))
}

/// The cells of the row in `words`, from its size on.
pub(super) fn find(words: &[&str]) -> Option<Vec<String>> {
    let is_type = |word: &str| TYPES.contains(&word) || ["fp8", "bf8", "float"].iter().any(|t| word.starts_with(t));
    let is_count = |word: &str| word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit());
    let start = words.windows(3).position(|cells| is_count(cells[0]) && is_count(cells[1]) && is_type(cells[2]))?;
    let commented = words[..start].iter().any(|word| word.starts_with('#'));
    (!commented).then(|| words[start..].iter().map(|&word| word.to_owned()).collect())
}

impl Columns {
    pub fn find(words: &[&str]) -> Option<Self> {
        let size = words.iter().position(|word| word.trim_start_matches('#') == "size")?;
        let ["count", "type", rest @ ..] = &words[size + 1..] else { return None };
        let (before, results) = rest.split_at(rest.iter().position(|word| ["time", "cputime"].contains(word))?);
        Some(Self {
            redop: before.contains(&"redop"),
            root: before.contains(&"root"),
            results: results.iter().map(|&word| word.to_owned()).collect(),
        })
    }

    pub fn read(&self, cells: &[String]) -> Result<Reading, String> {
        let damaged = |what: &str, cell: &str| format!("{cell:?} is not {what}; mend or remove this row");
        let size = cells[0].parse().ok().map(Bytes).filter(|&size| size <= Bytes::LIMIT);
        let size = size.ok_or_else(|| damaged("a size in bytes up to 1 PiB", &cells[0]))?;
        if size.0 == 0 {
            return Ok(Reading::Empty);
        }
        // Old versions leave the reduction blank.
        let redop = cells.get(3).filter(|cell| self.redop && number(cell).is_none());
        let first = 3 + usize::from(redop.is_some()) + usize::from(self.root);
        let column = |name| self.results.iter().position(|column| column == name).map(|at| first + at);
        let (Some(algbw), Some(busbw)) = (column("algbw"), column("busbw")) else {
            return Err("the header above lacks algbw or busbw; give the log as nccl-tests wrote it".into());
        };
        // Only a further cell shows that the bus bandwidth is whole.
        if cells.len() < (busbw.max(algbw) + 2).min(first + self.results.len()) {
            return Ok(Reading::Unfinished);
        }
        let value = |at: usize, what| number(&cells[at]).filter(|&n| n >= 0.0).ok_or_else(|| damaged(what, &cells[at]));
        let (micros, algbw) = (value(first, "a time")?, value(algbw, "a bandwidth")?);
        let time = Picos::from_micros(micros);
        if time == Picos::ZERO || time > Picos::LIMIT {
            return Err(damaged("a time above 0 and under 11 days", &cells[first]));
        }
        // The log says each result twice, which exposes shifted columns and other units.
        let expected = size.0 as f64 / micros / 1e3;
        if (algbw - expected).abs() > 0.011 + expected * (0.02 + 0.01 / micros) {
            return Err(format!(
                "{} bytes in {micros} us are {expected:.2} GB/s, but algbw is {algbw}; mend or remove this row",
                size.0
            ));
        }
        Ok(Reading::Whole(Row {
            size,
            time,
            root: if self.root { cells[first - 1].parse().unwrap_or(0) } else { 0 },
            algbw,
            busbw: value(busbw, "a bandwidth")?,
            reduces: self.redop.then(|| redop.is_some_and(|redop| REDUCTIONS.contains(&redop.as_str()))),
            wrong: column("#wrong").and_then(|at| number(cells.get(at)?)).is_some_and(|count| count > 0.0),
        }))
    }
}
