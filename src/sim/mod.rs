//! The link simulator. It keeps a schedule's dependencies and each link's order, and starts every hop
//! as early as they allow.

mod critical;
mod lockstep;
mod replay;
mod scratch;
mod usage;

pub use critical::{Cause, Step, critical_path};
pub(crate) use lockstep::Lockstep;
pub use usage::Usage;

use crate::schedule::{Body, Folded, Schedule};
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;
use replay::Replay;
use rustc_hash::FxHashMap;
use std::sync::Arc;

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
    /// At these speeds no timing keeps both the links' order and the order of reads and writes.
    #[error("at these link speeds the schedule would overwrite data before it is sent; synthesize a new schedule")]
    Unordered,
    /// The time is past [`Picos::LIMIT`].
    #[error("the schedule would take more than 11 days; check the units of the size and the bandwidths")]
    TooLong,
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
    retime(schedule, schedule.topology.clone(), &same_links(&schedule.topology))
}

/// As [`simulate`]. All the translates of a transfer wait for translates of the same ones, so they start together.
pub(crate) fn simulate_folded(Folded { base, fold }: &Folded) -> Result<Folded, SimError> {
    let (written, links) = (base.transfers(), same_links(&base.topology));
    let (transfers, time) = Replay::new(base, &written, &base.topology, &links, Some(fold)).run()?.into_transfers();
    let (topology, layout) = (base.topology.clone(), base.layout.clone());
    Ok(Folded { base: Schedule { topology, layout, body: Body::Listed(transfers), time }, fold: fold.clone() })
}

fn same_links(topology: &Topology) -> Vec<LinkId> {
    (0..topology.links().len() as u32).map(LinkId).collect()
}

/// Replays a verified schedule on another fabric. Links match by their ends, parallel ones by position.
pub fn simulate_on(schedule: &Schedule, topology: Arc<Topology>) -> Result<Schedule, SimError> {
    let mut used = vec![false; schedule.topology.links().len()];
    schedule.transfers().hops().iter().for_each(|hop| used[hop.link.index()] = true);
    let matched = match_links(&schedule.topology, &topology);
    let missing = (0..).map(LinkId).zip(&matched).filter(|(id, twin)| used[id.index()] && twin.is_none());
    let missing: Vec<_> = missing.map(|(id, _)| schedule.topology.link_label(id)).collect();
    if !missing.is_empty() {
        return Err(SimError::MissingLinks(missing));
    }
    let mut ranks = schedule.layout.job.groups.iter().flatten();
    if let Some(&npu) = ranks.find(|&&npu| !topology.is_npu(npu) || topology.is_failed(npu)) {
        return Err(SimError::MissingNpu(npu));
    }
    let links: Vec<_> = matched.into_iter().map(|twin| twin.unwrap_or(LinkId(0))).collect();
    retime(schedule, topology, &links)
}

/// Each link's twin in `new`. A switch is found by its name, or if `new` has none of the names, by position.
fn match_links(old: &Topology, new: &Topology) -> Vec<Option<LinkId>> {
    let by_name: FxHashMap<_, _> = new.switches().iter().zip(0..).collect();
    let named = old.switches() != new.switches() && old.switches().iter().any(|name| by_name.contains_key(name));
    let twin = |node: NodeId| match node.0.checked_sub(old.npus()) {
        None => new.is_npu(node).then_some(node),
        Some(switch) if named => by_name.get(&old.switches()[switch as usize]).map(|twin| NodeId(new.npus() + twin)),
        Some(switch) => Some(NodeId(new.npus() + switch)),
    };
    let mut unmatched: FxHashMap<_, Vec<LinkId>> = FxHashMap::default();
    for &id in new.working_links().iter().rev() {
        unmatched.entry((new.link(id).from, new.link(id).to)).or_default().push(id);
    }
    old.links().iter().map(|link| unmatched.get_mut(&(twin(link.from)?, twin(link.to)?))?.pop()).collect()
}

fn retime(schedule: &Schedule, topology: Arc<Topology>, links: &[LinkId]) -> Result<Schedule, SimError> {
    let written = schedule.transfers();
    let (transfers, time) = Replay::new(schedule, &written, &topology, links, None).run()?.into_transfers();
    if time > Picos::LIMIT {
        return Err(SimError::TooLong);
    }
    Ok(Schedule { topology, layout: schedule.layout.clone(), body: Body::Listed(transfers.sorted()), time })
}
