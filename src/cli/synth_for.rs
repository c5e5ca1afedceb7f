//! `tacos synth --for`.

use super::{output, progress, search};
use anyhow::anyhow;
use tacos::export::msccl::{self, Dialect, FitError};
use tacos::{Collective, Options, Solution, Topology};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Runtime {
    Msccl,
    Rccl,
}

/// Searches among the schedules that `runtime` takes, and tells what that costs.
pub fn synthesize_for(
    runtime: Runtime,
    topology: &Topology,
    collective: &Collective,
    options: &Options,
) -> anyhow::Result<Solution> {
    let dialect = match runtime {
        Runtime::Msccl => Dialect::Msccl,
        Runtime::Rccl => Dialect::Rccl,
    };
    let fitted =
        progress::with_bar("Synthesizing", |done| msccl::synthesize_for(topology, collective, options, dialect, done));
    let fitted = fitted.map_err(|error| match error {
        FitError::Synth(error) => search::with_exit_status(error),
        misfit => anyhow!("--for {}: {misfit}", dialect.name()),
    })?;
    output::note(format_args!(
        "fitting {dialect} takes {:.3} times the unrestricted schedule's {}",
        fitted.cost(),
        fitted.unrestricted
    ));
    Ok(fitted.solution)
}
