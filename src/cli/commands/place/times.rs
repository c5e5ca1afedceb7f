//! The times of collectives on a slice, and the schedule of one.

use crate::cli::args::inputs::protect_input;
use crate::cli::args::{SearchArgs, search};
use crate::cli::output::expansion::{self, ExpansionArgs};
use crate::cli::output::schedule_table::TableArgs;
use crate::cli::output::{HEADING, OutputFile, Summary, field, printable, progress, words};
use crate::model::collective::{Chunking, Collective, Kind};
use crate::model::topology::Topology;
use crate::support::parallel::in_parallel;
use crate::support::units::Bytes;
use crate::synth::{Effort, Options};
use crate::tools::place::estimate::{Estimate, estimate};
use anyhow::ensure;
use serde::Serialize;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const USUAL_KINDS: [Kind; 3] = [Kind::AllGather, Kind::AllReduce, Kind::AllToAll];

/// Each collective's share of the allowance, so that three take about a second on two cores.
const SHARE: f64 = 0.7;

/// How many times the allowance `--effort normal` gets.
const NORMAL_STRETCH: f64 = 10.0;

#[derive(clap::Args)]
#[command(next_help_heading = "Collective")]
pub struct TimesArgs {
    /// Time only this collective [default: all-gather, all-reduce and all-to-all]
    #[arg(long, value_name = "KIND")]
    collective: Option<Kind>,
    /// The larger buffer of one chip, as nccl-tests counts it
    #[arg(long, value_name = "BYTES", default_value = "1GiB", allow_hyphen_values = true)]
    size: Bytes,
    /// Into how many pieces each chip's share is cut
    #[arg(long, value_name = "N|auto", default_value = "auto", allow_negative_numbers = true)]
    chunks: Chunking,
    /// Synthesize the collective (by default all-gather), however long that takes, and list its transfers
    #[arg(long)]
    schedule: bool,
    /// Synthesize the collective and write the schedule file here; with `-` it replaces the report
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limit: ExpansionArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    search: SearchArgs,
    #[arg(skip)]
    started: OnceLock<Options>,
}

pub struct Times<'a> {
    args: &'a TimesArgs,
    rows: Vec<(Kind, Estimate)>,
}

#[derive(Serialize)]
struct Json<S> {
    collective: &'static str,
    size_bytes: u64,
    /// Absent where there is only a bound.
    simulated_us: Option<f64>,
    lower_bound_us: f64,
    bottleneck: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<S>,
}

impl TimesArgs {
    /// The search's settings. The first call applies `--threads`, so it must come before any parallel work.
    pub fn options(&self) -> anyhow::Result<&Options> {
        if let Some(options) = self.started.get() {
            return Ok(options);
        }
        let options = self.search.start_at(if self.wants_schedule() { Effort::Normal } else { Effort::Quick })?;
        Ok(self.started.get_or_init(|| options))
    }

    /// `share` of the allowance, stretched by `--effort`.
    pub fn share(&self, share: f64) -> anyhow::Result<f64> {
        Ok(share * if self.options()?.effort == Effort::Quick { 1.0 } else { NORMAL_STRETCH })
    }

    /// The collective that the flags name, by default an all-gather.
    pub fn collective(&self) -> Collective {
        let mut collective = Collective::new(self.collective.unwrap_or(Kind::AllGather), self.size);
        collective.chunks = self.chunks;
        collective
    }

    pub fn wants_schedule(&self) -> bool {
        self.lists_transfers() || self.output.is_some()
    }

    /// As [`Self::wants_schedule`], but without counting the filters.
    pub fn asks_for_schedule(&self) -> bool {
        self.schedule || self.output.is_some()
    }

    /// Whether a whole schedule is written or listed.
    pub fn expands(&self) -> bool {
        self.wants_schedule() && self.table.expansion(self.output.is_some(), self.table.all).is_some()
    }

    pub fn lists_transfers(&self) -> bool {
        self.schedule || self.table.filters()
    }

    /// `--all` lengthens whatever is listed, and by itself starts no synthesis.
    pub fn lists_all(&self) -> bool {
        self.table.all
    }

    /// Refuses to write the schedule over an input.
    pub fn protect(&self, input: &Path) -> anyhow::Result<()> {
        protect_input(&input.to_string_lossy(), self.output.as_deref())
    }

    /// Whether the schedule file goes to standard output, so that nothing else may.
    pub fn takes_stdout(&self) -> anyhow::Result<bool> {
        Ok(self.output.as_deref().map(OutputFile::open).transpose()?.is_some_and(|file| file.is_stdout()))
    }

    /// Times the collectives, and writes the schedule file if one is wanted.
    pub fn measure(&self, topology: &Topology) -> anyhow::Result<Times<'_>> {
        ensure!(
            !self.collective.is_some_and(Kind::is_custom),
            "--collective: a custom collective needs a file; use `tacos synth`"
        );
        let (options, share) = (self.options()?, self.share(SHARE)?);
        if self.wants_schedule() {
            return Ok(Times { args: self, rows: vec![(self.collective().kind, self.synthesize(topology, options)?)] });
        }
        let kinds = self.collective.as_ref().map_or(&USUAL_KINDS[..], std::slice::from_ref);
        let row = |&kind: &Kind| {
            let mut collective = self.collective();
            collective.kind = kind;
            Ok((kind, estimate(topology, &collective, options, share).map_err(search::with_exit_status)?))
        };
        // Thorough searches are parallel in themselves, and each may take all the memory.
        let rows: anyhow::Result<_> = progress::with_bar("Timing", |done| match options.effort {
            Effort::Thorough => {
                let begun = kinds.iter().enumerate().inspect(|&(before, _)| done(before as f64 / kinds.len() as f64));
                begun.map(|(_, kind)| row(kind)).collect()
            }
            _ => in_parallel(kinds, done, row),
        });
        Ok(Times { args: self, rows: rows? })
    }

    fn synthesize(&self, topology: &Topology, options: &Options) -> anyhow::Result<Estimate> {
        let target = self.output.as_deref().map(OutputFile::open).transpose()?;
        ensure!(
            !(self.lists_transfers() && target.as_ref().is_some_and(OutputFile::is_stdout)),
            "--schedule and its filters list transfers, but the schedule file takes standard output; give -o a file name"
        );
        self.table.check_npu(topology)?;
        let (collective, whole) = (self.collective(), self.table.expansion(target.is_some(), self.table.all));
        self.limit.check_job(whole, topology, &collective, options)?;
        let solution = search::synthesize(topology, &collective, options)?;
        let (schedule, transfers) = (&solution.schedule, solution.report.usage.transfers);
        self.table.check_chunk(schedule)?;
        self.limit.check_schedule(whole, schedule, transfers)?;
        if let Some(target) = target {
            expansion::write(schedule, transfers, &target)?;
        }
        Ok(solution.into())
    }
}

impl Times<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if let [(_, Estimate { solution: Some(solution), .. })] = &self.rows[..]
            && self.args.wants_schedule()
        {
            Summary::of(solution).write(out)?;
            if self.args.lists_transfers() {
                writeln!(out)?;
                self.args.table.write_table(&solution.schedule, solution.report.usage.transfers, out)?;
            }
            return Ok(());
        }
        writeln!(out, "{HEADING}Collectives of {} over all chips{HEADING:#}", self.args.size)?;
        for (kind, Estimate { time, bound, simulated, .. }) in &self.rows {
            let text = match simulated {
                true => words::against_bound(*time, " simulated", bound.time),
                false => format!("at least {}, a lower bound ({})", bound.time, printable(&bound.bottleneck)),
            };
            field(out, kind.name(), text)?;
        }
        if self.rows.iter().any(|(_, estimate)| !estimate.simulated) {
            writeln!(
                out,
                "A bound stands where synthesis would take long; --effort thorough synthesizes what fits in memory."
            )?;
        }
        Ok(())
    }

    pub fn json(&self) -> impl Serialize {
        let rows = self.rows.iter().map(|(kind, estimate)| Json {
            collective: kind.name(),
            size_bytes: self.args.size.0,
            simulated_us: estimate.simulated.then(|| estimate.time.micros()),
            lower_bound_us: estimate.bound.time.micros(),
            bottleneck: estimate.bound.bottleneck.clone(),
            schedule: estimate
                .solution
                .as_ref()
                .filter(|_| self.args.wants_schedule())
                .map(|one| Summary::of(one).json()),
        });
        rows.collect::<Vec<_>>()
    }
}
