//! Matching's search: a flood with merged messages, and one without.

use super::flood::Flood;
use super::merging::Merging;
use super::round_bound::{fill_time, round_bound};
use super::{Keeps, keeps};
use crate::model::collective::{Job, Layout};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::cost::LISTED_BYTES;
use crate::synth::engine::{Candidate, Cost, Engine, Started, Turn};
use crate::synth::problem::Problem;
use crate::synth::reach;
use std::sync::Arc;

/// Merged messages start at scattered times, and each takes so many times the work. Measured.
const SCATTER: f64 = 3.5;

/// The share of the budget for finer pieces. By hand. From a root only many pieces fill a deep fabric, and no other engine
/// can afford as many, so they may take it all.
const PIECES_SHARE: f64 = 0.0625;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let Problem { topology, job, .. } = problem;
    if job.kind.phases() == 0 || job.groups.len() > 1 {
        return Err("it needs one group, and a collective that reduces over it or spreads to it");
    }
    if !topology.switches().is_empty() && !joins_directly(topology, job) {
        return Err("it uses no switches, and the ranks need them");
    }
    // From a root, long messages are no better than fewer pieces.
    let merging = (!job.kind.has_root()).then(|| Merging::new(topology, job));
    let merging =
        merging.filter(|merging| merging.fits(1.5 * share_wire(topology, job) / f64::from(problem.least_pieces())));
    Ok(Box::new(Matching { problem, merging, has_merged: false, has_tried_single: false }))
}

/// The wire time of a whole share on an average link, in picoseconds.
fn share_wire(topology: &Topology, job: &Job) -> f64 {
    let speeds = topology.working_links().iter().map(|&id| 1.0 / topology.link(id).per_byte());
    job.share_bytes(job.groups[0].len()).0 as f64 * speeds.len() as f64 / speeds.sum::<f64>()
}

fn joins_directly(topology: &Topology, job: &Job) -> bool {
    let mut parts = topology.to_builder();
    parts.links.retain(|link| topology.is_npu(link.from) && topology.is_npu(link.to));
    parts.build().is_ok_and(|direct| reach::check(&direct, job).is_ok())
}

struct Matching<'a> {
    problem: &'a Problem<'a>,
    /// `None` if no two chunks would fit in a message.
    merging: Option<Merging>,
    has_merged: bool,
    has_tried_single: bool,
}

impl<'a> Engine<'a> for Matching<'a> {
    fn least_cost(&self) -> Cost {
        self.cost(self.problem.least_pieces(), self.merging)
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        // Merging comes first where its speed matters. A small job is often settled by a first flood without it.
        if self.merging.is_some() && !self.has_merged && (self.problem.is_large() || self.has_tried_single) {
            self.has_merged = true;
            return vec![self.candidate(self.problem.least_pieces(), self.merging)];
        } else if std::mem::replace(&mut self.has_tried_single, true) {
            return Vec::new();
        }
        let (promise, pieces) = self.promising_pieces(turn.work);
        let may_win = !self.has_merged || promise < turn.best || turn.best == Picos::NEVER;
        Vec::from_iter(may_win.then(|| self.candidate(pieces, None)))
    }
}

impl<'a> Matching<'a> {
    fn cost(&self, pieces: u32, merging: Option<Merging>) -> Cost {
        let Problem { topology, job, .. } = self.problem;
        let moves =
            job.share_count() as f64 * f64::from(job.kind.phases()) * f64::from(pieces) * f64::from(topology.npus());
        // Measured.
        let (work_per_message, work_per_move, bytes_per_move) = match keeps(topology, job) {
            Keeps::Nothing => (110.0, 20.0, 0.5),
            Keeps::Orders => (400.0, 50.0, 7.0),
            Keeps::Everything => (700.0, 200.0, LISTED_BYTES),
        };
        let wire = || share_wire(topology, job) / f64::from(pieces);
        let messages = merging.map_or(1.0, |merging| SCATTER / merging.mean_chunks(wire()));
        self.problem.cost(moves * (messages * work_per_message + work_per_move), pieces, moves, bytes_per_move)
    }

    /// The best time that a chunk count promises without merging, of those that cost little, and that count.
    fn promising_pieces(&self, left: f64) -> (Picos, u32) {
        let Problem { topology, job, budget, .. } = self.problem;
        let work = left.min(budget.work * if job.kind.has_root() { 1.0 } else { PIECES_SHARE });
        let finer = [2, 3, 4, 5, 6, 8, 12, 16, 24].into_iter().chain((5..=12).map(|power| 1 << power));
        let finer =
            finer.filter(|&pieces| self.problem.fixed_pieces().is_none() && self.cost(pieces, None).work <= work);
        let phases = u64::from(job.kind.phases());
        let promise = |layout: Layout| round_bound(topology, &layout) * phases + fill_time(topology, &layout);
        let tried = finer.chain([self.problem.least_pieces()]);
        tried.map(|pieces| (promise(self.problem.even_layout(pieces)), pieces)).min().unwrap_or_default()
    }

    fn candidate(&self, pieces: u32, merging: Option<Merging>) -> Candidate<'a> {
        let problem = self.problem;
        Candidate::new(self.cost(pieces, merging), move |worker| {
            let layout = Arc::new(problem.even_layout(pieces));
            let (topology, merging) = (problem.topology.clone(), merging.unwrap_or_default());
            let flood = Flood { topology, layout, merging, seed: problem.seed(0) };
            super::schedule(flood, worker.spare_core, worker.progress).map(Some)
        })
    }
}
