//! What happens to each chunk, in the order of the written times.

use super::{Fold, Op, Transfers};
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::Picos;
use rustc_hash::FxHashSet;

/// Arrivals sort before the reads of their instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Write(Op),
    Read,
}

/// One end of a transfer, for one of its chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    pub at: Picos,
    pub access: Access,
    /// The transfer's position in the list.
    pub transfer: u32,
    pub npu: NodeId,
    /// The chunk's position among those of all transfers: see [`Transfers::chunk_range`].
    pub entry: u32,
}

impl Transfers {
    /// By chunk: the position of each transfer that carries it, and its entry there.
    pub fn carriers(&self, layout: &Layout) -> Lists<(u32, u32)> {
        Lists::grouped(layout.chunks.len(), || {
            (0..self.len()).flat_map(|index| {
                let entries = self.get(index).chunks.iter().zip(self.chunk_range(index));
                entries.map(move |(chunk, entry)| (chunk.index(), (index as u32, entry as u32)))
            })
        })
    }
}

/// Visits every chunk with its reads and writes in order.
#[inline]
pub fn each_history(
    topology: &Topology,
    layout: &Layout,
    transfers: &Transfers,
    fold: Option<&Fold>,
    mut visit: impl FnMut(ChunkId, &[Touch]),
) {
    let carriers = transfers.carriers(layout);
    let arrivals = transfers.arrivals(topology, layout);
    let mut touches = Vec::new();
    for chunk in layout.ids() {
        touches.clear();
        for &(index, entry) in carriers.get(chunk.index()) {
            let transfer = transfers.get(index as usize);
            let (sender, receiver) = Fold::ends(fold, entry as usize, transfer.ends(topology));
            let read = Touch { at: transfer.start(), access: Access::Read, transfer: index, npu: sender, entry };
            let write =
                Touch { at: arrivals[index as usize], access: Access::Write(transfer.op), npu: receiver, ..read };
            touches.extend([read, write]);
        }
        touches.sort_unstable();
        visit(chunk, &touches);
    }
}

/// Whether a chunk is added up in more than one place. Its destinations then get the same bits only while each NPU's
/// sums keep their order. Along one tree, which takes one merge less than there are sources, any order gives them that.
pub fn is_summed_twice(layout: &Layout, chunk: ChunkId, touches: &[Touch]) -> bool {
    let sources = layout.sources(chunk);
    let writes = || touches.iter().filter(|touch| touch.access != Access::Read);
    if writes().filter(|touch| touch.access == Access::Write(Op::Reduce)).count() < sources.len() {
        return false;
    }
    let mut holders = FxHashSet::from_iter(sources.iter().copied());
    let merges = writes().filter(|touch| !holders.insert(touch.npu) && touch.access == Access::Write(Op::Reduce));
    merges.count() >= sources.len()
}
