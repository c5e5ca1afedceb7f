//! Books links for messages, and finds the routes through switches that arrive first among those bookings.

use crate::model::cost::Arrival;
use crate::model::schedule::Hop;
use crate::model::topology::{Link, LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::routes::{ShortestPaths, Step};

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
pub struct Timetable<'a> {
    pub topology: &'a Topology,
    per_byte: Vec<f64>,
    /// Each link's bookings in order, as (from, until).
    busy: Vec<Vec<(Picos, Picos)>>,
}

/// The earliest routes of one message to the switches.
pub struct Routes<'a> {
    search: ShortestPaths<'a, Picos>,
    /// By node: how the message gets there.
    estimates: Vec<Estimate>,
    first: LinkId,
}

impl<'a> Timetable<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let per_byte = topology.links().iter().map(Link::per_byte).collect();
        Self { topology, per_byte, busy: vec![Vec::new(); topology.links().len()] }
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

impl<'a> Routes<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let estimates = vec![Estimate::default(); topology.nodes()];
        Self { search: ShortestPaths::between_switches(topology), estimates, first: LinkId(0) }
    }

    /// Finds them for a message that leaves by `first` at `start`.
    pub fn find(&mut self, timetable: &Timetable<'_>, first: LinkId, start: Picos, bytes: Bytes) {
        let (Self { search, estimates, .. }, Link { from, to, .. }) = (&mut *self, *timetable.topology.link(first));
        search.frontier.clear();
        estimates[from.index()] = Estimate { head: start, ..Estimate::default() };
        if !timetable.topology.is_npu(to) {
            estimates[to.index()] = timetable.cross(estimates[from.index()], first, bytes);
            search.start(to, estimates[to.index()].tail(bytes), Some(first));
            search.run(&[], |Step { link, near, far, known, .. }| {
                let estimate =
                    Some(timetable.cross(estimates[near.index()], link, bytes)).filter(|it| it.tail(bytes) < known)?;
                estimates[far.index()] = estimate;
                Some(estimate.tail(bytes))
            });
        }
        self.first = first;
    }

    /// Visits each link that can end the route, with its receiver and how the message gets to that link.
    #[inline]
    pub fn for_each_end(&self, topology: &Topology, mut visit: impl FnMut(LinkId, NodeId, Estimate)) {
        let Link { from: sender, to, .. } = *topology.link(self.first);
        if topology.is_npu(to) {
            return visit(self.first, to, self.estimates[sender.index()]);
        }
        for &switch in self.search.frontier.reached() {
            for &last in topology.outgoing(switch) {
                let receiver = topology.link(last).to;
                if topology.is_npu(receiver) && receiver != sender {
                    visit(last, receiver, self.estimates[switch.index()]);
                }
            }
        }
    }

    /// The route that ends with `last`, not yet timed.
    pub fn route(&self, topology: &Topology, last: LinkId) -> Vec<Hop> {
        let links = self.search.path(topology.link(last).from).into_iter().chain([last]);
        links.map(|link| Hop { link, start: Picos::ZERO }).collect()
    }

    /// The route that arrives first, if switches or one link join the two NPUs.
    pub fn fastest(
        &mut self,
        timetable: &Timetable<'_>,
        [from, to]: [NodeId; 2],
        start: Picos,
        bytes: Bytes,
    ) -> Option<Vec<Hop>> {
        let (topology, mut soonest, mut best) = (timetable.topology, Picos::NEVER, None);
        let may_lead_there = |next: NodeId| next == to || !topology.is_npu(next);
        for &first in topology.outgoing(from).iter().filter(|&&first| may_lead_there(topology.link(first).to)) {
            self.find(timetable, first, start, bytes);
            for (&last, before) in topology.incoming(to).iter().map(|last| (last, topology.link(*last).from)) {
                if last == first || self.search.length(before).is_some() {
                    let arrival = timetable.cross(self.estimates[before.index()], last, bytes).tail(bytes);
                    if arrival < soonest {
                        (soonest, best) = (arrival, Some(self.route(topology, last)));
                    }
                }
            }
        }
        best
    }
}
