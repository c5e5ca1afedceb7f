//! How the overlay's trees are grown and timed, by collective and fabric.
//!
//! The figures were swept on generated tori, rail and leaf-spine clusters of 700 to 4,096 NPUs.

use crate::model::topology::{Direction, Hops, LinkId};
use crate::synth::problem::{Problem, View};
use itertools::Itertools;

#[derive(Clone, Copy)]
pub struct Style {
    /// Trees are about this deep, in messages. It weighs the pipeline's fill against the latency per message.
    pub depth: f64,
    /// Against a link's load: the weight of the time from the root, and of its excess of copies or of sums.
    pub depth_weight: f64,
    pub skew_weight: f64,
    /// A link starts with the load of so many messages, and with so many more if it ends a route over several switches.
    pub handicap: f64,
    pub far_handicap: f64,
    /// For the scheduler.
    pub deferral: f64,
    pub tightenings: u32,
    /// The share of the pieces at each end that are smaller.
    pub taper: f64,
    /// The share of the budget that a large job needs on top of it.
    pub overdraft: f64,
    /// Whether a tree enters each server only once.
    pub enters_once: bool,
    /// The most chunks in a message.
    pub merged: f64,
}

/// An all-reduce on a cluster of servers.
const SHALLOW: Style = Style {
    depth: 3.0,
    depth_weight: 1.0,
    skew_weight: 0.12,
    handicap: 4.0,
    far_handicap: 8.0,
    deferral: 0.5,
    tightenings: 2,
    taper: 0.4,
    overdraft: 0.0,
    enters_once: false,
    merged: 1.0,
};

/// An all-reduce on direct links, or on any fabric that is [`DEEP_FROM`] links across.
const DEEP: Style = Style {
    depth: 6.0,
    depth_weight: 0.3,
    skew_weight: 0.0,
    far_handicap: 4.0,
    deferral: 1.0,
    tightenings: 0,
    taper: 0.2,
    ..SHALLOW
};
const DEEP_FROM: u32 = 12;

/// An all-reduce whose worst-placed NPU must take in the result nearly all the time, on a fabric that is 60 links
/// across. It replaces the styles above once the two phases in turn would take so many times the bound.
const PIPELINED: Style = Style {
    depth: 100.0,
    depth_weight: 0.25,
    skew_weight: 0.0,
    handicap: 0.0,
    far_handicap: 0.0,
    deferral: 0.1,
    tightenings: 2,
    taper: 0.25,
    overdraft: 1.5,
    ..SHALLOW
};
const REPLACES_SHALLOW: f64 = 1.25;
const REPLACES_DEEP: f64 = 1.5;

/// An all-reduce that the links within the servers hold back. The NICs have time to spare for small chunks that go
/// straight to their root's server and back, so that the first results come soon.
const INSIDE: Style =
    Style { depth: 400.0, depth_weight: 4.0, overdraft: 1.2, enters_once: true, merged: 8.0, taper: 0.0, ..PIPELINED };

/// A collective that only reduces, and one that only spreads.
const REDUCING: Style = Style {
    depth_weight: 0.4,
    handicap: 0.0,
    far_handicap: 9.0,
    deferral: 1.5,
    tightenings: 3,
    taper: 0.0,
    skew_weight: 0.0,
    ..SHALLOW
};
const SPREADING: Style = Style { deferral: 0.4, tightenings: 2, ..REDUCING };

/// A job `is_coarse` if the budget buys far fewer pieces than it wants, so that its messages are long.
pub fn of(problem: &Problem<'_>, is_coarse: bool) -> Style {
    let Problem { topology, job, .. } = problem;
    if job.kind.phases() == 1 {
        let style = if job.kind.reduces() { REDUCING } else { SPREADING };
        let is_rooted = job.kind.has_root() && !topology.switches().is_empty();
        // From a root, all the pipeline's fill is lost, so chunks are finer and trees flatter.
        let finer = (job.ranks() as f64 / 64.0).powi(2).clamp(4.0, 16.0);
        return if is_rooted {
            Style { depth: finer * style.depth, depth_weight: 1.2, merged: 3.0, ..style }
        } else {
            style
        };
    }
    let islands = topology.hierarchy().islands();
    let is_inside = |&id: &LinkId| islands[topology.link(id).from.index()] == islands[topology.link(id).to.index()];
    let has_servers = !job.groups[0].iter().map(|rank| islands[rank.index()]).all_equal();
    if problem.view == View::Lifted && has_servers && problem.bottleneck().iter().all(is_inside) {
        return INSIDE;
    }
    let across = across(problem);
    let is_deep = across >= DEEP_FROM || topology.switches().is_empty();
    let (style, limit) = if is_deep { (DEEP, REPLACES_DEEP) } else { (SHALLOW, REPLACES_SHALLOW) };
    if problem.two_phase_ratio() > limit {
        // A smaller fabric needs fewer pieces.
        let share = (f64::from(across) / 60.0).clamp(0.05, 1.0);
        return Style { depth: PIPELINED.depth * share, overdraft: PIPELINED.overdraft * share, ..PIPELINED };
    }
    if is_coarse {
        Style { depth_weight: style.depth_weight.min(0.5), far_handicap: 2.0, deferral: 2.0, taper: 0.1, ..style }
    } else {
        style
    }
}

/// What an all-reduce that is timed in slots needs besides.
pub struct InSlots {
    pub style: Style,
    /// The share of the chunks by which its sums run ahead.
    pub lead: f64,
    /// Filling the pipeline loses so many messages' time for each link across the fabric.
    pub fill: f64,
}

pub fn in_slots(problem: &Problem<'_>) -> InSlots {
    match problem.two_phase_ratio() > REPLACES_DEEP {
        true => InSlots { style: Style { depth_weight: 0.6, ..PIPELINED }, lead: 0.0, fill: 1.5 },
        // A link that only sums or only copies would idle at one end.
        false => InSlots { style: Style { depth_weight: 0.4, skew_weight: 0.01, ..PIPELINED }, lead: 0.1, fill: 0.25 },
    }
}

/// The links from the first rank to the farthest node.
pub fn across(Problem { topology, job, .. }: &Problem<'_>) -> u32 {
    let Hops { order, counts } = Hops::from(topology, vec![job.groups[0][0]], Direction::Forward);
    counts[order[order.len() - 1].index()]
}
