//! A piece of data, with its sources and destinations.

use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use std::sync::Arc;

/// The sources or the destinations of a chunk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    /// Every rank of the chunk's group.
    All,
    One(NodeId),
    Several(Arc<[NodeId]>),
}

impl Party {
    /// The party of exactly these NPUs.
    pub fn of(npus: &[NodeId]) -> Self {
        match npus {
            [npu] => Self::One(*npu),
            _ => Self::Several(npus.into()),
        }
    }

    /// Its NPUs, given the ranks of the chunk's group.
    #[inline]
    pub fn npus<'a>(&'a self, group: &'a [NodeId]) -> &'a [NodeId] {
        match self {
            Self::All => group,
            Self::One(npu) => std::slice::from_ref(npu),
            Self::Several(npus) => npus,
        }
    }
}

/// Data that every destination must end with: the reduction over all the sources.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub bytes: Bytes,
    pub group: u32,
    pub sources: Party,
    pub destinations: Party,
    /// Where a custom chunk lies in its sources' buffers. Zero for the other kinds.
    pub source_offset: Bytes,
    /// Where a custom chunk lies in its destinations' buffers. Zero for the other kinds.
    pub destination_offset: Bytes,
}
