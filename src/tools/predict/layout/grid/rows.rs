//! The rows of a group: its ranks in straight lines along each axis of the grid.
//!
//! ```text
//!   a ─ . ─ a ─ .      One row along x has two ranks, and its hop passes a chip of another group.
//!   │       │
//!   a ─ . ─ a ─ .      Two rows along y keep to the group's own links.
//! ```

use super::Obstacle;
use crate::model::topology::NodeId;
use crate::tools::predict::links::{Fabric, Grid, Lane, Path};
use crate::tools::predict::work::{Meter, Work};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use std::ops::Range;

/// A link with less than this share of its speed left is avoided, if the group's other links join it.
const SOUND: f64 = 0.5;

/// The rows of all groups.
pub struct Rows<'a> {
    grid: &'a Grid,
    meter: &'a Meter,
    /// By chip: its position among the ranks at hand.
    places: Vec<Option<u32>>,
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

impl<'a> Rows<'a> {
    pub fn new(fabric: &'a Fabric<'_>, grid: &'a Grid) -> Self {
        let (places, (all, hops, lanes)) = (vec![None; fabric.topology.npus() as usize], Default::default());
        Self { grid, meter: &fabric.meter, places, all, hops, lanes }
    }

    pub fn hops(&self, row: &Row) -> &[Hop] {
        &self.hops[row.hops.clone()]
    }

    pub fn path(&self, hop: &Hop) -> &[(Lane, f64)] {
        &self.lanes[hop.lanes.clone()]
    }

    pub fn lanes(&self) -> &[(Lane, f64)] {
        &self.lanes
    }

    fn with_places<T>(&mut self, ranks: &[NodeId], work: impl FnOnce(&[Option<u32>]) -> T) -> T {
        self.meter.add(Work::RANK * ranks.len());
        (0..).zip(ranks).for_each(|(place, rank)| self.places[rank.index()] = Some(place));
        let result = work(&self.places);
        ranks.iter().for_each(|rank| self.places[rank.index()] = None);
        result
    }

    /// Whether the ranks of one slice reach each other over their own links.
    pub fn check_joined(&mut self, ranks: &[NodeId]) -> Result<(), Obstacle> {
        let (grid, mut pieces) = (self.grid, UnionFind::new(ranks.len()));
        self.with_places(ranks, |places| {
            for ((from, &rank), axis) in (0..).zip(ranks).cartesian_product(0..grid.shape.len()) {
                let step = grid.walk(rank, axis, true).next().filter(|step| grid.wire(step.0).link.is_some());
                step.and_then(|step| places[step.1.index()]).map(|to| pieces.union(from, to));
            }
        });
        (0..)
            .zip(ranks)
            .find(|&(at, _)| !pieces.equiv(0, at))
            .map_or(Ok(()), |(_, &far)| Err(Obstacle::Apart(ranks[0], far)))
    }

    /// Adds the rows of the sorted `ranks` of one slice, unless faults part them.
    pub fn add(&mut self, ranks: &[NodeId]) -> Option<Range<usize>> {
        let (grid, first) = (self.grid, self.all.len());
        match self.with_places(ranks, |places| joining(grid, ranks, places)) {
            Some(reaches) => self.add_straight(ranks, reaches),
            None => self.add_tour(ranks),
        }?;
        Some(first..self.all.len())
    }

    fn add_straight(&mut self, ranks: &[NodeId], reaches: Reaches) -> Option<()> {
        let (grid, meter) = (self.grid, self.meter);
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
    fn add_tour(&mut self, ranks: &[NodeId]) -> Option<()> {
        let (grid, meter, start) = (self.grid, self.meter, self.hops.len());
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
