//! What must move, in a form that stays linear in the ranks even for an all-to-all.

use crate::collective::{Job, Kind};
use crate::topology::NodeId;
use crate::units::Bytes;
use rustc_hash::FxHashMap;

/// The most NPUs listed over all custom chunks. Leaving out sources or destinations only weakens a bound.
const CUSTOM_ENTRIES: usize = 4_000_000;

/// One end of a demand.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub npus: &'a [NodeId],
    /// Whether each NPU has data of its own. If not, they share it: as sources by reducing, as destinations by copying.
    pub distinct: bool,
}

impl End<'_> {
    /// How many different pieces `npus` of these NPUs stand for.
    fn pieces(self, npus: usize) -> u128 {
        if self.distinct { npus as u128 } else { u128::from(npus > 0) }
    }

    /// Whether no two NPUs share a piece.
    pub fn is_separate(self) -> bool {
        self.distinct || self.npus.len() == 1
    }
}

/// Data that goes from every source to every destination.
pub struct Demand<'a> {
    /// The size of one piece.
    pub bytes: Bytes,
    pub sources: End<'a>,
    pub destinations: End<'a>,
}

impl<'a> Demand<'a> {
    pub fn all(job: &'a Job) -> Vec<Self> {
        let each = |npus| End { npus, distinct: true };
        let any = |npus| End { npus, distinct: false };
        let mut demands = Vec::new();
        for ranks in job.groups.iter().map(Vec::as_slice).filter(|ranks| ranks.len() > 1) {
            let (root, share) = (&ranks[job.root as usize..][..1], job.share_bytes(ranks.len()));
            let (bytes, sources, destinations) = match job.kind {
                Kind::AllGather => (share, each(ranks), any(ranks)),
                Kind::ReduceScatter => (share, any(ranks), each(ranks)),
                Kind::AllReduce => (job.size, any(ranks), any(ranks)),
                Kind::AllToAll => (share, each(ranks), each(ranks)),
                Kind::Broadcast => (share, any(root), any(ranks)),
                Kind::Reduce => (share, any(ranks), any(root)),
                Kind::Gather => (share, each(ranks), any(root)),
                Kind::Scatter => (share, any(root), each(ranks)),
                Kind::Custom => break,
            };
            demands.push(Self { bytes, sources, destinations });
        }
        let most = (CUSTOM_ENTRIES / job.custom.len().max(1)).max(2);
        let mut seen = FxHashMap::default();
        for chunk in &job.custom {
            let index = *seen.entry((chunk.group, &chunk.sources, &chunk.destinations)).or_insert_with(|| {
                let [sources, destinations] = [&chunk.sources, &chunk.destinations].map(|party| {
                    let npus = party.npus(&job.groups[chunk.group as usize]);
                    any(&npus[..npus.len().min(most)])
                });
                demands.push(Self { bytes: Bytes(0), sources, destinations });
                demands.len() - 1
            });
            demands[index].bytes += chunk.bytes;
        }
        demands
    }

    /// The bytes that must leave and enter a set of nodes that holds so many of the sources and destinations.
    pub fn crossing(&self, [sources, destinations]: [usize; 2]) -> [u128; 2] {
        let bytes = |from, to| u128::from(self.bytes.0) * self.sources.pieces(from) * self.destinations.pieces(to);
        [
            bytes(sources, self.destinations.npus.len() - destinations),
            bytes(self.sources.npus.len() - sources, destinations),
        ]
    }
}
