//! The shortest-path search of all engines and tools. The caller gives the lengths, and says who may relay.

mod frontier;
mod router;

pub use frontier::{Frontier, Length};
pub use router::Router;

use crate::model::topology::{Direction, LinkId, NodeId, Topology};
use crate::support::lists::Lists;

/// A link that the search could cross next.
#[derive(Clone, Copy)]
pub struct Step<L> {
    pub link: LinkId,
    /// The end that the search is at, and the length of the path there.
    pub near: NodeId,
    pub so_far: L,
    /// The other end, and the length of its best path so far.
    pub far: NodeId,
    pub known: L,
}

#[derive(Clone)]
pub struct ShortestPaths<'a, L> {
    topology: &'a Topology,
    is_backward: bool,
    /// By node: the links that the search may leave it by, each with its far end.
    steps: Lists<(LinkId, NodeId)>,
    pub frontier: Frontier<L, LinkId>,
    /// By node: the last group that it was in. Switches are in all.
    groups: Vec<u32>,
    group: u32,
    is_goal: Vec<bool>,
}

impl<'a, L: Length> ShortestPaths<'a, L> {
    /// A search along all working links, or backward against them. Every NPU may relay.
    pub fn new(topology: &'a Topology, direction: Direction) -> Self {
        Self::over(topology, direction, |_| true)
    }

    /// A search that stays among the switches.
    pub fn between_switches(topology: &'a Topology) -> Self {
        Self::over(topology, Direction::Forward, |link| !topology.is_npu(topology.link(link).to))
    }

    pub fn over(topology: &'a Topology, direction: Direction, is_usable: impl Fn(LinkId) -> bool) -> Self {
        let (nodes, is_backward) = (topology.nodes(), direction == Direction::Backward);
        let step = |&id: &LinkId| {
            let link = topology.link(id);
            let (near, far) = if is_backward { (link.to, link.from) } else { (link.from, link.to) };
            is_usable(id).then_some((near.index(), (id, far)))
        };
        let mut groups = vec![u32::MAX; nodes];
        groups[..topology.npus() as usize].fill(0);
        let steps = Lists::grouped(nodes, || topology.working_links().iter().filter_map(step));
        Self {
            topology,
            is_backward,
            steps,
            frontier: Frontier::new(nodes),
            groups,
            group: 0,
            is_goal: vec![false; nodes],
        }
    }

    /// From now on, enters no NPUs but these.
    pub fn keep_to(&mut self, npus: &[NodeId]) {
        self.group += 1;
        npus.iter().for_each(|npu| self.groups[npu.index()] = self.group);
    }

    /// Forgets the last search, and starts at `node`. Every path begins with `link`, if there is one.
    pub fn start(&mut self, node: NodeId, length: L, link: Option<LinkId>) -> &mut Self {
        self.frontier.clear();
        self.frontier.reach(node, length, link);
        self
    }

    /// Finds the shortest paths to `goals` or, if there are none, to all nodes. `extend` gives the length of a path
    /// with one more step, or `None` to leave that out.
    #[inline]
    pub fn run(&mut self, goals: &[NodeId], mut extend: impl FnMut(Step<L>) -> Option<L>) {
        let mut missing = goals.iter().filter(|goal| !std::mem::replace(&mut self.is_goal[goal.index()], true)).count();
        while let Some((node, _)) = self.frontier.nearest() {
            missing -= usize::from(self.is_goal[node.index()]);
            if missing == 0 && !goals.is_empty() {
                break;
            }
            self.advance(&mut extend);
        }
        goals.iter().for_each(|goal| self.is_goal[goal.index()] = false);
    }

    /// Settles the nearest open node, and labels its neighbours.
    #[inline]
    fn advance(&mut self, mut extend: impl FnMut(Step<L>) -> Option<L>) {
        let Some((near, so_far)) = self.frontier.settle() else { return };
        for &(link, far) in self.steps.get(near.index()) {
            if self.groups[far.index()] >= self.group
                && let Some(length) = extend(Step { link, near, so_far, far, known: self.frontier.length(far) })
            {
                self.frontier.reach(far, length, Some(link));
            }
        }
    }

    #[inline]
    pub fn length(&self, node: NodeId) -> Option<L> {
        Some(self.frontier.length(node)).filter(|length| length.bits() != L::UNREACHED.bits())
    }

    /// The links from `node` back to the start. There are none if it was not reached.
    #[inline]
    pub fn trace(&self, node: NodeId) -> impl Iterator<Item = LinkId> {
        std::iter::successors(self.frontier.last_step(node), |&id| {
            let link = self.topology.link(id);
            self.frontier.last_step(if self.is_backward { link.to } else { link.from })
        })
    }

    /// The links between the start and `node`, in the order that a message crosses them.
    pub fn path(&self, node: NodeId) -> Vec<LinkId> {
        let mut links = Vec::with_capacity(16);
        links.extend(self.trace(node));
        if !self.is_backward {
            links.reverse();
        }
        links
    }
}
