//! `tacos verify`, and the SCHEDULE argument that other commands share.

use super::CheckFailed;
use super::output::{self, GOOD, ReportFormat, field};
use super::summary;
use super::xml::{self, DialectArg};
use anyhow::ensure;
use serde_json::json;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use tacos::input::Source;
use tacos::schedule::{Schedule, file};
use tacos::verify::verify;

const EXAMPLES: &str = "\
Examples:
  tacos verify schedule.json
  tacos verify algo.xml --dialect rccl
  tacos synth mesh-4x3 -o - | tacos verify - --format json";

/// The most bytes taken from a pipe, whose length is not known beforehand.
const PIPE_LIMIT: u64 = 2 << 30;
const XML_LIMIT: u64 = 512 << 20;
/// How much of a file is searched for its first character.
const HEAD_BYTES: u64 = 4096;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArg,
    /// How to report
    #[arg(long, default_value = "table", ignore_case = true)]
    format: ReportFormat,
    #[command(flatten)]
    dialect: DialectArg,
}

/// What a SCHEDULE argument turned out to hold.
pub enum Content {
    Schedule(Schedule),
    Xml(Source),
}

#[derive(clap::Args)]
pub struct ScheduleArg {
    /// A schedule file, as `tacos synth -o` writes it, or `-` for standard input
    #[arg(value_name = "SCHEDULE")]
    path: PathBuf,
}

impl ScheduleArg {
    pub fn is_stdin(&self) -> bool {
        self.path == *"-"
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "<stdin>".to_owned() } else { self.path.display().to_string() }
    }

    /// Reads the schedule, and fails with exit status 1 if it breaks the model.
    pub fn load_verified(&self) -> anyhow::Result<Schedule> {
        self.verified(file::read(&self.path)?)
    }

    pub fn verified(&self, schedule: Schedule) -> anyhow::Result<Schedule> {
        verify(&schedule).map_err(|violation| self.invalid(violation))?;
        Ok(schedule)
    }

    /// Reads a schedule or XML, whichever the first character shows.
    pub fn read(&self) -> anyhow::Result<Content> {
        if self.is_stdin() || !self.path.is_file() {
            let source = Source::read_up_to(&self.path, PIPE_LIMIT)?;
            if source.text.trim_start().starts_with('<') {
                return Ok(Content::Xml(source));
            }
            let schedule = file::parse(&source.text);
            return Ok(Content::Schedule(
                schedule.map_err(|fault| source.error_at(fault.offset..fault.offset, fault.message))?,
            ));
        }
        let mut head = Vec::new();
        let readable = File::open(&self.path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_ok();
        if !readable || head.iter().find(|byte| byte.is_ascii_graphic()) != Some(&b'<') {
            return Ok(Content::Schedule(file::read(&self.path)?));
        }
        if !head[0].is_ascii() || head.contains(&0) {
            output::note("the runtime reads neither a byte order mark nor UTF-16; save the file as plain UTF-8");
        }
        Ok(Content::Xml(Source::read_up_to(&self.path, XML_LIMIT)?))
    }

    fn invalid(&self, violation: impl Display) -> CheckFailed {
        CheckFailed(format!("{} is not a valid schedule: {violation}", self.name()))
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let schedule = match args.schedule.read()? {
        Content::Xml(source) => return xml::verify(&source, args.dialect.dialect, args.format),
        Content::Schedule(schedule) => schedule,
    };
    ensure!(
        args.dialect.dialect.is_none(),
        "--dialect is for XML, and {} is a schedule; remove it",
        args.schedule.name()
    );
    let verdict = verify(&schedule);
    let (transfers, time_us) = (schedule.transfers().len(), schedule.time().micros());
    match (args.format, &verdict) {
        (ReportFormat::Table, Ok(())) => output::print(|out| {
            summary::write_job(&schedule, out)?;
            field(out, "Transfers", transfers)?;
            field(out, "Time in the file", format_args!("{time_us:.3} us"))?;
            field(out, "Verdict", format_args!("{GOOD}valid{GOOD:#}"))
        })?,
        (ReportFormat::Table, Err(_)) => {}
        (ReportFormat::Json, _) => output::print_json(&json!({
            "valid": verdict.is_ok(),
            "violation": verdict.as_ref().err().map(ToString::to_string),
            "npus": schedule.topology().npus(),
            "collective": schedule.layout.job.kind.name(),
            "transfers": transfers,
            "time_us": time_us,
        }))?,
    }
    Ok(verdict.map_err(|violation| args.schedule.invalid(violation))?)
}
