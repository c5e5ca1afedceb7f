//! Latency and bandwidth together, at the links of one NPU.
//!
//! Take the bytes that an NPU needs from a source at a latency of d or more. Each enters the NPU in a message that
//! depends on that source, so that not even its first byte arrives before d. A link delivers one message at a time,
//! at its bandwidth. So the time is at least d + bytes / ingress, for every d. A reduced byte counts at its farthest source.
//!
//! The mirror image holds for a sender. The last byte of a message is never ahead of the latencies on its way, so
//! the bytes for destinations at d or more must have left d before the end.

use super::cut::{capacities, time};
use super::demand::Demand;
use super::paths::Paths;
use super::{Bound, highest, words};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Picos;
use std::cmp::Reverse;

/// If `work` does not pay for every NPU, so many of the busiest are tried, and as many spread over the rest.
const SAMPLE: usize = 2;

pub fn bound(topology: &Topology, demands: &[Demand<'_>], work: usize) -> Option<Bound> {
    let capacities = capacities(topology);
    highest([true, false].map(|inward| Side { topology, demands, capacities: &capacities, inward }.bound(work / 2)))
}

/// The receivers, or the senders.
struct Side<'a> {
    topology: &'a Topology,
    demands: &'a [Demand<'a>],
    capacities: &'a [u128],
    inward: bool,
}

impl<'a> Side<'a> {
    fn bound(&self, work: usize) -> Option<Bound> {
        let (npus, mut paths) = (self.choose(work), Paths::new(self.topology));
        let mut own = vec![Vec::new(); npus.len()];
        for demand in self.demands {
            let places = demand.ends(self.inward).0.npus.iter().filter_map(|npu| npus.binary_search(npu).ok());
            places.for_each(|place| own[place].push(demand));
        }
        let mut best: Option<Bound> = None;
        for (&npu, demands) in npus.iter().zip(own) {
            let extend = |so_far: u64, link, _| so_far.saturating_add(self.topology.link(link).latency.0);
            paths.search(&[npu], self.inward, extend, |_| false);
            let Some((latency, wire, other)) = self.slowest(npu, &demands, &paths) else { continue };
            if best.as_ref().is_none_or(|best| latency + wire > best.time) {
                best = Some(self.describe(npu, other, latency, wire, &paths));
            }
        }
        best.filter(|best| best.time > Picos::ZERO)
    }

    fn ports(&self, npu: NodeId) -> &[LinkId] {
        if self.inward { self.topology.incoming(npu) } else { self.topology.outgoing(npu) }
    }

    fn capacity(&self, npu: NodeId) -> u128 {
        self.ports(npu).iter().map(|id| self.capacities[id.index()]).sum()
    }

    /// The NPUs to try, in rising order.
    fn choose(&self, work: usize) -> Vec<NodeId> {
        let (mut bytes, mut pairs) = (vec![0.0; self.topology.npus() as usize], 0);
        for demand in self.demands {
            let (near, far) = demand.ends(self.inward);
            let each = demand.bytes.0 as f64 * far.pieces(far.npus.len()) as f64;
            near.npus.iter().for_each(|npu| bytes[npu.index()] += each);
            pairs += near.npus.len() * far.npus.len();
        }
        let npus: Vec<_> = self.topology.healthy_npus().filter(|npu| bytes[npu.index()] > 0.0).collect();
        if npus.len() <= 2 * SAMPLE || pairs + npus.len() * self.topology.working_links().len() <= work {
            return npus;
        }
        let load = |npu: NodeId| Reverse((bytes[npu.index()] / self.capacity(npu) as f64).to_bits());
        let mut loads: Vec<_> = npus.iter().map(|&npu| (load(npu), npu)).collect();
        let busiest = loads.select_nth_unstable(SAMPLE).0.iter().map(|&(_, npu)| npu);
        let mut chosen: Vec<_> = busiest.chain(npus.iter().copied().step_by(npus.len().div_ceil(SAMPLE))).collect();
        chosen.sort_unstable();
        chosen.dedup();
        chosen
    }

    /// The best d, the wire time of the bytes that go so far or farther, and an NPU at d.
    fn slowest(&self, npu: NodeId, demands: &[&Demand<'a>], paths: &Paths<'_>) -> Option<(Picos, Picos, NodeId)> {
        let mut trips = Vec::new();
        for demand in demands {
            let far = demand.ends(self.inward).1;
            let others = far.npus.iter().filter(|&&other| other != npu);
            let each = others.map(|&other| (Reverse(paths.distance(other)), other, demand.bytes.0));
            if far.distinct { trips.extend(each) } else { trips.extend(each.min()) }
        }
        trips.sort_unstable();
        let (capacity, mut bytes) = (self.capacity(npu), 0);
        let rings = trips.chunk_by(|a, b| a.0 == b.0).map(|ring| {
            bytes += ring.iter().map(|trip| u128::from(trip.2)).sum::<u128>();
            (Picos(ring[0].0.0), time(bytes, capacity), ring[0].1)
        });
        rings.min_by_key(|&(latency, wire, _)| Reverse(latency + wire))
    }

    /// Names the larger of the two terms first.
    fn describe(&self, npu: NodeId, other: NodeId, latency: Picos, wire: Picos, paths: &Paths<'_>) -> Bound {
        let (from, to) = if self.inward { (other, npu) } else { (npu, other) };
        let (text, links) = if latency == Picos::NEVER {
            (format!("no path leads {}", words::way(self.topology, from, to)), Vec::new())
        } else if latency > wire {
            let text =
                format!("the latency of the shortest path {}, plus wire time", words::way(self.topology, from, to));
            (text, paths.path(other).collect())
        } else {
            let ports = words::ports(self.topology, npu, self.inward, self.ports(npu));
            (format!("{ports}, plus latency"), self.ports(npu).to_vec())
        };
        Bound::new(latency + wire, text, links)
    }
}
