//! The flags that steer synthesis.

use crate::cli::CheckFailed;
use crate::cli::output::{self, progress};
use crate::model::collective::Collective;
use crate::model::topology::Topology;
use crate::synth::{self, Effort, Loss, Options, Solution, SynthError, WhatIf};
use crate::tools::step::LineError;
use anyhow::anyhow;

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
pub struct SearchArgs {
    /// Seed of the search; one seed gives the same schedule at any thread count
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    seed: u64,
    /// How much work to spend on a faster schedule [default: normal]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    effort: Option<EffortLevel>,
    /// Worker threads [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), allow_negative_numbers = true)]
    threads: Option<u16>,
    /// Print a line for each candidate of a search, and why an engine was skipped, on standard error
    #[arg(long)]
    verbose: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum EffortLevel {
    Quick,
    Normal,
    Thorough,
}

impl SearchArgs {
    /// Applies `--threads` and returns the other settings. Call it once, before any parallel work.
    pub fn start(&self) -> anyhow::Result<Options> {
        self.start_at(Effort::Normal)
    }

    /// Whether more than a quick search was asked for.
    pub fn is_unhurried(&self) -> bool {
        matches!(self.effort, Some(EffortLevel::Normal | EffortLevel::Thorough))
    }

    /// As [`Self::start`], with another effort for when `--effort` is not given.
    pub fn start_at(&self, effort: Effort) -> anyhow::Result<Options> {
        if let Some(threads) = self.threads {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.into());
            pool.build_global().map_err(|error| anyhow!("cannot start {threads} threads: {error}; lower --threads"))?;
        }
        if self.verbose {
            output::show_log();
        }
        let effort = match self.effort {
            None => effort,
            Some(EffortLevel::Quick) => Effort::Quick,
            Some(EffortLevel::Normal) => Effort::Normal,
            Some(EffortLevel::Thorough) => Effort::Thorough,
        };
        Ok(Options { seed: self.seed, effort, ..Options::default() })
    }
}

/// Synthesizes under a progress bar.
pub fn synthesize(topology: &Topology, collective: &Collective, options: &Options) -> anyhow::Result<Solution> {
    progress::with_bar("Synthesizing", |done| synth::solve(topology, collective, options, done))
        .map_err(with_exit_status)
}

/// As [`synthesize`], beside the same job on the `healthy` fabric if there is one.
pub fn what_if(
    (topology, healthy): (&Topology, Option<&Topology>),
    collective: &Collective,
    options: &Options,
) -> anyhow::Result<(Solution, Option<Loss>)> {
    let found =
        progress::with_bar("Synthesizing", |done| synth::what_if((topology, healthy), collective, options, done));
    let WhatIf { solution, loss } =
        found.map_err(|error| output::advice::naming_hosts(with_exit_status(error), topology))?;
    if let Some(Err(error)) = &loss {
        output::note(format_args!("there is no healthy time, because the job fails without the faults: {error}"));
    }
    Ok((solution, loss.and_then(Result::ok)))
}

pub fn line_failure(LineError { line, error }: LineError) -> anyhow::Error {
    with_exit_status(error).context(output::printable(&line))
}

/// A schedule that fails its own checks is no fault of the input.
pub fn with_exit_status(error: SynthError) -> anyhow::Error {
    match error {
        SynthError::Internal { .. } => CheckFailed(error.to_string()).into(),
        _ => error.into(),
    }
}
