//! Independent tasks side by side, with a report of progress.

use rayon::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Does every task on rayon's workers and reports the share that is done. Of several errors the first in the list wins.
pub fn in_parallel<T: Sync, R: Send, E: Send>(
    tasks: &[T],
    progress: &(dyn Fn(f64) + Sync),
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let done = AtomicUsize::new(0);
    let results = tasks.par_iter().with_max_len(1).map(|task| {
        let result = work(task);
        progress((done.fetch_add(1, Ordering::Relaxed) + 1) as f64 / tasks.len() as f64);
        result
    });
    results.collect::<Vec<_>>().into_iter().collect()
}
