//! The textbook algorithms by name, and why one may not fit a job.

use crate::model::collective::Kind;
use crate::support::names::{self, UnknownName};
use std::fmt;
use std::str::FromStr;

/// A textbook algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Every share goes all the way round a ring.
    Ring,
    /// Every share goes half way round a ring in both directions.
    BidirectionalRing,
    /// Every share goes straight to each rank that needs it.
    Direct,
    /// Partners at powers of two exchange all that they have.
    RecursiveHalvingDoubling,
    /// Two binary trees carry half of the buffer each; the leaves of one are the inner ranks of the other.
    DoubleBinaryTree,
    /// One axis of the fabric after the other.
    DimensionByDimension,
    /// Reducing switches sum an all-reduce, tier by tier, and multicast the result: NVLS and SHARP.
    InSwitch,
}

/// Other names in common use.
const ALIASES: &[(Algorithm, &[&str])] = &[
    (Algorithm::BidirectionalRing, &["bidirectional", "bi-ring", "bidir-ring"]),
    (Algorithm::Direct, &["pairwise"]),
    (
        Algorithm::RecursiveHalvingDoubling,
        &["halving-doubling", "recursive-doubling", "recursive-halving", "rhd", "bruck", "binomial", "rabenseifner"],
    ),
    (Algorithm::DoubleBinaryTree, &["tree", "double-tree", "dbt"]),
    (Algorithm::DimensionByDimension, &["dimension", "dimensions", "dim-by-dim", "hierarchical"]),
    (Algorithm::InSwitch, &["nvls", "sharp"]),
];

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Self] = &[
        Self::Ring,
        Self::BidirectionalRing,
        Self::Direct,
        Self::RecursiveHalvingDoubling,
        Self::DoubleBinaryTree,
        Self::DimensionByDimension,
        Self::InSwitch,
    ];

    /// The name used in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::BidirectionalRing => "bidirectional-ring",
            Self::Direct => "direct",
            Self::RecursiveHalvingDoubling => "recursive-halving-doubling",
            Self::DoubleBinaryTree => "double-binary-tree",
            Self::DimensionByDimension => "dimension-by-dimension",
            Self::InSwitch => "in-switch",
        }
    }

    pub(super) fn covers(self, kind: Kind) -> Result<(), Mismatch> {
        match self {
            _ if kind.is_custom() => Err(Mismatch::Custom),
            Self::DoubleBinaryTree if kind.is_sharded() => Err(Mismatch::NotWholeBuffer(kind)),
            Self::InSwitch if !kind.reduces_and_spreads() => Err(Mismatch::NotAllReduce(kind)),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        match ALIASES.iter().find(|(_, aliases)| aliases.iter().any(|alias| names::same(alias, name))) {
            Some(&(algorithm, _)) => Ok(algorithm),
            None => names::choose("algorithm", name, Self::ALL, Self::name),
        }
    }
}

/// Why an algorithm does not fit a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Mismatch {
    /// The collective is a custom one.
    #[error(
        "a custom collective has no textbook form but direct, and that needs chunks with one source and one destination"
    )]
    Custom,
    /// The algorithm moves whole buffers, and this collective has shares.
    #[error("it does all-reduce, broadcast and reduce, not {0}")]
    NotWholeBuffer(Kind),
    /// The algorithm needs axes, and the ranks form none.
    #[error("the ranks, in their order, do not form two or more dimensions such as a mesh's axes or servers and rails")]
    OneDimension,
    /// Two partners of the algorithm cannot reach each other.
    #[error("it sends between ranks that no route joins")]
    NoRoute,
    /// The algorithm is an all-reduce, and this collective is not.
    #[error("it does all-reduce, not {0}")]
    NotAllReduce(Kind),
    /// The algorithm needs ranks that share a reducing switch.
    #[error("no two ranks share a reducing switch")]
    NoReducingSwitch,
}
