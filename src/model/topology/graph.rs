//! The validated graph that everything else reads.

use super::hierarchy::Found;
use super::{Host, Link, LinkId, LinkModel, NodeId, TopologyBuilder, TopologyError};
use crate::support::units::Picos;
use fixedbitset::FixedBitSet;
use std::sync::Arc;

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

/// What faults have left of a fabric.
#[derive(Clone, Debug)]
struct Mask {
    intact: Arc<Topology>,
    /// For each link that is left, its id in `intact`. They rise.
    links: Vec<LinkId>,
}

/// A network of NPUs and switches.
#[derive(Clone, Debug)]
pub struct Topology {
    parts: TopologyBuilder,
    outgoing: Adjacency,
    incoming: Adjacency,
    /// By node: whether it is a reducing switch.
    reducing: FixedBitSet,
    mask: Option<Mask>,
    pub(super) found: Found,
}

/// Fabrics with the same parts are equal, whether or not faults made them so, and whether their hosts are stated or found.
impl PartialEq for Topology {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [&self.parts, &other.parts].map(|it| {
            let switches = (&it.switches, &it.reducing_switches, &it.fallback_switches);
            (&it.name, it.npus, &it.failed_npus, switches, it.link_model, it.startup, &it.links)
        });
        own == others && (self.parts.hosts == other.parts.hosts || self.hosts_to_state() == other.hosts_to_state())
    }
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
    pub(crate) fn check_size(nodes: u64, links: u64) -> Result<(), TopologyError> {
        for (what, count, limit) in [("nodes", nodes, Self::MAX_NODES), ("links", links, Self::MAX_LINKS)] {
            if count > limit {
                return Err(TopologyError::TooLarge { what, count, limit });
            }
        }
        Ok(())
    }

    pub(super) fn index(parts: TopologyBuilder) -> Self {
        let outgoing = Adjacency::new(&parts, |link| link.from);
        let incoming = Adjacency::new(&parts, |link| link.to);
        let reducing = parts.reducing_switches.iter().map(|switch| switch.index()).collect();
        Self { parts, outgoing, incoming, reducing, mask: None, found: Found::default() }
    }

    /// Records that this is what faults left of `before`, and that its links are the `kept` ones of that.
    pub(super) fn masking(mut self, before: &Self, kept: impl Iterator<Item = LinkId>) -> Self {
        let intact = before.intact().cloned().or_else(|| (self != *before).then(|| Arc::new(before.clone())));
        self.mask = intact.map(|intact| Mask { intact, links: kept.map(|id| before.intact_link(id)).collect() });
        self
    }

    /// The fabric before any fault, if this one is damaged. Nodes have the same ids in both.
    pub(crate) fn intact(&self) -> Option<&Arc<Self>> {
        self.mask.as_ref().map(|mask| &mask.intact)
    }

    /// The id that a link has in [`Self::intact`]. A link there is dead if no link maps to it,
    /// and slowed if the one that does has less bandwidth.
    pub(crate) fn intact_link(&self, id: LinkId) -> LinkId {
        self.mask.as_ref().map_or(id, |mask| mask.links[id.index()])
    }

    /// The id here of a link of [`Self::intact`], unless it is dead.
    pub(crate) fn remaining_link(&self, intact: LinkId) -> Option<LinkId> {
        let Some(mask) = &self.mask else { return Some(intact) };
        mask.links.binary_search(&intact).ok().map(|id| LinkId(id as u32))
    }

    /// Its parts, to change and build again.
    pub fn to_builder(&self) -> TopologyBuilder {
        self.parts.clone()
    }

    /// The same fabric with every link turned round. Link ids stay.
    pub(crate) fn transposed(&self) -> Self {
        let mut parts = self.to_builder();
        for link in &mut parts.links {
            std::mem::swap(&mut link.from, &mut link.to);
        }
        let turn = |mask: &Mask| Mask { intact: Arc::new(mask.intact.transposed()), links: mask.links.clone() };
        Self {
            parts,
            outgoing: self.incoming.clone(),
            incoming: self.outgoing.clone(),
            reducing: self.reducing.clone(),
            mask: self.mask.as_ref().map(turn),
            found: Found::default(),
        }
    }

    /// The same fabric with its links in an order that follows from their ends and costs, and each one's id here.
    /// What is computed from that cannot depend on the order of a file's lines.
    pub(crate) fn with_sorted_links(&self) -> (Self, Vec<LinkId>) {
        let mut ids: Vec<_> = (0..self.links().len() as u32).map(LinkId).collect();
        ids.sort_by_key(|&id| self.link(id).sort_key());
        let mut parts = self.to_builder();
        parts.links = ids.iter().map(|&id| *self.link(id)).collect();
        (Self::index(parts), ids)
    }

    pub(super) fn stated_hosts(&self) -> &[Host] {
        &self.parts.hosts
    }

    /// See [`Self::without_fallback`].
    pub(crate) fn fallback_switches(&self) -> &[NodeId] {
        &self.parts.fallback_switches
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

    /// The switches that reduce, in the order in which they were named.
    pub fn reducing_switches(&self) -> &[NodeId] {
        &self.parts.reducing_switches
    }

    /// Whether `node` is a reducing switch.
    #[inline]
    pub(crate) fn reduces(&self, node: NodeId) -> bool {
        self.reducing.contains(node.index())
    }

    /// Whether a transfer may start or end at `node`.
    #[inline]
    pub(crate) fn holds(&self, node: NodeId) -> bool {
        self.is_npu(node) || self.reduces(node)
    }

    /// How many nodes a table needs for all that [`Self::holds`] values.
    pub(crate) fn holder_ids(&self) -> usize {
        self.reducing.len().max(self.npus() as usize)
    }

    /// The same fabric and faults, in which these switches reduce and no others.
    pub(crate) fn with_reducing(&self, switches: &[NodeId]) -> Self {
        let mut changed = self.clone();
        changed.parts.reducing_switches = switches.to_vec();
        changed.reducing = switches.iter().map(|switch| switch.index()).collect();
        changed.mask.iter_mut().for_each(|mask| mask.intact = Arc::new(mask.intact.with_reducing(switches)));
        changed
    }

    /// Whether `node` is a failed NPU.
    #[inline]
    pub fn is_failed(&self, node: NodeId) -> bool {
        self.parts.failed_npus.binary_search(&node).is_ok()
    }

    /// The links between working nodes, ordered by their sending end.
    pub(crate) fn working_links(&self) -> &[LinkId] {
        &self.outgoing.links
    }

    /// The working links that leave `node`.
    #[inline]
    pub(crate) fn outgoing(&self, node: NodeId) -> &[LinkId] {
        self.outgoing.at(node)
    }

    /// The working links that enter `node`.
    #[inline]
    pub(crate) fn incoming(&self, node: NodeId) -> &[LinkId] {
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
