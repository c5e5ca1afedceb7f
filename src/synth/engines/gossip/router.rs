//! Finds routes through switches, and books links for messages.

use crate::model::cost::Arrival;
use crate::model::schedule::Hop;
use crate::model::topology::{Link, LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// An estimate of a message's way up to some link, made before its size is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// When its first byte is there.
    pub head: Picos,
    /// The latencies so far. The rest of the delay is queueing.
    pub latency: Picos,
    /// Picoseconds per byte on the slowest link so far.
    pub per_byte: f64,
}

impl Estimate {
    /// When the last of `bytes` is there.
    #[inline]
    pub fn tail(&self, bytes: Bytes) -> Picos {
        self.head + Picos((bytes.0 as f64 * self.per_byte) as u64)
    }
}

#[derive(Clone)]
pub struct Router<'a> {
    pub topology: &'a Topology,
    per_byte: Vec<f64>,
    /// Each link's bookings in order, as (from, until).
    busy: Vec<Vec<(Picos, Picos)>>,
    /// Each node's links to switches.
    to_switches: Vec<Vec<LinkId>>,
    /// For each switch that the last search reached: the link into it, and how the message gets there.
    found: Vec<Option<(LinkId, Estimate)>>,
    reached: Vec<NodeId>,
    heap: BinaryHeap<Reverse<(Picos, NodeId)>>,
}

impl<'a> Router<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let to_switches = |node| {
            let links = topology.outgoing(NodeId(node)).iter().copied();
            links.filter(|&id| !topology.is_npu(topology.link(id).to)).collect()
        };
        Self {
            topology,
            per_byte: topology.links().iter().map(Link::per_byte).collect(),
            busy: vec![Vec::new(); topology.links().len()],
            to_switches: (0..topology.nodes() as u32).map(to_switches).collect(),
            found: vec![None; topology.nodes()],
            reached: Vec::new(),
            heap: BinaryHeap::new(),
        }
    }

    /// The end of a link's last booking.
    #[inline]
    pub fn free_from(&self, link: LinkId) -> Picos {
        self.busy[link.index()].last().map_or(Picos::ZERO, |&(_, until)| until)
    }

    /// The first gap that is long enough: its place among the bookings, and its start.
    #[inline]
    fn gap(&self, link: LinkId, mut start: Picos, hold: Picos) -> (usize, Picos) {
        let busy = &self.busy[link.index()];
        if self.free_from(link) <= start {
            return (busy.len(), start);
        }
        let mut place = busy.partition_point(|&(_, until)| until <= start);
        while let Some(&(from, until)) = busy.get(place)
            && from < start + hold
        {
            (place, start) = (place + 1, until);
        }
        (place, start)
    }

    /// Extends `before` over one more link, waiting for a gap that fits `bytes`.
    #[inline]
    pub fn cross(&self, before: Estimate, id: LinkId, bytes: Bytes) -> Estimate {
        let (latency, per_byte) = (self.topology.link(id).latency, self.per_byte[id.index()]);
        let hold = self.topology.overhead(id) + Picos((bytes.0 as f64 * per_byte) as u64);
        Estimate {
            head: self.gap(id, before.head, hold).1 + latency,
            latency: before.latency + latency,
            per_byte: before.per_byte.max(per_byte),
        }
    }

    /// Finds the earliest way to each switch for a message that leaves by `first`.
    pub fn search(&mut self, first: LinkId, start: Picos, bytes: Bytes) {
        for switch in self.reached.drain(..) {
            self.found[switch.index()] = None;
        }
        if !self.topology.is_npu(self.topology.link(first).to) {
            self.relax(Estimate { head: start, ..Estimate::default() }, first, bytes);
        }
        while let Some(Reverse((tail, switch))) = self.heap.pop() {
            let current = self.found[switch.index()].filter(|(_, estimate)| estimate.tail(bytes) == tail);
            let Some((_, estimate)) = current else { continue };
            for index in 0..self.to_switches[switch.index()].len() {
                self.relax(estimate, self.to_switches[switch.index()][index], bytes);
            }
        }
    }

    fn relax(&mut self, before: Estimate, id: LinkId, bytes: Bytes) {
        let (switch, estimate) = (self.topology.link(id).to, self.cross(before, id, bytes));
        let tail = estimate.tail(bytes);
        match self.found[switch.index()] {
            Some((_, known)) if known.tail(bytes) <= tail => return,
            Some(_) => {}
            None => self.reached.push(switch),
        }
        self.found[switch.index()] = Some((id, estimate));
        self.heap.push(Reverse((tail, switch)));
    }

    /// After a search, visits each link that can end the route, with how the message gets to that link.
    #[inline]
    pub fn for_each_end(&self, first: LinkId, start: Picos, mut visit: impl FnMut(LinkId, NodeId, Estimate)) {
        let Link { from: sender, to, .. } = *self.topology.link(first);
        if self.topology.is_npu(to) {
            return visit(first, to, Estimate { head: start, ..Estimate::default() });
        }
        for &switch in &self.reached {
            let Some((_, estimate)) = self.found[switch.index()] else { continue };
            for &last in self.topology.outgoing(switch) {
                let receiver = self.topology.link(last).to;
                if self.topology.is_npu(receiver) && receiver != sender {
                    visit(last, receiver, estimate);
                }
            }
        }
    }

    /// The route of the last search that ends with `last`, not yet timed.
    pub fn route(&self, last: LinkId) -> Vec<Hop> {
        let before = |&id: &LinkId| self.found[self.topology.link(id).from.index()].map(|(link, _)| link);
        let links = std::iter::successors(Some(last), before);
        let mut hops: Vec<_> = links.map(|link| Hop { link, start: Picos::ZERO }).collect();
        hops.reverse();
        hops
    }

    /// The route that arrives first, if switches or one link join the two NPUs.
    pub fn fastest(&mut self, from: NodeId, to: NodeId, start: Picos, bytes: Bytes) -> Option<Vec<Hop>> {
        let (mut soonest, mut best) = (Picos::NEVER, None);
        for &first in self.topology.outgoing(from) {
            let next = self.topology.link(first).to;
            if next != to && self.topology.is_npu(next) {
                continue;
            }
            self.search(first, start, bytes);
            for &last in self.topology.incoming(to) {
                let before = match self.found[self.topology.link(last).from.index()] {
                    Some((_, estimate)) => estimate,
                    None if last == first => Estimate { head: start, ..Estimate::default() },
                    None => continue,
                };
                let estimate = self.cross(before, last, bytes);
                if estimate.tail(bytes) < soonest {
                    (soonest, best) = (estimate.tail(bytes), Some(self.route(last)));
                }
            }
        }
        best
    }

    /// Gives each hop its first gap from `start` on, and returns the arrival, which is `earliest` or later.
    pub fn book(&mut self, hops: &mut [Hop], start: Picos, bytes: Bytes, earliest: Picos) -> Picos {
        let (mut at, count) = (Arrival::whole(start), hops.len());
        for (position, hop) in hops.iter_mut().enumerate() {
            let crossing = self.topology.crossing(hop.link, bytes);
            let held_back = if position + 1 == count { earliest - crossing.flight() } else { Picos::ZERO };
            let (place, start) = self.gap(hop.link, at.ready_for(crossing).max(held_back), crossing.hold);
            let busy = &mut self.busy[hop.link.index()];
            match place.checked_sub(1) {
                Some(before) if busy[before].1 == start => busy[before].1 = start + crossing.hold,
                _ => busy.insert(place, (start, start + crossing.hold)),
            }
            (hop.start, at) = (start, crossing.arrival(start));
        }
        at.tail
    }
}
