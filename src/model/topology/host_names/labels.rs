//! What reports and pages call the parts of a fabric. Flags take the same names.

use super::HostNames;
use crate::model::topology::{Host, LinkId, NodeId};
use crate::support::{host_list, ranges};
use itertools::Itertools;

impl HostNames<'_> {
    /// Whether NPUs go by their hosts. In a single server, their numbers say as much.
    pub fn are_used(&self) -> bool {
        self.hosts.len() > 1
    }

    /// An NPU's host and its place there.
    pub fn place(&self, npu: NodeId) -> Option<(&Host, usize)> {
        let host = &self[self.of(npu).filter(|_| self.are_used())?];
        Some((host, host.npus.partition_point(|&it| it < npu)))
    }

    /// A switch's name, or an NPU as `gpu01:3`: as `gpu01` if that has no other, and as `3` if there are no hosts.
    pub fn label(&self, node: NodeId) -> String {
        match self.place(node) {
            Some((host, _)) if host.npus.len() == 1 => host.name.clone(),
            Some((host, place)) => format!("{}:{place}", host.name),
            None => self.topology.label(node),
        }
    }

    /// A node within a sentence: `gpu01:3`, `NPU 3` or `switch leaf0`.
    pub fn noun(&self, node: NodeId) -> String {
        match self.place(node) {
            Some(_) => self.label(node),
            None => format!("{} {}", if self.topology.is_npu(node) { "NPU" } else { "switch" }, self.label(node)),
        }
    }

    /// A link's ends, such as `gpu01:3->leaf0`.
    pub fn link_label(&self, id: LinkId) -> String {
        let link = self.topology.link(id);
        format!("{}->{}", self.label(link.from), self.label(link.to))
    }

    /// The entries of a short list of NPUs: `gpu[01-04]` and `gpu07:0-3`, or else `0-3` and `8`.
    /// A host named alone stands for those of its NPUs that work.
    pub fn runs(&self, npus: impl IntoIterator<Item = NodeId>) -> Vec<String> {
        let npus = npus.into_iter().sorted_unstable_by_key(|&npu| (self.of(npu), npu)).dedup().collect_vec();
        if !self.are_used() {
            return ranges::runs(npus.iter().map(|npu| npu.0));
        }
        let entry = |own: &[NodeId]| {
            let host = &self[self.by_npu[own[0].index()]];
            let is_whole =
                own == host.npus || own.iter().eq(host.npus.iter().filter(|&&it| !self.topology.is_failed(it)));
            let places = ranges::runs(own.iter().filter_map(|&npu| Some(self.place(npu)?.1 as u32)));
            (&host.name, if is_whole { String::new() } else { format!(":{}", places.join(",")) })
        };
        let hosts = npus.chunk_by(|&a, &b| self.of(a) == self.of(b)).map(entry).collect_vec();
        let alike = |run: &[(&String, String)]| {
            let list = host_list::compress(run.iter().map(|it| it.0));
            host_list::entries(&list).map(|entry| format!("{entry}{}", run[0].1)).collect_vec()
        };
        hosts.chunk_by(|a, b| a.1 == b.1).flat_map(alike).collect()
    }
}
