//! The memory that verifying a schedule takes.

use super::held::Held;
use super::values::are_few;
use crate::model::schedule::{Body, Op, Schedule};
use crate::support::memory::{self, Shortage};
use crate::support::units::Bytes;

/// A node of the merge graph, in a list that doubles.
const PER_VALUE: Bytes = Bytes(2 * 20);
/// What is known of a link, and a message or two in flight on it.
const PER_LINK: Bytes = Bytes(128);
/// A chunk's row, and its entry in the table of demands.
const PER_CHUNK: Bytes = Bytes(96);
/// An entry in a hash set that doubles.
const PER_HOLDER: Bytes = Bytes(32);
const PER_SORT_KEY: Bytes = Bytes(16);

/// Passes if the verifier's tables fit beside the schedule.
pub fn check_memory(Schedule { topology, layout, body, .. }: &Schedule) -> Result<(), Shortage> {
    let (npus, chunks) = (topology.holder_ids() as u64, layout.chunks.len() as u64);
    let held = match body {
        Body::Listed(list) if Held::is_sparse(npus as usize, layout) => {
            PER_HOLDER * (chunks + list.chunk_entries() as u64)
        }
        _ => Bytes(npus.div_ceil(8)) * chunks,
    };
    let mut needed = held + PER_CHUNK * chunks + PER_LINK * topology.links().len() as u64;
    for sources in layout.ids().map(|chunk| layout.sources(chunk).len() as u64).filter(|&sources| sources > 1) {
        let row = Bytes(2 * size_of::<u32>() as u64) * npus;
        needed +=
            PER_VALUE * sources + if are_few(sources as usize, npus as usize) { PER_HOLDER * sources } else { row };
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
