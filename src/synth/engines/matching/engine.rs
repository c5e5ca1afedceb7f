//! Matching's search: a flood with merged messages and one without. Where the chunk count is fixed, the second restarts
//! until the round bound is met.

use super::flood::Flood;
use super::merging::Merging;
use super::round_bound::{fill_time, round_bound};
use super::{Keeps, keeps};
use crate::model::collective::{Job, Layout};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::engine::{Candidate, Cost, Engine, Standing, Started};
use crate::synth::problem::{Budget, Problem};
use crate::synth::tuning::matching as tuning;
use crate::synth::{Stop, reach};
use std::cell::OnceCell;
use std::sync::Arc;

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
    Ok(Box::new(Matching {
        problem,
        merging,
        has_waited: false,
        has_merged: false,
        rounds: OnceCell::new(),
        proposals: 0,
    }))
}

fn joins_directly(topology: &Topology, job: &Job) -> bool {
    let mut parts = topology.to_builder();
    parts.links.retain(|link| topology.is_npu(link.from) && topology.is_npu(link.to));
    parts.build().is_ok_and(|direct| reach::check(&direct, job).is_ok())
}

struct Matching<'a> {
    problem: &'a Problem<'a>,
    merging: Option<Merging>,
    has_waited: bool,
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

    fn propose(&mut self, standing: &Standing) -> Vec<Candidate<'a>> {
        let problem = self.problem;
        if problem.job.kind.phases() == 2 && problem.is_shared_out() && problem.in_turn() > tuning::IN_TURN {
            let promise = problem.in_turn() * problem.goal().bound.0 as f64;
            if !std::mem::replace(&mut self.has_waited, true) || promise >= standing.best.0 as f64 {
                return Vec::new();
            }
        }
        // Merging comes first where its speed matters. A small job is often settled by a first flood without it.
        if !self.has_merged && (self.problem.is_large() || self.proposals > 0) {
            self.has_merged = true;
            if let Some((pieces, merging)) = self.merged() {
                return vec![self.candidate(pieces, Some(merging), 0)];
            }
        }
        self.unmerged(standing)
    }

    /// The round bound says nothing of merged messages. On a small job where those may pay, the search goes on.
    fn settles(&self, best: Picos) -> Option<Stop> {
        let Problem { topology, job, .. } = self.problem;
        let pieces = self.problem.fixed_pieces()?;
        let is_final = match self.problem.is_large() {
            true => best <= self.rounds(pieces),
            false => {
                best == self.rounds(pieces)
                    && crate::synth::engines::gossip::weight(topology, job) >= tuning::SMALL_CHUNK * f64::from(pieces)
            }
        };
        is_final.then_some(Stop::MetRoundBound)
    }
}

impl<'a> Matching<'a> {
    fn layout(&self, pieces: u32) -> Layout {
        Layout::cut(self.problem.job, &vec![1; pieces as usize])
    }

    fn rounds(&self, pieces: u32) -> Picos {
        *self.rounds.get_or_init(|| round_bound(self.problem.topology, &self.layout(pieces)))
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
        let (per_message, per_move, bytes) = match keeps(topology, job) {
            Keeps::Nothing => tuning::STREAMED,
            Keeps::Orders => tuning::REPLAYED,
            Keeps::Everything => tuning::LISTED,
        };
        let wire = || self.share_wire() / f64::from(pieces);
        let messages = merging.map_or(1.0, |merging| tuning::SCATTER / merging.mean_chunks(wire()));
        self.problem.cost(moves * (messages * per_message + per_move), pieces, moves, bytes)
    }

    /// The pieces and the merging of the merged flood, unless no two chunks would fit in a message.
    fn merged(&self) -> Option<(u32, Merging)> {
        let (Problem { topology, job, budget, .. }, merging) = (self.problem, self.merging?);
        let pieces = self.problem.fixed_pieces().unwrap_or_else(|| {
            let ranks = &job.groups[0];
            let degree = ranks.iter().map(|&npu| topology.incoming(npu).len()).min().unwrap_or(1);
            let wanted = (tuning::CHUNKS_PER_LINK * degree as f64 / ranks.len() as f64) as u32;
            let most = job.share_bytes(ranks.len()).0 / tuning::LEAST_PIECE;
            let is_cheap = |pieces| self.cost(pieces, Some(merging)).work <= budget.work * tuning::PIECES.1;
            (2..=wanted).rev().find(|&pieces| u64::from(pieces) <= most && is_cheap(pieces)).unwrap_or(1)
        });
        merging.fits((1.5 * self.share_wire() / f64::from(pieces)) as f32).then_some((pieces, merging))
    }

    /// The next floods with one chunk to a message.
    fn unmerged(&mut self, &Standing { best, left, .. }: &Standing) -> Vec<Candidate<'a>> {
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
            _ if best.0 as f64 > self.rounds(pieces).0 as f64 * tuning::RESTART_GAP => 0..0,
            wave => {
                let Budget { work, candidates, .. } = self.problem.budget;
                let affordable = (work * tuning::RESTART_SHARE / self.cost(pieces, None).work) as u32;
                let first = 1 + (wave - 2) * tuning::RESTART_WAVE;
                first..(first + tuning::RESTART_WAVE).min(candidates).min(affordable.saturating_add(1))
            }
        };
        let mut candidates: Vec<_> = trials.map(|trial| self.candidate(pieces, None, trial)).collect();
        // A merged flood that ran whatever it cost and missed the round bound must not stand in for this one.
        if let (1, [first]) = (self.proposals, &mut candidates[..])
            && self.has_merged
            && self.merged().is_some()
            && !self.problem.budget.strict
        {
            first.cost.work = first.cost.work.min(left);
        }
        candidates
    }

    /// The best time that a chunk count promises without merging, of those that cost little, and that count.
    fn promising_pieces(&self, left: f64) -> (Picos, u32) {
        let Problem { topology, job, budget, .. } = self.problem;
        let (most, share) = if job.kind.has_root() { tuning::ROOTED_PIECES } else { tuning::PIECES };
        let counts = [1, 2, 3, 4, 5, 6, 8, 12, 16, 24].into_iter().chain((5..=12).map(|power| 1 << power));
        let is_cheap = |pieces| pieces <= most && self.cost(pieces, None).work <= left.min(budget.work * share);
        let phases = u64::from(job.kind.phases());
        let promise = |layout: Layout| round_bound(topology, &layout) * phases + fill_time(topology, &layout);
        let tried = counts.filter(|&pieces| pieces == 1 || is_cheap(pieces));
        tried.map(|pieces| (promise(self.layout(pieces)), pieces)).min().unwrap_or_default()
    }

    fn candidate(&self, pieces: u32, merging: Option<Merging>, trial: u32) -> Candidate<'a> {
        let problem = self.problem;
        Candidate::new(self.cost(pieces, merging), move |worker| {
            let layout = Arc::new(Layout::cut(problem.job, &vec![1; pieces as usize]));
            let (topology, merging) = (problem.topology.clone(), merging.unwrap_or_default());
            let flood = Flood { topology, layout, merging, seed: problem.seed(trial) };
            super::schedule(flood, worker.spare_core, worker.progress).map(Some)
        })
    }
}
