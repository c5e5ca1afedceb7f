//! The chain of transfers that sets a schedule's time.

use crate::model::cost::Crossing;
use crate::model::schedule::{Dependencies, Hazard, Schedule, Transfers, Wait};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::{Bytes, Picos};

/// Why a transfer could go no earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It waited for no other transfer.
    Start,
    /// It sends what this transfer brought.
    Data(usize),
    /// This transfer held the link.
    Link(usize),
    /// It changes a value that this transfer must read or write first.
    Overwrite(usize),
}

impl Cause {
    /// The name used in JSON and CSV.
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Data(_) => "data",
            Self::Link(_) => "link",
            Self::Overwrite(_) => "overwrite",
        }
    }

    /// The transfer that was waited for.
    pub fn transfer(self) -> Option<usize> {
        match self {
            Self::Start => None,
            Self::Data(transfer) | Self::Link(transfer) | Self::Overwrite(transfer) => Some(transfer),
        }
    }
}

/// One transfer of the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CriticalHop {
    /// Its position in the schedule's list.
    pub transfer: usize,
    /// The link of its route that it waited to enter.
    pub link: LinkId,
    pub cause: Cause,
}

/// The chain from the start to the last arrival, for a schedule with the simulator's times.
pub fn critical_path(schedule: &Schedule) -> Vec<CriticalHop> {
    let transfers = schedule.transfers();
    let timing = Timing::new(schedule, &transfers);
    let last = (0..transfers.len()).rev().max_by_key(|&transfer| timing.arrivals[transfer]);
    let mut next = last.map(|transfer| timing.last_hop(transfer));
    let (mut steps, mut visited) = (Vec::new(), vec![false; transfers.hops().len()]);
    while let Some(mut hop) = next {
        while timing.follows_own_hop(hop) {
            visited[hop] = true;
            hop -= 1;
        }
        visited[hop] = true;
        // Two transfers that swap a chunk wait for each other, so the walk must not come back.
        let wait = timing.waits(hop).into_iter().find(|&(_, earlier)| !visited[earlier]);
        let (transfer, link) = (timing.owners[hop] as usize, transfers.hops()[hop].link);
        steps.push(CriticalHop { transfer, link, cause: wait.map_or(Cause::Start, |(cause, _)| cause) });
        next = wait.map(|(_, earlier)| earlier);
    }
    steps.reverse();
    steps
}

/// About the most memory that [`critical_path`] takes.
pub(super) fn memory(transfers: &Transfers) -> Bytes {
    Dependencies::memory(transfers) + Bytes(16) * transfers.hops().len() as u64
}

struct Timing<'a> {
    schedule: &'a Schedule,
    transfers: &'a Transfers,
    dependencies: Dependencies,
    arrivals: Vec<Picos>,
    /// Per hop: its transfer, and the hop before it on its link.
    owners: Vec<u32>,
    ahead: Vec<Option<u32>>,
}

impl<'a> Timing<'a> {
    fn new(schedule: &'a Schedule, transfers: &'a Transfers) -> Self {
        let (topology, hops): (&Topology, _) = (&schedule.topology, transfers.hops());
        let mut order: Vec<_> = (0..hops.len() as u32).collect();
        order.sort_by_key(|&hop| hops[hop as usize].start);
        let (mut latest, mut ahead) = (vec![None; topology.links().len()], vec![None; hops.len()]);
        for hop in order {
            ahead[hop as usize] = latest[hops[hop as usize].link.index()].replace(hop);
        }
        let owners = (0..transfers.len()).flat_map(|index| transfers.hop_range(index).map(move |_| index as u32));
        Self {
            schedule,
            transfers,
            dependencies: Dependencies::derive(topology, &schedule.layout, transfers),
            arrivals: transfers.arrivals(topology, &schedule.layout),
            owners: owners.collect(),
            ahead,
        }
    }

    fn last_hop(&self, transfer: usize) -> usize {
        self.transfers.hop_range(transfer).end - 1
    }

    /// A hop's start, and what it costs.
    fn times(&self, hop: usize) -> (Picos, Crossing) {
        let bytes = self.schedule.layout.bytes(self.transfers.get(self.owners[hop] as usize).chunks);
        let hop = self.transfers.hops()[hop];
        (hop.start, self.schedule.topology.crossing(hop.link, bytes))
    }

    /// Whether a hop cuts through its switch without waiting.
    fn follows_own_hop(&self, hop: usize) -> bool {
        hop > 0 && self.owners[hop - 1] == self.owners[hop] && {
            let ((before, first), (start, second)) = (self.times(hop - 1), self.times(hop));
            start == first.arrival(before).ready_for(second)
        }
    }

    /// What holds a hop back, each with the hop that it waits for: data, then the link, then the latest overwrite.
    fn waits(&self, hop: usize) -> Vec<(Cause, usize)> {
        let (transfer, start) = (self.owners[hop] as usize, self.transfers.hops()[hop].start);
        let (route, mut waits) = (self.transfers.hop_range(transfer), Vec::new());
        if start == self.schedule.topology.startup() {
            return waits;
        }
        let mut overwrites = Vec::new();
        for &Wait { on, hazard } in self.dependencies.of(transfer) {
            let on = on as usize;
            match hazard {
                Hazard::Data if hop == route.start && self.arrivals[on] == start => {
                    waits.push((Cause::Data(on), self.last_hop(on)));
                }
                Hazard::Read if hop + 1 == route.end => {
                    overwrites.push((self.transfers.get(on).start(), on, self.transfers.hop_range(on).start));
                }
                Hazard::Write if hop + 1 == route.end => overwrites.push((self.arrivals[on], on, self.last_hop(on))),
                _ => {}
            }
        }
        if let Some(ahead) = self.ahead[hop].map(|ahead| ahead as usize) {
            let (before, crossing) = self.times(ahead);
            if before + crossing.hold == start {
                waits.push((Cause::Link(self.owners[ahead] as usize), ahead));
            }
        }
        overwrites.sort_unstable();
        waits.extend(overwrites.into_iter().rev().map(|(_, on, earlier)| (Cause::Overwrite(on), earlier)));
        waits
    }
}
