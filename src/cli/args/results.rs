//! Hands over a finished schedule: the file, the report and the verdict on the thresholds.

use super::given::Given;
use super::inputs::protect_input;
use super::thresholds::Thresholds;
use crate::cli::output::expansion::{self, Expansion, ExpansionArgs};
use crate::cli::output::file::OutputFile;
use crate::cli::output::schedule_table::TableArgs;
use crate::cli::output::summary::Summary;
use crate::cli::output::{self, Format, critical_path};
use crate::model::collective::Collective;
use crate::model::topology::Topology;
use crate::synth::Options;
use anyhow::ensure;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct ResultArgs {
    /// table: the summary and the transfers; json: the summary; csv: the transfers
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Write the schedule file here; with `-` it replaces the report on standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limit: ExpansionArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    thresholds: Thresholds,
}

/// [`ResultArgs`] that were checked as far as is possible without the schedule.
pub struct Results<'a> {
    args: &'a ResultArgs,
    file: Option<OutputFile>,
    listing: Listing,
}

/// What follows the summary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Transfers,
    CriticalPath,
}

impl ResultArgs {
    /// Finds mistakes in the flags before any long work.
    pub fn prepare(&self, topology: &Topology) -> anyhow::Result<Results<'_>> {
        self.prepare_for(topology, Listing::Transfers)
    }

    /// As [`Self::prepare`], with a choice of what the report lists.
    pub fn prepare_for(&self, topology: &Topology, listing: Listing) -> anyhow::Result<Results<'_>> {
        let file = self.output.as_deref().map(OutputFile::open).transpose()?;
        if listing == Listing::CriticalPath {
            ensure!(
                !file.as_ref().is_some_and(OutputFile::is_stdout),
                "--critical-path prints a report, but the schedule file takes standard output; give -o a file name"
            );
        } else if self.table.is_set() {
            let flags = "--all, --npu and --chunk choose transfers to list";
            ensure!(self.format != Format::Json, "{flags}, and the JSON summary lists none; use --format csv, or -o");
            ensure!(
                !file.as_ref().is_some_and(OutputFile::is_stdout),
                "{flags}, but the schedule file takes standard output; give -o a file name"
            );
        }
        self.table.check_npu(topology)?;
        Ok(Results { args: self, file, listing })
    }

    /// Refuses to write the schedule over an input that is no schedule.
    pub fn protect(&self, input: &str) -> anyhow::Result<()> {
        protect_input(input, self.output.as_deref())
    }
}

impl Results<'_> {
    /// Refuses a job whose schedule could not be delivered.
    pub fn check_job(&self, topology: &Topology, collective: &Collective, options: &Options) -> anyhow::Result<()> {
        self.args.limit.check_job(self.expansion(), topology, collective, options)
    }

    /// Notes each output flag that has no effect because of another.
    pub fn note_idle_flags(&self, given: &Given) {
        if self.expansion().is_none() {
            given.note_idle("max_moves", "no whole schedule is written or listed");
        }
        if self.file.as_ref().is_some_and(OutputFile::is_stdout) {
            given.note_idle("format", "the schedule file takes standard output, so there is no report");
        } else if self.args.format != Format::Table {
            given.note_idle("all", "only a table is cut to one screen");
        }
    }

    fn expansion(&self) -> Option<Expansion> {
        let ResultArgs { format, table, .. } = self.args;
        table
            .expansion(self.file.is_some(), self.listing == Listing::Transfers && (table.all || *format == Format::Csv))
    }

    pub fn deliver(self, summary: &Summary<'_>) -> anyhow::Result<()> {
        let (ResultArgs { format, limit, table, thresholds, .. }, schedule) = (self.args, summary.schedule);
        let transfers = summary.report.usage.transfers;
        table.check_chunk(schedule)?;
        limit.check_schedule(self.expansion(), schedule, transfers)?;
        if let Some(target) = &self.file {
            expansion::write(schedule, transfers, target)?;
        }
        match format {
            _ if self.file.as_ref().is_some_and(OutputFile::is_stdout) => {}
            _ if self.listing == Listing::CriticalPath => critical_path::print(summary, *format, table.all)?,
            Format::Table => output::print(|out| {
                summary.write(out)?;
                if !table.lists(transfers) {
                    return Ok(());
                }
                writeln!(out)?;
                table.write_table(schedule, transfers, out)
            })?,
            Format::Json => output::print_json(&summary.json())?,
            Format::Csv => output::print_data(|out| table.write_csv(schedule, transfers, out))?,
        }
        thresholds.check(summary.report.time, summary.report.efficiency())
    }
}
