//! The bound from link prices.
//!
//! Give each link a price per byte. In a time T the links can earn at most T · Σ price · bandwidth, and the
//! [`Traffic`] knows a sum that every schedule pays. Good prices are found by multiplicative weights: route the traffic
//! at the least cost, and raise the prices by the load.

use super::budget::Budget;
use super::cut::Cuts;
use super::paths::UNREACHED;
use super::{Bound, words};
use crate::model::topology::{LinkId, Topology};
use crate::support::units::Picos;

/// How steeply prices rise, and for how many rounds. Steep stages find the bottleneck, gentle ones settle the prices.
const STAGES: [(f64, usize); 6] = [(1.0, 8), (0.5, 16), (0.3, 32), (0.2, 64), (0.1, 96), (0.05, 128)];

/// The search ends once a routing comes this near to the bound.
const TOLERANCE: f64 = 1.002;

/// Keeps the rounding of the sums on the safe side.
pub const MARGIN: f64 = 1.0 - 1e-9;

/// A part of what every schedule must send.
pub trait Traffic {
    /// Puts it on its cheapest routes. If the prices stay as they are, no schedule pays less than the result.
    fn route(&mut self, market: &mut Market<'_>) -> f64;

    /// Offers the cuts that the prices point to.
    fn propose_cuts(&mut self, _market: &mut Market<'_>, _cuts: &mut Cuts<'_>) {}
}

/// Prices that rise with the load.
pub struct Market<'a> {
    /// Zero for a link that does not work.
    bandwidths: &'a [f64],
    prices: Vec<f64>,
    /// The seconds that each link has been busy.
    loads: Vec<f64>,
    steepness: f64,
    /// The best bound so far, in seconds.
    known: f64,
    budget: &'a mut Budget,
}

impl Market<'_> {
    /// The price of a path with one more link. Paths compare prices by their bits, as floats from zero up allow.
    pub fn extend(&self, so_far: u64, link: LinkId) -> u64 {
        (f64::from_bits(so_far) + self.prices[link.index()]).to_bits()
    }

    /// The price that a distance from [`Self::extend`] stands for.
    pub fn price(distance: u64) -> f64 {
        if distance == UNREACHED { f64::INFINITY } else { f64::from_bits(distance) }
    }

    pub fn is_moving(&self) -> bool {
        self.steepness > 0.0
    }

    pub fn carry(&mut self, link: LinkId, bytes: f64) {
        let busy = bytes / self.bandwidths[link.index()];
        self.loads[link.index()] += busy;
        self.prices[link.index()] *= 1.0 + self.steepness * (busy / self.known).min(4.0);
        if self.is_moving() && self.prices[link.index()] > 1e100 {
            self.normalize();
        }
    }

    /// Pays for a search. Traffic that is left out when this fails only weakens the bound.
    pub fn spend(&mut self, work: usize) -> bool {
        self.budget.spend(work)
    }

    fn earnings(&self) -> f64 {
        self.prices.iter().zip(self.bandwidths).map(|(price, bandwidth)| price * bandwidth).sum()
    }

    /// Scales the earnings to 1, and keeps every price high enough to come back.
    fn normalize(&mut self) {
        let (total, least) = (self.earnings(), 1e-5 / self.prices.len() as f64);
        for (price, &bandwidth) in self.prices.iter_mut().zip(self.bandwidths).filter(|(_, speed)| **speed > 0.0) {
            *price = (*price / total).max(least / bandwidth);
        }
    }

    /// The seconds that `prices` prove, and the prices.
    fn certify(&mut self, traffic: &mut impl Traffic, prices: Vec<f64>) -> (f64, Vec<f64>) {
        (self.prices, self.steepness) = (prices, 0.0);
        (traffic.route(self) / self.earnings(), self.prices.clone())
    }
}

/// The best bound from prices, unless a routing shows that none passes `known`.
pub fn bound(
    topology: &Topology,
    traffic: &mut impl Traffic,
    known: Picos,
    cuts: &mut Cuts<'_>,
    budget: &mut Budget,
) -> Option<Bound> {
    if known == Picos::ZERO || known == Picos::NEVER {
        return None;
    }
    let (links, before) = (topology.links().len(), budget.left());
    let (mut bandwidths, mut prices) = (vec![0.0; links], vec![0.0; links]);
    for &id in topology.working_links() {
        (bandwidths[id.index()], prices[id.index()]) = (topology.link(id).bandwidth.bytes_per_second(), 1.0);
    }
    let (loads, known) = (vec![0.0; links], known.seconds());
    let mut market = Market { bandwidths: &bandwidths, prices: Vec::new(), loads, steepness: 0.0, known, budget };
    let mut best = market.certify(traffic, prices.clone());
    if !best.0.is_finite() {
        return None;
    }
    let round = before - market.budget.left() + links;
    for (steepness, rounds) in STAGES {
        // Each stage ends with some certificates, which cost a round each.
        if !market.budget.affords(round * (rounds + 5)) {
            break;
        }
        (market.prices, market.steepness) = (prices, steepness);
        market.loads.fill(0.0);
        let mut mean = vec![0.0; links];
        for _ in 0..rounds {
            traffic.route(&mut market);
            market.spend(links);
            market.normalize();
            mean.iter_mut().zip(&market.prices).for_each(|(mean, price)| *mean += price);
        }
        prices = std::mem::take(&mut market.prices);
        let busiest = market.loads.iter().copied().fold(0.0, f64::max) / rounds as f64;
        if busiest <= market.known {
            break;
        }
        // The best prices are often small whole multiples of one value.
        let top = mean.iter().copied().fold(0.0, f64::max);
        let rounded =
            [1.0, 2.0, 3.0, 4.0].map(|steps| mean.iter().map(|price| (price / top * steps).round()).collect());
        for offer in rounded.into_iter().chain([mean]) {
            let offer = market.certify(traffic, offer);
            if offer.0 > best.0 {
                best = offer;
            }
        }
        traffic.propose_cuts(&mut market, cuts);
        market.known = market.known.max(best.0).max(cuts.best().seconds());
        if busiest <= market.known * TOLERANCE {
            break;
        }
    }
    let (seconds, prices) = best;
    let top = prices.iter().copied().fold(0.0, f64::max);
    let links: Vec<_> =
        topology.working_links().iter().copied().filter(|id| prices[id.index()] >= top / 10.0).collect();
    Some(Bound::new(Picos((seconds * MARGIN * 1e12) as u64), words::priced(topology, &links), links))
}
