//! What NCCL or RCCL is predicted to take for a line: one group's rings or trees, within the cut that all groups share.

use super::clock::{Clock, Key};
use crate::model::collective::{Job, Kind};
use crate::model::library::Constants;
use crate::model::step::Pattern;
use crate::support::units::{Bytes, Picos};
use crate::tools::predict::{Cut, FabricView, Workload};

/// For a line that was timed. There is none for gather and scatter, or where ranks meet only through other NPUs.
pub fn predict(clock: &Clock<'_>, key: Key, constants: Option<&Constants>) -> Option<Picos> {
    let (topology, demand, bound) = (clock.topology, clock.demand(key), clock.timing(key)?.bound.time);
    let (first, last) = (&demand.groups[0][..], demand.groups[0].len() - 1);
    // Sends and receives cost what they do in an all-to-all in which every rank moves as much.
    let (kind, ranks, size) = match demand.pattern {
        _ if last == 0 => return Some(Picos::ZERO),
        Pattern::Collective(kind) if kind.is_personal() && kind.has_root() => return None,
        Pattern::Collective(kind) => (kind, first.to_vec(), key.1),
        Pattern::Shift => (Kind::AllToAll, vec![first[last], first[0]], key.1 * 2),
        Pattern::Matrix(_) => (Kind::AllToAll, first.to_vec(), key.1 + Bytes(key.1.0 / last as u64)),
    };
    let job = Job { relay: false, ..Job::new(&clock.collective(key), topology).ok()? };
    let cut = if job.kind.is_custom() { Cut::of_custom(topology, &job, size) } else { Cut::of(topology, &job, size) };
    let workload = Workload::joined(kind, FabricView::of(topology, &ranks), cut).ok()?;
    let lines = workload.lines(&constants.copied().unwrap_or_else(|| workload.plain()));
    Some(workload.predict(&lines, size, bound).time)
}
