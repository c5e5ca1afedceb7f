//! The runtimes' limits that can be checked just by counting transfers.

use super::buffers::check_job;
use super::program::{MAX_COUNT, MAX_ELEMENTS};
use super::{Dialect, Misfit};
use crate::judge::msccl::MAX_OPERATIONS;
use crate::model::schedule::Schedule;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::ControlFlow;

/// Refuses a schedule that is too large for any translation. It need not be verified, and it is read only up to the
/// first limit, so a huge one is never expanded.
pub fn check_limits(schedule: &Schedule, dialect: Dialect) -> Result<(), Misfit> {
    let job = &schedule.layout.job;
    check_job(job, dialect)?;
    let ranks: FxHashMap<_, usize> = job.groups[0].iter().copied().zip(0..).collect();
    let (mut elements, mut blocks) = (vec![1 + ranks.len(); ranks.len()], vec![0; ranks.len()]);
    let (mut connections, mut operations) = (FxHashSet::default(), 0);
    let outcome = schedule.try_for_each(|_, transfer| {
        let (sender, receiver) = transfer.ends(&schedule.topology);
        if !schedule.topology.is_npu(receiver) {
            return ControlFlow::Break(Misfit::InSwitch(schedule.topology.label(receiver)));
        }
        let ends = ranks.get(&sender).zip(ranks.get(&receiver)).filter(|(from, to)| from != to);
        let Some((&from, &to)) = ends else { return ControlFlow::Continue(()) };
        let opened = usize::from(connections.insert((from, to)));
        for rank in [from, to] {
            blocks[rank] += opened;
            elements[rank] += opened + transfer.chunks.len().div_ceil(MAX_COUNT as usize);
            let totals = [
                (elements[rank], MAX_ELEMENTS, "XML elements"),
                (blocks[rank], dialect.blocks_per_gpu(), "thread blocks"),
            ];
            if let Some((_, limit, what)) = totals.into_iter().find(|(needed, limit, _)| needed > limit) {
                return ControlFlow::Break(Misfit::Limit { rank, what, limit, dialect });
            }
        }
        operations += 2 * transfer.chunks.len();
        if operations > MAX_OPERATIONS { ControlFlow::Break(Misfit::Operations) } else { ControlFlow::Continue(()) }
    });
    outcome.break_value().map_or(Ok(()), Err)
}
