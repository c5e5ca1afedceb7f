//! The most links on a shortest path between two healthy NPUs, without a search from every NPU.
//!
//! An NPU's eccentricity is its distance to the farthest NPU. A search to and from any node `w` bounds it for every `v`:
//!
//! ```text
//!   max(d(v,w), ecc(w) - d(w,v))  <=  ecc(v)  <=  d(v,w) + ecc(w)
//! ```
//!
//! NPUs whose upper bound is no more than the longest path found drop out. That settles a mesh in a few searches but
//! never helps on a torus, where all NPUs are alike; there one NPU stands for all those that a rotation maps it to.

use super::{Direction, Hops, NodeId, Topology};
use crate::support::divisors::divisors;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashSet;

/// How many links all the searches together may follow.
const BUDGET: usize = 50_000_000;
const UNREACHED: u32 = Hops::UNREACHED;

/// A fabric's diameter in links. Crossing a switch takes two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diameter {
    Exact(u32),
    /// The bounds reached on a fabric too large and irregular to search in full.
    Between(u32, u32),
    /// No path leads from one of these NPUs to the other.
    Disconnected {
        from: NodeId,
        to: NodeId,
    },
}

/// An NPU that may still end a longer path, with the bounds on its eccentricity.
struct Candidate {
    npu: NodeId,
    low: u32,
    high: u32,
}

impl Diameter {
    pub(super) fn of(topology: &Topology) -> Self {
        let npus: Vec<_> = topology.healthy_npus().collect();
        let orbits = orbits(topology);
        let distinct = npus.iter().filter(|npu| orbits.find(npu.0) == npu.0);
        let mut open: Vec<_> = distinct.map(|&npu| Candidate { npu, low: 0, high: UNREACHED }).collect();
        let farthest =
            |distances: &[u32]| npus.iter().map(|&npu| (distances[npu.index()], npu)).max().unwrap_or((0, npus[0]));
        // A switch is nearer to everything than its NPUs are, so it gives tighter upper bounds.
        let mut switches = (topology.npus()..topology.nodes() as u32).map(NodeId).rev();
        let rounds = (BUDGET / (2 * (topology.links().len() + topology.nodes()))).max(4);
        let mut longest = 0;
        for round in 0..rounds {
            let Some(outermost) = open.iter().max_by_key(|candidate| candidate.high) else { break };
            let central = || open.iter().min_by_key(|candidate| candidate.low).unwrap_or(outermost).npu;
            let pivot = match round % 4 {
                1 => switches.next().unwrap_or_else(central),
                3 => central(),
                _ => outermost.npu,
            };
            let [from, to] =
                [Direction::Forward, Direction::Backward].map(|way| Hops::from(topology, vec![pivot], way).counts);
            let (outward, inward) = (farthest(&from), farthest(&to));
            if topology.is_npu(pivot) {
                match (outward, inward) {
                    ((UNREACHED, to), _) => return Self::Disconnected { from: pivot, to },
                    (_, (UNREACHED, from)) => return Self::Disconnected { from, to: pivot },
                    _ => longest = longest.max(outward.0).max(inward.0),
                }
            }
            open.retain_mut(|Candidate { npu, low, high }| {
                *low = (*low).max(to[npu.index()]).max(outward.0.saturating_sub(from[npu.index()]));
                *high = (*high).min(to[npu.index()].saturating_add(outward.0));
                *high > longest
            });
        }
        open.iter()
            .map(|candidate| candidate.high)
            .max()
            .map_or(Self::Exact(longest), |high| Self::Between(longest, high))
    }
}

/// Joins the NPUs that rotating an axis maps onto each other, for axes found in the numbering and checked link by link.
fn orbits(topology: &Topology) -> UnionFind<u32> {
    let npus = topology.npus();
    let mut orbits = UnionFind::new(npus as usize);
    if !topology.switches().is_empty() || !topology.failed_npus().is_empty() {
        return orbits;
    }
    let edges: FxHashSet<_> = topology.links().iter().map(|link| (link.from.0, link.to.0)).collect();
    let mut stride = 1;
    for block in divisors(npus).skip(1) {
        let rotated = |npu: u32| npu - npu % block + (npu + stride) % block;
        let keeps = |&(from, to): &(u32, u32)| edges.contains(&(rotated(from), rotated(to)));
        if block.is_multiple_of(stride) && edges.iter().all(keeps) {
            for npu in 0..npus {
                orbits.union(npu, rotated(npu));
            }
            stride = block;
        }
    }
    orbits
}
