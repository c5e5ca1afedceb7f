//! Finds a schedule's links in another fabric.

use super::SimError;
use crate::model::schedule::Schedule;
use crate::model::topology::{LinkId, NodeId, Topology};
use rustc_hash::FxHashMap;

pub fn same_links(topology: &Topology) -> Vec<LinkId> {
    (0..topology.links().len() as u32).map(LinkId).collect()
}

/// Each written link's twin in `topology`, which must have every link and NPU that the schedule uses.
pub fn links_in(schedule: &Schedule, topology: &Topology) -> Result<Vec<LinkId>, SimError> {
    let mut used = vec![false; schedule.topology.links().len()];
    schedule.transfers().hops().iter().for_each(|hop| used[hop.link.index()] = true);
    let matched = match_links(&schedule.topology, topology);
    let missing = (0..).map(LinkId).zip(&matched).filter(|(id, twin)| used[id.index()] && twin.is_none());
    let hosts = schedule.topology.host_names();
    let missing: Vec<_> = missing.map(|(id, _)| hosts.link_label(id)).collect();
    if !missing.is_empty() {
        return Err(SimError::MissingLinks(missing));
    }
    let mut ranks = schedule.layout.job.groups.iter().flatten();
    if let Some(&npu) = ranks.find(|&&npu| !topology.is_npu(npu) || topology.is_failed(npu)) {
        return Err(SimError::MissingNpu(npu));
    }
    let twins: Vec<_> = matched.into_iter().map(|twin| twin.unwrap_or(LinkId(0))).collect();
    if !schedule.topology.reducing_switches().is_empty() {
        let transfers = schedule.transfers();
        let mut ends = transfers.iter().map(|it| topology.link(twins[it.hops[it.hops.len() - 1].link.index()]).to);
        if let Some(switch) = ends.find(|&end| !topology.holds(end)) {
            return Err(SimError::NotReducing(topology.label(switch)));
        }
    }
    Ok(twins)
}

/// Each link's twin in `new`. A switch is found by its name, or if `new` has none of the names, by position.
pub fn match_links(old: &Topology, new: &Topology) -> Vec<Option<LinkId>> {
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
