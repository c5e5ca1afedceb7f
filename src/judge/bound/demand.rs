//! What must move, in a form that stays linear in the ranks even for an all-to-all.

use crate::model::collective::{Job, Role};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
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
    pub fn pieces(self, npus: usize) -> u128 {
        if self.distinct { npus as u128 } else { u128::from(npus > 0) }
    }

    /// Whether no two NPUs share a piece.
    pub fn is_separate(self) -> bool {
        self.distinct || self.npus.len() == 1
    }
}

/// Data that goes from every source to every destination.
pub struct Demand<'a> {
    pub group: u32,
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
        for (group, ranks) in (0..).zip(job.groups.iter().map(Vec::as_slice)).filter(|(_, ranks)| ranks.len() > 1) {
            let Some((sources, destinations)) = job.kind.roles() else { break };
            let end = |role| match role {
                Role::Root => any(&ranks[job.root as usize..][..1]),
                Role::Each => each(ranks),
                Role::All => any(ranks),
            };
            let bytes = if job.kind.is_sharded() { job.share_bytes(ranks.len()) } else { job.size };
            demands.push(Self { group, bytes, sources: end(sources), destinations: end(destinations) });
        }
        let most = (CUSTOM_ENTRIES / job.custom.len().max(1)).max(2);
        let mut seen = FxHashMap::default();
        for chunk in &job.custom {
            let index = *seen.entry((chunk.group, &chunk.sources, &chunk.destinations)).or_insert_with(|| {
                let [sources, destinations] = [&chunk.sources, &chunk.destinations].map(|party| {
                    let npus = party.npus(&job.groups[chunk.group as usize]);
                    any(&npus[..npus.len().min(most)])
                });
                demands.push(Self { group: chunk.group, bytes: Bytes(0), sources, destinations });
                demands.len() - 1
            });
            demands[index].bytes += chunk.bytes;
        }
        demands
    }

    /// The sources and the destinations, or the other way round.
    pub fn ends(&self, reversed: bool) -> (End<'a>, End<'a>) {
        if reversed { (self.destinations, self.sources) } else { (self.sources, self.destinations) }
    }

    /// Whether its data is neither copied nor reduced.
    pub fn is_personal(&self) -> bool {
        self.sources.is_separate() && self.destinations.is_separate()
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
