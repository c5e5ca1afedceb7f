//! An optimistic time for a variant that is too large to plan on the off chance.
//!
//! It looks along one line of each axis, so its work grows with the ranks and not with their square. An axis takes at
//! least its longest chain of messages, and the load on the receiver of the slowest one. The axes follow each other,
//! since a message along one carries what came along those before.

use super::pattern::{Line, Pattern};
use super::routes::Routes;
use crate::model::topology::LinkId;
use crate::support::units::{Bytes, Picos};

/// For `patterns` side by side, each spreading a `piece` of every share. Never, if a route is missing.
pub fn spreading(routes: &Routes<'_>, patterns: &[Pattern], piece: Bytes) -> Picos {
    let mut loads = vec![0; routes.topology().links().len()];
    let mut time = |pattern: &Pattern| {
        pattern.lines().try_fold(Picos::ZERO, |sum, line| Some(sum + along(routes, &line, piece, &mut loads)?))
    };
    let longest = patterns.iter().map(|pattern| time(pattern).unwrap_or(Picos::NEVER)).max().unwrap_or_default();
    longest.max(Picos(loads.into_iter().max().unwrap_or(0)))
}

/// Adds to `loads` for how long the slowest receiver's messages hold each link.
fn along(routes: &Routes<'_>, line: &Line<'_>, piece: Bytes, loads: &mut [u64]) -> Option<Picos> {
    let (topology, mut route) = (routes.topology(), Vec::new());
    // A relay may have the shares already, so only the last leg is sure to carry them.
    let mut last_leg = |from: usize, to: usize, loads: &[u64]| -> Option<Vec<LinkId>> {
        route.clear();
        routes.pick(line.rank(from), line.rank(to), loads, &mut route).then_some(())?;
        Some(route[route.iter().rposition(|&id| topology.is_npu(topology.link(id).from))?..].to_vec())
    };
    let (mut chain, mut slowest) = (Picos::ZERO, (Picos::ZERO, 0));
    for (from, to, shares) in line.longest_branch() {
        let crossings = last_leg(from, to, loads)?.into_iter().map(|id| topology.crossing(id, piece * shares));
        let (latency, wire) =
            crossings.fold((Picos::ZERO, Picos::ZERO), |sum, it| (sum.0 + it.latency, sum.1.max(it.wire)));
        (chain, slowest) = (chain + latency + wire, slowest.max((wire, to)));
    }
    let mut own = rustc_hash::FxHashMap::<_, Picos>::default();
    for (from, shares) in line.messages_to(slowest.1) {
        for id in last_leg(from, slowest.1, loads)? {
            let hold = topology.crossing(id, piece * shares).hold;
            loads[id.index()] = loads[id.index()].saturating_add(hold.0);
            *own.entry(id).or_default() += hold;
        }
    }
    Some(own.into_values().fold(chain, Picos::max))
}
