//! The borders that travel, and the collective that moves them.

use super::{Block, Partition, Stencil};
use crate::model::collective::{Chunk, Collective, Kind, Party};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use std::array::from_fn;

/// Cells of rank `from` that lie in the halo of rank `to`. Over a periodic edge the two may be one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Border {
    pub from: usize,
    pub to: usize,
    pub cells: Block,
    /// The same cells as `to` sees them: beyond the grid's edge, if they came round it.
    pub halo: Block,
}

/// All the borders from one rank to another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    pub from: usize,
    pub to: usize,
    pub bytes: Bytes,
}

/// The borders of a partition. A rank packs those that it sends, and those that it receives, in this order.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub borders: Vec<Border>,
    pub(super) messages: Vec<Message>,
}

impl Exchange {
    pub(super) fn new(stencil: &Stencil, partition: &Partition) -> Self {
        let (whole, mut borders) = (stencil.whole(), Vec::new());
        for (to, &part) in partition.parts.iter().enumerate() {
            for halo in stencil.halo(part) {
                // No part is thinner than the halo, so a block of it never straddles the grid's edge.
                let shift: [i64; 3] = from_fn(|axis| match stencil.periodic[axis] {
                    true => halo.start[axis].div_euclid(whole.end[axis]) * whole.end[axis],
                    false => 0,
                });
                let wanted = halo.shifted(shift.map(|by| -by));
                borders.extend(partition.holders(wanted).map(|from| {
                    let cells = wanted.intersection(&partition.parts[from]);
                    Border { from, to, cells, halo: cells.shifted(shift) }
                }));
            }
        }
        borders.sort_by_key(|border| (border.to, border.from));
        let pairs = borders.chunk_by(|a, b| (a.to, a.from) == (b.to, b.from));
        let messages = pairs.filter(|pair| pair[0].from != pair[0].to).map(|pair| Message {
            from: pair[0].from,
            to: pair[0].to,
            bytes: pair.iter().map(|border| stencil.element * border.cells.cells()).sum(),
        });
        Self { messages: messages.collect(), borders }
    }

    /// One chunk for each message, between packed buffers. `npus` holds each rank's NPU.
    pub(super) fn collective(&self, npus: &[NodeId], relay: bool) -> Collective {
        let (mut sent, mut received) = (vec![Bytes(0); npus.len()], vec![Bytes(0); npus.len()]);
        let chunk = |&Message { from, to, bytes }: &Message| {
            let (source_offset, destination_offset) = (sent[from], received[to]);
            sent[from] += bytes;
            received[to] += bytes;
            let (sources, destinations) = (Party::One(npus[from]), Party::One(npus[to]));
            Chunk { bytes, group: 0, sources, destinations, source_offset, destination_offset }
        };
        let custom: Vec<_> = self.messages.iter().map(chunk).collect();
        // A custom collective needs a chunk. A lone rank has none, and its all-gather moves nothing either.
        let kind = if custom.is_empty() { Kind::AllGather } else { Kind::Custom };
        Collective { groups: vec![npus.to_vec()], relay, custom, ..Collective::new(kind, Bytes(8)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::halo::{Dims, Periodic};
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    fn cells(block: Block) -> impl Iterator<Item = [i64; 3]> {
        let span = move |axis: usize| block.start[axis]..block.end[axis];
        span(2).flat_map(move |z| span(1).flat_map(move |y| span(0).map(move |x| [x, y, z])))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Held against the stencil itself, cell by cell.
        #[test]
        fn borders_are_exactly_the_cells_that_a_part_reads_and_lacks(
            (axes, width, corners) in (2..=3usize, 1..=2u32, any::<bool>()),
            (cuts, spare, wraps) in (prop::array::uniform3(1..=3u32), prop::array::uniform3(0..6u32), any::<[bool; 3]>()),
            weights in prop::collection::vec(1.0..2.0, 27),
        ) {
            let sizes = |along: [u32; 3]| Dims { along: from_fn(|axis| if axis < axes { along[axis] } else { 1 }), axes };
            let (grid, cuts) = (sizes(from_fn(|axis| cuts[axis] * width + spare[axis])), sizes(cuts));
            let periodic = from_fn(|axis| wraps[axis] && axis < axes);
            let stencil = Stencil::new(grid, width, corners, Bytes(8), Periodic::Axes(periodic)).unwrap();
            let Ok(partition) = Partition::new(&stencil, cuts, (0..cuts.stride(3)).rev().collect(), &weights) else {
                return Err(TestCaseError::reject("too thin"));
            };
            let owners = |cell: [i64; 3]| -> Vec<usize> {
                let holds = |part: Block| (0..3).all(|axis| (part.start[axis]..part.end[axis]).contains(&cell[axis]));
                (0..partition.parts.len()).filter(|&rank| holds(partition.parts[rank])).collect()
            };
            prop_assert!(cells(stencil.whole()).all(|cell| owners(cell).len() == 1));

            let reach: [i64; 3] = from_fn(|axis| if axis < axes { width.into() } else { 0 });
            let offsets = cells(Block { start: reach.map(|by| -by), end: reach.map(|by| by + 1) });
            let offsets: Vec<_> = offsets.filter(|by| corners || by.iter().filter(|&&by| by != 0).count() == 1).collect();
            let mut needed = BTreeSet::new();
            for (to, &part) in partition.parts.iter().enumerate() {
                let interior: BTreeSet<_> = cells(stencil.interior(part)).collect();
                for (cell, by) in cells(part).flat_map(|cell| offsets.iter().map(move |by| (cell, by))) {
                    let seen: [i64; 3] = from_fn(|axis| cell[axis] + by[axis]);
                    let wrap = |axis: usize| seen[axis].rem_euclid(grid.along[axis].into());
                    let read = from_fn(|axis| if periodic[axis] { wrap(axis) } else { seen[axis] });
                    for from in owners(read).into_iter().filter(|&from| from != to || read != seen) {
                        prop_assert!(from == to || !interior.contains(&cell));
                        needed.insert((from, to, read, seen));
                    }
                }
            }
            let mut sent = Vec::new();
            for Border { from, to, cells: read, halo } in Exchange::new(&stencil, &partition).borders {
                sent.extend(cells(read).zip(cells(halo)).map(|(read, seen)| (from, to, read, seen)));
            }
            sent.sort_unstable();
            prop_assert_eq!(sent, Vec::from_iter(needed));
        }
    }
}
