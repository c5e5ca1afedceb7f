//! Link loads, and what one more chunk costs on each link.
//!
//! The aim is the least greatest load. Its smooth stand-in is `scale * ln Σ exp(load / scale)`, and a
//! link's price is what a chunk would add to that sum. The smaller the scale, the more only the
//! busiest links count. Loads and times are in picoseconds.

use crate::model::topology::{LinkId, Topology};
use crate::support::units::Bytes;

/// Keeps prices finite on a link that is far too slow to use.
const MAX_EXPONENT: f64 = 150.0;

#[derive(Clone, Copy, Default)]
struct LinkPrice {
    load: f64,
    weight: f64,
    /// How long the chunk in hand holds the link, and the factor by which that raises the weight, less one.
    hold: f64,
    gain: f64,
    /// What crossing the link adds to that chunk's time of arrival.
    delay: f64,
    /// By what share the link is taken to be slower than it is.
    handicap: f64,
}

pub struct Prices<'a> {
    topology: &'a Topology,
    /// Messages are expected to be merged until their wire time is this many latencies.
    merged_latencies: f64,
    links: Vec<LinkPrice>,
    bytes: Bytes,
    scale: f64,
    peak: f64,
    total: f64,
}

impl<'a> Prices<'a> {
    pub fn new(topology: &'a Topology, merged_latencies: f64) -> Self {
        let links = vec![LinkPrice::default(); topology.links().len()];
        Self { topology, merged_latencies, links, bytes: Bytes(0), scale: 1.0, peak: 0.0, total: 0.0 }
    }

    /// Takes each link to be slower by a share that `draw` gives, so that the trees settle elsewhere.
    pub fn handicap(&mut self, mut draw: impl FnMut() -> f64) {
        self.links.iter_mut().for_each(|price| price.handicap = draw());
    }

    pub fn greatest_load(&self) -> f64 {
        self.links.iter().map(|price| price.load).fold(0.0, f64::max)
    }

    /// Sets the scale, and forgets the chunk in hand.
    pub fn rescale(&mut self, scale: f64) {
        (self.scale, self.bytes) = (scale.max(1e-3), Bytes(0));
        self.refresh();
    }

    /// Measures weights from today's greatest load, which also sheds the rounding in their running sum.
    pub fn refresh(&mut self) {
        self.peak = self.greatest_load();
        for price in &mut self.links {
            price.weight = grow((price.load - self.peak) / self.scale);
        }
        self.total = self.links.iter().map(|price| price.weight).sum();
    }

    /// Makes the prices those of a chunk of this size.
    pub fn take(&mut self, bytes: Bytes) {
        if std::mem::replace(&mut self.bytes, bytes) == bytes {
            return;
        }
        let topology = self.topology;
        for ((price, link), id) in self.links.iter_mut().zip(topology.links()).zip(0..) {
            let (wire, latency) = (bytes.0 as f64 * link.per_byte() * (1.0 + price.handicap), link.latency.0 as f64);
            price.hold = wire + (topology.overhead(LinkId(id)).0 as f64).min(wire / self.merged_latencies);
            price.gain = grow(price.hold / self.scale) - 1.0;
            // A switch cuts through, so the hops into and out of it overlap.
            let direct = topology.is_npu(link.from) && topology.is_npu(link.to);
            price.delay = latency + if direct { wire } else { wire / 2.0 };
        }
    }

    /// The price that equals one picosecond more of the greatest load.
    pub fn per_pico(&self) -> f64 {
        self.total.max(1e-9) / self.scale
    }

    #[inline]
    pub fn price(&self, link: LinkId) -> f64 {
        let price = &self.links[link.index()];
        price.weight * price.gain
    }

    #[inline]
    pub fn delay(&self, link: LinkId) -> f64 {
        self.links[link.index()].delay
    }

    /// Puts the chunk in hand on the link, or with a negative sign takes it off.
    #[inline]
    pub fn shift(&mut self, link: LinkId, sign: f64) {
        let price = &mut self.links[link.index()];
        price.load += sign * price.hold;
        let weight = grow((price.load - self.peak) / self.scale);
        self.total += weight - std::mem::replace(&mut price.weight, weight);
    }
}

/// `exp`, near enough, from operations that round alike on every platform, as the library's does not.
#[inline]
fn grow(exponent: f64) -> f64 {
    let mut power = 1.0 + exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT) / 1024.0;
    for _ in 0..10 {
        power *= power;
    }
    power
}
