//! Carries chunks from their hubs along the trees of a flood, pruned to whoever needs them.

use super::flood::{Item, flood};
use super::rule::Rule;
use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::{Op, Transfers};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::Bytes;
use crate::synth::plan::Plan;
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
    let (mut numbers, mut items, mut chunk_items) = (FxHashMap::default(), Vec::new(), Vec::new());
    for id in layout.ids().filter(|&id| targets(id) != [hubs[id.index()]]) {
        let (hub, group) = (hubs[id.index()], layout.chunk(id).group);
        let number = *numbers.entry((hub, group, id.0 % rule.pieces)).or_insert(items.len());
        if number == items.len() {
            let destinations = FixedBitSet::with_capacity(topology.npus() as usize);
            items.push(Item { hub, group, bytes: Bytes(0), destinations });
        }
        items[number].destinations.extend(targets(id).iter().map(|npu| npu.index()));
        items[number].bytes += layout.chunk(id).bytes * targets(id).len() as u64;
        chunk_items.push((id, number));
    }
    for item in &mut items {
        // What one destination gets, on average.
        item.bytes.0 /= item.destinations.count_ones(..) as u64;
    }
    let trees = flood(topology, &layout.job, &items, rule, seed)?;

    let mut loads = vec![Vec::new(); trees.messages.len()];
    let mut waits = vec![Vec::new(); trees.messages.len()];
    for (id, item) in chunk_items {
        let brought_by = |npu: NodeId| (npu != hubs[id.index()]).then(|| trees.brought_by[npu.index()][item] as usize);
        for &target in targets(id) {
            let mut next = brought_by(target);
            while let Some(message) = next.filter(|&message| loads[message].last() != Some(&id)) {
                loads[message].push(id);
                next = brought_by(trees.messages[message].sender);
                if next != waits[message].last().copied() {
                    waits[message].extend(next);
                }
            }
        }
    }
    // The flood timed mean sizes. Its order on each link stays, and messages that nobody needs are dropped.
    let (mut plan, mut positions) = (Plan::default(), Vec::new());
    for ((message, load), waits) in trees.messages.iter().zip(loads).zip(waits) {
        positions.push(plan.len() as u32);
        if !load.is_empty() {
            plan.push(Op::Copy, message.hops.iter().map(|hop| hop.link), load.iter().map(|id| id.0));
            plan.waits.push(waits.iter().map(|&on| positions[on]));
            plan.turns.extend(message.hops.iter().map(|hop| hop.start));
        }
    }
    plan.transfers(topology, layout)
}
