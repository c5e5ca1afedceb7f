//! Which engine runs when, and on how much work. An engine itself says only what it cannot do.

use crate::support::units::Picos;
use crate::synth::engine::{Start, WAVE};
use crate::synth::engines::{gossip, matching, overlay, paths, routing, symmetry, textbook};
use crate::synth::problem::View::{Lifted, Plain, Real};
use crate::synth::problem::{Problem, View};
use Work::{Granted, OnTop};

/// In the order of their turns. Those that cost least on a large job come first.
#[rustfmt::skip]
pub const ENGINES: &[Row] = &[
    Row { name: "symmetry",   start: symmetry::engine::start, work: Granted(symmetry), views: &[Plain] },
    Row { name: MATCHING,     start: matching::engine::start, work: Granted(matching), views: &[Plain, Lifted] },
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
    /// The candidates that it has run, and the work of its cheapest.
    pub tried: u32,
    pub least_work: f64,
}

/// Symmetry's share of the budget. By hand: it is often the only engine that a strict budget pays for.
const SYMMETRY_SHARE: f64 = 0.25;
const STRICT_SYMMETRY_SHARE: f64 = 0.5;

/// Up to this many NPUs, routing does as well as a symmetry of whole servers. By hand.
const FEW_NPUS: u32 = 64;

fn symmetry(&Situation { problem, least_work, .. }: &Situation<'_>) -> Grant {
    let work = problem.budget.work * if problem.budget.strict { STRICT_SYMMETRY_SHARE } else { SYMMETRY_SHARE };
    match problem.symmetry().map_or(1, |symmetry| symmetry.block()) {
        2.. if problem.topology.npus() <= FEW_NPUS => Err("on so small a cluster, routing does as well"),
        block if block > FEW_NPUS && problem.is_large() && least_work > work => {
            Err("with such large blocks, the engines that need no symmetry are as quick")
        }
        _ => Ok(work),
    }
}

/// Matching does an all-reduce as two phases in turn. On a large one it goes last if those take so many times the bound.
/// By hand.
const SLOW_PHASES: f64 = 1.05;

fn matching(&Situation { problem, best, is_first_turn, tried, .. }: &Situation<'_>) -> Grant {
    if problem.job.kind.phases() == 2 && problem.is_large() && problem.two_phase_ratio() > SLOW_PHASES {
        if is_first_turn {
            return Err("the engines that overlap an all-reduce's phases go first");
        } else if problem.two_phase_ratio() * problem.goal().bound.0 as f64 >= best.0 as f64 {
            return Err("its two phases in turn cannot beat the best");
        }
    }
    // With a fixed chunk count, a merged flood that misses the round bound must not stand in for the plain one.
    let is_owed_a_flood = tried == 1 && problem.fixed_pieces().is_some();
    Ok(if is_owed_a_flood { f64::INFINITY } else { problem.budget.work })
}

/// Gossip gets a share of the budget while a share of the data takes up to so many latencies on the wire. By hand.
const SMALL_MESSAGE: f64 = 40.0;
const SMALL_MESSAGE_SHARE: f64 = 0.5;

/// Up to this length it gets one wave, if that fits a smaller share. By hand.
const MIDDLE_MESSAGE: f64 = 150.0;
const MIDDLE_MESSAGE_SHARE: f64 = 0.15;

fn gossip(&Situation { problem, least_work, .. }: &Situation<'_>) -> Grant {
    match problem.scale.share_in_latencies {
        length if length <= SMALL_MESSAGE => Ok(problem.budget.work * SMALL_MESSAGE_SHARE),
        length if length <= MIDDLE_MESSAGE => {
            Ok((problem.budget.work * MIDDLE_MESSAGE_SHARE).min(least_work * WAVE as f64))
        }
        _ => Err("it is for small messages"),
    }
}

/// The overlay's share of the budget on a small job, where routing does better. By hand.
const SMALL_JOB_SHARE: f64 = 0.125;

fn overlay(&Situation { problem, best, tried, .. }: &Situation<'_>) -> Grant {
    let share = match problem.is_large() {
        true if tried <= 1 => 1.0 + overlay::style::of(problem, false).overdraft,
        false if best < Picos::NEVER && !problem.gains_from_relays() => SMALL_JOB_SHARE,
        _ => 1.0,
    };
    Ok(problem.budget.work * share)
}

fn the_rest(situation: &Situation<'_>) -> Grant {
    Ok(situation.problem.budget.work)
}
