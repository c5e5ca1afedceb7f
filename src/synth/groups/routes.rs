//! Which links each group needs, and which groups must therefore be solved together.

use crate::model::collective::Job;
use crate::model::topology::{Direction, LinkId, NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::routes::ShortestPaths;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashSet;

/// Past so many ranks times links, a group's routes are found from this many of its ranks. By hand: about a second.
const SAMPLED_STEPS: usize = 50_000_000;
const SAMPLED_SOURCES: usize = 3;

/// Groups that share links with one another and with no others, and those links. Both lists rise.
#[derive(Default)]
pub struct GroupSet {
    pub groups: Vec<u32>,
    pub links: Vec<LinkId>,
}

/// Gives each group the links between its ranks and those of all fastest routes among them; if `is_rough` or on a large fabric, those
/// between the nodes on the routes from a few ranks. `None` if that means looking at more than `steps` links.
pub fn split(topology: &Topology, job: &Job, mut steps: usize, is_rough: bool) -> Option<Vec<GroupSet>> {
    let (search, is_on_route) = (ShortestPaths::new(topology, Direction::Forward), vec![false; topology.nodes()]);
    let mut routes = Routes { topology, search, is_on_route };
    let (mut owners, mut joined) = (vec![None; topology.links().len()], UnionFind::new(job.groups.len()));
    let searches = job.groups.iter().map(Vec::len).sum::<usize>() * topology.links().len();
    let is_sampled = (is_rough || searches > SAMPLED_STEPS) && is_duplex(topology);
    for (group, ranks) in (0u32..).zip(&job.groups) {
        if !job.relay {
            routes.search.keep_to(ranks);
        }
        let bytes = job.share_bytes(ranks.len());
        let every = if is_sampled { ranks.len().div_ceil(SAMPLED_SOURCES) } else { 1 };
        let mut links = Vec::new();
        for &source in ranks.iter().step_by(every) {
            routes.search.start(source, Picos::ZERO, None).run(ranks, |step| {
                steps = steps.checked_sub(1)?;
                Some(longer(topology, step.so_far, step.link, bytes))
            });
            (steps > 0).then_some(())?;
            routes.trace(source, ranks, bytes, |link| links.push(link));
        }
        if is_rough && every > 1 {
            links.extend(within_servers(topology, ranks));
        }
        for link in if every > 1 { routes.among(&links) } else { links } {
            joined.union(group, *owners[link.index()].get_or_insert(group));
        }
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

/// The links to a server's switch that several `ranks` share. Routes from a few ranks miss them in the other servers.
fn within_servers(topology: &Topology, ranks: &[NodeId]) -> Vec<LinkId> {
    let is_inner = |to| !topology.is_npu(to) && topology.servers().is_some_and(|servers| servers.of(to).is_some());
    let ups = ranks.iter().flat_map(|&rank| topology.outgoing(rank)).filter(|&&id| is_inner(topology.link(id).to));
    let by_switch = ups.copied().into_group_map_by(|&id| topology.link(id).to).into_values();
    by_switch.filter(|links| !links.iter().map(|&id| topology.link(id).from).all_equal()).flatten().collect()
}

fn is_duplex(topology: &Topology) -> bool {
    let ends =
        FxHashSet::from_iter(topology.working_links().iter().map(|&id| (topology.link(id).from, topology.link(id).to)));
    ends.iter().all(|&(from, to)| ends.contains(&(to, from)))
}

/// In whole picoseconds, so that equal routes tie exactly.
fn longer(topology: &Topology, length: Picos, link: LinkId, bytes: Bytes) -> Picos {
    (length + topology.crossing(link, bytes).flight().max(Picos(1))).min(Picos::LIMIT)
}

struct Routes<'a> {
    topology: &'a Topology,
    search: ShortestPaths<'a, Picos>,
    is_on_route: Vec<bool>,
}

impl Routes<'_> {
    /// All links between the nodes that `links` touch. On a duplex fabric they join whatever those do, both ways.
    fn among(&self, links: &[LinkId]) -> Vec<LinkId> {
        let topology = self.topology;
        let nodes = FxHashSet::from_iter(links.iter().flat_map(|&id| [topology.link(id).from, topology.link(id).to]));
        let leaving = nodes.iter().flat_map(|&node| topology.outgoing(node)).copied();
        leaving.filter(|&id| nodes.contains(&topology.link(id).to)).collect()
    }

    /// Walks back from the ranks over every link that lies on a fastest route, or comes straight from `source`.
    fn trace(&mut self, source: NodeId, ranks: &[NodeId], bytes: Bytes, mut take: impl FnMut(LinkId)) {
        let (topology, search) = (self.topology, &self.search);
        let mut nodes: Vec<_> = ranks.iter().copied().filter(|&rank| search.length(rank).is_some()).collect();
        nodes.iter().for_each(|node| self.is_on_route[node.index()] = true);
        let mut done = 0;
        while let Some(&node) = nodes.get(done) {
            done += 1;
            for &link in topology.incoming(node) {
                let from = topology.link(link).from;
                let length = search.length(from).map(|length| longer(topology, length, link, bytes));
                if from == source || length == search.length(node) {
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
