//! The candidates of the shortest-paths engine, sized to the work that is left.

use super::bundles::Bundling;
use super::{HOP_BYTES, balance, one_by_one};
use crate::model::collective::{Chunk, Job, Kind, Layout};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Bytes;
use crate::synth::engine::{Candidate, Cost, Engine, Outcome, Started, Turn, Worker};
use crate::synth::problem::Problem;
use crate::synth::routes::Router;
use crate::synth::scheduler::slots::{self, Slots};
use crate::synth::scheduler::{self, Settings};
use crate::synth::timed::Timed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// The share of the work for the first candidate's finer pieces, and for its batches. By hand: routing needs the rest.
const FIRST_SHARE: f64 = 0.05;

/// The share for each later candidate, which runs while the best is so many times the bound. By hand.
const RETRY_SHARE: f64 = 0.25;
const RETRY_GAP: f64 = 1.01;

/// The scheduler's most passes after the first. Two gain up to 19% on all-to-alls with relays.
const EXTRA_PASSES: u32 = 4;

/// A custom job's messages may be so many times as long. By hand.
const CUSTOM_LENGTH: f64 = 2.0;

/// No message need be shorter than one in so many of the bound, if the job is custom or has so many moves. By hand: that
/// halves the memory of a large all-to-all.
const MOST_MESSAGES: f64 = 128.0;
const MANY_MOVES: f64 = 1e6;

/// Shares are cut until a hub has this many chunks. By hand: fewer cannot be spread evenly over its links.
const HUB_CHUNKS: f64 = 64.0;

/// The fewest batches of a hub. By hand: with no such floor, an all-to-all on 1,024 NPUs loses up to 5%.
const LEAST_BATCHES: f64 = 6.0;

/// With bundles, a pass takes this share of the work. Measured.
const BUNDLED_WORK: f64 = 0.55;

/// The chunks whose paths stand for all in the estimates.
const SAMPLES: usize = 32;

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let Problem { topology, job, .. } = *problem;
    if !job.is_point_to_point() {
        return Err("it needs chunks with one source and one destination, as in an all-to-all, a gather or a scatter");
    }
    let ends: Vec<_> = job.custom.iter().map(|chunk| ends(job, chunk)).collect();
    let distinct = |side: usize| {
        let keys = job.custom.iter().zip(&ends).map(|(chunk, ends)| (chunk.group, ends[side]));
        keys.collect::<FxHashSet<_>>().len()
    };
    let (hubs, inward) = match job.kind {
        Kind::Custom => (distinct(0), false).min((distinct(1), true)),
        Kind::AllToAll => (job.groups.iter().map(Vec::len).sum(), false),
        kind => (job.groups.len(), kind == Kind::Gather),
    };
    let sizes = || job.custom.iter().map(|chunk| chunk.bytes.0 as f64);
    let largest = sizes().reduce(f64::max).filter(|_| problem.fixed_pieces().is_none());
    let skew = largest.map(|largest| Skew { largest, whole: sizes().sum::<f64>() / largest });
    let typical = TypicalPath::of(topology, job, &ends);
    Ok(Box::new(Paths { problem, hubs, inward, skew, typical, proposed: Vec::new(), has_tried_direct: false }))
}

fn ends(job: &Job, chunk: &Chunk) -> [NodeId; 2] {
    [&chunk.sources, &chunk.destinations].map(|party| party.npus(&job.groups[chunk.group as usize])[0])
}

/// The mean path of a sample of chunks.
struct TypicalPath {
    /// Its links from an NPU to an NPU, and its others.
    direct: f64,
    switched: f64,
    transfers: f64,
}

impl TypicalPath {
    fn of(topology: &Topology, job: &Job, custom: &[[NodeId; 2]]) -> Self {
        let (mut router, mut random) = (Router::new(topology), Xoshiro256PlusPlus::seed_from_u64(0));
        let mut draw = || {
            let ranks = &job.groups[random.random_range(0..job.groups.len())];
            let pair = [(); 2].map(|()| ranks[random.random_range(0..ranks.len())]);
            custom.choose(&mut random).copied().unwrap_or(pair)
        };
        let pairs: Vec<_> = (0..SAMPLES).map(|_| draw()).filter(|[from, to]| from != to).collect();
        let paths = pairs.iter().filter_map(|&[from, to]| router.route(from, to, Bytes(1)));
        let links: Vec<_> = paths.flatten().map(|id| topology.link(id)).collect();
        let mean = |count: usize| count as f64 / pairs.len().max(1) as f64;
        let last = links.iter().filter(|link| topology.is_npu(link.to));
        let direct = last.clone().filter(|link| topology.is_npu(link.from)).count();
        Self { direct: mean(direct), switched: mean(links.len() - direct), transfers: mean(last.count()).max(1.0) }
    }
}

/// The sizes of custom chunks, which are cut in proportion to them.
#[derive(Clone, Copy)]
struct Skew {
    largest: f64,
    /// How many of the largest they add up to.
    whole: f64,
}

struct Paths<'a> {
    problem: &'a Problem<'a>,
    /// The NPUs of each group at which chunks start or, if `inward`, end.
    hubs: usize,
    inward: bool,
    skew: Option<Skew>,
    typical: TypicalPath,
    proposed: Vec<Recipe>,
    has_tried_direct: bool,
}

#[derive(Clone, Copy)]
struct Recipe {
    /// Of the largest share.
    pieces: u32,
    /// The batches of each hub, unless the chunks are routed one by one.
    batches: Option<usize>,
    has_bundles: bool,
    /// Whether NPUs relay only where they must.
    is_direct: bool,
    in_slots: bool,
    extra_passes: u32,
    /// The work of finding the paths, and of one pass.
    routing_work: f64,
    pass_work: f64,
}

impl Recipe {
    fn work(&self) -> f64 {
        self.routing_work + self.pass_work * f64::from(1 + self.extra_passes)
    }
}

impl<'a> Engine<'a> for Paths<'a> {
    fn least_cost(&self) -> Cost {
        self.cost(self.recipe(self.problem.least_pieces(), self.problem.budget.work))
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        let (problem, inward, message) = (self.problem, self.inward, self.message());
        let direct = (!self.proposed.is_empty()).then(|| self.direct(turn)).flatten();
        let recipe =
            if self.proposed.is_empty() { Some(self.first(turn.work)) } else { direct.or_else(|| self.retry(turn)) };
        let Some(recipe) = recipe else { return Vec::new() };
        self.proposed.extend(Some(recipe).filter(|recipe| !recipe.is_direct));
        vec![Candidate::new(self.cost(recipe), move |worker| run(problem, recipe, inward, message, worker))]
    }
}

impl Paths<'_> {
    fn first(&self, left: f64) -> Recipe {
        let mut finer = (2..=self.finest()).rev().map(|pieces| self.recipe(pieces, left));
        let finest = finer.find(|it| it.batches.is_some() && it.work() <= FIRST_SHARE * left);
        let recipe = finest.unwrap_or_else(|| self.recipe(self.problem.least_pieces(), left));
        if recipe.work() > left / 2.0 && !self.problem.job.kind.is_custom() { self.cheaper(recipe) } else { recipe }
    }

    /// For a large all-to-all: with slots on direct links, or with bundles, which leave few messages to queue.
    fn cheaper(&self, recipe: Recipe) -> Recipe {
        let (Problem { topology, job, .. }, chunks) = (self.problem, self.chunks(recipe.pieces));
        let bytes = job.share_bytes(job.groups[0].len()).0 as f64 / f64::from(recipe.pieces);
        let moves = chunks * self.typical.transfers;
        if slots::suits(topology, job, (moves, bytes), self.problem.goal().bound) {
            return Recipe { in_slots: true, pass_work: 2.0 * moves * slots::MOVE_WORK, ..recipe };
        }
        let has_bundles = self.may_bundle(&recipe) && self.have_servers_time();
        Recipe { has_bundles, pass_work: recipe.pass_work * if has_bundles { BUNDLED_WORK } else { 1.0 }, ..recipe }
    }

    /// Whether two chunks between servers would fit in a message.
    fn may_bundle(&self, recipe: &Recipe) -> bool {
        let Problem { topology, job, .. } = self.problem;
        let smallest = job.custom.iter().map(|it| it.bytes).min().unwrap_or(job.share_bytes(job.groups[0].len()));
        let has_servers = self.typical.switched > 0.0 && topology.servers().is_some();
        job.relay && has_servers && recipe.batches.is_some() && smallest * 2 <= self.message()
    }

    /// Whether the links within the servers could pass on all of a rank's bytes in half of the time.
    fn have_servers_time(&self) -> bool {
        let Problem { topology, job, .. } = self.problem;
        let islands = topology.hierarchy().islands();
        job.groups.iter().flatten().all(|rank| {
            let links = topology.incoming(*rank).iter().map(|&id| topology.link(id));
            let inner = links.filter(|link| islands[link.from.index()] == islands[rank.index()]);
            2.0 * job.size.0 as f64
                <= self.problem.goal().bound.0 as f64 * inner.map(|link| 1.0 / link.per_byte()).sum::<f64>()
        })
    }

    /// Where most chunks need no relay and their senders have few, as between the stages of a pipeline, one detour only
    /// forces the next. So they also get one try without, in pieces of a message or less that keep to
    /// one path.
    fn direct(&mut self, &Turn { best, work: left, .. }: &Turn) -> Option<Recipe> {
        let (problem, is_first) = (self.problem, !std::mem::replace(&mut self.has_tried_direct, true));
        let is_sparse = (problem.job.share_count() as f64) < HUB_CHUNKS / 8.0 * self.hubs as f64;
        let is_far = best.0 as f64 > RETRY_GAP * problem.bound().time.0 as f64;
        let largest = self.skew.filter(|_| is_first && is_sparse && is_far && self.typical.switched > 0.0)?.largest;
        let wanted = (largest / self.message().0.max(1) as f64).ceil().min(MOST_MESSAGES) as u32;
        let mut recipes = (1..=wanted).rev().map(|pieces| Recipe { is_direct: true, ..self.in_batches(pieces, 1.0) });
        recipes.find(|it| it.work() <= left)
    }

    /// For a job that is still far from its bound: finer pieces and more passes, first with small chunks bundled.
    fn retry(&self, &Turn { best, work: left, .. }: &Turn) -> Option<Recipe> {
        let first = self.proposed[0];
        if self.proposed.len() > 2 || best.0 as f64 <= RETRY_GAP * self.problem.bound().time.0 as f64 {
            return None;
        }
        let mut finer = (first.pieces..=self.finest().max(first.pieces)).rev().map(|pieces| self.recipe(pieces, left));
        let mut recipe = finer.find(|it| it.work() <= RETRY_SHARE * left)?;
        recipe.extra_passes = EXTRA_PASSES.min(((RETRY_SHARE * left - recipe.work()) / recipe.pass_work) as u32);
        recipe.has_bundles = self.proposed.len() == 1 && self.may_bundle(&recipe);
        let is_known = |it: &Recipe| {
            it.has_bundles == recipe.has_bundles
                && 3 * it.pieces > 2 * recipe.pieces
                && it.extra_passes >= recipe.extra_passes
        };
        (!self.proposed.iter().any(is_known)).then_some(recipe)
    }

    /// The size of the longest message: that at which the latencies on the bottleneck cost as much as one message more.
    fn message(&self) -> Bytes {
        let (Problem { topology, job, scale, .. }, span) = (self.problem, self.problem.goal().bound.0 as f64);
        let per_byte = |link: LinkId| topology.link(link).per_byte();
        let slowest = self.problem.bottleneck().iter().max_by(|&&a, &&b| per_byte(a).total_cmp(&per_byte(b)));
        let Some(&link) = slowest else { return Bytes(0) };
        let overhead = topology.overhead(link).0 as f64;
        let balanced =
            (span * overhead).sqrt().max(2.0 * overhead) * if job.kind.is_custom() { CUSTOM_LENGTH } else { 1.0 };
        let least = if job.kind.is_custom() || scale.moves > MANY_MOVES { span / MOST_MESSAGES } else { 0.0 };
        Bytes((balanced.max(least) / per_byte(link)) as u64)
    }

    fn chunks(&self, pieces: u32) -> f64 {
        let shares = self.problem.job.share_count() as f64;
        shares + self.skew.map_or(shares, |skew| skew.whole) * f64::from(pieces - 1)
    }

    /// The most pieces that could gain anything.
    fn finest(&self) -> u32 {
        let (problem, bound) = (self.problem, self.problem.goal().bound);
        let wanted = (HUB_CHUNKS * self.hubs as f64 / problem.job.share_count().max(1) as f64).ceil();
        let even = problem.fixed_pieces().map_or(wanted.min(problem.scale.balanced_pieces(bound)), |_| 0.0);
        let skewed = self.skew.map_or(0.0, |skew| (skew.largest / self.message().0.max(1) as f64).ceil());
        even.max(skewed.min(MOST_MESSAGES)) as u32
    }

    /// Batches, unless they take more than half of the work `left` and more than a search for each chunk. The figures
    /// of work are measured.
    fn recipe(&self, pieces: u32, left: f64) -> Recipe {
        let (chunks, TypicalPath { direct, switched, .. }) = (self.chunks(pieces), &self.typical);
        let batches = (FIRST_SHARE * left / self.in_batches(pieces, 1.0).routing_work).max(LEAST_BATCHES);
        let batched = self.in_batches(pieces, batches.min((chunks / self.hubs as f64).ceil()).max(1.0).floor());
        let single = chunks * (direct + switched) * 1000.0;
        if batched.routing_work <= single.max(left / 2.0) {
            batched
        } else {
            Recipe { batches: None, routing_work: single, ..batched }
        }
    }

    fn in_batches(&self, pieces: u32, batches: f64) -> Recipe {
        let (topology, chunks, TypicalPath { direct, switched, .. }) =
            (self.problem.topology, self.chunks(pieces), &self.typical);
        let round = self.hubs as f64 * (60.0 * topology.nodes() as f64 + 6.0 * topology.links().len() as f64);
        Recipe {
            pieces,
            batches: Some(batches as usize),
            has_bundles: false,
            is_direct: false,
            in_slots: false,
            extra_passes: 0,
            routing_work: batches * round,
            pass_work: chunks * (600.0 + 220.0 * direct + 650.0 * switched),
        }
    }

    fn cost(&self, recipe @ Recipe { pieces, extra_passes, .. }: Recipe) -> Cost {
        let TypicalPath { direct, switched, transfers } = self.typical;
        // Further passes keep two timings beside the one in hand.
        let bytes_each =
            HOP_BYTES * (direct + switched).max(1.0) / transfers * if extra_passes > 0 { 2.0 } else { 1.0 };
        let per_share = (self.chunks(pieces) / self.chunks(1).max(1.0)).round() as u32;
        self.problem.cost(recipe.work(), per_share, self.chunks(pieces) * transfers, bytes_each)
    }
}

fn run(problem: &Problem<'_>, recipe: Recipe, inward: bool, message: Bytes, worker: Worker<'_>) -> Outcome {
    let (topology, goal, progress) = (problem.topology, problem.goal(), worker.progress);
    let layout = match problem.fixed_pieces() {
        None if problem.job.kind.is_custom() => Layout::cut_by_size(problem.job, recipe.pieces),
        _ => problem.even_layout(recipe.pieces),
    };
    let done = |work: f64| move |share: f64| progress(share * work / recipe.work().max(1.0));
    let trees = match recipe.batches {
        Some(batches) => {
            let servers = recipe.has_bundles.then(|| topology.servers()).flatten();
            let bundling = servers.map(|servers| Bundling::new(topology, servers, message));
            balance::route(
                (topology, &layout),
                (batches, inward, recipe.is_direct),
                (goal.bound, bundling),
                &done(recipe.routing_work),
            )?
        }
        None => Some(one_by_one(topology, &layout, &done(recipe.routing_work))?),
    };
    let Some(trees) = trees else { return Ok(None) };
    if recipe.in_slots {
        let (moves, timed) = (trees.moves() as f64, done(recipe.pass_work));
        let slots = Arc::new(Slots::new(topology, layout.chunks[0].bytes, trees, 0.0));
        let judged = |more: usize| timed(more as f64 / moves);
        return Timed::streamed((topology, &Arc::new(layout)), slots, worker.spare_core, &judged).map(Some);
    }
    let (span, extra_passes) = (goal.bound.0 as f64, recipe.extra_passes);
    let settings = Settings { span, tail_weight: 1.0, merged: message, extra_passes, ..Settings::default() };
    let timing = scheduler::time((topology, &layout), trees, &settings, goal, &done(recipe.pass_work));
    Timed::listed(topology, &Arc::new(layout), timing.transfers).map(Some)
}
