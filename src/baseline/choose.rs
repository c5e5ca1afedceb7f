//! Finds the fastest variant of some algorithms.

use super::family::{Family, Form, Group};
use super::floor::{Demand, floor};
use super::lane::{self, Lane};
use super::routes::{Fabric, Routes};
use super::variant::{Laid, Run, Variant};
use super::{Algorithm, Mismatch, Refusal, timing};
use crate::collective::{Chunking, ELEMENT_BYTES, Job, Kind};
use crate::memory;
use crate::schedule::{Body, Schedule, Transfers};
use crate::sim::{SimError, simulate};
use crate::topology::Topology;
use crate::units::{Bytes, Picos};
use std::sync::Arc;

/// The most moves of a chunk in a variant, not counting an all-reduce's second phase.
const MOVES: f64 = (1 << 20) as f64;
/// How many times as many an algorithm may have that would otherwise have no variant.
const STRETCH: f64 = 8.0;
/// The most moves in all runs of a pipelined variant. More batches than that gain little.
const PIPELINED_MOVES: f64 = (1 << 17) as f64;
/// The most looks at a link to find the routes.
const ROUTING_STEPS: f64 = (1 << 25) as f64;
const MAX_LANES: usize = 24;
const MAX_BATCHES: usize = 1024;
/// The memory to build, simulate and verify one move.
const BYTES_PER_MOVE: f64 = 300.0;

/// What becomes of an algorithm none of whose variants is within the usual budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    /// It is left out.
    Usual,
    /// It gets a larger budget.
    Stretched,
    /// It gets a larger budget, and failing that its smallest variant is built if the memory allows.
    Unlimited,
}

/// The fastest variant, not yet verified.
pub struct Draft {
    pub schedule: Schedule,
    pub algorithm: Algorithm,
    /// Per share or, where an all-reduce is not cut by rank, of the whole buffer.
    pub pieces: u32,
    /// How many variants were timed.
    pub built: u32,
}

/// The fastest variant of `algorithms` that takes less than `beat`; of equals, the first. Which variants compete
/// depends on neither `beat` nor the other algorithms. It is refused if every one of `algorithms` is.
pub fn fastest(
    topology: &Arc<Topology>,
    job: &Job,
    chunking: Chunking,
    algorithms: &[Algorithm],
    beat: Picos,
    allowance: Allowance,
) -> Result<Option<Draft>, Refusal> {
    let covered: Vec<_> = algorithms.iter().copied().filter(|algorithm| algorithm.covers(job.kind).is_ok()).collect();
    if covered.is_empty() {
        return algorithms.iter().try_for_each(|one| one.covers(job.kind)).map(|()| None).map_err(Refusal::Mismatch);
    }
    let usual = admit(topology, job, chunking, allowance)?;
    let transposed = topology.transposed();
    let fabrics = [Fabric::new(topology), Fabric::new(&transposed)];
    let groups = job.groups.iter().enumerate().filter(|(_, ranks)| ranks.len() > 1).map(|(index, ranks)| {
        let [forward, backward] = fabrics.each_ref().map(|fabric| Routes::new(fabric, ranks, job.relay));
        let whole = if job.kind == Kind::AllReduce { job.size } else { job.share_bytes(ranks.len()) };
        let lanes = match chunking {
            Chunking::Fixed(pieces) => pieces.get() as usize,
            Chunking::Auto => whole.0.div_ceil(ELEMENT_BYTES) as usize,
        };
        Group::new(index, forward, backward, lanes.min(MAX_LANES))
    });
    let mut contest = Contest { topology, job, chunking, groups: groups.collect(), beat, best: None, built: 0 };
    let outcomes: Vec<_> = covered.into_iter().map(|algorithm| contest.enter(algorithm, usual, allowance)).collect();
    if outcomes.iter().all(Result::is_err) {
        outcomes.into_iter().collect::<Result<(), _>>()?;
    }
    Ok(contest.best.map(|draft| Draft { built: contest.built, ..draft }))
}

/// Refuses a job for which even the routes are too much. Otherwise tells whether it is of the usual size.
fn admit(topology: &Topology, job: &Job, chunking: Chunking, allowance: Allowance) -> Result<bool, Refusal> {
    let ranks = job.groups.iter().map(Vec::len).sum::<usize>() as f64;
    let pieces = if let Chunking::Fixed(pieces) = chunking { f64::from(pieces.get()) } else { 1.0 };
    let cells = job.share_count() as f64 * if lane::is_personal(job.kind) { 1.0 } else { f64::from(topology.npus()) };
    let (table, steps) = (ranks * topology.nodes() as f64, ranks * topology.links().len() as f64);
    let size = (2.0 * cells / MOVES).max(table / MOVES).max(steps / ROUTING_STEPS);
    if (allowance == Allowance::Usual && size > 1.0) || (allowance == Allowance::Stretched && size > STRETCH) {
        return Err(Refusal::OverBudget);
    }
    fits(cells * pieces, 16.0 * (table + cells) + 64.0 * job.share_count() as f64 * pieces).map(|()| size <= 1.0)
}

fn fits(transfers: f64, bytes: f64) -> Result<(), Refusal> {
    let (needed, most) = (Bytes(bytes as u64), Bytes(Transfers::LIMIT as u64 * 16));
    let verdict = memory::check(needed).and(if needed > most { Err(most) } else { Ok(()) });
    verdict.map_err(|limit| Refusal::TooLarge { transfers, needed, limit })
}

struct Contest<'a> {
    topology: &'a Arc<Topology>,
    job: &'a Job,
    chunking: Chunking,
    groups: Vec<Group<'a>>,
    beat: Picos,
    best: Option<Draft>,
    built: u32,
}

/// One family of each group, and their variants, each with its moves.
struct Entrant<'a> {
    families: Vec<&'a Family>,
    variants: Vec<(Variant<'a>, f64)>,
}

impl<'a> Contest<'a> {
    fn enter(&mut self, algorithm: Algorithm, usual: bool, allowance: Allowance) -> Result<(), Refusal> {
        if self.groups.is_empty() {
            let variant = self.variant(Form::Shares, 1, 1);
            return self.offer(algorithm, variant, Transfers::default(), Picos::ZERO);
        }
        if algorithm == Algorithm::DimensionByDimension && !self.groups.iter().any(Group::has_dimensions) {
            return Err(Refusal::Mismatch(Mismatch::OneDimension));
        }
        let families: Vec<_> = self.groups.iter().map(|group| group.families(algorithm, self.job.kind)).collect();
        let mut entrants: Vec<_> = (0..families.iter().map(Vec::len).max().unwrap_or(0))
            .map(|index| self.entrant(families.iter().map(|own| &own[index % own.len()]).collect()))
            .collect();
        let moves = entrants.iter().flat_map(|entrant| &entrant.variants).map(|&(_, moves)| moves);
        let least = moves.fold(f64::INFINITY, f64::min);
        let budget = match allowance {
            _ if usual && least <= MOVES => MOVES,
            Allowance::Stretched | Allowance::Unlimited if least <= STRETCH * MOVES => least.max(STRETCH / 2.0 * MOVES),
            Allowance::Unlimited => least,
            _ => return Err(Refusal::OverBudget),
        };
        let mut outcome = Err(Refusal::Mismatch(Mismatch::NoRoute));
        for entrant in &mut entrants {
            entrant.variants.retain(|&(_, moves)| moves <= budget);
            let phases = if self.job.kind == Kind::AllReduce { 2.0 } else { 1.0 };
            let transfers = phases * entrant.variants.iter().map(|&(_, moves)| moves).fold(0.0, f64::max);
            fits(transfers, transfers * BYTES_PER_MOVE)?;
            if let Some(lanes) = self.lay(entrant) {
                outcome = Ok(self.race(algorithm, entrant, &lanes)?);
            }
        }
        outcome
    }

    fn variant(&self, form: Form, lanes: usize, batches: usize) -> Variant<'a> {
        Variant { job: self.job, chunking: self.chunking, form, lanes, batches }
    }

    fn entrant<'f>(&self, families: Vec<&'f Family>) -> Entrant<'f>
    where
        'a: 'f,
    {
        let form = families[0].form;
        let sizes = self
            .groups
            .iter()
            .zip(&families)
            .map(|(group, family)| (group.forward.ranks.len(), self.moves(group, family)));
        let sizes: Vec<_> = sizes.collect();
        let (one, per_run) = (self.variant(form, 1, 1), sizes.iter().map(|size| size.1).sum::<f64>());
        let most = |&(ranks, _): &(usize, f64)| match self.chunking {
            Chunking::Fixed(_) => one.dealt(ranks),
            Chunking::Auto => one.uncut(ranks).0.div_ceil(ELEMENT_BYTES) as usize,
        };
        let most = sizes.iter().map(most).max().unwrap_or(1);
        let mut counts: Vec<_> =
            families.iter().flat_map(|family| &family.counts).map(|&count| count.min(most)).collect();
        counts.sort_unstable();
        counts.dedup();
        let mut variants = Vec::new();
        for lanes in counts {
            let deepest = most.div_ceil(lanes).min(if form == Form::Exchange { 1 } else { MAX_BATCHES });
            for batches in (0..=deepest.next_power_of_two().ilog2()).map(|power| deepest.min(1 << power)) {
                let variant = self.variant(form, lanes, batches);
                if batches == 1 || per_run * (lanes * batches) as f64 <= PIPELINED_MOVES {
                    variants
                        .push((variant, sizes.iter().map(|&(ranks, moves)| moves * variant.dealt(ranks) as f64).sum()));
                }
            }
        }
        Entrant { families, variants }
    }

    /// About how many times one run moves a share.
    fn moves(&self, group: &Group<'_>, family: &Family) -> f64 {
        let ranks = group.forward.ranks.len();
        let shares = || lane::shares(self.job, ranks, family.form);
        let per_share = if family.form == Form::Exchange {
            (ranks * ranks.ilog2() as usize) as f64
        } else if lane::is_personal(self.job.kind) {
            let sample: Vec<_> = shares().take(ranks - 1).filter_map(|(from, to)| Some((from, to?))).collect();
            let branches = sample.iter().flat_map(|&(from, to)| family.patterns[0].branch(from, to));
            let legs = branches.map(|handover| group.forward.legs(handover.from, handover.to));
            legs.filter(|&legs| legs <= self.topology.npus().into()).sum::<u64>() as f64 / sample.len() as f64
        } else {
            ranks as f64
        };
        per_share * shares().count() as f64
    }

    /// The lanes of every group of the job, unless there is no variant or a route is missing.
    fn lay(&self, entrant: &Entrant<'_>) -> Option<Vec<Vec<Laid>>> {
        let widest = entrant.variants.iter().map(|(variant, _)| variant.lanes).max()?;
        let mut loads = std::array::from_fn(|_| vec![0; self.topology.links().len()]);
        let mut lanes: Vec<Vec<Laid>> = self.job.groups.iter().map(|_| Vec::new()).collect();
        for index in 0..widest {
            for (group, family) in self.groups.iter().zip(&entrant.families) {
                let Some(pattern) = family.patterns.get(index) else { continue };
                let lane = Lane::new(self.job, group, family.form, pattern, &mut loads)?;
                let usual = Bytes(self.job.share_bytes(group.forward.ranks.len()).0 / widest as u64);
                let demand = Demand::of(self.topology, &lane, usual);
                lanes[group.index].push(Laid::new(lane, demand));
            }
        }
        Some(lanes)
    }

    fn race(&mut self, algorithm: Algorithm, entrant: &Entrant<'_>, lanes: &[Vec<Laid>]) -> Result<(), Refusal> {
        let priced = entrant.variants.iter().map(|&(variant, _)| (self.price(variant.runs(lanes)), variant));
        let mut priced: Vec<_> = priced.collect();
        priced.sort_by_key(|&(floor, _)| floor);
        for (floor, variant) in priced {
            if floor > Picos::LIMIT && self.beat == Picos::NEVER {
                return Err(Refusal::Sim(SimError::TooLong));
            }
            if floor >= self.beat {
                break;
            }
            self.built += 1;
            let runs = variant.runs(lanes);
            let limit = if variant.form == Form::Exchange { Picos::NEVER } else { self.beat };
            if let Some(timing) = timing::time(self.topology, &runs, limit) {
                debug_assert!(floor <= timing.time);
                self.offer(algorithm, variant, timing.transfers(&runs), timing.time)?;
            }
        }
        Ok(())
    }

    fn price(&self, mut runs: Vec<Run<'_>>) -> Picos {
        let key = |run: &Run<'_>| (std::ptr::from_ref(run.laid), run.bytes);
        runs.sort_by_key(key);
        let alike = runs.chunk_by(|a, b| key(a) == key(b));
        floor(self.topology, alike.map(|runs| (&runs[0].laid.demand, runs[0].bytes, runs.len())))
    }

    fn offer(
        &mut self,
        algorithm: Algorithm,
        variant: Variant<'_>,
        transfers: Transfers,
        time: Picos,
    ) -> Result<(), Refusal> {
        let (topology, layout) = (self.topology.clone(), Arc::new(variant.layout()));
        let mut schedule = Schedule { topology, layout, body: Body::Listed(transfers), time };
        if variant.form == Form::Exchange {
            schedule = simulate(&schedule).map_err(Refusal::Sim)?;
        }
        if schedule.time < self.beat {
            self.beat = schedule.time;
            self.best = Some(Draft { schedule, algorithm, pieces: variant.pieces() as u32, built: 0 });
        }
        Ok(())
    }
}
