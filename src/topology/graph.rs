//! The validated graph that everything else reads.

use crate::units::{Bandwidth, Picos};
use std::fmt;

/// An NPU or a switch. NPUs are numbered first, switches after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// A position in [`Topology::links`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u32);

impl NodeId {
    /// This id as an array index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl LinkId {
    /// This id as an array index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for LinkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A directed link. It carries one message at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// The sending end.
    pub from: NodeId,
    /// The receiving end.
    pub to: NodeId,
    /// Its speed.
    pub bandwidth: Bandwidth,
    /// The time the first byte takes to cross it.
    pub latency: Picos,
}

/// How long a message holds a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkModel {
    /// Until the message has fully arrived.
    #[default]
    AlphaBeta,
    /// Only while its bytes are put on the wire.
    Pipelined,
}

impl LinkModel {
    /// The name used in files.
    pub fn name(self) -> &'static str {
        match self {
            Self::AlphaBeta => "alpha-beta",
            Self::Pipelined => "pipelined",
        }
    }

    /// How long a message with this wire time holds a link with this latency.
    #[inline]
    pub fn hold(self, latency: Picos, wire: Picos) -> Picos {
        match self {
            Self::AlphaBeta => latency + wire,
            Self::Pipelined => wire,
        }
    }
}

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
        for (link, ends) in (0..).map(LinkId).zip(&self.links) {
            let node = ends.from.max(ends.to);
            if node > last {
                return Err(TopologyError::UnknownNode { link, node, last });
            }
            if ends.from == ends.to {
                return Err(TopologyError::SelfLink { link, node });
            }
        }
        Ok(Topology::index(self))
    }
}

/// The working links at each node, as one flat array.
#[derive(Clone, Debug, PartialEq)]
struct Adjacency {
    starts: Vec<u32>,
    links: Vec<LinkId>,
}

impl Adjacency {
    fn new(parts: &TopologyBuilder, end: impl Fn(&Link) -> NodeId) -> Self {
        let works = |node| parts.failed_npus.binary_search(&node).is_err();
        let link = |id: &LinkId| &parts.links[id.index()];
        let mut links: Vec<_> =
            (0..parts.links.len() as u32).map(LinkId).filter(|id| works(link(id).from) && works(link(id).to)).collect();
        links.sort_by_key(|id| end(link(id)));
        let starts = (0..=parts.npus + parts.switches.len() as u32)
            .map(|node| links.partition_point(|id| end(link(id)).0 < node) as u32)
            .collect();
        Self { starts, links }
    }

    #[inline]
    fn at(&self, node: NodeId) -> &[LinkId] {
        &self.links[self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize]
    }
}

/// A network of NPUs and switches.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    parts: TopologyBuilder,
    outgoing: Adjacency,
    incoming: Adjacency,
}

impl Topology {
    /// The most NPUs and switches in one fabric.
    pub const MAX_NODES: u64 = 1 << 20;
    /// The most directed links in one fabric.
    pub const MAX_LINKS: u64 = 1 << 23;

    /// Starts a topology of `npus` NPUs and no links.
    pub fn builder(npus: u32) -> TopologyBuilder {
        TopologyBuilder { npus, ..TopologyBuilder::default() }
    }

    /// Refuses a fabric past the limits, so that a generator can ask before it allocates.
    #[doc(hidden)]
    pub fn check_size(nodes: u64, links: u64) -> Result<(), TopologyError> {
        for (what, count, limit) in [("nodes", nodes, Self::MAX_NODES), ("links", links, Self::MAX_LINKS)] {
            if count > limit {
                return Err(TopologyError::TooLarge { what, count, limit });
            }
        }
        Ok(())
    }

    fn index(parts: TopologyBuilder) -> Self {
        let outgoing = Adjacency::new(&parts, |link| link.from);
        let incoming = Adjacency::new(&parts, |link| link.to);
        Self { parts, outgoing, incoming }
    }

    /// Its parts, to change and build again.
    pub fn to_builder(&self) -> TopologyBuilder {
        self.parts.clone()
    }

    /// The same fabric with every link turned round. Link ids stay.
    #[doc(hidden)]
    pub fn transposed(&self) -> Self {
        let mut parts = self.to_builder();
        for link in &mut parts.links {
            std::mem::swap(&mut link.from, &mut link.to);
        }
        Self { parts, outgoing: self.incoming.clone(), incoming: self.outgoing.clone() }
    }

    /// Its label; may be empty.
    pub fn name(&self) -> &str {
        &self.parts.name
    }

    /// The number of NPUs, failed ones included.
    #[inline]
    pub fn npus(&self) -> u32 {
        self.parts.npus
    }

    /// The switches' names, in the order of their ids.
    pub fn switches(&self) -> &[String] {
        &self.parts.switches
    }

    /// The number of NPUs and switches.
    #[inline]
    pub fn nodes(&self) -> usize {
        self.parts.npus as usize + self.parts.switches.len()
    }

    /// Every link, in the order of the ids.
    #[inline]
    pub fn links(&self) -> &[Link] {
        &self.parts.links
    }

    /// One link.
    #[inline]
    pub fn link(&self, id: LinkId) -> &Link {
        &self.parts.links[id.index()]
    }

    /// How long a message holds a link.
    #[inline]
    pub fn link_model(&self) -> LinkModel {
        self.parts.link_model
    }

    /// The time before which nothing is sent.
    #[inline]
    pub fn startup(&self) -> Picos {
        self.parts.startup
    }

    /// The failed NPUs, in rising order.
    pub fn failed_npus(&self) -> &[NodeId] {
        &self.parts.failed_npus
    }

    /// The NPUs that have not failed, in rising order.
    pub fn healthy_npus(&self) -> impl Iterator<Item = NodeId> {
        (0..self.npus()).map(NodeId).filter(|&npu| !self.is_failed(npu))
    }

    /// Whether `node` is an NPU rather than a switch.
    #[inline]
    pub fn is_npu(&self, node: NodeId) -> bool {
        node.0 < self.parts.npus
    }

    /// Whether `node` is a failed NPU.
    #[inline]
    pub fn is_failed(&self, node: NodeId) -> bool {
        self.parts.failed_npus.binary_search(&node).is_ok()
    }

    /// The links between working nodes, ordered by their sending end.
    #[doc(hidden)]
    pub fn working_links(&self) -> &[LinkId] {
        &self.outgoing.links
    }

    /// The working links that leave `node`.
    #[doc(hidden)]
    #[inline]
    pub fn outgoing(&self, node: NodeId) -> &[LinkId] {
        self.outgoing.at(node)
    }

    /// The working links that enter `node`.
    #[doc(hidden)]
    #[inline]
    pub fn incoming(&self, node: NodeId) -> &[LinkId] {
        self.incoming.at(node)
    }

    /// An NPU's number or a switch's name.
    pub fn label(&self, node: NodeId) -> String {
        match node.0.checked_sub(self.npus()) {
            None => node.to_string(),
            Some(switch) => self.parts.switches[switch as usize].clone(),
        }
    }

    /// A link's ends, such as `0->nv`.
    pub fn link_label(&self, id: LinkId) -> String {
        format!("{}->{}", self.label(self.link(id).from), self.label(self.link(id).to))
    }
}
