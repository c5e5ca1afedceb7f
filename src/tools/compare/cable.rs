//! Links in pairs, as they are plugged in and fail.

use crate::model::topology::{Faults, HostNames, LinkId, NodeId, Topology};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A link and, unless it is one-way, the link that runs against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    pub link: LinkId,
    pub reverse: Option<LinkId>,
}

impl Cable {
    /// Every working cable. Parallel links pair up by position.
    pub fn all(topology: &Topology) -> Vec<Self> {
        let (mut cables, mut links) = (Vec::<Self>::new(), topology.working_links().to_vec());
        links.sort_unstable();
        let mut unpaired = FxHashMap::<_, VecDeque<usize>>::default();
        for id in links {
            let link = topology.link(id);
            if let Some(cable) = unpaired.get_mut(&(link.to, link.from)).and_then(VecDeque::pop_front) {
                cables[cable].reverse = Some(id);
            } else {
                unpaired.entry((link.from, link.to)).or_default().push_back(cables.len());
                cables.push(Self { link: id, reverse: None });
            }
        }
        cables
    }

    /// Its links, in rising order.
    pub fn links(self) -> impl Iterator<Item = LinkId> {
        [self.link].into_iter().chain(self.reverse)
    }

    /// Its ends as `--fail-link` takes them: `0-1`, or `0>1` if it is one-way.
    pub fn label(self, topology: &Topology) -> String {
        self.spell(topology, |end| topology.label(end))
    }

    /// As [`Self::label`], by the hosts' names: `gpu01:3-leaf0`.
    pub fn name(self, topology: &Topology, hosts: &HostNames<'_>) -> String {
        self.spell(topology, |end| hosts.label(end))
    }

    fn spell(self, topology: &Topology, label: impl Fn(NodeId) -> String) -> String {
        let (link, mark) = (topology.link(self.link), if self.reverse.is_some() { '-' } else { '>' });
        format!("{}{mark}{}", label(link.from), label(link.to))
    }

    pub(super) fn cut_from(self, topology: &Topology) -> Topology {
        let mut faults = Faults::new(topology);
        self.links().for_each(|id| faults.fail_link(id));
        faults.finish().expect("a fabric needs no links")
    }
}
