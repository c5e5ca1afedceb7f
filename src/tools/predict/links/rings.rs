//! The rings through the ranks of one node. As in NCCL, a search finds them, and rank order plays no part.

use super::inside::{Design, Inside, Loads};
use crate::model::topology::NodeId;
use crate::synth::engines::textbook::ring_orders;
use itertools::Itertools;

/// Rings are searched for among at most so many ranks. More are taken to fill their links.
const MOST_SEARCHED: usize = 128;

/// As many as NCCL has channels.
const MOST_RINGS: usize = 32;

/// The rings share one byte equally, and pass it all the way round.
#[derive(Default)]
pub struct Rings {
    /// Empty if the rings are taken to fill the links.
    pub orders: Vec<Vec<NodeId>>,
    pub forward: Loads,
    pub backward: Loads,
    /// The mean latency of a hop, on the longest way through all ranks.
    pub hop_micros: f64,
    /// On direct links: how many rings of the slowest link's speed they amount to.
    pub count: Option<u32>,
}

impl Rings {
    /// `ranks` reach each other in `inside`, through NPUs that are none of them only if `relay`.
    pub fn find(design: &Design, inside: &Inside, ranks: &[NodeId], relay: bool) -> Self {
        if ranks.len() < 2 {
            return Self::default();
        }
        let leaving = |&rank: &NodeId| design.leaving(rank).iter().filter(|link| !design.is_pcie(link));
        let to_ranks = |rank| leaving(rank).filter(|link| ranks.binary_search(&link.to).is_ok());
        let is_direct = |rank| to_ranks(rank).next().is_some() && leaving(rank).all(|link| link.to.0 < design.npus);
        let (is_direct, speeds) =
            (ranks.iter().all(is_direct), || ranks.iter().flat_map(to_ranks).map(|it| it.bytes_per_second));
        let reaches_all = |rank| to_ranks(rank).map(|link| link.to).dedup().count() == ranks.len() - 1;
        let is_even_mesh = ranks.iter().all(reaches_all) && speeds().all_equal();

        let mut rings = Self::default();
        if is_direct && (is_even_mesh || ranks.len() > MOST_SEARCHED && !relay) {
            for rank in ranks {
                let all = to_ranks(rank).map(|link| link.bytes_per_second as f64).sum::<f64>();
                for link in to_ranks(rank) {
                    let share = link.bytes_per_second as f64 / all;
                    rings.forward.insert(link.link, share);
                    rings.hop_micros = rings.hop_micros.max(link.latency.micros());
                }
            }
            rings.backward.clone_from(&rings.forward);
        } else if ranks.len() > MOST_SEARCHED || inside.searches(ranks) == 1 {
            rings.follow(vec![ranks.to_vec()], inside);
        } else {
            rings.follow(inside.as_topology(ranks, |it, ranks| ring_orders(it, ranks, relay, MOST_RINGS)), inside);
        }
        let slowness = rings.forward.iter().map(|(id, bytes)| bytes / design.links[id.index()].bytes_per_second as f64);
        let count = |unit: u64| (1.0 / slowness.fold(0.0, f64::max) / unit as f64).round() as u32;
        rings.count = speeds().min().filter(|_| is_direct).map(count).filter(|&count| count > 0);
        rings
    }

    fn follow(&mut self, orders: Vec<Vec<NodeId>>, inside: &Inside) {
        let share = 1.0 / orders.len() as f64;
        for order in &orders {
            let hop = |(&from, &to): (&NodeId, &NodeId)| {
                inside.send(to, from, share, &mut self.backward);
                inside.send(from, to, share, &mut self.forward).expect("the ranks reach each other").micros()
            };
            let longest = order.iter().circular_tuple_windows().map(hop).sorted_by(f64::total_cmp).skip(1);
            self.hop_micros += share * longest.sum::<f64>() / (order.len() - 1) as f64;
        }
        self.orders = orders;
    }
}
