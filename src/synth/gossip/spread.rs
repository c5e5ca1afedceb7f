//! Carries chunks from their hubs along the trees of a flood, pruned to whoever needs them.

use super::flood::{Rumour, Trees, flood};
use super::rule::Rule;
use crate::collective::{ChunkId, Layout};
use crate::schedule::{Op, Transfers};
use crate::topology::{NodeId, Topology};
use crate::units::{Bytes, Picos};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

/// Copies each chunk from its hub to its `targets`. Chunks of one hub, group and piece share a tree.
pub fn spread<'a>(
    topology: &Topology,
    layout: &'a Layout,
    hubs: &[NodeId],
    targets: impl Fn(ChunkId) -> &'a [NodeId],
    rule: Rule,
    seed: u64,
) -> Option<Transfers> {
    let (mut numbers, mut rumours, mut riders) = (FxHashMap::default(), Vec::new(), Vec::new());
    for id in layout.ids().filter(|&id| targets(id) != [hubs[id.index()]]) {
        let (origin, group) = (hubs[id.index()], layout.chunk(id).group);
        let number = *numbers.entry((origin, group, id.0 % rule.pieces)).or_insert(rumours.len());
        if number == rumours.len() {
            let audience = FixedBitSet::with_capacity(topology.npus() as usize);
            rumours.push(Rumour { origin, group, bytes: Bytes(0), audience });
        }
        rumours[number].audience.extend(targets(id).iter().map(|npu| npu.index()));
        rumours[number].bytes += layout.chunk(id).bytes * targets(id).len() as u64;
        riders.push((id, number));
    }
    for rumour in &mut rumours {
        // What one listener gets, on average.
        rumour.bytes.0 /= rumour.audience.count_ones(..) as u64;
    }
    let trees = flood(topology, &layout.job, &rumours, rule, seed)?;

    let mut loads = vec![Vec::new(); trees.messages.len()];
    let mut feeders = vec![Vec::new(); trees.messages.len()];
    for (id, rumour) in riders {
        let bearer = |npu: NodeId| (npu != hubs[id.index()]).then(|| trees.bearer[npu.index()][rumour] as usize);
        for &target in targets(id) {
            let mut next = bearer(target);
            while let Some(message) = next.filter(|&message| loads[message].last() != Some(&id)) {
                loads[message].push(id);
                next = bearer(trees.messages[message].sender);
                if next != feeders[message].last().copied() {
                    feeders[message].extend(next);
                }
            }
        }
    }
    retime(topology, layout, trees, &loads, &feeders)
}

/// Times the messages for their real loads, keeping each link's order. Empty ones are dropped.
fn retime(
    topology: &Topology,
    layout: &Layout,
    Trees { mut messages, .. }: Trees,
    loads: &[Vec<ChunkId>],
    feeders: &[Vec<usize>],
) -> Option<Transfers> {
    let used = || (0..loads.len()).filter(|&message| !loads[message].is_empty());
    let mut order = Vec::new();
    for message in used() {
        order.extend(messages[message].hops.iter().enumerate().map(|(position, hop)| (hop.start, message, position)));
    }
    order.sort_unstable();
    let sizes: Vec<_> = loads.iter().map(|load| layout.bytes(load)).collect();
    let mut free = vec![topology.startup(); topology.links().len()];
    // When each message's first and last byte reach the end of its latest hop.
    let mut ends = vec![(Picos::ZERO, Picos::ZERO); loads.len()];
    for (_, message, position) in order {
        let hop = &mut messages[message].hops[position];
        let link = topology.link(hop.link);
        let wire = link.bandwidth.wire_time(sizes[message]);
        let ready = match position {
            0 => feeders[message].iter().map(|&feeder| ends[feeder].1).max().unwrap_or_default(),
            _ => ends[message].0.max(ends[message].1 - wire),
        };
        hop.start = ready.max(free[hop.link.index()]);
        free[hop.link.index()] = hop.start + topology.link_model().hold(link.latency, wire);
        ends[message] = (hop.start + link.latency, hop.start + link.latency + wire);
    }
    let mut transfers = Transfers::default();
    used().for_each(|message| transfers.push(Op::Copy, &loads[message], &messages[message].hops));
    ends.iter().all(|&(_, tail)| tail <= Picos::LIMIT).then_some(transfers)
}
