//! Where custom chunks lie in their NPUs' buffers.

use super::layout::ELEMENT_BYTES;
use super::{Chunk, Layout, Party};
use crate::model::topology::NodeId;
use crate::support::units::Bytes;
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// Where a chunk ends in a buffer, and which chunk that is.
type End = (Bytes, usize);

/// How far each NPU's buffer is filled.
#[derive(Default)]
pub struct Buffers {
    listed: FxHashMap<NodeId, End>,
    /// The last chunk that lies in every buffer.
    everywhere: End,
    /// The last chunk in any buffer.
    anywhere: End,
}

/// The NPUs of a party, or `None` for all: a single group is not known until the fabric and the flags are.
pub fn holders<'a>(party: &'a Party, group: u32, groups: &'a [Vec<NodeId>]) -> Option<&'a [NodeId]> {
    match party {
        Party::All => groups.get(group as usize).filter(|_| groups.len() > 1).map(Vec::as_slice),
        listed => Some(listed.npus(&[])),
    }
}

impl Buffers {
    /// The end of the last chunk in the buffers of `npus`.
    pub fn end(&self, npus: Option<&[NodeId]>) -> End {
        let Some(npus) = npus else { return self.anywhere };
        npus.iter().filter_map(|npu| self.listed.get(npu).copied()).fold(self.everywhere, End::max)
    }

    /// Where the next chunk goes in the buffers of `npus`. A reduced one starts on the widest element that it could hold.
    pub fn next(&self, npus: Option<&[NodeId]>, bytes: Bytes, sources: &Party) -> Bytes {
        let alignment =
            if matches!(sources, Party::One(_)) { 1 } else { 1 << (bytes.0 | ELEMENT_BYTES).trailing_zeros() };
        Bytes(self.end(npus).0.0.next_multiple_of(alignment))
    }

    pub fn fill(&mut self, npus: Option<&[NodeId]>, end: End) {
        self.anywhere = self.anywhere.max(end);
        if npus.is_none() {
            self.everywhere = self.everywhere.max(end);
        }
        for &npu in npus.unwrap_or_default() {
            let filled = self.listed.entry(npu).or_default();
            *filled = end.max(*filled);
        }
    }
}

/// Two chunks that would be written to the same bytes of some destination, in the order listed.
pub fn overlap(chunks: &[Chunk], groups: &[Vec<NodeId>]) -> Option<(usize, usize)> {
    let mut by_offset: Vec<_> = chunks.iter().enumerate().collect();
    by_offset.sort_by_key(|(_, chunk)| chunk.destination_offset);
    let mut buffers = Buffers::default();
    by_offset.into_iter().find_map(|(index, chunk)| {
        let npus = holders(&chunk.destinations, chunk.group, groups);
        let (end, other) = buffers.end(npus);
        buffers.fill(npus, (chunk.destination_offset + chunk.bytes, index));
        (end > chunk.destination_offset).then_some((index.min(other), index.max(other)))
    })
}

/// The chunks of a custom layout, each with an output place of its own, or else two that overlap.
///
/// A schedule file may leave out all offsets. Its chunks then follow each other, each from the start of an element.
pub fn distinct(layout: &Layout) -> Result<Cow<'_, [Chunk]>, (usize, usize)> {
    let groups = &layout.job.groups;
    let Some(pair) = overlap(&layout.chunks, groups) else { return Ok(Cow::Borrowed(&layout.chunks)) };
    if layout.chunks.iter().any(|chunk| chunk.source_offset + chunk.destination_offset > Bytes(0)) {
        return Err(pair);
    }
    let (mut chunks, mut inputs, mut outputs) = (layout.chunks.clone(), Buffers::default(), Buffers::default());
    for (index, chunk) in chunks.iter_mut().enumerate() {
        chunk.bytes = Bytes(chunk.bytes.0.next_multiple_of(ELEMENT_BYTES));
        let place = |buffers: &mut Buffers, party| {
            let npus = holders(party, chunk.group, groups);
            let offset = buffers.end(npus).0;
            buffers.fill(npus, (offset + chunk.bytes, index));
            offset
        };
        (chunk.source_offset, chunk.destination_offset) =
            (place(&mut inputs, &chunk.sources), place(&mut outputs, &chunk.destinations));
    }
    Ok(Cow::Owned(chunks))
}
