//! Which engine runs when, and on how much work. An engine itself says only what it cannot do.

use crate::support::units::Picos;
use crate::synth::cost::Cost;
use crate::synth::engine::Start;
use crate::synth::engines::{gossip, matching, overlay, paths, ports, routing, symmetry, textbook};
use crate::synth::problem::View::{Lifted, Plain, Real};
use crate::synth::problem::{Problem, View};
use Work::{Granted, OnTop};
use itertools::Itertools;

/// In the order of their turns. Those that cost least on a large job come first.
#[rustfmt::skip]
pub const ENGINES: &[Row] = &[
    Row { name: "symmetry",   start: symmetry::engine::start, work: Granted(symmetry), views: &[Plain] },
    Row { name: MATCHING,     start: matching::engine::start, work: Granted(matching), views: &[Plain, Lifted] },
    Row { name: "ports",      start: ports::engine::start,    work: Granted(ports),    views: &[Plain, Real] },
    Row { name: "gossip",     start: gossip::engine::start,   work: Granted(gossip),   views: &[Plain, Lifted] },
    Row { name: "overlay",    start: overlay::engine::start,  work: Granted(overlay),  views: &[Plain, Lifted] },
    Row { name: paths::NAME,  start: paths::engine::start,    work: Granted(the_rest), views: &[Plain] },
    Row { name: "routing",    start: routing::engine::start,  work: Granted(the_rest), views: &[Plain, Lifted] },
    Row { name: TEXTBOOK,     start: textbook::engine::start, work: OnTop,             views: &[Plain, Real] },
];

pub const MATCHING: &str = "matching";
pub const TEXTBOOK: &str = "textbook";

pub struct Row {
    pub name: &'static str,
    pub start: Start,
    pub work: Work,
    pub views: &'static [View],
}

pub enum Work {
    Granted(fn(&Situation<'_>) -> Grant),
    /// It runs however good the best schedule is, and on top of the budget: the result must be no slower than it.
    OnTop,
}

/// The work for all of an engine's candidates, or why it does not run now. What lies beyond the budget is an overdraft.
pub type Grant = Result<f64, &'static str>;

/// How the search stands for one engine.
pub struct Situation<'a> {
    pub problem: &'a Problem<'a>,
    /// The fastest time so far, or never.
    pub best: Picos,
    pub is_first_turn: bool,
    /// The candidates that it has run, the time of its best, and the work of its cheapest.
    pub tried: u32,
    pub own_best: Picos,
    pub least_work: f64,
}

impl Situation<'_> {
    /// Whether it is worth going on: not if, after so many `probes`, its best takes `behind` times the best of all.
    fn check_is_near(&self, probes: u32, behind: f64) -> Result<(), &'static str> {
        let is_tiny = Cost { moves: self.problem.scale.moves, ..Cost::default() }.is_tiny();
        let is_behind = self.tried >= probes && !is_tiny && self.own_best.0 as f64 > behind * self.best.0 as f64;
        if is_behind { Err("it is far behind") } else { Ok(()) }
    }
}

/// Symmetry's share of the budget. By hand: it is often the only engine that a strict budget pays for.
const SYMMETRY_SHARE: f64 = 0.25;
const STRICT_SYMMETRY_SHARE: f64 = 0.5;

/// With blocks of more NPUs, the engines that need no symmetry are as quick. By hand.
const LARGE_BLOCK: u32 = 64;

fn symmetry(&Situation { problem, least_work, .. }: &Situation<'_>) -> Grant {
    let work = problem.budget.work * if problem.budget.strict { STRICT_SYMMETRY_SHARE } else { SYMMETRY_SHARE };
    let has_large_blocks = problem.symmetry().is_some_and(|symmetry| symmetry.block() > LARGE_BLOCK);
    if has_large_blocks && problem.is_large() && least_work > work { Err("its blocks are too large") } else { Ok(work) }
}

/// Past so many ranks the work buys only a flood or two, and over spines or in two phases the overlay then does better
/// on shares of so many latencies. By hand.
const MANY_RANKS: usize = 512;
const LONG_SHARE: f64 = 16.0;

/// Past so many ranks, with each server on one leaf, a broadcast or a reduce needs most of the work for the overlay's
/// fine chunks. On rails, ports does better. By hand.
const MANY_FROM_ROOT: usize = 200;
const WIDE_SHARE: f64 = 0.8;

fn is_wide_from_root(Problem { topology, job, scale, .. }: &Problem<'_>) -> bool {
    let islands = topology.hierarchy().islands();
    let server = islands[job.groups[0][0].index()];
    let links = topology.working_links().iter().map(|&id| topology.link(id));
    let leaves = links.filter(|link| islands[link.from.index()] == server && islands[link.to.index()] != server);
    job.kind.has_root()
        && job.ranks() > MANY_FROM_ROOT
        && !scale.is_small_message()
        && leaves.map(|link| link.to).all_equal_value().is_ok_and(|leaf| !topology.is_npu(leaf))
}

fn suits_overlay(problem: &Problem<'_>) -> bool {
    let Problem { topology, job, scale, .. } = problem;
    job.ranks() > MANY_RANKS
        && scale.share_in_latencies > LONG_SHARE
        && (job.kind.phases() == 2 || topology.hierarchy().planes.len() > 1)
}

/// Matching does an all-reduce as two phases in turn. On a large one it goes last if those take so many times the bound.
/// By hand.
const SLOW_PHASES: f64 = 1.05;

fn matching(&Situation { problem, best, is_first_turn, .. }: &Situation<'_>) -> Grant {
    if problem.job.kind.phases() == 2 && problem.is_large() && problem.two_phase_ratio() > SLOW_PHASES {
        if is_first_turn {
            return Err("the engines that overlap an all-reduce's phases go first");
        } else if problem.two_phase_ratio() * problem.goal().bound.0 as f64 >= best.0 as f64 {
            return Err("its two phases in turn cannot beat the best");
        }
    }
    Ok(problem.budget.work)
}

/// Gossip's share of the budget. Past shares of so many latencies, it gives up if so many rules leave it so many times
/// the best. By hand.
const GOSSIP_SHARE: f64 = 0.5;
const FEW_LATENCIES: f64 = 4.0;
const GOSSIP_PROBES: u32 = 6;
const GOSSIP_BEHIND: f64 = 1.03;

fn gossip(situation @ &Situation { problem, .. }: &Situation<'_>) -> Grant {
    if !problem.scale.is_small_message() {
        return Err("it is for small messages");
    } else if problem.scale.share_in_latencies > FEW_LATENCIES {
        situation.check_is_near(GOSSIP_PROBES, GOSSIP_BEHIND)?;
    }
    Ok(problem.budget.work * GOSSIP_SHARE)
}

/// The overlay's share of the budget on a small job, where routing does better. By hand.
const SMALL_JOB_SHARE: f64 = 0.4;

/// If the best schedule is over so many times the bound, it may spend so much more than the budget.
/// It gives up if two leave it so many times the best. By hand.
const FAR_GAP: f64 = 1.25;
const FAR_OVERDRAFT: f64 = 0.6;
const OVERLAY_BEHIND: f64 = 1.5;

fn overlay(situation @ &Situation { problem, best, tried, .. }: &Situation<'_>) -> Grant {
    situation.check_is_near(2, OVERLAY_BEHIND)?;
    if !problem.is_large() && problem.is_not_worth_more(best) {
        return Err("on so many ranks, it could gain too little for its work");
    }
    let is_far = best < Picos::NEVER
        && !problem.scale.is_small_message()
        && best.0 as f64 > FAR_GAP * problem.bound().time.0 as f64;
    let share = match problem.is_large() {
        true if tried <= 1 => 1.0 + overlay::style::of(problem, false).overdraft,
        false
            if problem.view == Lifted
                && problem.job.kind.phases() == 2
                && problem.two_phase_ratio() > HOPELESS_PHASES =>
        {
            1.0
        }
        false if is_wide_from_root(problem) => WIDE_SHARE,
        false if is_far => 1.0 + FAR_OVERDRAFT,
        false if best < Picos::NEVER && !problem.gains_from_relays() => SMALL_JOB_SHARE,
        _ => 1.0,
    };
    Ok(problem.budget.work * share)
}

/// The ports engine's share of the budget: on a cluster, there if the overlay often wins, and on direct links alone
/// or within one server.
/// By hand.
const CLUSTER_SHARE: f64 = 0.7;
const CONTESTED_SHARE: f64 = 0.5;
const MINOR_SHARE: f64 = 0.15;

/// An all-reduce whose two phases in turn would take so many times the bound needs them overlapped. By hand.
const HOPELESS_PHASES: f64 = 1.25;

fn ports(&Situation { problem, is_first_turn, best, .. }: &Situation<'_>) -> Grant {
    let (is_cluster, islands) = (!problem.topology.switches().is_empty(), problem.topology.hierarchy().islands());
    let is_small = problem.scale.is_small_message();
    let ratio = || if problem.job.kind.phases() == 2 && !is_small { problem.two_phase_ratio() } else { 1.0 };
    match () {
        _ if is_wide_from_root(problem) && (is_first_turn || problem.view == Real) => Err("the overlay goes first"),
        _ if problem.follows_real_view && !is_wide_from_root(problem) => Err("it has run with the reducing switches"),
        _ if problem.is_large() && !is_cluster => Err("matching is quicker on so many direct links"),
        _ if suits_overlay(problem) && (is_first_turn || best < Picos::NEVER || problem.view == Real) => {
            Err("the overlay is quicker on long messages between so many ranks")
        }
        _ if problem.is_large() && ratio() > HOPELESS_PHASES => {
            Err("the overlay overlaps two phases better on so many ranks")
        }
        _ if !is_cluster || problem.job.groups[0].iter().map(|rank| islands[rank.index()]).all_equal() => {
            Ok(problem.budget.work * MINOR_SHARE)
        }
        _ if ratio() > SLOW_PHASES || problem.job.kind.has_root() => Ok(problem.budget.work * CONTESTED_SHARE),
        _ => Ok(problem.budget.work * CLUSTER_SHARE),
    }
}

/// After so many candidates, an engine whose best takes so many times the best of all gives up. By hand: its variations
/// seldom gain more.
const PROBES: u32 = 4;
const FAR_BEHIND: f64 = 1.25;

fn the_rest(situation: &Situation<'_>) -> Grant {
    situation.check_is_near(PROBES, FAR_BEHIND).map(|()| situation.problem.budget.work)
}
