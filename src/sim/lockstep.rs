//! The simulator for streams too large to keep.
//!
//! Retiming needs every chunk's arrival time at every NPU. But while all earlier transfers start at
//! their earliest time, so does the next one if its link has just come free or its data has just
//! arrived. That needs only what is in flight. On any other transfer the general simulator takes over.

use super::Usage;
use crate::calendar::Calendar;
use crate::collective::{ChunkId, Layout};
use crate::schedule::{Op, Transfer, WireTimes};
use crate::topology::{NodeId, Topology};
use crate::units::Picos;

pub struct Lockstep<'a> {
    topology: &'a Topology,
    layout: &'a Layout,
    wire: WireTimes<'a>,
    free: Vec<Picos>,
    in_flight: Calendar<(NodeId, ChunkId)>,
    now: Picos,
    /// What arrives at `now`; sorted once someone asks.
    arrived: Vec<(NodeId, ChunkId)>,
    sorted: bool,
    in_step: bool,
    last_arrival: Picos,
    usage: Usage,
}

impl<'a> Lockstep<'a> {
    pub fn new(topology: &'a Topology, layout: &'a Layout) -> Self {
        Self {
            topology,
            layout,
            wire: WireTimes::new(topology),
            free: vec![topology.startup(); topology.links().len()],
            in_flight: Calendar::default(),
            now: Picos::ZERO,
            arrived: Vec::new(),
            sorted: false,
            in_step: true,
            last_arrival: Picos::ZERO,
            usage: Usage::idle(topology),
        }
    }

    /// Takes the next transfer of a verified stream in start order.
    #[inline]
    pub fn push(&mut self, transfer: Transfer<'_>) {
        let (Op::Copy, &[hop]) = (transfer.op, transfer.hops) else {
            self.in_step = false;
            return;
        };
        if hop.start != self.now {
            self.advance(hop.start);
        }
        let link = self.topology.link(hop.link);
        if self.free[hop.link.index()] != self.now {
            self.in_step &= transfer.chunks.iter().any(|&chunk| self.arrives_now(link.from, chunk));
        }
        let wire = self.wire.of(hop.link, self.layout.bytes(transfer.chunks));
        let (hold, arrival) = (self.topology.link_model().hold(link.latency, wire), self.now + link.latency + wire);
        self.free[hop.link.index()] = self.now + hold;
        self.usage.busy[hop.link.index()] += hold;
        self.usage.transfers += 1;
        self.last_arrival = self.last_arrival.max(arrival);
        transfer.chunks.iter().for_each(|&chunk| self.in_flight.push(arrival, (link.to, chunk)));
    }

    /// The simulated time and link use, if the stream had no idle gap to close.
    pub fn finish(self) -> Option<(Picos, Usage)> {
        self.in_step.then_some((self.last_arrival, self.usage))
    }

    fn advance(&mut self, now: Picos) {
        let last = std::iter::from_fn(|| self.in_flight.pop(now, &mut self.arrived)).last();
        if last != Some(now) {
            self.arrived.clear();
        }
        (self.now, self.sorted) = (now, false);
    }

    fn arrives_now(&mut self, npu: NodeId, chunk: ChunkId) -> bool {
        if !std::mem::replace(&mut self.sorted, true) {
            self.arrived.sort_by_key(|&(at, _)| at);
        }
        let first = self.arrived.partition_point(|&(at, _)| at < npu);
        self.arrived[first..].iter().take_while(|&&(at, _)| at == npu).any(|&(_, arrived)| arrived == chunk)
    }
}
