//! The flow bound, for data that is neither copied nor reduced.
//!
//! Give each link a price per byte. Every byte pays at least its cheapest path, and in a time T the links can earn at
//! most T · Σ price · bandwidth. The best prices give the multi-commodity flow optimum. They are found by
//! multiplicative weights: route each source along its cheapest paths, and raise the prices by the load.

use super::budget::Budget;
use super::cut::Cuts;
use super::demand::Demand;
use super::{Bound, words};
use crate::topology::{LinkId, NodeId, Topology};
use crate::units::Picos;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// How steeply prices rise, and for how many rounds. Steep stages find the bottleneck, gentle ones settle the prices.
const STAGES: [(f64, usize); 6] = [(1.0, 8), (0.5, 16), (0.3, 32), (0.2, 64), (0.1, 96), (0.05, 128)];

/// The search ends once a routing comes this near to the bound.
const TOLERANCE: f64 = 1.002;

/// Keeps the rounding of the sums on the safe side.
const MARGIN: f64 = 1.0 - 1e-9;

/// The best bound from prices. Cuts that the prices point to go to `cuts`.
pub fn bound(topology: &Topology, demands: &[Demand<'_>], cuts: &mut Cuts<'_>, budget: &mut Budget) -> Option<Bound> {
    let mut router = Router::new(topology, demands);
    let work = router.senders.len() * (topology.links().len() + topology.nodes());
    if work == 0 || cuts.best() == Picos::ZERO || cuts.best() == Picos::NEVER || !budget.spend(work) {
        return None;
    }
    let bandwidths = router.bandwidths.clone();
    let uniform: Vec<_> = bandwidths.iter().map(|&bandwidth| f64::from(bandwidth > 0.0)).collect();
    let mut best = (router.certify(&uniform), uniform.clone());
    if best.0.is_infinite() {
        return None;
    }
    let mut offer = |prices: Vec<f64>, router: &mut Router<'_>| {
        let seconds = router.certify(&prices);
        if seconds > best.0 {
            best = (seconds, prices);
        }
        best.0
    };
    let (mut prices, mut known) = (uniform, cuts.best().seconds());
    for (steepness, rounds) in STAGES {
        // Each stage ends with some certificates and sweeps, which cost a round each.
        if !budget.spend(work * (rounds + 5)) {
            break;
        }
        let (mut mean, mut loads) = (vec![0.0; prices.len()], vec![0.0; prices.len()]);
        for _ in 0..rounds {
            for sender in 0..router.senders.len() {
                router.route(sender, &prices);
                router.load(|link, bytes| {
                    let busy = bytes / bandwidths[link];
                    loads[link] += busy / rounds as f64;
                    prices[link] *= 1.0 + steepness * (busy / known).min(4.0);
                });
                if sender % 64 == 63 {
                    normalize(&mut prices, &bandwidths);
                }
            }
            normalize(&mut prices, &bandwidths);
            mean.iter_mut().zip(&prices).for_each(|(mean, price)| *mean += price);
        }
        for sender in (0..router.senders.len()).step_by(router.senders.len().div_ceil(8)) {
            router.route(sender, &mean);
            cuts.try_prefixes(&router.order);
        }
        // The best prices are often small whole multiples of one value.
        let top = mean.iter().copied().fold(0.0, f64::max);
        for steps in [1.0, 2.0, 3.0, 4.0] {
            offer(mean.iter().map(|price| (price / top * steps).round()).collect(), &mut router);
        }
        known = offer(mean, &mut router).max(cuts.best().seconds());
        if loads.iter().all(|&busy| busy <= known * TOLERANCE) {
            break;
        }
    }
    let (seconds, prices) = best;
    let top = prices.iter().copied().fold(0.0, f64::max);
    let links: Vec<_> =
        topology.working_links().iter().copied().filter(|id| prices[id.index()] >= top / 10.0).collect();
    Some(Bound::new(Picos((seconds * MARGIN * 1e12) as u64), words::priced(topology, &links), links))
}

/// Scales the earnings to 1, and keeps every price high enough to come back.
fn normalize(prices: &mut [f64], bandwidths: &[f64]) {
    let (total, least) = (earnings(prices, bandwidths), 1e-5 / prices.len() as f64);
    for (price, &bandwidth) in prices.iter_mut().zip(bandwidths).filter(|(_, bandwidth)| **bandwidth > 0.0) {
        *price = (*price / total).max(least / bandwidth);
    }
}

fn earnings(prices: &[f64], bandwidths: &[f64]) -> f64 {
    prices.iter().zip(bandwidths).map(|(price, bandwidth)| price * bandwidth).sum()
}

/// One sender's cheapest paths at a time.
struct Router<'a> {
    topology: &'a Topology,
    /// Zero for a link that does not work.
    bandwidths: Vec<f64>,
    senders: Vec<(NodeId, Vec<&'a Demand<'a>>)>,
    distance: Vec<f64>,
    via: Vec<LinkId>,
    /// The nodes reached, nearest first.
    order: Vec<NodeId>,
    /// The bytes that end at each node.
    wanted: Vec<f64>,
    heap: BinaryHeap<Reverse<(u64, NodeId)>>,
}

impl<'a> Router<'a> {
    fn new(topology: &'a Topology, demands: &'a [Demand<'a>]) -> Self {
        let mut senders: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for demand in demands.iter().filter(|demand| demand.sources.is_separate() && demand.destinations.is_separate())
        {
            demand.sources.npus.iter().for_each(|&npu| senders.entry(npu).or_default().push(demand));
        }
        let (nodes, mut bandwidths) = (topology.nodes(), vec![0.0; topology.links().len()]);
        for &id in topology.working_links() {
            bandwidths[id.index()] = topology.link(id).bandwidth.bytes_per_second();
        }
        Self {
            topology,
            bandwidths,
            senders: senders.into_iter().collect(),
            distance: vec![0.0; nodes],
            via: vec![LinkId(0); nodes],
            order: Vec::new(),
            wanted: vec![0.0; nodes],
            heap: BinaryHeap::new(),
        }
    }

    /// The seconds that these prices prove.
    fn certify(&mut self, prices: &[f64]) -> f64 {
        let mut paid = 0.0;
        for sender in 0..self.senders.len() {
            self.route(sender, prices);
            let ends = self.wanted.iter().zip(&self.distance).filter(|(bytes, _)| **bytes > 0.0);
            paid += ends.map(|(bytes, price)| bytes * price).sum::<f64>();
        }
        paid / earnings(prices, &self.bandwidths)
    }

    fn route(&mut self, sender: usize, prices: &[f64]) {
        let (from, demands) = &self.senders[sender];
        self.wanted.fill(0.0);
        for demand in demands {
            demand.destinations.npus.iter().for_each(|npu| self.wanted[npu.index()] += demand.bytes.0 as f64);
        }
        self.distance.fill(f64::INFINITY);
        self.distance[from.index()] = 0.0;
        self.order.clear();
        // Floats from zero up sort as their bits do.
        self.heap.push(Reverse((0, *from)));
        while let Some(Reverse((bits, node))) = self.heap.pop() {
            let so_far = f64::from_bits(bits);
            if so_far > self.distance[node.index()] {
                continue;
            }
            self.order.push(node);
            for &id in self.topology.outgoing(node) {
                let (to, price) = (self.topology.link(id).to, so_far + prices[id.index()]);
                if price < self.distance[to.index()] {
                    (self.distance[to.index()], self.via[to.index()]) = (price, id);
                    self.heap.push(Reverse((price.to_bits(), to)));
                }
            }
        }
    }

    /// Reports the bytes on each link of the last routing.
    fn load(&mut self, mut carry: impl FnMut(usize, f64)) {
        for node in self.order[1..].iter().rev() {
            let (link, bytes) = (self.via[node.index()], self.wanted[node.index()]);
            self.wanted[self.topology.link(link).from.index()] += bytes;
            carry(link.index(), bytes);
        }
    }
}
