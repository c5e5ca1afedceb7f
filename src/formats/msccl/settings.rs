//! The runtimes' differences, and the choices that decide which calls a file serves.

use super::{Dialect, Misfit, Protocol};
use crate::model::collective::{Job, Kind};
use crate::support::units::Bytes;
use std::ops::RangeInclusive;

const MAX_NAME: usize = 63;
const MAX_TILES: u64 = 1 << 16;

impl Dialect {
    /// As `--to` and `--for` spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Msccl => "msccl",
            Self::Rccl => "rccl",
        }
    }

    pub(super) fn steps_per_block(self) -> usize {
        match self {
            Self::Msccl => 256,
            Self::Rccl => 64,
        }
    }

    /// RCCL's is that of releases 6.0 to 6.3, the lowest known.
    pub(super) fn blocks_per_gpu(self) -> usize {
        match self {
            Self::Msccl => 216,
            Self::Rccl => 64,
        }
    }

    pub(super) fn collective(self, kind: Kind) -> Result<&'static str, Misfit> {
        Ok(match (kind, self) {
            (Kind::AllGather, _) => "allgather",
            (Kind::ReduceScatter, Self::Msccl) => "reduce_scatter",
            (Kind::ReduceScatter, Self::Rccl) => "reducescatter",
            (Kind::AllReduce, _) => "allreduce",
            (Kind::AllToAll, _) => "alltoall",
            (Kind::Broadcast, _) => "broadcast",
            (Kind::Reduce, _) => "reduce",
            (Kind::Gather | Kind::Scatter | Kind::Custom, _) => return Err(Misfit::Collective(kind)),
        })
    }

    pub(super) fn serves(self, kind: Kind, placement: Placement) -> bool {
        (self, kind, placement) != (Self::Msccl, Kind::AllToAll, Placement::InPlace)
    }
}

/// Whether a call's input and output share memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// They do.
    InPlace,
    /// They are separate.
    #[default]
    OutOfPlace,
}

/// Which calls an MSCCL or RCCL file serves.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Whether their input and output share memory.
    pub placement: Placement,
    /// The wire protocol.
    pub protocol: Protocol,
    /// The algorithm's name in MSCCL's log. By default `tacos-COLLECTIVE-RANKS`.
    pub name: Option<String>,
    /// The smallest call. By default half the schedule's size.
    pub min_size: Option<Bytes>,
    /// The largest call. By default twice the schedule's size.
    pub max_size: Option<Bytes>,
}

/// [`Settings`] that suit a job, with the defaults filled in.
pub(super) struct Header {
    pub dialect: Dialect,
    pub name: String,
    pub collective: &'static str,
    pub protocol: Protocol,
    pub sizes: RangeInclusive<Bytes>,
}

impl Settings {
    pub(super) fn header(&self, job: &Job, dialect: Dialect, chunks: u64) -> Result<Header, Misfit> {
        let (size, collective) = (job.size, dialect.collective(job.kind)?);
        let (min, max) = (self.min_size.unwrap_or(Bytes(size.0 / 2)), self.max_size.unwrap_or(Bytes(size.0 * 2)));
        if !(min..=max).contains(&size) {
            return Err(Misfit::Range { size, min, max });
        }
        let limit = Bytes(MAX_TILES * self.protocol.tile_bytes() * chunks);
        if dialect == Dialect::Msccl && max > limit {
            return Err(Misfit::Tiles { protocol: self.protocol, max, limit });
        }
        let name = self.name.clone().unwrap_or_else(|| format!("tacos-{}-{}", job.kind.name(), job.groups[0].len()));
        // The runtimes decode no entities, so nothing can be escaped.
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        if name.is_empty() || name.len() > MAX_NAME || !name.chars().all(plain) {
            return Err(Misfit::Name(name));
        }
        if (dialect, job.kind, name.as_str()) == (Dialect::Msccl, Kind::AllToAll, "2D") {
            return Err(Misfit::ReservedName);
        }
        Ok(Header { dialect, name, collective, protocol: self.protocol, sizes: min..=max })
    }
}
