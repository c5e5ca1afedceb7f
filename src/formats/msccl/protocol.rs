//! NCCL's wire protocols.

/// The runtime's wire protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// NCCL's Simple.
    #[default]
    Simple,
    /// NCCL's LL, for low latency.
    Ll,
    /// NCCL's LL128.
    Ll128,
}

impl Protocol {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Simple => "Simple",
            Self::Ll => "LL",
            Self::Ll128 => "LL128",
        }
    }

    /// How much of a chunk one pass over the program moves.
    pub(super) fn tile_bytes(self) -> u64 {
        match self {
            Self::Simple => 2 << 20,
            Self::Ll => 32 << 10,
            Self::Ll128 => 576_000,
        }
    }
}
