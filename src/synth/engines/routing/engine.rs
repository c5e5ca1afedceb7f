//! Routing's search: probes with coarse pieces, then fine ones, then variations of the best recipe, then disturbed ones.

use super::forest::Forest;
use super::recipe::{Recipe, SWEEPS};
use crate::model::collective::Layout;
use crate::support::units::Picos;
use crate::synth::SynthError;
use crate::synth::engine::{Candidate, Cost, Engine, Outcome, Started, Turn, WAVE};
use crate::synth::problem::Problem;
use crate::synth::scheduler::{self, Timing};
use crate::synth::timed::Timed;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use std::sync::Arc;

/// The first wave has this multiple of the balanced piece count, and each candidate this share of the work. By hand.
const PROBE_FINENESS: f64 = 0.3;
const PROBE_SHARE: f64 = 0.05;

/// The second wave likewise.
const FINE: f64 = 1.2;
const FINER: f64 = 2.2;
const REFINE_SHARE: f64 = 1.0 / 3.0;

/// With under this share of the balanced pieces, it ends over so many times the bound. By hand.
const COARSE: f64 = 0.25;
const COARSE_GAP: f64 = 1.35;

/// Where the search of the surcharge starts. By hand.
const SURCHARGE: f64 = 10.0;

/// With fewer sweeps, routes are too uneven to be worth running beside another engine. By hand.
const LEAST_SWEEPS: u32 = 2;

/// How many budgets a first schedule may spend on sweeps. By hand.
const OVERDRAFT: f64 = 4.0;

/// Over this multiple of the bound, it goes on with disturbed recipes and, while it leads, to so many times
/// the candidates. By hand.
const FAR_GAP: f64 = 1.05;
const FAR_CANDIDATES: u32 = 4;

/// A tiny job gets so many waves of those, with noise. Swept on 1,338 random fabrics, as are the
/// disturbances; more waves gain little.
const DISTURBED_WAVES: u32 = 8;

struct Disturbance {
    noise: f64,
    rotates: bool,
}

const DISTURBANCES: [Disturbance; 4] = [
    Disturbance { noise: 0.1, rotates: true },
    Disturbance { noise: 1.0, rotates: false },
    Disturbance { noise: 0.5, rotates: true },
    Disturbance { noise: 2.0, rotates: false },
];

pub fn start<'a>(problem: &'a Problem<'a>) -> Started<'a> {
    let random = Xoshiro256PlusPlus::seed_from_u64(problem.seed(0));
    Ok(Box::new(Routing { problem, stage: Stage::Probe, last: Vec::new(), best: None, tried: 0, random }))
}

#[derive(Clone, Copy)]
enum Stage {
    Probe,
    /// The other engines get a turn, which may end the search.
    Yield,
    Refine,
    Vary,
    /// Variations settle where the best did, so a search that is far from the bound ends with disturbed ones.
    Disturb {
        left: u32,
    },
    /// More variations. Before the disturbed ones, they could cut the pieces down to suit poor trees.
    Persist,
    Done,
}

struct Routing<'a> {
    problem: &'a Problem<'a>,
    stage: Stage,
    last: Vec<Recipe>,
    best: Option<(Picos, Recipe)>,
    tried: u32,
    random: Xoshiro256PlusPlus,
}

impl<'a> Engine<'a> for Routing<'a> {
    fn least_cost(&self) -> Cost {
        let recipe = Recipe::new(self.problem.least_pieces(), 0.0);
        cost(self.problem, &recipe.with_sweeps(LEAST_SWEEPS))
    }

    fn propose(&mut self, turn: &Turn) -> Vec<Candidate<'a>> {
        let (problem, results) = (self.problem, turn.times.iter().copied().zip(std::mem::take(&mut self.last)));
        self.best = self.best.into_iter().chain(results).min_by_key(|(time, _)| *time);
        (self.last, self.stage) = match (self.stage, self.best) {
            _ if problem.bound().time > Picos::LIMIT => (Vec::new(), Stage::Done),
            (Stage::Probe, _) if self.is_outclassed(turn) => (Vec::new(), Stage::Done),
            (Stage::Probe, _) => self.probes(turn),
            (Stage::Yield, _) => (Vec::new(), Stage::Refine),
            (Stage::Refine, Some((_, best))) => (self.refinements(best, turn.work), Stage::Vary),
            (Stage::Vary, Some((_, best))) if self.tried < 2 + problem.budget.candidates => {
                (self.variations(best, turn), Stage::Vary)
            }
            (Stage::Persist, Some((time, best)))
                if time == turn.best
                    && self.is_far(turn)
                    && self.tried < FAR_CANDIDATES * problem.budget.candidates =>
            {
                (self.variations(best, turn), Stage::Persist)
            }
            (Stage::Vary, Some((_, best))) => self.disturbed(best, DISTURBED_WAVES, turn),
            (Stage::Disturb { left }, Some((_, best))) => self.disturbed(best, left, turn),
            _ => (Vec::new(), Stage::Done),
        };
        let first = self.tried;
        self.tried += self.last.len() as u32;
        let candidate = |(&recipe, trial): (&Recipe, u32)| {
            Candidate::new(cost(problem, &recipe), move |worker| run(problem, &recipe, trial, worker.progress))
        };
        self.last.iter().zip(first..).map(candidate).collect()
    }
}

impl Routing<'_> {
    /// A recipe with `fineness` times the balanced pieces, or as many as `work` pays for.
    fn recipe(&self, fineness: f64, surcharge: f64, work: f64) -> Recipe {
        let scale = self.problem.scale;
        let affordable = work / cost(self.problem, &Recipe::new(1, surcharge)).work;
        let pieces = (scale.balanced_pieces(self.problem.goal().bound) * fineness).round().min(affordable).max(1.0);
        let mut recipe = Recipe::new(self.problem.fixed_pieces().unwrap_or(pieces as u32), surcharge);
        if self.problem.fixed_pieces().is_some() {
            recipe.pipeline.taper = (0, 0);
        }
        recipe
    }

    /// Whether the work buys far fewer pieces than it would take to beat the best.
    fn is_outclassed(&self, turn: &Turn) -> bool {
        let (problem, bound) = (self.problem, self.problem.goal().bound);
        let pieces = f64::from(self.recipe(1.0, 0.0, turn.work * REFINE_SHARE).pipeline.pieces);
        let is_coarse = problem.fixed_pieces().is_none() && pieces < COARSE * problem.scale.balanced_pieces(bound);
        is_coarse && turn.best.0 as f64 <= COARSE_GAP * problem.bound().time.0 as f64
    }

    fn is_far(&self, turn: &Turn) -> bool {
        turn.best.0 as f64 > FAR_GAP * self.problem.bound().time.0 as f64
    }

    fn variations(&mut self, best: Recipe, turn: &Turn) -> Vec<Recipe> {
        let width = if cost(self.problem, &best).work * 2.0 * WAVE as f64 <= turn.work { WAVE } else { WAVE / 2 };
        (0..width).map(|_| self.varied(best)).collect()
    }

    fn surcharges(&self) -> Vec<f64> {
        if self.problem.topology.switches().is_empty() { vec![0.0] } else { vec![SURCHARGE, 0.0] }
    }

    /// A job too large for a search gets one candidate, with fewer sweeps the larger it is.
    fn probes(&self, &Turn { work: left, needs_schedule, .. }: &Turn) -> (Vec<Recipe>, Stage) {
        let probes: Vec<_> =
            self.surcharges().iter().map(|&it| self.recipe(PROBE_FINENESS, it, left * PROBE_SHARE)).collect();
        if probes.iter().map(|probe| cost(self.problem, probe).work).sum::<f64>() <= left {
            return (probes, Stage::Yield);
        }
        let work = if needs_schedule { self.problem.budget.work * OVERDRAFT } else { left };
        let mut hasty = (0..=SWEEPS).rev().map(|sweeps| probes[0].with_sweeps(sweeps));
        let only = hasty.find(|recipe| cost(self.problem, recipe).work <= work);
        (vec![only.unwrap_or(probes[0].with_sweeps(0))], Stage::Done)
    }

    /// One of the `left` waves of disturbed recipes. Noise pays only where a few transfers decide the time.
    fn disturbed(&mut self, best: Recipe, left: u32, turn: &Turn) -> (Vec<Recipe>, Stage) {
        let problem = self.problem;
        if !self.is_far(turn) || problem.is_large() {
            return (Vec::new(), Stage::Done);
        }
        let is_tiny = cost(problem, &best).is_tiny();
        let recipes = DISTURBANCES.map(|Disturbance { noise, rotates }| match self.varied(best) {
            varied if is_tiny => Recipe { noise, rotates, ..varied },
            varied => Recipe { rotates: true, ..varied },
        });
        (recipes.into(), if is_tiny && left > 1 { Stage::Disturb { left: left - 1 } } else { Stage::Persist })
    }

    fn varied(&mut self, best: Recipe) -> Recipe {
        let (recut, switched) = (self.problem.fixed_pieces().is_none(), !self.problem.topology.switches().is_empty());
        best.varied(recut, switched, &mut self.random)
    }

    /// The surcharge mostly pays only with fine pieces, so it gets a second chance whatever the probes say.
    fn refinements(&self, best: Recipe, left: f64) -> Vec<Recipe> {
        let stages = [(FINE, best.surcharge), (FINER, self.surcharges()[0])];
        stages.map(|(fineness, surcharge)| self.recipe(fineness, surcharge, left * REFINE_SHARE)).into()
    }
}

/// Listing and simulating the transfers counts as two passes.
fn cost(problem: &Problem<'_>, recipe: &Recipe) -> Cost {
    let (scale, pieces) = (problem.scale, recipe.pipeline.pieces);
    let work =
        f64::from(1 + recipe.sweeps) * scale.sweep_work + f64::from(2 + recipe.pipeline.passes) * scale.pass_work;
    problem.cost(work * f64::from(pieces), pieces, scale.moves * f64::from(pieces), scheduler::PASSES_BYTES)
}

fn run(problem: &Problem<'_>, recipe: &Recipe, trial: u32, progress: &dyn Fn(f64)) -> Outcome {
    let (topology, goal, layout) =
        (problem.topology, problem.goal(), Layout::cut(problem.job, &recipe.pipeline.weights()));
    let done = |work: f64| progress(work * f64::from(recipe.pipeline.pieces) / cost(problem, recipe).work);
    let (mut random, transposed) = (Xoshiro256PlusPlus::seed_from_u64(problem.seed(trial)), topology.transposed());
    let mut turns = random.clone();
    let mut forest =
        Forest::plant([topology, &transposed], &layout, recipe, goal.bound, &mut random).map_err(|chunk| {
            let sources: Vec<_> = layout.sources(chunk).iter().map(ToString::to_string).collect();
            SynthError::NoMeetingPoint { sources: sources.join(", ") }
        })?;
    done(problem.scale.sweep_work);
    for sweep in 0..recipe.sweeps {
        if sweep == recipe.strict_sweeps {
            forest.relax_surcharge();
        }
        forest.reroute(recipe.sweeps - sweep, recipe.rotates, &mut random);
        done(problem.scale.sweep_work);
    }
    let settings = recipe.pipeline.settings(forest.greatest_load());
    let trees = forest.into_trees(topology, recipe.pipeline.turns(&mut turns));
    let Timing { transfers, .. } =
        scheduler::time((topology, &layout), trees, &settings, goal, &|share| done(share * problem.scale.pass_work));
    done(2.0 * problem.scale.pass_work);
    Timed::listed(topology, &Arc::new(layout), transfers).map(Some)
}
