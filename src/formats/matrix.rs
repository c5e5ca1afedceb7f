//! A traffic matrix, as a spreadsheet, pandas or NumPy saves it.

use super::text::csv::{self, Row};
use super::text::{InputError, Source};
use crate::model::collective::TrafficMatrix;
use crate::support::units::Bytes;

pub fn read(source: &Source) -> Result<TrafficMatrix, InputError> {
    let first = source.text.lines().find(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    let delimiter = b"\t;|,".iter().copied().find(|&it| first.is_some_and(|line| line.contains(char::from(it))));
    let mut rows: Vec<_> = csv::rows(&source.text, delimiter.unwrap_or(b' ')).collect();
    rows.retain(|row| !row.cells[0].starts_with("sep="));
    for row in &mut rows {
        match delimiter {
            None => row.cells.retain(|cell| !cell.is_empty()),
            Some(b'|') if row.cells[0].is_empty() => drop(row.cells.remove(0)),
            _ => continue,
        }
        row.width = row.cells.len();
    }
    drop_labels(&mut rows);

    let ranks = rows.len();
    let read_row = |(from, row): (usize, &Row)| {
        let error = |message: String| source.error_at(row.span.clone(), message);
        if !(row.cells.len()..=row.width).contains(&ranks) {
            let (cells, fix) = (row.cells.len(), "give it one row and one column for each rank");
            return Err(error(format!(
                "the matrix is not square: it has {ranks} rows, and this one has {cells} cells; {fix}"
            )));
        }
        let cell = |to: usize| {
            let text = row.cells.get(to).map_or("", String::as_str);
            bytes(text, delimiter == Some(b';')).map_err(|cause| {
                error(format!("row {}, column {} (from rank {from} to rank {to}): {cause}", from + 1, to + 1))
            })
        };
        (0..ranks).map(cell).collect()
    };
    let matrix = TrafficMatrix(rows.iter().enumerate().map(read_row).collect::<Result<_, _>>()?);
    match matrix.sends().map(|send| send.2).sum() {
        Bytes(0) => {
            Err(source.error("no rank sends to another; put the bytes from rank i to rank j in row i, column j"))
        }
        total if total > Bytes::LIMIT => Err(source.error("the cells add up to more than 1 PiB; lower them")),
        _ => Ok(matrix),
    }
}

/// Takes off a row and a column of labels: words, or the ranks' numbers.
fn drop_labels(rows: &mut Vec<Row>) {
    let is_word = |cell: &String| cell.starts_with(char::is_alphabetic) && cell.parse::<f64>().is_err();
    let counts = |cells: &[&String]| {
        [0, 1].iter().any(|first| cells.iter().zip(*first..).all(|(cell, rank)| **cell == rank.to_string()))
    };
    let Some((top, rest)) = rows.split_first().filter(|(_, rest)| !rest.is_empty()) else { return };
    let (heading, side) = (Vec::from_iter(&top.cells), Vec::from_iter(rest.iter().map(|row| &row.cells[0])));
    let has_corner = (heading[0].is_empty() || is_word(heading[0])) && heading.len() == rows.len();
    let is_framed = has_corner && counts(&heading[1..]) && counts(&side) && heading[1] == side[0];
    let has_heading = is_framed
        || heading.iter().all(|cell| cell.is_empty() || is_word(cell))
        || heading.len() == rest.len() && counts(&heading);
    if has_heading {
        rows.remove(0);
    }
    let side = Vec::from_iter(rows.iter().map(|row| &row.cells[0]));
    let is_wide = rows.iter().any(|row| row.cells.len() == rows.len() + 1);
    if is_framed || side.iter().all(|cell| is_word(cell)) || is_wide && counts(&side) {
        for row in rows {
            row.cells.remove(0);
            row.width -= 1;
        }
    }
}

/// An empty cell is zero, and a fraction of a byte, as in a mean over steps, rounds up.
fn bytes(cell: &str, has_decimal_comma: bool) -> Result<Bytes, String> {
    let marks =
        [if has_decimal_comma || cell.matches('.').count() > 1 { '.' } else { ',' }, ' ', '\'', '\u{a0}', '\u{202f}'];
    let is_grouped = cell.split(marks).skip(1).all(|part| part.bytes().take_while(u8::is_ascii_digit).count() == 3);
    let number = if is_grouped { cell.replace(marks, "") } else { cell.to_owned() }.replace(',', ".");
    match number.parse::<f64>() {
        _ if cell.is_empty() || cell == "-" => Ok(Bytes(0)),
        Ok(bytes) if (0.0..=Bytes::LIMIT.0 as f64).contains(&bytes) => Ok(Bytes(bytes.ceil() as u64)),
        _ if cell.starts_with(['-', '\u{2212}', '(']) => Err(format!("{cell:?} is negative; give 0 bytes or more")),
        _ => Bytes::parse_offset(&number).map_err(|error| error.to_string()),
    }
}
