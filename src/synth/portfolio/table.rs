//! Which engine runs when, and on how much work. An engine itself says only what it cannot do.

use crate::support::units::Picos;
use crate::synth::engine::Start;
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

/// With blocks of more NPUs, the engines that need no symmetry are as quick. By hand.
const LARGE_BLOCK: u32 = 64;

fn symmetry(&Situation { problem, least_work, .. }: &Situation<'_>) -> Grant {
    let work = problem.budget.work * if problem.budget.strict { STRICT_SYMMETRY_SHARE } else { SYMMETRY_SHARE };
    let has_large_blocks = problem.symmetry().is_some_and(|symmetry| symmetry.block() > LARGE_BLOCK);
    if has_large_blocks && problem.is_large() && least_work > work { Err("its blocks are too large") } else { Ok(work) }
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

/// Gossip gets a share of the budget while a share of the data takes up to so many latencies on the wire. By hand.
const SMALL_MESSAGE: f64 = 40.0;
const SMALL_MESSAGE_SHARE: f64 = 0.5;

fn gossip(&Situation { problem, .. }: &Situation<'_>) -> Grant {
    let is_small = problem.scale.share_in_latencies <= SMALL_MESSAGE;
    is_small.then_some(problem.budget.work * SMALL_MESSAGE_SHARE).ok_or("it is for small messages")
}

/// The overlay's share of the budget on a small job, where routing does better. By hand.
const SMALL_JOB_SHARE: f64 = 0.1;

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
