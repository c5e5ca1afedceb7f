//! What one group among several may use, and its bound on its own.
//!
//! Take the other groups' chunks out of a schedule, and a schedule of this group is left that is no slower.
//! So each group's own bound holds for all, on the fabric that this group may use.

use super::budget::Budget;
use super::{Bound, highest};
use crate::model::collective::{Chunk, Job, Party};
use crate::model::topology::{NodeId, Topology};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

/// The least work that a group gets, for each node and link of its fabric.
const LEAST_WORK: usize = 40;

/// Without relays, an NPU that is in no group is as good as failed. Links keep their ids.
pub fn usable<'a>(topology: &'a Topology, job: &Job) -> Cow<'a, Topology> {
    if job.relay {
        return Cow::Borrowed(topology);
    }
    let (mut parts, mut idle) = (topology.to_builder(), vec![true; topology.npus() as usize]);
    job.groups.iter().flatten().for_each(|rank| idle[rank.index()] = false);
    parts.failed_npus.extend(topology.healthy_npus().filter(|npu| idle[npu.index()]));
    parts.build().map_or(Cow::Borrowed(topology), Cow::Owned)
}

/// The nodes of a [`usable`] fabric that each group's data may pass.
pub struct Relays<'a> {
    topology: &'a Topology,
    /// Each (group, rank), if groups differ in what they may use.
    ranks: Option<FxHashSet<(u32, NodeId)>>,
}

impl<'a> Relays<'a> {
    pub fn new(topology: &'a Topology, job: &Job) -> Self {
        let ranks = (0..).zip(&job.groups).flat_map(|(group, ranks)| ranks.iter().map(move |&npu| (group, npu)));
        Self { topology, ranks: (!job.relay && job.groups.len() > 1).then(|| ranks.collect()) }
    }

    pub fn differ(&self) -> bool {
        self.ranks.is_some()
    }

    #[inline]
    pub fn allow(&self, group: u32, node: NodeId) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| !self.topology.is_npu(node) || ranks.contains(&(group, node)))
    }
}

/// The highest bound that `solve` finds for one group with the work that it is given.
pub fn bound(
    topology: &Topology,
    job: &Job,
    budget: &mut Budget,
    solve: impl Fn(&Topology, &Job, usize) -> Option<Bound>,
) -> Option<Bound> {
    let alone = |ranks: &Vec<_>| Job { groups: vec![ranks.clone()], custom: Vec::new(), ..*job };
    let mut jobs: Vec<_> = job.groups.iter().map(alone).collect();
    job.custom.iter().for_each(|chunk| jobs[chunk.group as usize].custom.push(Chunk { group: 0, ..chunk.clone() }));
    let (whole, mut bounds) = (budget.left(), Vec::new());
    for own in &jobs {
        let small = (!job.relay).then(|| cut_out(topology, own)).flatten();
        let (fabric, renamed) = small.as_ref().map_or((topology, own), |(fabric, job)| (fabric, job));
        let work = (whole / jobs.len()).max(LEAST_WORK * (fabric.nodes() + fabric.links().len()));
        if !budget.spend(work) {
            break;
        }
        bounds.extend(solve(fabric, renamed, work).map(|bound| (bound, own)));
    }
    if job.relay {
        return highest(bounds.into_iter().map(|(bound, _)| Some(bound)));
    }
    // The slowest is solved again in the whole fabric, so that its bottleneck has the user's numbers.
    let (_, own) = bounds.into_iter().min_by_key(|(bound, _)| std::cmp::Reverse(bound.time))?;
    let bound = solve(&usable(topology, own), own, whole)?;
    let group = jobs.iter().position(|other| other == own)?;
    Some(Bound { bottleneck: format!("{}, for group {group} without relays", bound.bottleneck), ..bound })
}

/// One group's ranks and the switches that they reach, numbered anew, so that a small group is little work.
fn cut_out(topology: &Topology, job: &Job) -> Option<(Topology, Job)> {
    let mut nodes = job.groups[0].clone();
    let mut ids: FxHashMap<_, _> = nodes.iter().copied().zip((0..).map(NodeId)).collect();
    let (mut parts, mut done) = (Topology::builder(nodes.len() as u32), 0);
    while let Some(&node) = nodes.get(done) {
        for link in topology.outgoing(node).iter().map(|&id| topology.link(id)) {
            if !topology.is_npu(link.to) && !ids.contains_key(&link.to) {
                let switch = parts.switch("");
                parts.reducing_switches.extend(topology.reduces(link.to).then_some(switch));
                ids.insert(link.to, switch);
                nodes.push(link.to);
            }
            if let Some(&to) = ids.get(&link.to) {
                parts.link(NodeId(done as u32), to, link.bandwidth, link.latency);
            }
        }
        done += 1;
    }
    let rename = |npus: &[NodeId]| npus.iter().map(|npu| ids[npu]).collect::<Vec<_>>();
    let party = |party: &Party| Party::of(&rename(party.npus(&job.groups[0])));
    let chunk =
        |chunk: &Chunk| Chunk { sources: party(&chunk.sources), destinations: party(&chunk.destinations), ..*chunk };
    let job = Job { groups: vec![rename(&job.groups[0])], custom: job.custom.iter().map(chunk).collect(), ..*job };
    Some((parts.build().ok()?, job))
}
