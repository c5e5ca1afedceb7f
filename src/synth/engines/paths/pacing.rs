//! Which of a sender's custom chunks is most urgent. Their sizes differ, so no fixed order keeps the busiest links fed.

use super::trips::{Trip, Trips};
use crate::model::collective::ChunkId;
use crate::model::topology::{LinkId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::tuning::paths::NEARLY_BUSIEST;

/// Times are in picoseconds.
pub struct Pacing {
    /// By link: the time that the chunks not yet sent its way will hold it.
    left: Vec<f64>,
    /// By link: when it will be done with those that were.
    fed_until: Vec<f64>,
    /// By link: all its load.
    loads: Vec<f64>,
    /// By chunk: the link that it is on its way to feed.
    targets: Vec<Option<LinkId>>,
    /// The greatest load.
    span: f64,
}

/// The links that a trip has yet to cross.
fn ahead<'t>(topology: &'t Topology, trips: &'t Trips, trip: Trip) -> impl Iterator<Item = LinkId> + Clone + 't {
    trips.links[trip.next as usize..].iter().scan(trip.legs, |legs, &link| {
        let is_ahead = *legs > 0;
        *legs -= u32::from(is_ahead && topology.is_npu(topology.link(link).to));
        is_ahead.then_some(link)
    })
}

fn hold(topology: &Topology, link: LinkId, bytes: Bytes) -> f64 {
    topology.crossing(link, bytes).hold.0 as f64
}

impl Pacing {
    pub fn new(topology: &Topology, trips: &Trips) -> Self {
        let mut loads = vec![0.0; topology.links().len()];
        for &trip in &trips.by_chunk {
            ahead(topology, trips, trip).for_each(|link| loads[link.index()] += hold(topology, link, trip.bytes));
        }
        let (span, targets) = (loads.iter().copied().fold(1.0, f64::max), vec![None; trips.by_chunk.len()]);
        Self { left: loads.clone(), fed_until: vec![0.0; loads.len()], loads, targets, span }
    }

    /// Aims a chunk at the last of the busiest links after its next one, since fewer chunks share those near its end.
    pub fn aim(&mut self, topology: &Topology, trips: &Trips, chunk: ChunkId) {
        let later = ahead(topology, trips, trips.by_chunk[chunk.index()]).skip(1);
        let busiest = later.clone().map(|link| self.loads[link.index()]).fold(0.0, f64::max);
        self.targets[chunk.index()] = later.filter(|link| self.loads[link.index()] >= NEARLY_BUSIEST * busiest).last();
    }

    /// Up to `most`, and the higher the sooner its target needs it. It only ever falls.
    pub fn urgency(&self, chunk: ChunkId, most: u32) -> u32 {
        let needed_at = |link: LinkId| self.fed_until[link.index()].max(self.span - self.left[link.index()]);
        self.targets[chunk.index()]
            .map_or(0, |link| (f64::from(most) * (1.0 - needed_at(link) / self.span / 2.0)) as u32)
    }

    /// Notes a message that sets out at `now`.
    pub fn send(&mut self, topology: &Topology, route: &[LinkId], bytes: Bytes, now: Picos) {
        for &link in route {
            let (time, fed_until) = (hold(topology, link, bytes), &mut self.fed_until[link.index()]);
            *fed_until = fed_until.max(now.0 as f64) + time;
            self.left[link.index()] -= time;
        }
    }
}
