//! The judge of correctness. It shares no logic with the engines or the simulator.
//!
//! A schedule is correct when
//! - its chunks add up to the collective that it claims to be (`demands`);
//! - every route runs between NPUs or reducing switches, through switches alone, no hop starts before its data
//!   can be there, and no link carries two messages at once (`links`);
//! - every sender holds what it sends, no source is counted twice, and every destination ends with
//!   exactly the chunk's sources (`values`);
//! - its time is its last arrival.
//!
//! One that tacos makes also has the *same bits*: all destinations of a chunk add it up in one order (`values`).

mod demands;
mod footprint;
mod held;
mod links;
mod moved;
mod places;
mod stream;
mod values;
mod violation;

pub use footprint::check_memory;
pub(crate) use moved::verify_moved;
pub(crate) use stream::StreamVerifier;
pub use violation::Violation;

use crate::model::collective::{ChunkId, Layout, Sizes};
use crate::model::schedule::{Body, Fold, Folded, Op, Schedule, Transfer, Transfers};
use crate::model::topology::{NodeId, Symmetry, Topology};
use crate::support::radix_queue::RadixQueue;
use crate::support::units::Picos;
use links::Links;
use rustc_hash::FxHashSet;
use std::ops::ControlFlow;
use values::{Value, Values};

/// How many transfers ahead memory is asked for.
const AHEAD: usize = 8;

/// Checks a schedule, with its times as written.
pub fn verify(schedule: &Schedule) -> Result<(), Violation> {
    has_same_bits(schedule).map(drop)
}

/// As [`verify`], and tells whether the schedule passes [`verify_same_bits`] too.
pub(crate) fn has_same_bits(schedule: &Schedule) -> Result<bool, Violation> {
    match verify_same_bits(schedule) {
        Err(Violation::OrdersDiffer { .. }) => Ok(false),
        verdict => verdict.map(|()| true),
    }
}

/// As [`verify`], and then checks that all destinations of each chunk add it up in one order, so that their floats are
/// equal bit for bit. Every synthesized schedule passes.
pub fn verify_same_bits(schedule: &Schedule) -> Result<(), Violation> {
    if places::prove(schedule) {
        return Ok(());
    }
    let mut verifier = Verifier::new(&schedule.topology, &schedule.layout)?;
    let outcome = schedule.try_for_each(|index, transfer| {
        if let Body::Listed(list) = &schedule.body {
            verifier.expect(list, index);
        }
        verifier.push(index, transfer).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    if let ControlFlow::Break(violation) = outcome {
        return Err(violation);
    }
    verifier.finish_at(schedule.time)
}

/// As [`verify_same_bits`], by a schedule's symmetry: the values of block 0's chunks, and one link of each class.
pub fn verify_folded(Folded { base, fold }: &Folded) -> Result<(), Violation> {
    let (topology, transfers) = (&*base.topology, base.transfers());
    let mut verifier = Verifier::with_symmetry(topology, &base.layout, Some(&fold.symmetry))?;
    for index in transfers.start_order().into_iter().map(|index| index as usize) {
        let transfer = transfers.get(index);
        let arrival = verifier.carry(index, transfer)?;
        let is_translate = |&sender: &NodeId| fold.symmetry.split(sender).0 == transfer.sender(topology);
        let has_twins = transfer.hops.iter().all(|hop| fold.symmetry.is_usable(hop.link));
        if !has_twins || !fold.senders[transfers.chunk_range(index)].iter().all(is_translate) {
            return Err(Violation::NotFoldable { transfer: index });
        }
        let entries = || transfer.chunks.iter().copied().zip(transfers.chunk_range(index));
        check_distinct(index, entries().map(|(chunk, entry)| (chunk, fold.senders[entry])))?;
        for (chunk, entry) in entries() {
            verifier.send(
                index,
                transfer.op,
                chunk,
                Fold::ends(Some(fold), entry, transfer.ends(topology)),
                arrival,
            )?;
        }
    }
    verifier.finish_at(base.time)
}

#[derive(Clone, Copy)]
struct Arrival {
    npu: NodeId,
    chunk: ChunkId,
    op: Op,
    value: Value,
    transfer: usize,
}

/// Checks transfers as a stream in start order, keeping only the NPUs' values and what is in flight.
struct Verifier<'a> {
    topology: &'a Topology,
    layout: &'a Layout,
    sizes: Sizes,
    links: Links<'a>,
    values: Values<'a>,
    /// Each (group, NPU), if relays are forbidden.
    members: Option<FxHashSet<(u32, NodeId)>>,
    in_flight: RadixQueue<Arrival>,
    arriving: Vec<Arrival>,
    now: Picos,
    last_arrival: Picos,
}

impl<'a> Verifier<'a> {
    fn new(topology: &'a Topology, layout: &'a Layout) -> Result<Self, Violation> {
        Self::with_symmetry(topology, layout, None)
    }

    fn with_symmetry(
        topology: &'a Topology,
        layout: &'a Layout,
        symmetry: Option<&'a Symmetry>,
    ) -> Result<Self, Violation> {
        demands::check(layout, symmetry.map(|symmetry| symmetry.block() as usize))?;
        let groups = (0..).zip(&layout.job.groups);
        let members = groups.flat_map(|(group, ranks)| ranks.iter().map(move |&npu| (group, npu)));
        Ok(Self {
            topology,
            layout,
            sizes: Sizes::new(layout),
            links: Links::new(topology, symmetry),
            values: Values::new(topology, layout),
            members: (!layout.job.relay).then(|| members.collect()),
            in_flight: RadixQueue::default(),
            arriving: Vec::new(),
            now: Picos::ZERO,
            last_arrival: Picos::ZERO,
        })
    }

    /// Asks for the memory of the transfers soon after `index`: first their links, and then their senders' values.
    #[inline]
    fn expect(&self, list: &Transfers, index: usize) {
        let [soon, later] = [AHEAD, 2 * AHEAD].map(|ahead| list.get((index + ahead).min(list.len() - 1)));
        self.links.expect(later.hops);
        self.values.expect(soon.sender(self.topology), soon.chunks[0], Value::WHOLE);
    }

    #[inline]
    fn push(&mut self, index: usize, transfer: Transfer<'_>) -> Result<(), Violation> {
        let (arrival, ends) = (self.carry(index, transfer)?, transfer.ends(self.topology));
        if !transfer.chunks.is_sorted_by(|a, b| a < b) {
            check_distinct(index, transfer.chunks.iter().map(|&chunk| (chunk, ends.0)))?;
        }
        transfer.chunks.iter().try_for_each(|&chunk| self.send(index, transfer.op, chunk, ends, arrival))
    }

    /// Moves on to the transfer's start, checks its route, and returns its arrival.
    #[inline(always)]
    fn carry(&mut self, index: usize, transfer: Transfer<'_>) -> Result<Picos, Violation> {
        let at = transfer.start();
        if at != self.now {
            if at < self.now {
                return Err(Violation::OutOfOrder { transfer: index });
            }
            self.advance(at)?;
        }
        let arrival = self.links.carry(index, transfer.hops, self.sizes.of(transfer.chunks))?;
        self.last_arrival = self.last_arrival.max(arrival);
        Ok(arrival)
    }

    /// Reads the sender's value of one chunk now, and puts it in flight.
    #[inline(always)]
    fn send(
        &mut self,
        transfer: usize,
        op: Op,
        chunk: ChunkId,
        (sender, receiver): (NodeId, NodeId),
        arrival: Picos,
    ) -> Result<(), Violation> {
        let Some(value) = self.values.read(sender, chunk) else {
            return Err(Violation::NotHeld { transfer, npu: sender, chunk, at: self.now });
        };
        if let Some(members) = &self.members
            && self.topology.is_npu(receiver)
            && !members.contains(&(self.layout.chunk(chunk).group, receiver))
        {
            return Err(Violation::ForbiddenRelay { transfer, npu: receiver, chunk });
        }
        self.in_flight.push(arrival, Arrival { npu: receiver, chunk, op, value, transfer });
        Ok(())
    }

    /// Checks what every destination ends with, the time, and last of all the order of the sums.
    fn finish_at(mut self, claimed: Picos) -> Result<(), Violation> {
        self.advance(Picos::NEVER)?;
        self.layout.ids().try_for_each(|chunk| self.values.check_delivered(chunk))?;
        if self.last_arrival != claimed {
            return Err(Violation::WrongTime { claimed, actual: self.last_arrival });
        }
        self.layout.ids().try_for_each(|chunk| self.values.check_one_order(chunk))
    }

    /// Lands everything that arrives up to and at `now`: arrivals come before the reads of their instant.
    fn advance(&mut self, now: Picos) -> Result<(), Violation> {
        self.now = now;
        self.links.advance(now)?;
        while let Some(at) = self.in_flight.pop_expecting(now, &mut self.arriving, |each| {
            self.values.expect(each.npu, each.chunk, each.value);
        }) {
            // Sums of one instant are added as they are listed.
            if self.arriving.iter().any(|each| each.op == Op::Reduce) {
                self.arriving.sort_by_key(|each| each.transfer);
            }
            self.check_order_is_free(at)?;
            for &Arrival { npu, chunk, op, value, transfer } in &self.arriving {
                match op {
                    Op::Copy => self.values.replace(npu, chunk, value),
                    Op::Reduce => self.values.merge(npu, chunk, value).map_err(|source| Violation::CountedTwice {
                        transfer,
                        npu,
                        chunk,
                        origin: source,
                    })?,
                }
            }
        }
        Ok(())
    }

    /// Arrivals of one chunk at one NPU at one instant must give the same value in any order.
    fn check_order_is_free(&mut self, at: Picos) -> Result<(), Violation> {
        let all_reduce = self.arriving.iter().all(|each| each.op == Op::Reduce);
        if all_reduce || self.arriving.iter().all(|each| each.op == Op::Copy && each.value == Value::WHOLE) {
            return Ok(());
        }
        self.arriving.sort_unstable_by_key(|each| (each.npu, each.chunk, each.transfer));
        for pair in self.arriving.windows(2) {
            let (a, b) = (pair[0], pair[1]);
            let clash = || a.op != b.op || (a.op == Op::Copy && !self.values.same(a.chunk, a.value, b.value));
            if (a.npu, a.chunk) == (b.npu, b.chunk) && clash() {
                return Err(Violation::Race { first: a.transfer, second: b.transfer, npu: a.npu, chunk: a.chunk, at });
            }
        }
        Ok(())
    }
}

/// `chunks` come with their senders.
fn check_distinct(transfer: usize, chunks: impl Iterator<Item = (ChunkId, NodeId)>) -> Result<(), Violation> {
    let mut sorted: Vec<_> = chunks.collect();
    sorted.sort_unstable();
    match sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Violation::RepeatedChunk { transfer, chunk: pair[0].0 }),
        None => Ok(()),
    }
}
