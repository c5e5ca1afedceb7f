//! The kinds of network between hosts. They differ in what the library pays for a hop, and not in their links.

use crate::support::names::{self, UnknownName};
use std::str::FromStr;

/// The kind of network between hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interconnect {
    /// The only one whose switches NCCL asks to reduce.
    #[default]
    Infiniband,
    /// RDMA over Ethernet.
    Roce,
    /// The Elastic Fabric Adapter of AWS.
    Efa,
    /// HPE's.
    Slingshot,
    /// TCP.
    Tcp,
}

impl Interconnect {
    pub(crate) const ALL: &[Self] = &[Self::Infiniband, Self::Roce, Self::Efa, Self::Slingshot, Self::Tcp];

    /// The name used in files and flags.
    pub fn name(self) -> &'static str {
        ["infiniband", "roce", "efa", "slingshot", "tcp"][self as usize]
    }

    /// The microseconds that a hop takes beyond one of InfiniBand, before any fit. RoCE's is the difference that
    /// DeepSeek measured (arXiv 2505.09343), and the others are set by hand.
    pub(crate) fn added_micros(self) -> f64 {
        [0.0, 0.8, 15.0, 2.0, 25.0][self as usize]
    }
}

impl FromStr for Interconnect {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        names::choose("interconnect", text, Self::ALL, Self::name)
    }
}
