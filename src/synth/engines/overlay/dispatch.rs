//! One pass of list scheduling over a forest: whenever a port is free, send the most urgent moves that are ready.
//!
//! The general scheduler improves a timing over many passes. This one is for millions of moves, where nearly all the
//! time goes to waiting for memory, so it keeps one record a move and asks for each ahead of its use.

use super::Settings;
use super::forest::Move;
use crate::model::collective::{ChunkId, Layout};
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::{Hop, Op, Transfers};
use crate::model::topology::{LinkId, Topology};
use crate::support::lists::Lists;
use crate::support::prefetch::prefetch;
use crate::support::radix_queue::RadixQueue;
use crate::support::units::{Bytes, Picos};
use crate::synth::tuning::overlay::CROWDING;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// Those of one instant are handled in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A move arrives. Its followers are named here, since its own record has long left the cache by then.
    Arrives {
        first_follower: u32,
        followers: u16,
    },
    /// A message reaches a shared link.
    Reaches(u32),
    Frees(LinkId),
}

/// Moves between two reports of progress.
const REPORT_EVERY: usize = 1 << 16;

/// A move's due time, in bits that sort as it does, above its position.
type Entry = u64;

fn entry(due: f32, index: usize) -> Entry {
    let bits = due.to_bits();
    u64::from(if due.is_sign_negative() { !bits } else { bits | 1 << 31 }) << 32 | index as u64
}

fn due(entry: Entry) -> f32 {
    let bits = (entry >> 32) as u32;
    f32::from_bits(if bits >> 31 == 0 { !bits } else { bits & !(1 << 31) })
}

/// A channel's ready moves.
#[derive(Clone, Default)]
struct Ready {
    /// The most urgent.
    first: Option<Entry>,
    /// Those that waited for nothing, the most urgent last. Sorted once, they cost less than in the heap.
    initial: Vec<Entry>,
    released: BinaryHeap<Reverse<Entry>>,
}

impl Ready {
    #[inline]
    fn push(&mut self, entry: Entry) {
        match &mut self.first {
            None => self.first = Some(entry),
            Some(first) => self.released.push(Reverse(std::mem::replace(first, entry.min(*first)).max(entry))),
        }
    }

    /// Asks for what the next [`Self::pop`] and its message will read.
    #[inline]
    fn expect(&self, moves: &[Move]) {
        if let Some(first) = self.first {
            prefetch(moves, first as u32 as usize);
            prefetch(&self.initial, self.initial.len().wrapping_sub(1));
            prefetch(self.released.as_slice(), 0);
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Entry> {
        let next = match (self.initial.last(), self.released.peek()) {
            (Some(initial), released) if released.is_none_or(|released| *initial < released.0) => self.initial.pop(),
            _ => self.released.pop().map(|next| next.0),
        };
        std::mem::replace(&mut self.first, next)
    }
}

/// A message on its way.
#[derive(Default)]
struct Message {
    arrivals: Vec<Event>,
    due: f32,
    bytes: Bytes,
    /// The hops that it has yet to start, among those of all transfers.
    hops: Range<usize>,
}

#[derive(Clone, Default)]
struct Port {
    /// Whether the link will be looked at when it is free.
    is_watched: bool,
    /// Whether several routes cross it, so that it must choose among messages.
    is_shared: bool,
    /// Out of a switch: the messages that wait for it, and how many more are on their way.
    waiting: BinaryHeap<Reverse<Entry>>,
    expected: u32,
}

struct Dispatcher<'a> {
    layout: &'a Layout,
    routes: &'a Lists<LinkId>,
    settings: Settings,
    moves: Vec<Move>,
    ready: Vec<Ready>,
    /// By link: the channels that start with it.
    channels: Lists<u32>,
    ports: Vec<Port>,
    timer: Timer<'a>,
    events: RadixQueue<Event>,
    messages: Vec<Message>,
    vacant: Vec<u32>,
    chunks: Vec<ChunkId>,
    hops: Vec<Hop>,
    transfers: Transfers,
}

/// The transfers in start order, each hop as early as its link's order allows.
pub fn dispatch(
    (topology, layout): (&Topology, &Layout),
    routes: &Lists<LinkId>,
    moves: Vec<Move>,
    settings: Settings,
    progress: &dyn Fn(f64),
) -> Transfers {
    let (count, links) = (2 * (routes.ends.len() - 1), topology.links().len());
    let first_links = || (0..count).map(|channel| (routes.get(channel / 2)[0].index(), channel as u32));
    let mut pass = Dispatcher {
        layout,
        routes,
        settings,
        ready: vec![Ready::default(); count],
        channels: Lists::grouped(links, first_links),
        ports: vec![Port::default(); links],
        timer: Timer::new(topology),
        events: RadixQueue::default(),
        messages: Vec::new(),
        vacant: Vec::new(),
        chunks: Vec::new(),
        hops: Vec::new(),
        transfers: Transfers::default(),
        moves,
    };
    let mut is_crossed = vec![false; links];
    for link in &routes.items {
        pass.ports[link.index()].is_shared = std::mem::replace(&mut is_crossed[link.index()], true);
    }
    pass.transfers.grow(1, pass.moves.len());
    for (index, each) in pass.moves.iter().enumerate().filter(|(_, each)| each.waits == 0) {
        pass.ready[each.channel as usize].initial.push(entry(each.due, index));
    }
    for channel in 0..count {
        pass.ready[channel].initial.sort_unstable_by_key(|&entry| Reverse(entry));
        pass.ready[channel].pop();
        pass.watch(routes.get(channel / 2)[0], topology.startup());
    }
    let (mut reported, share) = (0, REPORT_EVERY as f64 / pass.moves.len() as f64);
    let mut events = Vec::new();
    while let Some(now) = pass.next_events(&mut events) {
        events.sort_unstable();
        for &event in &events {
            match event {
                Event::Arrives { first_follower, followers } => pass.arrive(first_follower as usize, followers, now),
                Event::Reaches(message) => pass.reach(message, now),
                Event::Frees(link) => pass.serve(link, now),
            }
        }
        while pass.transfers.chunk_entries() >= reported + REPORT_EVERY {
            reported += REPORT_EVERY;
            progress(share);
        }
    }
    pass.transfers
}

impl Dispatcher<'_> {
    #[inline]
    fn next_events(&mut self, events: &mut Vec<Event>) -> Option<Picos> {
        self.events.pop_expecting(Picos::NEVER, events, |&event| match event {
            Event::Arrives { first_follower, .. } => prefetch(&self.moves, first_follower as usize),
            Event::Reaches(message) => prefetch(&self.messages, message as usize),
            Event::Frees(link) => {
                self.timer.expect(link);
                prefetch(&self.ports, link.index());
                for &channel in self.channels.get(link.index()) {
                    self.ready[channel as usize].expect(&self.moves);
                }
            }
        })
    }

    #[inline]
    fn arrive(&mut self, first_follower: usize, followers: u16, now: Picos) {
        for follower in first_follower..first_follower + usize::from(followers) {
            let next = &mut self.moves[follower];
            next.waits -= 1;
            if next.waits == 0 {
                let route = next.route();
                self.ready[next.channel as usize].push(entry(next.due, follower));
                self.watch(self.routes.get(route)[0], now);
            }
        }
    }

    #[inline]
    fn reach(&mut self, index: u32, now: Picos) {
        let message = &self.messages[index as usize];
        let link = self.transfers.hops()[message.hops.start].link;
        let port = &mut self.ports[link.index()];
        if port.is_watched || self.timer.free_at(link) > now {
            port.waiting.push(Reverse(entry(message.due, index as usize)));
            self.watch(link, now);
        } else {
            self.forward(index, now);
        }
    }

    #[inline]
    fn watch(&mut self, link: LinkId, now: Picos) {
        if !std::mem::replace(&mut self.ports[link.index()].is_watched, true) {
            self.events.push(now.max(self.timer.free_at(link)), Event::Frees(link));
        }
    }

    #[inline]
    fn serve(&mut self, link: LinkId, now: Picos) {
        let waiting = self.ports[link.index()].waiting.pop().map(|entry| entry.0 as u32);
        let next = waiting.or_else(|| self.choose(link).map(|channel| self.compose(channel)));
        next.into_iter().for_each(|message| self.forward(message, now));
        let has_more = |channel: &u32| self.ready[*channel as usize].first.is_some();
        self.ports[link.index()].is_watched = false;
        if !self.ports[link.index()].waiting.is_empty() || self.channels.get(link.index()).iter().any(has_more) {
            self.watch(link, now);
        }
    }

    /// The channel with the most urgent move. One that would only queue further on is the less urgent for it, or two
    /// senders would crowd one receiver while another stands idle.
    #[inline]
    fn choose(&self, link: LinkId) -> Option<usize> {
        let mut best = (f32::INFINITY, None);
        for channel in self.channels.get(link.index()).iter().map(|&channel| channel as usize) {
            let Some(first) = self.ready[channel].first else { continue };
            let ahead = self.routes.get(channel / 2)[1..].iter().map(|later| self.ports[later.index()].expected).max();
            let due =
                due(first) + CROWDING * self.settings.message as f32 * ahead.unwrap_or(0).saturating_sub(1) as f32;
            if due < best.0 || best.1.is_none() {
                best = (due, Some(channel));
            }
        }
        best.1
    }

    /// Makes a message of the channel's most urgent moves, and lists its transfer.
    #[inline]
    fn compose(&mut self, channel: usize) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.messages.push(Message::default());
            self.messages.len() as u32 - 1
        });
        let (ready, message) = (&mut self.ready[channel], &mut self.messages[index as usize]);
        (message.bytes, message.due) = (Bytes(0), ready.first.map_or(0.0, due));
        while message.bytes < self.settings.merged
            && let Some(entry) = ready.pop()
        {
            let each = &self.moves[entry as u32 as usize];
            // Nothing waits for a leaf.
            if each.followers > 0 {
                message
                    .arrivals
                    .push(Event::Arrives { first_follower: each.first_follower, followers: each.followers });
            }
            self.chunks.push(each.chunk);
            message.bytes += self.layout.chunk(each.chunk).bytes;
        }
        for &link in self.routes.get(channel / 2) {
            self.ports[link.index()].expected += 1;
            self.hops.push(Hop { link, start: Picos::ZERO });
        }
        self.chunks.sort_unstable();
        self.transfers.push(if channel % 2 == 1 { Op::Copy } else { Op::Reduce }, &self.chunks, &self.hops);
        message.hops = self.transfers.hop_range(self.transfers.len() - 1);
        self.chunks.clear();
        self.hops.clear();
        index
    }

    /// Starts a message's next hop now, and those after it up to a link that other routes share.
    #[inline]
    fn forward(&mut self, index: u32, now: Picos) {
        let (message, hops) = (&mut self.messages[index as usize], self.transfers.hops_mut());
        let (first, mut arrival) = (message.hops.start, Arrival::whole(now));
        for hop in message.hops.clone() {
            let link = hops[hop].link;
            if hop > first && self.ports[link.index()].is_shared {
                message.hops.start = hop;
                return self
                    .events
                    .push(arrival.ready_for(self.timer.crossings.of(link, message.bytes)), Event::Reaches(index));
            }
            (hops[hop], arrival) = self.timer.book(link, message.bytes, arrival);
            self.ports[link.index()].expected -= 1;
        }
        message.arrivals.drain(..).for_each(|each| self.events.push(arrival.tail, each));
        self.vacant.push(index);
    }
}
