//! `tacos verify` and `tacos sim` on MSCCL and RCCL XML.

use crate::cli::CheckFailed;
use crate::cli::output::summary::{Origin, Summary, write_bandwidths, write_time, write_verdict};
use crate::cli::output::{self, ReportFormat, count, field, printable};
use crate::formats::text::Source;
use crate::judge::msccl::{self, CheckError, Checked, Dialect, ErrorKind, Timed, TimingError};
use crate::judge::report::Report;
use crate::model::topology::Topology;
use crate::support::units::Bytes;
use anyhow::{Context, Result, bail};
use clap::builder::PossibleValue;
use serde_json::json;

const ASSUMPTIONS: [&str; 3] = [
    "each message is striped over all shortest routes and parallel links",
    "local steps take no time, and a send does not hold up its block",
    "a step is one message: the runtime's tiling and protocol costs are left out",
];

impl clap::ValueEnum for Dialect {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Msccl, Self::Rccl]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Msccl => "Microsoft's MSCCL runtime (microsoft/msccl)",
            Self::Rccl => "RCCL, and Azure's MSCCL executor",
        }))
    }
}

#[derive(clap::Args)]
pub struct DialectArg {
    /// Whose rules an XML file must meet [default: as its header suggests]
    #[arg(long, value_name = "RUNTIME", ignore_case = true, help_heading = "MSCCL XML")]
    pub dialect: Option<Dialect>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "MSCCL XML")]
pub struct XmlArgs {
    /// The larger buffer of one rank, as nccl-tests counts it, such as 64MiB
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true)]
    pub size: Option<Bytes>,
    /// The NPUs that run the file's ranks, in order, such as 0-3,8 [default: all healthy NPUs]
    #[arg(long, value_name = "NPUS", allow_hyphen_values = true)]
    ranks: Option<String>,
    #[command(flatten)]
    dialect: DialectArg,
}

/// Exit status 2 for a malformed file, and 1 for a well-formed but wrong program.
fn locate(source: &Source, error: &CheckError) -> anyhow::Error {
    let located = source.error_at(error.span.clone(), &error.message);
    if error.fault == ErrorKind::Malformed { located.into() } else { CheckFailed(located.to_string()).into() }
}

fn sizes(checked: &Checked) -> String {
    match (checked.sizes.start().0, *checked.sizes.end()) {
        (least, Bytes::LIMIT) => format!("{least} bytes and more"),
        (least, most) => format!("{least} to {} bytes", most.0),
    }
}

fn program(checked: &Checked) -> String {
    let parts = [count(checked.chunks, "chunk"), count(checked.blocks, "block"), count(checked.steps, "step")];
    format!("{} XML, {}", checked.dialect, parts.join(", "))
}

pub fn verify(source: &Source, dialect: Option<Dialect>, format: ReportFormat) -> Result<()> {
    let checked = match msccl::check(&source.text, dialect) {
        Ok(checked) => checked,
        Err(error) => {
            if format == ReportFormat::Json && error.fault != ErrorKind::Malformed {
                output::print_json(&json!({
                    "valid": false,
                    "same_bits": null,
                    "violation": error.message,
                    "fault": error.fault.name(),
                    "line": error.line,
                    "hangs_from_bytes": if let ErrorKind::Deadlock(from) = error.fault { Some(from.unwrap_or_default().0) } else { None },
                }))?;
            }
            return Err(locate(source, &error));
        }
    };
    checked.notes.iter().for_each(|note| output::note(printable(note)));
    match format {
        ReportFormat::Table => output::print(|out| {
            let placements = [(checked.in_place, "in place"), (checked.out_of_place, "out of place")];
            let placements: Vec<_> = placements.iter().filter(|entry| entry.0).map(|entry| entry.1).collect();
            write_verdict(checked.same_bits, out)?;
            field(out, "Program", program(&checked))?;
            field(
                out,
                "Collective",
                format_args!("{} on {}, {}", checked.kind, count(checked.ranks, "rank"), placements.join(" and ")),
            )?;
            field(out, "Sizes served", sizes(&checked))?;
            field(out, "Transfers", checked.messages)
        }),
        ReportFormat::Json => output::print_json(&json!({
            "valid": true,
            "same_bits": checked.same_bits,
            "violation": null,
            "dialect": checked.dialect.to_string().to_lowercase(),
            "npus": checked.ranks,
            "collective": checked.kind.name(),
            "root": checked.root,
            "in_place": checked.in_place,
            "out_of_place": checked.out_of_place,
            "chunks": checked.chunks,
            "blocks": checked.blocks,
            "steps": checked.steps,
            "transfers": checked.messages,
            "min_bytes": checked.sizes.start().0,
            "max_bytes": (*checked.sizes.end() < Bytes::LIMIT).then_some(checked.sizes.end().0),
            "hangs_from_bytes": checked.hangs_from.map(|size| size.0),
            "notes": checked.notes,
        })),
    }
}

/// Times the file and prints the summary.
pub fn simulate(
    source: &Source,
    args: &XmlArgs,
    topology: &Topology,
    size: Bytes,
    format: ReportFormat,
) -> Result<Report> {
    let npus: Vec<_> = match &args.ranks {
        Some(ranks) => topology.host_names().npus(ranks).context("--ranks")?,
        None => topology.healthy_npus().collect(),
    };
    let checked = msccl::check(&source.text, args.dialect.dialect).map_err(|error| locate(source, &error))?;
    let Timed { outline, report } = match checked.time(topology, &npus, size) {
        Err(error @ TimingError::Hangs(_)) => bail!(CheckFailed(format!("cannot time {}: {error}", source.name))),
        timed => timed.with_context(|| format!("cannot time {}", source.name))?,
    };
    checked.notes.iter().for_each(|note| output::note(printable(note)));
    if !checked.sizes.contains(&size) {
        output::note(format_args!("the runtime would skip the file at {size}, as it serves {}", sizes(&checked)));
    }

    // The summary takes only the fabric and the job from a schedule, so the keys stay those of any other report.
    let origin = Origin::File { written: report.time, same_bits: checked.same_bits };
    let summary = Summary { schedule: &outline, report: &report, origin, loss: None, hot_rank: None };
    let mut summary = serde_json::to_value(summary.json())?;
    summary["chunks"] = json!(checked.chunks);
    summary["written_time_us"] = json!(null);
    summary["assumptions"] = json!(ASSUMPTIONS);
    match format {
        ReportFormat::Json => output::print_json(&summary)?,
        ReportFormat::Table => output::print(|out| {
            write_time(&report, out)?;
            field(out, "Program", program(&checked))?;
            field(out, "Collective", format_args!("{} of {size} on {}", checked.kind, count(checked.ranks, "rank")))?;
            write_bandwidths(report.algbw, report.busbw, out)
        })?,
    }
    Ok(report)
}
