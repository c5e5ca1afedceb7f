//! What a flood has sent, in sets of chunks until it is listed.

use super::fabric::Fabric;
use super::sets::{Block, Sets};
use crate::model::schedule::{Hop, Op, Transfers};
use crate::support::lists::Lists;

/// The messages of a flood, in start order.
#[derive(Default)]
pub struct Messages {
    pub hops: Lists<Hop>,
    pub blocks: Lists<Block>,
    pub counts: Vec<u32>,
}

impl Messages {
    /// The transfers, without the chunks that no rank gains from.
    pub fn list(mut self, fabric: &Fabric<'_>, chunks: usize) -> Transfers {
        let Fabric { topology, domains, .. } = fabric;
        let mut passed_on = Sets::empty(topology.nodes(), chunks);
        for message in (0..self.counts.len()).rev() {
            let (hops, range) = (self.hops.get(message), self.blocks.range(message));
            let (from, to) = (topology.link(hops[0].link).from, topology.link(hops[hops.len() - 1].link).to);
            for block in &mut self.blocks.items[range] {
                if !domains.is_rank[to.index()] {
                    block.bits &= passed_on.get(to.0).words[block.word as usize];
                }
                passed_on.add(from.0, *block);
            }
        }
        let (mut transfers, mut chunks) = (Transfers::default(), Vec::new());
        for message in 0..self.counts.len() {
            chunks.clear();
            chunks.extend(self.blocks.get(message).iter().flat_map(|block| block.chunks()));
            chunks.sort_unstable();
            if !chunks.is_empty() {
                transfers.push(Op::Copy, &chunks, self.hops.get(message));
            }
        }
        transfers
    }
}
