//! Failed and slowed parts, as a mask over any fabric.

mod named;

use super::nodes::{NodeError, Nodes};
use super::{HostNames, LinkId, NodeId, Port, Topology, TopologyBuilder, TopologyError};
use crate::support::units::Bandwidth;
use std::cell::OnceCell;

/// A fault as the user writes it.
///
/// A link is `0-1` for both directions or `0>1` for one, and stands for all parallel links between those ends.
/// Hosts go by their names: `gpu01:3` is an NPU or a NIC of one, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault<'a> {
    /// A failed link, such as `0-1` or `3-leaf0`.
    Link(&'a str),
    /// Failed NPUs, such as `5` or `0-3,8`.
    Npu(&'a str),
    /// A link and the share of its bandwidth that remains, such as `0-1=0.5`.
    Slow(&'a str),
    /// Failed switches by name, such as `leaf3` or `spine0,spine1`. `plane1` stands for all that begin with `plane1.`.
    Switch(&'a str),
    /// Failed hosts of a cluster, such as `gpu[01-04]`, or `0-3` counted in the order of their NPUs.
    Node(&'a str),
    /// Failed NICs, such as `gpu01:3` or `gpu01:mlx5_3`. `3` is the first network port of NPU 3, and `3:1` its second.
    Nic(&'a str),
    /// NICs and the share of their bandwidth that remains, such as `gpu01:3=0.5`.
    SlowNic(&'a str),
}

/// Why a fault does not apply.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum FaultError {
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error("a link needs two ends; write 0-1 or 0-SWITCH, or 0>1 for one direction")]
    Ends,
    #[error("there is no link from {from} to {to}; {from} has links to {neighbours}")]
    NoLink { from: String, to: String, neighbours: String },
    #[error(
        "the share of the bandwidth that remains must be above 0 and at most 1; 0-1=0.5 halves a link, and gpu01:3=0.5 a NIC"
    )]
    Factor,
    #[error("that leaves the link with less than 1 B/s; fail it instead")]
    TooSlow,
    #[error("the fabric has no switches; fail a link or an NPU instead")]
    NoSwitches,
    #[error("{0} is an NPU; give a switch's name, one of {1}")]
    NotASwitch(NodeId, String),
    #[error(
        "this fabric is no cluster: its file states no `hosts`, and its links show none; fail its NPUs or links instead"
    )]
    NoServers,
    #[error("{host} has no NIC {nic:?}; its NICs are {known}")]
    UnknownNic { host: String, nic: String, known: String },
    #[error("{0:?} names no NIC; add its number or its device, such as {0}:0")]
    WhichNic(String),
    #[error("NPU {npu} has no network port; {}", match others.is_empty() {
        true => "nor has any NPU of its server, so fail a link instead".to_owned(),
        false => format!("in its server, name one of {others}"),
    })]
    NoPort { npu: NodeId, others: String },
    #[error("NPU {npu} has no port {port:?}; its ports are counted from {npu}:0 to {npu}:{last}")]
    UnknownPort { npu: NodeId, port: String, last: usize },
    #[error(transparent)]
    Topology(#[from] TopologyError),
}

impl Topology {
    /// The fabric that `faults` leave. NPUs keep their numbers; the links that are left are numbered anew.
    ///
    /// ```
    /// use tacos::{Fault, NodeId, Topology};
    ///
    /// let (ring, _notes) = Topology::read("topologies/ring-8.toml")?;
    /// let damaged = ring.with_faults(&[Fault::Npu("5"), Fault::Slow("0-1=0.5")])?;
    /// assert_eq!(damaged.failed_npus(), [NodeId(5)]);
    /// assert_eq!(damaged.links().len(), ring.links().len() - 4);
    /// assert!(ring.with_faults(&[Fault::Link("0-4")]).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_faults(&self, faults: &[Fault<'_>]) -> Result<Self, FaultError> {
        let mut mask = Faults::new(self);
        faults.iter().try_for_each(|&fault| mask.add(fault))?;
        Ok(mask.finish()?)
    }
}

/// Collects faults. Each is checked against the fabric as it was, so their order does not matter.
pub struct Faults<'a> {
    before: &'a Topology,
    nodes: Nodes,
    hosts: OnceCell<HostNames<'a>>,
    nics: OnceCell<Vec<Vec<Port>>>,
    parts: TopologyBuilder,
    failed_links: Vec<bool>,
    failed_npus: Vec<bool>,
    meanings: Vec<String>,
}

impl<'a> Faults<'a> {
    pub fn new(before: &'a Topology) -> Self {
        let parts = before.to_builder();
        let failed_npus = (0..before.npus()).map(|npu| before.is_failed(NodeId(npu))).collect();
        let (nodes, failed_links) = (Nodes::new(&parts), vec![false; parts.links.len()]);
        let (hosts, nics, meanings) = Default::default();
        Self { before, nodes, hosts, nics, failed_links, failed_npus, parts, meanings }
    }

    /// What the hosts and the ports that were given by number since the last call were taken to be.
    pub fn take_meanings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.meanings)
    }

    pub fn add(&mut self, fault: Fault<'_>) -> Result<(), FaultError> {
        match fault {
            Fault::Link(text) => {
                self.named_links(text)?.into_iter().for_each(|id| self.fail_link(id));
                Ok(())
            }
            Fault::Npu(text) => {
                self.npus(text)?.into_iter().for_each(|npu| self.fail_npu(npu));
                Ok(())
            }
            Fault::Switch(text) => self.fail_switches(text),
            Fault::Node(text) => self.fail_hosts(text),
            Fault::Nic(text) => {
                self.nic_links(text)?.into_iter().for_each(|id| self.fail_link(id));
                Ok(())
            }
            Fault::Slow(text) | Fault::SlowNic(text) => {
                let (part, factor) = text.rsplit_once('=').ok_or(FaultError::Factor)?;
                let factor = factor.trim().parse().ok().filter(|&factor: &f64| factor > 0.0 && factor <= 1.0);
                let factor = factor.ok_or(FaultError::Factor)?;
                let links = if let Fault::Slow(_) = fault { self.named_links(part) } else { self.nic_links(part) };
                links?.into_iter().try_for_each(|id| self.scale_link(id, factor))
            }
        }
    }

    /// Leaves one link this share of its bandwidth.
    pub fn scale_link(&mut self, id: LinkId, share: f64) -> Result<(), FaultError> {
        let speed = &mut self.parts.links[id.index()].bandwidth;
        *speed = Bandwidth::new(speed.bytes_per_second() * share).ok_or(FaultError::TooSlow)?;
        Ok(())
    }

    /// The fabric without the failed links and the links of the failed NPUs. NPUs keep their numbers.
    pub fn finish(self) -> Result<Topology, TopologyError> {
        let Self { before, mut parts, failed_links, failed_npus, .. } = self;
        let failed = |node: NodeId| failed_npus.get(node.index()) == Some(&true);
        let works =
            |&id: &LinkId| !(failed_links[id.index()] || failed(before.link(id).from) || failed(before.link(id).to));
        let kept = (0..parts.links.len() as u32).map(LinkId).filter(works);
        parts.links = kept.clone().map(|id| parts.links[id.index()]).collect();
        parts.failed_npus = (0..parts.npus).map(NodeId).filter(|&npu| failed(npu)).collect();
        Ok(parts.build()?.masking(before, kept))
    }

    /// Fails one link, and none that is parallel to it.
    pub fn fail_link(&mut self, id: LinkId) {
        self.failed_links[id.index()] = true;
    }

    pub fn fail_npu(&mut self, npu: NodeId) {
        self.failed_npus[npu.index()] = true;
    }

    /// Leaves one link this bandwidth.
    pub fn slow_link(&mut self, id: LinkId, bandwidth: Bandwidth) {
        self.parts.links[id.index()].bandwidth = bandwidth;
    }

    pub fn fail_between(&mut self, from: NodeId, to: NodeId, both: bool) -> Result<(), FaultError> {
        self.links(&[from], &[to], both)?.into_iter().for_each(|id| self.fail_link(id));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::units::Picos;

    #[test]
    fn faults_added_twice_mask_the_first_fabric() {
        let mut ring = Topology::builder(5);
        for npu in 0..5 {
            ring.duplex(NodeId(npu), NodeId((npu + 1) % 5), Bandwidth::new(8e9).unwrap(), Picos::from_micros(1.0));
        }
        let ring = ring.build().unwrap();
        assert!(ring.with_faults(&[Fault::Slow("0-1=1")]).unwrap().intact().is_none());

        let once = ring.with_faults(&[Fault::Link("0>1"), Fault::Slow("1-2=0.5")]).unwrap();
        let twice = once.with_faults(&[Fault::Npu("3"), Fault::Slow("2>1=0.5")]).unwrap();
        assert_eq!(**twice.intact().unwrap(), ring);
        assert_eq!(**twice.transposed().intact().unwrap(), ring.transposed());
        let left = (0..)
            .zip(twice.links())
            .map(|(id, link)| (twice.intact_link(LinkId(id)).0, link.bandwidth.bytes_per_second()));
        assert_eq!(left.collect::<Vec<_>>(), [(1, 8e9), (2, 4e9), (3, 2e9), (8, 8e9), (9, 8e9)]);
        assert_eq!(twice.to_builder().build().unwrap(), twice);
    }
}
