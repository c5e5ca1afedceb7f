//! Takes the labels and the totals off the rows of a sheet.

use super::cells::{Notation, is_number, is_size, is_word};
use super::labels::{self, Name, are_numbered, are_ranks, is_total};
use super::sheet::Sheet;
use crate::formats::text::csv::Row;
use itertools::Itertools;

/// Totals may be rounded by this share.
const ROUNDING: f64 = 1e-6;

/// So many lines, such as one of units, may stand between the heading and the rows.
const UNDER_HEADING: usize = 2;

pub struct Table {
    pub notation: Notation,
    /// The text above, between and below the rows.
    pub titles: Vec<Row>,
    /// Empty unless there is both a heading and a side.
    pub corner: String,
    /// The labels of the columns, and those of the rows.
    pub heading: Option<Row>,
    pub side: Option<Vec<String>>,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn of(Sheet { delimiter, mut above, body: mut rows, remarks }: Sheet) -> Self {
        let notation = Notation::of(rows.iter().flat_map(|row| &row.cells), delimiter == b';');
        // The first row may be a heading whose corner says `total bytes`.
        let first = rows.first().map(|row| row.span.start);
        rows.retain(|row| Some(row.span.start) == first || !is_total(&row.cells[0]));
        let heading = match starts_with_heading(&rows) {
            true => Some(rows.remove(0)),
            false => {
                let mut near = (0..above.len()).rev().take(1 + UNDER_HEADING);
                near.find(|&at| is_heading(&above[at], &rows, delimiter)).map(|at| above.remove(at))
            }
        };
        rows.retain(|row| !is_total(&row.cells[0]));
        above.extend(remarks);

        let mut table = Self { notation, titles: above, corner: String::new(), heading, side: None, rows };
        if table.has_side() {
            table.take_side();
        }
        let wide = table.heading.iter().filter(|heading| heading.cells.len() > table.rows.len());
        let totals = wide.flat_map(|heading| &heading.cells).positions(|label| is_total(label));
        totals.collect_vec().into_iter().rev().for_each(|column| table.remove_column(column));
        table.drop_sums();
        // Without a corner, only the shape tells a row or a column of ranks from one of bytes.
        let (height, width) = (table.rows.len(), width(&table.rows));
        if table.heading.is_none() && height == width + 1 && are_ranks(&table.rows[0].cells) {
            table.heading = Some(table.rows.remove(0));
        } else if table.side.is_none() && width == height + 1 && are_ranks(side(&table.rows)) {
            table.take_side();
        }
        table
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        self.rows[row].cells.get(column).map_or("", String::as_str)
    }

    fn has_side(&self) -> bool {
        let has_corner = |Row { cells, .. }: &Row| {
            let labels = cells[1..].iter().filter(|label| !is_total(label)).collect_vec();
            let stands_apart = are_numbered(labels.iter().copied()) && !are_numbered(&cells[..2]);
            cells[0].is_empty() || stands_apart || labels.len() == self.rows.len()
        };
        2 * side(&self.rows).filter(|label| is_word(label)).count() > self.rows.len()
            || self.heading.as_ref().is_some_and(|it| has_corner(it) || width(&self.rows) == it.cells.len() + 1)
    }

    fn take_side(&mut self) {
        let labels = side(&self.rows).cloned().collect_vec();
        if let Some(heading) = self.heading.as_mut().filter(|heading| !heading.cells.is_empty()) {
            let is_label = !heading.cells[0].is_empty() && labels.contains(&heading.cells[0]);
            if heading.cells[0].is_empty() || !is_label && width(&self.rows) != heading.cells.len() + 1 {
                self.corner = heading.cells.remove(0);
            }
        }
        self.rows.iter_mut().for_each(|row| remove(row, 0));
        self.side = Some(labels);
    }

    fn remove_column(&mut self, column: usize) {
        self.rows.iter_mut().chain(&mut self.heading).for_each(|row| remove(row, column));
    }

    /// Drops a last row and a last column that have no label and add up the others.
    fn drop_sums(&mut self) {
        let (Some(row), Some(column)) = (self.rows.len().checked_sub(1), width(&self.rows).checked_sub(1)) else {
            return;
        };
        let value = |row, column| self.notation.value(self.cell(row, column));
        let is_sum = |sum: f64, total: f64| (sum - total).abs() <= ROUNDING * total;
        let sums_down = self.side.as_ref().is_none_or(|side| side[row].is_empty())
            && (0..=column).all(|at| is_sum((0..row).map(|row| value(row, at)).sum(), value(row, at)));
        let sums_across = self.heading.as_ref().is_none_or(|heading| heading.cells.len() <= column)
            && (0..=row).all(|at| is_sum((0..column).map(|column| value(at, column)).sum(), value(at, column)));
        // A square that has both is no matrix by chance: its last rank would send the grand total to itself.
        let has_both = row == column && row > 1 && sums_down && sums_across && value(row, column) > 0.0;
        if has_both || sums_down && row == column + 1 {
            self.rows.pop();
            self.side.iter_mut().for_each(|side| side.truncate(row));
        }
        if has_both || sums_across && column == row + 1 {
            self.remove_column(column);
        }
    }
}

fn remove(row: &mut Row, column: usize) {
    if column < row.cells.len() {
        row.cells.remove(column);
    }
    row.width -= usize::from(column < row.width);
}

/// Without empty cells at the end.
fn width(rows: &[Row]) -> usize {
    rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)
}

fn side(rows: &[Row]) -> impl Iterator<Item = &String> + Clone {
    static EMPTY: String = String::new();
    rows.iter().map(|row| row.cells.first().unwrap_or(&EMPTY))
}

/// Whether the first of the rows of numbers labels the columns.
fn starts_with_heading(rows: &[Row]) -> bool {
    let [top, rest @ ..] = rows else { return false };
    let (corner, labels) = (&top.cells[0], top.cells[1..].iter().filter(|label| !is_total(label)));
    let numbers = |label: &String| Name::of(label).numbers;
    let is_side = |labels: Vec<&String>| {
        labels.iter().all(|label| labels::whole(label).is_some())
            && labels.iter().all_unique()
            && labels.into_iter().map(numbers).sorted().eq(side(rest).map(numbers).sorted())
    };
    if is_word(corner) {
        return is_side(labels.collect()) || side(rest).next().is_some() && !side(rest).any(|label| is_word(label));
    }
    if is_number(corner) {
        return top.cells.len() + 1 == width(rest) && is_side(top.cells.iter().collect());
    }
    // A symmetric matrix with an empty diagonal has the same numbers along its top and its side.
    let cell =
        |row: usize, column: usize| rows.get(row).and_then(|row| row.cells.get(column)).filter(|cell| is_number(cell));
    let is_plain = |a| cell(a, a).is_none() && (0..a).all(|b| cell(a, b) == cell(b, a));
    let may_be_bytes = || (0..rows.len()).all(is_plain) && !are_ranks(labels.clone());
    top.cells.iter().any(|label| is_total(label)) || is_side(labels.clone().collect()) && !may_be_bytes()
}

/// Whether a row of text labels the columns of `rows`, and is no title.
fn is_heading(row: &Row, rows: &[Row], delimiter: u8) -> bool {
    let labels = row.cells[1..].iter().filter(|label| !is_total(label)).collect_vec();
    if labels.is_empty() || labels.iter().any(|label| is_size(label.trim_matches(['(', ')', '[', ']']))) {
        return false;
    }
    let (count, width) = (row.cells.len(), width(rows));
    let is_full = count >= width || count + 1 == width && width > rows.len();
    // Spaces cut any title into cells.
    let fits = delimiter != b' ' && is_full && rows.iter().any(|row| count <= row.width);
    let names_a_row = side(rows).filter(|label| is_word(label)).any(|label| labels.contains(&label));
    fits || names_a_row || are_numbered(&row.cells) || labels.len() > 1 && are_numbered(labels)
}
