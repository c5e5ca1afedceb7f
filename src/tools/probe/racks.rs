//! Racks: sets of hosts that reach each other clearly faster than they reach the others.

use super::meter::Stop;
use super::noise::{even_speeds, tolerance};
use super::speeds::{Pair, Speeds, pairs};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;

/// A rack is faster inside by this much more than noise.
const MARGIN: f64 = 1.15;

/// Each lists the hosts with the fastest ports first. Unless there is only one, each has two hosts or more.
pub fn find(speeds: &mut Speeds<'_>) -> Result<Vec<Vec<usize>>, Stop> {
    let hosts = speeds.hosts;
    // Grouping needs each host's true speed, out and in.
    for host in 0..hosts {
        for end in [|pair: Pair| pair.0, |pair: Pair| pair.1] {
            speeds.best_of(&Vec::from_iter(pairs(hosts).filter(|&pair| end(pair) == host)))?;
        }
    }
    for host in 0..hosts {
        // A spoilt reading may hide a host's best peer in one direction.
        let either_way = |&(a, b): &Pair| speeds.of((a, b)).max(speeds.of((b, a)));
        let own = pairs(hosts).filter(|pair| pair.0 == host);
        if let Some((a, b)) = own.max_by(|a, b| either_way(a).total_cmp(&either_way(b))) {
            speeds.confirm((a, b))?;
            speeds.confirm((b, a))?;
        }
    }
    'anew: loop {
        let (racks, ports) = group(speeds);
        // A rack's first host stands for it, but not for a host with a slower port, which might belong elsewhere.
        let firsts = || racks.iter().map(|rack| rack[0]).filter(|_| racks.len() > 1);
        let slow = racks.iter().flat_map(|rack| rack.iter().copied().filter(|&host| ports[host] < ports[rack[0]]));
        for (a, b) in firsts().tuple_combinations().chain(slow.cartesian_product(firsts())) {
            if speeds.confirm((a, b))? | speeds.confirm((b, a))? {
                continue 'anew;
            }
        }
        return Ok(racks);
    }
}

/// Joins hosts from the fastest pair down, but no two racks by a pair that is slower than both. Also gives the speed of
/// each host's fastest pair.
fn group(speeds: &Speeds<'_>) -> (Vec<Vec<usize>>, Vec<f64>) {
    let (hosts, both_ways) = (speeds.hosts, |&(a, b): &Pair| speeds.of((a, b)).min(speeds.of((b, a))));
    let pairs: Vec<Pair> = (0..hosts).tuple_combinations().collect();
    let evened = even_speeds(&Vec::from_iter(pairs.iter().map(both_ways)));
    let (mut sets, mut ports, mut insides) = (UnionFind::new(hosts), vec![0.0; hosts], vec![0.0; hosts]);
    for ((a, b), speed) in pairs.into_iter().zip(evened).sorted_by(|a, b| b.1.total_cmp(&a.1)) {
        (ports[a], ports[b]) = (speed.max(ports[a]), speed.max(ports[b]));
        let [first, second]: [f64; 2] = [a, b].map(|host| insides[sets.find(host)]);
        let inside = first.min(second);
        if inside <= speed * tolerance(inside) * MARGIN {
            sets.union(a, b);
            insides[sets.find(a)] = speed.max(first).max(second);
        }
    }
    let mut racks = Vec::from_iter((0..hosts).into_group_map_by(|&host| sets.find(host)).into_values().sorted());
    racks.iter_mut().for_each(|rack| rack.sort_by(|&a, &b| ports[b].total_cmp(&ports[a])));
    (racks, ports)
}
