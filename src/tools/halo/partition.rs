//! Cuts the grid into slabs, each slab into rows, and each row into parts, all in proportion to the parts' weights.
//!
//! ```text
//!   ┌───────────┬─────┐
//!   │     2     │  1  │     Rows are cut on their own, so a part may have
//!   ├────────┬──┴─────┤     several neighbours on one side.
//!   │   1    │   1    │
//!   └────────┴────────┘
//! ```

use super::{AXES, Block, Dims, HaloError, Stencil};
use crate::support::divisors::divisors;
use crate::support::names;
use std::str::FromStr;

/// The number of parts along each axis. A *slot* is a position among them, x fastest.
pub type Cuts = Dims;

impl Cuts {
    /// Whether at most one axis is cut.
    pub fn is_strips(&self) -> bool {
        self.along.iter().filter(|&&parts| parts > 1).count() <= 1
    }

    /// The slots from one part to the next along `axis`.
    pub(super) fn stride(&self, axis: usize) -> usize {
        self.along[..axis].iter().product::<u32>() as usize
    }
}

/// Which cuts the planner may choose from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Auto,
    Strips,
    Blocks,
    Given(Cuts),
}

impl FromStr for Style {
    type Err = HaloError;

    fn from_str(text: &str) -> Result<Self, HaloError> {
        let named = [("auto", Self::Auto), ("strips", Self::Strips), ("blocks", Self::Blocks)];
        match named.into_iter().find(|(name, _)| names::same(text, name)) {
            Some((_, style)) => Ok(style),
            None => text.parse().map(Self::Given).map_err(|_| HaloError::StyleSyntax),
        }
    }
}

impl Style {
    /// Every way of this style to give each rank one part. Those that keep rows whole come first.
    pub(super) fn cuts(self, grid: Dims, ranks: usize) -> Result<Vec<Cuts>, HaloError> {
        let count = ranks as u32;
        let all = divisors(count).flat_map(|x| divisors(count / x).map(move |y| [x, y, count / x / y]));
        let all = all.filter(|along| grid.axes == 3 || along[2] == 1).map(|along| Cuts { along, axes: grid.axes });
        let cuts: Vec<_> = match self {
            Self::Given(parts) if parts.axes != grid.axes => return Err(HaloError::PartAxes { parts, grid }),
            Self::Given(parts) if parts.product() != ranks as u64 => return Err(HaloError::PartCount { parts, ranks }),
            Self::Given(parts) => vec![parts],
            Self::Auto => all.collect(),
            Self::Strips | Self::Blocks => all.filter(|cuts| cuts.is_strips() == (self == Self::Strips)).collect(),
        };
        if cuts.is_empty() { Err(HaloError::NoBlocks(ranks)) } else { Ok(cuts) }
    }
}

/// Blocks that tile the grid, none thinner than the halo.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub cuts: Cuts,
    /// By rank.
    pub parts: Vec<Block>,
    /// The rank in each slot.
    ranks: Vec<usize>,
}

impl Partition {
    /// Puts `ranks[slot]` in each slot, with a part in proportion to its weight.
    pub(super) fn new(stencil: &Stencil, cuts: Cuts, ranks: Vec<usize>, weights: &[f64]) -> Result<Self, HaloError> {
        // Relative to the first, equal weights are exactly 1, so that all rows are cut alike.
        let weigh = |ranks: &[usize]| ranks.iter().map(|&rank| weights[rank] / weights[0]).sum::<f64>();
        let mut parts = vec![stencil.whole(); ranks.len()];
        for (axis, name) in AXES.into_iter().enumerate().take(cuts.axes) {
            for line in ranks.chunks(cuts.stride(axis + 1)) {
                let (length, total) = (f64::from(stencil.grid.along[axis]), weigh(line));
                let (mut start, mut before) = (0, 0.0);
                for slab in line.chunks(cuts.stride(axis)) {
                    before += weigh(slab);
                    let end = (length * before / total).round() as i64;
                    if end - start < stencil.width.into() {
                        let uneven = weights.iter().any(|&weight| weight != weights[0]);
                        let (thickness, width) = (end - start, stencil.width);
                        return Err(HaloError::Thin { parts: cuts, axis: name, thickness, width, uneven });
                    }
                    slab.iter().for_each(|&rank| parts[rank] = parts[rank].with(axis, start, end));
                    start = end;
                }
            }
        }
        Ok(Self { cuts, parts, ranks })
    }

    /// Equal parts, with each rank in the slot of its number.
    pub(super) fn even(stencil: &Stencil, cuts: Cuts) -> Result<Self, HaloError> {
        let count = cuts.product() as usize;
        Self::new(stencil, cuts, (0..count).collect(), &vec![1.0; count])
    }

    /// The ranks that hold some of `block`.
    pub(super) fn holders(&self, block: Block) -> impl Iterator<Item = usize> {
        let slabs = self.overlapping(block, 2, &self.ranks);
        let rows = slabs.flat_map(move |slab| self.overlapping(block, 1, slab));
        rows.flat_map(move |row| self.overlapping(block, 0, row)).map(|part| part[0])
    }

    /// The pieces of `line`, which is cut along `axis`, that `block` reaches into.
    fn overlapping<'a>(&'a self, block: Block, axis: usize, line: &'a [usize]) -> impl Iterator<Item = &'a [usize]> {
        let first = line.partition_point(|&rank| self.parts[rank].end[axis] <= block.start[axis]);
        let pieces = line[first..].chunks(self.cuts.stride(axis));
        pieces.take_while(move |piece| self.parts[piece[0]].start[axis] < block.end[axis])
    }
}
