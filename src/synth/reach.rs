//! Whether every rank can get what it needs at all.

use super::SynthError;
use crate::model::collective::{Job, Kind};
use crate::model::topology::{Direction, NodeId, Topology};

pub fn check(topology: &Topology, job: &Job) -> Result<(), SynthError> {
    for (group, ranks) in (0..).zip(&job.groups) {
        let walker = Walker::new(topology, ranks, job.relay);
        let root = ranks[job.root as usize];
        match job.kind {
            Kind::Broadcast | Kind::Scatter => walker.require(Direction::Forward, root, ranks)?,
            Kind::Reduce | Kind::Gather => walker.require(Direction::Backward, root, ranks)?,
            Kind::Custom => {
                // Ranks that reach one hub and are reached from it need no walk of their own.
                let [from, to] = [Direction::Forward, Direction::Backward].map(|way| walker.walk(way, root, ranks));
                for chunk in job.custom.iter().filter(|chunk| chunk.group == group) {
                    let destinations = chunk.destinations.npus(ranks);
                    let are_reached = destinations.iter().all(|npu| from[npu.index()]);
                    let mut doubtful = chunk.sources.npus(ranks).iter().filter(|npu| !(are_reached && to[npu.index()]));
                    doubtful.try_for_each(|&source| walker.require(Direction::Forward, source, destinations))?;
                }
            }
            _ => {
                let hub = walker.hub(ranks);
                walker.require(Direction::Forward, hub, ranks)?;
                walker.require(Direction::Backward, hub, ranks)?;
            }
        }
    }
    Ok(())
}

struct Walker<'a> {
    topology: &'a Topology,
    relay: bool,
    allowed: Vec<bool>,
}

impl<'a> Walker<'a> {
    fn new(topology: &'a Topology, ranks: &[NodeId], relay: bool) -> Self {
        let mut allowed = vec![true; topology.nodes()];
        allowed[..topology.npus() as usize].fill(relay);
        ranks.iter().for_each(|rank| allowed[rank.index()] = true);
        Self { topology, relay, allowed }
    }

    /// Which nodes have a path from, or to, `start`; the walk ends once it has seen all of `wanted`.
    fn walk(&self, way: Direction, start: NodeId, wanted: &[NodeId]) -> Vec<bool> {
        let (mut seen, mut queue) = (vec![false; self.allowed.len()], vec![start]);
        seen[start.index()] = true;
        let (mut next, mut found) = (0, 0);
        while next < queue.len() && found < wanted.len() {
            for other in self.topology.neighbours(queue[next], way) {
                if self.allowed[other.index()] && !std::mem::replace(&mut seen[other.index()], true) {
                    queue.push(other);
                }
            }
            found += wanted[found..].iter().take_while(|npu| seen[npu.index()]).count();
            next += 1;
        }
        seen
    }

    /// A rank on the larger side of a split, so that the error blames one that is cut off.
    fn hub(&self, ranks: &[NodeId]) -> NodeId {
        let (from, to) =
            (self.walk(Direction::Forward, ranks[0], ranks), self.walk(Direction::Backward, ranks[0], ranks));
        let apart: Vec<_> = ranks.iter().filter(|rank| !(from[rank.index()] && to[rank.index()])).collect();
        if apart.len() * 2 > ranks.len() { *apart[0] } else { ranks[0] }
    }

    fn require(&self, way: Direction, hub: NodeId, others: &[NodeId]) -> Result<(), SynthError> {
        let seen = self.walk(way, hub, others);
        let Some(&lost) = others.iter().find(|npu| !seen[npu.index()]) else { return Ok(()) };
        let (from, to) = if way == Direction::Forward { (hub, lost) } else { (lost, hub) };
        Err(SynthError::Unreachable { from, to, lost, relay: self.relay })
    }
}
