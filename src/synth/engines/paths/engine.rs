//! The candidates of the shortest-paths engine, sized to the work that is left.

use super::bundles::Bundling;
use super::trips::Trips;
use super::{balance, dispatch};
use crate::judge::sim::SimError;
use crate::model::collective::{Chunk, Job, Kind, Layout};
use crate::model::schedule::{Body, Schedule};
use crate::model::topology::{LinkId, NodeId, Servers, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::engine::{Candidate, Cost, Engine, Outcome, Standing, Started};
use crate::synth::problem::Problem;
use crate::synth::router::Router;
use crate::synth::timed::Timed;
use crate::synth::tuning::paths as tuning;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashSet;
use std::sync::Arc;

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
    Ok(Box::new(Paths {
        problem,
        hubs,
        inward,
        skew,
        typical: Typical::of(topology, job, &ends),
        proposed: Vec::new(),
    }))
}

fn ends(job: &Job, chunk: &Chunk) -> [NodeId; 2] {
    [&chunk.sources, &chunk.destinations].map(|party| party.npus(&job.groups[chunk.group as usize])[0])
}

/// The mean path of a sample of chunks.
struct Typical {
    /// Its links from an NPU to an NPU, and its others.
    direct: f64,
    switched: f64,
    legs: f64,
}

impl Typical {
    fn of(topology: &Topology, job: &Job, custom: &[[NodeId; 2]]) -> Self {
        let (mut router, mut random) = (Router::new(topology, &[], true), Xoshiro256PlusPlus::seed_from_u64(0));
        let mut draw = || {
            let ranks = &job.groups[random.random_range(0..job.groups.len())];
            let pair = [(); 2].map(|()| ranks[random.random_range(0..ranks.len())]);
            custom.choose(&mut random).copied().unwrap_or(pair)
        };
        let pairs: Vec<_> = (0..tuning::SAMPLES).map(|_| draw()).filter(|[from, to]| from != to).collect();
        let paths = pairs.iter().filter_map(|&[from, to]| router.route(from, to, Bytes(1)));
        let links: Vec<_> = paths.flatten().map(|id| topology.link(id)).collect();
        let mean = |count: usize| count as f64 / pairs.len().max(1) as f64;
        let legs = links.iter().filter(|link| topology.is_npu(link.to));
        let direct = legs.clone().filter(|link| topology.is_npu(link.from)).count();
        Self { direct: mean(direct), switched: mean(links.len() - direct), legs: mean(legs.count()).max(1.0) }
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
    typical: Typical,
    proposed: Vec<Recipe>,
}

#[derive(Clone, Copy)]
struct Recipe {
    /// Of the largest share.
    pieces: u32,
    /// The batches of each hub, unless the chunks are routed one by one.
    rounds: Option<usize>,
    /// The size that a bundle may reach, if there are any.
    bundles: Option<Bytes>,
    /// The work of finding the paths, and of timing and judging them.
    work: [f64; 2],
}

impl<'a> Engine<'a> for Paths<'a> {
    fn least_cost(&self) -> Cost {
        self.cost(self.recipe(self.problem.least_pieces(), self.problem.budget.work))
    }

    fn propose(&mut self, standing: &Standing) -> Vec<Candidate<'a>> {
        let (problem, inward, left) = (self.problem, self.inward, standing.left);
        let recipe = if self.proposed.is_empty() { Some(self.first(left)) } else { self.retry(standing) };
        let Some(recipe) = recipe else { return Vec::new() };
        self.proposed.push(recipe);
        vec![Candidate::new(self.cost(recipe), move |worker| run(problem, recipe, inward, worker.progress))]
    }
}

impl Paths<'_> {
    fn first(&self, left: f64) -> Recipe {
        let mut finer = (2..=self.finest()).rev().map(|pieces| self.recipe(pieces, left));
        let finest = finer.find(|it| it.rounds.is_some() && self.cost(*it).work <= tuning::SHARE * left);
        finest.unwrap_or_else(|| self.recipe(self.problem.least_pieces(), left))
    }

    /// Something new for a custom job that is still far from its bound.
    fn retry(&self, &Standing { best, left, .. }: &Standing) -> Option<Recipe> {
        let (Problem { job, .. }, first) = (self.problem, self.proposed[0]);
        let gap = tuning::RETRY_GAPS.get(self.proposed.len() - 1).filter(|_| job.kind.is_custom())?;
        if best.0 as f64 <= gap * self.problem.bound().time.0 as f64 {
            return None;
        }
        let mut finer = (first.pieces..=self.finest().max(first.pieces)).rev().map(|pieces| self.recipe(pieces, left));
        let recipe = finer.find(|it| self.cost(*it).work <= tuning::RETRY_SHARE * left)?;
        let has_small_chunks = |most: &Bytes| job.custom.iter().any(|chunk| chunk.bytes * 2 <= *most);
        let may_bundle = self.proposed.len() == 1 && job.relay && !self.inward && recipe.rounds.is_some();
        let bundles = self.message().filter(|most| may_bundle && self.typical.switched > 0.0 && has_small_chunks(most));
        let is_known = |it: &Recipe| it.bundles == bundles && 3 * it.pieces > 2 * recipe.pieces;
        (!self.proposed.iter().any(is_known)).then_some(Recipe { bundles, ..recipe })
    }

    /// The size of a custom job's longest message on a link of the bottleneck.
    fn message(&self) -> Option<Bytes> {
        let (Problem { topology, .. }, span) = (self.problem, self.problem.goal().bound.0 as f64);
        let slowest =
            |a: &&LinkId, b: &&LinkId| topology.link(**a).per_byte().total_cmp(&topology.link(**b).per_byte());
        let &link = self.problem.bound().links.iter().max_by(slowest)?;
        let time = tuning::PACED_LENGTH * tuning::message_time(span, topology.overhead(link).0 as f64, 0.0);
        Some(Bytes((time.max(span / tuning::BOTTLENECK_PIECES) / topology.link(link).per_byte()) as u64))
    }

    fn chunks(&self, pieces: u32) -> f64 {
        let shares = self.problem.job.share_count() as f64;
        shares + self.skew.map_or(shares, |skew| skew.whole) * f64::from(pieces - 1)
    }

    /// The most pieces that could gain anything.
    fn finest(&self) -> u32 {
        let (problem, bound) = (self.problem, self.problem.goal().bound);
        let wanted = (tuning::HUB_CHUNKS * self.hubs as f64 / problem.job.share_count().max(1) as f64).ceil();
        let even = problem.fixed_pieces().map_or(wanted.min(problem.scale.balanced_pieces(bound)), |_| 0.0);
        let pieces = |(skew, message): (Skew, Bytes)| (skew.largest / message.0.max(1) as f64).ceil();
        let skewed = self.skew.zip(self.message()).map_or(0.0, pieces).min(tuning::BOTTLENECK_PIECES);
        even.max(skewed) as u32
    }

    /// Batches, unless they take more than half of the work `left` and more than a search for each chunk.
    fn recipe(&self, pieces: u32, left: f64) -> Recipe {
        let (topology, chunks, Typical { direct, switched, .. }) =
            (self.problem.topology, self.chunks(pieces), &self.typical);
        let round = self.hubs as f64 * tuning::search_work(topology.nodes(), topology.links().len());
        let (least, most) = tuning::ROUNDS;
        let rounds = (tuning::SHARE * left / round).clamp(least, most).min((chunks / self.hubs as f64).ceil()).max(1.0);
        let (batched, single) = (rounds.floor() * round, chunks * (direct + switched) * tuning::ROUTED_HOP_WORK);
        let is_batched = batched <= single.max(left / 2.0);
        let timing = chunks * tuning::chunk_work(*direct, *switched);
        Recipe {
            pieces,
            bundles: None,
            rounds: is_batched.then_some(rounds as usize),
            work: [if is_batched { batched } else { single }, timing],
        }
    }

    fn cost(&self, Recipe { pieces, work, .. }: Recipe) -> Cost {
        let Typical { direct, switched, legs } = self.typical;
        let bytes_each = tuning::HOP_BYTES * (direct + switched).max(1.0) / legs;
        let per_share = (self.chunks(pieces) / self.chunks(1).max(1.0)).round() as u32;
        self.problem.cost(work[0] + work[1], per_share, self.chunks(pieces) * legs, bytes_each)
    }
}

fn run(problem: &Problem<'_>, recipe: Recipe, inward: bool, progress: &dyn Fn(f64)) -> Outcome {
    let (topology, bound) = (problem.topology, problem.goal().bound);
    let layout = match problem.fixed_pieces() {
        None if problem.job.kind.is_custom() => Layout::cut_by_size(problem.job, recipe.pieces),
        _ => Layout::cut(problem.job, &vec![1; recipe.pieces as usize]),
    };
    let routing = recipe.work[0] / (recipe.work[0] + recipe.work[1]).max(1.0);
    let (routed, timed) = (|share| progress(share * routing), |share| progress(share * (1.0 - routing)));
    let trips = match recipe.rounds {
        Some(rounds) => {
            let servers = recipe.bundles.and_then(|_| Servers::find(topology));
            let bundling =
                servers.as_ref().zip(recipe.bundles).map(|(servers, most)| Bundling::new(topology, servers, most));
            match balance::route((topology, &layout), (rounds, inward), (bound, bundling), &routed)? {
                Some(trips) => trips,
                None => return Ok(None),
            }
        }
        None => Trips::one_by_one(topology, &layout, &routed)?,
    };
    let body = Body::Listed(
        dispatch::time(topology, (trips, problem.job.kind.is_custom()), bound, &timed).ok_or(SimError::TooLong)?,
    );
    Timed::new(Schedule { topology: topology.clone(), layout: Arc::new(layout), body, time: Picos::ZERO }).map(Some)
}
