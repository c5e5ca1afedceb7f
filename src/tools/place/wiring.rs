//! How the chips of TPU slices are linked.

use crate::model::topology::{NodeId, Topology, TopologyError};
use crate::support::units::{Bandwidth, Picos};

/// Equal slices. Chips are numbered with x fastest, slice after slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Wiring {
    pub shape: Vec<u32>,
    /// For each axis, whether its ends are linked. An axis of two chips has one link either way.
    pub wraparound: Vec<bool>,
    /// Whether a wrap on a short axis also moves half way round every axis that is twice as long.
    pub twisted: bool,
    /// Of one link, in one direction.
    pub bandwidth: Bandwidth,
    pub latency: Picos,
    pub slices: u32,
    /// The data-centre network between slices: each chip's bandwidth, and the latency from chip to chip.
    pub dcn: Option<(Bandwidth, Picos)>,
    /// Where a "chip" is one of a real chip's devices, the bandwidth between those. They are the first axis.
    pub within_chip: Option<Bandwidth>,
}

impl Wiring {
    /// The chips of one slice.
    pub fn chips(&self) -> u32 {
        self.shape.iter().fold(1, |chips, &size| chips.saturating_mul(size))
    }

    /// The same slices with two devices to a chip. Each has half of the chip's links, and they are taken to reach each
    /// other six times as fast as one link.
    pub fn by_device(&self) -> Self {
        let scaled = |speed: Bandwidth, by: f64| Bandwidth::new(speed.bytes_per_second() * by).unwrap_or(speed);
        Self {
            shape: [&[2], &self.shape[..]].concat(),
            wraparound: [&[false], &self.wraparound[..]].concat(),
            bandwidth: scaled(self.bandwidth, 0.5),
            dcn: self.dcn.map(|(speed, latency)| (scaled(speed, 0.5), latency)),
            within_chip: Some(scaled(self.bandwidth, 6.0)),
            ..*self
        }
    }

    pub fn bandwidth_along(&self, axis: usize) -> Bandwidth {
        self.within_chip.filter(|_| axis == 0).unwrap_or(self.bandwidth)
    }

    /// A chip's coordinates within its slice.
    pub fn coordinates(&self, chip: NodeId) -> Vec<u32> {
        coordinates(&self.shape, chip.0)
    }

    /// The chip at these coordinates of a slice.
    pub fn chip(&self, slice: u32, at: &[u32]) -> NodeId {
        NodeId(at.iter().zip(&self.shape).rev().fold(slice, |index, (position, size)| index * size + position))
    }

    /// Whether `axis` has a link from its last chip back to a first one.
    pub fn wraps(&self, axis: usize) -> bool {
        self.shape[axis] > 2 && self.wraparound.get(axis) == Some(&true)
    }

    /// The fabric of all the slices.
    pub fn topology(&self, name: &str) -> Result<Topology, TopologyError> {
        let (chips, dcn) = (self.chips(), self.dcn.filter(|_| self.slices > 1));
        let all = u64::from(chips) * u64::from(self.slices);
        Topology::check_size(all + u64::from(dcn.is_some()), 0)?;
        let mut parts = Topology::builder(all as u32);
        parts.name = name.to_owned();
        for axis in 0..self.shape.len() {
            for chip in (0..parts.npus).map(NodeId) {
                if let Some(next) = self.next(chip, axis) {
                    parts.duplex(chip, next, self.bandwidth_along(axis), self.latency);
                }
            }
        }
        if let Some((bandwidth, latency)) = dcn {
            let switch = parts.switch("dcn");
            (0..parts.npus).for_each(|chip| parts.duplex(NodeId(chip), switch, bandwidth, Picos(latency.0 / 2)));
        }
        parts.build()
    }

    /// The neighbour one step up `axis`.
    fn next(&self, chip: NodeId, axis: usize) -> Option<NodeId> {
        let (mut at, size) = (self.coordinates(chip), self.shape[axis]);
        at[axis] = (at[axis] + 1) % size;
        if at[axis] == 0 && !self.wraps(axis) {
            return None;
        }
        if at[axis] == 0 && self.twisted {
            let long = at.iter_mut().zip(&self.shape).filter(|(_, other)| **other == 2 * size);
            long.for_each(|(position, other)| *position = (*position + size) % other);
        }
        Some(self.chip(chip.0 / self.chips(), &at))
    }
}

/// The position of the cell numbered `index` in a box, x fastest.
pub fn coordinates(shape: &[u32], mut index: u32) -> Vec<u32> {
    let digit = |&length: &u32| {
        let position = index % length;
        index /= length;
        position
    };
    shape.iter().map(digit).collect()
}
