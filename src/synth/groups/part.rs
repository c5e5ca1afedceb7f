//! Some groups and their links as a small problem of their own, and the way back to the whole.

use super::routes::GroupSet;
use crate::model::collective::{Chunk, ChunkId, Job, Party};
use crate::model::schedule::{Hop, Schedule, Transfers};
use crate::model::topology::{Link, LinkId, NodeId, Topology};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A part in its own numbering: the ranks in order, then the relays, then the switches.
#[derive(PartialEq)]
pub struct Pattern {
    pub topology: Arc<Topology>,
    pub job: Job,
}

/// Where a pattern lies in the whole: the id there of each of its groups, nodes and links.
pub struct Part {
    pub pattern: usize,
    groups: Vec<u32>,
    nodes: Vec<NodeId>,
    pub links: Vec<LinkId>,
}

impl Part {
    /// Adds its pattern to `patterns`, unless an equal one is there.
    pub fn new(
        whole: &Topology,
        job: &Job,
        GroupSet { groups, mut links }: GroupSet,
        patterns: &mut Vec<Pattern>,
    ) -> Self {
        let ranks = || groups.iter().map(|&group| &job.groups[group as usize]);
        let mut ends: Vec<_> = links.iter().flat_map(|&id| [whole.link(id).from, whole.link(id).to]).collect();
        ends.sort_unstable();
        let (mut nodes, mut own) = (Vec::new(), FxHashMap::default());
        for node in ranks().flatten().copied().chain(ends) {
            own.entry(node).or_insert_with(|| {
                nodes.push(node);
                NodeId(nodes.len() as u32 - 1)
            });
        }
        let moved =
            |id: LinkId| Link { from: own[&whole.link(id).from], to: own[&whole.link(id).to], ..*whole.link(id) };
        links.sort_by_key(|&id| (moved(id).from, moved(id).to));

        let npus = nodes.partition_point(|&node| whole.is_npu(node));
        let mut parts = Topology::builder(npus as u32);
        (parts.link_model, parts.startup) = (whole.link_model(), whole.startup());
        parts.switches = (npus..nodes.len()).map(|node| format!("switch{node}")).collect();
        parts.reducing_switches =
            (0..).map(NodeId).zip(&nodes).filter(|(_, node)| whole.reduces(**node)).map(|it| it.0).collect();
        parts.links = links.iter().map(|&id| moved(id)).collect();
        let own_groups = ranks().map(|ranks| ranks.iter().map(|rank| own[rank]).collect()).collect();
        let party = |party: &Party| match party {
            Party::All => Party::All,
            listed => Party::of(&Vec::from_iter(listed.npus(&[]).iter().map(|npu| own[npu]))),
        };
        let chunk = |chunk: &Chunk| {
            let group = groups.binary_search(&chunk.group).ok()? as u32;
            Some(Chunk { group, sources: party(&chunk.sources), destinations: party(&chunk.destinations), ..*chunk })
        };
        let custom: Vec<_> = job.custom.iter().filter_map(chunk).collect();
        let size = if job.kind.is_custom() { custom.iter().map(|chunk| chunk.bytes).sum() } else { job.size };
        let new = Pattern {
            topology: Arc::new(parts.build().expect("a part of a fabric is a fabric")),
            job: Job { groups: own_groups, custom, size, ..*job },
        };
        let pattern = patterns.iter().position(|known| *known == new).unwrap_or_else(|| {
            patterns.push(new);
            patterns.len() - 1
        });
        Self { pattern, groups, nodes, links }
    }

    /// Adds the chunks and the transfers of its pattern's `schedule` to those of the whole.
    pub fn copy(&self, schedule: &Schedule, chunks: &mut Vec<Chunk>, transfers: &mut Transfers) {
        let first = chunks.len() as u32;
        let party = |party: &Party| match party {
            Party::All => Party::All,
            listed => Party::of(&Vec::from_iter(listed.npus(&[]).iter().map(|npu| self.nodes[npu.index()]))),
        };
        chunks.extend(schedule.layout.chunks.iter().map(|chunk| Chunk {
            group: self.groups[chunk.group as usize],
            sources: party(&chunk.sources),
            destinations: party(&chunk.destinations),
            ..*chunk
        }));
        let (mut carried, mut hops) = (Vec::new(), Vec::new());
        schedule.for_each_transfer(|transfer| {
            carried.clear();
            carried.extend(transfer.chunks.iter().map(|chunk| ChunkId(first + chunk.0)));
            hops.clear();
            hops.extend(transfer.hops.iter().map(|hop| Hop { link: self.links[hop.link.index()], ..*hop }));
            transfers.push(transfer.op, &carried, &hops);
        });
    }
}
