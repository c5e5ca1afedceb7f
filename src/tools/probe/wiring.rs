//! The links and switches that explain the measurements: one tier, or racks and what joins them.

use super::Path;
use crate::model::topology::{NodeId, Topology, TopologyBuilder};
use crate::support::units::{Bandwidth, Picos};
use petgraph::unionfind::UnionFind;

/// Ranks of one rack reach each other so many times as fast as the slowest pair.
const RACK: f64 = 1.5;

/// Flows that take so many times as long together share a link. Two on one link take twice as long.
const SHARED: f64 = 1.5;

/// Runs flows at once, each from a rank to a rank, and tells how many times as long as alone they take.
type Slowdown<'a, E> = &'a mut dyn FnMut(&[(usize, usize)]) -> Result<f64, E>;

pub fn infer<E>(paths: &[Vec<Path>], slowdown: Slowdown<'_, E>) -> Result<Topology, E> {
    let (racks, mut fabric) = (racks(paths), Fabric { paths, parts: Topology::builder(paths.len() as u32) });
    fabric.parts.name = "probed".into();
    fabric.parts.make_hosts_of_npus();
    let others = |rack: &Vec<usize>| Vec::from_iter((0..paths.len()).filter(|rank| !rack.contains(rank)));
    // Two flows with no rank in common can only share an uplink.
    let mut shares_uplink = racks.len() > 1;
    for (rack, far) in racks.iter().map(|rack| (rack, others(rack))).filter(|_| racks.len() > 1) {
        shares_uplink &= slowdown(&Vec::from_iter(rack.iter().copied().zip(far)))? > SHARED;
    }
    let mut switches = Vec::new();
    for (index, rack) in racks.iter().enumerate() {
        let senders = Vec::from_iter(
            rack.iter().map(|&rank| (rank, Vec::from_iter(rack.iter().copied().filter(|&to| to != rank)))),
        );
        let is_switched = share_ports(&senders, slowdown)? || shares_uplink && rack.len() == 2;
        if !is_switched {
            fabric.join_directly(&senders);
        }
        if is_switched || shares_uplink {
            switches.push(fabric.join_by_switch(format!("leaf{index}"), &senders));
        }
    }
    let senders = Vec::from_iter(racks.iter().flat_map(|rack| rack.iter().map(|&rank| (rank, others(rack)))));
    if shares_uplink {
        let spine = fabric.parts.switch("spine0");
        for (rack, switch) in racks.iter().zip(switches) {
            let pairs =
                Vec::from_iter(rack.iter().flat_map(|&near| others(rack).into_iter().map(move |far| (near, far))));
            let inside = paths[rack[0]][rack[1]].seconds;
            fabric.add_cable(switch, spine, &pairs, |seconds| (seconds - inside).max(0.0) / 2.0);
        }
    } else if racks.len() > 1 && share_ports(&senders, slowdown)? {
        fabric.join_by_switch("net0".into(), &senders);
    } else {
        fabric.join_directly(&senders);
    }
    Ok(fabric.parts.build().expect("its links join different nodes"))
}

/// All ranks are one rack, unless they fall into several of two or more.
fn racks(paths: &[Vec<Path>]) -> Vec<Vec<usize>> {
    let pairs = || (0..paths.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    let speed = |&(a, b): &(usize, usize)| paths[a][b].bytes_per_second.min(paths[b][a].bytes_per_second);
    let (slowest, mut sets) =
        (pairs().map(|pair| speed(&pair)).fold(f64::INFINITY, f64::min), UnionFind::new(paths.len()));
    pairs().filter(|pair| speed(pair) > RACK * slowest).for_each(|(a, b)| _ = sets.union(a, b));
    let mut racks = vec![Vec::new(); paths.len()];
    (0..paths.len()).for_each(|rank| racks[sets.find(rank)].push(rank));
    racks.retain(|rack| !rack.is_empty());
    racks.sort();
    if racks.iter().any(|rack| rack.len() < 2) { vec![Vec::from_iter(0..paths.len())] } else { racks }
}

/// Whether most of the `senders` are slowed when they send to all their peers at once.
fn share_ports<E>(senders: &[(usize, Vec<usize>)], slowdown: Slowdown<'_, E>) -> Result<bool, E> {
    let mut slowed = 0;
    for (rank, peers) in senders.iter().filter(|(_, peers)| peers.len() > 1) {
        slowed += usize::from(slowdown(&Vec::from_iter(peers.iter().map(|&to| (*rank, to))))? > SHARED);
    }
    Ok(2 * slowed > senders.len())
}

struct Fabric<'a> {
    paths: &'a [Vec<Path>],
    parts: TopologyBuilder,
}

impl Fabric<'_> {
    fn join_directly(&mut self, senders: &[(usize, Vec<usize>)]) {
        for (from, to) in senders.iter().flat_map(|(from, peers)| peers.iter().map(move |&to| (*from, to))) {
            if from < to {
                self.add_cable(NodeId(from as u32), NodeId(to as u32), &[(from, to)], |seconds| seconds);
            }
        }
    }

    fn join_by_switch(&mut self, name: String, senders: &[(usize, Vec<usize>)]) -> NodeId {
        let switch = self.parts.switch(name);
        for (rank, peers) in senders {
            self.add_cable(
                NodeId(*rank as u32),
                switch,
                &Vec::from_iter(peers.iter().map(|&to| (*rank, to))),
                |seconds| seconds / 2.0,
            );
        }
        switch
    }

    /// A cable is as fast as the best of the `pairs` that cross it. `share` gives its part of their least latency.
    fn add_cable(&mut self, near: NodeId, far: NodeId, pairs: &[(usize, usize)], share: impl Fn(f64) -> f64) {
        let ways = [(near, far, false), (far, near, true)];
        for (from, to, is_back) in ways {
            let paths = || pairs.iter().map(|&(a, b)| if is_back { self.paths[b][a] } else { self.paths[a][b] });
            let speed = paths().map(|path| path.bytes_per_second).fold(1.0, f64::max);
            let micros = share(paths().map(|path| path.seconds).fold(f64::INFINITY, f64::min)) * 1e6;
            // More digits would be noise.
            let unit = 10f64.powi(speed.log10() as i32 - 2).max(1.0);
            let bandwidth = Bandwidth::new((speed / unit).round() * unit).expect("no network is faster than the limit");
            self.parts.link(from, to, bandwidth, Picos::from_micros((micros * 10.0).round() / 10.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four ranks whose flows cross the links that `route` names, each with its speed.
    fn infer_from(route: impl Fn(usize, usize) -> Vec<(usize, f64)>) -> (Vec<String>, Vec<f64>) {
        let speed = |a, b| route(a, b).iter().map(|link| link.1).fold(f64::INFINITY, f64::min);
        let paths = Vec::from_iter(
            (0..4).map(|a| Vec::from_iter((0..4).map(|b| Path { bytes_per_second: speed(a, b), seconds: 0.0 }))),
        );
        let mut slowdown = |flows: &[(usize, usize)]| {
            let mut loads = [0.0; 32];
            flows
                .iter()
                .for_each(|&(a, b)| route(a, b).iter().for_each(|&(link, own)| loads[link] += speed(a, b) / own));
            Ok::<_, ()>(loads.into_iter().fold(0.0, f64::max))
        };
        let topology = infer(&paths, &mut slowdown).unwrap();
        let speeds = topology.links().iter().step_by(2).map(|link| link.bandwidth.bytes_per_second()).collect();
        (topology.switches().to_vec(), speeds)
    }

    #[test]
    fn separate_links_a_shared_port_and_a_shared_uplink_are_told_apart() {
        let mesh = infer_from(|a, b| vec![(4 * a + b, if a + b == 1 { 10.0 } else { 100.0 })]);
        assert_eq!(mesh, (vec![], vec![10.0, 100.0, 100.0, 100.0, 100.0, 100.0]));
        let ports = |a: usize, b: usize| vec![(a, 100.0), (4 + b, 100.0)];
        assert_eq!(infer_from(ports), (vec!["leaf0".into()], vec![100.0; 4]));
        let racks =
            infer_from(|a, b| ports(a, b).into_iter().chain((a / 2 != b / 2).then_some((8 + a / 2, 20.0))).collect());
        assert_eq!(
            racks,
            (["leaf0", "leaf1", "spine0"].map(String::from).to_vec(), vec![100.0, 100.0, 100.0, 100.0, 20.0, 20.0])
        );
    }
}
