//! The values on a block of a 2D grid and on its halo.

use crate::tools::halo::Block;
use std::ops::{Add, Mul, Range};

/// The type of a cell.
pub trait Real: Copy + Default + Send + Sync + Add<Output = Self> + Mul<Output = Self> + Into<f64> {
    fn nearest(value: f64) -> Self;
}

impl Real for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}

impl Real for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

/// Cells go by their coordinates in the whole grid. All start at zero, where those beyond a fixed edge stay.
#[derive(Clone, Debug)]
pub struct Field<T> {
    pub(super) own: Block,
    padded: Block,
    values: Vec<T>,
}

pub(super) fn padded(own: Block, width: u32) -> Block {
    let width = i64::from(width);
    (0..2).fold(own, |block, axis| block.with(axis, own.start[axis] - width, own.end[axis] + width))
}

pub(super) fn rows(block: Block) -> Range<i64> {
    block.start[1]..block.end[1]
}

impl<T: Real> Field<T> {
    pub(super) fn new(own: Block, width: u32) -> Self {
        let padded = padded(own, width);
        Self { own, padded, values: vec![T::default(); padded.cells() as usize] }
    }

    fn span(&self, block: Block, y: i64) -> Range<usize> {
        let start = (y - self.padded.start[1]) * self.padded.length(0) + block.start[0] - self.padded.start[0];
        start as usize..(start + block.length(0)) as usize
    }

    /// The cells of row `y` in the columns of `block`.
    pub(super) fn row(&self, block: Block, y: i64) -> &[T] {
        &self.values[self.span(block, y)]
    }

    pub(super) fn row_mut(&mut self, block: Block, y: i64) -> &mut [T] {
        let span = self.span(block, y);
        &mut self.values[span]
    }

    /// Copies a block onto another of its shape.
    pub(super) fn copy(&mut self, from: Block, to: Block) {
        for (source, target) in rows(from).zip(rows(to)) {
            let (source, target) = (self.span(from, source), self.span(to, target));
            self.values.copy_within(source, target.start);
        }
    }

    /// Each of its own cells, beside that of `other`, which must hold them all.
    pub(super) fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (f64, f64)> {
        let pairs = rows(self.own).flat_map(|y| self.row(self.own, y).iter().zip(other.row(self.own, y)));
        pairs.map(|(&a, &b)| (a.into(), b.into()))
    }

    /// How many of its own cells differ in any bit from those of `whole`.
    pub fn differences(&self, whole: &Self) -> u64 {
        self.beside(whole).filter(|(a, b)| a.to_bits() != b.to_bits()).count() as u64
    }
}
