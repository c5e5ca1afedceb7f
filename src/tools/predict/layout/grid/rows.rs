//! The rows of a group: its ranks in straight lines along each axis of the grid.
//!
//! ```text
//!   a ─ . ─ a ─ .      One row along x has two ranks, and its hop passes a chip of another group.
//!   │       │
//!   a ─ . ─ a ─ .      Two rows along y keep to the group's own links.
//! ```

use crate::model::topology::NodeId;
use crate::tools::predict::links::{Grid, Lane, Path};
use crate::tools::predict::work::Meter;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use std::ops::Range;

/// A link with less than this share of its speed left is avoided, if the group's other links join it.
const SOUND: f64 = 0.5;

/// The rows of all groups.
#[derive(Default)]
pub struct Rows {
    pub all: Vec<Row>,
    hops: Vec<Hop>,
    lanes: Path,
}

pub struct Row {
    pub axis: usize,
    /// Whether its last hop leads back to its first rank.
    pub is_ring: bool,
    hops: Range<usize>,
}

pub struct Hop {
    /// Positions among the ranks that the group has in the slice.
    pub ends: [usize; 2],
    lanes: Range<usize>,
}

/// The way straight on to the next rank.
#[derive(Clone, Copy)]
struct Reach {
    to: usize,
    steps: usize,
    health: f64,
}

/// By axis and rank.
type Reaches = Vec<(usize, Vec<Option<Reach>>)>;

impl Row {
    pub fn ranks(&self) -> usize {
        self.hops.len() + usize::from(!self.is_ring)
    }
}

impl Rows {
    pub fn hops(&self, row: &Row) -> &[Hop] {
        &self.hops[row.hops.clone()]
    }

    pub fn path(&self, hop: &Hop) -> &[(Lane, f64)] {
        &self.lanes[hop.lanes.clone()]
    }

    pub fn lanes(&self) -> &[(Lane, f64)] {
        &self.lanes
    }

    /// Adds the rows of the sorted `ranks` of one slice. `places` is all `None`, by chip, and is left so.
    pub fn add(&mut self, grid: &Grid, ranks: &[NodeId], places: &mut [Option<u32>], meter: &Meter) -> Option<()> {
        (0..).zip(ranks).for_each(|(place, rank)| places[rank.index()] = Some(place));
        let reaches = joining(grid, ranks, places);
        ranks.iter().for_each(|rank| places[rank.index()] = None);
        let Some(reaches) = reaches else { return self.add_tour(grid, ranks, meter) };
        for (axis, mut reaches) in reaches {
            let mut is_first = vec![true; ranks.len()];
            reaches.iter().flatten().for_each(|reach| is_first[reach.to] = false);
            // What is left after the open rows are rings.
            for first in (0..ranks.len()).filter(|&rank| is_first[rank]).chain(0..ranks.len()) {
                let (start, mut from) = (self.hops.len(), first);
                while let Some(Reach { to, steps, health }) = reaches[from].take() {
                    let lanes = grid.walk(ranks[from], axis, true).take(steps).map(|(lane, _)| (lane, 1.0));
                    match health > 0.0 {
                        true => self.add_hop([from, to], lanes),
                        false => self.add_hop([from, to], grid.mended(Path::new(), (ranks[from], ranks[to]), meter)?),
                    }
                    from = to;
                }
                if self.hops.len() > start {
                    self.all.push(Row { axis, is_ring: from == first, hops: start..self.hops.len() });
                }
            }
        }
        Some(())
    }

    /// One ring through ranks that no straight lines join.
    fn add_tour(&mut self, grid: &Grid, ranks: &[NodeId], meter: &Meter) -> Option<()> {
        let start = self.hops.len();
        for (from, to) in (0..ranks.len()).circular_tuple_windows() {
            let ends = (ranks[from], ranks[to]);
            self.add_hop([from, to], grid.mended(grid.straight(ends.0, ends.1), ends, meter)?);
        }
        self.all.push(Row { axis: 0, is_ring: true, hops: start..self.hops.len() });
        Some(())
    }

    fn add_hop(&mut self, ends: [usize; 2], lanes: impl IntoIterator<Item = (Lane, f64)>) {
        let start = self.lanes.len();
        self.lanes.extend(lanes);
        self.hops.push(Hop { ends, lanes: start..self.lanes.len() });
    }
}

/// The first of these that joins all ranks: their own sound links, their own working ones, the shortest straight hops
/// of each axis, and all straight hops.
fn joining(grid: &Grid, ranks: &[NodeId], places: &[Option<u32>]) -> Option<Reaches> {
    let varies = |&axis: &usize| !ranks.iter().map(|&rank| grid.coordinate(rank, axis)).all_equal();
    let axes = (0..grid.shape.len()).filter(varies).collect_vec();
    let reach = |from: NodeId, axis: usize, most: usize| {
        let mut health = 1.0_f64;
        grid.walk(from, axis, true).zip(1..=most).find_map(|((lane, chip), steps)| {
            health = health.min(grid.wire(lane).health).min(grid.wire(lane.back()).health);
            Some(Reach { to: places[chip.index()].filter(|_| chip != from)? as usize, steps, health })
        })
    };
    let attempt = |reaches: &dyn Fn(usize) -> Vec<Option<Reach>>| {
        let (all, mut pieces) =
            (axes.iter().map(|&axis| (axis, reaches(axis))).collect_vec(), UnionFind::new(ranks.len()));
        let hops = all.iter().flat_map(|(_, reaches)| reaches.iter().enumerate());
        let joins = hops.filter(|(from, reach)| reach.is_some_and(|reach| pieces.union(*from, reach.to))).count();
        (joins + 1 == ranks.len()).then_some(all)
    };
    let own = |axis, least: f64| ranks.iter().map(|&it| reach(it, axis, 1).filter(|it| it.health >= least)).collect();
    let far = |axis: usize| ranks.iter().map(|&it| reach(it, axis, grid.shape[axis] as usize - 1)).collect_vec();
    let shortest = |axis| {
        let reaches = far(axis);
        let least = reaches.iter().flatten().map(|reach| reach.steps).min();
        reaches.into_iter().map(|reach| reach.filter(|reach| Some(reach.steps) == least)).collect()
    };
    attempt(&|axis| own(axis, SOUND))
        .or_else(|| grid.is_slowed.then(|| attempt(&|axis| own(axis, f64::MIN_POSITIVE)))?)
        .or_else(|| attempt(&shortest))
        .or_else(|| attempt(&far))
}
