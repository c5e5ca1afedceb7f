//! Where text goes: results to standard output, notes and errors to standard error.

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};

pub const HEADING: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
const NOTE: Style = AnsiColor::Cyan.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();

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

/// Writes one labelled line of a summary.
pub fn field(out: &mut dyn Write, label: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "{HEADING}{label:<20}{HEADING:#} {value}")
}

pub fn note(message: impl Display) {
    tell(NOTE, "note", message);
}

pub fn error(message: impl Display) {
    tell(ERROR, "error", message);
}

fn tell(style: Style, label: &str, message: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = anstream::stderr().write_all(format!("{style}{label}:{style:#} {message}\n").as_bytes());
}

/// "1 link", "2 links", "3 switches".
pub fn count(number: impl Display, noun: &str) -> String {
    match number.to_string() {
        one if one == "1" => format!("1 {noun}"),
        many if noun.ends_with("ch") => format!("{many} {noun}es"),
        many => format!("{many} {noun}s"),
    }
}

/// Text from a user's file, made unable to steer a terminal or to break a line.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
