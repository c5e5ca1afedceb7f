//! Rounds as JSON, which the Python package runs.

use crate::model::collective::{ChunkId, Layout, Party};
use crate::synth::rounds::{Message, Rounds};
use serde_json::json;
use std::io::{self, Write};

/// A chunk's `source` or `destination` is a rank, or null for all.
pub fn write(layout: &Layout, Rounds { rounds, time, same_bits }: &Rounds, out: &mut dyn Write) -> io::Result<()> {
    let (job, ranks) = (&layout.job, &layout.job.groups[0]);
    let rank = |party: &Party| match party {
        Party::One(npu) => ranks.iter().position(|rank| rank == npu),
        _ => None,
    };
    let chunks = layout
        .chunks
        .iter()
        .map(|it| json!({"bytes": it.bytes.0, "source": rank(&it.sources), "destination": rank(&it.destinations)}));
    let ids = |chunks: &[ChunkId]| Vec::from_iter(chunks.iter().map(|chunk| chunk.0));
    let message =
        |it: &Message| json!({"from": it.from, "to": it.to, "copies": ids(&it.copies), "sums": ids(&it.sums)});
    let document = json!({
        "format": "tacos-rounds",
        "version": 1,
        "collective": job.kind.name(),
        "size_bytes": job.size.0,
        "ranks": ranks.len(),
        "time_us": time.micros(),
        "same_bits": same_bits,
        "chunks": chunks.collect::<Vec<_>>(),
        "rounds": Vec::from_iter(rounds.iter().map(|round| Vec::from_iter(round.iter().map(message)))),
    });
    writeln!(out, "{document}")
}
