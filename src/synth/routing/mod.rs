//! The routing engine: choose each chunk's trees so that link loads balance (`forest`), then choose
//! the times by passes of list scheduling, forwards and backwards in turn (`dispatch`).

mod dispatch;
mod forest;
mod frontier;
mod prices;
mod queue;
mod recipe;
mod routes;
mod steal;
pub mod symmetric;
mod tasks;
mod timing;
mod tree;
mod workload;

pub use recipe::{Recipe, Scale};

use crate::collective::{ChunkId, Layout};
use crate::schedule::Transfers;
use crate::topology::{LinkModel, Topology};
use crate::units::Picos;
use dispatch::Rules;
use forest::Forest;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use routes::Side;
use tasks::{Tasks, View};
use timing::{Guide, Timing};
use workload::Workload;

/// How freely a pass may reorder, by the number of passes since the last gain. After these, timing gives up.
const FREEDOMS: [f64; 6] = [1.0, 1.0, 0.5, 0.2, 1.0, 0.0];

/// A finished part of the work.
#[derive(Clone, Copy)]
pub enum Step {
    Sweep,
    Pass,
}

pub struct Goal {
    /// A lower bound, without the start-up time.
    pub bound: Picos,
    /// A time that needs no improving.
    pub enough: Picos,
}

/// One candidate, or a chunk whose sources and destinations have no NPU to meet at.
pub fn schedule(
    topology: &Topology,
    layout: &Layout,
    recipe: &Recipe,
    goal: &Goal,
    seed: u64,
    done: &mut dyn FnMut(Step),
) -> Result<Transfers, ChunkId> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let transposed = topology.transposed();
    let mut forest = Forest::plant([topology, &transposed], layout, recipe, goal.bound, &mut rng)?;
    done(Step::Sweep);
    for sweep in 0..recipe.sweeps {
        if sweep == recipe.strict_sweeps {
            forest.relax_surcharge();
        }
        forest.reroute(recipe.sweeps - sweep, &mut rng);
        done(Step::Sweep);
    }
    let load = forest.greatest_load();
    let mut all = forest.into_tasks(topology);
    Ok(time(topology, &mut all, recipe, load, goal, &mut rng, done).transfers(topology, &all))
}

/// The best of several passes. `load` is the greatest of any link.
fn time(
    topology: &Topology,
    all: &mut Tasks,
    recipe: &Recipe,
    load: f64,
    goal: &Goal,
    rng: &mut Xoshiro256PlusPlus,
    done: &mut dyn FnMut(Step),
) -> Timing {
    // Under the pipelined model a message's latency costs the link nothing, so merging only delays.
    let rules = Rules { ramp: (topology.link_model() == LinkModel::AlphaBeta).then_some(recipe.ramp) };
    let mut pass = |all: &Tasks, spreading, guide: &Guide| {
        let timing = dispatch::pass(topology, &View::new(all, spreading), guide, rules);
        done(Step::Pass);
        timing
    };
    let mut best = pass(all, Side::Outward, &first_guide(topology, all, recipe, load, rng));
    let (mut latest, mut stale) = (None, 0);
    for round in 1..recipe.passes {
        // Each pass aims halfway to the bound.
        let (last, Some(&freedom)) = (latest.as_ref().unwrap_or(&best), FREEDOMS.get(stale)) else { break };
        if best.end <= goal.enough {
            break;
        }
        let guide = last.mirrored(all, Picos(last.end.0.midpoint(goal.bound.0)), freedom);
        let timing = pass(all, if round % 2 == 0 { Side::Outward } else { Side::Inward }, &guide);
        timing.rewire(all);
        (best, latest, stale) = if timing.end < best.end { (timing, None, 0) } else { (best, Some(timing), stale + 1) };
    }
    best
}

/// Pieces go in the order of the buffer, spread over the whole time, and tasks with a long way ahead go sooner.
fn first_guide(topology: &Topology, all: &Tasks, recipe: &Recipe, load: f64, rng: &mut Xoshiro256PlusPlus) -> Guide {
    let view = View::new(all, Side::Outward);
    let workload = Workload::new(topology, &view);
    let mut ends = vec![0.0];
    recipe.weights().into_iter().for_each(|weight| ends.push(ends[ends.len() - 1] + f64::from(weight)));
    let (mut tails, mut starts) = (vec![0.0f64; all.values.len()], vec![0.0; all.tasks.len()]);
    let mut place = (None, 0.0);
    for (task, start) in all.tasks.iter().zip(&mut starts).rev() {
        if place.0 != Some(task.chunk) {
            let piece = task.chunk.index() % recipe.pieces as usize;
            place = (Some(task.chunk), rng.random_range(ends[piece]..ends[piece + 1]) / ends[ends.len() - 1]);
        }
        let pace = workload.pace(task.channel);
        let tail = pace.lag + pace.per_byte * task.bytes.0 as f64 + tails[task.values[1] as usize];
        tails[task.values[0] as usize] = tail.max(tails[task.values[0] as usize]);
        *start = load * place.1 - recipe.tail_weight * tail;
    }
    let least = starts.iter().copied().fold(0.0, f64::min);
    Guide {
        starts: starts.iter().map(|start| Picos((start - least) as u64)).collect(),
        dues: Vec::new(),
        end: Picos(load as u64),
    }
}
