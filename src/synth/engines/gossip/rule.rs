//! The variants of the greedy rule. None wins everywhere, so the search tries several.
//!
//! A share's *length* is its wire time in latencies.

use crate::model::topology::{LinkModel, Topology};
use crate::support::table;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::sync::LazyLock;

/// A share may be cut into this many more pieces for each latency of its length, up to a limit. By hand.
const PIECES_PER_LATENCY: f64 = 4.0;
const MAX_PIECES: u32 = 6;

/// The most wire time of a merged message on a pipelined link, in latencies. By hand.
const PIPELINED_CAP: f64 = 0.002;

/// Above this many NPUs, an idle pipelined link looks for work only once in so many latencies. A limit on search time.
const MAX_EAGER_NPUS: u32 = 64;
const TICK: f64 = 0.04;

pub static FIXED: LazyLock<Vec<Rule>> = LazyLock::new(|| table::built_in(include_str!("rules.csv")));

/// How data enters a cluster of NPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum ClusterEntry {
    /// Clusters are ignored.
    Ignored,
    /// As often as it helps, but what the cluster lacks goes first.
    Repeated,
    /// Once, which spares the slow links.
    Once,
}

/// Which of two equally good receivers is served. The regular orders keep a regular fabric in step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum Ties {
    /// The next by number, as in Bruck's algorithm.
    Cyclic,
    /// The nearest by exclusive or, as in recursive doubling.
    Paired,
    Random,
}

#[derive(Clone, Copy, Debug, serde::Deserialize)]
pub struct Rule {
    pub entry: ClusterEntry,
    pub ties: Ties,
    /// How much the rest of a cluster counts when an item enters it. High values cross slow tiers early.
    pub far: f64,
    /// A link waits for an arrival that is this many of its latencies away.
    pub patience: f64,
    /// The most wire time of one message, in latencies of its route. Until fitted, per square root of the length.
    pub cap: f64,
    /// The same for the very first messages, which get data to the relays sooner if short. Until fitted, per length.
    pub opening_cap: f64,
    /// Whether a message that would queue at a switch waits at its sender, where it can still grow.
    pub defers: bool,
    /// Whether idle links into one NPU split what it lacks between them.
    pub shares: bool,
    /// Into how many pieces each share is cut.
    pub pieces: u32,
    /// An idle link looks for items to send only once in this many of its latencies.
    #[serde(skip)]
    pub tick: f64,
}

impl Rule {
    /// The fixed rules come first. Later ones are drawn at random.
    pub fn numbered(number: u32, length: f64, seed: u64) -> Self {
        FIXED.get(number as usize).copied().unwrap_or_else(|| Self::drawn(length, seed))
    }

    /// The ranges are wide, and set by hand.
    pub fn drawn(length: f64, seed: u64) -> Self {
        use {ClusterEntry::*, Ties::*};
        fn pick<T: Copy>(choices: &[T], random: &mut Xoshiro256PlusPlus) -> T {
            choices[random.random_range(0..choices.len())]
        }
        let (random, most) = (&mut Xoshiro256PlusPlus::seed_from_u64(seed), Self::most_pieces(length));
        let pieces = random.random_range(1..=most).max(random.random_range(1..=most));
        // A drawn cap grows half as fast with the length as a fixed one does.
        let cap = random.random_range(0.3..4.0) * (length.sqrt() / 2.0).max(1.0) / length.sqrt().max(1.0);
        Self {
            entry: pick(&[Once, Once, Repeated, Repeated, Ignored], random),
            ties: pick(&[Cyclic, Paired, Random, Random], random),
            far: pick(&[0.0, 0.1, 0.3, 1.0, 4.0], random),
            patience: pick(&[0.0, 0.05, 0.2, 0.5, 0.8, 1.05], random),
            cap: if random.random_bool(0.3) { f64::INFINITY } else { cap },
            opening_cap: if most > 1 { random.random_range(0.1..2.0) } else { f64::INFINITY },
            defers: random.random_bool(0.6),
            shares: random.random_bool(0.8),
            pieces,
            tick: 0.0,
        }
    }

    /// For one fabric and one length.
    pub fn fitted(self, topology: &Topology, length: f64) -> Self {
        // A pipelined link is not held for the latency, so merging gains nothing there.
        let merges = topology.link_model() == LinkModel::AlphaBeta;
        let tick = if merges || topology.npus() <= MAX_EAGER_NPUS { 0.0 } else { TICK };
        let (longest, most) = (if merges { f64::MAX } else { tick.max(PIPELINED_CAP) }, Self::most_pieces(length));
        Self {
            patience: if merges { self.patience } else { 0.0 },
            tick,
            cap: longest.min(self.cap * length.sqrt().max(1.0)),
            opening_cap: if most > 1 { length * self.opening_cap } else { f64::MAX },
            pieces: self.pieces.min(most),
            ..self
        }
    }

    /// The most pieces that are worth trying at this length.
    pub fn most_pieces(length: f64) -> u32 {
        1 + (length * PIECES_PER_LATENCY).min(f64::from(MAX_PIECES - 1)) as u32
    }
}
