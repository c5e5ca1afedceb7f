//! The link simulator. It keeps a schedule's dependencies and each link's order, and starts every hop
//! as early as they allow.

mod cells;
mod critical;
mod lockstep;
mod replay;
mod scratch;
mod tight;
mod timeline;
mod twins;
mod usage;

pub use critical::{Cause, CriticalHop, critical_path};
pub(crate) use lockstep::Lockstep;
pub use twins::match_links;
pub use usage::Usage;

use crate::model::schedule::{Body, Fold, Folded, Hop, Schedule, Transfers};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::memory::{self, Shortage};
use crate::support::units::{Bytes, Picos};
use std::sync::Arc;
use timeline::{Timeline, Written};
use twins::same_links;

/// Why a schedule cannot be replayed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SimError {
    /// The other fabric lacks links that the schedule uses; each is named by its ends.
    #[error("the topology lacks {}; restore what is missing, or synthesize a new schedule for it", name_links(.0))]
    MissingLinks(Vec<String>),
    /// The other fabric lacks an NPU that takes part.
    #[error(
        "NPU {0} takes part in the schedule, but is missing or has failed in the topology; synthesize a new schedule for it"
    )]
    MissingNpu(NodeId),
    /// The schedule starts or ends transfers at a switch that only forwards in the other fabric.
    #[error(
        "the schedule needs switch {0:?} to reduce, and in this topology it only forwards; add it to --reducing-switches, or synthesize a new schedule"
    )]
    NotReducing(String),
    /// At these speeds no timing keeps both the links' order and the order of reads and writes.
    #[error("at these link speeds the schedule would overwrite data before it is sent; synthesize a new schedule")]
    Unordered,
    /// The time is past [`Picos::LIMIT`].
    #[error("the schedule would take more than 11 days; check the units of the size and the bandwidths")]
    TooLong,
    /// The simulator's tables do not fit in memory.
    #[error("simulating it takes {}", Shortage { needed: *needed, limit: *limit })]
    TooLarge {
        /// An estimate, with what the process holds already.
        needed: Bytes,
        /// What the process may use.
        limit: Bytes,
    },
}

impl SimError {
    fn too_large(Shortage { needed, limit }: Shortage) -> Self {
        Self::TooLarge { needed, limit }
    }
}

fn name_links(links: &[String]) -> String {
    const SHOWN: usize = 12;
    let names = links[..links.len().min(SHOWN)].join(", ");
    match links.len() {
        1 => format!("link {names}, which the schedule uses"),
        count if count <= SHOWN => format!("{count} links that the schedule uses: {names}"),
        count => format!("{count} links that the schedule uses: {names} and {} more", count - SHOWN),
    }
}

/// Closes the idle gaps of a verified schedule. The result is never slower.
pub fn simulate(schedule: &Schedule) -> Result<Schedule, SimError> {
    if let Body::Listed(list) = &schedule.body {
        memory::check_more(list.memory()).map_err(SimError::too_large)?;
    }
    simulate_on(schedule.clone(), schedule.topology.clone())
}

/// Replays a verified schedule on `topology`. On another fabric links match by their ends, parallel ones by position.
pub fn simulate_on(mut schedule: Schedule, topology: Arc<Topology>) -> Result<Schedule, SimError> {
    if let Some(time) = time_without_gaps(&schedule, &topology) {
        return Ok(Schedule { time, ..schedule });
    }
    let links =
        if topology == schedule.topology { same_links(&topology) } else { twins::links_in(&schedule, &topology)? };
    let list = match &mut schedule.body {
        Body::Listed(list) => std::mem::take(list),
        Body::Generated(_) => schedule.transfers().into_owned(),
    };
    let (list, time) = earliest(&schedule, list, None, &topology, &links)?;
    memory::check_more(list.sorting_memory()).map_err(SimError::too_large)?;
    Ok(Schedule { topology, body: Body::Listed(list.sorted()), time, ..schedule })
}

/// Whether a replay of a verified schedule on `topology` would change nothing.
pub fn leaves_alone(schedule: &Schedule, topology: &Topology) -> bool {
    time_without_gaps(schedule, topology).is_some()
}

fn time_without_gaps(schedule: &Schedule, topology: &Topology) -> Option<Picos> {
    let Body::Listed(list) = &schedule.body else { return None };
    (*topology == *schedule.topology).then(|| tight::time(topology, &schedule.layout, list))?
}

/// As [`simulate`]. All the translates of a transfer wait for translates of the same ones, so they start together.
pub(crate) fn simulate_folded(Folded { base, fold }: &Folded) -> Result<Folded, SimError> {
    let links = same_links(&base.topology);
    let (list, time) = earliest(base, base.transfers().into_owned(), Some(fold), &base.topology, &links)?;
    Ok(Folded { base: Schedule { body: Body::Listed(list), time, ..base.clone() }, fold: fold.clone() })
}

/// Passes if there is memory for a listed schedule's [`Usage`], and for its [`critical_path`] if that is wanted.
pub fn check_report_memory(schedule: &Schedule, with_critical_path: bool) -> Result<(), SimError> {
    let chain = if with_critical_path { critical::memory(&schedule.transfers()) } else { Bytes(0) };
    memory::check_more(usage::memory(schedule).max(chain)).map_err(SimError::too_large)
}

/// The transfers as listed, each at its earliest time on `topology`, and their last arrival.
fn earliest(
    schedule: &Schedule,
    mut list: Transfers,
    fold: Option<&Fold>,
    topology: &Topology,
    links: &[LinkId],
) -> Result<(Transfers, Picos), SimError> {
    memory::check_more(Timeline::memory(&list)).map_err(SimError::too_large)?;
    let written = Written { topology: &schedule.topology, layout: &schedule.layout, transfers: &list, fold };
    let mut timeline = Timeline::new(written, topology, links);
    let time = match cells::run(written, &mut timeline) {
        Some(time) => time,
        None => replay::run(written, &mut timeline)?,
    };
    let starts = timeline.starts;
    for (hop, start) in list.hops_mut().iter_mut().zip(starts) {
        *hop = Hop { link: links[hop.link.index()], start };
    }
    if time > Picos::LIMIT { Err(SimError::TooLong) } else { Ok((list, time)) }
}
