//! `tacos synth --for`.

use crate::cli::args::search;
use crate::cli::output::{self, progress};
use crate::formats::msccl::{self, Dialect, FitError};
use crate::judge::report::{Report, bandwidths};
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::rounds::{Framework, Rounds, RoundsError};
use crate::synth::{self, Fitted, Options, Solution, SynthError};
use anyhow::anyhow;
use std::sync::Arc;

/// What a round costs unless the user says: about the launch of one kernel.
pub const ROUND_COST: &str = "2us";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Runtime {
    /// Microsoft's MSCCL runtime (microsoft/msccl)
    Msccl,
    /// RCCL, and Azure's MSCCL executor
    Rccl,
    /// Rounds of PyTorch's point-to-point calls
    Torch,
    /// The same rounds, as JAX's ppermute
    Jax,
}

/// Searches among the schedules that a runtime takes, and tells what that costs.
pub fn synthesize_for(
    (runtime, round_cost): (Runtime, Picos),
    topology: &Topology,
    collective: &Collective,
    options: &Options,
) -> anyhow::Result<Solution> {
    match runtime {
        Runtime::Msccl => for_xml(Dialect::Msccl, topology, collective, options),
        Runtime::Rccl => for_xml(Dialect::Rccl, topology, collective, options),
        Runtime::Torch | Runtime::Jax => {
            for_rounds(round_cost, topology, collective, options).map_err(|error| match error {
                RoundsError::Synth(error) => search::with_exit_status(error),
                misfit => anyhow!("--for: {misfit}"),
            })
        }
    }
}

fn for_rounds(
    cost: Picos,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
) -> Result<Solution, RoundsError> {
    let job = Job::new(collective, topology).map_err(SynthError::from)?;
    let framework = Framework::new(&job, collective.chunks, cost)?;
    let Fitted { mut solution, .. } = progress::with_bar("Synthesizing", |done| {
        synth::synthesize_for(&framework, topology, collective, options, done)
    })?;
    Arc::make_mut(&mut solution.schedule.layout).job.round_cost = Some(cost);
    let fit = Rounds::of(&solution.schedule, cost)?;
    let (algbw, busbw) = bandwidths(&job, fit.time.seconds());
    solution.report = Report { time: fit.time, algbw, busbw, ..solution.report };
    output::note(format_args!(
        "the report is of {}, with {cost} for each (--round-cost); the transfers keep the schedule's own times, which end at {}",
        output::count(fit.rounds.len(), "round"),
        solution.schedule.time()
    ));
    Ok(solution)
}

fn for_xml(
    dialect: Dialect,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
) -> anyhow::Result<Solution> {
    let fitted =
        progress::with_bar("Synthesizing", |done| msccl::synthesize_for(topology, collective, options, dialect, done));
    let fitted = fitted.map_err(|error| match error {
        FitError::Synth(error) => search::with_exit_status(error),
        misfit => anyhow!("--for {}: {misfit}", dialect.name()),
    })?;
    let Solution { report, schedule, .. } = &fitted.solution;
    output::note(format_args!(
        "the report is of the exported {dialect} file, which takes {:.3} times the unrestricted schedule's {}; the \
         transfers keep the schedule's own times, which end at {}",
        report.time.0 as f64 / fitted.unrestricted.0 as f64,
        fitted.unrestricted,
        schedule.time()
    ));
    Ok(fitted.solution)
}
