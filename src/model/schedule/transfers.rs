//! Transfers in flat arrays, with no allocation per transfer.

use crate::model::collective::{ChunkId, Layout, Sizes};
use crate::model::topology::{Hop, NodeId, Topology};
use crate::support::units::{Bytes, Picos};

/// What a message does to the receiver's value when it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Op {
    /// Replaces it.
    Copy,
    /// Merges into it.
    Reduce,
}

impl Op {
    /// The name used in files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::Reduce => "reduce",
        }
    }
}

/// One message from an NPU to an NPU. Neither list is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// What it does on arrival.
    pub op: Op,
    /// What it carries.
    pub chunks: &'a [ChunkId],
    /// Its route. Every inner node is a switch.
    pub hops: &'a [Hop],
}

impl Transfer<'_> {
    /// When the sender's value is read.
    #[inline]
    pub fn start(&self) -> Picos {
        self.hops[0].start
    }

    /// The NPU that it leaves.
    #[inline]
    pub fn sender(&self, topology: &Topology) -> NodeId {
        topology.link(self.hops[0].link).from
    }

    /// The NPU that it reaches.
    #[inline]
    pub fn receiver(&self, topology: &Topology) -> NodeId {
        topology.link(self.hops[self.hops.len() - 1].link).to
    }

    #[inline]
    pub(crate) fn ends(&self, topology: &Topology) -> (NodeId, NodeId) {
        (self.sender(topology), self.receiver(topology))
    }

    /// When the last of its `bytes` reaches the receiver.
    #[inline]
    pub fn arrival(&self, topology: &Topology, bytes: Bytes) -> Picos {
        let last = self.hops[self.hops.len() - 1];
        last.start + topology.crossing(last.link, bytes).flight()
    }
}

/// Where one transfer's entries end in the shared arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Head {
    op: Op,
    chunks_end: u32,
    hops_end: u32,
}

/// A list of transfers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transfers {
    heads: Vec<Head>,
    chunks: Vec<ChunkId>,
    hops: Vec<Hop>,
}

impl Transfers {
    /// The most hops, and the most chunk entries, in one list. Whoever fills one checks it first.
    pub const LIMIT: usize = u32::MAX as usize;

    #[inline(always)]
    pub fn push(&mut self, op: Op, chunks: &[ChunkId], hops: &[Hop]) {
        debug_assert!(!chunks.is_empty() && !hops.is_empty());
        super::append(&mut self.chunks, chunks);
        self.hops.extend_from_slice(hops);
        self.heads.push(Head { op, chunks_end: self.chunks.len() as u32, hops_end: self.hops.len() as u32 });
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    /// The memory that its entries take.
    #[inline]
    pub fn memory(&self) -> Bytes {
        Bytes((size_of_val(&*self.heads) + size_of_val(&*self.chunks) + size_of_val(&*self.hops)) as u64)
    }

    /// How many more entries each array takes without growing, and within [`Self::LIMIT`].
    #[inline]
    pub fn room(&self) -> usize {
        fn of<T>(array: &Vec<T>) -> usize {
            array.capacity().min(Transfers::LIMIT) - array.len()
        }
        of(&self.heads).min(of(&self.chunks)).min(of(&self.hops))
    }

    /// Makes room in each array for one in `parts` of its length, and for `entries` at least.
    pub fn grow(&mut self, parts: usize, entries: usize) {
        self.heads.reserve_exact(entries.max(self.heads.len() / parts));
        self.chunks.reserve_exact(entries.max(self.chunks.len() / parts));
        self.hops.reserve_exact(entries.max(self.hops.len() / parts));
    }

    pub fn clear(&mut self) {
        self.heads.clear();
        self.chunks.clear();
        self.hops.clear();
    }

    #[inline]
    pub fn get(&self, index: usize) -> Transfer<'_> {
        let (chunks, hops) = (&self.chunks[self.chunk_range(index)], &self.hops[self.hop_range(index)]);
        Transfer { op: self.heads[index].op, chunks, hops }
    }

    /// Where one transfer's chunks lie among those of all.
    #[inline]
    pub fn chunk_range(&self, index: usize) -> std::ops::Range<usize> {
        let first = index.checked_sub(1).map_or(0, |before| self.heads[before].chunks_end);
        first as usize..self.heads[index].chunks_end as usize
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Transfer<'_>> + ExactSizeIterator {
        (0..self.len()).map(|index| self.get(index))
    }

    /// How many chunks all the transfers carry.
    pub fn chunk_entries(&self) -> usize {
        self.chunks.len()
    }

    /// Every transfer's hops, one after the other.
    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }

    pub fn hops_mut(&mut self) -> &mut [Hop] {
        &mut self.hops
    }

    /// Where one transfer's hops lie in [`Self::hops`].
    #[inline]
    pub fn hop_range(&self, index: usize) -> std::ops::Range<usize> {
        let first = index.checked_sub(1).map_or(0, |before| self.heads[before].hops_end);
        first as usize..self.heads[index].hops_end as usize
    }

    /// When each transfer has fully arrived.
    pub fn arrivals(&self, topology: &Topology, layout: &Layout) -> Vec<Picos> {
        let sizes = Sizes::new(layout);
        let arrival = |transfer: Transfer<'_>| {
            let last = transfer.hops[transfer.hops.len() - 1];
            last.start + topology.crossing(last.link, sizes.of(transfer.chunks)).flight()
        };
        self.iter().map(arrival).collect()
    }

    /// The transfers' positions by start time, ties as listed.
    pub fn start_order(&self) -> Vec<u32> {
        let mut keys: Vec<_> = self.iter().map(|transfer| transfer.start()).zip(0..).collect();
        keys.sort_unstable();
        keys.into_iter().map(|(_, index)| index).collect()
    }

    pub fn is_in_start_order(&self) -> bool {
        self.iter().is_sorted_by_key(|transfer| transfer.start())
    }

    /// The same transfers in start order. One array moves at a time, so that there is never a second list.
    pub fn sorted(mut self) -> Self {
        if self.is_in_start_order() {
            return self;
        }
        let order = self.start_order();
        let order = || order.iter().map(|&index| index as usize);
        self.hops = gather(&self.hops, order().map(|index| self.hop_range(index)));
        self.chunks = gather(&self.chunks, order().map(|index| self.chunk_range(index)));
        let (mut chunks_end, mut hops_end) = (0, 0);
        let heads = order().map(|index| {
            chunks_end += self.chunk_range(index).len() as u32;
            hops_end += self.hop_range(index).len() as u32;
            Head { op: self.heads[index].op, chunks_end, hops_end }
        });
        self.heads = heads.collect();
        self
    }

    /// The most memory that [`Self::sorted`] takes beside the list.
    pub fn sorting_memory(&self) -> Bytes {
        let largest = size_of_val(&*self.hops).max(size_of_val(&*self.chunks));
        Bytes(if self.is_in_start_order() { 0 } else { (largest + size_of::<u32>() * self.len()) as u64 })
    }
}

fn gather<T: Copy>(array: &[T], ranges: impl Iterator<Item = std::ops::Range<usize>>) -> Vec<T> {
    let mut gathered = Vec::with_capacity(array.len());
    ranges.for_each(|range| gathered.extend(array[range].iter().copied()));
    gathered
}

impl<'a> Extend<Transfer<'a>> for Transfers {
    fn extend<I: IntoIterator<Item = Transfer<'a>>>(&mut self, transfers: I) {
        for transfer in transfers {
            self.push(transfer.op, transfer.chunks, transfer.hops);
        }
    }
}

impl<'a> FromIterator<Transfer<'a>> for Transfers {
    fn from_iter<I: IntoIterator<Item = Transfer<'a>>>(transfers: I) -> Self {
        let mut list = Self::default();
        list.extend(transfers);
        list
    }
}
