//! The kinds of collective.

use std::fmt;

/// Which collective to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// Which ranks stand at one end of a collective, and so what their buffers hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The root alone.
    Root,
    /// Every rank, with data of its own. A buffer at the other end holds a share for each.
    Each,
    /// Every rank, with the same data: sources reduce it, and destinations each get a copy.
    All,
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

    /// The roles of the sources and of the destinations, from which the other properties follow.
    /// A custom collective has none: each of its chunks names its own NPUs.
    pub(crate) fn roles(self) -> Option<(Role, Role)> {
        use Role::{All, Each, Root};
        Some(match self {
            Self::AllGather => (Each, All),
            Self::ReduceScatter => (All, Each),
            Self::AllReduce => (All, All),
            Self::AllToAll => (Each, Each),
            Self::Broadcast => (Root, All),
            Self::Reduce => (All, Root),
            Self::Gather => (Each, Root),
            Self::Scatter => (Root, Each),
            Self::Custom => return None,
        })
    }

    pub(crate) fn sources_are(self, role: Role) -> bool {
        self.roles().is_some_and(|(sources, _)| sources == role)
    }

    pub(crate) fn destinations_are(self, role: Role) -> bool {
        self.roles().is_some_and(|(_, destinations)| destinations == role)
    }

    /// Whether the user lists its chunks.
    pub(crate) fn is_custom(self) -> bool {
        self.roles().is_none()
    }

    /// Whether one rank plays a special part.
    pub fn has_root(self) -> bool {
        self.sources_are(Role::Root) || self.destinations_are(Role::Root)
    }

    /// Whether each share is the reduction over all ranks.
    pub(crate) fn reduces(self) -> bool {
        self.sources_are(Role::All)
    }

    /// Whether each share goes to all ranks.
    pub(crate) fn spreads(self) -> bool {
        self.destinations_are(Role::All)
    }

    /// Whether every rank gets the whole reduction, so that no share belongs to a rank.
    pub(crate) fn reduces_and_spreads(self) -> bool {
        self.reduces() && self.spreads()
    }

    /// Whether each share goes from one rank to one other.
    pub(crate) fn is_personal(self) -> bool {
        !self.is_custom() && self.phases() == 0
    }

    /// Whether each pair of ranks has a share of its own.
    pub(crate) fn is_pairwise(self) -> bool {
        self.is_personal() && !self.has_root()
    }

    /// Whether the whole buffer is one share, which goes from or to the root.
    pub(crate) fn has_one_share(self) -> bool {
        self.has_root() && !self.is_personal()
    }

    /// Whether a rank's input or output is cut into a part for each rank.
    pub(crate) fn is_sharded(self) -> bool {
        self.sources_are(Role::Each) || self.destinations_are(Role::Each)
    }

    /// How many parts the input and the output of one rank hold. A buffer that is not sharded is one part.
    pub(crate) fn buffer_parts(self, ranks: usize, is_root: bool) -> (usize, usize) {
        let parts = |own, other| match (own, other) {
            (Role::Root, _) if !is_root => 0,
            (_, Role::Each) => ranks,
            _ => 1,
        };
        self.roles()
            .map_or((0, 0), |(sources, destinations)| (parts(sources, destinations), parts(destinations, sources)))
    }

    /// How many trees carry a share, if it reduces or spreads: all-reduce needs one of each.
    pub(crate) fn phases(self) -> u32 {
        u32::from(self.reduces()) + u32::from(self.spreads())
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks as f64 - 1.0) / ranks as f64;
        if self.is_custom() || self.has_one_share() { 1.0 } else { f64::from(self.phases().max(1)) * others }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
