//! The time that the worst-placed NPU needs for its chunks, one per message, with all its links busy.
//! It holds only for one chunking, so it ends a search but is never reported as the lower bound.

use super::origins;
use crate::model::collective::Layout;
use crate::model::topology::{Direction, Hops, LinkId, Topology};
use crate::support::units::Picos;

pub fn round_bound(topology: &Topology, layout: &Layout) -> Picos {
    let Some(bytes) = layout.chunks.iter().map(|chunk| chunk.bytes).min() else { return Picos::ZERO };
    let (kind, ranks) = (layout.job.kind, &layout.job.groups[0]);
    let mut messages = vec![layout.chunks.len() as u64; topology.nodes()];
    if kind.phases() == 1 || ranks.len() == 1 {
        origins(layout).iter().for_each(|origin| messages[origin.index()] -= 1);
    }
    let mut worst = Picos::ZERO;
    for &npu in ranks {
        let sends = !kind.spreads();
        let links = if sends { topology.outgoing(npu) } else { topology.incoming(npu) };
        let delivered = |id: &LinkId, by: Picos| {
            let crossing = topology.crossing(*id, bytes);
            by.0.checked_sub(crossing.flight().0).map_or(0, |left| 1 + left / crossing.hold.0)
        };
        let enough =
            |by| links.iter().map(|id| u128::from(delivered(id, by))).sum::<u128>() >= messages[npu.index()].into();
        if enough(worst) {
            continue;
        }
        let mut too_short = worst;
        worst = Picos::LIMIT;
        while too_short.0 + 1 < worst.0 {
            let middle = Picos(too_short.0.midpoint(worst.0));
            *if enough(middle) { &mut worst } else { &mut too_short } = middle;
        }
    }
    topology.startup() + worst
}

/// About how long a root's first chunk takes to the rank before the farthest, which the round bound leaves out.
/// Where every rank has chunks of its own, no link waits for that.
pub fn fill_time(topology: &Topology, layout: &Layout) -> Picos {
    let (job, Some(chunk)) = (&layout.job, layout.chunks.first()) else { return Picos::ZERO };
    if !job.kind.has_root() {
        return Picos::ZERO;
    }
    let root = job.groups[0][job.root as usize];
    let hops =
        Hops::from(topology, vec![root], if job.kind.reduces() { Direction::Backward } else { Direction::Forward });
    let depth = job.groups[0].iter().map(|rank| hops.counts[rank.index()]).max().unwrap_or(0);
    let links = topology.outgoing(root).iter().chain(topology.incoming(root));
    let hop = links.map(|&id| topology.crossing(id, chunk.bytes).flight()).min().unwrap_or_default();
    hop * u64::from(depth.saturating_sub(1))
}
