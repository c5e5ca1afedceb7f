//! The textbook algorithms, as schedules in the same model.
//!
//! ```text
//!   family     an algorithm's rank orders and patterns for one group
//!   pattern    who hands which share to whom, in which step
//!   lane       a pattern on the fabric's links, for one piece of every share
//!   variant    so many lanes side by side, each run so many times
//! ```
//!
//! Every variant is priced by a floor, and only those that could win are timed.

mod choose;
mod cycles;
mod dimensions;
mod family;
mod floor;
mod hamilton;
mod lane;
mod pattern;
mod routes;
mod timing;
mod variant;

pub use choose::{Allowance, Draft, fastest};

use crate::collective::Kind;
use crate::input::{UnknownName, names};
use crate::sim::SimError;
use crate::units::Bytes;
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
        }
    }

    fn covers(self, kind: Kind) -> Result<(), Mismatch> {
        match (self, kind) {
            (_, Kind::Custom) => Err(Mismatch::Custom),
            (_, Kind::AllReduce | Kind::Broadcast | Kind::Reduce) => Ok(()),
            (Self::DoubleBinaryTree, _) => Err(Mismatch::NotWholeBuffer(kind)),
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
    #[error("a custom collective has no textbook form")]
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
}

/// Why an algorithm yields no schedule.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Mismatch(Mismatch),
    /// Even its smallest variant is past the [`Allowance`].
    OverBudget,
    TooLarge {
        transfers: f64,
        needed: Bytes,
        limit: Bytes,
    },
    Sim(SimError),
}
