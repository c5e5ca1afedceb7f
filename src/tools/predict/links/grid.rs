//! A mesh or a torus, twisted or not, or several equal ones that meet at one switch, as TPU slices do.

use super::paths::{Edge, Graph, Split};
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::tools::predict::work::{Meter, Work};
use itertools::Itertools;
use std::sync::OnceLock;

/// A route may go either way round each axis, so the ways to try double with every axis.
const MOST_AXES: usize = 8;

/// One direction of a cable: from a chip up an axis or to the switch, or the way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(u32);

impl Lane {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn back(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// The lanes between two chips, each with its share of the bytes.
pub type Path = Vec<(Lane, f64)>;

#[derive(Clone, Copy, Default)]
pub struct Wire {
    /// `None` unless the cable works both ways.
    pub link: Option<LinkId>,
    /// In bytes per second, and as a share of that before any fault.
    pub speed: f64,
    pub health: f64,
    pub micros: f64,
}

pub struct Grid {
    /// Of one slice, the fastest axis first.
    pub shape: Vec<u32>,
    /// By lane.
    pub wires: Vec<Wire>,
    /// Whether a wrap comes back elsewhere on another axis.
    pub is_twisted: bool,
    /// Whether a link works at less than its speed.
    pub is_slowed: bool,
    /// By axis: the step in chip numbers. The last is that of the slices.
    strides: Vec<u32>,
    /// By chip and axis: the neighbour above and the one below, before any fault.
    neighbours: Vec<[Option<NodeId>; 2]>,
    /// The working lanes between chips. Its edges name lanes for links.
    detours: OnceLock<Graph>,
}

impl Grid {
    /// `None` unless the chips are numbered axis by axis, and there is no other link.
    pub fn find(damaged: &Topology) -> Option<Self> {
        let topology = damaged.intact().map_or(damaged, |it| it);
        let (chips, link) = (topology.npus(), |from: u32, to: u32| {
            topology.outgoing(NodeId(from)).iter().copied().find(|&id| topology.link(id).to.0 == to)
        });
        let (mut shape, mut strides, mut stride) = (Vec::new(), vec![1], 1);
        while let size @ 2.. =
            (1..).find(|at| at * stride >= chips || link((at - 1) * stride, at * stride).is_none())?
        {
            stride *= size;
            shape.push(size);
            strides.push(stride);
        }
        let (axes, has_switch) = (shape.len(), stride < chips);
        let fits = chips.is_multiple_of(stride) && topology.switches().len() == usize::from(has_switch);
        if !fits || !(1..=MOST_AXES).contains(&axes) {
            return None;
        }
        let wires = vec![Wire::default(); 2 * (axes + 1) * chips as usize];
        let neighbours = vec![[None; 2]; axes * chips as usize];
        let mut grid =
            Self { shape, wires, is_twisted: false, is_slowed: false, strides, neighbours, detours: OnceLock::new() };
        let mut found = 0;
        for (chip, axis) in (0..chips).map(NodeId).cartesian_product(0..axes + usize::from(has_switch)) {
            let Some(next) = (if axis < axes { grid.join(topology, chip, axis) } else { Some(NodeId(chips)) }) else {
                continue;
            };
            let (lane, ids) = (grid.lane(chip, axis), [link(chip.0, next.0)?, link(next.0, chip.0)?]);
            let works = |id: LinkId| damaged.remaining_link(id).filter(|_| !damaged.is_failed(chip));
            let working = works(ids[0]).zip(works(ids[1])).filter(|_| !damaged.is_failed(next));
            for (lane, id, link) in
                [(lane, ids[0], working.map(|it| it.0)), (lane.back(), ids[1], working.map(|it| it.1))]
            {
                let (speed, intact) =
                    (link.map_or(0.0, |it| damaged.link(it).bandwidth.bytes_per_second()), topology.link(id));
                let (health, micros) = (speed / intact.bandwidth.bytes_per_second(), intact.latency.micros());
                grid.is_slowed |= link.is_some() && health < 1.0;
                grid.wires[lane.index()] = Wire { link, speed, health, micros };
            }
            found += 2;
        }
        (found == topology.links().len()).then_some(grid)
    }

    /// Notes the neighbour one step up `axis`. At the end of the axis that is where its wrap leads, if it has one.
    fn join(&mut self, topology: &Topology, chip: NodeId, axis: usize) -> Option<NodeId> {
        let (at, stride, axes) = (self.coordinate(chip, axis), self.strides[axis], self.shape.len());
        let mut next = NodeId(chip.0 + stride);
        if at + 1 == self.shape[axis] {
            let is_first =
                |&to: &NodeId| at > 1 && self.coordinate(to, axis) == 0 && self.slice(to) == self.slice(chip);
            next = topology.outgoing(chip).iter().map(|&id| topology.link(id).to).find(is_first)?;
            self.is_twisted |= next.0 != chip.0 - at * stride;
        }
        // Of two wraps to one chip the second stays unnoted, so that the fabric is no grid.
        if *self.neighbours[next.index() * axes + axis][1].get_or_insert(chip) != chip {
            return None;
        }
        self.neighbours[chip.index() * axes + axis][0] = Some(next);
        Some(next)
    }

    pub fn coordinate(&self, chip: NodeId, axis: usize) -> u32 {
        chip.0 / self.strides[axis] % self.shape[axis]
    }

    pub fn slice(&self, chip: NodeId) -> u32 {
        chip.0 / self.strides[self.shape.len()]
    }

    /// The one that leaves `chip` up `axis`. The axis after the last leads to the switch.
    pub fn lane(&self, chip: NodeId, axis: usize) -> Lane {
        Lane(2 * (chip.index() * (self.shape.len() + 1) + axis) as u32)
    }

    pub fn axis(&self, lane: Lane) -> usize {
        lane.index() / 2 % (self.shape.len() + 1)
    }

    pub fn wire(&self, lane: Lane) -> &Wire {
        &self.wires[lane.index()]
    }

    /// Each lane straight on from `chip`, dead or not, and the chip that it leads to. Round a ring it never ends.
    pub fn walk(&self, mut chip: NodeId, axis: usize, is_up: bool) -> impl Iterator<Item = (Lane, NodeId)> {
        std::iter::from_fn(move || {
            let next = self.neighbours[chip.index() * self.shape.len() + axis][usize::from(!is_up)]?;
            let lane = if is_up { self.lane(chip, axis) } else { self.lane(next, axis).back() };
            chip = next;
            Some((lane, next))
        })
    }

    /// The shortest ways within a slice that take one axis after another, whatever the faults.
    pub fn straight(&self, from: NodeId, to: NodeId) -> Path {
        let mut ways = vec![(from, Vec::new())];
        // A twisted wrap moves along longer axes, so those come after it.
        for axis in (0..self.shape.len()).sorted_by_key(|&axis| self.shape[axis]) {
            let goal = self.coordinate(to, axis);
            for (chip, lanes) in std::mem::take(&mut ways) {
                let (at, size) = (self.coordinate(chip, axis), self.shape[axis]);
                if at == goal {
                    ways.push((chip, lanes));
                    continue;
                }
                let up = ((goal + size - at) % size) as usize;
                let [up, down] = [(true, up), (false, size as usize - up)].map(|(is_up, steps)| {
                    let (_, end) = self.walk(chip, axis, is_up).nth(steps - 1)?;
                    let more = self.walk(chip, axis, is_up).take(steps).map(|step| step.0);
                    Some((end, lanes.iter().copied().chain(more).collect()))
                });
                ways.extend(up.into_iter().chain(down));
            }
        }
        let shortest = ways.into_iter().filter(|way| way.0 == to).min_set_by_key(|way| way.1.len());
        shortest.iter().flat_map(|way| &way.1).map(|&lane| (lane, 1.0 / shortest.len() as f64)).collect()
    }

    /// `path` if it works, or else all the shortest ways round the faults. `None` if there is none within the slice.
    pub fn mended(&self, path: Path, (from, to): (NodeId, NodeId), meter: &Meter) -> Option<Path> {
        if !path.is_empty() && path.iter().all(|&(lane, _)| self.wire(lane).link.is_some()) {
            return Some(path);
        }
        let (graph, mut path) = (self.detours.get_or_init(|| self.working()), Path::new());
        meter.add(Work::CONNECTION * (self.shape.len() * self.strides[self.shape.len()] as usize));
        let add = |edge: usize, share| path.push((Lane(graph.edges[edge].link.0), share));
        let is_joined = graph.spread(&[(from, 1.0)], &[(to, 1.0)], Split::BySpeed, add).stranded.is_empty();
        is_joined.then_some(path)
    }

    fn working(&self) -> Graph {
        let (axes, mut edges) = (self.shape.len(), Vec::new());
        let chips = self.neighbours.len() / axes;
        for (from, axis, is_up) in itertools::iproduct!((0..chips as u32).map(NodeId), 0..axes, [true, false]) {
            let step = self.walk(from, axis, is_up).next().filter(|&(lane, _)| self.wire(lane).link.is_some());
            edges.extend(step.map(|(lane, to)| {
                let (bytes_per_second, latency) = (self.wire(lane).speed.max(1.0) as u64, Default::default());
                Edge { from, to, bytes_per_second, latency, cables: 1, link: LinkId(lane.0) }
            }));
        }
        Graph::new(edges, vec![true; chips], 0)
    }

    /// From a chip to the switch. If its own link there is down, its neighbours lend theirs.
    pub fn port(&self, chip: NodeId) -> Option<Path> {
        let (axes, works) = (self.shape.len(), |lane| self.wire(lane).link.is_some());
        if works(self.lane(chip, axes)) {
            return Some(vec![(self.lane(chip, axes), 1.0)]);
        }
        let steps =
            (0..axes).cartesian_product([true, false]).filter_map(|(axis, is_up)| self.walk(chip, axis, is_up).next());
        let ways = steps.map(|(lane, next)| [lane, self.lane(next, axes)]);
        let ways = ways.filter(|way| way.iter().all(|&lane| works(lane))).collect_vec();
        (!ways.is_empty()).then(|| ways.iter().flatten().map(|&lane| (lane, 1.0 / ways.len() as f64)).collect())
    }
}
