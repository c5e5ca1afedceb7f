//! All ranks in this process.

use super::{Communicator, Rank, RunError, UniqueId};
use std::thread;
use std::time::Duration;

/// Joins as one rank, does its work and finishes.
pub fn as_rank<T>(
    id: &UniqueId,
    rank: Rank,
    size: usize,
    timeout: Duration,
    work: impl FnOnce(&mut Communicator) -> Result<T, RunError>,
) -> Result<T, RunError> {
    let mut communicator = Communicator::join(id, rank, size, timeout)?;
    let value = work(&mut communicator)?;
    communicator.finish().map(|()| value)
}

/// Runs `work` for every rank, each on a thread of its own: ranks wait for each other, so a pool would deadlock.
pub fn on_threads<T: Send>(
    id: &UniqueId,
    size: usize,
    timeout: Duration,
    work: impl Fn(&mut Communicator) -> Result<T, RunError> + Sync,
) -> Result<Vec<T>, RunError> {
    RunError::check_size(size)?;
    let outcomes: Vec<_> = thread::scope(|scope| {
        let start = |rank| {
            let work = &work;
            let builder = thread::Builder::new().name(format!("rank-{rank}"));
            builder.spawn_scoped(scope, move || as_rank(id, Rank(rank), size, timeout, work))
        };
        let threads: Vec<_> = (0..size as u32).map(start).collect();
        let outcome = |thread: std::io::Result<thread::ScopedJoinHandle<'_, _>>| {
            let thread = thread.map_err(RunError::system("start a thread"))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(outcome).collect()
    });
    // A rank's own error says more than the others' news that it is gone.
    let own = outcomes.iter().find_map(|outcome| match outcome {
        Err(error @ (RunError::Usage(_) | RunError::System { .. })) => Some(error.clone()),
        _ => None,
    });
    own.map_or_else(|| outcomes.into_iter().collect(), Err)
}
