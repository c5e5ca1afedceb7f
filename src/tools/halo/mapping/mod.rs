//! Puts neighbouring parts on ranks that are near each other.
//!
//! A mapping costs the sum, over its messages, of their weight times the square of their distance. The square stands
//! for the slowest message, which is what a step waits for. The cheapest of many regular orders is improved by swaps.

mod distances;
mod orders;
mod survey;
mod swaps;

use super::exchange::Message;
use super::{Cuts, Exchange, HaloRequest, Partition, Stencil};
use crate::model::topology::NodeId;
use crate::support::units::{Bytes, Picos};
use distances::Distances;
pub use survey::keep_near;

pub struct RankNetwork {
    npus: Vec<NodeId>,
    /// All of the topology's NPUs, ranks or not.
    numbered: u32,
    /// The bytes that the mean link could send in its latency.
    overhead: f64,
    /// The weight of a typical message, and its time in picoseconds on the mean link.
    typical: (f64, f64),
    /// Missing where there are too many ranks. Parts then go to the NPUs in order.
    distances: Option<Distances>,
}

impl RankNetwork {
    pub fn new(request: &HaloRequest<'_>) -> Self {
        let HaloRequest { topology, npus, stencil, .. } = request;
        let links = || topology.working_links().iter().map(|&id| topology.link(id));
        let count = links().len().max(1) as f64;
        let per_byte = links().map(|link| link.per_byte()).sum::<f64>() / count;
        let latency = links().map(|link| link.latency.0 as f64).sum::<f64>() / count;
        let overhead = if per_byte > 0.0 { latency / per_byte } else { 0.0 };

        // A face of a square or cubic part.
        let cells = (stencil.grid.product() / npus.len() as u64).max(1);
        let face = if stencil.grid.axes == 2 { cells.isqrt() } else { (cells as f64).cbrt().round().powi(2) as u64 };
        let bytes = stencil.element * face * stencil.width.into();
        let weight = bytes.0 as f64 + overhead;
        let distances = Distances::new(topology, npus, request.relay, bytes);
        Self {
            npus: npus.clone(),
            numbered: topology.npus(),
            overhead,
            typical: (weight, weight * per_byte),
            distances,
        }
    }

    pub fn can_map(&self) -> bool {
        self.distances.is_some()
    }

    /// The ranks in the order of their NPUs.
    fn by_npu(&self) -> Vec<usize> {
        let mut ranks: Vec<_> = (0..self.npus.len()).collect();
        ranks.sort_by_key(|&rank| self.npus[rank]);
        ranks
    }

    fn weight(&self, bytes: Bytes) -> f64 {
        (bytes.0 as f64 + self.overhead) / self.typical.0
    }

    /// An estimate of the exchange's time if each message crossed one average link.
    pub fn ideal_time(&self, exchange: &Exchange) -> Picos {
        self.guess(exchange, |_| self.typical.1)
    }

    /// A guess at the exchange's time between the ranks that it names.
    pub fn likely_time(&self, exchange: &Exchange) -> Picos {
        match &self.distances {
            Some(distances) => self.guess(exchange, |message| distances.between(message.from, message.to)),
            None => self.ideal_time(exchange),
        }
    }

    /// A rank's messages may share a link or not, so their times add in squares: between the longest and the sum.
    fn guess(&self, exchange: &Exchange, distance: impl Fn(&Message) -> f64) -> Picos {
        let square = |message: &Message| (self.weight(message.bytes) * distance(message)).powi(2);
        let by_rank = exchange.messages.chunk_by(|a, b| a.to == b.to);
        Picos(by_rank.map(|messages| messages.iter().map(square).sum()).fold(0.0, f64::max).sqrt() as u64)
    }

    /// The rank for each slot, unless equal parts are too thin.
    pub fn map(&self, stencil: &Stencil, cuts: Cuts, seed: u64) -> Option<Vec<usize>> {
        let Some(distances) = &self.distances else { return Some(self.by_npu()) };
        let exchange = Exchange::new(stencil, &Partition::even(stencil, cuts).ok()?);
        let mut neighbours = vec![Vec::new(); self.npus.len()];
        for message in &exchange.messages {
            neighbours[message.to].push((message.from, self.weight(message.bytes)));
        }
        let traffic = Traffic { distances, neighbours };
        Some(swaps::improve(&traffic, orders::cheapest(self, &traffic, cuts), seed))
    }
}

/// The messages between slots, which are the same both ways.
struct Traffic<'a> {
    distances: &'a Distances,
    /// By slot: the slots that it receives from, and each message's weight.
    neighbours: Vec<Vec<(usize, f64)>>,
}

impl Traffic<'_> {
    /// The cost of the messages to `slot`.
    fn cost_at(&self, ranks: &[usize], slot: usize) -> f64 {
        let cost = |&(other, weight): &(usize, f64)| weight * self.distances.between(ranks[slot], ranks[other]).powi(2);
        self.neighbours[slot].iter().map(cost).sum()
    }

    fn cost(&self, ranks: &[usize]) -> f64 {
        (0..ranks.len()).map(|slot| self.cost_at(ranks, slot)).sum()
    }
}

/// The cheapest mapping so far. Ties go to the earlier one, whatever the rounding of the sums.
struct Best {
    cost: f64,
    ranks: Vec<usize>,
}

impl Best {
    fn new(traffic: &Traffic<'_>, ranks: Vec<usize>) -> Self {
        Self { cost: traffic.cost(&ranks), ranks }
    }

    /// Returns the cost of `ranks`.
    fn offer(&mut self, traffic: &Traffic<'_>, ranks: Vec<usize>) -> f64 {
        let cost = traffic.cost(&ranks);
        if cost < self.cost * (1.0 - 1e-9) {
            *self = Self { cost, ranks };
        }
        cost
    }
}
