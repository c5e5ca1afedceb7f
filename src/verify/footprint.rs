//! The memory that verifying a schedule takes.

use crate::memory::{self, Shortage};
use crate::schedule::{Body, Op, Schedule};
use crate::units::Bytes;

/// A node of the merge graph, in a list that doubles.
const PER_VALUE: Bytes = Bytes(2 * 20);
/// What is known of a link, and a message or two in flight on it.
const PER_LINK: Bytes = Bytes(128);
/// A chunk's row, and its entry in the table of demands.
const PER_CHUNK: Bytes = Bytes(96);
const PER_SORT_KEY: Bytes = Bytes(16);

/// Passes if the verifier's tables fit beside the schedule.
pub fn check_memory(Schedule { topology, layout, body, .. }: &Schedule) -> Result<(), Shortage> {
    let (npus, chunks) = (u64::from(topology.npus()), layout.chunks.len() as u64);
    let mut needed = Bytes(npus.div_ceil(8)) * chunks + PER_CHUNK * chunks + PER_LINK * topology.links().len() as u64;
    for sources in layout.ids().map(|chunk| layout.sources(chunk).len() as u64).filter(|&sources| sources > 1) {
        needed += Bytes(2 * size_of::<u32>() as u64) * npus + PER_VALUE * sources;
    }
    if let Body::Listed(list) = body {
        let merges = list.iter().filter(|transfer| transfer.op == Op::Reduce).map(|transfer| transfer.chunks.len());
        needed += PER_VALUE * merges.sum::<usize>() as u64;
        if !list.is_in_start_order() {
            needed += PER_SORT_KEY * list.len() as u64;
        }
    }
    memory::check_more(needed)
}
