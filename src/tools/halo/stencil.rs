//! The grid, and which cells an update reads.

use super::{Block, Dims, HaloError};
use crate::support::units::Bytes;
use crate::support::{names, ranges};
use std::array::from_fn;
use std::str::FromStr;

pub const AXES: [char; 3] = ['x', 'y', 'z'];

impl FromStr for Dims {
    type Err = HaloError;

    fn from_str(text: &str) -> Result<Self, HaloError> {
        match ranges::shape(text).as_deref() {
            Ok(&[x, y]) => Ok(Self { along: [x, y, 1], axes: 2 }),
            Ok(&[x, y, z]) => Ok(Self { along: [x, y, z], axes: 3 }),
            _ => Err(HaloError::GridSyntax),
        }
    }
}

/// The axes whose two ends are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Periodic {
    All,
    Axes([bool; 3]),
}

impl FromStr for Periodic {
    type Err = HaloError;

    fn from_str(text: &str) -> Result<Self, HaloError> {
        let letters: Vec<_> = text.to_lowercase().chars().filter(|letter| !matches!(letter, ',' | ' ')).collect();
        let are_axes = !letters.is_empty() && letters.iter().all(|letter| AXES.contains(letter));
        match text {
            _ if names::same(text, "all") => Ok(Self::All),
            _ if names::same(text, "none") => Ok(Self::Axes([false; 3])),
            _ if are_axes => Ok(Self::Axes(AXES.map(|axis| letters.contains(&axis)))),
            _ => Err(HaloError::PeriodicSyntax),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stencil {
    pub grid: Dims,
    /// How many cells away an update reads.
    pub width: u32,
    /// Whether it reads the whole box around a cell, or only the star along the axes.
    pub corners: bool,
    pub element: Bytes,
    pub periodic: [bool; 3],
}

impl Stencil {
    pub fn new(grid: Dims, width: u32, corners: bool, element: Bytes, periodic: Periodic) -> Result<Self, HaloError> {
        let periodic = match periodic {
            Periodic::All => from_fn(|axis| axis < grid.axes),
            Periodic::Axes([_, _, true]) if grid.axes == 2 => return Err(HaloError::NoSuchAxis(grid)),
            Periodic::Axes(axes) => axes,
        };
        match width {
            0 => Err(HaloError::NoWidth),
            _ if element.max(Bytes(1)) * grid.product() > Bytes::LIMIT => Err(HaloError::TooLarge { grid, element }),
            _ => Ok(Self { grid, width, corners, element, periodic }),
        }
    }

    pub fn shape(&self) -> &'static str {
        if self.corners { "box" } else { "star" }
    }

    pub fn whole(&self) -> Block {
        Block { start: [0; 3], end: self.grid.along.map(i64::from) }
    }

    /// The halo around `part`: a block on each face and, for a box stencil, on each edge and corner.
    pub(super) fn halo(&self, part: Block) -> impl Iterator<Item = Block> {
        let width = i64::from(self.width);
        (1..3u32.pow(self.grid.axes as u32)).filter_map(move |code| {
            let sides: [u32; 3] = from_fn(|axis| code / 3u32.pow(axis as u32) % 3);
            let beside = |block: Block, axis: usize| match sides[axis] {
                0 => block,
                1 => block.with(axis, part.start[axis] - width, part.start[axis]),
                _ => block.with(axis, part.end[axis], part.end[axis] + width),
            };
            (self.corners || sides.iter().filter(|&&side| side > 0).count() == 1).then(|| (0..3).fold(part, beside))
        })
    }

    /// The cells of `part` whose update reads nothing of another part's. May be empty.
    pub fn interior(&self, part: Block) -> Block {
        let whole = self.whole();
        (0..self.grid.axes).fold(part, |block, axis| {
            // A part that spans a periodic axis is its own neighbour there.
            let wraps = self.periodic[axis] && part.length(axis) < whole.length(axis);
            let margin = |shared: bool| if shared || wraps { i64::from(self.width) } else { 0 };
            let start = part.start[axis] + margin(part.start[axis] > 0);
            block.with(axis, start, start.max(part.end[axis] - margin(part.end[axis] < whole.end[axis])))
        })
    }
}
