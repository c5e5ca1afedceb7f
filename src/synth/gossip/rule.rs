//! The variants of the greedy rule. None wins everywhere, so the search tries several.

use crate::topology::{LinkModel, Topology};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// How data enters a cluster of NPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    /// Clusters are ignored.
    Blind,
    /// As often as it helps, but what the cluster lacks goes first.
    Often,
    /// Once, which spares the slow links.
    Once,
}

/// Which of two equally good receivers is served. The regular orders keep a regular fabric in step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    /// The next by number, as in Bruck's algorithm.
    Cyclic,
    /// The nearest by exclusive or, as in recursive doubling.
    Paired,
    Random,
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub crossing: Crossing,
    pub ties: Ties,
    /// How much the rest of a cluster counts when news enters it. High values cross slow tiers early.
    pub far: f64,
    /// A link waits for an arrival that is this many of its latencies away.
    pub patience: f64,
    /// An idle link looks for news only once in this many of its latencies, which saves search time.
    pub tick: f64,
    /// The most wire time of one message, in latencies of its route.
    pub cap: f64,
    /// The same for the very first messages. Short ones get data to the relays sooner.
    pub opening_cap: f64,
    /// Whether a message that would queue at a switch waits at its sender, where it can still grow.
    pub defers: bool,
    /// Whether idle links into one NPU share its news.
    pub shares: bool,
    /// Into how many pieces each share is cut.
    pub pieces: u32,
}

impl Rule {
    /// How many rules are fixed. Later ones are drawn at random.
    pub const FIXED: u32 = 10;

    /// Up to this many NPUs, a pipelined link answers every arrival at once.
    const MAX_EAGER_NPUS: u32 = 64;

    /// The most pieces that a rule asks for.
    const MAX_PIECES: u32 = 6;

    /// `weight` is the wire time of a share over the latency, on a typical link.
    pub fn new(number: u32, topology: &Topology, weight: f64, seed: u64) -> Self {
        use {Crossing::*, Ties::*};
        // A pipelined link is not held for the latency, so merging gains nothing there.
        let merges = topology.link_model() == LinkModel::AlphaBeta;
        let tick = if merges || topology.npus() <= Self::MAX_EAGER_NPUS { 0.0 } else { 0.04 };
        let cap = if merges { f64::MAX } else { f64::max(tick, 0.002) };
        let patience = |latencies| if merges { latencies } else { 0.0 };
        let base = Self {
            crossing: Once,
            ties: Cyclic,
            far: 1.0,
            patience: patience(0.3),
            tick,
            cap,
            opening_cap: f64::MAX,
            defers: true,
            shares: true,
            pieces: 1,
        };
        let most = Self::pieces(weight);
        let cut = Self { pieces: most, cap: cap.min(1.5 * weight.sqrt().max(1.0)), ..base };
        let brief = |share| if most > 1 { weight * share } else { f64::MAX };
        match number {
            0 if weight > 0.5 => cut,
            0 => base,
            1 => Self { crossing: Often, ..base },
            2 => Self { crossing: Blind, shares: false, patience: 0.0, ..base },
            3 => Self { far: 0.0, defers: false, patience: 0.0, ..cut },
            4 => Self { crossing: Often, ties: Paired, far: 4.0, patience: 0.0, defers: false, shares: false, ..base },
            5 => Self { crossing: Often, far: 0.1, patience: patience(0.1), ..base },
            6 => Self {
                crossing: Blind,
                patience: patience(0.5),
                opening_cap: brief(0.75),
                shares: false,
                pieces: most.min(2),
                ..base
            },
            7 => Self { ties: Random, patience: 0.0, ..cut },
            8 => Self { ties: Paired, cap: cap.min(weight.sqrt().max(1.0)), ..cut },
            9 => Self {
                crossing: Often,
                patience: 0.0,
                cap: cap.min(1.25 * weight.sqrt().max(1.0)),
                opening_cap: brief(0.5),
                shares: false,
                pieces: most.min(5),
                ..base
            },
            _ => {
                let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
                let pieces = random.random_range(1..=most).max(random.random_range(1..=most));
                let capped = cap.min(random.random_range(0.3..4.0) * (weight.sqrt() / 2.0).max(1.0));
                Self {
                    crossing: [Once, Once, Often, Often, Blind][random.random_range(0..5)],
                    ties: [Cyclic, Paired, Random, Random][random.random_range(0..4)],
                    far: [0.0, 0.1, 0.3, 1.0, 4.0][random.random_range(0..5)],
                    patience: patience([0.0, 0.05, 0.2, 0.5, 0.8, 1.05][random.random_range(0..6)]),
                    cap: if random.random_bool(0.3) { cap } else { capped },
                    opening_cap: if most > 1 { brief(random.random_range(0.1..2.0)) } else { f64::MAX },
                    defers: random.random_bool(0.6),
                    shares: random.random_bool(0.8),
                    pieces,
                    tick,
                }
            }
        }
    }

    /// The most pieces that are worth trying at this weight.
    pub fn pieces(weight: f64) -> u32 {
        1 + (weight * 4.0).min(f64::from(Self::MAX_PIECES - 1)) as u32
    }
}
