//! `tacos verify`.

use super::xml::{self, DialectArg};
use crate::cli::args::schedule_arg::{Content, ScheduleArg};
use crate::cli::output::{self, ReportFormat, field, summary};
use anyhow::ensure;
use serde_json::json;

const EXAMPLES: &str = "\
Examples:
  tacos verify schedule.json
  tacos verify algo.xml --dialect rccl
  tacos synth mesh-4x3 -o - | tacos verify - --format json";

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
    let verdict = args.schedule.verdict(&schedule)?;
    let (transfers, time_us) = (schedule.transfers().len(), schedule.time().micros());
    match (args.format, &verdict) {
        (ReportFormat::Table, &Ok(same_bits)) => output::print(|out| {
            summary::write_verdict(same_bits, out)?;
            field(out, "Time in the file", schedule.time())?;
            summary::write_job(&schedule, out)?;
            field(out, "Transfers", transfers)
        })?,
        (ReportFormat::Table, Err(_)) => {}
        (ReportFormat::Json, _) => output::print_json(&json!({
            "valid": verdict.is_ok(),
            "same_bits": verdict.as_ref().ok(),
            "violation": verdict.as_ref().err().map(ToString::to_string),
            "npus": schedule.topology().npus(),
            "collective": schedule.layout.job.kind.name(),
            "transfers": transfers,
            "time_us": time_us,
        }))?,
    }
    Ok(verdict.map(drop).map_err(|violation| args.schedule.invalid(&schedule, &violation))?)
}
