//! The variants of the greedy rule. None wins everywhere, so the search tries several.

use crate::model::topology::{LinkModel, Topology};
use crate::synth::tuning::gossip::{self as tuning, ClusterEntry, RuleRow, Ties, draw};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub entry: ClusterEntry,
    pub ties: Ties,
    /// How much the rest of a cluster counts when an item enters it. High values cross slow tiers early.
    pub far: f64,
    /// A link waits for an arrival that is this many of its latencies away.
    pub patience: f64,
    /// An idle link looks for items to send only once in this many of its latencies, which saves search time.
    pub tick: f64,
    /// The most wire time of one message, in latencies of its route.
    pub cap: f64,
    /// The same for the very first messages. Short ones get data to the relays sooner.
    pub opening_cap: f64,
    /// Whether a message that would queue at a switch waits at its sender, where it can still grow.
    pub defers: bool,
    /// Whether idle links into one NPU split what it lacks between them.
    pub shares: bool,
    /// Into how many pieces each share is cut.
    pub pieces: u32,
    /// Whether the destinations farthest from a hub are served first, in place of those that gain data soonest.
    pub far_first: bool,
}

impl Rule {
    /// How many rules are fixed. Later ones are drawn at random.
    pub const FIXED: u32 = tuning::FIXED_RULES.len() as u32;

    /// `weight` is the wire time of a share over the latency, on a typical link.
    pub fn new(number: u32, topology: &Topology, weight: f64, seed: u64) -> Self {
        let mut row = tuning::FIXED_RULES.get(number as usize).copied().unwrap_or_else(|| random_row(weight, seed));
        if number == 0 && weight <= tuning::UNCUT_WEIGHT {
            (row.4, row.8) = (f64::INFINITY, 1);
        }
        Self::of(row, topology, weight)
    }

    /// For a collective with a root, whose longest route sets the time unless it has to queue behind a short one.
    pub fn far_first(topology: &Topology, weight: f64) -> Self {
        Self { far_first: true, ..Self::of(tuning::FAR_FIRST_RULE, topology, weight) }
    }

    /// Fits a row to a fabric and a size.
    pub fn of(row: RuleRow, topology: &Topology, weight: f64) -> Self {
        let (entry, ties, far, patience, cap, opening_cap, defers, shares, pieces) = row;
        // A pipelined link is not held for the latency, so merging gains nothing there.
        let merges = topology.link_model() == LinkModel::AlphaBeta;
        let tick = if merges || topology.npus() <= tuning::MAX_EAGER_NPUS { 0.0 } else { tuning::TICK };
        let longest = if merges { f64::MAX } else { tick.max(tuning::PIPELINED_CAP) };
        let most = Self::pieces(weight);
        Self {
            entry,
            ties,
            far,
            patience: if merges { patience } else { 0.0 },
            tick,
            cap: longest.min(cap * weight.sqrt().max(1.0)),
            opening_cap: if most > 1 { weight * opening_cap } else { f64::MAX },
            defers,
            shares,
            pieces: pieces.min(most),
            far_first: false,
        }
    }

    /// The most pieces that are worth trying at this weight.
    pub fn pieces(weight: f64) -> u32 {
        1 + (weight * tuning::PIECES_PER_WEIGHT).min(f64::from(tuning::MAX_PIECES - 1)) as u32
    }
}

pub fn random_row(weight: f64, seed: u64) -> RuleRow {
    fn pick<T: Copy>(choices: &[T], random: &mut Xoshiro256PlusPlus) -> T {
        choices[random.random_range(0..choices.len())]
    }
    let (random, most) = (&mut Xoshiro256PlusPlus::seed_from_u64(seed), Rule::pieces(weight));
    let pieces = random.random_range(1..=most).max(random.random_range(1..=most));
    // A drawn cap grows half as fast with the weight as a row's does.
    let cap = random.random_range(draw::CAP) * (weight.sqrt() / 2.0).max(1.0) / weight.sqrt().max(1.0);
    (
        pick(draw::ENTRY, random),
        pick(draw::TIES, random),
        pick(draw::FAR, random),
        pick(draw::PATIENCE, random),
        if random.random_bool(draw::UNCAPPED) { f64::INFINITY } else { cap },
        if most > 1 { random.random_range(draw::OPENING_CAP) } else { f64::INFINITY },
        random.random_bool(draw::DEFERS),
        random.random_bool(draw::SHARES),
        pieces,
    )
}
