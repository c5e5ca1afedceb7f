//! The library's algorithms and protocols.

use crate::model::collective::Kind;
use crate::support::names::{self, UnknownName};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Ring,
    Tree,
    CollNet,
    Nvls,
    NvlsTree,
    Pat,
    SendRecv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Ll,
    Ll128,
    Simple,
}

impl Algorithm {
    /// Those that `NCCL_ALGO` can name. Of two that take the same time, the earlier is reported.
    const NAMED: [Self; 6] = [Self::Ring, Self::Tree, Self::CollNet, Self::Nvls, Self::NvlsTree, Self::Pat];

    /// Those that the library chooses among, unless it is told which.
    pub fn usual(kind: Kind) -> &'static [Self] {
        if kind.phases() == 0 { &[Self::SendRecv] } else { &Self::NAMED }
    }

    pub fn name(self) -> &'static str {
        ["ring", "tree", "collnet", "nvls", "nvls-tree", "pat", "send-recv"][self as usize]
    }

    pub fn protocols(self) -> &'static [Protocol] {
        match self {
            Self::Ring | Self::Tree => &[Protocol::Simple, Protocol::Ll128, Protocol::Ll],
            Self::SendRecv => &[Protocol::Simple, Protocol::Ll],
            _ => &[Protocol::Simple],
        }
    }

    /// Why it cannot run on any links, if it cannot.
    pub fn obstacle(self, kind: Kind, nodes: usize, ranks_per_node: usize) -> Option<&'static str> {
        let is_nvls = matches!(self, Self::Nvls | Self::NvlsTree);
        let reasons = [
            (!Self::usual(kind).contains(&self), "this job is sends and receives, and has no algorithm to choose"),
            (matches!(self, Self::Tree | Self::NvlsTree) && !kind.reduces_and_spreads(), "it does only all-reduce"),
            (self == Self::Pat && !kind.is_sharded(), "it does only all-gather and reduce-scatter"),
            (self != Self::Ring && kind.has_one_share(), "broadcast and reduce always run on rings"),
            (is_nvls && ranks_per_node < 3, "it needs three ranks or more in each node"),
            (matches!(self, Self::NvlsTree | Self::CollNet | Self::Pat) && nodes == 1, "it needs several nodes"),
            (self == Self::Pat && ranks_per_node > 1, "it needs one rank in each node"),
        ];
        reasons.into_iter().find(|reason| reason.0).map(|reason| reason.1)
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        ["LL", "LL128", "Simple"][self as usize]
    }
}

/// A list as `NCCL_ALGO` takes it: `ring,tree`, or `^nvls` for all others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Algorithms(pub Vec<Algorithm>);

impl FromStr for Algorithms {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let (list, excludes) = text.trim().strip_prefix('^').map_or((text, false), |list| (list, true));
        let one = |name: &str| match ["CollnetChain", "CollnetDirect"].iter().any(|form| names::same(form, name)) {
            true => Ok(Algorithm::CollNet),
            false => names::choose("algorithm", name.trim(), &Algorithm::NAMED, Algorithm::name),
        };
        let named = list.split(',').map(one).collect::<Result<Vec<_>, _>>()?;
        Ok(Self(Algorithm::NAMED.into_iter().filter(|one| named.contains(one) != excludes).collect()))
    }
}
