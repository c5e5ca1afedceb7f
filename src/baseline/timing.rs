//! Times the runs of a variant. Each link serves its messages in the order in which they become ready, so no hop
//! could start sooner and the simulator finds the same time. Only a swap, whose halves start together here, can gain.

use super::variant::Run;
use crate::collective::ChunkId;
use crate::schedule::{Hop, Transfers, WireTimes};
use crate::topology::Topology;
use crate::units::Picos;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Timing {
    pub time: Picos,
    /// By run, the start of each hop of its lane.
    starts: Vec<Vec<Picos>>,
}

/// `None` unless the last arrival is before `beat`.
pub fn time(topology: &Topology, runs: &[Run<'_>], beat: Picos) -> Option<Timing> {
    // Each event is a hop that is ready: the time, the run, the message and the hop.
    let mut events = Vec::new();
    let (mut waiting, mut starts) = (Vec::new(), Vec::new());
    for (index, run) in (0u32..).zip(runs) {
        let lane = &run.laid.lane;
        let waits = |message| lane.waits.range(message).len();
        let free = (0..lane.len()).filter(|&message| waits(message) == 0 && !lane.starting_with(message).is_empty());
        events.extend(free.map(|message| Reverse((topology.startup(), index, message as u32, 0u32))));
        waiting.push((0..lane.len()).map(|message| (waits(message), Picos::ZERO)).collect::<Vec<_>>());
        starts.push(vec![Picos::ZERO; lane.routes.items.len()]);
    }
    let (mut events, mut wire_times) = (BinaryHeap::from(events), WireTimes::new(topology));
    let (mut free, mut time) = (vec![Picos::ZERO; topology.links().len()], Picos::ZERO);
    while let Some(Reverse((ready, index, first, hop))) = events.pop() {
        let (run, first, hop) = (&runs[index as usize], first as usize, hop as usize);
        let lane = &run.laid.lane;
        let together = if hop == 0 { lane.starting_with(first) } else { first..first + 1 };
        let start = together.clone().map(|message| free[lane.routes.get(message)[hop].index()]).fold(ready, Picos::max);
        for message in together {
            let (route, bytes) = (lane.routes.get(message), run.bytes * lane.shares.range(message).len() as u64);
            let (latency, wire) = (topology.link(route[hop]).latency, wire_times.of(route[hop], bytes));
            starts[index as usize][lane.routes.range(message).start + hop] = start;
            free[route[hop].index()] = start + topology.link_model().hold(latency, wire);
            if let Some(&next) = route.get(hop + 1) {
                let ready = start + latency + (wire - wire_times.of(next, bytes));
                events.push(Reverse((ready, index, message as u32, hop as u32 + 1)));
                continue;
            }
            let arrival = start + latency + wire;
            time = time.max(arrival);
            for &follower in run.laid.followers().get(message) {
                let (left, ready) = &mut waiting[index as usize][follower as usize];
                (*left, *ready) = (*left - 1, arrival.max(*ready));
                if *left == 0 {
                    events.push(Reverse((*ready, index, follower, 0)));
                }
            }
        }
        if time >= beat {
            return None;
        }
    }
    Some(Timing { time, starts })
}

impl Timing {
    pub fn transfers(&self, runs: &[Run<'_>]) -> Transfers {
        let (mut transfers, mut chunks, mut hops) = (Transfers::default(), Vec::new(), Vec::new());
        for (run, starts) in runs.iter().zip(&self.starts) {
            let lane = &run.laid.lane;
            for (message, &op) in lane.ops.iter().enumerate() {
                chunks.clear();
                for share in lane.shares.get(message) {
                    chunks.extend(run.chunks.clone().map(|chunk| ChunkId(chunk + share * run.stride)));
                }
                hops.clear();
                hops.extend(
                    lane.routes.range(message).map(|at| Hop { link: lane.routes.items[at], start: starts[at] }),
                );
                transfers.push(op, &chunks, &hops);
            }
        }
        transfers
    }
}
