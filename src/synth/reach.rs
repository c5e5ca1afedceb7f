//! Whether every rank can get what it needs at all.

use super::SynthError;
use crate::collective::{Job, Kind};
use crate::topology::{NodeId, Topology};

#[derive(Clone, Copy, PartialEq)]
enum Way {
    From,
    To,
}

pub fn check(topology: &Topology, job: &Job) -> Result<(), SynthError> {
    for (group, ranks) in (0..).zip(&job.groups) {
        let walker = Walker::new(topology, ranks, job.relay);
        let root = ranks[job.root as usize];
        match job.kind {
            Kind::Broadcast | Kind::Scatter => walker.require(Way::From, root, ranks)?,
            Kind::Reduce | Kind::Gather => walker.require(Way::To, root, ranks)?,
            Kind::Custom => {
                for chunk in job.custom.iter().filter(|chunk| chunk.group == group) {
                    let destinations = chunk.destinations.npus(ranks);
                    chunk
                        .sources
                        .npus(ranks)
                        .iter()
                        .try_for_each(|&from| walker.require(Way::From, from, destinations))?;
                }
            }
            _ => {
                let hub = walker.hub(ranks);
                walker.require(Way::From, hub, ranks)?;
                walker.require(Way::To, hub, ranks)?;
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
    fn walk(&self, way: Way, start: NodeId, wanted: &[NodeId]) -> Vec<bool> {
        let (mut seen, mut queue) = (vec![false; self.allowed.len()], vec![start]);
        seen[start.index()] = true;
        let (mut next, mut found) = (0, 0);
        while next < queue.len() && found < wanted.len() {
            let node = queue[next];
            let links = if way == Way::From { self.topology.outgoing(node) } else { self.topology.incoming(node) };
            for link in links.iter().map(|&id| self.topology.link(id)) {
                let other = if way == Way::From { link.to } else { link.from };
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
        let (from, to) = (self.walk(Way::From, ranks[0], ranks), self.walk(Way::To, ranks[0], ranks));
        let apart: Vec<_> = ranks.iter().filter(|rank| !(from[rank.index()] && to[rank.index()])).collect();
        if apart.len() * 2 > ranks.len() { *apart[0] } else { ranks[0] }
    }

    fn require(&self, way: Way, hub: NodeId, others: &[NodeId]) -> Result<(), SynthError> {
        let seen = self.walk(way, hub, others);
        let Some(&lost) = others.iter().find(|npu| !seen[npu.index()]) else { return Ok(()) };
        let (from, to) = if way == Way::From { (hub, lost) } else { (lost, hub) };
        Err(SynthError::Unreachable { from, to, lost, relay: self.relay })
    }
}
