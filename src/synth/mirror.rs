//! A reduction is a broadcast on the transposed fabric, run backwards.

use crate::model::collective::Layout;
use crate::model::schedule::{Hop, Op, Transfers};
use crate::model::topology::Topology;
use crate::support::units::Picos;

/// Runs transfers on the transpose of `topology` backwards, on it. The model is symmetric in time: a hop that ends `t`
/// before the end starts `t` after the start.
pub fn reversed(topology: &Topology, layout: &Layout, transfers: &Transfers) -> Transfers {
    let end = last_arrival(topology, layout, transfers) + topology.startup();
    let (mut mirrored, mut hops) = (Transfers::default(), Vec::new());
    for transfer in transfers.iter().rev() {
        let bytes = layout.bytes(transfer.chunks);
        hops.clear();
        let mirror =
            |&Hop { link, start }| Hop { link, start: end - (start + topology.crossing(link, bytes).flight()) };
        hops.extend(transfer.hops.iter().rev().map(mirror));
        mirrored.push(opposite(transfer.op), transfer.chunks, &hops);
    }
    mirrored
}

/// What a transfer does when time runs backwards.
pub fn opposite(op: Op) -> Op {
    if op == Op::Copy { Op::Reduce } else { Op::Copy }
}

/// Runs `second` once all of `first` has arrived. The simulator then closes the gaps.
pub fn sequence(topology: &Topology, layout: &Layout, mut first: Transfers, mut second: Transfers) -> Transfers {
    let delay = last_arrival(topology, layout, &first) - topology.startup();
    second.hops_mut().iter_mut().for_each(|hop| hop.start += delay);
    first.extend(second.iter());
    first
}

pub fn last_arrival(topology: &Topology, layout: &Layout, transfers: &Transfers) -> Picos {
    transfers.arrivals(topology, layout).into_iter().max().unwrap_or_default()
}
