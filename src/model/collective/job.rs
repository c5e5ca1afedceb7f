//! A request for a collective, and its check against a fabric.

use super::{Chunk, Kind, Party};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use std::num::NonZeroU32;

/// Into how many pieces each rank's share is cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chunking {
    /// The search chooses, and may cut unevenly.
    #[default]
    Auto,
    /// This many equal pieces.
    Fixed(NonZeroU32),
}

/// The most pieces of one share.
pub(super) const MAX_PIECES: u32 = 1 << 20;

/// A collective as the user asks for it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Collective {
    /// Which collective.
    pub kind: Kind,
    /// The larger buffer of one rank, as nccl-tests counts it. Unused by [`Kind::Custom`].
    pub size: Bytes,
    /// Into how many pieces each share is cut.
    pub chunks: Chunking,
    /// The root, as a position in each group.
    pub root: u32,
    /// Each group's NPUs in rank order. Empty means one group of all healthy NPUs.
    pub groups: Vec<Vec<NodeId>>,
    /// Whether healthy NPUs outside a group may forward its data.
    pub relay: bool,
    /// The chunks of a [`Kind::Custom`] collective.
    pub(crate) custom: Vec<Chunk>,
}

impl Collective {
    /// A collective over all healthy NPUs, with automatic chunking.
    pub fn new(kind: Kind, size: Bytes) -> Self {
        Self { kind, size, chunks: Chunking::Auto, root: 0, groups: Vec::new(), relay: true, custom: Vec::new() }
    }
}

impl Default for Collective {
    /// A 1 GiB all-gather.
    fn default() -> Self {
        Self::new(Kind::AllGather, Bytes(1 << 30))
    }
}

/// Why a collective does not fit a fabric.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum JobError {
    /// The size is zero or past [`Bytes::LIMIT`].
    #[error("a size of {} bytes is out of range; give one from 1 byte to 1 PiB", .0.0)]
    Size(Bytes),
    /// [`Chunking::Fixed`] asks for too many pieces.
    #[error(
        "{pieces} pieces of each share make about {:.1e} chunks, but the limit is {MAX_PIECES} pieces; lower --chunks",
        f64::from(*.pieces) * *.shares as f64
    )]
    Pieces { pieces: u32, shares: u64 },
    /// A group lists no NPU.
    #[error("group {group} has no ranks; list at least one NPU")]
    EmptyGroup { group: usize },
    /// A rank is no NPU of the fabric.
    #[error("NPU {npu} does not exist; the NPUs are 0 to {last}")]
    UnknownNpu { npu: NodeId, last: NodeId },
    /// A rank is a failed NPU.
    #[error("NPU {npu} has failed and cannot take part; leave it out")]
    FailedNpu { npu: NodeId },
    /// A group lists an NPU twice.
    #[error("NPU {npu} is listed twice in group {group}; list each rank once")]
    RepeatedRank { npu: NodeId, group: usize },
    /// The root is past the end of a group.
    #[error("root {root} is outside group {group}: the root is a position in the group, so give one from 0 to {last}")]
    Root { root: u32, group: usize, last: usize },
    /// A custom collective lists no chunk.
    #[error(
        "a custom collective needs chunks; list them in a collective file, each with bytes, sources and destinations"
    )]
    NoChunks,
    /// A chunk has no source or no destination.
    #[error("chunk {chunk} has no {what}; list at least one NPU")]
    EmptyParty { chunk: usize, what: &'static str },
    /// A chunk lists a source or a destination twice.
    #[error("chunk {chunk} lists NPU {npu} twice among its {what}s; list it once")]
    RepeatedParty { chunk: usize, npu: NodeId, what: &'static str },
    /// A chunk names an NPU outside its group.
    #[error(
        "chunk {chunk} names NPU {npu}, which is not in its group; add it to the ranks or take it out of the chunk"
    )]
    Outsider { chunk: usize, npu: NodeId },
    /// A chunk names a group that does not exist.
    #[error("chunk {chunk} names group {group}, but the groups are 0 to {last}")]
    UnknownGroup { chunk: usize, group: u32, last: usize },
}

/// A collective whose ranks all exist and work.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub kind: Kind,
    /// For a custom collective, the sum of its chunks.
    pub size: Bytes,
    pub root: u32,
    /// Never empty. Groups may overlap.
    pub groups: Vec<Vec<NodeId>>,
    pub relay: bool,
    pub custom: Vec<Chunk>,
    /// What each round costs, if its schedule was searched for a framework's rounds.
    pub round_cost: Option<Picos>,
}

impl Job {
    /// Checks `collective` against the NPUs of `topology`.
    pub fn new(collective: &Collective, topology: &Topology) -> Result<Self, JobError> {
        let Collective { kind, root, relay, .. } = *collective;
        let mut groups = collective.groups.clone();
        if groups.is_empty() {
            groups.push(topology.healthy_npus().collect());
        }
        for (group, ranks) in groups.iter().enumerate() {
            check_group(group, ranks, root, topology)?;
        }
        let custom = if kind.is_custom() { collective.custom.clone() } else { Vec::new() };
        if kind.is_custom() && custom.is_empty() {
            return Err(JobError::NoChunks);
        }
        let size = if kind.is_custom() { custom.iter().map(|chunk| chunk.bytes).sum() } else { collective.size };
        let job = Self { kind, size, root, groups, relay, custom, round_cost: None };
        job.check_chunks(&job.custom)?;
        check_size(size)?;
        match collective.chunks {
            Chunking::Fixed(pieces) if pieces.get() > MAX_PIECES => {
                Err(JobError::Pieces { pieces: pieces.get(), shares: job.share_count() })
            }
            _ => Ok(job),
        }
    }

    /// Checks that each chunk has a size, and sources and destinations within its group.
    pub(super) fn check_chunks(&self, chunks: &[Chunk]) -> Result<(), JobError> {
        let groups: Vec<_> = self.groups.iter().map(|ranks| sorted(ranks)).collect();
        for (index, chunk) in chunks.iter().enumerate() {
            check_size(chunk.bytes)?;
            let unknown = JobError::UnknownGroup { chunk: index, group: chunk.group, last: groups.len() - 1 };
            let members = groups.get(chunk.group as usize).ok_or(unknown)?;
            for (what, party) in [("source", &chunk.sources), ("destination", &chunk.destinations)] {
                let npus = match party {
                    Party::All => continue,
                    listed => listed.npus(members),
                };
                if npus.is_empty() {
                    return Err(JobError::EmptyParty { chunk: index, what });
                }
                if let Some(&npu) = npus.iter().find(|npu| members.binary_search(npu).is_err()) {
                    return Err(JobError::Outsider { chunk: index, npu });
                }
                if let Some(npu) = repeated(npus) {
                    return Err(JobError::RepeatedParty { chunk: index, npu, what });
                }
            }
        }
        Ok(())
    }

    /// Whether every chunk has one source and one destination.
    pub fn is_point_to_point(&self) -> bool {
        let is_one = |chunk: &Chunk, party: &Party| party.npus(&self.groups[chunk.group as usize]).len() == 1;
        let is_send = |chunk: &Chunk| is_one(chunk, &chunk.sources) && is_one(chunk, &chunk.destinations);
        self.kind.is_personal() || self.kind.is_custom() && self.custom.iter().all(is_send)
    }

    /// The moves of a chunk that any schedule makes with one piece to a share: all sources but one must send it, and all
    /// destinations but one must receive it.
    pub fn least_moves(&self) -> f64 {
        let crossings = f64::from(self.kind.phases() + u32::from(self.kind.is_personal()));
        let in_group = |ranks: f64| crossings * (ranks - 1.0) * if self.kind.has_root() { 1.0 } else { ranks };
        let custom = self.custom.iter().map(|chunk| {
            let group = &self.groups[chunk.group as usize];
            (chunk.sources.npus(group).len() + chunk.destinations.npus(group).len() - 2) as f64
        });
        self.groups.iter().map(|ranks| in_group(ranks.len() as f64)).chain(custom).sum()
    }

    /// The number of distinct NPUs that take part.
    pub fn ranks(&self) -> usize {
        let mut npus = sorted(&self.groups.concat());
        npus.dedup();
        npus.len()
    }
}

fn check_size(size: Bytes) -> Result<(), JobError> {
    if (Bytes(1)..=Bytes::LIMIT).contains(&size) { Ok(()) } else { Err(JobError::Size(size)) }
}

fn check_group(group: usize, ranks: &[NodeId], root: u32, topology: &Topology) -> Result<(), JobError> {
    let last = ranks.len().checked_sub(1).ok_or(JobError::EmptyGroup { group })?;
    for &npu in ranks {
        if !topology.is_npu(npu) {
            return Err(JobError::UnknownNpu { npu, last: NodeId(topology.npus() - 1) });
        }
        if topology.is_failed(npu) {
            return Err(JobError::FailedNpu { npu });
        }
    }
    if let Some(npu) = repeated(ranks) {
        return Err(JobError::RepeatedRank { npu, group });
    }
    if root as usize > last {
        return Err(JobError::Root { root, group, last });
    }
    Ok(())
}

fn sorted(npus: &[NodeId]) -> Vec<NodeId> {
    let mut npus = npus.to_vec();
    npus.sort_unstable();
    npus
}

fn repeated(npus: &[NodeId]) -> Option<NodeId> {
    if npus.is_sorted_by(|a, b| a < b) {
        return None;
    }
    sorted(npus).windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}
