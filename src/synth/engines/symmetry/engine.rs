//! Symmetry's search: one wave of a few chunk counts.

use crate::judge::bound::quick_bound;
use crate::model::collective::Kind;
use crate::model::topology::{NodeId, Symmetry};
use crate::support::units::Picos;
use crate::synth::engine::{Candidate, Cost, Engine, Started, Turn};
use crate::synth::pipeline::Pipeline;
use crate::synth::problem::{Goal, Problem};
use crate::synth::timed::Timed;
use std::sync::Arc;

/// The multiples of the balanced piece count that it tries. By hand.
const FINENESS: [f64; 4] = [0.5, 1.0, 2.0, 4.0];

/// How often an all-to-all's chunks are offered new paths. By hand.
const SWEEPS: u32 = 3;

/// The bytes for each move, with the judges'. Measured.
const MOVE_BYTES: f64 = 400.0;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let Problem { topology, job, .. } = problem;
    if job.kind.has_root() || job.kind == Kind::Custom {
        return Err("it needs a collective that treats all ranks alike");
    }
    if !matches!(&job.groups[..], [ranks] if ranks.iter().copied().eq((0..topology.npus()).map(NodeId))) {
        return Err("it needs one group of all NPUs, in order");
    }
    let symmetry = problem.symmetry().ok_or("the fabric does not look the same from every NPU or server")?.clone();
    Ok(Box::new(Symmetric { problem, symmetry, has_proposed: false }))
}

struct Symmetric<'a> {
    problem: &'a Problem<'a>,
    symmetry: Arc<Symmetry>,
    has_proposed: bool,
}

impl<'a> Engine<'a> for Symmetric<'a> {
    fn least_cost(&self) -> Cost {
        self.cost(&self.coarsest(0), 0)
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        if std::mem::replace(&mut self.has_proposed, true) {
            return Vec::new();
        }
        // The full bound would take longer than this engine does.
        let problem = self.problem;
        let bound = quick_bound(problem.topology, problem.job).time - problem.topology.startup();
        let goal = Goal { bound, enough: bound + Picos(bound.0 / 1000) };
        let mut left = turn.work;
        let is_affordable = |&sweeps: &u32| self.cost(&self.coarsest(sweeps), sweeps).work <= left;
        let sweeps = (1..=SWEEPS).rev().find(is_affordable).unwrap_or(0);
        let mut chosen = vec![(self.coarsest(sweeps), sweeps)];
        left -= self.cost(&chosen[0].0, sweeps).work;
        for fineness in FINENESS.into_iter().filter(|_| problem.fixed_pieces().is_none()) {
            let next = Pipeline::new((problem.scale.balanced_pieces(bound) * fineness).round() as u32);
            let work = self.cost(&next, SWEEPS).work;
            if next.pieces > chosen[chosen.len() - 1].0.pieces && work <= left {
                left -= work;
                chosen.push((next, SWEEPS));
            }
        }
        let candidate = |(pipeline, sweeps): (Pipeline, u32)| {
            let (symmetry, Problem { topology, job, .. }) = (self.symmetry.clone(), problem);
            Candidate::new(self.cost(&pipeline, sweeps), move |worker| {
                let progress = |share| (worker.progress)(share / f64::from(pipeline.passes));
                let draft =
                    super::schedule(topology, &symmetry, job, (&pipeline, sweeps), goal, problem.seed(0), &progress);
                draft.map(|draft| Timed::folded(&draft, pipeline.weights())).transpose()
            })
        };
        chosen.into_iter().map(candidate).collect()
    }
}

impl Symmetric<'_> {
    /// The fewest pieces, with passes to match the sweeps.
    fn coarsest(&self, sweeps: u32) -> Pipeline {
        let usual = Pipeline::new(self.problem.least_pieces());
        Pipeline { taper: (0, 0), passes: usual.passes * (1 + sweeps) / (1 + SWEEPS), ..usual }
    }

    fn cost(&self, pipeline: &Pipeline, sweeps: u32) -> Cost {
        let Problem { topology, job, scale, .. } = self.problem;
        let moves = scale.moves / f64::from(self.symmetry.order()) * f64::from(pipeline.pieces);
        let block = f64::from(self.symmetry.block());
        // The factors are measured.
        let searched_links = if job.kind.is_personal() { (1 + sweeps as usize) * topology.links().len() } else { 0 };
        let work = moves * (1500.0 + 250.0 * f64::from(pipeline.passes) + 40.0 * (block - 1.0))
            + 1200.0 * (block / 8.0).max(1.0) * searched_links as f64;
        self.problem.cost(work, 0, moves, MOVE_BYTES)
    }
}
