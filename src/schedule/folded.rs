//! A schedule in which every NPU does what NPU 0 does, translated. It is N times smaller than its listing.
//!
//! Every chunk is a translate of one of rank 0's. So NPU 0 sending the chunk of rank `-u` is the same event as
//! NPU `u` sending the chunk of rank 0, and the judges need follow only rank 0's chunks and one link of each class.

use super::{Body, Generator, Hop, Schedule, Transfers};
use crate::collective::{ChunkId, Kind, Layout};
use crate::topology::{NodeId, Symmetry};
use std::ops::ControlFlow;
use std::sync::Arc;

/// Transfers per batch of the listing.
const BATCH: usize = 4096;

#[derive(Clone, Debug)]
pub struct Fold {
    pub symmetry: Arc<Symmetry>,
    /// For each chunk of each transfer: the NPU that sends rank 0's chunk in the translate of that transfer.
    pub senders: Vec<NodeId>,
}

impl Fold {
    /// Who sends and who receives the chunk at this position of [`Transfers::chunk_range`].
    #[inline]
    pub fn ends(fold: Option<&Self>, entry: usize, (sender, receiver): (NodeId, NodeId)) -> (NodeId, NodeId) {
        fold.map_or((sender, receiver), |fold| (fold.senders[entry], fold.symmetry.add(fold.senders[entry], receiver)))
    }
}

/// The job has one group, of all NPUs in order.
#[derive(Clone, Debug)]
pub struct Folded {
    /// What NPU 0 sends, as a list, over a layout of rank 0's chunks alone.
    pub base: Schedule,
    pub fold: Fold,
}

impl Folded {
    /// The whole schedule, to be listed on demand. `layout` is the job cut as rank 0's chunks are.
    pub fn unfold(self, layout: Arc<Layout>) -> Schedule {
        Schedule {
            topology: self.base.topology.clone(),
            layout,
            time: self.base.time,
            body: Body::Generated(Arc::new(self)),
        }
    }

    /// The translate of one of rank 0's chunks that belongs to `owner`.
    fn chunk_of(&self, chunk: ChunkId, owner: NodeId) -> ChunkId {
        let layout = &self.base.layout;
        let (each, others) = (layout.chunks.len() as u32, self.base.topology.npus() - 1);
        if layout.job.kind != Kind::AllToAll {
            return ChunkId(owner.0 * each + chunk.0);
        }
        let (pieces, to) = (each / others, self.fold.symmetry.add(owner, layout.destinations(chunk)[0]));
        ChunkId(owner.0 * each + (to.0 - u32::from(to > owner)) * pieces + chunk.0 % pieces)
    }
}

impl Generator for Folded {
    fn generate(&self, take: &mut dyn FnMut(&mut Transfers) -> ControlFlow<()>) {
        let (topology, symmetry, base) = (&self.base.topology, &self.fold.symmetry, self.base.transfers());
        let (mut batch, mut chunks, mut hops) = (Transfers::default(), Vec::new(), Vec::new());
        for index in base.start_order().into_iter().map(|index| index as usize) {
            let transfer = base.get(index);
            let owners: Vec<_> =
                self.fold.senders[base.chunk_range(index)].iter().map(|&sender| symmetry.negate(sender)).collect();
            for npu in (0..topology.npus()).map(NodeId) {
                chunks.clear();
                chunks.extend(
                    transfer
                        .chunks
                        .iter()
                        .zip(&owners)
                        .map(|(&chunk, &owner)| self.chunk_of(chunk, symmetry.add(npu, owner))),
                );
                chunks.sort_unstable();
                hops.clear();
                let ends = [npu, symmetry.add(npu, transfer.receiver(topology))];
                hops.extend(
                    transfer
                        .hops
                        .iter()
                        .zip(ends)
                        .filter_map(|(hop, end)| Some(Hop { link: symmetry.twin(hop.link, end)?, ..*hop })),
                );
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
