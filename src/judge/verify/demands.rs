//! Whether the chunks add up to the collective that they claim to be.

use super::Violation;
use crate::model::collective::{Kind, Layout};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use rustc_hash::FxHashMap;

/// One NPU, or with `None` the whole group. The named collectives need no other sets.
type End = Option<NodeId>;

/// With a `block`, the layout holds the chunks of that many first ranks alone.
pub fn check(layout: &Layout, block: Option<usize>) -> Result<(), Violation> {
    let job = &layout.job;
    let mut listed: FxHashMap<(usize, End, End), Bytes> = FxHashMap::default();
    for id in layout.ids() {
        let group = layout.chunk(id).group as usize;
        let end = |npus: &[NodeId]| match npus {
            _ if npus.len() == job.groups[group].len() => Some(None),
            [npu] => Some(Some(*npu)),
            _ => None,
        };
        if let (Some(from), Some(to)) = (end(layout.sources(id)), end(layout.destinations(id))) {
            *listed.entry((group, from, to)).or_default() += layout.chunk(id).bytes;
        }
    }
    for (group, ranks) in job.groups.iter().enumerate() {
        let need = |from: End, to: End, needed: Bytes| {
            let key = if ranks.len() == 1 { (group, None, None) } else { (group, from, to) };
            let listed = listed.get(&key).copied().unwrap_or_default();
            let name = |end: End| end.map_or("all ranks".into(), |npu| format!("NPU {npu}"));
            if listed >= needed || (from.is_some() && from == to) {
                return Ok(());
            }
            Err(Violation::TooFewBytes { group, from: name(from), to: name(to), needed, listed })
        };
        let (root, share) = (Some(ranks[job.root as usize]), Bytes(job.size.0.div_ceil(ranks.len() as u64)));
        let each = || ranks.iter().copied().map(Some);
        let owners = || each().take(block.unwrap_or(ranks.len()));
        match job.kind {
            Kind::AllGather => owners().try_for_each(|rank| need(rank, None, share)),
            Kind::ReduceScatter => owners().try_for_each(|rank| need(None, rank, share)),
            Kind::AllReduce => need(None, None, block.map_or(job.size, |block| share * block as u64)),
            Kind::AllToAll => owners().try_for_each(|from| each().try_for_each(|to| need(from, to, share))),
            Kind::Broadcast => need(root, None, job.size),
            Kind::Reduce => need(None, root, job.size),
            Kind::Gather => each().try_for_each(|rank| need(rank, root, share)),
            Kind::Scatter => each().try_for_each(|rank| need(root, rank, share)),
            Kind::Custom => Ok(()),
        }?;
    }
    Ok(())
}
