//! Boxes of cells.

use crate::support::names::joined;
use std::array::from_fn;
use std::fmt;

/// A count along each of two or three axes, x first. A missing z counts as 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dims {
    pub(super) along: [u32; 3],
    pub(super) axes: usize,
}

impl Dims {
    pub fn as_slice(&self) -> &[u32] {
        &self.along[..self.axes]
    }

    pub(super) fn product(&self) -> u64 {
        self.along.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
    }
}

impl fmt::Display for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&joined(self.as_slice(), "x"))
    }
}

/// The cells from `start` up to but not including `end`. A halo may lie outside the grid, below zero too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub start: [i64; 3],
    pub end: [i64; 3],
}

impl Block {
    pub fn length(&self, axis: usize) -> i64 {
        (self.end[axis] - self.start[axis]).max(0)
    }

    pub fn cells(&self) -> u64 {
        (0..3).map(|axis| self.length(axis) as u64).product()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self {
            start: from_fn(|axis| self.start[axis].max(other.start[axis])),
            end: from_fn(|axis| self.end[axis].min(other.end[axis])),
        }
    }

    pub fn shifted(&self, by: [i64; 3]) -> Self {
        Self { start: from_fn(|axis| self.start[axis] + by[axis]), end: from_fn(|axis| self.end[axis] + by[axis]) }
    }

    /// The same block with another span along one axis.
    pub fn with(mut self, axis: usize, start: i64, end: i64) -> Self {
        (self.start[axis], self.end[axis]) = (start, end);
        self
    }
}
