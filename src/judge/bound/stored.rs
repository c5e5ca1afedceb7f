//! Latency with bandwidth, where data is stored on its way between two single links, as around one reducing switch.
//!
//! Take a rank with one link in that needs M bytes from each of n ranks with one link out. Each message holds a link for
//! α beyond its wire time, and all M bytes take w.
//!
//! - Either each of the n sends it a message directly. Its link then carries n messages: w + nα.
//! - Or some rank never does, so that each byte of its part is stored on the way. Group that rank's messages into K
//!   batches, by the next message to start on the receiver's link. Batches up to the j-th have left before that one
//!   starts, and the j-th and later ones enter after it: w + (K + 1)α, plus the j-th's wire time again. The largest has
//!   M/K bytes or more, so the time is at least the least of w + w/K + (K + 1)α over all K.
//!
//! The mirror image holds for a rank whose data all others need.

use super::demand::Demand;
use super::{Bound, words};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Picos;
use std::cmp::Reverse;

pub fn bound(topology: &Topology, demands: &[Demand<'_>]) -> Option<Bound> {
    let ends = demands
        .iter()
        .flat_map(|demand| [true, false].map(|inward| Some((of_one_end(topology, demand, inward)?, inward))));
    // Only the highest is put in words, which takes time linear in the fabric.
    let ((time, npu, link), inward) = ends.flatten().min_by_key(|((time, ..), _)| Reverse(*time))?;
    let text = format!("{}, plus the latencies of a pipeline", words::ports(topology, npu, inward, &[link]));
    Some(Bound::new(time, text, vec![link]))
}

/// The time, the NPU and its one link.
fn of_one_end(topology: &Topology, demand: &Demand<'_>, inward: bool) -> Option<(Picos, NodeId, LinkId)> {
    let (near, far) = demand.ends(inward);
    let only = |npu: NodeId, inward: bool| {
        <[LinkId; 1]>::try_from(if inward { topology.incoming(npu) } else { topology.outgoing(npu) })
            .ok()
            .map(|[id]| id)
    };
    let (npu, link) = near.npus.iter().find_map(|&npu| Some((npu, only(npu, inward)?))).filter(|_| !far.distinct)?;
    let others: Vec<_> =
        far.npus.iter().filter(|&&other| other != npu).filter_map(|&other| only(other, !inward)).collect();
    let least = |of: &dyn Fn(LinkId) -> f64| others.iter().map(|&id| of(id)).fold(of(link), f64::min);
    let wire = least(&|id| demand.bytes.0 as f64 * topology.link(id).per_byte());
    let overhead = least(&|id| topology.overhead(id).0 as f64);
    if overhead == 0.0 || others.is_empty() {
        return None;
    }
    let batches = (wire / overhead).sqrt().floor().max(1.0);
    let stored = [batches, batches + 1.0].map(|batches| wire / batches + (batches + 1.0) * overhead);
    let time = (wire + stored.into_iter().fold(others.len() as f64 * overhead, f64::min)) * super::prices::MARGIN;
    Some((Picos(time as u64), npu, link))
}
