//! What data pays on its way from end to end.
//!
//! A byte travels from each of its sources to each of its destinations, over NPUs that may relay it. So it pays at least
//! the cheapest path of any one such pair, and different bytes pay apart. For data that is neither copied nor reduced,
//! the best prices give the multi-commodity flow optimum.

use super::cut::Cuts;
use super::demand::{Demand, End};
use super::groups::Relays;
use super::paths::{Paths, UNREACHED};
use super::prices::{Market, Traffic};
use crate::model::topology::{NodeId, Topology};
use std::collections::BTreeMap;

/// The most searches whose order is tried as cuts.
const SWEEPS: usize = 8;

/// Where one search starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Origin {
    npu: NodeId,
    /// Whether the NPU is a destination.
    backward: bool,
    group: u32,
}

pub struct Trips<'a> {
    relays: &'a Relays<'a>,
    /// Each origin's bytes per piece and far ends.
    origins: Vec<(Origin, Vec<(f64, End<'a>)>)>,
    paths: Paths<'a>,
    /// The bytes that end at each node.
    wanted: Vec<f64>,
}

impl<'a> Trips<'a> {
    pub fn new(topology: &'a Topology, demands: &'a [Demand<'a>], relays: &'a Relays<'a>) -> Self {
        let mut origins: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for demand in demands {
            let backward = !demand.sources.is_separate() && demand.destinations.is_separate();
            let (near, far) = demand.ends(backward);
            let group = if relays.differ() { demand.group } else { 0 };
            for &npu in if near.distinct { near.npus } else { &near.npus[..1] } {
                origins.entry(Origin { npu, backward, group }).or_default().push((demand.bytes.0 as f64, far));
            }
        }
        let (paths, wanted) = (Paths::new(topology), vec![0.0; topology.nodes()]);
        Self { relays, origins: origins.into_iter().collect(), paths, wanted }
    }

    /// The searches of one round.
    pub fn searches(&self) -> usize {
        self.origins.len()
    }

    fn search(&mut self, Origin { npu, backward, group }: Origin, market: &Market<'_>) -> usize {
        let extend =
            |so_far, link, next| if self.relays.allow(group, next) { market.extend(so_far, link) } else { UNREACHED };
        self.paths.search(&[npu], backward, extend, |_| false)
    }
}

impl Traffic for Trips<'_> {
    fn route(&mut self, market: &mut Market<'_>) -> f64 {
        let mut paid = 0.0;
        for index in 0..self.origins.len() {
            let mut work = self.search(self.origins[index].0, market);
            for &(bytes, far) in &self.origins[index].1 {
                let dearest = || far.npus.iter().max_by_key(|&&npu| self.paths.distance(npu));
                for &npu in if far.distinct { far.npus } else { dearest().map_or(&[][..], std::slice::from_ref) } {
                    paid += bytes * Market::price(self.paths.distance(npu));
                    self.wanted[npu.index()] += bytes;
                }
                work += far.npus.len();
            }
            for &node in self.paths.order.iter().rev() {
                let bytes = std::mem::take(&mut self.wanted[node.index()]);
                if let Some((link, before)) = self.paths.step(node).filter(|_| market.is_moving()) {
                    self.wanted[before.index()] += bytes;
                    market.carry(link, bytes);
                }
            }
            if !market.spend(work) {
                break;
            }
        }
        paid
    }

    fn propose_cuts(&mut self, market: &mut Market<'_>, cuts: &mut Cuts<'_>) {
        for index in (0..self.origins.len()).step_by(self.origins.len().div_ceil(SWEEPS)) {
            self.search(self.origins[index].0, market);
            cuts.try_prefixes(&self.paths.order);
        }
    }
}
