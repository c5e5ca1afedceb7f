//! Hosts that are cabled to a few neighbours and forward for the rest, as in a ring or a torus.
//!
//! By the speeds of its pairs such a network looks like a switch. But a host that forwards is a router, and lowers a
//! packet's time to live. The routers of a switched network do so too, but there no chain of neighbours joins all hosts.

use super::meter::Stop;
use super::sharing::share_a_link;
use super::speeds::{Pair, Speeds, pairs};
use super::wiring::Wiring;
use itertools::Itertools;
use petgraph::algo::{astar, connected_components};
use petgraph::graph::{DiGraph, EdgeReference};
use petgraph::visit::EdgeRef;

/// `neighbours` are the pairs with no router between them, with the lower host first.
pub fn find(
    speeds: &mut Speeds<'_>,
    neighbours: &[Pair],
    latency: &dyn Fn(Pair) -> f64,
) -> Result<Option<Wiring>, Stop> {
    let (hosts, mut wiring) = (speeds.hosts, Wiring::default());
    wiring.join_directly(neighbours.to_vec(), latency);
    let cabled = Vec::from_iter(wiring.wires.iter().map(|wire| wire.pairs[0]));
    // An edge has the index of its wire.
    let graph = DiGraph::<(), (), usize>::from_edges(&cabled);
    if graph.node_count() < hosts || connected_components(&graph) > 1 || cabled.len() == pairs(hosts).count() {
        return Ok(None);
    }
    let from = |host| Vec::from_iter(cabled.iter().copied().filter(|pair| pair.0 == host));
    if share_a_link(speeds, (0..hosts).map(from))? == Some(true) {
        return Ok(None);
    }
    wiring.set_speeds(speeds)?;
    // The other pairs take the fastest of the shortest routes, so that one which was slower is read again.
    let costs = Vec::from_iter(wiring.wires.iter().map(|wire| 1.0 + wire.bytes_per_second.recip()));
    let cost = |edge: EdgeReference<'_, (), usize>| costs[edge.id().index()];
    for (a, b) in pairs(hosts).filter(|&(a, b)| !graph.contains_edge(a.into(), b.into())) {
        let (_, route) = astar(&graph, a.into(), |at| at.index() == b, cost, |_| 0.0).expect("it is connected");
        for wire in route.into_iter().tuple_windows().filter_map(|(near, far)| graph.find_edge(near, far)) {
            wiring.wires[wire.index()].pairs.push((a, b));
        }
    }
    Ok(Some(wiring))
}
