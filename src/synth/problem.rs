//! What every engine of one search shares.

use super::cost::{CHUNK_BYTES, Cost, FABRIC_BYTES, LISTED_BYTES};
use super::scale::Scale;
use super::{Effort, Options};
use crate::judge::bound::{Bound, brief_bound, lower_bound, quick_bound, sketch_bound};
use crate::model::collective::{Chunking, Job, Kind, Layout};
use crate::model::schedule::Transfers;
use crate::model::topology::{LinkId, Symmetry, Topology};
use crate::support::units::Picos;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// Past this many moves a job is large. By hand: the textbook algorithms then take many times as long as matching.
const MANY_MOVES: f64 = 1e5;

/// Past so many ranks, so many times the bound is near. By hand.
const MANY_RANKS: usize = 64;
const NEAR_GAP: f64 = 1.04;

/// Late in a search, so many times the gap is enough. By hand: late gains are small.
const LATE_GAP: u64 = 4;

/// The work on a symmetric tree grows with the size of a block, so larger ones gain nothing. By hand.
const MAX_BLOCK: u32 = 256;

/// From so many NPUs on, relays are worth more work if the bound without them is so many times as high. By hand.
const RELAYS_FROM: usize = 128;
const RELAYS_GAIN: f64 = 1.05;

/// The work of the lower bound, whose searches are capped but whose set-up is not. Measured.
fn bound_work(nodes: usize, links: usize) -> f64 {
    (100.0 * links as f64 * nodes as f64).min(1.5e8) + 2e3 * links as f64
}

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
    /// Whether this is a side search, for which a brief bound will do.
    pub is_brief: bool,
    /// Whether it is one of so many that a sketch of the bound must do.
    pub is_sketch: bool,
}

impl Budget {
    /// By hand: a fifth of a second, about a second, and half a minute.
    pub fn of(effort: Effort) -> Self {
        let normal = Self {
            work: 1.35e9,
            candidates: 48,
            gap: 0.005,
            strict: false,
            searches_bound: true,
            is_brief: false,
            is_sketch: false,
        };
        match effort {
            Effort::Quick => Self { work: 2.5e8, candidates: 4, gap: 0.02, ..normal },
            Effort::Normal => normal,
            Effort::Thorough => Self { work: 4e10, candidates: 400, gap: 0.001, ..normal },
        }
    }

    /// For a search that is only a part of the work.
    pub fn share(self, share: f64) -> Self {
        Self {
            work: self.work * share,
            candidates: (f64::from(self.candidates) * share).ceil() as u32,
            is_brief: share < 1.0,
            ..self
        }
    }

    /// A quick search that spends no more than `work`, the bound's included.
    pub fn within(work: f64) -> Self {
        Self { work, strict: true, ..Self::of(Effort::Quick) }
    }

    /// As [`Self::within`], with a sketch of the bound on top.
    pub(super) fn sketch(work: f64) -> Self {
        Self { is_sketch: true, is_brief: true, ..Self::within(work) }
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

impl Goal {
    /// A time that ends a search which is well under way.
    pub fn late_enough(self) -> Picos {
        self.bound + (self.enough - self.bound) * LATE_GAP
    }
}

/// What the engines see of reducing switches. A fabric without any has only the plain view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// They only forward.
    Plain,
    /// They are NPUs that relay.
    Lifted,
    /// They are what they are, which only the in-switch all-reduce knows.
    Real,
}

pub struct Problem<'a> {
    pub topology: &'a Arc<Topology>,
    pub job: &'a Job,
    pub view: View,
    /// Whether the real view has had its turn before this one.
    pub follows_real_view: bool,
    pub chunking: Chunking,
    /// Fitted to the size of the fabric.
    pub budget: Budget,
    pub scale: Scale,
    options: &'a Options,
    /// As it was asked for.
    asked: Budget,
    /// Which variant of the job this is, for the log.
    variant: &'static str,
    bound: OnceLock<Bound>,
    symmetry: OnceLock<Option<Arc<Symmetry>>>,
    two_phase_ratio: OnceLock<f64>,
    gains_from_relays: OnceLock<bool>,
}

impl fmt::Display for Problem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { job, variant, .. }, faults) = (self, self.topology.intact().map_or("", |_| ", faults"));
        write!(f, "{} of {} on {} ranks{faults}{variant}", job.kind, job.size, job.ranks())
    }
}

impl<'a> Problem<'a> {
    pub fn new(
        (topology, job): (&'a Arc<Topology>, &'a Job),
        chunking: Chunking,
        options: &'a Options,
        asked: Budget,
    ) -> Self {
        let (mut budget, bound, bound_work) =
            (asked, OnceLock::new(), bound_work(topology.nodes(), topology.links().len()));
        if !budget.strict {
            // By hand: from 160 NPUs to 1,024 the work grows with their square root.
            // Past that, 16 times as many get 8 times as much.
            let npus = f64::from(topology.npus());
            let root = (npus / 1024.0).max(1.0).sqrt();
            budget.work *= (npus / 160.0).clamp(1.0, 6.4).sqrt() * root * root.sqrt();
        }
        let pays_for_bound = budget.strict && !budget.is_sketch;
        if !budget.searches_bound || (pays_for_bound && 2.0 * bound_work > budget.work) {
            bound.get_or_init(|| quick_bound(topology, job));
        } else if pays_for_bound {
            budget.work -= bound_work;
        }
        Self {
            topology,
            job,
            view: if topology.reducing_switches().is_empty() { View::Plain } else { View::Real },
            follows_real_view: false,
            chunking,
            budget,
            scale: Scale::new(topology, job),
            options,
            asked,
            variant: "",
            bound,
            symmetry: OnceLock::new(),
            two_phase_ratio: OnceLock::new(),
            gains_from_relays: OnceLock::new(),
        }
    }

    /// The same job in another view of the fabric.
    pub fn in_view(&self, view: View, topology: &'a Arc<Topology>, job: &'a Job) -> Self {
        let variant = if view == View::Lifted { ", lifted view" } else { ", plain view" };
        Self { view, variant, ..Self::new((topology, job), self.chunking, self.options, self.asked) }
    }

    /// Some of the groups on their own links, with so much `work`.
    pub fn part(&self, topology: &'a Arc<Topology>, job: &'a Job, work: f64) -> Self {
        let part = Self::new((topology, job), self.chunking, self.options, Budget { work, ..self.budget });
        Self { variant: ", one part", ..part }
    }

    /// Takes the bound of a problem that allows all of this one's schedules, and saves the search for its own.
    pub fn share_bound(&self, looser: &Problem<'_>) {
        self.bound.get_or_init(|| looser.bound().clone());
    }

    /// The lower bound, found when it is first asked for.
    pub fn bound(&self) -> &Bound {
        // On a large fabric, the full search for it would take longer than a quick search for a schedule.
        let is_brief = self.budget.is_brief || self.is_hurried() && self.job.groups.len() > 1;
        self.bound
            .get_or_init(|| if is_brief { self.brief_bound(self.job) } else { lower_bound(self.topology, self.job) })
    }

    fn brief_bound(&self, job: &Job) -> Bound {
        if self.budget.is_sketch { sketch_bound(self.topology, job) } else { brief_bound(self.topology, job) }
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
    pub fn two_phase_ratio(&self) -> f64 {
        *self.two_phase_ratio.get_or_init(|| {
            let gathering = self.gathering_bound(self.job.relay) - self.topology.startup();
            2.0 * gathering.0 as f64 / self.goal().bound.0.max(1) as f64
        })
    }

    /// Whether the ranks' own links fall short on a large fabric, as in servers of which only some GPUs are ranks.
    pub fn gains_from_relays(&self) -> bool {
        *self.gains_from_relays.get_or_init(|| {
            let (npus, bound) = (self.topology.healthy_npus().count(), |relay| self.gathering_bound(relay).0 as f64);
            self.job.relay && self.job.ranks() < npus && npus >= RELAYS_FROM && bound(false) > RELAYS_GAIN * bound(true)
        })
    }

    fn gathering_bound(&self, relay: bool) -> Picos {
        self.brief_bound(&Job { kind: Kind::AllGather, relay, ..self.job.clone() }).time
    }

    /// Blocks of several NPUs are for clusters: on direct links alone, matching does better.
    pub fn symmetry(&self) -> Option<&Arc<Symmetry>> {
        let max_block = if self.topology.switches().is_empty() { 1 } else { MAX_BLOCK };
        self.symmetry.get_or_init(|| Symmetry::find(self.topology, max_block).map(Arc::new)).as_ref()
    }

    /// Whether a default search of many ranks is so near the bound at `best` that the slower engines are left out.
    pub fn is_not_worth_more(&self, best: Picos) -> bool {
        let gap = if self.budget.is_brief { NEAR_GAP * NEAR_GAP } else { NEAR_GAP };
        self.options.effort != Effort::Thorough
            && (self.job.ranks() > MANY_RANKS || self.budget.is_sketch)
            && best < Picos::NEVER
            && best.0 as f64 <= gap * self.bound().time.0 as f64
    }

    /// Whether this is a quick search of a large job.
    pub fn is_hurried(&self) -> bool {
        self.options.effort == Effort::Quick && self.is_large()
    }

    /// Each share in so many equal pieces.
    pub fn even_layout(&self, pieces: u32) -> Layout {
        Layout::cut(self.job, &vec![1; pieces as usize])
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
        self.scale.moves * f64::from(self.least_pieces()) > MANY_MOVES
    }

    /// The cost of `work` on `moves` of so many `bytes_each`, with the tables that every schedule of `pieces` needs.
    pub fn cost(&self, work: f64, pieces: u32, moves: f64, bytes_each: f64) -> Cost {
        let (topology, chunks) = (self.topology, self.job.share_count() as f64 * f64::from(pieces));
        // The verifier keeps a bit for each NPU and chunk, or else one for each move.
        let tables = chunks * CHUNK_BYTES + (chunks * f64::from(topology.npus()) / 8.0).min(64.0 * moves);
        let listed = if bytes_each < LISTED_BYTES { chunks } else { moves };
        let fabric = FABRIC_BYTES * (topology.nodes() + topology.links().len()) as f64;
        let bytes = fabric + moves * bytes_each + tables;
        // No memory is enough for more entries than a list can number.
        Cost { work, moves, bytes: if listed < Transfers::LIMIT as f64 / 8.0 { bytes } else { bytes.max(1e15) } }
    }
}
