//! The system's MPI as the transport, and its own collectives as a second opinion.

mod native;
mod transport;
mod watchdog;

use super::trial::{Outcome, Rival, Trial};
use super::{Communicator, Merge, Plan, Rank, RunError};
use mpi::Threading;
use mpi::traits::{Communicator as _, CommunicatorCollectives};
use native::Native;
use std::mem::ManuallyDrop;
use std::time::Duration;
use watchdog::Watchdog;

/// Starts MPI, which works once in a process, and runs a trial as this process's rank.
///
/// MPI cannot take back a call that hangs. So after `timeout` without progress, `give_up` must end the process.
pub fn run(
    plan: &Plan,
    trial: &Trial,
    timeout: Duration,
    give_up: fn(RunError) -> !,
    progress: &dyn Fn(f64),
) -> Result<(Rank, Outcome), RunError> {
    let watchdog = Watchdog::start(timeout, give_up)?;
    let started = watchdog.guard("start", || mpi::initialize_with_threading(Threading::Funneled));
    // MPI's shutdown waits for all ranks. One that fails skips it, and the launcher ends the rest.
    let universe = ManuallyDrop::new(started.ok_or_else(|| RunError::Usage("MPI was already started".to_owned()))?.0);
    let world = universe.world();
    let (rank, size, needed) = (Rank(world.rank() as u32), world.size() as usize, plan.ranks());
    if size != needed {
        let fix = format!("launch it with `mpirun -np {needed}`");
        return Err(RunError::Usage(format!("the schedule has {needed} ranks, but MPI has {size}; {fix}")));
    }
    let mut communicator = Communicator::over(Box::new(transport::Mpi(watchdog.clone())), rank, size);
    // Before any call of MPI's own, which would hang if the ranks differed.
    communicator.agree_on(plan, Merge::new(trial.element, trial.reduction)?)?;
    let neighbours = watchdog.guard("find the ranks of this host", || {
        let host = world.split_shared(0);
        let mut ranks = vec![0; host.size() as usize];
        host.all_gather_into(&rank.0, &mut ranks[..]);
        ranks
    });
    trial.check_fits(plan, neighbours.into_iter().map(Rank), true)?;

    let native = watchdog.guard("form the groups", || Native::new(plan, trial, rank))?;
    let mut rival = native.as_ref().map(|native| {
        |input: &[u8], output: &mut [u8]| watchdog.guard("run its own collective", || native.run(input, output))
    });
    let outcome = trial.run(&mut communicator, plan, rival.as_mut().map(|rival| rival as Rival<'_>), progress)?;
    communicator.finish()?;
    watchdog.guard("shut down", || drop((native, world, ManuallyDrop::into_inner(universe))));
    Ok((rank, outcome))
}
