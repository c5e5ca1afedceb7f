//! A plan says what goes where and what it waits for. The timer here says when.
//!
//! Each link serves its messages as they become ready, unless the plan fixes their order. No hop could then start
//! sooner, so the simulator finds the same time. Only a swap, whose halves start together here, can gain.

use crate::model::collective::{ChunkId, Layout};
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::{Hop, Op, Transfers};
use crate::model::topology::{LinkId, Topology};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// Messages by index, each after those that it waits for.
#[derive(Default)]
pub struct Plan {
    pub ops: Vec<Op>,
    pub routes: Lists<LinkId>,
    /// What each carries: chunk ids, or numbers that a [`Run`] turns into chunks.
    pub payloads: Lists<u32>,
    /// The messages that must arrive first.
    pub waits: Lists<u32>,
    /// The messages in this range are pairs that start together; the first has the waits of both.
    pub swaps: Range<usize>,
    /// By hop, an estimated start that fixes its turn on its link. Empty for first come, first served.
    pub turns: Vec<Picos>,
    /// For each message, those that wait for it.
    followers: OnceCell<Lists<u32>>,
}

impl Plan {
    pub fn len(&self) -> usize {
        self.ops.len()
    }

    /// Adds a message, whose waits are yet to be added.
    pub fn push(&mut self, op: Op, route: impl IntoIterator<Item = LinkId>, payload: impl IntoIterator<Item = u32>) {
        self.ops.push(op);
        self.routes.push(route);
        self.payloads.push(payload);
    }

    /// The messages that start with `message`, itself included; none for the second of a pair.
    #[inline]
    pub fn starting_with(&self, message: usize) -> Range<usize> {
        let count = if self.swaps.contains(&message) { 2 - (message - self.swaps.start) % 2 * 2 } else { 1 };
        message..message + count
    }

    /// Times a plan whose payloads are chunk ids. `None` if it runs past [`Picos::LIMIT`].
    pub fn transfers(&self, topology: &Topology, layout: &Layout) -> Option<Transfers> {
        time(topology, &[(self, layout)], Picos::LIMIT + Picos(1)).map(|(transfers, _)| transfers)
    }

    #[inline]
    fn followers(&self) -> &Lists<u32> {
        self.followers.get_or_init(|| {
            let waits = |message| self.waits.get(message).iter().map(move |&on| (on as usize, message as u32));
            Lists::grouped(self.len(), || (0..self.len()).flat_map(waits))
        })
    }
}

/// One use of a plan. A pipeline runs the same plan many times, on other chunks each time.
pub trait Run {
    fn plan(&self) -> &Plan;
    fn bytes(&self, payload: &[u32]) -> Bytes;
    fn chunks(&self, number: u32) -> Range<u32>;
}

impl Run for (&Plan, &Layout) {
    fn plan(&self) -> &Plan {
        self.0
    }

    fn bytes(&self, payload: &[u32]) -> Bytes {
        payload.iter().map(|&id| self.1.chunk(ChunkId(id)).bytes).sum()
    }

    fn chunks(&self, id: u32) -> Range<u32> {
        id..id + 1
    }
}

/// The transfers of `runs` that share the fabric, and their last arrival. `None` unless that is before `beat`.
pub fn time(topology: &Topology, runs: &[impl Run], beat: Picos) -> Option<(Transfers, Picos)> {
    // An event is a hop that is ready.
    let event = |run: usize, message: usize, hop: usize, ready: Picos| {
        let plan = runs[run].plan();
        let turn = if plan.turns.is_empty() { ready } else { plan.turns[plan.routes.range(message).start + hop] };
        Reverse((turn, run as u32, message as u32, hop as u32))
    };
    // By run: each message's open waits and when its next hop is ready, and each hop's start.
    let (mut events, mut waiting, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for (run, plan) in runs.iter().map(Run::plan).enumerate() {
        let waits = |message| plan.waits.range(message).len();
        let first = (0..plan.len()).filter(|&message| waits(message) == 0 && !plan.starting_with(message).is_empty());
        events.extend(first.map(|message| event(run, message, 0, topology.startup())));
        waiting.push((0..plan.len()).map(|message| (waits(message), Picos::ZERO)).collect::<Vec<_>>());
        starts.push(vec![Picos::ZERO; plan.routes.items.len()]);
    }
    let (mut events, mut timer, mut time) = (BinaryHeap::from(events), Timer::new(topology), Picos::ZERO);
    while let Some(Reverse((_, run, first, hop))) = events.pop() {
        let (run, first, hop) = (run as usize, first as usize, hop as usize);
        let (plan, waiting) = (runs[run].plan(), &mut waiting[run]);
        let together = if hop == 0 { plan.starting_with(first) } else { first..first + 1 };
        let free = together.clone().map(|message| timer.free_at(plan.routes.get(message)[hop]));
        let start = free.fold(waiting[first].1, Picos::max);
        for message in together {
            let (route, bytes) = (plan.routes.get(message), runs[run].bytes(plan.payloads.get(message)));
            let (_, arrival) = timer.book(route[hop], bytes, Arrival::whole(start));
            starts[run][plan.routes.range(message).start + hop] = start;
            if let Some(&next) = route.get(hop + 1) {
                waiting[message].1 = arrival.ready_for(timer.topology.crossing(next, bytes));
                events.push(event(run, message, hop + 1, waiting[message].1));
                continue;
            }
            time = time.max(arrival.tail);
            for &follower in plan.followers().get(message) {
                let (left, ready) = &mut waiting[follower as usize];
                (*left, *ready) = (*left - 1, arrival.tail.max(*ready));
                if *left == 0 {
                    events.push(event(run, follower as usize, 0, *ready));
                }
            }
        }
        if time >= beat {
            return None;
        }
    }
    drop((events, waiting));
    Some((write(runs, &starts), time))
}

fn write(runs: &[impl Run], starts: &[Vec<Picos>]) -> Transfers {
    let (mut transfers, mut chunks, mut hops) = (Transfers::default(), Vec::new(), Vec::new());
    for (run, starts) in runs.iter().zip(starts) {
        let Plan { ops, routes, payloads, .. } = run.plan();
        for (message, &op) in ops.iter().enumerate() {
            chunks.clear();
            chunks.extend(payloads.get(message).iter().flat_map(|&number| run.chunks(number)).map(ChunkId));
            hops.clear();
            hops.extend(routes.range(message).map(|at| Hop { link: routes.items[at], start: starts[at] }));
            transfers.push(op, &chunks, &hops);
        }
    }
    transfers
}
