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

/// Passes without a gain after which timing gives up.
const PATIENCE: u32 = 5;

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

    let mut guide = first_guide(topology, &all, recipe, load, &mut rng);
    let (mut best, mut stale): (Option<Timing>, u32) = (None, 0);
    for round in 0..recipe.passes.max(1) {
        let view = View::new(&all, if round % 2 == 0 { Side::Outward } else { Side::Inward });
        // Under the pipelined model a message's latency costs the link nothing, so merging only delays.
        let ramp = (topology.link_model() == LinkModel::AlphaBeta).then_some(recipe.ramp);
        let timing = dispatch::pass(topology, &view, &guide, Rules { ramp });
        done(Step::Pass);
        timing.rewire(&mut all);
        // Each pass aims halfway to the bound. Reordering freely finds big gains, and keeping the order small ones.
        let freedom = [1.0, 1.0, 0.5, 0.2, 1.0, 0.0][stale as usize];
        guide = timing.mirrored(&all, Picos(timing.end.0.midpoint(goal.bound.0)), freedom);
        let gained = best.as_ref().is_none_or(|best| timing.end < best.end);
        (stale, best) = if gained { (0, Some(timing)) } else { (stale + 1, best) };
        if stale > PATIENCE || best.as_ref().is_some_and(|best| best.end <= goal.enough) {
            break;
        }
    }
    Ok(best.map(|timing| timing.transfers(topology, &all)).unwrap_or_default())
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
