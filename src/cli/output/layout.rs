//! Lines, labelled fields and tables, none wider than [`WIDTH`].

use super::style::HEADING;
use itertools::Itertools;
use std::fmt::Display;
use std::io::{self, Write};
use tabled::builder::Builder;
use tabled::grid::util::string::get_text_width;
use tabled::settings::object::Columns;
use tabled::settings::width::Wrap;
use tabled::settings::{Alignment, Padding, Style as Borders};

/// Not the terminal's width, so that the output is the same everywhere.
pub const WIDTH: usize = 120;
pub const LABEL: usize = 20;
/// Between columns.
const GAP: usize = 2;

/// The columns that `text` takes, where styles take none.
fn width(text: &str) -> usize {
    match text.contains('\x1b') {
        true => get_text_width(&anstream::adapter::strip_str(text).to_string()),
        false => get_text_width(text),
    }
}

/// Breaks each line that is wider than `room`, between words if it can.
fn wrap(text: &str, room: usize) -> String {
    let fold = |line: &str| match width(line) > room {
        true => Wrap::wrap(line, room, true).lines().map(str::trim).filter(|it| !it.is_empty()).join("\n"),
        false => line.to_owned(),
    };
    text.split('\n').map(fold).join("\n")
}

/// A text that starts in column `indent`, with its further lines indented as far.
pub fn hanging(text: &str, indent: usize) -> String {
    wrap(text, WIDTH - indent).replace('\n', &format!("\n{:indent$}", ""))
}

/// Writes a heading or a sentence.
pub fn write_line(out: &mut dyn Write, text: impl Display) -> io::Result<()> {
    writeln!(out, "{}", wrap(&text.to_string(), WIDTH))
}

/// Writes one labelled line of a summary. A label that is too long for its column gets a line of its own.
pub fn field(out: &mut dyn Write, label: &str, value: impl Display) -> io::Result<()> {
    let value = hanging(&value.to_string(), LABEL + 1);
    match LABEL.checked_sub(width(label)) {
        Some(rest) => writeln!(out, "{HEADING}{label}{:rest$}{HEADING:#} {value}", ""),
        None => writeln!(out, "{HEADING}{}{HEADING:#}\n{:LABEL$} {value}", wrap(label, WIDTH), ""),
    }
}

/// Which side of its column each cell keeps to.
#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
    /// Figures, and then a remark.
    RightButLast,
}

/// Writes columns under a bold heading, whose cells may have several lines. The widest columns wrap until all fit.
pub fn write_table(
    heading: impl IntoIterator<Item: Into<String>>,
    rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
    align: Align,
    out: &mut dyn Write,
) -> io::Result<()> {
    let heading: Vec<String> = heading.into_iter().map(Into::into).collect();
    let right = match align {
        Align::Left => 0,
        Align::Right => heading.len(),
        Align::RightButLast => heading.len() - 1,
    };
    let mut cells = std::iter::once(heading).chain(rows.into_iter().map(Vec::from_iter)).collect_vec();
    let widths = fitted_widths(&cells);
    cells.iter_mut().flat_map(|row| row.iter_mut().zip(&widths)).for_each(|(cell, &room)| *cell = wrap(cell, room));
    let heading = cells.remove(0);
    let (height, mut builder) = (heading.iter().map(|cell| cell.lines().count()).max().unwrap_or(1), Builder::new());
    (0..height).for_each(|line| builder.push_record(heading.iter().map(|cell| cell.lines().nth(line).unwrap_or(""))));
    cells.into_iter().for_each(|row| builder.push_record(row));
    let mut table = builder.build();
    table.with(Borders::empty()).with(Padding::new(0, GAP, 0, 0)).modify(Columns::new(..right), Alignment::right());
    let text = table.to_string();
    let mut lines = text.lines().map(str::trim_end);
    lines.by_ref().take(height).try_for_each(|line| writeln!(out, "{HEADING}{line}{HEADING:#}"))?;
    lines.try_for_each(|line| writeln!(out, "{line}"))
}

/// Each column's width, with the widest cut to one common width at which the table fits.
fn fitted_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| width(cell)).max();
    let widths = (0..).map_while(widest).collect_vec();
    let fits = |&most: &usize| widths.iter().map(|&it| it.min(most) + GAP).sum::<usize>() <= WIDTH + GAP;
    let most = (1..=WIDTH).rev().find(fits).unwrap_or(1);
    widths.into_iter().map(|it| it.min(most)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
        let mut out = anstream::StripStream::new(Vec::new());
        write(&mut out).unwrap();
        String::from_utf8(out.into_inner()).unwrap()
    }

    #[test]
    fn a_long_value_goes_on_under_itself() {
        let text = plain(|out| field(out, "Label", ["word"; 22].join(" ")));
        assert_eq!(text, format!("Label{:16}{}\n{:21}word word\n", "", ["word"; 20].join(" "), ""));
    }

    proptest::proptest! {
        #[test]
        fn a_table_fits_and_loses_no_letter(rows in proptest::collection::vec(proptest::collection::vec("[x界 ]{0,90}", 5), 1..4)) {
            let text = plain(|out| write_table(["a", "b", "c", "d", "e"], rows.clone(), Align::RightButLast, out));
            assert!(width(&text) <= WIDTH, "{text}");
            assert_eq!(text.matches(['x', '界']).count(), rows.concat().concat().matches(['x', '界']).count());
        }
    }
}
