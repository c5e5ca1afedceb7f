//! What data pays for single transfers, which a switch neither copies nor reduces. A reducing switch counts as an NPU.
//!
//! Split the NPUs into parts. A transfer into a part pays at least the cheapest route through switches from an NPU
//! outside it, and likewise a transfer out of it. So transfers that must all cross one link add up there.
//!
//! - A byte enters each part that needs it from outside, in a transfer of its own.
//! - A byte leaves each part from which it is needed outside, in a transfer of its own.
//! - One transfer may serve both of those counts. To add them, take the first part to have heard from every source, at time t. Each other part with a source
//!   has sent a transfer that arrived there by t, or elsewhere before t. Each other part with a destination receives one
//!   at t or later. No transfer is in both lists. The first part is unknown, so the dearest is left out.

use super::clusters;
use super::demand::Demand;
use super::groups::Relays;
use super::paths::{Paths, UNREACHED};
use super::prices::{Market, Traffic};
use crate::model::topology::{NodeId, Topology};
use std::collections::BTreeMap;

/// Which transfers are counted of a byte that is both reduced and spread. Any other byte has one best count.
#[derive(Clone, Copy)]
pub enum Count {
    Both,
    Leaving,
    Entering,
}

/// The transfers of one demand.
struct Needs {
    group: u32,
    /// Each part, and the bytes that leave it and enter it.
    parts: Vec<(u32, [f64; 2])>,
    /// If a part is left out: the dearest of the last round.
    spared: Option<u32>,
}

pub struct Transfers<'a> {
    topology: &'a Topology,
    relays: &'a Relays<'a>,
    /// By NPU: its part. By part: its NPUs.
    labels: Vec<u32>,
    members: Vec<Vec<NodeId>>,
    needs: Vec<Needs>,
    paths: Paths<'a>,
}

impl<'a> Transfers<'a> {
    /// NPUs with the same label form a part.
    pub fn new(
        topology: &'a Topology,
        demands: &[Demand<'_>],
        relays: &'a Relays<'a>,
        labels: &[u32],
        count: Count,
    ) -> Self {
        let mut members = clusters::members(labels);
        members.iter_mut().for_each(|part| part.retain(|&node| topology.holds(node)));
        let mut labels = vec![0; topology.holder_ids()];
        (0..).zip(&members).for_each(|(part, npus)| npus.iter().for_each(|npu| labels[npu.index()] = part));
        let needs = |demand: &Demand<'_>| {
            let mut counts = BTreeMap::<u32, [usize; 2]>::new();
            for (role, end) in [demand.sources, demand.destinations].into_iter().enumerate() {
                end.npus.iter().for_each(|npu| counts.entry(labels[npu.index()]).or_default()[role] += 1);
            }
            let count = match (demand.sources.is_separate(), demand.destinations.is_separate()) {
                (true, _) => Count::Entering,
                (false, true) => Count::Leaving,
                (false, false) => count,
            };
            let bytes = |npus: [usize; 2]| match count {
                Count::Entering => [0.0, demand.crossing(npus)[1] as f64],
                Count::Leaving => [demand.crossing(npus)[0] as f64, 0.0],
                Count::Both => npus.map(|npus| if npus > 0 { demand.bytes.0 as f64 } else { 0.0 }),
            };
            let parts: Vec<_> = counts.into_iter().map(|(part, npus)| (part, bytes(npus))).collect();
            Needs { group: demand.group, spared: matches!(count, Count::Both).then_some(parts[0].0), parts }
        };
        let needs = demands.iter().map(needs).filter(|needs| needs.parts.len() > 1).collect();
        Self { topology, relays, labels, members, needs, paths: Paths::new(topology) }
    }

    /// Finds the cheapest transfer into or out of `part`. Returns its other end, and the work.
    fn cheapest(&mut self, part: u32, group: u32, inward: bool, market: &Market<'_>) -> (Option<NodeId>, usize) {
        let allows = |node| self.relays.allow(group, node);
        let starts: Vec<_> = self.members[part as usize].iter().copied().filter(|&npu| allows(npu)).collect();
        let extend = |so_far, link, next| if allows(next) { market.extend(so_far, link) } else { UNREACHED };
        let is_outside = |node: NodeId| self.topology.holds(node) && self.labels[node.index()] != part;
        let work = self.paths.search(&starts, inward, extend, is_outside);
        (self.paths.order.last().copied().filter(|&node| is_outside(node)), work + self.members[part as usize].len())
    }
}

impl Traffic for Transfers<'_> {
    fn route(&mut self, market: &mut Market<'_>) -> f64 {
        let (mut paid, mut all, mut affordable) = (0.0, std::mem::take(&mut self.needs), true);
        for needs in &mut all {
            let mut dearest = (0.0, needs.spared);
            for &(part, bytes) in &needs.parts {
                let mut cost = 0.0;
                for (inward, bytes) in [(false, bytes[0]), (true, bytes[1])] {
                    if bytes == 0.0 || !affordable {
                        continue;
                    }
                    let (end, work) = self.cheapest(part, needs.group, inward, market);
                    affordable = market.spend(work);
                    let Some(end) = end else { continue };
                    cost += bytes * Market::price(self.paths.distance(end));
                    if market.is_moving() && needs.spared != Some(part) {
                        self.paths.path(end).for_each(|link| market.carry(link, bytes));
                    }
                }
                if needs.spared.is_some() && cost > dearest.0 {
                    (cost, dearest) = (dearest.0, (cost, Some(part)));
                }
                paid += cost;
            }
            needs.spared = dearest.1;
        }
        self.needs = all;
        paid
    }
}
