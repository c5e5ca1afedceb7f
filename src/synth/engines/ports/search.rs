//! The search for the rounds' sizes: a few recipes that follow from the bound, and then variations of the best.

use super::fabric::Fabric;
use super::flood::{Flooded, Task, flood};
use super::owners::{owners, shares};
use super::rounds::{Recipe, Typical};
use crate::model::collective::Layout;
use crate::model::topology::NodeId;
use crate::support::units::Picos;
use crate::synth::problem::Problem;
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rayon::prelude::*;

/// No more rounds than this are needed, however small the latency. By hand.
const MOST_ROUNDS: f64 = 128.0;

/// A chunk takes a round over so many, but at least this share of a message's overhead, and so many bytes. By hand.
const ROUND_CHUNKS: f64 = 10.0;
const LEAST_WIRE: f64 = 0.25;
const LEAST_BYTES: f64 = 64.0;

/// Links are busy from this share of the bound on. By hand.
const BUSY: f64 = 0.98;

/// The search ends once this share of its work has not brought the time down to this share, or after so many waves
/// without any gain. By hand.
const PATIENCE: f64 = 0.6;
const GAIN: f64 = 0.998;
const MOST_STALE: u32 = 400;

/// After each so many waves without a gain, it goes on from the next one, however slow. By hand.
const RESTART: u32 = 16;

/// The weight of the ranks' mean end beside the last one, which alone seldom tells two recipes apart. By hand.
const MEAN_WEIGHT: f64 = 0.3;

/// Floods tried side by side.
const WIDTH: usize = 2;

pub struct Search<'a> {
    problem: &'a Problem<'a>,
    /// By phase.
    fabrics: &'a [Fabric<'a>],
    shares: Vec<(NodeId, f64)>,
    /// The picoseconds per byte and per message of the median port that keeps to the rounds.
    pub per_byte: f64,
    overhead: f64,
    /// The bound's share for one phase, in picoseconds.
    span: f64,
    most_pieces: u32,
}

/// The recipe that the next ones vary.
#[derive(Clone, Copy)]
struct Parent {
    recipe: Recipe,
    time: Picos,
    score: f64,
}

impl<'a> Search<'a> {
    /// `None` if no holder has a port.
    pub fn new(problem: &'a Problem<'a>, fabrics: &'a [Fabric<'a>], most_chunks: f64) -> Option<Self> {
        let (Problem { job, .. }, topology) = (problem, fabrics[0].topology);
        let paced = fabrics[0].ports.iter().filter(|port| port.is_paced).map(|port| port.link);
        let links: Vec<_> = paced.sorted_by_key(|&id| topology.link(id).per_byte().to_bits()).collect();
        let &median = links.get(links.len() / 2)?;
        let most_pieces = most_chunks.min(job.size.0 as f64 / LEAST_BYTES) / job.share_count() as f64;
        Some(Self {
            problem,
            fabrics,
            shares: shares(problem.topology, &fabrics[fabrics.len() - 1].domains),
            per_byte: topology.link(median).per_byte(),
            overhead: topology.overhead(median).0 as f64,
            span: problem.goal().bound.0 as f64 / fabrics.len() as f64,
            most_pieces: problem.least_pieces().max(most_pieces as u32),
        })
    }

    pub fn task(&self, phase: usize, pieces: u32) -> (Layout, Task<'a>) {
        let layout = self.problem.even_layout(pieces);
        let (owners, bytes) = (owners(&self.shares, &layout), layout.chunks[0].bytes);
        let wire = bytes.0 as f64 * self.per_byte;
        let typical = Typical { wire, overhead: self.overhead, chunks: (self.span / wire).max(1.0) };
        (layout, Task { fabric: &self.fabrics[phase], owners, bytes, typical })
    }

    /// Where the search starts. The figures were swept on clusters of 2 to 24 servers.
    pub fn starts(&self) -> Vec<Recipe> {
        let Self { problem: problem @ Problem { job, .. }, per_byte, overhead, span, .. } = *self;
        // The time of a message at which the latencies cost as much as one round more.
        let balanced = (span * overhead).sqrt().max(span / MOST_ROUNDS);
        let share = job.size.0 as f64 * per_byte / job.share_count() as f64;
        let cut =
            |wire: f64| problem.fixed_pieces().unwrap_or(((share / wire).round() as u32).clamp(1, self.most_pieces));
        let pieces = cut((overhead * LEAST_WIRE).max(balanced / ROUND_CHUNKS).max(span / MOST_ROUNDS / 2.0));
        let size = |rounds: f64| (balanced * rounds * f64::from(pieces) / share).round().max(1.0);
        let repeats = self.are_servers_busy();
        let steep = Recipe {
            pieces,
            first: f64::from(pieces).min(size(2.0)),
            growth: 4.0,
            last: size(0.4),
            decline: 1.3,
            largest: size(4.0),
            stretch: 1.0,
            inner: 2.0,
            head: 1.0,
            queue: 0.25,
            repeats,
            stride: 1,
            nudges: Default::default(),
            lead: 0.0,
        };
        let has_leaves = self.fabrics[0].domains.of.len() > 2;
        let paced = |recipe: Recipe| has_leaves.then_some(Recipe { lead: 0.9, ..recipe });
        let starts = if job.kind.has_root() {
            let even = |round: f64, size: f64| Recipe {
                pieces: cut(balanced * round / size),
                first: size,
                last: size,
                largest: size,
                inner: 0.3,
                ..steep
            };
            let tapered = Recipe { first: 1.0, last: 1.0, growth: 1.15, decline: 1.15, ..even(0.6, 3.0) };
            [
                Some(tapered),
                paced(tapered),
                Some(even(0.5, 1.0)),
                Some(Recipe { repeats: !repeats, ..tapered }),
                Some(even(0.35, 1.0)),
            ]
        } else {
            let flat = Recipe { largest: size(1.0), growth: 1.5, ..steep };
            [
                Some(steep),
                Some(flat),
                Some(Recipe { repeats: !repeats, ..steep }),
                paced(flat),
                Some(Recipe { largest: size(0.5), ..flat }),
            ]
        };
        starts.into_iter().flatten().collect()
    }

    /// For floods of which only the trees are kept. Short rounds spread those best.
    pub fn for_trees(&self) -> Recipe {
        Recipe { repeats: false, ..self.starts()[1] }
    }

    /// Whether the links within some server would take nearly the whole time.
    fn are_servers_busy(&self) -> bool {
        let (Fabric { topology, domains, .. }, job) = (&self.fabrics[0], self.problem.job);
        let islands = topology.hierarchy().islands();
        job.groups[0].iter().any(|rank| {
            let links = topology.incoming(*rank).iter().map(|&id| topology.link(id));
            let inner = links.filter(|link| islands[link.from.index()] == islands[rank.index()]);
            let speed = inner.map(|link| 1.0 / link.per_byte()).sum::<f64>();
            domains.of.len() > 1 && speed > 0.0 && job.size.0 as f64 / speed > BUSY * self.span
        })
    }

    /// The best first phase that the work `left` finds. `done` hears of each further piece of work.
    pub fn run(&self, starts: Vec<Recipe>, mut left: f64, done: &dyn Fn(f64)) -> Option<(Flooded, Recipe)> {
        let problem = self.problem;
        let enough = problem.topology.startup() + Picos(problem.goal().late_enough().0 / self.fabrics.len() as u64);
        let (mut random, mut starts) = (Xoshiro256PlusPlus::seed_from_u64(problem.seed(0)), starts.into_iter());
        let (mut best, mut parent) = (None::<(Flooded, Recipe)>, None::<Parent>);
        let (mut width, mut stale, mut idle, patience) = (1, 0, 0.0, PATIENCE * left);
        let may_recut = problem.job.kind.has_root() && problem.fixed_pieces().is_none();
        loop {
            let mut next = || starts.next().or_else(|| Some(parent?.recipe.varied(may_recut, &mut random)));
            let wave = (0..width).filter_map(|_| next());
            let wave: Vec<_> = wave.map(|it| Recipe { pieces: it.pieces.min(self.most_pieces), ..it }).collect();
            let mut rival = parent.filter(|_| stale % RESTART < RESTART - 1);
            let limit = rival.map_or(Picos::LIMIT, |it| it.time);
            let floods: Vec<_> = wave.par_iter().map(|it| flood(&self.task(0, it.pieces).1, it, limit)).collect();
            let work: f64 = floods.iter().map(|(_, work)| work).sum();
            (left, idle, stale, width) = (left - work, idle + work, stale + 1, WIDTH);
            done(work);
            for ((flooded, _), &recipe) in floods.into_iter().zip(&wave) {
                let Some(flooded @ Flooded { time, mean, .. }) = flooded else { continue };
                let score = time.0 as f64 + MEAN_WEIGHT * mean;
                if rival.is_none_or(|rival| score <= rival.score) {
                    rival = Some(Parent { recipe, time, score });
                }
                let record = best.as_ref().map_or(Picos::NEVER, |best| best.0.time);
                if time < record {
                    idle = if time.0 as f64 <= GAIN * record.0 as f64 { 0.0 } else { idle };
                    (best, stale) = (Some((flooded, recipe)), 0);
                }
            }
            parent = rival.or(parent);
            let is_spent = wave.is_empty() || left < work / wave.len() as f64 * WIDTH as f64;
            if is_spent || idle > patience || stale > MOST_STALE || best.as_ref().is_some_and(|it| it.0.time <= enough)
            {
                return best;
            }
        }
    }
}
