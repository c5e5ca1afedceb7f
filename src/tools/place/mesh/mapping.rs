//! Ways to lay logical axes onto chips.
//!
//! A track is a physical axis, the row of slices, or several physical axes folded into one snake. Each track is cut
//! into factors, and each factor goes to a logical axis. On 4x4 chips, the groups of one axis of 4:
//!
//! ```text
//!   a a a a      a a b b      a b a b
//!   b b b b      a a b b      c d c d
//!   c c c c      c c d d      a b a b
//!   d d d d      c c d d      c d c d
//!   x: 4         x: 2, y: 2   the same, with stride 2
//! ```

use crate::model::step::{Axis, Step, Traffic, axes::MAX_AXES};
use crate::model::topology::NodeId;
use crate::support::divisors::divisors;
use crate::tools::place::wiring::Wiring;
use itertools::Itertools;

/// A physical axis: its chips, and the step in chip numbers along it.
type PhysicalAxis = (u32, u32);

/// A part of a logical axis that lies along one track.
#[derive(Clone, Copy, Debug)]
struct Factor {
    axis: usize,
    track: usize,
    size: u32,
    stride: u32,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    /// For each track, its physical axes, the fastest first.
    tracks: Vec<Vec<PhysicalAxis>>,
    factors: Vec<Factor>,
}

/// Where a line's groups lie. Lines with equal ones have the same groups, in any mappings of a step.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Footprint {
    /// The track, size and stride of each factor.
    parts: Vec<(Vec<PhysicalAxis>, u32, u32)>,
    /// The line's, where its ranks' order depends on them.
    axes: Vec<usize>,
}

impl Mapping {
    /// The chip at each position of the mesh.
    pub fn order(&self, axes: &[Axis]) -> Vec<NodeId> {
        (0..axes.iter().map(|axis| axis.size).product()).map(|position| self.chip(axes, position)).collect()
    }

    fn chip(&self, axes: &[Axis], mut position: u32) -> NodeId {
        let mut chip = 0;
        let mut ranks = [0; MAX_AXES];
        for (rank, axis) in ranks.iter_mut().zip(axes) {
            (*rank, position) = (position % axis.size, position / axis.size);
        }
        for (track, runs) in self.tracks.iter().enumerate() {
            let own = self.factors.iter().filter(|factor| factor.track == track);
            let mut along = own.map(|factor| snake(&mut ranks[factor.axis], factor.size) * factor.stride).sum();
            chip += runs.iter().map(|&(size, step)| snake(&mut along, size) * step).sum::<u32>();
        }
        NodeId(chip)
    }

    pub fn footprint(&self, step: &Step, line: &Traffic) -> Footprint {
        let part = |factor: &Factor| (self.tracks[factor.track].clone(), factor.size, factor.stride);
        let is_folded = line.axes.iter().any(|&axis| axis >= step.axes.len());
        if line.pattern.is_ordered() || is_folded {
            // The order of the ranks counts, and a fold's groups depend on all the axes that it cuts anew.
            let over = step.fold.iter().filter(|_| is_folded).flat_map(|fold| &fold.over);
            let of = |&axis: &usize| self.factors.iter().filter(move |factor| factor.axis == axis);
            let parts = line.axes.iter().chain(over).flat_map(of).map(part).collect();
            return Footprint { parts, axes: line.axes.clone() };
        }
        let own = self.factors.iter().filter(|factor| line.axes.contains(&factor.axis)).copied();
        let joined = own.coalesce(|a, b| match (a.track, a.size * a.stride) == (b.track, b.stride) {
            true => Ok(Factor { size: a.size * b.size, ..a }),
            false => Err((a, b)),
        });
        let unfolded = |factor: Factor| {
            let runs = &self.tracks[factor.track];
            let is_whole = factor.size == runs.iter().map(|run| run.0).product::<u32>();
            if is_whole { runs.iter().map(|&run| (vec![run], run.0, 1)).collect() } else { vec![part(&factor)] }
        };
        Footprint { parts: joined.flat_map(unfolded).sorted().collect(), axes: Vec::new() }
    }

    /// The same for mappings that differ only by an exchange of like physical axes.
    pub fn mirrored(&self, wiring: &Wiring) -> impl Eq + std::hash::Hash + Clone + use<> {
        let likeness = |&(size, step): &PhysicalAxis| {
            let steps = wiring.shape.iter().scan(1, |step, &size| Some((size, std::mem::replace(step, *step * size))));
            let axis = steps.into_iter().position(|axis| axis == (size, step));
            (size, axis.map(|axis| (wiring.wraps(axis), wiring.bandwidth_along(axis) == wiring.bandwidth)))
        };
        let track = |(track, runs): (usize, &Vec<PhysicalAxis>)| {
            let factors = self.factors.iter().filter(|factor| factor.track == track);
            (runs.iter().map(likeness).collect_vec(), factors.map(|factor| (factor.axis, factor.size)).collect_vec())
        };
        self.tracks.iter().enumerate().map(track).sorted().collect_vec()
    }

    /// Over how many slices each axis lies.
    pub fn slices(&self, wiring: &Wiring, axes: usize) -> Vec<u32> {
        let mut slices = vec![1; axes];
        let across = self.factors.iter().filter(|factor| wiring.slices > 1 && factor.track + 1 == self.tracks.len());
        across.for_each(|factor| slices[factor.axis] = factor.size);
        slices
    }
}

/// Takes the lowest digit off `index`. Every other row runs backwards, so that consecutive indices are neighbours.
fn snake(index: &mut u32, size: u32) -> u32 {
    let digit = *index % size;
    *index /= size;
    if *index % 2 == 1 { size - 1 - digit } else { digit }
}

/// Up to `most` mappings. Those with whole physical axes and large factors come first.
pub fn all(wiring: &Wiring, axes: &[Axis], most: usize) -> Vec<Mapping> {
    let mut runs: Vec<PhysicalAxis> = Vec::new();
    for &size in wiring.shape.iter().filter(|&&size| size > 1) {
        runs.push((size, runs.last().map_or(1, |(size, step)| size * step)));
    }
    let mut foldings = vec![runs.iter().map(|&run| vec![run]).collect::<Vec<_>>()];
    for (first, second) in runs.iter().flat_map(|a| runs.iter().map(move |b| (*a, *b))).filter(|(a, b)| a != b) {
        let others = || runs.iter().copied().filter(|&run| run != first && run != second);
        foldings.push([vec![first, second]].into_iter().chain(others().map(|run| vec![run])).collect());
        if runs.len() > 2 {
            foldings.push(vec![[first, second].into_iter().chain(others()).collect()]);
        }
    }
    let (mut found, folded) = (Vec::new(), foldings.len());
    for (index, mut tracks) in foldings.into_iter().enumerate() {
        if wiring.slices > 1 {
            tracks.push(vec![(wiring.slices, wiring.chips())]);
        }
        // Folded mappings seldom win, so together they get only a quarter of `most`.
        let limit = found.len() + if index == 0 { most * 3 / 4 } else { most / 4 / folded }.max(1);
        let left = axes.iter().map(|axis| axis.size).collect();
        let mut search = MappingSearch {
            mapping: Mapping { tracks, factors: Vec::new() },
            left,
            found: &mut found,
            limit,
            steps: 200 * most,
        };
        for factors in 0..=axes.len() * search.mapping.tracks.len() {
            search.cut(0, 1, factors);
        }
    }
    found
}

struct MappingSearch<'a> {
    mapping: Mapping,
    /// By logical axis, the size that is yet to be placed.
    left: Vec<u32>,
    found: &'a mut Vec<Mapping>,
    limit: usize,
    /// Dead ends count too. Otherwise a mesh of many small axes would take too long to search.
    steps: usize,
}

impl MappingSearch<'_> {
    /// Completes the mapping in every way that takes exactly `factors` more, from `stride` on `track`.
    fn cut(&mut self, track: usize, stride: u32, factors: usize) {
        let unplaced = self.left.iter().filter(|&&size| size > 1).count();
        if self.found.len() >= self.limit || self.steps == 0 || factors < unplaced {
            return;
        }
        self.steps -= 1;
        let Some(runs) = self.mapping.tracks.get(track) else {
            return self.found.extend((factors == 0).then(|| self.mapping.clone()));
        };
        let room = runs.iter().map(|run| run.0).product::<u32>() / stride;
        if room == 1 {
            return self.cut(track + 1, 1, factors);
        }
        for axis in (0..self.left.len()).rev() {
            if self.mapping.factors.iter().any(|factor| (factor.axis, factor.track) == (axis, track)) {
                continue;
            }
            let left = self.left[axis];
            for size in divisors(gcd(room, left)).rev().filter(|&size| size > 1) {
                self.left[axis] = left / size;
                self.mapping.factors.push(Factor { axis, track, size, stride });
                self.cut(track, stride * size, factors - 1);
                self.mapping.factors.pop();
            }
            self.left[axis] = left;
        }
    }
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
