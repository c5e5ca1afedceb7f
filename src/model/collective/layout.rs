//! A job cut into chunks.

use super::{Chunk, Job, JobError, Party, Role};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use itertools::Itertools;
use std::fmt;

/// Pieces are whole elements of the widest type, so that any type can be reduced.
pub const ELEMENT_BYTES: u64 = 8;

/// A chunk's position in its schedule's list of chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkId(pub u32);

impl ChunkId {
    /// This id as an array index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for ChunkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Job {
    /// What must move, uncut: one entry for each share that `--chunks` cuts.
    pub fn shares(&self) -> Vec<Chunk> {
        self.shares_of(usize::MAX)
    }

    /// Where each rank has shares of its own, only those of the first `owners`.
    fn shares_of(&self, owners: usize) -> Vec<Chunk> {
        let mut shares = self.custom.clone();
        for (group, ranks) in (0..).zip(&self.groups) {
            let bytes = self.share_bytes(ranks.len());
            let mut add = |sources, destinations| {
                let (source_offset, destination_offset) = (Bytes(0), Bytes(0));
                shares.push(Chunk { bytes, group, sources, destinations, source_offset, destination_offset });
            };
            let root = ranks[self.root as usize];
            let each = || ranks.iter().map(|&npu| Party::One(npu));
            let others = |npu| each().filter(move |other| *other != Party::One(npu));
            match self.kind.roles() {
                Some((Role::Each, Role::All)) => each().take(owners).for_each(|rank| add(rank, Party::All)),
                Some((Role::All, Role::Each)) => each().take(owners).for_each(|rank| add(Party::All, rank)),
                Some((Role::All, Role::All)) => each().take(owners).for_each(|_| add(Party::All, Party::All)),
                Some((Role::Each, Role::Each)) => {
                    for &from in ranks.iter().take(owners) {
                        others(from).for_each(|to| add(Party::One(from), to));
                    }
                }
                Some((Role::Root, Role::All)) => add(Party::One(root), Party::All),
                Some((Role::All, Role::Root)) => add(Party::All, Party::One(root)),
                Some((_, Role::Root)) => others(root).for_each(|rank| add(rank, Party::One(root))),
                Some((Role::Root, _)) => others(root).for_each(|rank| add(Party::One(root), rank)),
                None => {}
            }
        }
        shares
    }

    /// The length of [`Self::shares`], without building it.
    pub fn share_count(&self) -> u64 {
        let owners = |ranks: u64| if self.kind.has_root() { 1 } else { ranks };
        let per_group = |ranks: u64| match self.kind {
            kind if kind.is_custom() => 0,
            kind if kind.is_personal() => owners(ranks) * (ranks - 1),
            _ => owners(ranks),
        };
        self.custom.len() as u64 + self.groups.iter().map(|ranks| per_group(ranks.len() as u64)).sum::<u64>()
    }

    /// The bytes of one share in a group of `ranks`.
    pub fn share_bytes(&self, ranks: usize) -> Bytes {
        if self.kind.has_one_share() { self.size } else { Bytes(self.size.0.div_ceil(ranks as u64)) }
    }
}

/// The chunks' sizes alone. A pass over millions of transfers then reads little memory, and none if they are equal.
pub(crate) enum Sizes {
    Equal(Bytes),
    Each(Vec<Bytes>),
}

impl Sizes {
    pub fn new(layout: &Layout) -> Self {
        let sizes = || layout.chunks.iter().map(|chunk| chunk.bytes);
        sizes().all_equal_value().map_or_else(|_| Self::Each(sizes().collect()), Self::Equal)
    }

    /// As [`Layout::bytes`].
    #[inline]
    pub fn of(&self, chunks: &[ChunkId]) -> Bytes {
        match self {
            Self::Equal(bytes) => *bytes * chunks.len() as u64,
            Self::Each(sizes) => chunks.iter().map(|chunk| sizes[chunk.index()]).sum(),
        }
    }
}

/// A job and the chunks that it is cut into.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub job: Job,
    pub chunks: Vec<Chunk>,
}

impl Layout {
    /// Checks chunks that come from outside. Whether they add up to the job is the verifier's question.
    pub fn new(job: Job, chunks: Vec<Chunk>) -> Result<Self, JobError> {
        job.check_chunks(&chunks)?;
        Ok(Self { job, chunks })
    }

    /// Cuts every share into one piece per weight, in proportion to the weights.
    pub fn cut(job: &Job, weights: &[u32]) -> Self {
        Self::cut_shares(job, job.shares(), |_| weights)
    }

    /// Cuts the largest share into so many equal pieces, and the others into pieces that are no larger.
    pub(crate) fn cut_by_size(job: &Job, pieces: u32) -> Self {
        let (shares, weights) = (job.shares(), vec![1; pieces as usize]);
        let piece = shares.iter().map(|share| share.bytes.0).max().unwrap_or(1).div_ceil(pieces.into()).max(1);
        Self::cut_shares(job, shares, |share| &weights[..share.bytes.0.div_ceil(piece) as usize])
    }

    /// Cuts the whole buffer of an all-reduce, with no regard to the ranks.
    pub fn cut_whole(job: &Job, weights: &[u32]) -> Self {
        let buffers = Job { kind: super::Kind::Reduce, ..job.clone() }.shares().into_iter();
        Self::cut_shares(job, buffers.map(|buffer| Chunk { destinations: Party::All, ..buffer }).collect(), |_| weights)
    }

    /// The first chunks of [`Self::cut`]: those of the first `owners` ranks, which stand for all in a folded schedule.
    pub fn cut_first_ranks(job: &Job, owners: usize, weights: &[u32]) -> Self {
        Self::cut_shares(job, job.shares_of(owners), |_| weights)
    }

    fn cut_shares<'w>(job: &Job, shares: Vec<Chunk>, weights_of: impl Fn(&Chunk) -> &'w [u32]) -> Self {
        let mut chunks = Vec::with_capacity(shares.iter().map(|share| weights_of(share).len()).sum());
        for share in shares {
            let (weights, mut done) = (weights_of(&share), Bytes(0));
            let total: u128 = weights.iter().map(|&weight| u128::from(weight)).sum();
            for &weight in weights {
                let exact = (u128::from(share.bytes.0) * u128::from(weight)).div_ceil(total) as u64;
                let mut piece = Chunk { bytes: Bytes(exact.next_multiple_of(ELEMENT_BYTES)), ..share.clone() };
                // A custom chunk has neighbours in its buffers, so it is never padded.
                if job.kind.is_custom() {
                    piece.bytes = piece.bytes.min(share.bytes - done);
                    piece.source_offset += done;
                    piece.destination_offset += done;
                    done += piece.bytes;
                }
                if piece.bytes > Bytes(0) {
                    chunks.push(piece);
                }
            }
        }
        Self { job: job.clone(), chunks }
    }

    #[inline]
    pub fn chunk(&self, id: ChunkId) -> &Chunk {
        &self.chunks[id.index()]
    }

    /// Rounded up, and at least 1.
    pub fn pieces_per_share(&self) -> u32 {
        (self.chunks.len() as u64).div_ceil(self.job.share_count().max(1)).max(1) as u32
    }

    /// Every chunk's id.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ChunkId> + ExactSizeIterator + use<> {
        (0..self.chunks.len() as u32).map(ChunkId)
    }

    /// The NPUs that start with a part of the chunk.
    #[inline]
    pub fn sources(&self, id: ChunkId) -> &[NodeId] {
        let chunk = self.chunk(id);
        chunk.sources.npus(&self.job.groups[chunk.group as usize])
    }

    /// The NPUs that must end with the whole chunk.
    #[inline]
    pub fn destinations(&self, id: ChunkId) -> &[NodeId] {
        let chunk = self.chunk(id);
        chunk.destinations.npus(&self.job.groups[chunk.group as usize])
    }

    /// The size of a message that carries `chunks`.
    #[inline]
    pub fn bytes(&self, chunks: &[ChunkId]) -> Bytes {
        match chunks {
            &[only] => self.chunk(only).bytes,
            _ => chunks.iter().map(|&id| self.chunk(id).bytes).sum(),
        }
    }
}
