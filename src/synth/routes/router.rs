//! Finds a message's fastest path by searching from both ends, so that the work depends on how far it goes and not on
//! the size of the fabric. A link costs the message's time on it, plus that of the messages routed over it before.

use super::{ShortestPaths, Step};
use crate::model::topology::{Direction, Hops, LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};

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

pub struct Router<'a> {
    topology: &'a Topology,
    /// By link: how long the messages so far hold it.
    loads: Vec<Picos>,
    /// From the sender and from the receiver. A label includes the guess at the rest of the path.
    halves: [ShortestPaths<'a, Picos>; 2],
    /// Found after the first long path.
    landmarks: Option<Landmarks>,
}

impl<'a> Router<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let halves = [Direction::Forward, Direction::Backward].map(|direction| ShortestPaths::new(topology, direction));
        Self { topology, loads: vec![Picos::ZERO; topology.links().len()], halves, landmarks: None }
    }

    /// From now on, passes through no NPUs but these.
    pub fn keep_to(&mut self, npus: &[NodeId]) {
        self.halves.iter_mut().for_each(|half| half.keep_to(npus));
    }

    /// Puts a message on its path and returns the links, unless there is no path.
    pub fn route(&mut self, from: NodeId, to: NodeId, bytes: Bytes) -> Option<Vec<LinkId>> {
        let (cost, middle) = self.meet([from, to], bytes)?;
        let mut path = self.halves[0].path(middle);
        path.extend(self.halves[1].trace(middle));
        if path.len() >= FAR as usize {
            let landmarks = self.landmarks.get_or_insert_with(|| Landmarks::new(self.topology, from));
            landmarks.per_hop = Picos(cost.0 / path.len() as u64 * 5 / 4);
        }
        for &id in &path {
            self.loads[id.index()] += self.topology.crossing(id, bytes).hold;
        }
        Some(path)
    }

    /// The cost of the best path, and the node at which its halves join.
    fn meet(&mut self, ends: [NodeId; 2], bytes: Bytes) -> Option<(Picos, NodeId)> {
        let Self { topology, loads, halves, landmarks } = self;
        let landmarks = landmarks.as_ref().filter(|landmarks| landmarks.hops(ends[0], ends[1]) >= FAR);
        let guess = |half: usize, node: NodeId| {
            landmarks.map_or(Picos::ZERO, |it| (it.per_hop * it.hops(node, ends[1 - half]).into()).min(Picos::LIMIT))
        };
        (0..2).for_each(|half| _ = halves[half].start(ends[half], guess(half, ends[half]), None));
        let (mut best, mut spare, mut visits) = (None::<(Picos, NodeId)>, SECOND_LOOK, [0, 0]);
        while let [Some(out), Some(back)] = halves.each_mut().map(|half| half.frontier.nearest()) {
            let links = [topology.outgoing(out.0).len(), topology.incoming(back.0).len()];
            let half = usize::from(visits[0] + links[0] > visits[1] + links[1]);
            if let Some((cost, _)) = best {
                if out.1 + back.1 >= cost || links[half] > spare {
                    break;
                }
                spare -= links[half];
            }
            visits[half] += links[half];
            let [own, other] = halves.get_disjoint_mut([half, 1 - half]).expect("they differ");
            own.advance(|Step { link, near, so_far, far, known }| {
                // A saturated cost must still count as reached.
                let cost = so_far - guess(half, near) + loads[link.index()] + topology.crossing(link, bytes).flight();
                let cost = cost.min(Picos::LIMIT);
                let label = Some(cost + guess(half, far)).filter(|&label| label < known)?;
                let whole = other.length(far).map(|rest| cost + (rest - guess(1 - half, far)));
                if let Some(whole) = whole.filter(|&whole| best.is_none_or(|best| whole < best.0)) {
                    best = Some((whole, far));
                }
                Some(label)
            });
        }
        best
    }
}
