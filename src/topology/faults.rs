//! Failed and slowed parts, applied to any fabric.

use super::nodes::{NodeError, Nodes};
use super::{LinkId, NodeId, Topology, TopologyBuilder, TopologyError};
use crate::input::ranges;
use crate::units::Bandwidth;

/// A fault as the user writes it.
///
/// A link is `0-1` for both directions or `0>1` for one, and stands for all parallel links between those ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault<'a> {
    /// A failed link, such as `0-1` or `3-leaf0`.
    Link(&'a str),
    /// Failed NPUs, such as `5` or `0-3,8`.
    Npu(&'a str),
    /// A link and the share of its bandwidth that remains, such as `0-1=0.5`.
    Slow(&'a str),
}

/// Why a fault does not apply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultError {
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error("a link needs two ends; write 0-1 or 0-SWITCH, or 0>1 for one direction")]
    Ends,
    #[error("there is no link from {from} to {to}; {from} has links to {neighbours}")]
    NoLink { from: String, to: String, neighbours: String },
    #[error("the share of the bandwidth that remains must be above 0 and at most 1; 0-1=0.5 halves a link")]
    Factor,
    #[error("that leaves the link with less than 1 B/s; fail it instead")]
    TooSlow,
}

/// Collects faults. Each is checked against the intact fabric, so their order does not matter.
pub struct Faults<'a> {
    intact: &'a Topology,
    nodes: Nodes,
    parts: TopologyBuilder,
    failed_links: Vec<bool>,
    failed_npus: Vec<bool>,
}

impl<'a> Faults<'a> {
    pub fn new(intact: &'a Topology) -> Self {
        let parts = intact.to_builder();
        let failed_npus = (0..intact.npus()).map(|npu| intact.is_failed(NodeId(npu))).collect();
        Self { intact, nodes: Nodes::new(&parts), failed_links: vec![false; parts.links.len()], failed_npus, parts }
    }

    pub fn add(&mut self, fault: Fault<'_>) -> Result<(), FaultError> {
        match fault {
            Fault::Link(text) => {
                let (from, to, both) = self.ends(text)?;
                self.fail_between(from, to, both)
            }
            Fault::Npu(text) => {
                for npu in ranges::parse(text).map_err(NodeError::from)? {
                    let unknown = NodeError::UnknownNpu { npu, last: self.intact.npus() - 1 };
                    *self.failed_npus.get_mut(npu as usize).ok_or(unknown)? = true;
                }
                Ok(())
            }
            Fault::Slow(text) => {
                let (link, factor) = text.rsplit_once('=').ok_or(FaultError::Factor)?;
                let factor = factor.trim().parse().ok().filter(|&factor: &f64| factor > 0.0 && factor <= 1.0);
                let factor = factor.ok_or(FaultError::Factor)?;
                let (from, to, both) = self.ends(link)?;
                for id in self.links(from, to, both)? {
                    let speed = &mut self.parts.links[id.index()].bandwidth;
                    *speed = Bandwidth::new(speed.bytes_per_second() * factor).ok_or(FaultError::TooSlow)?;
                }
                Ok(())
            }
        }
    }

    /// The fabric without the failed links and the links of the failed NPUs. NPUs keep their numbers.
    pub fn finish(self) -> Result<Topology, TopologyError> {
        let Self { mut parts, failed_links, failed_npus, .. } = self;
        let failed = |node: NodeId| failed_npus.get(node.index()) == Some(&true);
        let mut failed_links = failed_links.into_iter();
        parts.links.retain(|link| failed_links.next() == Some(false) && !failed(link.from) && !failed(link.to));
        parts.failed_npus = (0..parts.npus).map(NodeId).filter(|&npu| failed(npu)).collect();
        parts.build()
    }

    pub(super) fn fail_between(&mut self, from: NodeId, to: NodeId, both: bool) -> Result<(), FaultError> {
        for id in self.links(from, to, both)? {
            self.failed_links[id.index()] = true;
        }
        Ok(())
    }

    /// The two ends in `text`, and whether it means both directions.
    fn ends(&self, text: &str) -> Result<(NodeId, NodeId, bool), FaultError> {
        /// A switch's name may hold hyphens, but not more than this.
        const MOST_CUTS: usize = 32;
        let one_way = text.split_once("->").or_else(|| text.split_once('>'));
        let cuts = text.match_indices(['-', ',', '\u{2013}']).take(MOST_CUTS);
        let cuts = cuts.map(|(at, mark)| (&text[..at], &text[at + mark.len()..]));
        let known =
            |&(from, to): &(&str, &str)| u8::from(self.nodes.could_be(from)) + u8::from(self.nodes.could_be(to));
        let ends = one_way.or_else(|| cuts.max_by_key(known));
        let (from, to) = ends.filter(|(from, to)| !from.is_empty() && !to.is_empty()).ok_or(FaultError::Ends)?;
        Ok((self.nodes.one(from)?, self.nodes.one(to)?, one_way.is_none()))
    }

    fn links(&self, from: NodeId, to: NodeId, both: bool) -> Result<Vec<LinkId>, FaultError> {
        const LISTED: usize = 8;
        let intact = self.intact;
        let between = |from, to| intact.outgoing(from).iter().copied().filter(move |&id| intact.link(id).to == to);
        let links: Vec<_> = between(from, to).chain(between(to, from).filter(|_| both)).collect();
        if !links.is_empty() {
            return Ok(links);
        }
        let mut ends: Vec<_> = intact.outgoing(from).iter().map(|&id| intact.link(id).to).collect();
        ends.sort_unstable();
        ends.dedup();
        let mut labels: Vec<_> = ends.iter().take(LISTED).map(|&end| intact.label(end)).collect();
        labels.extend((ends.len() > LISTED).then(|| "...".to_owned()));
        let neighbours = if ends.is_empty() { "nothing".to_owned() } else { labels.join(", ") };
        Err(FaultError::NoLink { from: intact.label(from), to: intact.label(to), neighbours })
    }
}
