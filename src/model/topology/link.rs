//! What a fabric is made of: the ids of nodes and links, a link, and how long a message holds one.

use crate::support::units::{Bandwidth, Picos};
use std::fmt;

/// An NPU or a switch. NPUs are numbered first, switches after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// A position in [`Topology::links`](super::Topology::links).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u32);

impl NodeId {
    /// This id as an array index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl LinkId {
    /// This id as an array index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for LinkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A directed link. It carries one message at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// The sending end.
    pub from: NodeId,
    /// The receiving end.
    pub to: NodeId,
    /// Its speed.
    pub bandwidth: Bandwidth,
    /// The time the first byte takes to cross it.
    pub latency: Picos,
}

/// A message's use of one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    /// The link.
    pub link: LinkId,
    /// When the first byte enters it.
    pub start: Picos,
}

/// How long a message holds a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkModel {
    /// Until the message has fully arrived.
    #[default]
    AlphaBeta,
    /// Only while its bytes are put on the wire.
    Pipelined,
}

impl LinkModel {
    pub(crate) const ALL: &[Self] = &[Self::AlphaBeta, Self::Pipelined];

    /// The name used in files.
    pub fn name(self) -> &'static str {
        match self {
            Self::AlphaBeta => "alpha-beta",
            Self::Pipelined => "pipelined",
        }
    }
}

impl Link {
    /// Links with equal keys are equal.
    pub(crate) fn sort_key(&self) -> impl Ord + use<> {
        (self.from, self.to, self.bandwidth.bytes_per_second().to_bits(), self.latency)
    }
}
