//! Tells a file's rows of numbers from the text around them.

use super::cells::{is_mark, is_number, is_word};
use super::labels::Name;
use crate::formats::text::Source;
use crate::formats::text::csv::{self, Row};
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// So many rows are enough to get past the titles and tell the delimiter.
const SAMPLE: usize = 50;

pub struct Sheet {
    pub delimiter: u8,
    /// Titles, and perhaps a heading.
    pub above: Vec<Row>,
    /// The first may be a heading of numbers.
    pub body: Vec<Row>,
    /// The text between and below those rows.
    pub remarks: Vec<Row>,
}

impl Sheet {
    pub fn read(source: &Source) -> Self {
        let delimiter = b"\t;|,".iter().copied().find(|&delimiter| parts_numbers(&source.text, delimiter));
        let delimiter = delimiter.unwrap_or(b' ');
        let mut above = rows(&source.text, delimiter);
        let in_body = in_body(&above);
        let start = in_body.iter().position(|&is| is).unwrap_or(above.len());
        let end = in_body.iter().rposition(|&is| is).map_or(start, |last| last + 1);
        let (mut body, mut remarks) = (Vec::new(), Vec::new());
        for (at, row) in (start..).zip(above.split_off(start)) {
            // A damaged row stays, so that its error names it.
            let stays = in_body[at] || at < end && (row.cells.len() > 1 || !is_word(&row.cells[0]));
            if stays { &mut body } else { &mut remarks }.push(row);
        }
        Self { delimiter, above, body, remarks }
    }
}

/// Whether `delimiter` parts the cells of the matrix, and not just those of a title.
fn parts_numbers(text: &str, delimiter: u8) -> bool {
    let rows = csv::rows(text, delimiter).take(SAMPLE).filter(|row| row.width > 1).collect_vec();
    rows.len() > 1 && rows.iter().any(|row| row.cells[1..].iter().any(|cell| is_number(cell)))
}

fn rows(text: &str, delimiter: u8) -> Vec<Row> {
    let mut rows = csv::rows(text, delimiter).filter(|row| !row.cells[0].starts_with("sep=")).collect_vec();
    if delimiter == b' ' {
        for row in &mut rows {
            row.cells.retain(|cell| !cell.is_empty());
            row.width = row.cells.len();
        }
    }
    // Markdown opens each row with a bar, and a table with labels may start in a later column of its sheet.
    let indent = |row: &Row| row.cells.iter().take_while(|cell| cell.is_empty()).count();
    let wide = || rows.iter().filter(|row| row.cells.len() > 1);
    let margin = wide().map(indent).min().unwrap_or(0);
    if delimiter == b'|' || wide().any(|row| is_word(&row.cells[margin]) && row.cells.len() > margin + 1) {
        for row in rows.iter_mut().filter(|row| indent(row) >= margin) {
            row.cells.drain(..margin);
            row.width -= margin;
        }
    }
    rows
}

/// For each row, whether it belongs to the matrix.
fn in_body(rows: &[Row]) -> Vec<bool> {
    let numbers = |row: &Row| row.cells.iter().filter(|cell| is_number(cell) || is_mark(cell)).count();
    let words = |row: &Row| row.cells[1..].iter().filter(|cell| is_word(cell)).count();
    // One number after a word may as well be a title, such as `Step,100`.
    let is_data = |row: &Row| match is_word(&row.cells[0]) {
        true => numbers(row) > 1 && words(row) == 0,
        false => row.width > 1 && numbers(row) >= words(row).max(1),
    };
    // So such a row needs a label that a heading has too, or that a row of data has but for its number.
    let headings = rows.iter().filter(|row| numbers(row) == 0 && words(row) > 0).flat_map(|row| &row.cells);
    let headed: FxHashSet<_> = headings.map(|label| Name::of(label)).collect();
    let names = rows.iter().map(|row| Name::of(&row.cells[0])).collect_vec();
    let data = rows.iter().zip(&names).filter(|&(row, _)| is_data(row));
    let stems: FxHashSet<_> = data.map(|(_, name)| &name.stem).collect();
    let is_labelled = |row: &Row, name: &Name| {
        let has_kin = !name.numbers.is_empty() && (stems.contains(&name.stem) || stems.is_empty());
        let is_known = is_word(&row.cells[0]) && (has_kin || headed.contains(name));
        is_known && row.width > 1 && numbers(row) >= words(row)
    };
    rows.iter().zip(&names).map(|(row, name)| is_data(row) || is_labelled(row, name)).collect()
}
