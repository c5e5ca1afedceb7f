//! The list scheduler. A planner gives it each chunk's trees, and it chooses the messages and their times.
//!
//! ```text
//!   trees ─► moves ─► deadlines ─► dispatch ─► transfers
//!              ▲                      │
//!              └─────── passes ◄──────┘     optional: backwards and forwards in turn, with work stealing
//! ```

mod deadlines;
mod dispatch;
mod merging;
mod moves;
mod passes;
mod ready;
pub mod slots;
mod steal;
mod trees;

pub use super::problem::Goal;
pub use trees::{Side, Trees};

use crate::model::collective::Layout;
use crate::model::schedule::Transfers;
use crate::model::topology::Topology;
use crate::support::units::Bytes;
use merging::Merging;

/// The bytes for each move, with the judges': in one pass, and in several. Measured.
pub const ONE_PASS_BYTES: f64 = 150.0;
pub const PASSES_BYTES: f64 = 350.0;

/// How moves are ordered and merged. Times are in picoseconds. The default is one pass in the order of the trees' turns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// About how long the schedule will take.
    pub span: f64,
    /// A move is due at its tree's turn, less this multiple of the time that its chunk has yet to travel.
    pub tail_weight: f64,
    /// A move with nothing after it is put off by this share of the span, so that it fills idle time up to the end.
    pub deferral: f64,
    /// The time of a typical message. The deferral fades over two of those.
    pub message: f64,
    /// How often the due times are tightened to what the links can meet.
    pub tightenings: u32,
    /// Chunks may always merge into a message of this size, or of so many latencies on the wire.
    pub merged: Bytes,
    pub merged_latencies: f64,
    /// If it is not 0, only chunks of one *segment* merge: so many with consecutive numbers.
    pub segment: u32,
    /// On a link that is behind, a message may take this share of the time to the nearer end of the schedule.
    pub ramp: f64,
    /// The most passes after the first.
    pub extra_passes: u32,
}

/// What the scheduler has found.
pub struct Timing {
    pub transfers: Transfers,
    /// The edge that each chunk of each transfer crosses, counted in the order added. Only for folded trees.
    pub edges: Vec<u32>,
}

/// Times the trees. `progress` hears of each further share of a pass.
pub fn time(
    (topology, layout): (&Topology, &Layout),
    mut trees: Trees,
    settings: &Settings,
    goal: Goal,
    progress: &dyn Fn(f64),
) -> Timing {
    let sizes: Vec<_> = layout.chunks.iter().map(|chunk| chunk.bytes).collect();
    let mut moves = moves::lay_out(topology, &sizes, &trees, settings);
    for _ in 0..settings.tightenings {
        deadlines::tighten(topology, &sizes, &trees.flows, &mut moves.all);
    }
    let merging = Merging::new(topology, settings);
    if settings.extra_passes > 0 || trees.is_folded {
        return passes::Passes { topology, layout, sizes: &sizes, settings, progress }
            .best(trees, moves, merging, goal);
    }
    // One pass needs the moves alone, and on a large job memory is short.
    let flows = std::mem::take(&mut trees.flows);
    drop((trees, moves.edges));
    let mut dispatcher = dispatch::Dispatcher::new(topology, &sizes, &flows, moves.all, merging);
    dispatcher.run(progress, |_, _| {});
    Timing { transfers: dispatcher.transfers, edges: Vec::new() }
}
