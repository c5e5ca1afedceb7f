//! Rank orders for rings. Each ring avoids the links that the earlier ones load, so that together they use every
//! NIC and every parallel link.

use super::hamilton;
use super::routes::{LinkLengths, Routes};
use crate::model::topology::{LinkId, NodeId, Topology};

// Limits on time, in round numbers.

/// Sparse fabrics have few sets of disjoint rings, so the whole set is drawn again, within this many edges in all.
const REDRAW_EDGES: usize = 4096;
const MAX_DRAWS: usize = 16;

/// How many limits on the load of a ring's worst link are tried, from the lowest up.
const LOAD_LIMITS: usize = 5;

/// How many rings may be added in a row without a gain. A smaller relative gain than this is taken for rounding.
const RINGS_WITHOUT_GAIN: usize = 3;
const RING_GAIN: f64 = 0.001;

/// Rings through one group.
#[derive(Default)]
pub struct Rings {
    /// Never empty.
    pub orders: Vec<Vec<u32>>,
    /// The numbers of leading rings that carry more than any fewer do.
    pub counts: Vec<usize>,
    /// The bytes per second of all of them.
    rate: f64,
}

struct Finder<'a, 'r> {
    routes: &'a Routes<'r>,
    first_legs: Vec<Vec<LinkId>>,
    duplex: bool,
}

/// Up to `most` one-way rings through `ranks`, which together carry as much as the search can make them.
pub fn ring_orders(topology: &Topology, ranks: &[NodeId], relay: bool, most: usize) -> Vec<Vec<NodeId>> {
    let lengths = LinkLengths::new(topology);
    let routes = Routes::new(&lengths, ranks, relay);
    let (mut rings, mut both_ways) = (find(&routes, false, most), find(&routes, true, most / 2));
    if 2.0 * both_ways.rate > (1.0 + RING_GAIN) * rings.rate {
        rings.orders.clone_from(&both_ways.orders);
        both_ways.orders.iter_mut().for_each(|order| order.reverse());
        rings.orders.append(&mut both_ways.orders);
    }
    rings.orders.iter().map(|order| order.iter().map(|&rank| ranks[rank as usize]).collect()).collect()
}

/// Finds up to `most` rings. A `duplex` ring is used in both directions.
pub fn find(routes: &Routes<'_>, duplex: bool, most: usize) -> Rings {
    let (topology, ranks) = (routes.topology(), routes.ranks.len());
    let finder = Finder { routes, first_legs: (0..ranks).map(|rank| routes.first_legs(rank)).collect(), duplex };
    let speeds = |rank| topology.outgoing(rank).iter().map(|&id| topology.link(id).bandwidth.bytes_per_second());
    let ports = routes.ranks.iter().map(|&rank| speeds(rank).sum()).fold(f64::INFINITY, f64::min);
    let ceiling = (1.0 - RING_GAIN) * ports / if duplex { 2.0 } else { 1.0 };
    let edges: usize = finder.first_legs.iter().map(Vec::len).sum();
    let draws = if most == 1 { 1 } else { (REDRAW_EDGES / edges.max(1)).clamp(1, MAX_DRAWS) };
    let mut best = finder.draw(0, most, ceiling);
    for seed in 1..draws as u64 {
        if best.rate >= ceiling {
            break;
        }
        let other = finder.draw(seed, most, ceiling);
        if other.rate > best.rate {
            best = other;
        }
    }
    best
}

impl Finder<'_, '_> {
    fn draw(&self, seed: u64, most: usize, ceiling: f64) -> Rings {
        let topology = self.routes.topology();
        let (mut rings, mut loads, mut route) = (Rings::default(), vec![0; topology.links().len()], Vec::new());
        let mut worst = 0.0_f64;
        for count in 1..=most.max(1) {
            let order = self.lightest(&loads, seed << 16 | count as u64).unwrap_or_else(|| self.with_relays());
            for (at, &from) in order.iter().enumerate() {
                let (from, to) = (from as usize, order[(at + 1) % order.len()] as usize);
                self.routes.pick(from, to, &loads, &mut route);
                if self.duplex {
                    self.routes.pick(to, from, &loads, &mut route);
                }
                for id in route.drain(..) {
                    loads[id.index()] += 1;
                    worst = worst.max(loads[id.index()] as f64 / topology.link(id).bandwidth.bytes_per_second());
                }
            }
            rings.orders.push(order);
            if count == 1 || count as f64 / worst > rings.rate * (1.0 + RING_GAIN) {
                rings.rate = count as f64 / worst;
                rings.counts.push(count);
            }
            if rings.rate >= ceiling || rings.counts.last().is_some_and(|last| count >= last + RINGS_WITHOUT_GAIN) {
                break;
            }
        }
        rings.orders.truncate(rings.counts[rings.counts.len() - 1]);
        rings
    }

    /// For each rank, its neighbours in rising order, each with the seconds per byte of the worst link on the way
    /// once one more ring uses it.
    fn edge_costs(&self, loads: &[u64]) -> Vec<Vec<(u32, f64)>> {
        let (topology, ranks) = (self.routes.topology(), self.routes.ranks);
        let mut cost = vec![f64::INFINITY; topology.nodes()];
        let rows = ranks.iter().zip(&self.first_legs).map(|(source, legs)| {
            cost[source.index()] = 0.0;
            for &id in legs {
                let link = topology.link(id);
                let own = (loads[id.index()] + 1) as f64 / link.bandwidth.bytes_per_second();
                cost[link.to.index()] = cost[link.to.index()].min(own.max(cost[link.from.index()]));
            }
            cost[source.index()] = f64::INFINITY;
            let row = (0..).zip(ranks).map(|(to, rank)| (to, cost[rank.index()]));
            let row: Vec<_> = row.filter(|(_, cost)| cost.is_finite()).collect();
            legs.iter().for_each(|&id| cost[topology.link(id).to.index()] = f64::INFINITY);
            row
        });
        let rows: Vec<_> = rows.collect();
        if !self.duplex {
            return rows;
        }
        let both = |from: u32, &(to, there): &(u32, f64)| {
            let back = &rows[to as usize];
            back.binary_search_by_key(&from, |&(rank, _)| rank).ok().map(|at| (to, there.max(back[at].1)))
        };
        (0..).zip(&rows).map(|(from, row)| row.iter().filter_map(|edge| both(from, edge)).collect()).collect()
    }

    /// A ring without relays whose worst link is as light as the search can make it.
    fn lightest(&self, loads: &[u64], seed: u64) -> Option<Vec<u32>> {
        let edge_costs = self.edge_costs(loads);
        let lightest_exit = |row: &Vec<(u32, f64)>| row.iter().map(|edge| edge.1).fold(f64::INFINITY, f64::min);
        let mut limit = edge_costs.iter().map(lightest_exit).fold(0.0, f64::max);
        for tried in 1..=LOAD_LIMITS {
            if !limit.is_finite() {
                break;
            }
            let within = |(from, row): (usize, &Vec<(u32, f64)>)| {
                let light = row.iter().filter(|edge| edge.1 <= limit || tried == LOAD_LIMITS);
                light.map(|&(to, _)| (to, self.routes.length(from, to as usize))).collect()
            };
            if let Some(cycle) = hamilton::cycle(&edge_costs.iter().enumerate().map(within).collect::<Vec<_>>(), seed) {
                return Some(cycle);
            }
            let heavier = edge_costs.iter().flatten().map(|edge| edge.1).filter(|&cost| cost > limit);
            limit = heavier.fold(f64::INFINITY, f64::min);
        }
        None
    }

    /// Always on to the nearest rank that is left, which snakes through a mesh.
    fn with_relays(&self) -> Vec<u32> {
        let mut order: Vec<_> = (0..self.routes.ranks.len() as u32).collect();
        for done in 1..order.len() {
            let from = order[done - 1] as usize;
            let nearest =
                (done..order.len()).min_by_key(|&at| (self.routes.length(from, order[at] as usize), order[at]));
            order.swap(done, nearest.unwrap_or(done));
        }
        order
    }
}
