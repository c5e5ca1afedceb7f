//! A time that a variant cannot beat, from sums over its channels that hold for any piece size.
//!
//! A link starts no sooner than the chain of messages before its first, carries all of its load, and is followed by
//! the chain after its last.

use crate::model::topology::{LinkId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::plan::Plan;
use std::ops::Add;

/// Keeps rounding in the sums from lifting a floor above the true time.
const MARGIN: f64 = 1.0 - 1e-9;

/// A time in picoseconds, as a function of the size of a piece.
#[derive(Clone, Copy, Default)]
struct Linear {
    fixed: f64,
    per_byte: f64,
}

impl Linear {
    const ENDLESS: Self = Self { fixed: f64::INFINITY, per_byte: f64::INFINITY };

    fn at(self, piece: Bytes) -> f64 {
        self.fixed + self.per_byte * piece.0 as f64
    }

    /// No longer than either, at any size.
    fn under(self, other: Self) -> Self {
        Self { fixed: self.fixed.min(other.fixed), per_byte: self.per_byte.min(other.per_byte) }
    }

    fn latency(fixed: f64) -> Self {
        Self { fixed, per_byte: 0.0 }
    }
}

impl Add for Linear {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { fixed: self.fixed + other.fixed, per_byte: self.per_byte + other.per_byte }
    }
}

#[derive(Clone, Copy)]
struct LinkUse {
    before: Linear,
    load: Linear,
    after: Linear,
}

/// What one run of a channel asks of the fabric.
pub struct ChannelCost {
    links: Vec<(LinkId, LinkUse)>,
    chain: Linear,
}

impl ChannelCost {
    /// Of two chains, it follows the one that is longer for pieces of the `usual` size.
    pub fn of(topology: &Topology, plan: &Plan, usual: Bytes) -> Self {
        let longer = |a: Linear, b: Linear| if b.at(usual) > a.at(usual) { b } else { a };
        let latency = |id: &LinkId| topology.link(*id).latency.0 as f64;
        let per_byte =
            |message: usize, id: &LinkId| plan.payloads.range(message).len() as f64 * topology.link(*id).per_byte();
        let flight = |message: usize| {
            let route = plan.routes.get(message).iter();
            let slowest = route.clone().map(|id| per_byte(message, id)).fold(0.0, f64::max);
            Linear { fixed: route.map(latency).sum(), per_byte: slowest }
        };
        let flights: Vec<_> = (0..plan.len()).map(flight).collect();
        // The simulator lets the two messages of a swap start apart, so their joint waits prove nothing.
        let waits = |message| if plan.swaps.is_empty() { plan.waits.get(message) } else { &[] };
        let (mut before, mut after) = (vec![Linear::default(); plan.len()], vec![Linear::default(); plan.len()]);
        for message in 0..plan.len() {
            let arrivals = waits(message).iter().map(|&on| before[on as usize] + flights[on as usize]);
            before[message] = arrivals.fold(Linear::default(), longer);
        }
        let unused = LinkUse { before: Linear::ENDLESS, load: Linear::default(), after: Linear::ENDLESS };
        let (mut links, mut chain) = (vec![unused; topology.links().len()], Linear::default());
        for message in (0..plan.len()).rev() {
            let rest = flights[message] + after[message];
            waits(message).iter().for_each(|&on| after[on as usize] = longer(after[on as usize], rest));
            chain = longer(chain, before[message] + rest);
            let mut passed = 0.0;
            for id in plan.routes.get(message) {
                let held = topology.overhead(*id).0 as f64;
                let link = &mut links[id.index()];
                link.before = link.before.under(before[message] + Linear::latency(passed));
                link.load = link.load + Linear { fixed: held, per_byte: per_byte(message, id) };
                link.after = link.after.under(after[message] + Linear::latency(flights[message].fixed - passed - held));
                passed += latency(id);
            }
        }
        let links = (0..).map(LinkId).zip(links).filter(|(_, link)| link.load.per_byte > 0.0).collect();
        Self { links, chain }
    }
}

/// The floor for channels that each run so many times with pieces of one size.
pub fn floor<'a>(topology: &Topology, runs: impl IntoIterator<Item = (&'a ChannelCost, Bytes, usize)>) -> Picos {
    let (mut links, mut floor) = (vec![(f64::INFINITY, 0.0, f64::INFINITY); topology.links().len()], 0.0_f64);
    for (cost, piece, times) in runs {
        floor = floor.max(cost.chain.at(piece));
        for (id, link) in &cost.links {
            let (before, load, after) = &mut links[id.index()];
            *before = link.before.at(piece).min(*before);
            *load += link.load.at(piece) * times as f64;
            *after = link.after.at(piece).min(*after);
        }
    }
    let busy = links.iter().filter(|link| link.1 > 0.0).map(|(before, load, after)| before + load + after);
    topology.startup() + Picos((busy.fold(floor, f64::max) * MARGIN) as u64)
}
