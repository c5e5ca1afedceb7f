//! Finds a message's fastest path by searching from both ends, so that the work depends on how far it goes and not on
//! the size of the fabric. A link costs the message's time on it, plus that of the messages routed over it before.

use crate::model::topology::{Direction, Hops, LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Once there is a path, this many more links are visited in search of a faster one. Proving a path the fastest could
/// take every port of a large switch.
const SECOND_LOOK: usize = 256;

/// From this many links on, a search heads for its goal instead of spreading all round.
const FAR: u32 = 24;

/// Hop counts from a few nodes that lie far apart. Two nodes are no nearer than their counts differ.
struct Landmarks {
    /// By node.
    counts: Vec<[u32; 4]>,
    /// Rather more than a link of the last long path cost, so that a search prefers getting nearer.
    per_hop: Picos,
}

impl Landmarks {
    fn new(topology: &Topology, start: NodeId) -> Self {
        let (mut counts, mut marks) = (vec![[0; 4]; topology.nodes()], Vec::new());
        for mark in 0..4 {
            let Hops { counts: away, .. } =
                Hops::from(topology, if mark == 0 { vec![start] } else { marks.clone() }, Direction::Either);
            let reached = (0..).map(NodeId).zip(away).filter(|&(_, hops)| hops != Hops::UNREACHED);
            marks.extend(reached.max_by_key(|&(_, hops)| hops).map(|(node, _)| node));
            let from_mark = Hops::from(topology, vec![marks[mark]], Direction::Either).counts;
            counts.iter_mut().zip(from_mark).for_each(|(counts, hops)| counts[mark] = hops);
        }
        Self { counts, per_hop: Picos::ZERO }
    }

    fn hops(&self, a: NodeId, b: NodeId) -> u32 {
        self.counts[a.index()].iter().zip(self.counts[b.index()]).map(|(a, b)| a.abs_diff(b)).fold(0, u32::max)
    }
}

/// The search from the sender, along the links, or that from the receiver, against them.
#[derive(Clone, Default)]
struct HalfSearch {
    /// By node: its cost, and the link that it was reached by.
    best: Vec<(Picos, Option<LinkId>)>,
    reached: Vec<NodeId>,
    /// Each with its cost and a guess at the rest, and with its cost alone.
    open: BinaryHeap<Reverse<(Picos, NodeId, Picos)>>,
    visits: usize,
}

const UNREACHED: (Picos, Option<LinkId>) = (Picos::NEVER, None);

impl HalfSearch {
    fn restart(&mut self, node: NodeId) {
        self.reached.drain(..).for_each(|node| self.best[node.index()] = UNREACHED);
        self.open.clear();
        self.visits = 0;
        self.reach(node, Picos::ZERO, None, Picos::ZERO);
    }

    fn reach(&mut self, node: NodeId, cost: Picos, by: Option<LinkId>, rest: Picos) {
        self.best[node.index()] = (cost, by);
        self.reached.push(node);
        self.open.push(Reverse((cost + rest, node, cost)));
    }
}

pub struct Router<'a> {
    topology: &'a Topology,
    usable: Vec<bool>,
    /// By link: how long the messages so far hold it.
    loads: Vec<Picos>,
    sides: [HalfSearch; 2],
    /// Found after the first long path.
    landmarks: Option<Landmarks>,
}

impl<'a> Router<'a> {
    pub fn new(topology: &'a Topology, ranks: &[NodeId], relay: bool) -> Self {
        let mut usable = vec![true; topology.nodes()];
        usable[..topology.npus() as usize].fill(relay);
        ranks.iter().for_each(|npu| usable[npu.index()] = true);
        let side = HalfSearch { best: vec![UNREACHED; topology.nodes()], ..HalfSearch::default() };
        Self {
            topology,
            usable,
            loads: vec![Picos::ZERO; topology.links().len()],
            sides: [side.clone(), side],
            landmarks: None,
        }
    }

    /// Without relays, moves on to another group.
    pub fn change_ranks(&mut self, old: &[NodeId], new: &[NodeId]) {
        old.iter().for_each(|npu| self.usable[npu.index()] = false);
        new.iter().for_each(|npu| self.usable[npu.index()] = true);
    }

    /// Puts a message on its path and returns the links, unless there is no path.
    pub fn route(&mut self, from: NodeId, to: NodeId, bytes: Bytes) -> Option<Vec<LinkId>> {
        let (middle, topology, [out, back]) = (self.meet(from, to, bytes)?, self.topology, &self.sides);
        let (before, after) = (|node: NodeId| out.best[node.index()].1, |node: NodeId| back.best[node.index()].1);
        let mut path: Vec<_> = std::iter::successors(before(middle), |&id| before(topology.link(id).from)).collect();
        path.reverse();
        path.extend(std::iter::successors(after(middle), |&id| after(topology.link(id).to)));
        if path.len() >= FAR as usize {
            let cost = out.best[middle.index()].0 + back.best[middle.index()].0;
            let landmarks = self.landmarks.get_or_insert_with(|| Landmarks::new(topology, from));
            landmarks.per_hop = Picos(cost.0 / path.len() as u64 * 5 / 4);
        }
        for &id in &path {
            self.loads[id.index()] += topology.crossing(id, bytes).hold;
        }
        Some(path)
    }

    /// The node at which the two searches join into the best path.
    fn meet(&mut self, from: NodeId, to: NodeId, bytes: Bytes) -> Option<NodeId> {
        let Self { topology, usable, loads, sides: [out, back], landmarks } = self;
        let landmarks = landmarks.as_ref().filter(|landmarks| landmarks.hops(from, to) >= FAR);
        out.restart(from);
        back.restart(to);
        let (mut best, mut middle, mut spare) = (Picos::NEVER, None, SECOND_LOOK);
        while let (Some(&Reverse(near)), Some(&Reverse(far))) = (out.open.peek(), back.open.peek()) {
            let (leaving, entering) = (topology.outgoing(near.1), topology.incoming(far.1));
            let forward = out.visits + leaving.len() <= back.visits + entering.len();
            let (side, other, (_, node, so_far), links) =
                if forward { (&mut *out, &*back, near, leaving) } else { (&mut *back, &*out, far, entering) };
            if middle.is_some() {
                if near.0 + far.0 >= best || links.len() > spare {
                    break;
                }
                spare -= links.len();
            }
            side.open.pop();
            if so_far > side.best[node.index()].0 {
                continue;
            }
            side.visits += links.len();
            for &id in links {
                let link = topology.link(id);
                let next = if forward { link.to } else { link.from };
                // A saturated cost must still count as reached.
                let cost = (so_far + loads[id.index()] + topology.crossing(id, bytes).flight()).min(Picos::LIMIT);
                if usable[next.index()] && cost < side.best[next.index()].0 {
                    let goal = if forward { to } else { from };
                    let rest = landmarks.map(|marks| marks.per_hop * marks.hops(next, goal).into());
                    side.reach(next, cost, Some(id), rest.unwrap_or_default());
                    if cost + other.best[next.index()].0 < best {
                        (best, middle) = (cost + other.best[next.index()].0, Some(next));
                    }
                }
            }
        }
        middle
    }
}
