//! `tacos verify`, and the SCHEDULE argument that other commands share.

use super::CheckFailed;
use super::output::{self, GOOD, ReportFormat, field};
use super::summary;
use serde_json::json;
use std::fmt::Display;
use std::path::PathBuf;
use tacos::schedule::{Schedule, file};
use tacos::verify::verify;

const EXAMPLES: &str = "\
Examples:
  tacos verify schedule.json
  tacos synth mesh-4x3 -o - | tacos verify - --format json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArg,
    /// How to report
    #[arg(long, default_value = "table", ignore_case = true)]
    format: ReportFormat,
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
        let schedule = file::read(&self.path)?;
        verify(&schedule).map_err(|violation| self.invalid(violation))?;
        Ok(schedule)
    }

    fn invalid(&self, violation: impl Display) -> CheckFailed {
        CheckFailed(format!("{} is not a valid schedule: {violation}", self.name()))
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let schedule = file::read(&args.schedule.path)?;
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
