//! The moves that could be sent: a queue for each flow, and for each link its flows by urgency.

use super::moves::Move;
use super::trees::{FlowId, Flows};
use crate::model::topology::LinkId;
use crate::support::lists::Lists;
use crate::support::prefetch::prefetch;
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// A due time, in bits that sort as it does, above the number of a move, a flow or a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry(u64);

impl Entry {
    const NONE: Self = Self(u64::MAX);

    #[inline]
    pub fn new(due: f32, number: u32) -> Self {
        let bits = due.to_bits();
        Self(u64::from(if due.is_sign_negative() { !bits } else { bits | 1 << 31 }) << 32 | u64::from(number))
    }

    #[inline]
    pub fn due(self) -> f32 {
        let bits = (self.0 >> 32) as u32;
        f32::from_bits(if bits >> 31 == 0 { !bits } else { bits & !(1 << 31) })
    }

    #[inline]
    pub fn number(self) -> u32 {
        self.0 as u32
    }

    #[inline]
    fn of_flow(self, flow: FlowId) -> Self {
        Self(self.0 >> 32 << 32 | u64::from(flow.0))
    }
}

struct Queue {
    /// The most urgent move. Most queues hold no other.
    first: Entry,
    /// Its part of the moves that waited for nothing. Sorted once, they cost less than in the heap.
    initial: Range<u32>,
    released: BinaryHeap<Reverse<Entry>>,
}

pub struct Ready {
    queues: Vec<Queue>,
    initial: Vec<Entry>,
    /// By link: the flows with ready moves, the most urgent last.
    flows: Vec<SmallVec<[Entry; 2]>>,
}

impl Ready {
    pub fn new(links: usize, flows: &Flows, moves: &[Move]) -> Self {
        let entries = || {
            let free = moves.iter().zip(0..).filter(|(each, _)| each.waits == 0);
            free.map(|(each, index)| (each.flow.index(), Entry::new(each.due, index)))
        };
        let Lists { ends, items } = Lists::grouped(flows.ids().len(), entries);
        let queue = |ends: &[u32]| Queue { first: Entry::NONE, initial: ends[0]..ends[1], released: BinaryHeap::new() };
        let queues = ends.windows(2).map(queue).collect();
        let mut ready = Self { queues, initial: items, flows: vec![SmallVec::new(); links] };
        for flow in flows.ids() {
            ready.initial[ends[flow.index()] as usize..ends[flow.index() + 1] as usize].sort_unstable();
            ready.pop(flow);
            ready.list(flows.links(flow)[0], flow);
        }
        ready
    }

    /// The flows of `link` that have ready moves, each with its earliest due time, the most urgent last.
    #[inline]
    pub fn flows(&self, link: LinkId) -> &[Entry] {
        &self.flows[link.index()]
    }

    #[inline]
    pub fn push(&mut self, link: LinkId, flow: FlowId, entry: Entry) {
        let (queue, flows) = (&mut self.queues[flow.index()], &mut self.flows[link.index()]);
        if queue.first < entry {
            return queue.released.push(Reverse(entry));
        }
        let old = std::mem::replace(&mut queue.first, entry);
        if old != Entry::NONE {
            queue.released.push(Reverse(old));
            flows.remove(flows.partition_point(|&other| other > old.of_flow(flow)));
        }
        self.list(link, flow);
    }

    /// Takes a flow out of its link's list, while a message is made of its moves.
    #[inline]
    pub fn unlist(&mut self, link: LinkId, position: usize) -> FlowId {
        FlowId(self.flows[link.index()].remove(position).number())
    }

    #[inline]
    pub fn list(&mut self, link: LinkId, flow: FlowId) {
        let (first, flows) = (self.queues[flow.index()].first, &mut self.flows[link.index()]);
        if first != Entry::NONE {
            let entry = first.of_flow(flow);
            flows.insert(flows.partition_point(|&other| other > entry), entry);
        }
    }

    /// The flow's most urgent move.
    #[inline]
    pub fn peek(&self, flow: FlowId) -> Option<u32> {
        Some(self.queues[flow.index()].first).filter(|&first| first != Entry::NONE).map(Entry::number)
    }

    #[inline]
    pub fn pop(&mut self, flow: FlowId) {
        let Queue { first, initial, released } = &mut self.queues[flow.index()];
        *first = if initial.start < initial.end { self.initial[initial.start as usize] } else { Entry::NONE };
        match released.peek() {
            Some(&Reverse(next)) if next < *first => (*first, _) = (next, released.pop()),
            _ => _ = initial.next(),
        }
    }

    /// Asks for what the link's next message will read.
    #[inline]
    pub fn expect(&self, link: LinkId, moves: &[Move]) {
        if let Some(flow) = self.flows(link).last() {
            let queue = &self.queues[flow.number() as usize];
            prefetch(moves, queue.first.number() as usize);
            prefetch(&self.initial, queue.initial.start as usize);
            prefetch(queue.released.as_slice(), 0);
        }
    }
}
