//! Floods, noted as the order of the chunks on each link and played again with no idle gap.
//!
//! A reduction is a flood on the transposed fabric run backwards, so it cannot start before the flood has ended. The
//! orders take four bytes a transfer, where a list and its simulation take two hundred.

use super::flood::Flood;
use super::lanes::{self, AHEAD, Clock, Lane, Load};
use super::origins;
use crate::collective::{ChunkId, Kind, Layout};
use crate::matrix::ByteMatrix;
use crate::prefetch::prefetch;
use crate::schedule::{Move, MoveStream, Moves, Op, TakeMoves};
use crate::topology::{LinkId, NodeId, Topology};
use std::ops::ControlFlow;
use std::sync::Arc;

/// A cell counts the partial sums that its NPU still awaits, or has this value once the NPU holds the whole chunk.
const WHOLE: u8 = u8::MAX;

/// The most links into an NPU whose partial sums a cell can count.
pub const MAX_DEGREE: usize = WHOLE as usize - 1;

#[derive(Debug)]
pub struct Replay {
    topology: Arc<Topology>,
    layout: Arc<Layout>,
    /// By link: the chunks that it reduces, and then those that it copies.
    orders: Vec<Order>,
}

#[derive(Clone, Debug, Default)]
struct Order {
    chunks: Vec<ChunkId>,
    reductions: u32,
}

impl Replay {
    /// Runs the floods that the collective needs, and tells `progress` of each batch's length.
    pub fn record(topology: &Arc<Topology>, layout: &Arc<Layout>, seed: u64, progress: &dyn Fn(usize)) -> Self {
        let mut orders = vec![Order::default(); topology.links().len()];
        let note = |topology, orders: &mut [Order]| {
            Flood { topology, layout: layout.clone(), seed }.stream(&mut |batch| {
                for (index, &Move { link, chunk }) in batch.all().iter().enumerate() {
                    if let Some(later) =
                        batch.all().get(index + 2 * AHEAD).map(|later| &orders[later.link.index()].chunks)
                    {
                        prefetch(later, later.len());
                    }
                    let chunks = &mut orders[link.index()].chunks;
                    if chunks.len() == chunks.capacity() {
                        // Doubling would leave a third of the memory unused.
                        chunks.reserve_exact(16 + chunks.len() / 4);
                    }
                    chunks.push(chunk);
                }
                progress(batch.all().len());
                ControlFlow::Continue(())
            });
        };
        if matches!(layout.job.kind, Kind::ReduceScatter | Kind::Reduce | Kind::AllReduce) {
            note(Arc::new(topology.transposed()), &mut orders);
            for order in &mut orders {
                order.chunks.reverse();
                order.reductions = order.chunks.len() as u32;
            }
        }
        if !matches!(layout.job.kind, Kind::ReduceScatter | Kind::Reduce) {
            note(topology.clone(), &mut orders);
        }
        Self { topology: topology.clone(), layout: layout.clone(), orders }
    }

    fn cells(&self, roots: &[NodeId]) -> ByteMatrix {
        let mut cells = ByteMatrix::new(self.topology.npus() as usize, roots.len());
        for npu in self.topology.healthy_npus() {
            for Order { chunks, reductions } in
                self.topology.incoming(npu).iter().map(|link| &self.orders[link.index()])
            {
                chunks[..*reductions as usize].iter().for_each(|&chunk| *cells.at(npu, chunk) += 1);
            }
        }
        for (chunk, &root) in self.layout.ids().zip(roots) {
            if *cells.at(root, chunk) == 0 {
                *cells.at(root, chunk) = WHOLE;
            }
        }
        cells
    }

    fn order(&self, link: LinkId) -> &Order {
        &self.orders[link.index()]
    }

    fn play(&self, take: TakeMoves<'_>) -> ControlFlow<()> {
        let (roots, mut lanes) = (origins(&self.layout), lanes::usable(&self.topology, &self.layout));
        let (mut cells, mut clock) = (self.cells(&roots), Clock::new(&self.topology, &lanes));
        let (mut batch, mut sums, mut copies) = (Moves::default(), Vec::new(), Vec::new());
        let mut ready = Vec::from_iter(0..lanes.len() as u32);
        loop {
            for (at, &index) in ready.iter().enumerate() {
                self.look_ahead(&ready[at..], &lanes, &cells);
                let lane = &mut lanes[index as usize];
                let Order { chunks, reductions } = self.order(lane.id);
                let Some(&chunk) = chunks.get(lane.cursor as usize) else { continue };
                let (awaited, loads) = if lane.cursor < *reductions { (0, &mut sums) } else { (WHOLE, &mut copies) };
                if *cells.at(lane.from, chunk) != awaited {
                    clock.starve(index, lane.from);
                    continue;
                }
                cells.prefetch(lane.to, chunk);
                loads.push(Load { lane: index, chunk });
                lane.cursor += 1;
            }
            clock.start(&mut sums, &lanes, Op::Reduce, &mut batch);
            clock.start(&mut copies, &lanes, Op::Copy, &mut batch);
            batch.pass_if_full(take)?;
            // A copy comes only after every partial sum, so it finds a cell at zero.
            let land = |npu, chunk: ChunkId, _| {
                let cell = cells.at(npu, chunk);
                *cell = if *cell == 1 && roots[chunk.index()] == npu { WHOLE } else { cell.wrapping_sub(1) };
            };
            if !clock.tick(&lanes, &mut ready, land) {
                return take(&mut batch);
            }
        }
    }

    /// Prefetches the next chunk of a lane far down the queue, and the cell that a nearer one will test.
    #[inline(always)]
    fn look_ahead(&self, queue: &[u32], lanes: &[Lane], cells: &ByteMatrix) {
        let Some(&far) = queue.get(2 * AHEAD) else { return };
        let (near, far) = (&lanes[queue[AHEAD] as usize], &lanes[far as usize]);
        prefetch(&self.order(far.id).chunks, far.cursor as usize);
        if let Some(&chunk) = self.order(near.id).chunks.get(near.cursor as usize) {
            cells.prefetch(near.from, chunk);
        }
    }
}

impl MoveStream for Replay {
    fn stream(&self, take: TakeMoves<'_>) {
        let _ = self.play(take);
    }
}
