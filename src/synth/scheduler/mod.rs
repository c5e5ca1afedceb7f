//! The list scheduler, which turns trees of moves into timed messages for every engine that routes first.
//!
//! Passes run forwards and backwards in turn, and each takes its deadlines from the one before.

mod dispatch;
pub mod queue;
mod steal;
pub mod tasks;
mod timing;
mod workload;

use super::problem::Goal;
use super::tuning::scheduler::{self as tuning, FREEDOMS};
use crate::model::collective::Kind;
use crate::model::topology::{LinkModel, Topology};
use crate::support::units::Picos;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use tasks::{Side, Tasks, View};
use timing::{Guide, Timing};
use workload::Workload;

/// How shares are cut, and how their moves are ordered and merged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub pieces: u32,
    /// How many pieces at the start and at the end shrink, to fill and drain the pipeline sooner.
    pub taper: (u32, u32),
    /// The weight of a task's remaining path in the first pass, against its piece's place in the buffer.
    pub tail_weight: f64,
    /// The longest merged message, as a share of the time to the nearer end of the schedule.
    pub ramp: f64,
    pub passes: u32,
}

impl Settings {
    pub fn new(kind: Kind, pieces: u32) -> Self {
        let tail_weight = if kind.phases() == 2 { tuning::TAIL_WEIGHTS.0 } else { tuning::TAIL_WEIGHTS.1 };
        Self { pieces, taper: (1, 1), tail_weight, ramp: tuning::RAMP, passes: tuning::PASSES }
    }

    /// The pieces' relative sizes.
    pub fn weights(&self) -> Vec<u32> {
        let weight = |piece: u32| {
            let steps = self.taper.0.saturating_sub(piece).max(self.taper.1.saturating_sub(self.pieces - 1 - piece));
            (0..steps).fold(81, |weight, _| weight * 2 / 3)
        };
        // Too few pieces to spare any for the ends stay equal.
        (0..self.pieces)
            .map(|piece| if self.pieces > self.taper.0 + self.taper.1 { weight(piece) } else { 1 })
            .collect()
    }
}

/// The best of several passes. `load` is the greatest of any link.
pub fn time(
    topology: &Topology,
    all: &mut Tasks,
    settings: &Settings,
    load: f64,
    goal: Goal,
    rng: &mut Xoshiro256PlusPlus,
    pass_done: &dyn Fn(),
) -> Timing {
    // Under the pipelined model a message's latency costs the link nothing, so merging only delays.
    let ramp = (topology.link_model() == LinkModel::AlphaBeta).then_some(settings.ramp);
    let pass = |all: &Tasks, spreading, guide: &Guide| {
        let timing = dispatch::pass(topology, &View::new(all, spreading), guide, ramp);
        pass_done();
        timing
    };
    let mut best = pass(all, Side::Outward, &first_guide(topology, all, settings, load, rng));
    let (mut latest, mut stale) = (None, 0);
    for round in 1..settings.passes {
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
fn first_guide(
    topology: &Topology,
    all: &Tasks,
    settings: &Settings,
    load: f64,
    rng: &mut Xoshiro256PlusPlus,
) -> Guide {
    let view = View::new(all, Side::Outward);
    let workload = Workload::new(topology, &view);
    let mut ends = vec![0.0];
    settings.weights().into_iter().for_each(|weight| ends.push(ends[ends.len() - 1] + f64::from(weight)));
    let (mut tails, mut starts) = (vec![0.0f64; all.values.len()], vec![0.0; all.tasks.len()]);
    let mut place = (None, 0.0);
    for (task, start) in all.tasks.iter().zip(&mut starts).rev() {
        if place.0 != Some(task.chunk) {
            let piece = task.chunk.index() % settings.pieces as usize;
            place = (Some(task.chunk), rng.random_range(ends[piece]..ends[piece + 1]) / ends[ends.len() - 1]);
        }
        let pace = workload.pace(task.channel);
        let tail = pace.lag + pace.per_byte * task.bytes.0 as f64 + tails[task.values[1] as usize];
        tails[task.values[0] as usize] = tail.max(tails[task.values[0] as usize]);
        *start = load * place.1 - settings.tail_weight * tail;
    }
    let least = starts.iter().copied().fold(0.0, f64::min);
    Guide {
        starts: starts.iter().map(|start| Picos((start - least) as u64)).collect(),
        dues: Vec::new(),
        end: Picos(load as u64),
    }
}
