//! The settings of one routing candidate, and how the search varies them.

use crate::synth::pipeline::Pipeline;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

/// By hand: a limit on work.
pub const SWEEPS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipe {
    pub pipeline: Pipeline,
    /// The weight of the mean delay from root to terminal, against the greatest link load.
    pub depth_weight: f64,
    /// What a route through a switch pays at first for sharing a link; see `routes`.
    pub surcharge: f64,
    /// For how many sweeps it pays that in full.
    pub strict_sweeps: u32,
    /// Routing expects merged messages whose wire time is this many latencies.
    pub expected_latencies: f64,
    /// How often every chunk is offered a new tree.
    pub sweeps: u32,
    /// Links are taken to be slower at random, by up to this share.
    pub noise: f64,
    /// Whether a regrown tree joins some terminal first, whatever it costs.
    pub rotates: bool,
}

impl Recipe {
    /// Where the search starts. By hand.
    pub fn new(pieces: u32, surcharge: f64) -> Self {
        Self {
            pipeline: Pipeline::new(pieces),
            depth_weight: 4.0,
            surcharge,
            strict_sweeps: 1,
            expected_latencies: 200.0,
            sweeps: SWEEPS,
            noise: 0.0,
            rotates: false,
        }
    }

    /// The same with fewer sweeps, and passes to match.
    pub fn with_sweeps(self, sweeps: u32) -> Self {
        Self { sweeps, pipeline: Pipeline { passes: (2 * sweeps).max(1), ..self.pipeline }, ..self }
    }

    /// A neighbour that differs in about two settings. With `recut` the pieces may differ too.
    pub fn varied(&self, recut: bool, switched: bool, rng: &mut Xoshiro256PlusPlus) -> Self {
        let mut next = *self;
        for _ in 0..2 {
            match rng.random_range(if recut { 0 } else { 3 }..6 + u32::from(switched)) {
                0 | 1 => {
                    let factor = pick(&[0.6, 0.8, 1.3, 1.5, 2.0], rng);
                    let pieces = f64::from(next.pipeline.pieces) * factor;
                    next.pipeline.pieces = (if factor < 1.0 { pieces.floor() } else { pieces.ceil() } as u32).max(1);
                }
                2 => next.pipeline.taper = (rng.random_range(0..=3), rng.random_range(0..=4)),
                3 => next.depth_weight *= pick(&[0.25, 0.5, 2.0, 4.0], rng),
                4 => match rng.random_range(0..3) {
                    0 => next.pipeline.tail_weight *= pick(&[0.2, 0.4, 2.5, 5.0], rng),
                    1 => next.pipeline.ramp = pick(&[0.0, 0.05, 0.2, 0.5, 2.0], rng),
                    _ => next.pipeline.merged_latencies = pick(&[0.0, 0.5, 1.0, 2.0, 4.0], rng),
                },
                5 => next.expected_latencies = pick(&[1.0, 20.0, 60.0, 200.0, 600.0], rng),
                _ => (next.surcharge, next.strict_sweeps) = (pick(&[0.5, 3.0, 10.0], rng), rng.random_range(1..=5)),
            }
        }
        next
    }
}

fn pick(choices: &[f64], rng: &mut Xoshiro256PlusPlus) -> f64 {
    choices[rng.random_range(0..choices.len())]
}
