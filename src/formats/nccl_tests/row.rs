//! One row of an nccl-tests table, read by the table's header.

use crate::support::units::{Bytes, Picos};

const TYPES: [&str; 13] = [
    "int8", "uint8", "int32", "uint32", "int64", "uint64", "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2",
    "char",
];
pub(super) const REDUCTIONS: [&str; 6] = ["sum", "prod", "max", "min", "avg", "mulsum"];

/// The first result of a row, which is the out-of-place one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub size: Bytes,
    pub time: Picos,
    pub root: u32,
    /// The log's own algorithm and bus bandwidths, in GB/s. hccl_test gives only the first.
    pub algbw: f64,
    pub busbw: Option<f64>,
    /// Whether it names a reduction, if the table has that column.
    pub reduces: Option<bool>,
    /// Whether the test found wrong values, out of place or in place.
    pub wrong: bool,
}

impl Row {
    /// A row of a log that has no columns to shift, unless its size or its time is out of range.
    pub(super) fn new(size: u64, micros: f64, algbw: f64) -> Result<Self, String> {
        let time = Some(micros).filter(|micros| micros.is_finite() && *micros > 0.0).map(Picos::from_micros);
        match time.filter(|&time| time > Picos::ZERO && time <= Picos::LIMIT && Bytes(size) <= Bytes::LIMIT) {
            Some(time) => {
                Ok(Self { size: Bytes(size), time, root: 0, algbw, busbw: None, reduces: None, wrong: false })
            }
            None => Err(format!("{size} bytes in {micros} us are out of range; mend or remove this result")),
        }
    }

    /// Whether it is at least `size`, less what nccl-tests may round away.
    pub fn reaches(&self, size: Bytes) -> bool {
        self.size.0 >= size.0 / 100 * 99
    }
}

pub enum ParsedRow {
    Whole {
        row: Row,
        /// The in-place result comes last, and may be missing.
        has_all_results: bool,
    },
    /// A size that was rounded down to nothing.
    Empty,
    Unfinished,
}

pub struct Columns {
    redop: bool,
    root: bool,
    /// The names of the results, from the first time on.
    results: Vec<String>,
}

pub fn number(word: &str) -> Option<f64> {
    word.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

/// A test that checks nothing prints `N/A`.
pub(super) fn counts_wrong_values(cell: &str) -> bool {
    cell.replace(',', ".").parse::<f64>().is_ok_and(|count| count != 0.0)
}

/// Time and bandwidth must agree. If they do not, the columns are shifted or in other units.
pub(super) fn check_algbw(size: Bytes, micros: f64, algbw: f64) -> Result<(), String> {
    let expected = size.0 as f64 / micros / 1e3;
    if (algbw - expected).abs() > 0.011 + expected * (0.02 + 0.01 / micros) {
        return Err(format!(
            "{} bytes in {micros} us are {expected:.2} GB/s, but algbw is {algbw}; mend or remove this row",
            size.0
        ));
    }
    Ok(())
}

/// Half the last digit of a number such as `1.1e+07`, which is how nccl-tests prints times from 10 s up.
fn rounding(word: &str) -> Option<f64> {
    let (digits, exponent) = word.split_once('e')?;
    let decimals = digits.split_once(['.', ',']).map_or(0, |(_, decimals)| decimals.len());
    Some(0.5 * 10f64.powf(number(exponent)? - decimals as f64))
}

/// The cell that `glued` starts with, if it is a word.
pub fn leading_word(glued: &str) -> Option<&'static str> {
    TYPES.into_iter().chain(REDUCTIONS).chain(["none", "n/a"]).find(|word| glued.starts_with(word))
}

/// The cells of the row in `words`, from its size on.
pub fn find(words: &[&str]) -> Option<Vec<String>> {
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

    pub fn read(&self, cells: &[String]) -> Result<ParsedRow, String> {
        let damaged = |what: &str, cell: &str| format!("{cell:?} is not {what}; mend or remove this row");
        let size = cells[0].parse().ok().map(Bytes).filter(|&size| size <= Bytes::LIMIT);
        let size = size.ok_or_else(|| damaged("a size in bytes up to 1 PiB", &cells[0]))?;
        if size.0 == 0 {
            return Ok(ParsedRow::Empty);
        }
        // Old versions leave the reduction blank.
        let redop = cells.get(3).filter(|cell| self.redop && number(cell).is_none());
        let first = 3 + usize::from(redop.is_some()) + usize::from(self.root);
        let column = |name| self.results.iter().position(|column| column == name).map(|at| first + at);
        let (Some(algbw), Some(busbw)) = (column("algbw"), column("busbw")) else {
            return Err("the header above lacks algbw or busbw; give the log as nccl-tests wrote it".into());
        };
        // The bus bandwidth may have been cut short unless another cell follows it.
        if cells.len() < (busbw.max(algbw) + 2).min(first + self.results.len()) {
            return Ok(ParsedRow::Unfinished);
        }
        let value = |at: usize, what| number(&cells[at]).filter(|&n| n >= 0.0).ok_or_else(|| damaged(what, &cells[at]));
        let (micros, algbw) = (value(first, "a time")?, value(algbw, "a bandwidth")?);
        let micros = match rounding(&cells[first]).filter(|&half| half < micros && algbw > 0.0) {
            Some(half) => (size.0 as f64 / algbw / 1e3).clamp(micros - half, micros + half),
            None => micros,
        };
        let time = Picos::from_micros(micros);
        if time == Picos::ZERO || time > Picos::LIMIT {
            return Err(damaged("a time above 0 and under 11 days", &cells[first]));
        }
        check_algbw(size, micros, algbw)?;
        let row = Row {
            size,
            time,
            root: if self.root { cells[first - 1].parse().unwrap_or(0) } else { 0 },
            algbw,
            busbw: Some(value(busbw, "a bandwidth")?),
            reduces: self.redop.then(|| redop.is_some_and(|redop| REDUCTIONS.contains(&redop.as_str()))),
            // Old versions print the largest error instead of a count, and rccl-tests stars one that is too large.
            wrong: self.results.iter().zip(&cells[first..]).any(|(name, cell)| match name.as_str() {
                "#wrong" => counts_wrong_values(cell),
                name => name == "error" && cell.ends_with('*'),
            }),
        };
        let last_busbw = self.results.iter().rposition(|column| column == "busbw").unwrap_or(0);
        Ok(ParsedRow::Whole { row, has_all_results: cells.len() > first + last_busbw })
    }
}
