//! Floods, noted as the order of the messages on each link and played again with no idle gap.
//!
//! A reduction is a flood on the transposed fabric run backwards, so it cannot start before the flood has ended. The
//! orders take four bytes a move, where a list and its simulation take two hundred.

use super::flood::Flood;
use super::lanes::{self, Clock, Take};
use super::origins;
use crate::model::collective::{ChunkId, Layout};
use crate::model::matrix::Matrix;
use crate::model::schedule::{Generator, Op};
use crate::model::topology::{NodeId, Topology};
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
    /// How many of them each message takes.
    lengths: Vec<u16>,
    /// How many of them are reduced.
    reductions: usize,
}

/// Doubling would leave a third of the memory unused.
fn append<T: Copy>(list: &mut Vec<T>, more: &[T]) {
    if list.len() + more.len() > list.capacity() {
        list.reserve_exact(16 + more.len() + list.len() / 4);
    }
    list.extend_from_slice(more);
}

impl Replay {
    /// Runs the floods that a reducing collective needs, and tells `progress` of each batch's moves.
    pub fn record(flood: &Flood, progress: &dyn Fn(usize)) -> Self {
        let mut orders = vec![Order::default(); flood.topology.links().len()];
        let note = |flood: &Flood, orders: &mut [Order]| {
            flood.generate(&mut |batch| {
                for message in batch.iter() {
                    let order = &mut orders[message.hops[0].link.index()];
                    append(&mut order.chunks, message.chunks);
                    append(&mut order.lengths, &[message.chunks.len() as u16]);
                }
                progress(batch.chunk_entries());
                ControlFlow::Continue(())
            });
        };
        note(&flood.transposed(), &mut orders);
        for order in &mut orders {
            order.chunks.reverse();
            order.lengths.reverse();
            order.reductions = order.chunks.len();
        }
        if flood.layout.job.kind.spreads() {
            note(flood, &mut orders);
        }
        Self { topology: flood.topology.clone(), layout: flood.layout.clone(), orders }
    }

    fn cells(&self, roots: &[NodeId]) -> Matrix<u8> {
        let mut cells = Matrix::new(self.topology.npus() as usize, roots.len());
        for npu in self.topology.healthy_npus() {
            let row = cells.row(npu);
            for order in self.topology.incoming(npu).iter().map(|link| &self.orders[link.index()]) {
                order.chunks[..order.reductions].iter().for_each(|chunk| row[chunk.index()] += 1);
            }
        }
        for (chunk, &root) in roots.iter().enumerate() {
            if cells.row(root)[chunk] == 0 {
                cells.row(root)[chunk] = WHOLE;
            }
        }
        cells
    }

    fn play(&self, take: Take<'_>) -> ControlFlow<()> {
        let (roots, mut lanes) = (origins(&self.layout), lanes::usable(&self.topology, &self.layout));
        let (mut cells, mut clock) = (self.cells(&roots), Clock::new(&self.topology, &self.layout, &lanes));
        let (mut ready, mut sent) = (Vec::from_iter(0..lanes.len() as u32), vec![0; lanes.len()]);
        loop {
            for &index in &ready {
                let (lane, sent) = (&mut lanes[index as usize], &mut sent[index as usize]);
                let (order, first) = (&self.orders[lane.id.index()], lane.cursor as usize);
                let Some(&length) = order.lengths.get::<usize>(*sent) else { continue };
                let (op, awaited) = if first < order.reductions { (Op::Reduce, 0) } else { (Op::Copy, WHOLE) };
                let (chunks, row) = (&order.chunks[first..][..length.into()], cells.row(lane.from));
                // The last chunk is the likeliest to be missing.
                if chunks.iter().rev().all(|chunk| row[chunk.index()] == awaited) {
                    clock.start((index, lane), op, chunks, take)?;
                    lane.cursor += u32::from(length);
                    *sent += 1;
                } else {
                    clock.wait(index, lane.from);
                }
            }
            clock.tick(take)?;
            clock.land(&lanes, &mut ready, |npu, chunks| {
                let row = cells.row(npu);
                // A copy comes only after every partial sum, so it finds a cell at zero.
                for chunk in chunks.iter().map(|chunk| chunk.index()) {
                    row[chunk] =
                        if roots[chunk] == npu && row[chunk] == 1 { WHOLE } else { row[chunk].wrapping_sub(1) };
                }
            });
        }
    }
}

impl Generator for Replay {
    fn generate(&self, take: Take<'_>) {
        let _ = self.play(take);
    }
}
