//! Which links each group needs, and which groups must therefore be solved together.

use crate::model::collective::Job;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Bytes;
use crate::synth::frontier::{Frontier, Offer};
use crate::synth::tuning::groups::{SAMPLED_SOURCES, SAMPLED_STEPS};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashSet;

/// Groups that share links with one another and with no others, and those links. Both lists rise.
#[derive(Default)]
pub struct GroupSet {
    pub groups: Vec<u32>,
    pub links: Vec<LinkId>,
}

/// Gives each group the links between its ranks and those of all fastest routes among them; on a large fabric, those
/// between the nodes on the routes from a few ranks. `None` if that means looking at more than `steps` links.
pub fn split(topology: &Topology, job: &Job, steps: usize) -> Option<Vec<GroupSet>> {
    let (frontier, flags) = (Frontier::new(topology.nodes()), vec![false; topology.nodes()]);
    let mut routes = Routes { topology, relay: job.relay, frontier, is_rank: flags.clone(), is_on_route: flags, steps };
    let (mut owners, mut joined) = (vec![None; topology.links().len()], UnionFind::new(job.groups.len()));
    let searches = job.groups.iter().map(Vec::len).sum::<usize>() * topology.links().len();
    let is_sampled = searches > SAMPLED_STEPS && is_duplex(topology);
    for (group, ranks) in (0u32..).zip(&job.groups) {
        ranks.iter().for_each(|rank| routes.is_rank[rank.index()] = true);
        let bytes = job.share_bytes(ranks.len());
        let every = if is_sampled { ranks.len().div_ceil(SAMPLED_SOURCES) } else { 1 };
        let mut links = Vec::new();
        for &source in ranks.iter().step_by(every) {
            routes.search(source, ranks.len(), bytes)?;
            routes.trace(source, ranks, bytes, |link| links.push(link));
        }
        for link in if every > 1 { routes.among(&links) } else { links } {
            joined.union(group, *owners[link.index()].get_or_insert(group));
        }
        ranks.iter().for_each(|rank| routes.is_rank[rank.index()] = false);
    }
    let mut sets: Vec<_> = job.groups.iter().map(|_| GroupSet::default()).collect();
    for group in 0..job.groups.len() as u32 {
        sets[joined.find(group) as usize].groups.push(group);
    }
    for (link, owner) in (0..).map(LinkId).zip(owners) {
        owner.into_iter().for_each(|group| sets[joined.find(group) as usize].links.push(link));
    }
    sets.retain(|set| !set.groups.is_empty());
    sets.sort_by_key(|set| set.groups[0]);
    Some(sets)
}

fn is_duplex(topology: &Topology) -> bool {
    let ends =
        FxHashSet::from_iter(topology.working_links().iter().map(|&id| (topology.link(id).from, topology.link(id).to)));
    ends.iter().all(|&(from, to)| ends.contains(&(to, from)))
}

struct Routes<'a> {
    topology: &'a Topology,
    relay: bool,
    frontier: Frontier,
    is_rank: Vec<bool>,
    is_on_route: Vec<bool>,
    steps: usize,
}

impl Routes<'_> {
    /// In whole picoseconds, so that equal routes tie exactly.
    fn cost(&self, link: LinkId, bytes: Bytes) -> f64 {
        self.topology.crossing(link, bytes).flight().0.max(1) as f64
    }

    /// Finds the distances from `source`, as far as the farthest of so many `ranks`.
    fn search(&mut self, source: NodeId, mut ranks: usize, bytes: Bytes) -> Option<()> {
        let topology = self.topology;
        self.frontier.clear();
        self.frontier.reach(source, Offer::new(0.0, 0));
        while let Some((node, distance)) = self.frontier.settle() {
            ranks -= usize::from(self.is_rank[node.index()]);
            if ranks == 0 {
                break;
            }
            self.steps = self.steps.checked_sub(topology.outgoing(node).len())?;
            for &link in topology.outgoing(node) {
                let next = topology.link(link).to;
                if self.relay || !topology.is_npu(next) || self.is_rank[next.index()] {
                    self.frontier.reach(next, Offer::new(distance + self.cost(link, bytes), link.0));
                }
            }
        }
        Some(())
    }

    /// All links between the nodes that `links` touch. On a duplex fabric they join whatever those do, both ways.
    fn among(&self, links: &[LinkId]) -> Vec<LinkId> {
        let topology = self.topology;
        let nodes = FxHashSet::from_iter(links.iter().flat_map(|&id| [topology.link(id).from, topology.link(id).to]));
        let leaving = nodes.iter().flat_map(|&node| topology.outgoing(node)).copied();
        leaving.filter(|&id| nodes.contains(&topology.link(id).to)).collect()
    }

    /// Walks back from the ranks over every link that lies on a fastest route, or comes straight from `source`.
    fn trace(&mut self, source: NodeId, ranks: &[NodeId], bytes: Bytes, mut take: impl FnMut(LinkId)) {
        let (topology, frontier) = (self.topology, &self.frontier);
        let distance = |node| frontier.label(node).cost();
        let mut nodes: Vec<_> = ranks.iter().copied().filter(|&rank| distance(rank).is_finite()).collect();
        nodes.iter().for_each(|node| self.is_on_route[node.index()] = true);
        let mut done = 0;
        while let Some(&node) = nodes.get(done) {
            done += 1;
            for &link in topology.incoming(node) {
                let from = topology.link(link).from;
                if from == source || distance(from) + self.cost(link, bytes) == distance(node) {
                    take(link);
                    if !std::mem::replace(&mut self.is_on_route[from.index()], true) {
                        nodes.push(from);
                    }
                }
            }
        }
        nodes.iter().for_each(|node| self.is_on_route[node.index()] = false);
    }
}
