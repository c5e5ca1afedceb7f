//! The last step of a search: gives the winner's chunks the sizes that suit its trees and its links' orders.
//!
//! With those fixed, each hop starts at the latest of some sums of latencies and wire times. The schedule's time is then
//! convex in the sizes. Each maximum is rounded off, less and less, and the sizes follow the gradient.

use super::cost::LISTED_BYTES;
use super::problem::Problem;
use super::timed::Timed;
use crate::model::collective::{Chunk, ELEMENT_BYTES, Layout};
use crate::model::cost::{Arrival, Timer};
use crate::model::schedule::{Body, Dependencies, Hazard, Schedule, Transfers};
use crate::support::lists::Lists;
use crate::support::units::{Bytes, Picos};
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;

/// Its share of the work, on top of the budget. By hand.
const SHARE: f64 = 0.12;

/// The fewest steps that are worth taking, and the most. By hand.
const STEPS: Range<f64> = 40.0..600.0;

/// The work of one step for each hop, each wait and each chunk sent, and of the rest in steps. Measured.
const HOP_WORK: f64 = 25.0;
const WAIT_WORK: f64 = 10.0;
const MOVE_WORK: f64 = 5.0;
const SET_UP: f64 = 40.0;

/// At the first step, the share by which a size may change, and the share of the whole time over which a maximum is
/// rounded off. Both fall to [`LAST`] of that. Swept on the quality table.
const PACE: f64 = 0.05;
const ROUNDING: f64 = 0.02;
const LAST: f64 = 0.02;

/// How much of the gradient, and of its square, is remembered from step to step, as in Adam.
const MOMENTUM: [f64; 2] = [0.8, 0.97];

/// Smaller weights would only slow the arithmetic.
const TINY: f64 = 1e-30;

/// A hop starts no sooner than so long after an earlier one.
#[derive(Clone, Copy)]
struct Wait {
    /// The earlier one's place in start order, and its transfer.
    on: u32,
    transfer: u32,
    fixed: f64,
    per_byte: f64,
}

/// The resized schedule if it is faster, and the work that it took, unless the work does not pay for it or the
/// sizes are not free.
pub fn run(problem: &Problem<'_>, best: &Timed) -> Result<(Option<Timed>, u64), &'static str> {
    if problem.fixed_pieces().is_some() || problem.job.kind.is_custom() {
        return Err("the chunks are given");
    }
    let work = SHARE * problem.budget.work;
    let too_large = "the work that is left does not pay for it";
    let schedule = best.expanded(work / (STEPS.start + SET_UP) / MOVE_WORK).ok_or(too_large)?;
    let transfers = schedule.transfers();
    if shares(&schedule.layout).all(|share| share.len() == 1) {
        return Err("each share is one chunk");
    } else if (STEPS.start + SET_UP) * (HOP_WORK + WAIT_WORK) * transfers.hops().len() as f64 > work {
        return Err(too_large);
    }
    let dependencies = Dependencies::derive(&schedule.topology, &schedule.layout, &transfers);
    let order = start_order(&transfers);
    let waits = waits(&schedule, &transfers, &order, &dependencies);
    let step = WAIT_WORK * waits.items.len() as f64
        + HOP_WORK * transfers.hops().len() as f64
        + MOVE_WORK * transfers.chunk_entries() as f64;
    let steps = (work / step - SET_UP).min(STEPS.end);
    if steps < STEPS.start
        || problem.cost(0.0, 1, transfers.chunk_entries() as f64, LISTED_BYTES).check_memory().is_err()
    {
        return Err(too_large);
    }
    let layout = rounded(&schedule.layout, &descend(&schedule, &transfers, &waits, steps as usize));
    let resized = retimed(&schedule, layout, transfers.into_owned(), &order, &dependencies);
    // Where two NPUs swap a chunk, other sizes may let one half arrive before the other has left.
    let timed =
        Some(Timed::simulated(resized.clone())).filter(|it| it.time() < best.time() && it.verified_time().is_ok());
    let timed = timed.and_then(|_| Timed::new(resized).ok());
    Ok((timed, ((steps + SET_UP) * step) as u64))
}

/// The runs of chunks that may trade bytes.
fn shares(layout: &Layout) -> impl Iterator<Item = Range<usize>> {
    let are_alike =
        |a: &Chunk, b: &Chunk| (a.group, &a.sources, &a.destinations) == (b.group, &b.sources, &b.destinations);
    layout.chunks.chunk_by(are_alike).scan(0, |end, chunks| Some(std::mem::replace(end, *end + chunks.len())..*end))
}

/// Each hop's transfer and its own number, by its start.
fn start_order(transfers: &Transfers) -> Vec<(usize, usize)> {
    let hops = (0..transfers.len()).flat_map(|transfer| transfers.hop_range(transfer).map(move |hop| (transfer, hop)));
    hops.sorted_by_key(|&(_, hop)| transfers.hops()[hop].start).collect()
}

fn data_waits(dependencies: &Dependencies, transfer: usize) -> impl Iterator<Item = usize> {
    let data = dependencies.of(transfer).iter().filter(|wait| wait.hazard == Hazard::Data);
    data.map(|wait| wait.on as usize).sorted_unstable().dedup()
}

/// By hop in `order`, and last of all for the end of the schedule.
fn waits(
    schedule: &Schedule,
    transfers: &Transfers,
    order: &[(usize, usize)],
    dependencies: &Dependencies,
) -> Lists<Wait> {
    let (topology, mut places, mut waits) = (&schedule.topology, vec![0; order.len()], Lists::default());
    (0..).zip(order).for_each(|(place, &(_, hop))| places[hop] = place);
    let link = |hop: usize| topology.link(transfers.hops()[hop].link);
    let flight = |transfer: usize, hop: usize| Wait {
        on: places[hop],
        transfer: transfer as u32,
        fixed: link(hop).latency.0 as f64,
        per_byte: link(hop).per_byte(),
    };
    let arrival = |transfer: usize| flight(transfer, transfers.hop_range(transfer).end - 1);
    let mut latest = vec![None; topology.links().len()];
    for &(transfer, hop) in order {
        let id = transfers.hops()[hop].link;
        let before = latest[id.index()].replace(flight(transfer, hop));
        waits.items.extend(before.map(|before| Wait { fixed: topology.overhead(id).0 as f64, ..before }));
        if hop == transfers.hop_range(transfer).start {
            waits.push(data_waits(dependencies, transfer).map(arrival));
        } else {
            let before = flight(transfer, hop - 1);
            waits.push([Wait { per_byte: (before.per_byte - link(hop).per_byte()).max(0.0), ..before }]);
        }
    }
    waits.push(latest.into_iter().flatten());
    waits
}

/// The best sizes on the way.
fn descend(schedule: &Schedule, transfers: &Transfers, waits: &Lists<Wait>, steps: usize) -> Vec<f64> {
    let mut sizes: Vec<_> = schedule.layout.chunks.iter().map(|chunk| chunk.bytes.0 as f64).collect();
    let (mut best, mut moments) = ((f64::INFINITY, Vec::new()), vec![[0.0; 2]; sizes.len()]);
    let (mut slope, mut unseen) = (Slope::new(transfers, waits), [1.0; 2]);
    let shares: Vec<_> = shares(&schedule.layout).collect();
    for step in 0..steps {
        let left = 1.0 - step as f64 / steps as f64;
        let scale = LAST + (1.0 - LAST) * left * left;
        let (time, gradient) = slope.at(&sizes, ROUNDING * scale * schedule.time.0 as f64);
        if time < best.0 {
            best = (time, sizes.clone());
        }
        unseen = [0, 1].map(|nth| unseen[nth] * MOMENTUM[nth]);
        let pace = PACE * scale;
        for share in &shares {
            let (sizes, gradient) = (&mut sizes[share.clone()], &gradient[share.clone()]);
            let whole: f64 = sizes.iter().sum();
            let mean = sizes.iter().zip(gradient).map(|(size, slope)| size * slope).sum::<f64>() / whole;
            for ((size, slope), moments) in sizes.iter_mut().zip(gradient).zip(&mut moments[share.clone()]) {
                let new = [slope - mean, (slope - mean) * (slope - mean)];
                *moments = [0, 1].map(|nth| MOMENTUM[nth] * moments[nth] + (1.0 - MOMENTUM[nth]) * new[nth]);
                let [slope, square] = [0, 1].map(|nth| moments[nth] / (1.0 - unseen[nth]));
                *size *= 1.0 - pace * (slope / (square.sqrt() + 1e-6 * mean + f64::MIN_POSITIVE)).clamp(-2.0, 2.0);
            }
            let factor = whole / sizes.iter().sum::<f64>();
            sizes.iter_mut().for_each(|size| *size *= factor);
        }
    }
    best.1
}

/// The tables for the time and its gradient.
struct Slope<'a> {
    transfers: &'a Transfers,
    waits: &'a Lists<Wait>,
    /// By hop: its start, exact and rounded off; and how much the end depends on it.
    starts: Vec<[f64; 2]>,
    weights: Vec<f64>,
    /// By wait: how much the maximum of it and those before it depends on it.
    parts: Vec<f64>,
}

impl<'a> Slope<'a> {
    fn new(transfers: &'a Transfers, waits: &'a Lists<Wait>) -> Self {
        let hops = waits.ends.len() - 1;
        Self {
            transfers,
            waits,
            starts: vec![[0.0; 2]; hops],
            weights: vec![0.0; hops],
            parts: vec![0.0; waits.items.len()],
        }
    }

    /// The exact time, and by chunk the gradient of the one whose maxima are rounded off over `width`.
    fn at(&mut self, sizes: &[f64], width: f64) -> (f64, Vec<f64>) {
        let Self { transfers, waits, starts, weights, parts } = self;
        let bytes: Vec<f64> =
            transfers.iter().map(|it| it.chunks.iter().map(|chunk| sizes[chunk.index()]).sum()).collect();
        let per_width = 1.0 / width.max(1.0);
        for hop in 0..starts.len() {
            let (mut exact, mut smooth) = (0.0, if waits.range(hop).is_empty() { 0.0 } else { -1e30 });
            for (wait, part) in waits.get(hop).iter().zip(&mut parts[waits.range(hop)]) {
                let [other, rounded] =
                    starts[wait.on as usize].map(|it| it + wait.fixed + wait.per_byte * bytes[wait.transfer as usize]);
                let nearness = (1.0 - (rounded - smooth).abs() * per_width).max(0.0);
                *part = if rounded > smooth { 1.0 - nearness / 2.0 } else { nearness / 2.0 };
                (exact, smooth) = (other.max(exact), rounded.max(smooth) + width * nearness * nearness / 4.0);
            }
            starts[hop] = [exact, smooth];
        }
        let (mut by_transfer, mut gradient) = (vec![0.0; bytes.len()], vec![0.0; sizes.len()]);
        weights.fill(0.0);
        weights[starts.len() - 1] = 1.0;
        for hop in (0..starts.len()).rev() {
            let mut left = if weights[hop] > TINY { weights[hop] } else { continue };
            for (wait, part) in waits.get(hop).iter().zip(&parts[waits.range(hop)]).rev() {
                weights[wait.on as usize] += left * part;
                by_transfer[wait.transfer as usize] += left * part * wait.per_byte;
                left -= left * part;
                if left < TINY {
                    break;
                }
            }
        }
        for (transfer, slope) in transfers.iter().zip(by_transfer) {
            transfer.chunks.iter().for_each(|chunk| gradient[chunk.index()] += slope);
        }
        (starts[starts.len() - 1][0], gradient)
    }
}

/// Whole elements, one at least, and each share as large as before.
fn rounded(layout: &Layout, sizes: &[f64]) -> Layout {
    let mut layout = layout.clone();
    for share in shares(&layout).collect_vec() {
        let (chunks, sizes) = (&mut layout.chunks[share.clone()], &sizes[share]);
        let whole = chunks.iter().map(|chunk| chunk.bytes.0).sum::<u64>() / ELEMENT_BYTES;
        let (spare, all) = (whole.saturating_sub(chunks.len() as u64), sizes.iter().sum::<f64>());
        let (mut so_far, mut given, last) = (0.0, 0, chunks.len() - 1);
        for (nth, (chunk, size)) in chunks.iter_mut().zip(sizes).enumerate() {
            so_far += size;
            let end = if nth == last { spare } else { ((spare as f64 * so_far / all).round() as u64).min(spare) };
            chunk.bytes = Bytes((1 + end - std::mem::replace(&mut given, end)) * ELEMENT_BYTES);
        }
    }
    layout
}

/// The transfers in the same orders, at the sizes of `layout`.
fn retimed(
    Schedule { topology, .. }: &Schedule,
    layout: Layout,
    mut transfers: Transfers,
    order: &[(usize, usize)],
    dependencies: &Dependencies,
) -> Schedule {
    let (mut timer, mut arrivals) = (Timer::new(topology), vec![Arrival::default(); transfers.len()]);
    for &(transfer, hop) in order {
        if hop == transfers.hop_range(transfer).start {
            let ready = data_waits(dependencies, transfer).map(|other| arrivals[other].tail).max();
            arrivals[transfer] = Arrival::whole(ready.unwrap_or_default());
        }
        let (link, bytes) = (transfers.hops()[hop].link, layout.bytes(transfers.get(transfer).chunks));
        (transfers.hops_mut()[hop], arrivals[transfer]) = timer.book(link, bytes, arrivals[transfer]);
    }
    let time = arrivals.iter().map(|arrival| arrival.tail).max().unwrap_or(Picos::ZERO);
    Schedule { topology: topology.clone(), layout: Arc::new(layout), body: Body::Listed(transfers), time }
}
