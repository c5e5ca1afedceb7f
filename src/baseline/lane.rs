//! A pattern laid on the fabric's links: the messages that move one piece of every share, and what each waits for.
//!
//! An NPU has one value of a chunk, so a partial sum cannot pass through another rank untouched. A share for everyone
//! therefore leaves from the last NPU on its route that has it already. That makes its messages a tree, and a
//! reduction is such a tree on the transposed fabric, mirrored.

use super::family::{Form, Group};
use super::pattern::{Handover, Pattern};
use super::routes::Routes;
use crate::buckets::group;
use crate::collective::{Job, Kind};
use crate::schedule::Op;
use crate::topology::{LinkId, Topology};
use rustc_hash::FxHashMap;
use std::ops::Range;

const NONE: u32 = u32::MAX;

/// Where a share starts, and the one rank that needs it, unless all do.
pub type Share = (usize, Option<usize>);

/// A group's shares, in the order of [`Job::shares`]. For a reduction the start is where it ends.
pub fn shares(job: &Job, ranks: usize, form: Form) -> impl Iterator<Item = Share> {
    let (kind, root) = (job.kind, job.root as usize);
    let from_root = form != Form::Shares || matches!(kind, Kind::Broadcast | Kind::Reduce | Kind::Scatter);
    (if from_root { root..root + 1 } else { 0..ranks }).flat_map(move |from| {
        let ends = match kind {
            Kind::AllToAll | Kind::Scatter => 0..ranks,
            _ => root..root + 1,
        };
        ends.map(move |to| (from, is_personal(kind).then_some(to))).filter(|&(from, to)| Some(from) != to)
    })
}

/// Whether each share goes from one rank to one rank.
pub fn is_personal(kind: Kind) -> bool {
    matches!(kind, Kind::AllToAll | Kind::Scatter | Kind::Gather)
}

/// Lists of varying length in one array.
pub struct Lists<T> {
    ends: Vec<u32>,
    pub items: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { ends: vec![0], items: Vec::new() }
    }
}

impl<T> Lists<T> {
    fn push(&mut self, items: impl IntoIterator<Item = T>) {
        self.items.extend(items);
        self.ends.push(self.items.len() as u32);
    }

    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        self.ends[index] as usize..self.ends[index + 1] as usize
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[T] {
        &self.items[self.range(index)]
    }
}

/// Messages by index, each after those that it waits for.
#[derive(Default)]
pub struct Lane {
    pub ops: Vec<Op>,
    pub routes: Lists<LinkId>,
    /// Positions among the group's shares.
    pub shares: Lists<u32>,
    /// The messages that must arrive first.
    pub waits: Lists<u32>,
    /// In an exchange, the messages in this range are pairs that start together; the first has the waits of both.
    pub swaps: Range<usize>,
}

impl Lane {
    /// `loads` counts the shares on each link, across lanes and groups: for reductions and for copies, since each
    /// phase should use every link. `None` if a route is missing.
    pub fn new(job: &Job, group: &Group<'_>, form: Form, pattern: &Pattern, loads: &mut [Vec<u64>; 2]) -> Option<Self> {
        let [inward, loads] = loads;
        let shares: Vec<_> = shares(job, group.forward.ranks.len(), form).collect();
        let mut lane = Self::default();
        if form == Form::Exchange {
            lane.exchange(&group.forward, loads)?;
        } else {
            if matches!(job.kind, Kind::ReduceScatter | Kind::Reduce | Kind::AllReduce) {
                let mut copies = Self::default();
                copies.spread(&group.backward, &handovers(pattern, &shares, &group.backward, true), &shares, inward)?;
                for message in (0..copies.len()).rev() {
                    let route = copies.routes.get(message).iter().rev().copied();
                    lane.push(Op::Reduce, route, copies.shares.get(message).iter().copied());
                }
            }
            if !matches!(job.kind, Kind::ReduceScatter | Kind::Reduce) {
                lane.spread(&group.forward, &handovers(pattern, &shares, &group.forward, false), &shares, loads)?;
            }
        }
        lane.find_waits(group.forward.topology(), shares.len(), is_personal(job.kind));
        Some(lane)
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    /// The messages that start with `message`, itself included; none for the second of a pair.
    #[inline]
    pub fn starting_with(&self, message: usize) -> Range<usize> {
        let count = if self.swaps.contains(&message) { 2 - (message - self.swaps.start) % 2 * 2 } else { 1 };
        message..message + count
    }

    fn push(&mut self, op: Op, route: impl IntoIterator<Item = LinkId>, shares: impl IntoIterator<Item = u32>) {
        self.ops.push(op);
        self.routes.push(route);
        self.shares.push(shares);
    }

    fn spread(&mut self, routes: &Routes<'_>, entries: &[Entry], shares: &[Share], loads: &mut [u64]) -> Option<()> {
        let topology = routes.topology();
        let (npus, personal) = (topology.npus() as usize, shares[0].1.is_some());
        let mut held = vec![false; if personal { 0 } else { shares.len() * npus }];
        if !personal {
            shares
                .iter()
                .enumerate()
                .for_each(|(share, &(from, _))| held[share * npus + routes.ranks[from].index()] = true);
        }
        let (mut known, mut links) = (FxHashMap::<_, Range<usize>>::default(), Vec::new());
        let (mut carried, mut legs) = (Vec::new(), Vec::new());
        for message in entries.chunk_by(|a, b| a.message == b.message && !a.alone) {
            let (from, to) = message[0].ends();
            let lacks = |share: u32, npu: usize| personal || !held[share as usize * npus + npu];
            if !message.iter().any(|entry| lacks(entry.share, routes.ranks[to].index())) {
                continue;
            }
            let route = match known.get(&(from, to)) {
                Some(route) => route.clone(),
                None => {
                    let first = links.len();
                    routes.pick(from, to, loads, &mut links).then_some(())?;
                    known.insert((from, to), first..links.len());
                    first..links.len()
                }
            };
            // From the receiver back, each leg carries what all NPUs after it lack.
            carried.clear();
            carried.extend(message.iter().map(|entry| entry.share));
            let (mut end, mut wanted) = (route.end, 0..carried.len());
            for at in route.rev().filter(|&at| topology.is_npu(topology.link(links[at]).from)) {
                let (receiver, first) = (topology.link(links[end - 1]).to.index(), carried.len());
                for entry in wanted {
                    let share = carried[entry];
                    carried.extend(lacks(share, receiver).then_some(share));
                }
                wanted = first..carried.len();
                if wanted.is_empty() {
                    break;
                }
                legs.push((at..end, wanted.clone(), receiver));
                end = at;
            }
            for (route, wanted, receiver) in legs.drain(..).rev() {
                let (route, wanted) = (&links[route], &carried[wanted]);
                route.iter().for_each(|id| loads[id.index()] += wanted.len() as u64);
                if !personal {
                    wanted.iter().for_each(|&share| held[share as usize * npus + receiver] = true);
                }
                self.push(Op::Copy, route.iter().copied(), wanted.iter().copied());
            }
        }
        Some(())
    }

    /// Recursive doubling on the whole buffer. Ranks beyond a power of two hand their part to a neighbour first and
    /// get the sum last. Both partners change their value, so no route may pass a relay.
    fn exchange(&mut self, routes: &Routes<'_>, loads: &mut [u64]) -> Option<()> {
        let (ranks, rounds) = (routes.ranks.len(), routes.ranks.len().ilog2());
        let extra = ranks - (1 << rounds);
        let rank = |place: usize| place + place.min(extra);
        let mut route = Vec::new();
        let mut send = |lane: &mut Self, op, from, to| {
            (routes.legs(from, to) == 1 && routes.pick(from, to, loads, &mut route)).then(|| {
                route.iter().for_each(|id| loads[id.index()] += 1);
                lane.push(op, route.drain(..), [0]);
            })
        };
        (0..extra).try_for_each(|pair| send(self, Op::Reduce, 2 * pair + 1, 2 * pair))?;
        for bit in (0..rounds).map(|round| 1 << round) {
            for place in (0..1 << rounds).filter(|place| place & bit == 0) {
                send(self, Op::Reduce, rank(place), rank(place | bit))?;
                send(self, Op::Reduce, rank(place | bit), rank(place))?;
            }
        }
        self.swaps = extra..self.len();
        (0..extra).try_for_each(|pair| send(self, Op::Copy, 2 * pair, 2 * pair + 1))
    }

    /// A message waits for those that made the values it sends.
    fn find_waits(&mut self, topology: &Topology, shares: usize, personal: bool) {
        // A personal share is in one place at a time, so one cell serves for all NPUs.
        let width = if personal { 1 } else { topology.npus() as usize };
        let cell = |share: u32, npu: usize| share as usize * width + if personal { 0 } else { npu };
        // Each cell heads a chain of (message, next).
        let (mut heads, mut writers) = (vec![NONE; shares * width], Vec::<(u32, u32)>::new());
        let (mut seen_by, mut waits) = (vec![NONE; self.len()], Vec::new());
        for first in 0..self.len() {
            for message in self.starting_with(first) {
                let sender = topology.link(self.routes.get(message)[0]).from.index();
                for &share in self.shares.get(message) {
                    let mut entry = heads[cell(share, sender)];
                    while let Some(&(writer, next)) = writers.get(entry as usize) {
                        if std::mem::replace(&mut seen_by[writer as usize], first as u32) != first as u32 {
                            waits.push(writer);
                        }
                        entry = next;
                    }
                }
            }
            self.waits.push(waits.drain(..));
            for message in self.starting_with(first) {
                let receiver = topology.link(self.routes.items[self.routes.range(message).end - 1]).to.index();
                for &share in self.shares.get(message) {
                    let earlier = std::mem::replace(&mut heads[cell(share, receiver)], writers.len() as u32);
                    writers.push((message as u32, if self.ops[message] == Op::Reduce { earlier } else { NONE }));
                }
            }
        }
    }

    /// For each message, those that wait for it.
    pub fn followers(&self) -> Lists<u32> {
        let waits = |message| self.waits.get(message).iter().map(move |&on| (on as usize, message as u32));
        let (ends, items) = group(self.len(), || (0..self.len()).flat_map(waits));
        Lists { ends: ends.into_iter().map(|end| end as u32).collect(), items }
    }
}

/// One share in one handover.
struct Entry {
    /// The step, the sender and the receiver, packed so that they sort quickly.
    message: u64,
    share: u32,
    /// Whether it is a message of its own even if others go the same way in the same step.
    alone: bool,
}

impl Entry {
    const RANK_BITS: u32 = Topology::MAX_NODES.ilog2();

    fn new(Handover { step, from, to }: Handover, share: u32, alone: bool) -> Self {
        let message = ((step as u64) << Self::RANK_BITS | from as u64) << Self::RANK_BITS | to as u64;
        Self { message, share, alone }
    }

    fn ends(&self) -> (usize, usize) {
        let rank = |bits: u64| (bits % Topology::MAX_NODES) as usize;
        (rank(self.message >> Self::RANK_BITS), rank(self.message))
    }
}

/// Every handover of every share, step by step.
fn handovers(pattern: &Pattern, shares: &[Share], routes: &Routes<'_>, backward: bool) -> Vec<Entry> {
    let (mut entries, ranks, ring) = (Vec::new(), routes.ranks.len(), pattern.is_ring());
    for (share, &(origin, destination)) in (0..).zip(shares) {
        let Some(to) = destination else {
            let tree = (0..ranks).filter_map(|to| pattern.handover(origin, to, backward));
            entries.extend(tree.map(|handover| Entry::new(handover, share, false)));
            continue;
        };
        // On a ring the share with the longest way leaves first.
        let delay = pattern.handover(origin, to, false).filter(|_| ring).map_or(0, |last| ranks - last.step);
        let branch = pattern.branch(origin, to).map(|handover| Handover { step: handover.step + delay, ..handover });
        entries.extend(branch.map(|handover| Entry::new(handover, share, ring)));
    }
    entries.sort_by_key(|entry| entry.message);
    entries
}
