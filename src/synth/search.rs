//! Decides which candidates to try: symmetry, matching, gossip, routing and the textbook algorithms.
//!
//! Work is counted, never timed, and waves have a fixed width, so the thread count changes nothing.

use super::candidate::{Candidate, Problem};
use super::folded::Symmetric;
use super::routing::{Goal, Recipe, Scale, symmetric};
use super::trials::Trials;
use super::{Effort, Options, Search, Solution, Stop, SynthError, gossip, matching, textbook};
use crate::baseline::Algorithm;
use crate::bound::{Bound, lower_bound, quick_bound};
use crate::collective::{Chunking, Job, Kind, Layout};
use crate::report::Report;
use crate::sim::SimError;
use crate::topology::{Symmetry, Topology};
use crate::units::Picos;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use std::sync::Arc;

/// The most candidates in one wave.
const WAVE: usize = 4;

/// With a chunk's wire time below this many latencies, merged messages may beat the round bound.
const SMALL_CHUNK: f64 = 8.0;

/// Past this many transfers, a schedule that meets the round bound is final.
const MANY_TRANSFERS: f64 = 1e5;

/// Up to this many NPUs, routing does as well as a symmetry of whole servers.
const FEW_NPUS: u32 = 64;

/// Gossip gets all its rules up to the first [`gossip::weight`], and a few up to the second.
const GOSSIP_WEIGHTS: (f64, f64) = (40.0, 150.0);

/// What an effort pays for.
struct Purse {
    /// In about a nanosecond of one core each.
    work: f64,
    /// The most candidates from one engine.
    candidates: u32,
    /// The gap to the lower bound that ends the search. Four times that ends it once a quarter of the work is spent.
    gap: f64,
}

impl Purse {
    fn of(effort: Effort) -> Self {
        match effort {
            Effort::Quick => Self { work: 3e8, candidates: 4, gap: 0.02 },
            Effort::Normal => Self { work: 4.4e9, candidates: 48, gap: 0.005 },
            Effort::Thorough => Self { work: 4e10, candidates: 400, gap: 0.001 },
        }
    }
}

pub fn run(
    topology: &Arc<Topology>,
    job: &Job,
    chunking: Chunking,
    options: &Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, SynthError> {
    let purse = Purse::of(options.effort);
    let matches = matching::applies(topology, job);
    let (scale, goal) = (Scale::new(topology, job, Picos::ZERO), Goal { bound: Picos::ZERO, enough: Picos::ZERO });
    let problem = Problem { topology, job, chunking, seed: options.seed, scale, goal };
    let pieces = problem.least_pieces();
    let smallest = match matches {
        true => Candidate::Matching { pieces, trial: 0 },
        false => Candidate::Routing { recipe: Recipe::new(job.kind, pieces, 0.0), trial: 0 },
    };
    let (large, fits) = (smallest.moves(&problem) > MANY_TRANSFERS, smallest.check_memory(&problem));
    let mut search = Searcher { problem, trials: Trials::new(purse.work, progress), purse, tried_textbook: false };

    let symmetry = symmetric::find(topology, job, topology.npus() > FEW_NPUS);
    // On a job this large, the engines that know no symmetry would take far longer for little or no gain. Routing has
    // more to gain where the NPUs of a block differ.
    let affordable = |symmetry: &Arc<Symmetry>| search.purse.work / if symmetry.block() == 1 { 4.0 } else { 1.0 };
    let costly = symmetry.as_ref().is_some_and(|symmetry| smallest.work(&search.problem) > affordable(symmetry));
    let shown = if costly { 1.0 } else { 0.2 };
    let symmetric = large && search.try_symmetry(symmetry.as_ref(), &|done| progress(shown * done))?;
    if !symmetric {
        fits?;
    }
    let only_symmetry = symmetric && costly;
    let mut settled = matches && chunking != Chunking::Auto && search.match_rounds(pieces, !only_symmetry)?;
    if settled && !large {
        // The round bound says nothing of merged messages. If those may pay, the search goes on.
        let matched = search.trials.time();
        search.try_textbook()?;
        settled = search.trials.time() == matched && gossip::weight(topology, job) >= SMALL_CHUNK * f64::from(pieces);
    }
    let bound = if settled && large { quick_bound(topology, job) } else { lower_bound(topology, job) };
    let mut stop = Stop::MetRoundBound;
    if !settled {
        search.aim_at(&bound)?;
        if !large {
            search.try_symmetry(symmetry.as_ref(), &|_| {})?;
        }
        search.explore(matches && !only_symmetry, !only_symmetry)?;
        search.try_textbook()?;
        stop = if search.is_done() { Stop::MetLowerBound } else { Stop::EffortSpent };
    }
    let trials = search.trials;
    let (timed, engine) = trials.best.ok_or(SimError::TooLong)?;
    let (schedule, usage) = timed.verified()?;
    let chunks = schedule.layout.pieces_per_share();
    let search = Search { engine, chunks, candidates: trials.count, stop };
    Ok(Solution { report: Report::new(&schedule, bound, usage), schedule, search })
}

struct Searcher<'a> {
    problem: Problem<'a>,
    purse: Purse,
    trials: Trials<'a>,
    tried_textbook: bool,
}

impl Searcher<'_> {
    fn is_done(&self) -> bool {
        let Goal { bound, enough } = self.problem.goal;
        let allowed = (enough - bound) * if self.trials.left() > self.purse.work * 0.75 { 1 } else { 4 };
        self.trials.time() - self.problem.topology.startup() <= bound + allowed
    }

    /// Runs candidates in waves while they cost no more than `allowance` in all and the time is above `enough`.
    fn run_while(
        &mut self,
        candidates: impl Iterator<Item = Candidate>,
        mut allowance: f64,
        enough: Picos,
    ) -> Result<(), SynthError> {
        let affordable = |candidate: &Candidate| {
            allowance -= candidate.work(&self.problem);
            allowance >= 0.0
        };
        let candidates: Vec<_> = candidates.take_while(affordable).collect();
        for wave in candidates.chunks(WAVE) {
            if self.trials.time() <= enough || self.is_done() {
                break;
            }
            self.trials.run(&self.problem, wave)?;
        }
        Ok(())
    }

    /// Once is enough, as the time to beat only falls. The lower it is, the fewer variants are built.
    fn try_textbook(&mut self) -> Result<(), SynthError> {
        let Problem { topology, job, chunking, .. } = self.problem;
        if !std::mem::replace(&mut self.tried_textbook, true)
            && let Some(winner) = textbook::best(topology, job, chunking, Algorithm::ALL, self.trials.time())?
        {
            self.trials.count += winner.built;
            self.trials.offer(winner.timed, winner.algorithm.name());
        }
        Ok(())
    }

    /// Returns whether the job has a symmetry that gave a schedule.
    fn try_symmetry(
        &mut self,
        symmetry: Option<&Arc<Symmetry>>,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<bool, SynthError> {
        let (Problem { topology, job, chunking, seed, .. }, work) = (&self.problem, self.purse.work / 4.0);
        let found =
            symmetry.map(|symmetry| Symmetric::find((topology, symmetry), job, *chunking, *seed, work, progress));
        let Some(found) = found.transpose()?.flatten() else { return Ok(false) };
        self.trials.count += found.candidates;
        self.trials.offer(found.unfold()?, "symmetry");
        Ok(true)
    }

    /// Restarts the matching, if `affordable`, until the round bound is met, and returns whether it was.
    fn match_rounds(&mut self, pieces: u32, affordable: bool) -> Result<bool, SynthError> {
        let Problem { topology, job, .. } = self.problem;
        let rounds = matching::round_bound(topology, &Layout::cut(job, &vec![1; pieces as usize]));
        if affordable && self.trials.time() > rounds {
            self.trials.run(&self.problem, &[Candidate::Matching { pieces, trial: 0 }])?;
        }
        // Restarts close a gap of a round or two. A wider one is the fabric's or the collective's doing.
        if job.kind != Kind::AllReduce && self.trials.time() <= rounds + Picos(rounds.0 / 4) {
            let restarts = (1..self.purse.candidates).map(|trial| Candidate::Matching { pieces, trial });
            self.run_while(restarts, self.trials.left() / 4.0, rounds)?;
        }
        Ok(self.trials.time() <= rounds)
    }

    fn aim_at(&mut self, bound: &Bound) -> Result<(), SynthError> {
        let Problem { topology, job, .. } = self.problem;
        if bound.time > Picos::LIMIT {
            return Err(SimError::TooLong.into());
        }
        let bound = bound.time - topology.startup();
        self.problem.goal = Goal { bound, enough: Picos((bound.0 as f64 * (1.0 + self.purse.gap)) as u64) };
        self.problem.scale = Scale::new(topology, job, bound);
        Ok(())
    }

    fn explore(&mut self, floods: bool, routes: bool) -> Result<(), SynthError> {
        let Problem { topology, job, chunking, .. } = self.problem;
        if floods && chunking == Chunking::Auto && !self.is_done() {
            self.trials.run(&self.problem, &[self.flood()])?;
        }
        let (weight, variants) = (gossip::weight(topology, job), gossip::variants(topology, job, chunking));
        let (rules, share) = match weight {
            _ if weight <= GOSSIP_WEIGHTS.0 => {
                (variants.max(self.purse.candidates).min(self.purse.candidates * 2), 0.5)
            }
            _ if weight <= GOSSIP_WEIGHTS.1 => (WAVE as u32, 0.15),
            _ => (0, 0.0),
        };
        if variants > 0 {
            self.run_while((0..rules).map(|trial| Candidate::Gossip { trial }), self.purse.work * share, Picos::ZERO)?;
        }
        if routes { self.route() } else { Ok(()) }
    }

    /// The flood whose chunk count promises the best time, of those that cost little.
    fn flood(&self) -> Candidate {
        let Problem { topology, job, .. } = self.problem;
        let flood = |pieces| Candidate::Matching { pieces, trial: 0 };
        // From a single root only many pieces fill a deep fabric, and no other engine can afford as many.
        let (most, allowance) =
            if job.kind.has_root() { (4096, self.purse.work) } else { (256, self.purse.work / 16.0) };
        let counts = [1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64, 128, 256, 512, 1024, 2048, 4096].into_iter();
        let cheap = counts.filter(|&pieces| pieces <= most && flood(pieces).work(&self.problem) <= allowance);
        let promise = |&pieces: &u32| {
            let layout = Layout::cut(job, &vec![1; pieces as usize]);
            matching::round_bound(topology, &layout) + matching::fill_time(topology, &layout)
        };
        flood(cheap.min_by_key(promise).unwrap_or(1))
    }

    /// Probes with coarse pieces, tries fine ones, and then varies the best recipe while the work lasts.
    fn route(&mut self) -> Result<(), SynthError> {
        let Problem { topology, job, chunking, scale, .. } = self.problem;
        if self.is_done() {
            return Ok(());
        }
        let (recut, switched) = (chunking == Chunking::Auto, !topology.switches().is_empty());
        let recipe = |fineness: f64, surcharge, work: f64| {
            let affordable = work / scale.work(&Recipe::new(job.kind, 1, surcharge));
            let pieces = (scale.balanced_pieces * fineness).round().min(affordable).max(1.0) as u32;
            match chunking {
                Chunking::Fixed(pieces) => Recipe { taper: (0, 0), ..Recipe::new(job.kind, pieces.get(), surcharge) },
                Chunking::Auto => Recipe::new(job.kind, pieces, surcharge),
            }
        };
        let left = self.trials.left();
        let surcharges: &[f64] = if switched { &[10.0, 0.0] } else { &[0.0] };
        let probes: Vec<_> = surcharges.iter().map(|&surcharge| recipe(0.3, surcharge, left / 20.0)).collect();
        if probes.iter().map(|probe| scale.work(probe)).sum::<f64>() > left {
            return self.route_once(probes);
        }
        let fine = [recipe(1.2, 0.0, left / 3.0), recipe(2.2, 0.0, left / 3.0)];
        let mut best = self.try_recipes(probes, None)?;
        self.try_textbook()?;
        // The surcharge mostly pays only with fine pieces, so it gets a second chance whatever the probes say.
        let [even, finer] = fine;
        let (tail_weight, depth_weight) = (finer.tail_weight * 3.0, finer.depth_weight / 2.0);
        let finer = Recipe { surcharge: surcharges[0], strict_sweeps: 4, tail_weight, depth_weight, ..finer };
        let mut wave = vec![Recipe { surcharge: best.1.surcharge, ..even }, finer];
        let (mut rng, mut tried) = (Xoshiro256PlusPlus::seed_from_u64(self.problem.seed), 0);
        while !self.is_done() && tried < self.purse.candidates {
            let mut left = self.trials.left();
            tried += wave.len() as u32;
            wave.retain(|recipe| {
                let affordable = scale.work(recipe) <= left;
                left -= if affordable { scale.work(recipe) } else { 0.0 };
                affordable
            });
            best = self.try_recipes(wave, Some(best))?;
            let width = if scale.work(&best.1) * 2.0 * WAVE as f64 <= self.trials.left() { WAVE } else { WAVE / 2 };
            wave = (0..width).map(|_| best.1.varied(recut, switched, &mut rng)).collect();
        }
        Ok(())
    }

    /// The fastest of `recipes` and `best`.
    fn try_recipes(
        &mut self,
        recipes: Vec<Recipe>,
        best: Option<(Picos, Recipe)>,
    ) -> Result<(Picos, Recipe), SynthError> {
        let wave = recipes
            .iter()
            .zip(self.trials.count..)
            .map(|(recipe, trial)| Candidate::Routing { recipe: recipe.clone(), trial });
        let times = self.trials.run(&self.problem, &wave.collect::<Vec<_>>())?;
        let all = best.into_iter().chain(times.into_iter().zip(recipes));
        Ok(all.min_by_key(|(time, _)| *time).ok_or(SimError::TooLong)?)
    }

    /// A job too large for a search gets one wave, with fewer sweeps and passes the larger it is.
    fn route_once(&mut self, mut recipes: Vec<Recipe>) -> Result<(), SynthError> {
        const STRETCH: f64 = 4.0;
        let (scale, allowance) = (self.problem.scale, self.purse.work * STRETCH);
        for recipe in &mut recipes {
            while scale.work(recipe) > allowance && recipe.sweeps > 0 {
                (recipe.sweeps, recipe.passes) = (recipe.sweeps - 1, recipe.passes - 2 + u32::from(recipe.sweeps == 1));
            }
        }
        let first = Candidate::Routing { recipe: recipes[0].clone(), trial: 0 };
        let needed = self.trials.best.is_none();
        if !needed && (recipes[0].sweeps == 0 || first.check_memory(&self.problem).is_err()) {
            return Ok(());
        }
        // Where one fault sets the bound, first routes often meet it, in a tenth of the time.
        if needed && recipes[0].sweeps > 0 {
            self.try_recipes(vec![Recipe { sweeps: 0, passes: 1, ..recipes[0].clone() }], None)?;
            if self.is_done() {
                return Ok(());
            }
        }
        // Two at once would double the memory of a job that is already at the limit of its work.
        recipes.truncate(if recipes[0].sweeps == 0 { 1 } else { 2 });
        self.try_recipes(recipes, None).map(drop)
    }
}
