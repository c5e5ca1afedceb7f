//! The borders that travel, and the collective that moves them.

use super::{Block, Partition, Stencil};
use crate::collective::{Chunk, Collective, Kind, Party};
use crate::topology::NodeId;
use crate::units::Bytes;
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
