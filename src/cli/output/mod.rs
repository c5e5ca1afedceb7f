//! Where text goes: results to standard output, notes and errors to standard error.

pub mod advice;
pub mod critical_path;
pub mod draft;
pub mod expansion;
mod fields;
pub mod file;
pub mod hot_rank;
mod layout;
pub mod progress;
pub mod python;
pub mod schedule_table;
mod style;
pub mod summary;
pub mod words;

pub use crate::support::names::count;
pub use layout::{Align, LABEL, WIDTH, field, write_line, write_table};
pub use style::{BAD, GOOD, HEADING};
pub use {file::OutputFile, summary::Summary};

use crate::formats::text::Note;
use anstyle::Style;
use anyhow::Context;
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use style::NOTE;

/// How a command that prints rows reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// How a command without rows reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
}

/// Writes text for people to standard output. Styles are dropped unless a terminal wants them.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    print_to(anstream::stdout().lock(), write)
}

/// Writes data to standard output, byte for byte.
pub fn print_data(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    print_to(io::stdout().lock(), write)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_data(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Writes CSV under the names of the rows' fields. A user's text can neither steer a terminal nor run as a formula.
pub fn write_csv(rows: &[impl Serialize], out: &mut dyn Write) -> io::Result<()> {
    let (mut raw, mut safe) = (csv::Writer::from_writer(Vec::new()), csv::Writer::from_writer(Vec::new()));
    rows.iter().try_for_each(|row| raw.serialize(row))?;
    let raw = raw.into_inner().map_err(csv::IntoInnerError::into_error)?;
    let is_formula = |cell: &str| cell.starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
    let inert = |cell: &str| if is_formula(cell) { format!("'{}", csv_text(cell)) } else { csv_text(cell) };
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(&raw[..]).records() {
        safe.write_record(row?.iter().map(inert))?;
    }
    // Through a buffer, since csv's own errors would hide a closed pipe.
    out.write_all(&safe.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

pub fn print_csv(rows: &[impl Serialize]) -> anyhow::Result<()> {
    print_data(|out| write_csv(rows, out))
}

/// Prints rows of any text as CSV, the heading first.
pub fn print_cells(rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<()> {
    print_csv(&Vec::from_iter(rows))
}

fn print_to(stdout: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, stdout);
    unless_closed(write(&mut out).and_then(|()| out.flush())).context("cannot write to standard output")
}

/// A reader that leaves early, as `head` does, is no failure, and the command's other work goes on.
pub fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Turns notes and progress off or on.
pub fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Ordering::Relaxed);
}

fn is_quiet() -> bool {
    IS_QUIET.load(Ordering::Relaxed)
}

pub fn note(message: impl Display) {
    if !is_quiet() {
        tell(NOTE, "note", wrapped("note: ", message));
    }
}

/// Prints the notes that `work` collects, whether or not it succeeds.
pub fn with_notes<T>(work: impl FnOnce(&mut Vec<Note>) -> T) -> T {
    let mut notes = Vec::new();
    let result = work(&mut notes);
    notes.into_iter().for_each(note);
    result
}

pub fn error(message: impl Display) {
    tell(BAD, "error", wrapped("error: ", message));
}

/// In a log a message stays on one line, so that a search for it finds all of it.
fn wrapped(label: &str, message: impl Display) -> String {
    let text = message.to_string();
    if io::stderr().is_terminal() { layout::hanging(&text, label.len()) } else { text }
}

/// From now on, prints what the library logs of its searches.
pub fn show_log() {
    struct Printer;
    impl log::Log for Printer {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("tacos")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                tell(HEADING, "search", record.args());
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Printer).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

fn tell(style: Style, label: &str, message: impl Display) {
    // A failure to write to standard error cannot be reported anywhere.
    let _ = anstream::stderr().write_all(format!("{style}{label}:{style:#} {message}\n").as_bytes());
}

/// Text from a user's file, with control characters and line breaks escaped.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// As [`printable`], but a quoted cell may hold line breaks.
pub fn csv_text(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}
