//! Matching's search: a flood with merged messages and one without. Where the chunk count is fixed, the second restarts
//! until the round bound is met.

use super::flood::Flood;
use super::merging::Merging;
use super::round_bound::{fill_time, round_bound};
use super::{Keeps, keeps};
use crate::model::collective::{Job, Layout};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::cost::LISTED_BYTES;
use crate::synth::engine::{Candidate, Cost, Engine, Started, Turn, WAVE};
use crate::synth::problem::{Budget, Problem};
use crate::synth::reach;
use std::cell::OnceCell;
use std::sync::Arc;

/// Merged messages start at scattered times, and each takes so many times the work. Measured.
const SCATTER: f64 = 3.5;

/// A merged flood cuts a share until the slowest NPU's links have so many chunks each. By hand: one more or less is then
/// half the gap that ends a normal search.
const CHUNKS_PER_LINK: f64 = 400.0;

/// But into no piece of fewer bytes, since pieces are padded to whole elements. By hand.
const LEAST_PIECE: u64 = 4096;

/// The most pieces, and the share of the budget that they may take. By hand.
const MOST_PIECES: u32 = 256;
const PIECES_SHARE: f64 = 0.0625;

/// From a root only many pieces fill a deep fabric, and no other engine can afford as many, so they may take it all.
const MOST_ROOTED_PIECES: u32 = 4096;

/// Restarts run within this multiple of the round bound, on this share of the budget. By hand.
const RESTART_GAP: f64 = 1.25;
const RESTART_SHARE: f64 = 0.25;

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
    Ok(Box::new(Matching { problem, merging, has_merged: false, rounds: OnceCell::new(), proposals: 0 }))
}

fn joins_directly(topology: &Topology, job: &Job) -> bool {
    let mut parts = topology.to_builder();
    parts.links.retain(|link| topology.is_npu(link.from) && topology.is_npu(link.to));
    parts.build().is_ok_and(|direct| reach::check(&direct, job).is_ok())
}

struct Matching<'a> {
    problem: &'a Problem<'a>,
    merging: Option<Merging>,
    has_merged: bool,
    /// The round bound of a fixed chunk count.
    rounds: OnceCell<Picos>,
    /// Of floods without merging.
    proposals: u32,
}

impl<'a> Engine<'a> for Matching<'a> {
    fn least_cost(&self) -> Cost {
        self.cost(self.problem.least_pieces(), self.merged().map(|merged| merged.1))
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        // Merging comes first where its speed matters. A small job is often settled by a first flood without it.
        if !self.has_merged && (self.problem.is_large() || self.proposals > 0) {
            self.has_merged = true;
            if let Some((pieces, merging)) = self.merged() {
                return vec![self.candidate(pieces, Some(merging), 0)];
            }
        }
        self.unmerged(turn)
    }
}

impl<'a> Matching<'a> {
    fn rounds(&self, pieces: u32) -> Picos {
        *self.rounds.get_or_init(|| round_bound(self.problem.topology, &self.problem.even_layout(pieces)))
    }

    /// The wire time of a whole share on an average link, in picoseconds.
    fn share_wire(&self) -> f64 {
        let Problem { topology, job, .. } = self.problem;
        let speeds = topology.working_links().iter().map(|&id| 1.0 / topology.link(id).per_byte());
        job.share_bytes(job.groups[0].len()).0 as f64 * speeds.len() as f64 / speeds.sum::<f64>()
    }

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
        let wire = || self.share_wire() / f64::from(pieces);
        let messages = merging.map_or(1.0, |merging| SCATTER / merging.mean_chunks(wire()));
        self.problem.cost(moves * (messages * work_per_message + work_per_move), pieces, moves, bytes_per_move)
    }

    /// The pieces and the merging of the merged flood, unless no two chunks would fit in a message.
    fn merged(&self) -> Option<(u32, Merging)> {
        let (Problem { topology, job, budget, .. }, merging) = (self.problem, self.merging?);
        let pieces = self.problem.fixed_pieces().unwrap_or_else(|| {
            let ranks = &job.groups[0];
            let degree = ranks.iter().map(|&npu| topology.incoming(npu).len()).min().unwrap_or(1);
            let wanted = (CHUNKS_PER_LINK * degree as f64 / ranks.len() as f64) as u32;
            let most = job.share_bytes(ranks.len()).0 / LEAST_PIECE;
            let is_cheap = |pieces| self.cost(pieces, Some(merging)).work <= budget.work * PIECES_SHARE;
            (2..=wanted).rev().find(|&pieces| u64::from(pieces) <= most && is_cheap(pieces)).unwrap_or(1)
        });
        merging.fits((1.5 * self.share_wire() / f64::from(pieces)) as f32).then_some((pieces, merging))
    }

    /// The next floods with one chunk to a message.
    fn unmerged(&mut self, &Turn { best, work: left, .. }: &Turn) -> Vec<Candidate<'a>> {
        self.proposals += 1;
        let Some(pieces) = self.problem.fixed_pieces() else {
            let promising = (self.proposals == 1).then(|| self.promising_pieces(left));
            let may_win = promising.filter(|&(promise, _)| !self.has_merged || promise < best || best == Picos::NEVER);
            return Vec::from_iter(may_win.map(|(_, pieces)| self.candidate(pieces, None, 0)));
        };
        let trials = match self.proposals {
            1 if self.has_merged && best <= self.rounds(pieces) * self.problem.job.kind.phases().into() => 0..0,
            1 => 0..1,
            // Restarts close a gap of a round or two. A wider one is the fabric's or the collective's doing.
            _ if self.problem.job.kind.phases() > 1 || best <= self.rounds(pieces) => 0..0,
            _ if best.0 as f64 > self.rounds(pieces).0 as f64 * RESTART_GAP => 0..0,
            wave => {
                let Budget { work, candidates, .. } = self.problem.budget;
                let affordable = (work * RESTART_SHARE / self.cost(pieces, None).work) as u32;
                let first = 1 + (wave - 2) * WAVE as u32;
                first..(first + WAVE as u32).min(candidates).min(affordable.saturating_add(1))
            }
        };
        trials.map(|trial| self.candidate(pieces, None, trial)).collect()
    }

    /// The best time that a chunk count promises without merging, of those that cost little, and that count.
    fn promising_pieces(&self, left: f64) -> (Picos, u32) {
        let Problem { topology, job, budget, .. } = self.problem;
        let (most, share) = if job.kind.has_root() { (MOST_ROOTED_PIECES, 1.0) } else { (MOST_PIECES, PIECES_SHARE) };
        let counts = [1, 2, 3, 4, 5, 6, 8, 12, 16, 24].into_iter().chain((5..=12).map(|power| 1 << power));
        let is_cheap = |pieces| pieces <= most && self.cost(pieces, None).work <= left.min(budget.work * share);
        let phases = u64::from(job.kind.phases());
        let promise = |layout: Layout| round_bound(topology, &layout) * phases + fill_time(topology, &layout);
        let tried = counts.filter(|&pieces| pieces == 1 || is_cheap(pieces));
        tried.map(|pieces| (promise(self.problem.even_layout(pieces)), pieces)).min().unwrap_or_default()
    }

    fn candidate(&self, pieces: u32, merging: Option<Merging>, trial: u32) -> Candidate<'a> {
        let problem = self.problem;
        Candidate::new(self.cost(pieces, merging), move |worker| {
            let layout = Arc::new(problem.even_layout(pieces));
            let (topology, merging) = (problem.topology.clone(), merging.unwrap_or_default());
            let flood = Flood { topology, layout, merging, seed: problem.seed(trial) };
            super::schedule(flood, worker.spare_core, worker.progress).map(Some)
        })
    }
}
