//! Cuts that sources must cross apart.
//!
//! Take some links away. A source that then cannot reach a destination must send its part over one of them. Two such
//! sources that reach no common NPU either cannot add their parts first, so they cross in different messages. Each group
//! counts on the nodes that it may use, and the groups add up. The mirror image holds for destinations.

use super::budget::Budget;
use super::cut::{capacities, time};
use super::demand::Demand;
use super::groups::Relays;
use super::{Bound, words};
use crate::model::topology::{LinkId, NodeId, Topology};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;

/// Tries the links of the `known` bound, those between each two nodes, and those into and out of each node.
pub fn bound(
    topology: &Topology,
    (demands, relays): (&[Demand<'_>], &Relays<'_>),
    known: &[LinkId],
    budget: &mut Budget,
) -> Option<Bound> {
    let (capacities, nodes) = (capacities(topology), (0..topology.nodes() as u32).map(NodeId));
    let ends = |id: &LinkId| (topology.link(*id).from, topology.link(*id).to);
    let bundles = topology.working_links().chunk_by(|a, b| ends(a) == ends(b));
    let stars = nodes.flat_map(|node| [topology.incoming(node), topology.outgoing(node)]);
    let targets = |demand: &Demand<'_>| demand.sources.npus.len().max(demand.destinations.npus.len());
    let work =
        (topology.nodes() + topology.links().len()) * demands.iter().map(|it| 8 + 2 * targets(it)).sum::<usize>();
    let cuts = [known].into_iter().chain(bundles).chain(stars).filter(|cut| !cut.is_empty());
    let value = |cut: &[LinkId]| {
        let mut is_cut = vec![false; topology.links().len()];
        cut.iter().for_each(|id| is_cut[id.index()] = true);
        let bytes =
            |demand| [false, true].map(|mirrored| Rest { topology, relays, is_cut: &is_cut, demand, mirrored }.bytes());
        let bytes = demands.iter().map(bytes).map(|[sums, copies]| sums.max(copies)).sum();
        time(bytes, cut.iter().map(|id| capacities[id.index()]).sum())
    };
    let (time, cut) = cuts
        .take_while(|_| budget.spend(work))
        .map(|cut| (value(cut), cut))
        .max_set_by_key(|it| it.0)
        .first()
        .copied()?;
    Some(Bound::new(time, words::apart(topology, cut), cut.to_vec()))
}

/// The fabric without the cut, as one demand may use it.
struct Rest<'a> {
    topology: &'a Topology,
    relays: &'a Relays<'a>,
    is_cut: &'a [bool],
    demand: &'a Demand<'a>,
    /// Whether links run the other way, and sources and destinations trade places.
    mirrored: bool,
}

impl Rest<'_> {
    fn next(&self, node: NodeId, forwards: bool) -> impl Iterator<Item = NodeId> {
        let (topology, outwards) = (self.topology, forwards != self.mirrored);
        let links = if outwards { topology.outgoing(node) } else { topology.incoming(node) };
        let links = links.iter().filter(|id| !self.is_cut[id.index()]).map(|&id| topology.link(id));
        links
            .map(move |link| if outwards { link.to } else { link.from })
            .filter(|&it| self.relays.allow(self.demand.group, it))
    }

    /// By node: whether it leads to one of `goals`.
    fn leading_to(&self, mut goals: Vec<NodeId>) -> Vec<bool> {
        let mut leads = vec![false; self.topology.nodes()];
        while let Some(node) = goals.pop() {
            if !std::mem::replace(&mut leads[node.index()], true) {
                goals.extend(self.next(node, false));
            }
        }
        leads
    }

    /// The bytes that must cross the cut.
    fn bytes(&self) -> u128 {
        let (Self { topology, demand, .. }, (sources, destinations)) = (self, self.demand.ends(self.mirrored));
        if sources.distinct {
            return 0;
        }
        let is_holder = |&node: &NodeId| topology.holds(node) && self.relays.allow(demand.group, node);
        let leads_on = self.leading_to((0..topology.nodes() as u32).map(NodeId).filter(is_holder).collect());
        let messages = destinations.npus.iter().map(|&destination| {
            let arrives = self.leading_to(vec![destination]);
            let cut_off: Vec<_> = sources.npus.iter().copied().filter(|npu| !arrives[npu.index()]).collect();
            let (mut open, mut is_seen, mut sets) =
                (cut_off.clone(), vec![false; arrives.len()], UnionFind::new(arrives.len()));
            while let Some(node) = open.pop() {
                if !std::mem::replace(&mut is_seen[node.index()], true) {
                    for next in self.next(node, true).filter(|next| leads_on[next.index()]) {
                        sets.union(node.0, next.0);
                        open.push(next);
                    }
                }
            }
            cut_off.iter().map(|npu| sets.find(npu.0)).unique().count() as u128
        });
        u128::from(demand.bytes.0) * if destinations.distinct { messages.sum() } else { messages.max().unwrap_or(0) }
    }
}
