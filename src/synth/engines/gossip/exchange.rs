//! All-reduce in one phase: ranks swap partial sums that never overlap, stage by stage.
//!
//! In a stage the ranks stand in rings. Each holds the sum of an arc that ends at itself, and in each
//! step sends it just far enough ahead to extend the receiver's arc. If a sum is passed on `lag` steps
//! after it was sent, arcs grow as in the postal model:
//!
//! ```text
//!   lag 1:  2, 4, 8, 16      lag 2:  2, 3, 5, 8, 13      lag 3:  2, 3, 4, 6, 9
//! ```
//!
//! A ring's size must be on its lag's list. The sizes multiply to the number of ranks.

use super::router::Router;
use super::tiers::Tiers;
use crate::model::collective::{ChunkId, Layout};
use crate::model::schedule::{Hop, Op, Transfers};
use crate::model::topology::{NodeId, Topology};
use crate::support::units::{Bytes, Picos};
use crate::synth::tuning::gossip::{MAX_LAG, MAX_PASSES, MAX_RING, MAX_STEPS, SMALL_FACTORS};

/// An arrival stays this far behind a read that it must not disturb, so that rounding cannot swap them.
const GUARD: Picos = Picos(4);

/// Rings of `size` ranks that stand `stride` apart.
#[derive(Clone, Copy)]
struct Stage {
    stride: usize,
    size: usize,
    lag: usize,
}

impl Stage {
    /// How far ahead each step sends, if the arcs close the ring exactly.
    fn offsets(self) -> Option<Vec<usize>> {
        let mut arcs = vec![1];
        while arcs[arcs.len() - 1] < self.size {
            arcs.push(arcs[arcs.len() - 1] + arcs[arcs.len().saturating_sub(self.lag)]);
        }
        (arcs.pop() == Some(self.size) && arcs.len() <= MAX_STEPS).then_some(arcs)
    }
}

/// Books the messages of one group.
struct Exchange<'a> {
    router: Router<'a>,
    bytes: Bytes,
    /// When each NPU has everything that was sent to it so far.
    ready: Vec<Picos>,
    messages: Vec<(Op, Vec<Hop>)>,
}

/// Every message carries all of its group's chunks. `None` if partners have no route but through other NPUs.
pub fn all_reduce(topology: &Topology, layout: &Layout) -> Option<Transfers> {
    let (mut transfers, mut router) = (Transfers::default(), Router::new(topology));
    let mut loads = vec![Vec::<ChunkId>::new(); layout.job.groups.len()];
    layout.ids().for_each(|id| loads[layout.chunk(id).group as usize].push(id));
    let tiers = Tiers::new(topology, layout.job.size);
    for (group, chunks) in layout.job.groups.iter().zip(&loads) {
        let bytes = layout.bytes(chunks);
        let mut ranks = group.clone();
        ranks.sort_by_cached_key(|&npu| (Vec::from_iter(tiers.around(npu)), npu));
        let mut trial = Exchange::new(Router::new(topology), bytes);
        let timed = cores(ranks.len()).into_iter().filter_map(|count| {
            let core: Vec<_> = (0..count).map(|place| ranks[place * ranks.len() / count]).collect();
            let stages = trial.best_stages(&core)?;
            trial.reset();
            Some((trial.run(&ranks, &core, &stages)?, core, stages))
        });
        let (_, core, stages) = timed.min_by_key(|&(time, ..)| time)?;
        let mut exchange = Exchange::new(router, bytes);
        exchange.run(&ranks, &core, &stages)?;
        exchange.messages.iter().for_each(|(op, hops)| transfers.push(*op, chunks, hops));
        router = exchange.router;
    }
    Some(transfers)
}

/// How many ranks might swap sums: all, or a count with small factors, to which the others send theirs.
fn cores(ranks: usize) -> Vec<usize> {
    let smooth = |count: &usize| {
        let strip = |rest: usize, factor: &usize| {
            std::iter::successors(Some(rest), |rest| rest.is_multiple_of(*factor).then(|| rest / factor)).last()
        };
        SMALL_FACTORS.iter().try_fold(*count, strip) == Some(1)
    };
    let mut counts = vec![ranks, (1..=ranks).rev().find(smooth).unwrap_or(1), 1 << ranks.ilog2()];
    counts.dedup();
    counts
}

impl<'a> Exchange<'a> {
    fn new(router: Router<'a>, bytes: Bytes) -> Self {
        let ready = vec![router.topology.startup(); router.topology.npus() as usize];
        Self { router, bytes, ready, messages: Vec::new() }
    }

    fn reset(&mut self) {
        self.router.clear();
        self.ready.fill(self.router.topology.startup());
        self.messages.clear();
    }

    fn end(&self) -> Picos {
        self.ready.iter().copied().max().unwrap_or_default()
    }

    /// The fastest stages, each timed alone: a shortest path over the divisors of the rank count.
    fn best_stages(&mut self, core: &[NodeId]) -> Option<Vec<Stage>> {
        let mut best: Vec<Option<(Picos, Vec<Stage>)>> = vec![None; core.len() + 1];
        best[1] = Some((Picos::ZERO, Vec::new()));
        for stride in 1..core.len() {
            let Some((before, stages)) = best[stride].clone() else { continue };
            for size in (2..=MAX_RING).filter(|size| core.len().is_multiple_of(stride * size)) {
                for stage in
                    (1..size).filter(|&lag| lag <= MAX_LAG || lag == size - 1).map(|lag| Stage { stride, size, lag })
                {
                    self.reset();
                    if self.stage(core, stage).is_none() {
                        continue;
                    }
                    let time = before + self.end() - self.router.topology.startup();
                    if best[stride * size].as_ref().is_none_or(|(least, _)| time < *least) {
                        best[stride * size] = Some((time, [&stages[..], &[stage]].concat()));
                    }
                }
            }
        }
        best.pop()?.map(|(_, stages)| stages)
    }

    /// Ranks outside the core send their part to the core rank before them, and get the result back.
    fn run(&mut self, ranks: &[NodeId], core: &[NodeId], stages: &[Stage]) -> Option<Picos> {
        let runs = || ranks.chunk_by(|_, next| !core.contains(next));
        let pairs: Vec<_> = runs().flat_map(|run| run[1..].iter().map(|&extra| (run[0], extra))).collect();
        pairs.iter().try_for_each(|&(host, extra)| self.send(Op::Reduce, extra, host))?;
        stages.iter().try_for_each(|&stage| self.stage(core, stage))?;
        pairs.iter().try_for_each(|&(host, extra)| self.send(Op::Copy, host, extra))?;
        Some(self.end()).filter(|&end| end <= Picos::LIMIT)
    }

    fn send(&mut self, op: Op, from: NodeId, to: NodeId) -> Option<()> {
        let start = self.ready[from.index()];
        let mut hops = self.router.fastest(from, to, start, self.bytes)?;
        let arrival = self.router.book(&mut hops, start, self.bytes, Picos::ZERO);
        self.ready[to.index()] = self.ready[to.index()].max(arrival);
        self.messages.push((op, hops));
        Some(())
    }

    /// A sum must arrive after the receiver's reads that leave it out, and those may be booked later.
    /// So the stage is booked again, with early sums held back, until none is early.
    fn stage(&mut self, core: &[NodeId], stage: Stage) -> Option<()> {
        let (offsets, Stage { stride, size, lag }) = (stage.offsets()?, stage);
        let (bookings, sent) = (self.router.clone(), self.messages.len());
        // All three are by step and rank; a step's arrival is listed under its receiver.
        let mut held_until = vec![vec![Picos::ZERO; core.len()]; offsets.len()];
        let (mut reads, mut arrivals) = (held_until.clone(), held_until.clone());
        for _ in 0..MAX_PASSES {
            let mut ready: Vec<_> = core.iter().map(|npu| self.ready[npu.index()]).collect();
            for (step, offset) in offsets.iter().enumerate() {
                for from in 0..core.len() {
                    if let Some(due) = step.checked_sub(lag) {
                        ready[from] = ready[from].max(arrivals[due][from]);
                    }
                    let place = from / stride % size;
                    let to = from - place * stride + (place + offset) % size * stride;
                    let mut hops = self.router.fastest(core[from], core[to], ready[from], self.bytes)?;
                    arrivals[step][to] = self.router.book(&mut hops, ready[from], self.bytes, held_until[step][to]);
                    reads[step][from] = hops[0].start;
                    self.messages.push((Op::Reduce, hops));
                }
            }
            let mut settled = true;
            for (rank, npu) in core.iter().enumerate() {
                for step in 0..offsets.len() {
                    let earlier = reads.iter().take(step + lag).map(|reads| reads[rank]);
                    let last_read = earlier.fold(self.ready[npu.index()], Picos::max);
                    if arrivals[step][rank] < last_read + GUARD {
                        (held_until[step][rank], settled) = (last_read + GUARD, false);
                    }
                }
            }
            if settled {
                for (rank, npu) in core.iter().enumerate() {
                    self.ready[npu.index()] = arrivals.iter().map(|step| step[rank]).max()?;
                }
                return Some(());
            }
            self.router = bookings.clone();
            self.messages.truncate(sent);
        }
        None
    }
}
