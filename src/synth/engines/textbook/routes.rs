//! Shortest routes between the ranks of one group: fewest relays first, then fastest links.

use crate::model::topology::{Direction, LinkId, NodeId, Topology};
use crate::support::units::Bytes;
use crate::synth::routes::ShortestPaths;
use std::cell::{OnceCell, RefCell};

/// Routes are compared by their time for a message of this size, for which both latency and bandwidth count.
pub const PROBE: Bytes = Bytes(1 << 20);

/// A route's length: a count of the NPUs that it enters, above its time in nanoseconds.
pub type Length = u64;

const PER_NPU: Length = 1 << 42;
const SLOWEST_LINK: Length = 1 << 32;
const UNREACHABLE: Length = Length::MAX;

/// One direction of a fabric, with the length of each link.
pub struct LinkLengths<'a> {
    pub topology: &'a Topology,
    lengths: Vec<Length>,
    search: RefCell<ShortestPaths<'a, Length>>,
}

impl<'a> LinkLengths<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let lengths = (0..).map(LinkId).zip(topology.links()).map(|(id, link)| {
            let nanos = topology.crossing(id, PROBE).flight().0 / 1000;
            nanos.clamp(1, SLOWEST_LINK) + if topology.is_npu(link.to) { PER_NPU } else { 0 }
        });
        Self { topology, lengths: lengths.collect(), search: ShortestPaths::new(topology, Direction::Forward).into() }
    }
}

/// Ranks are positions in the group.
pub struct Routes<'a> {
    links: &'a LinkLengths<'a>,
    pub ranks: &'a [NodeId],
    relay: bool,
    rows: Vec<OnceCell<Vec<Length>>>,
}

impl<'a> Routes<'a> {
    pub fn new(links: &'a LinkLengths<'a>, ranks: &'a [NodeId], relay: bool) -> Self {
        Self { links, ranks, relay, rows: vec![OnceCell::new(); ranks.len()] }
    }

    pub fn topology(&self) -> &'a Topology {
        self.links.topology
    }

    fn row(&self, from: usize) -> &[Length] {
        self.rows[from].get_or_init(|| {
            let mut search = self.links.search.borrow_mut();
            if !self.relay {
                search.keep_to(self.ranks);
            }
            search
                .start(self.ranks[from], 0, None)
                .run(&[], |step| Some(step.so_far + self.links.lengths[step.link.index()]));
            (0..self.topology().nodes() as u32).map(|node| search.frontier.length(NodeId(node))).collect()
        })
    }

    pub fn length(&self, from: usize, to: usize) -> Length {
        self.row(from)[self.ranks[to].index()]
    }

    /// How many transfers carry a message; 1 if it needs no relay, and more than any fabric has if there is no route.
    pub fn legs(&self, from: usize, to: usize) -> u64 {
        self.length(from, to) / PER_NPU
    }

    fn is_shortest(&self, row: &[Length], id: LinkId) -> bool {
        let link = self.topology().link(id);
        row[link.from.index()].checked_add(self.links.lengths[id.index()]) == Some(row[link.to.index()])
    }

    /// The links of all shortest routes from a rank that need no relay, each after those that lead to it.
    pub fn first_legs(&self, from: usize) -> Vec<LinkId> {
        let (topology, row) = (self.topology(), self.row(from));
        let mut inner: Vec<_> = (topology.npus()..topology.nodes() as u32).map(NodeId).collect();
        inner.retain(|switch| row[switch.index()] < PER_NPU);
        inner.sort_by_key(|switch| row[switch.index()]);
        let links = [self.ranks[from]].into_iter().chain(inner).flat_map(|node| topology.outgoing(node));
        links.copied().filter(|&id| self.is_shortest(row, id)).collect()
    }

    /// Appends a shortest route, taking the least loaded link wherever there is a choice. False if there is none.
    pub fn pick(&self, from: usize, to: usize, loads: &[u64], route: &mut Vec<LinkId>) -> bool {
        let (topology, row, source) = (self.topology(), self.row(from), self.ranks[from]);
        let (mut node, first) = (self.ranks[to], route.len());
        if row[node.index()] == UNREACHABLE {
            return false;
        }
        while node != source {
            let lightest = |links: &[LinkId]| {
                let into = links.iter().filter(|&&id| topology.link(id).to == node && self.is_shortest(row, id));
                into.copied().min_by_key(|id| loads[id.index()])
            };
            // A switch has far more links than the rank that may be next to it.
            let near = if topology.is_npu(node) { None } else { lightest(topology.outgoing(source)) };
            let id = near.or_else(|| lightest(topology.incoming(node))).expect("a reached node has a last link");
            route.push(id);
            node = topology.link(id).from;
        }
        route[first..].reverse();
        true
    }

    /// How many equal routes a rank has to a neighbour: the most that any tier of links offers.
    pub fn width(&self) -> usize {
        let topology = self.topology();
        let mut ends: Vec<_> = (self.first_legs(0).into_iter())
            .map(|id| {
                let link = topology.link(id);
                (link.from, topology.is_npu(link.to).then_some(link.to), self.links.lengths[id.index()])
            })
            .collect();
        ends.sort_unstable();
        ends.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(1)
    }
}
