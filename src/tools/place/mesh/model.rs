//! A cheap guess at a mapping's time, from the load on the links of each physical axis.
//!
//! Groups that interleave share links, so a byte sent `s` chips along an axis loads it `s` times. An all-to-all's
//! load on each axis is fixed. The other collectives must send a little along every axis that a group spans, and
//! send the rest along whichever is least loaded.

use crate::model::collective::Kind;
use crate::model::step::{Pattern, Step, Traffic};
use crate::model::topology::NodeId;
use crate::tools::place::wiring::Wiring;

/// How many groups of each line are sampled. They differ only where physical axes are folded.
pub const SAMPLES: u32 = 3;

/// Bytes that may take any axis are assigned in this many portions.
const PORTIONS: u32 = 64;

/// In seconds. The sum over the physical axes settles ties, in favour of short routes.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Cost {
    pub time: f64,
    pub total: f64,
}

impl Cost {
    /// Mappings of equal cost are nearly always mirror images of each other.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.time - other.time).abs() <= 1e-6 * self.time && (self.total - other.total).abs() <= 1e-6 * self.total
    }
}

/// How a group lies along one physical axis, or over the slices.
#[derive(Clone, Copy, Default)]
struct Span {
    /// The distinct coordinates.
    count: f64,
    /// Seconds of the busiest link for each byte that every chip takes in along this axis.
    per_byte: f64,
    /// The same for each byte of an all-to-all's buffer.
    exchange: f64,
    latency: f64,
}

/// The cost of the mapping that puts each position of the mesh on `chip(position)`.
pub fn cost(wiring: &Wiring, step: &Step, chip: impl Fn(u32) -> NodeId) -> Cost {
    let lines = step.traffic.iter().filter(|line| step.group_size(&line.axes) > 1);
    let lines: Vec<_> = lines.map(|line| Laid::new(wiring, step, line, &chip)).collect();
    let blocking: f64 = lines
        .iter()
        .filter(|laid| laid.line.overlap.is_none())
        .map(|laid| at_once(wiring, std::slice::from_ref(laid)).time)
        .sum();
    let all = at_once(wiring, &lines);
    Cost { time: blocking.max(all.time - step.compute.unwrap_or_default().seconds()), ..all }
}

/// A line of the step, and how its slowest sampled group lies.
struct Laid<'a> {
    line: &'a Traffic,
    kind: Kind,
    ranks: u32,
    spans: Vec<Span>,
}

impl<'a> Laid<'a> {
    fn new(wiring: &Wiring, step: &Step, line: &'a Traffic, chip: impl Fn(u32) -> NodeId) -> Self {
        let kind = match line.pattern {
            Pattern::Collective(kind) => kind,
            // Both have every chip take in the whole size.
            Pattern::Shift => Kind::Broadcast,
            Pattern::Matrix(_) | Pattern::Routed(_) => Kind::AllToAll,
        };
        let ranks = step.group_size(&line.axes);
        let groups = step.ranks() / ranks;
        let samples = (0..SAMPLES.min(groups)).map(|sample| {
            let group = if groups <= SAMPLES { sample } else { sample * (groups / SAMPLES) + sample % 2 };
            spans(wiring, kind, &Vec::from_iter(step.group(&line.axes, group).into_iter().map(&chip)))
        });
        let speed = |spans: &[Span]| spanned(spans).map(|(_, span)| span.per_byte.recip()).sum::<f64>();
        Self { line, kind, ranks, spans: samples.min_by(|a, b| speed(a).total_cmp(&speed(b))).unwrap_or_default() }
    }
}

fn at_once(wiring: &Wiring, lines: &[Laid<'_>]) -> Cost {
    let (mut loads, mut latency, mut free) = (vec![0.0; wiring.shape.len() + 1], 0.0f64, Vec::new());
    for Laid { line, kind, ranks, spans } in lines {
        let (ranks, phases, count) = (f64::from(*ranks), f64::from(kind.phases().max(1)), f64::from(line.count));
        let (bytes, whole) = (line.size.0 as f64 * count, kind.has_one_share());
        let share = phases * bytes / if whole { ranks - 1.0 } else { ranks };
        let mut shares = ranks - 1.0;
        for (along, span) in spanned(spans) {
            loads[along] += match kind {
                kind if kind.is_pairwise() => bytes * span.exchange,
                _ => share * (span.count - 1.0) * span.per_byte,
            };
            shares -= span.count - 1.0;
        }
        latency = latency.max(count * phases * spans.iter().map(|span| span.latency).sum::<f64>());
        if !kind.is_pairwise() && shares > 0.0 {
            free.push((shares * share / f64::from(PORTIONS), spans));
        }
    }
    for (bytes, spans) in (0..PORTIONS).flat_map(|_| &free) {
        let raised = spanned(spans).map(|(along, span)| (along, loads[along] + bytes * span.per_byte));
        if let Some((along, load)) = raised.min_by(|a, b| a.1.total_cmp(&b.1)) {
            loads[along] = load;
        }
    }
    Cost { time: latency + loads.iter().copied().fold(0.0, f64::max), total: loads.iter().sum() }
}

fn spanned(spans: &[Span]) -> impl Iterator<Item = (usize, &Span)> {
    spans.iter().enumerate().filter(|(_, span)| span.count > 1.0)
}

/// One for each physical axis, and a last one for the slices.
fn spans(wiring: &Wiring, kind: Kind, chips: &[NodeId]) -> Vec<Span> {
    let mut step = 1;
    let taken = |&size: &u32| {
        let mut seen = vec![false; size as usize];
        chips.iter().for_each(|chip| seen[(chip.0 / step % size) as usize] = true);
        step *= size;
        (0..size).filter(|&at| seen[at as usize]).collect()
    };
    let taken: Vec<Vec<u32>> = wiring.shape.iter().chain([&wiring.slices]).map(taken).collect();
    // A group that does not fill its box needs detours.
    let detour = taken.iter().map(|at| at.len() as f64).product::<f64>() / chips.len() as f64;
    let along = |(axis, at): (usize, &Vec<u32>)| {
        let count = at.len() as f64;
        if at.len() == 1 {
            return Span::default();
        }
        let Some(&size) = wiring.shape.get(axis) else {
            let (bandwidth, latency) = wiring.dcn.unwrap_or((wiring.bandwidth, wiring.latency));
            let per_byte = bandwidth.bytes_per_second().recip();
            return Span { count, per_byte, exchange: per_byte * (count - 1.0) / count, latency: latency.seconds() };
        };
        // A twisted wrap comes back half way along the long axes, so it serves only groups that are there too.
        let returns = |(&other, at): (&u32, &Vec<u32>)| other != 2 * size || at.contains(&((at[0] + size) % other));
        let wraps = wiring.wraps(axis) && (!wiring.twisted || wiring.shape.iter().zip(&taken).all(returns));
        let length = f64::from(at[at.len() - 1] - at[0]);
        let (hop, ring) = (length / (count - 1.0), wraps && length + length / (count - 1.0) >= f64::from(size));
        // A chip at the end of a line has only one incoming link. An all-reduce can give such chips less work.
        let links = match kind {
            _ if ring => 2.0,
            _ if kind.reduces_and_spreads() => 2.0 * (count - 1.0) / count,
            _ => 1.0,
        };
        let (cost, halved) =
            (hop * detour / wiring.bandwidth_along(axis).bytes_per_second(), if ring { 0.5 } else { 1.0 });
        let latency = halved * length * wiring.latency.seconds();
        Span { count, per_byte: cost / links, exchange: cost * halved * count / 4.0, latency }
    };
    taken.iter().enumerate().map(along).collect()
}
