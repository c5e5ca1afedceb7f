//! An all-reduce whose two phases overlap. The floods only plan the trees, and the scheduler times them.
//!
//! That pays where different links hold the phases back, as when a switch sums: sums fill the links to it, and copies
//! those from it.

use super::fabric::Fabric;
use super::flood::flood;
use super::search::Search;
use super::sets::MOST_CHUNKS;
use crate::model::collective::Layout;
use crate::model::schedule::Transfers;
use crate::model::topology::{NodeId, Topology};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};
use crate::synth::engine::{Candidate, Outcome};
use crate::synth::pipeline::tapered;
use crate::synth::problem::Problem;
use crate::synth::scheduler::{self, Settings, Side, Trees};
use crate::synth::timed::Timed;
use itertools::Itertools;
use std::sync::Arc;

/// The work for each move, with the floods' and the judges'. Measured.
const MOVE_WORK: f64 = 1300.0;

/// So many chunks go on each pair of trees, and so many may share a message. Swept on clusters of 4 to 24 servers, as
/// are the share of the chunks that are smaller at each end, and the scheduler's settings.
const REPEATS: f64 = 3.0;
const MERGED: f64 = 4.0;
const TAPER: f64 = 0.25;
const DEFERRAL: f64 = 0.1;
const TIGHTENINGS: u32 = 2;

/// With as many chunks as `work` pays for. `None` if that is under one for each rank, or the chunks are given.
pub fn candidate<'a>(problem: &'a Problem<'a>, work: f64) -> Option<Candidate<'a>> {
    let (ranks, moves) = (problem.job.ranks() as f64, 2.0 * f64::from(problem.topology.npus()));
    let chunks = (work / MOVE_WORK / moves).min(REPEATS * MOST_CHUNKS as f64).floor();
    let cost =
        problem.cost(chunks * moves * MOVE_WORK, (chunks / ranks) as u32, chunks * moves, scheduler::ONE_PASS_BYTES);
    let suits = chunks >= ranks && problem.fixed_pieces().is_none();
    suits.then(|| Candidate::new(cost, move |worker| run(problem, chunks, worker.progress)))
}

fn run(problem: &Problem<'_>, most_chunks: f64, progress: &dyn Fn(f64)) -> Outcome {
    let Problem { topology, job, .. } = *problem;
    let transposed = topology.transposed();
    let fabrics = [&transposed, &**topology].map(|topology| Fabric::new(topology, job));
    let Some(search) = Search::new(problem, &fabrics, most_chunks / REPEATS) else { return Ok(None) };
    let recipe = search.for_trees();
    let tasks = [0, 1].map(|phase| search.task(phase, recipe.pieces).1);
    let floods = tasks
        .each_ref()
        .map(|task| Some(flood(task, &recipe, Picos::LIMIT).0?.messages.list(task.fabric, task.owners.len())));
    let ([Some(sums), Some(copies)], owners) = (floods, &tasks[0].owners) else { return Ok(None) };

    let count = (most_chunks / owners.len() as f64).clamp(1.0, REPEATS) as u32 * owners.len() as u32;
    let layout = Layout::cut_whole(job, &tapered(count, if count as usize > owners.len() { TAPER } else { 0.0 }));
    let bytes = job.size.0 as f64 / f64::from(count);
    let settings = Settings {
        span: problem.goal().bound.0 as f64,
        tail_weight: 1.0,
        deferral: DEFERRAL,
        message: bytes * search.per_byte,
        tightenings: TIGHTENINGS,
        merged: Bytes((bytes * MERGED) as u64),
        ..Settings::default()
    };
    let trees = trees(topology, &layout, owners, [sums, copies]);
    let done = |share: f64| progress(share * f64::from(count) / most_chunks);
    let timing = scheduler::time((topology, &layout), trees, &settings, problem.goal(), &done);
    Timed::listed(topology, &Arc::new(layout), timing.transfers).map(Some)
}

/// Gives the chunks of `layout` the trees of the floods' chunks in turn. The first flood is on the transposed fabric.
fn trees(topology: &Topology, layout: &Layout, owners: &[NodeId], floods: [Transfers; 2]) -> Trees {
    let mut trees = Trees::new(topology);
    let sides = [Side::Inward, Side::Outward].into_iter().zip(&floods).map(|(side, flood)| {
        let edges = flood.iter().map(|transfer| {
            let mut links = transfer.hops.iter().map(|hop| hop.link).collect_vec();
            if side == Side::Inward {
                links.reverse();
            }
            let ends = [topology.link(links[0]).from, topology.link(links[links.len() - 1]).to];
            (trees.flow(side, &links), ends[side as usize], ends[1 - side as usize])
        });
        let edges = edges.collect_vec();
        let by_chunk =
            || flood.iter().zip(&edges).flat_map(|(it, &edge)| it.chunks.iter().map(move |it| (it.index(), edge)));
        Lists::grouped(owners.len(), by_chunk)
    });
    let sides = sides.collect_vec();

    // In this order, any stretch of time has chunks of all owners and all rounds.
    let mixed = (0..owners.len()).sorted_by_key(|&model| (model as u32).wrapping_mul(0x9E37_79B9)).collect_vec();
    let mut before = 0.0;
    for (chunk, &model) in layout.ids().zip(mixed.iter().cycle()) {
        trees.begin(chunk, owners[model], before);
        before += layout.chunk(chunk).bytes.0 as f64 / layout.job.size.0 as f64;
        sides.iter().flat_map(|side| side.get(model)).for_each(|&(flow, near, far)| trees.join(flow, near, far));
    }
    trees
}
