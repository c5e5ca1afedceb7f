//! Chooses among the ways to cut the grid: estimates all, maps the promising ones, and simulates the best of those.

use super::mapping::{self, RankNetwork};
use super::{Cuts, Exchange, HaloError, HaloRequest, Partition, RankLoad, Speeds, Stencil, StepTime};
use crate::judge::bound::quick_bound;
use crate::model::collective::{Collective, Job, JobError};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::engines::paths;
use crate::synth::{self, Budget, Effort, Options, Solution, SynthError};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

/// For strips and for blocks each: the parts to map, and to simulate, over all their cuts at the quick effort.
const MAPPED_PARTS: usize = 4096;
const SIMULATED_PARTS: usize = 256;

/// A partition, and the work that it makes.
#[derive(Clone, Debug)]
pub struct Parts {
    pub partition: Partition,
    pub exchange: Exchange,
    pub loads: Vec<RankLoad>,
}

impl Parts {
    fn new(request: &HaloRequest<'_>, partition: Partition) -> Self {
        let exchange = Exchange::new(&request.stencil, &partition);
        Self { loads: RankLoad::by_rank(request, &partition, &exchange), partition, exchange }
    }
}

/// A cut that was chosen for simulation.
#[derive(Clone, Copy, Debug)]
pub struct CandidateCut {
    pub cuts: Cuts,
    pub step: StepTime,
    /// If not, `step` is a lower bound, and shows that the cut cannot win.
    pub simulated: bool,
}

#[derive(Clone, Debug)]
pub struct HaloPlan {
    pub layout: Parts,
    /// The verified exchange.
    pub solution: Solution,
    pub step: StepTime,
    pub trials: Vec<CandidateCut>,
    /// The step of the fastest rank on the whole grid.
    pub one_rank: Picos,
    /// The best step with equal parts, on ranks of the same speeds.
    pub even: StepTime,
    /// Whether the job is small enough to map and to synthesize. If not, each border takes a shortest path.
    pub searched: bool,
}

/// A cut, and the rank in each of its slots.
type Placed = (Cuts, Vec<usize>);

/// `progress` is called with the fraction of the synthesis that is done.
pub fn plan(request: &HaloRequest<'_>, progress: &(dyn Fn(f64) + Sync)) -> Result<HaloPlan, HaloError> {
    let HaloRequest { stencil, speeds, rate, .. } = request;
    let (given, ranks) = (speeds.by_rank().len(), request.npus.len());
    if given != ranks {
        return Err(HaloError::SpeedCount { given, ranks });
    }
    let cuts = fitting(stencil, request.style.cuts(stencil.grid, ranks)?)?;
    let planner = Planner { request, fabric: RankNetwork::new(request) };
    let placed = planner.place(cuts);
    let share = if speeds.is_even() { 1.0 } else { 0.5 };
    let mut plan = planner.fastest(&placed, speeds, &|done| progress(share * done))?;
    if !speeds.is_even() {
        plan.even = planner.fastest(&placed, &Speeds::even(ranks), &|done| progress(share + share * done))?.step;
    }
    plan.one_rank = rate.time(stencil.grid.product(), speeds.fastest());
    let longest = plan.one_rank.max(plan.step.without_overlap).max(plan.even.without_overlap);
    if longest > Picos::LIMIT { Err(HaloError::TooSlow) } else { Ok(plan) }
}

/// The cuts whose equal parts are thick enough. Unequal parts can only be thinner.
fn fitting(stencil: &Stencil, mut cuts: Vec<Cuts>) -> Result<Vec<Cuts>, HaloError> {
    let thickness = |cuts: &Cuts| (0..cuts.axes).map(|axis| stencil.grid.along[axis] / cuts.along[axis]).min();
    if let Some(&thickest) = cuts.iter().max_by_key(|cuts| thickness(cuts)) {
        Partition::even(stencil, thickest)?;
    }
    cuts.retain(|cuts| thickness(cuts) >= Some(stencil.width));
    Ok(cuts)
}

/// The exchange of a job that is too large for a search, of schedules or of bounds.
fn along_paths(
    topology: &Topology,
    collective: &Collective,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Solution, HaloError> {
    let options = Options { engine: Some(paths::NAME.into()), ..Options::default() };
    let budget = Budget { searches_bound: false, ..Budget::of(Effort::Quick) };
    match synth::search(topology, collective, &options, budget, progress).and_then(synth::Found::into_solution) {
        Err(SynthError::TooLarge { limit, .. }) => Err(HaloError::PathMemory { limit }),
        solution => Ok(solution?.expect("only a strict budget ends without a schedule")),
    }
}

struct Planner<'a> {
    request: &'a HaloRequest<'a>,
    fabric: RankNetwork,
}

impl Planner<'_> {
    /// Keeps the first few strips and the first few blocks, so that `auto` tries all that either style would.
    fn shortlist<T>(&self, items: &mut Vec<T>, cuts: impl Fn(&T) -> Cuts, parts: usize, range: (usize, usize)) {
        let scale = match self.request.options.effort {
            Effort::Quick => 1,
            Effort::Normal => 2,
            Effort::Thorough => 4,
        };
        let (most, mut kept) = (scale * (parts / self.request.npus.len()).clamp(range.0, range.1), [0, 0]);
        items.retain(|item| {
            let kept = &mut kept[usize::from(cuts(item).is_strips())];
            *kept += 1;
            *kept <= most
        });
    }

    /// Maps the cuts that would be fastest if every neighbour were near.
    fn place(&self, mut cuts: Vec<Cuts>) -> Vec<Placed> {
        let HaloRequest { topology, stencil, options, speeds, .. } = self.request;
        if self.fabric.can_map() {
            // The mapping can rotate a cut, so on a square grid 4x3 also covers 3x4.
            let mut seen = FxHashSet::default();
            cuts.retain(|cuts| {
                let mut axes =
                    [0, 1, 2].map(|axis| (stencil.grid.along[axis], stencil.periodic[axis], cuts.along[axis]));
                axes.sort_unstable();
                seen.insert(axes)
            });
        } else {
            mapping::keep_near(&self.fabric, topology, stencil, &mut cuts);
            self.shortlist(&mut cuts, |&cuts| cuts, MAPPED_PARTS, (3, 16));
        }
        let guess = |&cuts: &Cuts| {
            let in_order = (0..self.request.npus.len()).collect();
            let partition = Partition::new(stencil, cuts, in_order, speeds.by_rank()).ok();
            let layout = partition.map(|partition| Parts::new(self.request, partition));
            let step = layout.map(|layout| StepTime::new(&layout.loads, self.fabric.ideal_time(&layout.exchange)));
            // A part that is too thin here may yet fit once the ranks are mapped.
            ((step.is_none(), step), cuts)
        };
        let mut guesses: Vec<_> = cuts.par_iter().map(guess).collect();
        guesses.sort_by_key(|guess| guess.0);
        self.shortlist(&mut guesses, |guess| guess.1, MAPPED_PARTS, (3, 16));
        let map = |&(_, cuts): &(_, Cuts)| Some((cuts, self.fabric.map(stencil, cuts, options.seed)?));
        guesses.par_iter().filter_map(map).collect()
    }

    /// The best plan whose parts are in proportion to `weights`.
    fn fastest(
        &self,
        placed: &[Placed],
        weights: &Speeds,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<HaloPlan, HaloError> {
        let HaloRequest { topology, npus, relay, stencil, options, .. } = self.request;
        let cut = |(cuts, ranks): &Placed| Partition::new(stencil, *cuts, ranks.clone(), weights.by_rank());
        let mut layouts: Vec<_> = placed.iter().flat_map(cut).map(|parts| Parts::new(self.request, parts)).collect();
        layouts.sort_by_cached_key(|layout| StepTime::new(&layout.loads, self.fabric.likely_time(&layout.exchange)));
        self.shortlist(&mut layouts, |layout| layout.partition.cuts, SIMULATED_PARTS, (1, 3));

        let searched = self.fabric.can_map();
        let (mut best, mut trials, count) = (None::<HaloPlan>, Vec::new(), layouts.len() as f64);
        for layout in layouts {
            let (cuts, collective) = (layout.partition.cuts, layout.exchange.collective(npus, *relay));
            let job = Job::new(&collective, topology).map_err(|error| match error {
                JobError::Size(_) => HaloError::TooMuchTraffic,
                _ => SynthError::from(error).into(),
            })?;
            let bound = quick_bound(topology, &job);
            let least = StepTime::new(&layout.loads, bound.time);
            if best.as_ref().is_some_and(|best| best.step <= least) {
                trials.push(CandidateCut { cuts, step: least, simulated: false });
                continue;
            }
            let progress = |done| progress((trials.len() as f64 + done) / count);
            let solution = match searched {
                true => synth::solve(topology, &collective, options, &progress)?,
                false => along_paths(topology, &collective, &progress)?,
            };
            let step = StepTime::new(&layout.loads, solution.report.time);
            trials.push(CandidateCut { cuts, step, simulated: true });
            if best.as_ref().is_none_or(|best| step < best.step) {
                best = Some(HaloPlan {
                    layout,
                    solution,
                    step,
                    trials: Vec::new(),
                    one_rank: Picos::ZERO,
                    even: step,
                    searched,
                });
            }
        }
        trials.sort_by_key(|trial| (trial.step, !trial.simulated));
        match best {
            Some(best) => Ok(HaloPlan { trials, ..best }),
            None => Err(cut(&placed[0]).expect_err("a partition that fits would have been tried")),
        }
    }
}
