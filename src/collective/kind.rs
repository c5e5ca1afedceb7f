//! The kinds of collective.

use std::fmt;

/// Which collective to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Every rank gets every rank's share.
    AllGather,
    /// Every rank gets one share of the reduction.
    ReduceScatter,
    /// Every rank gets the whole reduction.
    AllReduce,
    /// Every rank sends each other rank a share of its own.
    AllToAll,
    /// Every rank gets the root's buffer.
    Broadcast,
    /// The root gets the whole reduction.
    Reduce,
    /// The root gets every rank's share.
    Gather,
    /// Every rank gets one share of the root's buffer.
    Scatter,
    /// Chunks with any sources and destinations.
    Custom,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::AllGather,
        Self::ReduceScatter,
        Self::AllReduce,
        Self::AllToAll,
        Self::Broadcast,
        Self::Reduce,
        Self::Gather,
        Self::Scatter,
        Self::Custom,
    ];

    /// The name used in files and flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllReduce => "all-reduce",
            Self::AllToAll => "all-to-all",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Custom => "custom",
        }
    }

    /// Whether one rank plays a special part.
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks as f64 - 1.0) / ranks as f64;
        match self {
            Self::AllReduce => 2.0 * others,
            Self::Broadcast | Self::Reduce | Self::Custom => 1.0,
            _ => others,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
