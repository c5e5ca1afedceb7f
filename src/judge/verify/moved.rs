//! The verifier for a schedule that is too large to list, and has passed on a fabric with other link ids.
//!
//! No rule looks at a link's id, or at a part that no transfer touches. So the verdict carries over if each link in use
//! has a twin of its own with the same ends and costs, and every end can do what it could.

use super::Violation;
use crate::model::schedule::Schedule;
use crate::model::topology::{LinkId, NodeId, Topology};
use fixedbitset::FixedBitSet;

/// `twins` has each link that `verified` uses, with its id in `topology`.
pub(crate) fn verify_moved(
    verified: &Schedule,
    topology: &Topology,
    twins: &[(LinkId, LinkId)],
) -> Result<(), Violation> {
    let (before, changed) = (verified.topology(), |what| Err(Violation::Moved { what }));
    let rules = |it: &Topology| (it.npus(), it.link_model(), it.startup());
    if rules(before) != rules(topology) {
        return changed("the count of NPUs, the link model or the start-up".into());
    }
    let is_lost = |node: NodeId| topology.is_failed(node) || before.holds(node) && !topology.holds(node);
    if let Some(npu) = verified.layout.job.groups.iter().flatten().find(|&&npu| is_lost(npu)) {
        return changed(format!("NPU {npu}"));
    }
    let mut taken = FixedBitSet::with_capacity(topology.links().len());
    for &(old, new) in twins {
        let link = before.link(old);
        if link != topology.link(new) || taken.put(new.index()) || is_lost(link.from) || is_lost(link.to) {
            return changed(format!("link {}", before.link_label(old)));
        }
    }
    Ok(())
}
