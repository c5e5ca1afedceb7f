//! Finds the fastest variant of some algorithms.

use super::family::{Family, Form, Group};
use super::floor::{ChannelCost, floor};
use super::routes::{LinkLengths, Routes};
use super::variant::{Batch, Channel, Variant};
use super::{Algorithm, Mismatch, Refusal, channel, estimate};
use crate::judge::sim::{SimError, simulate};
use crate::model::collective::{Chunking, ELEMENT_BYTES, Job};
use crate::model::schedule::{Body, Schedule, Transfers};
use crate::model::topology::Topology;
use crate::support::memory;
use crate::support::units::{Bytes, Picos};
use crate::synth::plan;
use std::sync::Arc;

// Limits on time and memory, in round numbers.

/// The most moves of a chunk in a variant, not counting an all-reduce's second phase.
pub const MOVES: f64 = (1 << 20) as f64;

/// How many times as many an algorithm may have that would otherwise have no variant.
pub const STRETCH: f64 = 8.0;

/// The most moves in all batches of a pipelined variant.
pub const PIPELINED_MOVES: f64 = (1 << 17) as f64;

/// A variant with more moves is planned only if an estimate says that it may win.
const ESTIMATED_MOVES: f64 = (1 << 13) as f64;

/// The most looks at a link to find the routes.
pub const ROUTING_STEPS: f64 = (1 << 25) as f64;

const MAX_CHANNELS: usize = 24;
const MAX_BATCHES: usize = 1024;

/// The memory to build, simulate and verify one move.
pub const BYTES_PER_MOVE: f64 = 300.0;

/// A large variant is planned only if this share of its estimate beats the best time. By hand: the rest allows for
/// faults, which the estimate may take for typical.
const TRUSTED: f64 = 0.95;

/// What becomes of an algorithm none of whose variants is within the usual budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    /// It is left out, and so is any variant of more moves than this, which is within the usual budget.
    Within(u32),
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
    let usual = check_size(topology, job, chunking, allowance)?;
    let transposed = topology.transposed();
    let fabrics = [LinkLengths::new(topology), LinkLengths::new(&transposed)];
    let groups = job.groups.iter().enumerate().filter(|(_, ranks)| ranks.len() > 1).map(|(index, ranks)| {
        let [forward, backward] = fabrics.each_ref().map(|fabric| Routes::new(fabric, ranks, job.relay));
        let whole = if job.kind.reduces_and_spreads() { job.size } else { job.share_bytes(ranks.len()) };
        let channels = match chunking {
            Chunking::Fixed(pieces) => pieces.get() as usize,
            Chunking::Auto => whole.0.div_ceil(ELEMENT_BYTES) as usize,
        };
        Group::new(index, forward, backward, channels.min(MAX_CHANNELS))
    });
    let mut selection = Selection { topology, job, chunking, groups: groups.collect(), beat, best: None };
    let outcomes: Vec<_> =
        covered.into_iter().map(|algorithm| selection.try_algorithm(algorithm, usual, allowance)).collect();
    if outcomes.iter().all(Result::is_err) {
        outcomes.into_iter().collect::<Result<(), _>>()?;
    }
    Ok(selection.best)
}

/// Refuses a job for which even the routes are too much. Otherwise tells whether it is of the usual size.
fn check_size(topology: &Topology, job: &Job, chunking: Chunking, allowance: Allowance) -> Result<bool, Refusal> {
    let ranks = job.groups.iter().map(Vec::len).sum::<usize>() as f64;
    let pieces = if let Chunking::Fixed(pieces) = chunking { f64::from(pieces.get()) } else { 1.0 };
    let cells = job.share_count() as f64 * if job.kind.is_personal() { 1.0 } else { f64::from(topology.npus()) };
    let (table, steps) = (ranks * topology.nodes() as f64, ranks * topology.links().len() as f64);
    let size = (2.0 * cells / MOVES).max(table / MOVES).max(steps / ROUTING_STEPS);
    if (matches!(allowance, Allowance::Within(_)) && size > 1.0)
        || (allowance == Allowance::Stretched && size > STRETCH)
    {
        return Err(Refusal::OverBudget);
    }
    fits(cells * pieces, 16.0 * (table + cells) + 64.0 * job.share_count() as f64 * pieces).map(|()| size <= 1.0)
}

pub(super) fn fits(transfers: f64, bytes: f64) -> Result<(), Refusal> {
    let (needed, most) = (Bytes(bytes as u64), Bytes(Transfers::LIMIT as u64 * 16));
    let verdict = memory::check(needed).and(if needed > most { Err(most) } else { Ok(()) });
    verdict.map_err(|limit| Refusal::TooLarge { transfers, needed, limit })
}

/// The search for the fastest variant, with the best one so far.
struct Selection<'a> {
    topology: &'a Arc<Topology>,
    job: &'a Job,
    chunking: Chunking,
    groups: Vec<Group<'a>>,
    beat: Picos,
    best: Option<Draft>,
}

/// One family of each group, and their variants, each with its moves.
struct VariantSet<'a> {
    families: Vec<&'a Family>,
    variants: Vec<(Variant<'a>, f64)>,
}

impl<'a> Selection<'a> {
    fn try_algorithm(&mut self, algorithm: Algorithm, usual: bool, allowance: Allowance) -> Result<(), Refusal> {
        if self.groups.is_empty() {
            let variant = self.variant(Form::Shares, 1, 1);
            return self.keep_if_faster(algorithm, variant, Transfers::default(), Picos::ZERO);
        }
        if algorithm == Algorithm::InSwitch {
            return Err(Refusal::Mismatch(Mismatch::NoReducingSwitch));
        }
        if algorithm == Algorithm::DimensionByDimension && !self.groups.iter().any(Group::has_dimensions) {
            return Err(Refusal::Mismatch(Mismatch::OneDimension));
        }
        let families: Vec<_> = self.groups.iter().map(|group| group.families(algorithm, self.job.kind)).collect();
        let mut sets: Vec<_> = (0..families.iter().map(Vec::len).max().unwrap_or(0))
            .map(|index| self.variant_set(families.iter().map(|own| &own[index % own.len()]).collect()))
            .collect();
        let moves = sets.iter().flat_map(|set| &set.variants).map(|&(_, moves)| moves);
        let least = moves.fold(f64::INFINITY, f64::min);
        let budget = match allowance {
            Allowance::Within(moves) if usual && least <= f64::from(moves) => moves.into(),
            Allowance::Within(_) => return Err(Refusal::OverBudget),
            _ if usual && least <= MOVES => MOVES,
            Allowance::Stretched | Allowance::Unlimited if least <= STRETCH * MOVES => least.max(STRETCH / 2.0 * MOVES),
            Allowance::Unlimited => least,
            _ => return Err(Refusal::OverBudget),
        };
        let mut outcome = Err(Refusal::Mismatch(Mismatch::NoRoute));
        for set in &mut sets {
            set.variants.retain(|&(_, moves)| moves <= budget);
            let (family, before) = (set.families[0], set.variants.len());
            set.variants.retain(|(variant, moves)| *moves <= ESTIMATED_MOVES || self.may_win(variant, family));
            if set.variants.len() < before {
                outcome = Ok(());
            }
            let phases = f64::from(self.job.kind.phases().max(1));
            let transfers = phases * set.variants.iter().map(|&(_, moves)| moves).fold(0.0, f64::max);
            fits(transfers, transfers * BYTES_PER_MOVE)?;
            if let Some(channels) = self.plan_channels(set) {
                outcome = Ok(self.time_variants(algorithm, set, &channels)?);
            }
        }
        outcome
    }

    /// By an estimate for the first group.
    fn may_win(&self, variant: &Variant<'_>, family: &Family) -> bool {
        let (kind, group) = (self.job.kind, &self.groups[0]);
        if self.beat == Picos::NEVER || variant.form != Form::Shares || kind.has_root() || kind.is_personal() {
            return true;
        }
        let patterns = &family.patterns[..variant.channels.min(family.patterns.len())];
        let piece = Bytes(variant.uncut(group.forward.ranks.len()).0 / patterns.len().max(1) as u64);
        let phases = [(kind.reduces(), &group.backward), (kind.spreads(), &group.forward)];
        let times =
            phases.iter().filter(|phase| phase.0).map(|phase| estimate::spreading(phase.1, patterns, piece).0 as f64);
        times.sum::<f64>() * TRUSTED < self.beat.0 as f64
    }

    fn variant(&self, form: Form, channels: usize, batches: usize) -> Variant<'a> {
        Variant { job: self.job, chunking: self.chunking, form, channels, batches }
    }

    fn variant_set<'f>(&self, families: Vec<&'f Family>) -> VariantSet<'f>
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
        for channels in counts {
            let deepest = most.div_ceil(channels).min(if form == Form::Exchange { 1 } else { MAX_BATCHES });
            for batches in (0..=deepest.next_power_of_two().ilog2()).map(|power| deepest.min(1 << power)) {
                let variant = self.variant(form, channels, batches);
                if batches == 1 || per_run * (channels * batches) as f64 <= PIPELINED_MOVES {
                    variants
                        .push((variant, sizes.iter().map(|&(ranks, moves)| moves * variant.dealt(ranks) as f64).sum()));
                }
            }
        }
        VariantSet { families, variants }
    }

    /// About how many times one run moves a share.
    fn moves(&self, group: &Group<'_>, family: &Family) -> f64 {
        let ranks = group.forward.ranks.len();
        let shares = || channel::shares(self.job, ranks, family.form);
        let per_share = if family.form == Form::Exchange {
            (ranks * ranks.ilog2() as usize) as f64
        } else if self.job.kind.is_personal() {
            let sample: Vec<_> = shares().take(ranks - 1).filter_map(|(from, to)| Some((from, to?))).collect();
            let branches = sample.iter().flat_map(|&(from, to)| family.patterns[0].branch(from, to));
            let legs = branches.map(|edge| group.forward.legs(edge.from, edge.to));
            legs.filter(|&legs| legs <= self.topology.npus().into()).sum::<u64>() as f64 / sample.len() as f64
        } else {
            ranks as f64
        };
        per_share * shares().count() as f64
    }

    /// The channels of every group of the job, unless there is no variant or a route is missing.
    fn plan_channels(&self, set: &VariantSet<'_>) -> Option<Vec<Vec<Channel>>> {
        let widest = set.variants.iter().map(|(variant, _)| variant.channels).max()?;
        let mut loads = std::array::from_fn(|_| vec![0; self.topology.links().len()]);
        let mut channels: Vec<Vec<Channel>> = self.job.groups.iter().map(|_| Vec::new()).collect();
        for index in 0..widest {
            for (group, family) in self.groups.iter().zip(&set.families) {
                let Some(pattern) = family.patterns.get(index) else { continue };
                let plan = channel::plan(self.job, group, family.form, pattern, &mut loads)?;
                let usual = Bytes(self.job.share_bytes(group.forward.ranks.len()).0 / widest as u64);
                let cost = ChannelCost::of(self.topology, &plan, usual);
                channels[group.index].push(Channel { plan, cost });
            }
        }
        Some(channels)
    }

    fn time_variants(
        &mut self,
        algorithm: Algorithm,
        set: &VariantSet<'_>,
        channels: &[Vec<Channel>],
    ) -> Result<(), Refusal> {
        let by_floor = set.variants.iter().map(|&(variant, _)| (self.floor_of(variant.runs(channels)), variant));
        let mut by_floor: Vec<_> = by_floor.collect();
        by_floor.sort_by_key(|&(floor, _)| floor);
        for (floor, variant) in by_floor {
            if floor > Picos::LIMIT && self.beat == Picos::NEVER {
                return Err(Refusal::Sim(SimError::TooLong));
            }
            if floor >= self.beat {
                break;
            }
            let runs = variant.runs(channels);
            let limit = if variant.form == Form::Exchange { Picos::NEVER } else { self.beat };
            if let Some((transfers, time)) = plan::time(self.topology, &runs, limit) {
                debug_assert!(floor <= time);
                self.keep_if_faster(algorithm, variant, transfers, time)?;
            }
        }
        Ok(())
    }

    fn floor_of(&self, mut runs: Vec<Batch<'_>>) -> Picos {
        let key = |run: &Batch<'_>| (std::ptr::from_ref(run.channel), run.bytes);
        runs.sort_by_key(key);
        let alike = runs.chunk_by(|a, b| key(a) == key(b));
        floor(self.topology, alike.map(|runs| (&runs[0].channel.cost, runs[0].bytes, runs.len())))
    }

    fn keep_if_faster(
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
            self.best = Some(Draft { schedule, algorithm, pieces: variant.pieces() as u32 });
        }
        Ok(())
    }
}
