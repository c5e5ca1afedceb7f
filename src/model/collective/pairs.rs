//! Collectives in which each chunk goes from one rank to one other, with a size of its own.

use super::{Chunk, Collective, Kind, Party};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use rustc_hash::FxHashMap;

/// A skewed all-to-all: the bytes from the rank of each row to that of each column. The diagonal stays where it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TrafficMatrix(pub Vec<Vec<Bytes>>);

/// The rank that sends or receives the most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HotRank {
    pub rank: usize,
    pub receives: bool,
    pub bytes: Bytes,
    /// Its bytes over those of the mean rank.
    pub skew: f64,
}

impl TrafficMatrix {
    pub fn ranks(&self) -> usize {
        self.0.len()
    }

    /// The sender, the receiver and the bytes of each cell that moves any.
    pub fn sends(&self) -> impl Iterator<Item = (usize, usize, Bytes)> {
        let rows = self.0.iter().enumerate();
        let cells = rows.flat_map(|(from, row)| row.iter().enumerate().map(move |(to, &bytes)| (from, to, bytes)));
        cells.filter(|&(from, to, bytes)| from != to && bytes > Bytes(0))
    }

    /// Of equals the first, and a receiver before a sender.
    pub fn hot_rank(&self) -> HotRank {
        let (ranks, mut loads) = (self.ranks(), vec![Bytes(0); 2 * self.ranks()]);
        for (from, to, bytes) in self.sends() {
            loads[to] += bytes;
            loads[ranks + from] += bytes;
        }
        let mean = loads.iter().map(|bytes| bytes.0 as f64).sum::<f64>() / loads.len() as f64;
        let (at, bytes) = loads.into_iter().enumerate().rev().max_by_key(|&(_, bytes)| bytes).unwrap_or_default();
        HotRank { rank: at % ranks, receives: at < ranks, bytes, skew: bytes.0 as f64 / mean }
    }
}

impl Collective {
    /// The `sends` of each group, between positions in it. In each buffer they lie in the order given.
    pub(crate) fn of_sends<S>(groups: Vec<Vec<NodeId>>, sends: impl Fn(usize) -> S) -> Self
    where
        S: Iterator<Item = (usize, usize, Bytes)>,
    {
        let (mut custom, mut ends) = (Vec::new(), FxHashMap::<_, Bytes>::default());
        let mut place = |buffer: (NodeId, bool), bytes: Bytes| {
            let end = ends.entry(buffer).or_default();
            std::mem::replace(end, *end + bytes)
        };
        for (group, ranks) in (0..).zip(&groups) {
            custom.extend(sends(group as usize).map(|(from, to, bytes)| Chunk {
                bytes,
                group,
                sources: Party::One(ranks[from]),
                destinations: Party::One(ranks[to]),
                source_offset: place((ranks[from], true), bytes),
                destination_offset: place((ranks[to], false), bytes),
            }));
        }
        Self { kind: Kind::Custom, groups, custom, ..Self::default() }
    }
}
