//! One pass of list scheduling: whenever a link is free, it sends its most urgent ready moves as one message.
//!
//! With millions of moves nearly all the time goes to waiting for memory, so each record is asked for ahead of its use.

use super::merging::{FlowState, Limits, Merging};
use super::moves::{Followers, Move};
use super::ready::{Entry, Ready};
use super::trees::{FlowId, Flows};
use crate::model::collective::ChunkId;
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::{Hop, Transfers};
use crate::model::topology::{Link, LinkId, Topology};
use crate::support::prefetch::prefetch;
use crate::support::radix_queue::RadixQueue;
use crate::support::units::{Bytes, Picos};
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A free link weighs so many of its most urgent flows. By hand: with one, a skewed all-to-all loses 10%.
const FLOWS_WEIGHED: usize = 16;

/// Moves between two reports of progress.
const REPORT_EVERY: usize = 1 << 16;

/// Those of one instant are handled in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A message arrives. Its first follower is named, so that both can be fetched at once.
    Arrives {
        follower: u32,
        message: u32,
    },
    /// A message reaches a link at which routes meet.
    Reaches(u32),
    Frees(LinkId),
}

/// A message on its way.
#[derive(Default)]
struct Message {
    followers: SmallVec<[Followers; 2]>,
    bytes: Bytes,
    due: f32,
    transfer: u32,
    /// The hops that it has yet to start, among those of all transfers.
    next_hop: u32,
    end: u32,
}

#[derive(Default)]
struct LinkState {
    /// In picoseconds.
    per_byte: f64,
    latency: f64,
    /// The wire time of the moves that have not set out for it.
    left: f64,
    /// When it would be through with those that have.
    booked: Picos,
    /// The messages that have reached it.
    waiting: BinaryHeap<Reverse<Entry>>,
    /// Whether it will be looked at when it is free.
    is_watched: bool,
    /// Whether messages come to it by several ways, so that it must choose among them.
    is_junction: bool,
}

/// What a pass tells of itself, for the next pass and for work stealing.
#[derive(Default)]
pub struct Trace {
    /// The move behind each chunk of each transfer.
    pub sent: Vec<u32>,
    /// At this instant: the links that ran dry, and the transfers that arrived.
    pub idle: Vec<LinkId>,
    pub arrived: Vec<u32>,
}

pub struct Dispatcher<'a> {
    sizes: &'a [Bytes],
    flows: &'a Flows,
    startup: Picos,
    pub moves: Vec<Move>,
    pub merging: Merging,
    pub trace: Option<Trace>,
    /// In start order, each hop as early as its link's order allows.
    pub transfers: Transfers,
    ready: Ready,
    /// By flow: its part of all the bytes on the link where that part is least.
    shares: Vec<f32>,
    links: Vec<LinkState>,
    timer: Timer<'a>,
    events: RadixQueue<Event>,
    messages: Vec<Message>,
    vacant: Vec<u32>,
    /// For the message in hand.
    members: Vec<(ChunkId, u32)>,
    chunks: Vec<ChunkId>,
    hops: Vec<Hop>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        topology: &'a Topology,
        sizes: &'a [Bytes],
        flows: &'a Flows,
        moves: Vec<Move>,
        merging: Merging,
    ) -> Self {
        let state = |link: &Link| LinkState {
            per_byte: link.per_byte(),
            latency: link.latency.0 as f64,
            ..LinkState::default()
        };
        let mut links: Vec<_> = topology.links().iter().map(state).collect();
        let (mut bytes, mut before) = (vec![0.0; flows.ids().len()], vec![None; links.len()]);
        moves.iter().for_each(|each| bytes[each.flow.index()] += sizes[each.chunk.index()].0 as f64);
        for flow in flows.ids() {
            let mut last = None;
            for &link in flows.links(flow) {
                let state = &mut links[link.index()];
                state.left += state.per_byte * bytes[flow.index()];
                state.is_junction |= *before[link.index()].get_or_insert(last) != last;
                last = Some(link);
            }
        }
        let share = |flow: FlowId| {
            let links = flows.links(flow).iter().map(|link| &links[link.index()]);
            links.map(|link| link.per_byte * bytes[flow.index()] / link.left).fold(1.0, f64::min) as f32
        };
        Self {
            sizes,
            flows,
            startup: topology.startup(),
            ready: Ready::new(links.len(), flows, &moves),
            shares: flows.ids().map(share).collect(),
            moves,
            merging,
            trace: None,
            transfers: Transfers::default(),
            links,
            timer: Timer::new(topology),
            events: RadixQueue::default(),
            messages: Vec::new(),
            vacant: Vec::new(),
            members: Vec::new(),
            chunks: Vec::new(),
            hops: Vec::new(),
        }
    }

    /// Sends every move. If there is a trace, `after` is called once all links have started their work of an instant.
    pub fn run(&mut self, progress: &dyn Fn(f64), mut after: impl FnMut(&mut Self, Picos)) {
        self.transfers.grow(1, self.moves.len());
        for link in (0..self.links.len() as u32).map(LinkId) {
            if !self.ready.flows(link).is_empty() {
                self.watch(link, self.startup);
            }
        }
        let (mut events, mut reported, share) = (Vec::new(), 0, 1.0 / self.moves.len().max(1) as f64);
        while let Some(now) = self.next_instant(Picos::NEVER, &mut events) {
            if self.trace.is_some() {
                while self.next_instant(now, &mut events).is_some() {}
                after(self, now);
            }
            while self.transfers.chunk_entries() >= reported + REPORT_EVERY {
                reported += REPORT_EVERY;
                progress(share * REPORT_EVERY as f64);
            }
        }
        progress(1.0 - share * reported as f64);
    }

    /// Handles the earliest events, unless they are after `until`.
    #[inline]
    fn next_instant(&mut self, until: Picos, events: &mut Vec<Event>) -> Option<Picos> {
        let now = self.events.pop_expecting(until, events, |&event| match event {
            Event::Arrives { follower, message } => {
                prefetch(&self.moves, follower as usize);
                prefetch(&self.messages, message as usize);
            }
            Event::Reaches(message) => prefetch(&self.messages, message as usize),
            Event::Frees(link) => {
                self.timer.expect(link);
                prefetch(&self.links, link.index());
                self.ready.expect(link, &self.moves);
            }
        })?;
        events.sort_unstable();
        for &event in &*events {
            match event {
                Event::Arrives { message, .. } => self.arrive(message, now),
                Event::Reaches(message) => self.reach(message, now),
                Event::Frees(link) => self.serve(link, now),
            }
        }
        Some(now)
    }

    #[inline]
    fn arrive(&mut self, index: u32, now: Picos) {
        let message = &self.messages[index as usize];
        self.trace.iter_mut().for_each(|trace| trace.arrived.push(message.transfer));
        message.followers.iter().skip(1).for_each(|followers| prefetch(&self.moves, followers.first as usize));
        while let Some(followers) = self.messages[index as usize].followers.pop() {
            for follower in followers.range() {
                let next = &mut self.moves[follower];
                next.waits -= 1;
                if next.waits == 0 {
                    let link = self.flows.links(next.flow)[0];
                    self.ready.push(link, next.flow, Entry::new(next.due, follower as u32));
                    self.watch(link, now);
                }
            }
        }
        self.vacant.push(index);
    }

    #[inline]
    fn reach(&mut self, index: u32, now: Picos) {
        let message = &self.messages[index as usize];
        let link = self.transfers.hops()[message.next_hop as usize].link;
        self.links[link.index()].waiting.push(Reverse(Entry::new(message.due, index)));
        self.watch(link, now);
    }

    #[inline]
    fn watch(&mut self, link: LinkId, now: Picos) {
        if !std::mem::replace(&mut self.links[link.index()].is_watched, true) {
            self.events.push(now.max(self.timer.free_at(link)), Event::Frees(link));
        }
    }

    /// Starts the next message on a free link.
    #[inline]
    fn serve(&mut self, link: LinkId, now: Picos) {
        self.links[link.index()].is_watched = false;
        if let Some(Reverse(waiting)) = self.links[link.index()].waiting.pop() {
            self.forward(waiting.number(), now);
        } else if let Some(flow) = self.compose(link, now) {
            self.send(flow, now);
        } else if let Some(trace) = &mut self.trace {
            trace.idle.push(link);
        }
        if !(self.links[link.index()].waiting.is_empty() && self.ready.flows(link).is_empty()) {
            self.watch(link, now);
        }
    }

    /// Picks the members of the link's next message: a flow's most urgent moves, while it stays short and in time.
    #[inline]
    fn compose(&mut self, link: LinkId, now: Picos) -> Option<FlowId> {
        loop {
            let flow = self.ready.unlist(link, self.choose(link, now)?);
            let (limits, mut bytes, mut deadline) = (self.limits(flow, now), Bytes(0), f64::INFINITY);
            while let Some(index) = self.ready.peek(flow).filter(|_| bytes.0 == 0 || limits.admit(bytes, deadline)) {
                let Move { chunk, waits, .. } = self.moves[index as usize];
                // A stolen move stays in its queue until it comes first.
                if waits == 0 {
                    bytes += self.sizes[chunk.index()];
                    if self
                        .members
                        .first()
                        .is_some_and(|first| !limits.admit(bytes, deadline) || !self.merging.may_join(first.0, chunk))
                    {
                        break;
                    }
                    deadline = deadline.min(self.merging.needed_by(index));
                    self.members.push((chunk, index));
                }
                self.ready.pop(flow);
            }
            self.ready.list(link, flow);
            if !self.members.is_empty() {
                return Some(flow);
            }
        }
    }

    /// The position of the link's most urgent flow. One that would only queue further on is the less urgent for it,
    /// or two senders would crowd one receiver while another stands idle.
    #[inline]
    fn choose(&self, link: LinkId, now: Picos) -> Option<usize> {
        let flows = self.ready.flows(link);
        let mut best = (f32::INFINITY, flows.len().checked_sub(1)?);
        for (position, flow) in flows.iter().enumerate().rev().take(FLOWS_WEIGHED) {
            if flow.due() >= best.0 || flows.len() == 1 {
                break;
            }
            let due = flow.due() + self.backlog(FlowId(flow.number()), now).0 as f32;
            best = if due < best.0 { (due, position) } else { best };
        }
        Some(best.1)
    }

    /// How long a message sent now would stand behind others past the first link.
    #[inline]
    fn backlog(&self, flow: FlowId, now: Picos) -> Picos {
        self.states(flow).skip(1).map(|link| link.booked).max().unwrap_or_default() - now
    }

    #[inline]
    fn limits(&self, flow: FlowId, now: Picos) -> Limits {
        let (mut per_byte, mut latency, mut lag, mut left) = (0.0, 0.0, 0.0, 0.0);
        for link in self.states(flow) {
            (per_byte, left) = (link.per_byte.max(per_byte), link.left.max(left));
            (latency, lag) = (link.latency.max(latency), link.latency + lag);
        }
        let (elapsed, share) = (self.elapsed(now), self.shares[flow.index()].into());
        let arrival = elapsed + f64::max(lag, self.backlog(flow, now).0 as f64);
        self.merging.limits(FlowState { per_byte, latency, share, left, arrival }, elapsed)
    }

    /// Lists the transfer of the members, and starts it.
    #[inline]
    fn send(&mut self, flow: FlowId, now: Picos) {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.messages.push(Message::default());
            self.messages.len() as u32 - 1
        });
        let message = &mut self.messages[index as usize];
        (message.bytes, message.due) = (Bytes(0), self.moves[self.members[0].1 as usize].due);
        self.members.sort_unstable();
        for (chunk, member) in self.members.drain(..) {
            let each = &mut self.moves[member as usize];
            each.waits = -1;
            message.followers.extend(Some(each.followers).filter(|followers| followers.count > 0));
            message.bytes += self.sizes[chunk.index()];
            self.chunks.push(chunk);
            self.trace.iter_mut().for_each(|trace| trace.sent.push(member));
        }
        for &link in self.flows.links(flow) {
            let state = &mut self.links[link.index()];
            state.left -= state.per_byte * message.bytes.0 as f64;
            state.booked = state.booked.max(now) + self.timer.topology.crossing(link, message.bytes).hold;
            self.hops.push(Hop { link, start: now });
        }
        (message.transfer, message.next_hop) = (self.transfers.len() as u32, self.transfers.hops().len() as u32);
        self.transfers.push(self.flows.op(flow), &self.chunks, &self.hops);
        message.end = self.transfers.hops().len() as u32;
        self.chunks.clear();
        self.hops.clear();
        self.forward(index, now);
        if self.trace.is_some() {
            self.watch(self.flows.links(flow)[0], now);
        }
    }

    /// Starts a message's next hop now, and those after it up to a junction.
    #[inline]
    fn forward(&mut self, index: u32, now: Picos) {
        let (message, hops) = (&mut self.messages[index as usize], self.transfers.hops_mut());
        let (first, mut arrival) = (message.next_hop, Arrival::whole(now));
        for (hop, place) in hops[first as usize..message.end as usize].iter_mut().zip(first..) {
            let link = hop.link;
            if place > first && self.links[link.index()].is_junction {
                message.next_hop = place;
                let ready = arrival.ready_for(self.timer.topology.crossing(link, message.bytes));
                return self.events.push(ready, Event::Reaches(index));
            }
            (*hop, arrival) = self.timer.book(link, message.bytes, arrival);
        }
        match message.followers.first() {
            None if self.trace.is_none() => self.vacant.push(index),
            next => self
                .events
                .push(arrival.tail, Event::Arrives { follower: next.map_or(0, |it| it.first), message: index }),
        }
    }

    #[inline]
    fn states(&self, flow: FlowId) -> impl Iterator<Item = &LinkState> {
        self.flows.links(flow).iter().map(|link| &self.links[link.index()])
    }

    #[inline]
    pub fn elapsed(&self, now: Picos) -> f64 {
        (now - self.startup).0 as f64
    }

    /// The wire time of `bytes` on the flow's slowest link.
    #[inline]
    pub fn wire(&self, flow: FlowId, bytes: Bytes) -> f64 {
        self.states(flow).map(|link| link.per_byte).fold(0.0, f64::max) * bytes.0 as f64
    }

    /// The wire time left on the flow's busiest link, were it to carry `more`.
    #[inline]
    pub fn left(&self, flow: FlowId, more: Bytes) -> f64 {
        self.states(flow).map(|link| link.left + link.per_byte * more.0 as f64).fold(0.0, f64::max)
    }

    /// Whether none of the flow's links is held or awaits a message.
    #[inline]
    pub fn is_idle(&self, flow: FlowId, now: Picos) -> bool {
        let is_idle = |&link: &LinkId| self.timer.free_at(link).max(self.links[link.index()].booked) <= now;
        self.flows.links(flow).iter().all(is_idle)
    }

    /// Sends a move at once on an idle flow that is not its own.
    pub fn divert(&mut self, index: u32, flow: FlowId, now: Picos) {
        let each = &mut self.moves[index as usize];
        for (flow, sign) in [(std::mem::replace(&mut each.flow, flow), -1.0), (flow, 1.0)] {
            for link in self.flows.links(flow) {
                let state = &mut self.links[link.index()];
                state.left += sign * state.per_byte * self.sizes[each.chunk.index()].0 as f64;
            }
        }
        self.members.push((each.chunk, index));
        self.send(flow, now);
    }
}
