//! Who sends what to whom in each group of a line.

use super::Router;
use crate::model::collective::{Collective, Kind, TrafficMatrix};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::Bytes;
use itertools::Itertools;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// Never a custom one.
    Collective(Kind),
    /// Each rank sends to the next, and the last to the first.
    Shift,
    Matrix(Arc<TrafficMatrix>),
    /// An all-to-all of tokens to their experts, which lie on the ranks in order. Its size counts a copy for each
    /// expert, but a token crosses once to each server, and reaches each rank once.
    Routed(Router),
}

impl Pattern {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Collective(kind) => kind.name(),
            Self::Shift => "shift",
            Self::Matrix(_) | Self::Routed(_) => Kind::AllToAll.name(),
        }
    }

    /// Whether it matters which rank of a group is which.
    pub fn is_ordered(&self) -> bool {
        !matches!(self, Self::Collective(kind) if !kind.has_root())
    }

    /// The collective on `groups`, which have two ranks or more.
    pub fn on(&self, topology: &Topology, groups: Vec<Vec<NodeId>>, size: Bytes) -> Collective {
        let ranks = groups[0].len();
        match self {
            Self::Collective(kind) => Collective { groups, ..Collective::new(*kind, size) },
            Self::Shift => Collective::of_sends(groups, |_| (0..ranks).map(|rank| (rank, (rank + 1) % ranks, size))),
            Self::Matrix(matrix) => Collective::of_sends(groups, |_| matrix.sends()),
            Self::Routed(router) => {
                let dispatches = groups.iter().map(|ranks| router.dispatch(topology, ranks)).collect_vec();
                let bytes = |share: f64| Bytes(((share * size.0 as f64).round() as u64).max(1));
                match dispatches.iter().map(|it| it.plain_share().map(|it| bytes(it * ranks as f64))).all_equal_value()
                {
                    Ok(Some(size)) => Collective { groups, ..Collective::new(Kind::AllToAll, size) },
                    _ => Collective::of_sends(groups, |group| {
                        dispatches[group].sends().into_iter().map(|(from, to, share)| (from, to, bytes(share)))
                    }),
                }
            }
        }
    }
}
