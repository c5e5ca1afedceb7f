//! A cheap guess at a mapping's time, from the load on the links of each physical axis.
//!
//! Groups that interleave share links, so a byte sent `s` chips along an axis loads it `s` times. An all-to-all's
//! load on each axis is fixed. The other collectives must send a little along every axis that a group spans, and
//! send the rest along whichever is least loaded.

use super::{Axis, axes};
use crate::collective::Kind;
use crate::place::wiring::Wiring;
use crate::topology::NodeId;

/// The groups of each logical axis that are looked at. Only folds make groups differ.
pub const SAMPLES: u32 = 3;

/// The parts in which the freely routed bytes are dealt out.
const PORTIONS: u32 = 64;

/// In seconds. The sum over the physical axes settles ties, in favour of short routes.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Cost {
    pub time: f64,
    pub total: f64,
}

impl Cost {
    /// Mappings of one cost are nearly always mirror images.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.time - other.time).abs() <= 1e-6 * self.time && (self.total - other.total).abs() <= 1e-6 * self.total
    }
}

/// How a group lies along one physical axis, or over the slices.
#[derive(Clone, Copy, Default)]
struct Spread {
    /// The distinct coordinates.
    count: f64,
    /// Seconds of the busiest link for each byte that every chip takes in along this axis.
    per_byte: f64,
    /// The same for each byte of an all-to-all's buffer.
    exchange: f64,
    latency: f64,
}

/// The cost of the mapping that puts each position of the mesh on `chip(position)`.
pub fn cost(wiring: &Wiring, axes: &[Axis], chip: impl Fn(u32) -> NodeId) -> Cost {
    let (mut loads, mut latency, mut free) = (vec![0.0; wiring.shape.len() + 1], 0.0f64, Vec::new());
    for (index, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.size > 1) {
        let groups = wiring.chips() * wiring.slices / axis.size;
        let samples = (0..SAMPLES.min(groups)).map(|sample| {
            let group = if groups <= SAMPLES { sample } else { sample * (groups / SAMPLES) + sample % 2 };
            spreads(wiring, axis.kind, &axes::group(axes, index, group).map(&chip).collect::<Vec<_>>())
        });
        let speed = |spreads: &[Spread]| spanned(spreads).map(|(_, spread)| spread.per_byte.recip()).sum::<f64>();
        let spreads = samples.min_by(|a, b| speed(a).total_cmp(&speed(b))).unwrap_or_default();
        let (ranks, phases) = (f64::from(axis.size), if axis.kind == Kind::AllReduce { 2.0 } else { 1.0 });
        let (bytes, whole) = (axis.bytes.0 as f64, matches!(axis.kind, Kind::Broadcast | Kind::Reduce));
        let share = phases * bytes / if whole { ranks - 1.0 } else { ranks };
        let mut shares = ranks - 1.0;
        for (along, spread) in spanned(&spreads) {
            loads[along] += match axis.kind {
                Kind::AllToAll => bytes * spread.exchange,
                _ => share * (spread.count - 1.0) * spread.per_byte,
            };
            shares -= spread.count - 1.0;
        }
        latency = latency.max(phases * spreads.iter().map(|spread| spread.latency).sum::<f64>());
        if axis.kind != Kind::AllToAll && shares > 0.0 {
            free.push((shares * share / f64::from(PORTIONS), spreads));
        }
    }
    for (bytes, spreads) in (0..PORTIONS).flat_map(|_| &free) {
        let raised = spanned(spreads).map(|(along, spread)| (along, loads[along] + bytes * spread.per_byte));
        if let Some((along, load)) = raised.min_by(|a, b| a.1.total_cmp(&b.1)) {
            loads[along] = load;
        }
    }
    Cost { time: latency + loads.iter().copied().fold(0.0, f64::max), total: loads.iter().sum() }
}

fn spanned(spreads: &[Spread]) -> impl Iterator<Item = (usize, &Spread)> {
    spreads.iter().enumerate().filter(|(_, spread)| spread.count > 1.0)
}

/// One for each physical axis, and a last one for the slices.
fn spreads(wiring: &Wiring, kind: Kind, chips: &[NodeId]) -> Vec<Spread> {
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
            return Spread::default();
        }
        let Some(&size) = wiring.shape.get(axis) else {
            let (bandwidth, latency) = wiring.dcn.unwrap_or((wiring.bandwidth, wiring.latency));
            let per_byte = bandwidth.bytes_per_second().recip();
            return Spread { count, per_byte, exchange: per_byte * (count - 1.0) / count, latency: latency.seconds() };
        };
        // A twisted wrap comes back half way along the long axes, so it serves only groups that are there too.
        let returns = |(&other, at): (&u32, &Vec<u32>)| other != 2 * size || at.contains(&((at[0] + size) % other));
        let wraps = wiring.wraps(axis) && (!wiring.twisted || wiring.shape.iter().zip(&taken).all(returns));
        let span = f64::from(at[at.len() - 1] - at[0]);
        let (hop, ring) = (span / (count - 1.0), wraps && span + span / (count - 1.0) >= f64::from(size));
        // The end of a line has one link to take data in. An all-reduce can spare the ends.
        let links = match kind {
            _ if ring => 2.0,
            Kind::AllReduce => 2.0 * (count - 1.0) / count,
            _ => 1.0,
        };
        let (cost, halved) = (hop * detour / wiring.bandwidth.bytes_per_second(), if ring { 0.5 } else { 1.0 });
        let latency = halved * span * wiring.latency.seconds();
        Spread { count, per_byte: cost / links, exchange: cost * halved * count / 4.0, latency }
    };
    taken.iter().enumerate().map(along).collect()
}
