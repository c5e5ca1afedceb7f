//! The parts of a fabric, and the checks that make a topology of them.

use super::{Host, Link, LinkId, LinkModel, NodeId, Topology};
use crate::support::units::{Bandwidth, Picos};
use rustc_hash::FxHashSet;

/// Why a set of nodes and links is no topology.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TopologyError {
    /// There is nothing to run a collective on.
    #[error("the topology has no working NPU; it needs at least one")]
    NoNpus,
    /// The fabric is past [`Topology::MAX_NODES`] or [`Topology::MAX_LINKS`].
    #[error("{count} {what} are more than the limit of {limit}; describe a smaller fabric")]
    TooLarge {
        /// "nodes" or "links".
        what: &'static str,
        /// How many were asked for.
        count: u64,
        /// How many are allowed.
        limit: u64,
    },
    /// A link ends at a node that does not exist.
    #[error("link {link} ends at node {node}, but the nodes are 0 to {last}")]
    UnknownNode {
        /// The link.
        link: LinkId,
        /// Its unknown end.
        node: NodeId,
        /// The highest node.
        last: NodeId,
    },
    /// A link starts and ends at one node.
    #[error("link {link} joins node {node} to itself; remove it or change one end")]
    SelfLink {
        /// The link.
        link: LinkId,
        /// Both of its ends.
        node: NodeId,
    },
    /// A failed NPU does not exist.
    #[error("failed NPU {npu} does not exist; the NPUs are 0 to {last}")]
    UnknownNpu {
        /// The unknown NPU.
        npu: NodeId,
        /// The highest NPU.
        last: NodeId,
    },
    /// A node that is to reduce, or to be a fallback, is no switch.
    #[error("node {0} is listed as a reducing or fallback switch, but is no switch; remove it from the list")]
    NoSuchSwitch(NodeId),
    /// A stated host cannot be.
    #[error("host {name:?} {cause}")]
    Host {
        /// The host.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// Hosts are stated, and an NPU is in none.
    #[error("NPU {0} is in no host; add it to one")]
    NoHost(NodeId),
}

/// Collects the parts of a [`Topology`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TopologyBuilder {
    /// A label for reports; may be empty.
    pub name: String,
    /// The number of NPUs, failed ones included.
    pub npus: u32,
    /// The switches' names. Switch `i` is node `npus + i`.
    pub switches: Vec<String>,
    /// The switches that hold, merge and send values as an NPU that is no rank does: NVLS or SHARP.
    pub reducing_switches: Vec<NodeId>,
    /// The switches that the command line leaves out of a job whose ranks are joined without them, such as PCIe's.
    pub(crate) fallback_switches: Vec<NodeId>,
    /// If none is stated, they are found from the links.
    pub hosts: Vec<Host>,
    /// The directed links. A repeated pair of ends is a parallel link.
    pub links: Vec<Link>,
    /// How long a message holds a link.
    pub link_model: LinkModel,
    /// NPUs that keep their number but neither take part nor relay.
    pub failed_npus: Vec<NodeId>,
    /// The time before which nothing is sent.
    pub startup: Picos,
}

impl TopologyBuilder {
    /// Adds a switch and returns its id.
    pub fn switch(&mut self, name: impl Into<String>) -> NodeId {
        self.switches.push(name.into());
        NodeId(self.npus.saturating_add(self.switches.len() as u32 - 1))
    }

    /// Adds a link in one direction.
    pub fn link(&mut self, from: NodeId, to: NodeId, bandwidth: Bandwidth, latency: Picos) {
        self.links.push(Link { from, to, bandwidth, latency });
    }

    /// Adds a link in each direction.
    pub fn duplex(&mut self, a: NodeId, b: NodeId, bandwidth: Bandwidth, latency: Picos) {
        self.link(a, b, bandwidth, latency);
        self.link(b, a, bandwidth, latency);
    }

    /// Gives every node that it refers to a new id.
    pub(crate) fn renumber(&mut self, id: impl Fn(NodeId) -> NodeId) {
        let ends = self.links.iter_mut().flat_map(|link| [&mut link.from, &mut link.to]);
        let of_hosts = self.hosts.iter_mut().flat_map(|host| host.npus.iter_mut().chain(&mut host.switches));
        let listed = self.reducing_switches.iter_mut().chain(&mut self.fallback_switches).chain(&mut self.failed_npus);
        ends.chain(of_hosts).chain(listed).for_each(|node| *node = id(*node));
    }

    /// Checks the parts. Links at a failed NPU keep their ids but are never used.
    pub fn build(mut self) -> Result<Topology, TopologyError> {
        let nodes = u64::from(self.npus) + self.switches.len() as u64;
        Topology::check_size(nodes, self.links.len() as u64)?;
        self.failed_npus.sort_unstable();
        self.failed_npus.dedup();
        let last_npu = NodeId(self.npus.checked_sub(1).ok_or(TopologyError::NoNpus)?);
        if let Some(&npu) = self.failed_npus.iter().find(|&&npu| npu > last_npu) {
            return Err(TopologyError::UnknownNpu { npu, last: last_npu });
        }
        if self.failed_npus.len() == self.npus as usize {
            return Err(TopologyError::NoNpus);
        }
        let last = NodeId(nodes as u32 - 1);
        let mut listed = self.reducing_switches.iter().chain(&self.fallback_switches);
        if let Some(&node) = listed.find(|&&node| node <= last_npu || node > last) {
            return Err(TopologyError::NoSuchSwitch(node));
        }
        let mut seen = FxHashSet::default();
        self.reducing_switches.retain(|&switch| seen.insert(switch));
        for (link, ends) in (0..).map(LinkId).zip(&self.links) {
            let node = ends.from.max(ends.to);
            if node > last {
                return Err(TopologyError::UnknownNode { link, node, last });
            }
            if ends.from == ends.to {
                return Err(TopologyError::SelfLink { link, node });
            }
        }
        self.settle_hosts()?;
        Ok(Topology::index(self))
    }
}
