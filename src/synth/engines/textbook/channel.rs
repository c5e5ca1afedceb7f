//! A channel is a pattern on the fabric's links: the messages that move one piece of every share, and what each waits for.
//!
//! An NPU has one value of a chunk, so a partial sum cannot pass through another rank untouched. A share for everyone
//! therefore leaves from the last NPU on its route that has it already. That makes its messages a tree, and a
//! reduction is such a tree on the transposed fabric, mirrored.

use super::family::{Form, Group};
use super::pattern::{Pattern, TreeEdge};
use super::routes::Routes;
use crate::model::collective::{Job, Role};
use crate::model::schedule::Op;
use crate::model::topology::Topology;
use crate::synth::plan::Plan;
use rustc_hash::FxHashMap;
use std::ops::Range;

const NONE: u32 = u32::MAX;

/// Where a share starts, and the one rank that needs it, unless all do.
pub type Share = (usize, Option<usize>);

/// A group's shares, in the order of [`Job::shares`]. For a reduction the start is where it ends.
pub fn shares(job: &Job, ranks: usize, form: Form) -> impl Iterator<Item = Share> {
    let (kind, root) = (job.kind, job.root as usize);
    let from_root = form != Form::Shares || kind.has_one_share() || kind.sources_are(Role::Root);
    (if from_root { root..root + 1 } else { 0..ranks }).flat_map(move |from| {
        let ends = if kind.is_personal() && kind.destinations_are(Role::Each) { 0..ranks } else { root..root + 1 };
        ends.map(move |to| (from, kind.is_personal().then_some(to))).filter(|&(from, to)| Some(from) != to)
    })
}

/// The messages of one channel. `loads` counts the shares on each link, across channels and groups: for reductions
/// and for copies, since each phase should use every link. `None` if a route is missing.
pub fn plan(job: &Job, group: &Group<'_>, form: Form, pattern: &Pattern, loads: &mut [Vec<u64>; 2]) -> Option<Plan> {
    let [inward, loads] = loads;
    let shares: Vec<_> = shares(job, group.forward.ranks.len(), form).collect();
    let mut plan = Plan::default();
    if form == Form::Exchange {
        exchange(&mut plan, &group.forward, loads)?;
    } else {
        if job.kind.reduces() {
            let mut copies = Plan::default();
            add_copies(&mut copies, &group.backward, &edges(pattern, &shares, &group.backward, true), &shares, inward)?;
            for message in (0..copies.len()).rev() {
                let route = copies.routes.get(message).iter().rev().copied();
                plan.push(Op::Reduce, route, copies.payloads.get(message).iter().copied());
            }
        }
        if job.kind.spreads() || job.kind.is_personal() {
            add_copies(&mut plan, &group.forward, &edges(pattern, &shares, &group.forward, false), &shares, loads)?;
        }
    }
    find_waits(&mut plan, group.forward.topology(), shares.len(), job.kind.is_personal());
    Some(plan)
}

/// Adds a message for each leg of each edge. A leg is the part of a route from one NPU to the next.
fn add_copies(
    plan: &mut Plan,
    routes: &Routes<'_>,
    entries: &[Entry],
    shares: &[Share],
    loads: &mut [u64],
) -> Option<()> {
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
            plan.push(Op::Copy, route.iter().copied(), wanted.iter().copied());
        }
    }
    Some(())
}

/// Recursive doubling on the whole buffer. Ranks beyond a power of two hand their part to a neighbour first and
/// get the sum last. Both partners change their value, so no route may pass a relay.
fn exchange(plan: &mut Plan, routes: &Routes<'_>, loads: &mut [u64]) -> Option<()> {
    let (ranks, rounds) = (routes.ranks.len(), routes.ranks.len().ilog2());
    let extra = ranks - (1 << rounds);
    let rank = |place: usize| place + place.min(extra);
    let mut route = Vec::new();
    let mut send = |plan: &mut Plan, op, from, to| {
        (routes.legs(from, to) == 1 && routes.pick(from, to, loads, &mut route)).then(|| {
            route.iter().for_each(|id| loads[id.index()] += 1);
            plan.push(op, route.drain(..), [0]);
        })
    };
    (0..extra).try_for_each(|pair| send(plan, Op::Reduce, 2 * pair + 1, 2 * pair))?;
    for bit in (0..rounds).map(|round| 1 << round) {
        for place in (0..1 << rounds).filter(|place| place & bit == 0) {
            send(plan, Op::Reduce, rank(place), rank(place | bit))?;
            send(plan, Op::Reduce, rank(place | bit), rank(place))?;
        }
    }
    plan.swaps = extra..plan.len();
    (0..extra).try_for_each(|pair| send(plan, Op::Copy, 2 * pair, 2 * pair + 1))
}

/// A message waits for those that made the values it sends.
fn find_waits(plan: &mut Plan, topology: &Topology, shares: usize, personal: bool) {
    // A personal share is in one place at a time, so one cell serves for all NPUs.
    let width = if personal { 1 } else { topology.npus() as usize };
    let cell = |share: u32, npu: usize| share as usize * width + if personal { 0 } else { npu };
    // Each cell heads a chain of (message, next).
    let (mut heads, mut writers) = (vec![NONE; shares * width], Vec::<(u32, u32)>::new());
    let (mut seen_by, mut waits) = (vec![NONE; plan.len()], Vec::new());
    for first in 0..plan.len() {
        for message in plan.starting_with(first) {
            let sender = topology.link(plan.routes.get(message)[0]).from.index();
            for &share in plan.payloads.get(message) {
                let mut entry = heads[cell(share, sender)];
                while let Some(&(writer, next)) = writers.get(entry as usize) {
                    if std::mem::replace(&mut seen_by[writer as usize], first as u32) != first as u32 {
                        waits.push(writer);
                    }
                    entry = next;
                }
            }
        }
        plan.waits.push(waits.drain(..));
        for message in plan.starting_with(first) {
            let receiver = topology.link(plan.routes.items[plan.routes.range(message).end - 1]).to.index();
            for &share in plan.payloads.get(message) {
                let earlier = std::mem::replace(&mut heads[cell(share, receiver)], writers.len() as u32);
                writers.push((message as u32, if plan.ops[message] == Op::Reduce { earlier } else { NONE }));
            }
        }
    }
}

/// One share in one edge.
struct Entry {
    /// The step, the sender and the receiver, packed so that they sort quickly.
    message: u64,
    share: u32,
    /// Whether it is a message of its own even if others go the same way in the same step.
    alone: bool,
}

impl Entry {
    const RANK_BITS: u32 = Topology::MAX_NODES.ilog2();

    fn new(TreeEdge { step, from, to }: TreeEdge, share: u32, alone: bool) -> Self {
        let message = ((step as u64) << Self::RANK_BITS | from as u64) << Self::RANK_BITS | to as u64;
        Self { message, share, alone }
    }

    fn ends(&self) -> (usize, usize) {
        let rank = |bits: u64| (bits % Topology::MAX_NODES) as usize;
        (rank(self.message >> Self::RANK_BITS), rank(self.message))
    }
}

/// Every edge of every share, step by step.
fn edges(pattern: &Pattern, shares: &[Share], routes: &Routes<'_>, backward: bool) -> Vec<Entry> {
    let (mut entries, ranks, ring) = (Vec::new(), routes.ranks.len(), pattern.is_ring());
    for (share, &(origin, destination)) in (0..).zip(shares) {
        let Some(to) = destination else {
            let tree = (0..ranks).filter_map(|to| pattern.edge(origin, to, backward));
            entries.extend(tree.map(|edge| Entry::new(edge, share, false)));
            continue;
        };
        // On a ring the share with the longest way leaves first.
        let delay = pattern.edge(origin, to, false).filter(|_| ring).map_or(0, |last| ranks - last.step);
        let branch = pattern.branch(origin, to).map(|edge| TreeEdge { step: edge.step + delay, ..edge });
        entries.extend(branch.map(|edge| Entry::new(edge, share, ring)));
    }
    entries.sort_by_key(|entry| entry.message);
    entries
}
