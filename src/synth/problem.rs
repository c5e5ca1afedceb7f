//! What every engine of one search shares.

use super::cost::Cost;
use super::scale::Scale;
use super::tuning::portfolio as tuning;
use super::{Effort, Options, Solution, SynthError};
use crate::judge::bound::{Bound, brief_bound, lower_bound, quick_bound};
use crate::model::collective::{Chunking, Job, Kind};
use crate::model::schedule::Transfers;
use crate::model::topology::{LinkId, Topology};
use crate::support::units::Picos;
use std::sync::{Arc, OnceLock};

/// What a search may spend.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// In about a nanosecond of one core each.
    pub work: f64,
    /// The most candidates from one engine.
    pub candidates: u32,
    /// The gap to the lower bound that ends the search.
    pub gap: f64,
    /// Whether to give up rather than pass `work` for a first schedule.
    pub strict: bool,
    /// Whether the lower bound is worth a search.
    pub searches_bound: bool,
}

impl Budget {
    pub fn of(effort: Effort) -> Self {
        let (work, candidates, gap) = match effort {
            Effort::Quick => tuning::QUICK,
            Effort::Normal => tuning::NORMAL,
            Effort::Thorough => tuning::THOROUGH,
        };
        Self { work, candidates, gap, strict: false, searches_bound: true }
    }

    /// A quick search that spends no more than `work`, the bound's included.
    pub fn within(work: f64) -> Self {
        Self { work, strict: true, ..Self::of(Effort::Quick) }
    }

    /// For one textbook algorithm in a comparison: it is built if it is of a reasonable size, and needs no bound.
    pub fn for_comparison() -> Self {
        Self { searches_bound: false, ..Self::within(f64::MAX) }
    }
}

/// The times that an engine aims between, without the start-up time.
#[derive(Clone, Copy)]
pub struct Goal {
    pub bound: Picos,
    /// A time that needs no improving.
    pub enough: Picos,
}

/// Runs the portfolio on a problem, and tells of its progress. A strict budget may pay for no schedule.
pub type Solve = fn(&Problem<'_>, &(dyn Fn(f64) + Sync)) -> Result<Option<Solution>, SynthError>;

#[derive(Clone)]
pub struct Problem<'a> {
    pub topology: &'a Arc<Topology>,
    pub job: &'a Job,
    pub chunking: Chunking,
    pub options: &'a Options,
    pub budget: Budget,
    pub scale: Scale,
    /// A solution on the same fabric with fewer faults.
    pub related: Option<&'a Solution>,
    /// For an engine that splits the problem. A part is not split again.
    pub solve_part: Option<Solve>,
    /// Which engines may run, by name.
    pub roster: fn(&str) -> bool,
    bound: OnceLock<Bound>,
    in_turn: OnceLock<f64>,
}

impl<'a> Problem<'a> {
    pub fn new(
        (topology, job): (&'a Arc<Topology>, &'a Job),
        chunking: Chunking,
        options: &'a Options,
        mut budget: Budget,
    ) -> Self {
        let (bound, bound_work) = (OnceLock::new(), tuning::bound_work(topology.nodes(), topology.links().len()));
        if !budget.strict {
            budget.work *= tuning::growth(topology.npus());
        }
        if !budget.searches_bound || (budget.strict && 2.0 * bound_work > budget.work) {
            bound.get_or_init(|| quick_bound(topology, job));
        } else if budget.strict {
            budget.work -= bound_work;
        }
        Self {
            topology,
            job,
            chunking,
            options,
            budget,
            scale: Scale::new(topology, job),
            related: None,
            solve_part: None,
            roster: |_| true,
            bound,
            in_turn: OnceLock::new(),
        }
    }

    /// The same problem for fewer engines.
    pub fn with_roster(&self, roster: fn(&str) -> bool) -> Self {
        self.bound();
        Self { roster, ..self.clone() }
    }

    /// Takes the bound of a problem that allows all of this one's schedules, and saves the search for its own.
    pub fn share_bound(&self, looser: &Problem<'_>) {
        self.bound.get_or_init(|| looser.bound().clone());
    }

    /// The lower bound, found when it is first asked for.
    pub fn bound(&self) -> &Bound {
        // On a large fabric, the full search for it would take longer than a quick search for a schedule.
        let is_brief = self.options.effort == Effort::Quick && self.is_large() && self.job.groups.len() > 1;
        self.bound.get_or_init(|| if is_brief { brief_bound } else { lower_bound }(self.topology, self.job))
    }

    /// The bound, without a search for it that nobody has needed.
    pub fn bound_in_hand(&self) -> Bound {
        self.bound.get().cloned().unwrap_or_else(|| quick_bound(self.topology, self.job))
    }

    /// The links that set the bound, or all if latency does.
    pub fn bottleneck(&self) -> &[LinkId] {
        Some(&self.bound().links[..]).filter(|links| !links.is_empty()).unwrap_or(self.topology.working_links())
    }

    pub fn goal(&self) -> Goal {
        let bound = self.bound().time - self.topology.startup();
        Goal { bound, enough: Picos((bound.0 as f64 * (1.0 + self.budget.gap)) as u64) }
    }

    /// For an all-reduce: how many times the bound its two phases take at least, one after the other.
    pub fn in_turn(&self) -> f64 {
        *self.in_turn.get_or_init(|| {
            let gathering = brief_bound(self.topology, &Job { kind: Kind::AllGather, ..self.job.clone() }).time;
            2.0 * (gathering - self.topology.startup()).0 as f64 / self.goal().bound.0.max(1) as f64
        })
    }

    /// Whether it is large and the engines have the choice, so that one may leave it to those that suit it better.
    pub fn is_shared_out(&self) -> bool {
        self.is_large() && self.options.engine.is_none()
    }

    /// The seed of an engine's `trial`.
    pub fn seed(&self, trial: u32) -> u64 {
        self.options.seed.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(trial.into())
    }

    pub fn fixed_pieces(&self) -> Option<u32> {
        match self.chunking {
            Chunking::Fixed(pieces) => Some(pieces.get()),
            Chunking::Auto => None,
        }
    }

    pub fn least_pieces(&self) -> u32 {
        self.fixed_pieces().unwrap_or(1)
    }

    /// Whether even its coarsest schedule has very many moves.
    pub fn is_large(&self) -> bool {
        self.scale.moves * f64::from(self.least_pieces()) > tuning::MANY_MOVES
    }

    /// The cost of `work` on `moves` of so many `bytes_each`, with the tables that every schedule of `pieces` needs.
    pub fn cost(&self, work: f64, pieces: u32, moves: f64, bytes_each: f64) -> Cost {
        let (topology, chunks) = (self.topology, self.job.share_count() as f64 * f64::from(pieces));
        // The verifier keeps a bit for each NPU and chunk, or else one for each move.
        let tables = chunks * tuning::CHUNK_BYTES + (chunks * f64::from(topology.npus()) / 8.0).min(64.0 * moves);
        let listed = if bytes_each < tuning::LISTED_BYTES { chunks } else { moves };
        let fabric = tuning::FABRIC_BYTES * (topology.nodes() + topology.links().len()) as f64;
        let bytes = fabric + moves * bytes_each + tables;
        // No memory is enough for more entries than a list can number.
        Cost { work, moves, bytes: if listed < Transfers::LIMIT as f64 / 8.0 { bytes } else { bytes.max(1e15) } }
    }
}
