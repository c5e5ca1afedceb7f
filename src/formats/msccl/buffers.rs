//! Where each chunk lies in a rank's input and output.

use super::program::{Buffer, Location, MAX_CHUNKS};
use super::{Dialect, Misfit, Placement};
use crate::model::collective::{ChunkId, Job, Kind, Layout, Role};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use rustc_hash::FxHashMap;

const MAX_RANKS: usize = 1024;
pub const WIDEST_ELEMENT: u64 = 8;

/// How a job's larger buffer is cut.
#[derive(Clone, Copy)]
pub struct Division {
    kind: Kind,
    size: Bytes,
    ranks: u64,
    /// In chunks.
    pub length: u64,
}

impl Division {
    /// The division with `pieces` chunks per share, if the runtime would pick a file of it for this job.
    pub fn with_pieces(job: &Job, pieces: u32, dialect: Dialect) -> Result<Self, Misfit> {
        let shares = if job.kind.has_one_share() { 1 } else { job.groups[0].len() as u64 };
        Self::new(job, shares * u64::from(pieces), dialect)
    }

    fn new(job: &Job, length: u64, dialect: Dialect) -> Result<Self, Misfit> {
        check_job(job, dialect)?;
        if length > MAX_CHUNKS as u64 {
            return Err(Misfit::Limit { rank: 0, what: "chunks in a buffer", limit: MAX_CHUNKS, dialect });
        }
        let division = Self { kind: job.kind, size: job.size, ranks: job.groups[0].len() as u64, length };
        let multiple = division.count_multiple(dialect);
        if !job.size.0.is_multiple_of(multiple) {
            // Leaves the search room to cut 64 times finer.
            let coarse = multiple * WIDEST_ELEMENT;
            let step = if job.size.0 >= coarse << 10 { coarse << 6 } else { coarse };
            let fitting = Bytes(job.size.0.next_multiple_of(step));
            return Err(Misfit::Indivisible { size: job.size, chunks: length, multiple, fitting });
        }
        Ok(division)
    }

    /// What the elements of the larger buffer must be a multiple of. RCCL divides the call's count, not the total.
    pub fn count_multiple(self, dialect: Dialect) -> u64 {
        if dialect == Dialect::Rccl && is_sharded(self.kind) { self.length * self.ranks } else { self.length }
    }

    /// The bytes of the widest element type for which a call of the job's size gets the file.
    pub fn widest_element(self, dialect: Dialect) -> u64 {
        WIDEST_ELEMENT.min(1 << (self.size.0 / self.count_multiple(dialect)).trailing_zeros())
    }
}

/// Whether a call's count is that of one rank's share.
fn is_sharded(kind: Kind) -> bool {
    kind.is_sharded() && !kind.has_root()
}

pub fn check_job(job: &Job, dialect: Dialect) -> Result<(), Misfit> {
    dialect.collective(job.kind)?;
    match job.groups.as_slice() {
        [ranks] if (2..=MAX_RANKS).contains(&ranks.len()) => Ok(()),
        [ranks] => Err(Misfit::Ranks(ranks.len())),
        groups => Err(Misfit::Groups(groups.len())),
    }
}

/// A chunk's share, by the ranks at its ends where there is only one, and its position in that share.
#[derive(Clone, Copy)]
struct Piece {
    from: Option<u32>,
    to: Option<u32>,
    index: u32,
}

pub struct Buffers {
    pub division: Division,
    pub placement: Placement,
    /// Chunks per share.
    count: u32,
    pieces: Vec<Piece>,
    ranks: FxHashMap<NodeId, u32>,
}

impl Buffers {
    pub fn new(layout: &Layout, dialect: Dialect, placement: Placement) -> Result<Self, Misfit> {
        let job = &layout.job;
        check_job(job, dialect)?;
        if !dialect.serves(job.kind, placement) {
            return Err(Misfit::InPlaceAllToAll);
        }
        let ranks: FxHashMap<_, _> = job.groups[0].iter().copied().zip(0..).collect();
        let end = |npus: &[NodeId]| match npus {
            [npu] => Ok(Some(ranks[npu])),
            _ if npus.len() == ranks.len() => Ok(None),
            _ => Err(Misfit::UnequalChunks),
        };
        let mut counts: FxHashMap<_, u32> = FxHashMap::default();
        let mut pieces = Vec::with_capacity(layout.chunks.len());
        for id in layout.ids() {
            let (from, to) = (end(layout.sources(id))?, end(layout.destinations(id))?);
            let count = counts.entry((from, to)).or_default();
            pieces.push(Piece { from, to, index: *count });
            *count += 1;
        }
        // The verifier found every share complete, so any further chunk has no place in the buffers.
        let shares = if job.kind.reduces_and_spreads() { 1 } else { job.share_count() };
        let count = counts.values().copied().max().unwrap_or(0);
        if counts.len() as u64 != shares
            || counts.values().any(|&other| other != count)
            || layout.chunks.iter().any(|chunk| chunk.bytes != layout.chunks[0].bytes)
        {
            return Err(Misfit::UnequalChunks);
        }
        let length = u64::from(count) * if is_sharded(job.kind) { ranks.len() as u64 } else { 1 };
        Ok(Self { division: Division::new(job, length, dialect)?, placement, count, pieces, ranks })
    }

    pub fn ranks(&self) -> usize {
        self.ranks.len()
    }

    pub fn rank(&self, npu: NodeId) -> Result<u32, Misfit> {
        self.ranks.get(&npu).copied().ok_or(Misfit::Relay(npu))
    }

    /// The chunks in the input and in the output.
    pub fn lengths(&self) -> (u64, u64) {
        match self.division.kind.roles() {
            Some((Role::Each, Role::All)) => (self.count.into(), self.division.length),
            Some((Role::All, Role::Each)) => (self.division.length, self.count.into()),
            _ => (self.division.length, self.division.length),
        }
    }

    /// Where `rank` starts with a part of the chunk, if it does.
    ///
    /// In place, every location names the same buffer, so two locations alias only if they are equal.
    pub fn input(&self, rank: u32, chunk: ChunkId) -> Option<Location> {
        let Piece { from, to, index } = self.pieces[chunk.index()];
        if from.is_some_and(|from| from != rank) {
            return None;
        }
        Some(match (self.placement, self.division.kind) {
            (Placement::InPlace, kind) if kind.spreads() && !kind.reduces() => self.place(Buffer::Output, from, index),
            _ => self.place(Buffer::Input, to, index),
        })
    }

    /// Where `rank` must end with the chunk, if it must.
    pub fn output(&self, rank: u32, chunk: ChunkId) -> Option<Location> {
        let Piece { from, to, index } = self.pieces[chunk.index()];
        if to.is_some_and(|to| to != rank) {
            return None;
        }
        Some(match (self.placement, self.division.kind) {
            (Placement::InPlace, kind) if kind.is_pairwise() => self.place(Buffer::Input, from, index),
            (Placement::InPlace, kind) if kind.reduces() => self.place(Buffer::Input, to, index),
            _ => self.place(Buffer::Output, from, index),
        })
    }

    /// Whether the output lies on other chunks' input, so that it can be written only once those have left.
    pub fn output_is_occupied(&self) -> bool {
        self.placement == Placement::InPlace && self.division.kind.is_pairwise()
    }

    /// The copies for the share that an all-to-all sends from a rank to itself, which no schedule lists.
    pub fn own_share(&self, rank: u32) -> impl Iterator<Item = (Location, Location)> {
        let needed = self.placement == Placement::OutOfPlace && self.division.kind.is_pairwise();
        let place = move |buffer, index| self.place(buffer, Some(rank), index);
        (0..if needed { self.count } else { 0 })
            .map(move |index| (place(Buffer::Input, index), place(Buffer::Output, index)))
    }

    fn place(&self, buffer: Buffer, share: Option<u32>, index: u32) -> Location {
        let share = share.filter(|_| is_sharded(self.division.kind)).unwrap_or(0);
        Location { buffer, offset: share * self.count + index }
    }
}
