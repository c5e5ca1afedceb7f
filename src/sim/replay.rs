//! The general simulator: it takes the hops in the written order and gives each its earliest start.

use super::SimError;
use crate::schedule::{Dependencies, Fold, Hazard, Schedule, Transfers, Wait, WireTimes};
use crate::topology::{LinkId, Topology};
use crate::units::Picos;

/// An overwrite stays this far behind what it must follow, if it was written so, which lets readers
/// that allow a picosecond or two for rounding see the same order.
const GUARD: Picos = Picos(4);

/// Only a cycle of waits that can never be met needs more passes than this.
const MAX_PASSES: usize = 2_000;

pub struct Replay<'a> {
    schedule: &'a Schedule,
    written: &'a Transfers,
    written_arrivals: Vec<Picos>,
    topology: &'a Topology,
    fold: Option<&'a Fold>,
    dependencies: Dependencies,
    /// Every (transfer, hop) by written start. A hop's link and data predecessors come before it.
    order: Vec<(u32, u32)>,
    /// The transfers with their simulated starts.
    timed: Transfers,
    arrivals: Vec<Picos>,
}

impl<'a> Replay<'a> {
    /// `links` gives each written link's twin in `topology`.
    pub fn new(
        schedule: &'a Schedule,
        written: &'a Transfers,
        topology: &'a Topology,
        links: &[LinkId],
        fold: Option<&'a Fold>,
    ) -> Self {
        let hops = (0..written.len()).flat_map(|transfer| written.hop_range(transfer).map(move |hop| (transfer, hop)));
        let mut order: Vec<_> = hops.map(|(transfer, hop)| (transfer as u32, hop as u32)).collect();
        order.sort_by_key(|&(_, hop)| written.hops()[hop as usize].start);
        let written_arrivals = written.arrivals(&schedule.topology, &schedule.layout);
        let dependencies = Dependencies::derive_with(&schedule.topology, &schedule.layout, written, fold);
        let mut timed = written.clone();
        for hop in timed.hops_mut() {
            (hop.link, hop.start) = (links[hop.link.index()], Picos::ZERO);
        }
        Self {
            schedule,
            written,
            written_arrivals,
            topology,
            fold,
            dependencies,
            order,
            timed,
            arrivals: vec![Picos::ZERO; written.len()],
        }
    }

    /// An overwrite may wait for a transfer that starts after it, as when two NPUs swap a chunk.
    /// Times only rise from pass to pass, so the first pass that meets every wait is the earliest timing.
    pub fn run(mut self) -> Result<Self, SimError> {
        for _ in 0..MAX_PASSES {
            self.pass();
            let late_enough = |transfer| self.arrivals[transfer] >= self.overwrite_from(transfer);
            if (0..self.written.len()).all(late_enough) {
                return Ok(self);
            }
        }
        Err(SimError::Unordered)
    }

    pub fn into_transfers(self) -> (Transfers, Picos) {
        (self.timed, self.arrivals.into_iter().max().unwrap_or_default())
    }

    fn pass(&mut self) {
        let (topology, layout) = (self.topology, &self.schedule.layout);
        let mut wire_times = WireTimes::new(topology);
        let mut free = vec![topology.startup(); topology.links().len()];
        for &(transfer, hop) in &self.order {
            let (transfer, hop) = (transfer as usize, hop as usize);
            let (route, bytes) = (self.timed.hop_range(transfer), layout.bytes(self.timed.get(transfer).chunks));
            let id = self.timed.hops()[hop].link;
            let (latency, wire) = (topology.link(id).latency, wire_times.of(id, bytes));
            let data_ready = if hop == route.start {
                let data = self.dependencies.of(transfer).iter().filter(|wait| wait.hazard == Hazard::Data);
                data.map(|wait| self.arrivals[wait.on as usize]).max().unwrap_or_default()
            } else {
                let before = self.timed.hops()[hop - 1];
                before.start + topology.link(before.link).latency + (wire_times.of(before.link, bytes) - wire)
            };
            let lane = self.fold.map_or(id, |fold| fold.symmetry.lane(id));
            let mut start = data_ready.max(free[lane.index()]);
            if hop + 1 == route.end {
                start = start.max(self.overwrite_from(transfer) - (latency + wire));
                self.arrivals[transfer] = start + latency + wire;
            }
            self.timed.hops_mut()[hop].start = start;
            free[lane.index()] = start + topology.link_model().hold(latency, wire);
        }
    }

    /// The earliest arrival that disturbs no read or write that was written to come first.
    fn overwrite_from(&self, transfer: usize) -> Picos {
        let earliest = |&Wait { on, hazard }| {
            let (moment, written_moment) = match hazard {
                Hazard::Data => return Picos::ZERO,
                Hazard::Read => (self.timed.get(on as usize).start(), self.written.get(on as usize).start()),
                Hazard::Write => (self.arrivals[on as usize], self.written_arrivals[on as usize]),
            };
            moment + GUARD.min(self.written_arrivals[transfer] - written_moment)
        };
        self.dependencies.of(transfer).iter().map(earliest).max().unwrap_or_default()
    }
}
