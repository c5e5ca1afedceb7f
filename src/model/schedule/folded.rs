//! A schedule in which every block of NPUs does what block 0 does, translated. It is as many times smaller than its
//! listing as there are blocks.
//!
//! Every chunk is a translate of one of block 0's. So block 0 sending a chunk of block `-u` is the same event as block
//! `u` sending a chunk of block 0, and the judges need follow only block 0's chunks and one link of each class.

use super::{Body, Generator, Hop, Schedule, Transfers};
use crate::model::collective::{ChunkId, Layout};
use crate::model::topology::{NodeId, Shift, Symmetry};
use std::ops::ControlFlow;
use std::sync::Arc;

/// Transfers per batch of the listing.
const BATCH: usize = 4096;

#[derive(Clone, Debug)]
pub struct Fold {
    pub symmetry: Arc<Symmetry>,
    /// For each chunk of each transfer: the NPU that sends block 0's chunk in the translate of that transfer.
    pub senders: Vec<NodeId>,
}

impl Fold {
    /// Who sends and who receives the chunk at this position of [`Transfers::chunk_range`].
    #[inline]
    pub fn ends(fold: Option<&Self>, entry: usize, (sender, receiver): (NodeId, NodeId)) -> (NodeId, NodeId) {
        fold.map_or((sender, receiver), |Self { symmetry, senders }| {
            (senders[entry], symmetry.moved(receiver, symmetry.split(senders[entry]).1))
        })
    }
}

/// The job has one group, of all NPUs in order.
#[derive(Clone, Debug)]
pub struct Folded {
    /// What block 0 sends, as a list, over a layout of its own chunks alone.
    pub base: Schedule,
    pub fold: Fold,
}

impl Folded {
    /// The whole schedule, to be listed on demand. `layout` is the job cut as block 0's chunks are.
    pub fn unfold(self, layout: Arc<Layout>) -> Schedule {
        Schedule {
            topology: self.base.topology.clone(),
            layout,
            time: self.base.time,
            body: Body::Generated(Arc::new(self)),
        }
    }

    /// The translate of one of block 0's chunks.
    fn chunk_of(&self, chunk: ChunkId, by: Shift) -> ChunkId {
        let (layout, symmetry) = (&self.base.layout, &self.fold.symmetry);
        if !layout.job.kind.is_pairwise() {
            return ChunkId(by.0 * layout.chunks.len() as u32 + chunk.0);
        }
        let others = self.base.topology.npus() - 1;
        let pieces = layout.chunks.len() as u32 / symmetry.block() / others;
        let [from, to] = [layout.sources(chunk), layout.destinations(chunk)].map(|npus| symmetry.moved(npus[0], by));
        ChunkId((from.0 * others + to.0 - u32::from(to > from)) * pieces + chunk.0 % pieces)
    }
}

impl Generator for Folded {
    fn generate(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
        let (symmetry, base) = (&self.fold.symmetry, self.base.transfers());
        let (mut batch, mut chunks, mut hops) = (Transfers::default(), Vec::new(), Vec::new());
        for index in base.start_order().into_iter().map(|index| index as usize) {
            let (transfer, senders) = (base.get(index), &self.fold.senders[base.chunk_range(index)]);
            let owners: Vec<_> = senders.iter().map(|&sender| symmetry.negate(symmetry.split(sender).1)).collect();
            for shift in (0..symmetry.order()).map(Shift) {
                let moved = |(&chunk, &owner)| self.chunk_of(chunk, symmetry.add(owner, shift));
                chunks.clear();
                chunks.extend(transfer.chunks.iter().zip(&owners).map(moved));
                chunks.sort_unstable();
                hops.clear();
                hops.extend(transfer.hops.iter().map(|hop| Hop { link: symmetry.twin(hop.link, shift), ..*hop }));
                batch.push(transfer.op, &chunks, &hops);
                if batch.len() >= BATCH {
                    if take(&mut batch).is_break() {
                        return;
                    }
                    batch.clear();
                }
            }
        }
        let _ = take(&mut batch);
    }
}
