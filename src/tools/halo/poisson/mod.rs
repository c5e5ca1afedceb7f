//! Solves Poisson's equation, -∇²u = f, by Jacobi iteration on a 2D grid: whole, or one part at a time.
//!
//! A step sets each cell to `(c·f + the sum of the n cells that its stencil reads) / n`. By Taylor's theorem that is
//! consistent for any width and shape if `c` is half the sum of their squared offsets along one axis. Every cell of a
//! halo therefore counts, and a star of width 1 is the usual five-point rule.
//!
//! `f` is such that `u = X(x)·Y(y)`. Each factor is a parabola that is zero just beyond the grid's edges, or 1 along
//! a periodic axis. Only `+`, `*` and `/` are used, in a fixed order, so every machine gets the same bits.

mod field;

pub use field::{Field, Real};

use super::{Block, Border, HaloError, Parts, Stencil};
use crate::support::memory;
use crate::support::units::Bytes;
use field::{padded, rows};
use std::mem::swap;
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// Copies of the borders that a run may hold: packed to send, packed on arrival, and on their way.
const BORDER_COPIES: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Poisson {
    stencil: Stencil,
    pub steps: u32,
}

/// The whole grid, solved without parts.
#[derive(Clone, Debug)]
pub struct Serial<T> {
    pub field: Field<T>,
    /// The root mean square of the last step's change to the cells.
    pub last_change: f64,
}

impl Poisson {
    pub fn new(stencil: Stencil, steps: u32) -> Result<Self, HaloError> {
        match stencil.element.0 {
            _ if stencil.grid.axes != 2 => Err(HaloError::RunAxes(stencil.grid)),
            4 | 8 => Ok(Self { stencil, steps }),
            _ => Err(HaloError::RunElement(stencil.element)),
        }
    }

    pub fn is_single_precision(&self) -> bool {
        self.stencil.element == Bytes(4)
    }

    /// Refuses to run `ranks` in one process if they do not fit: their parts twice, and then once beside the serial
    /// solve. A relay has no part.
    pub fn check_memory(&self, layout: &Parts, ranks: impl Iterator<Item = usize> + Clone) -> Result<(), HaloError> {
        let bytes = |block| self.stencil.element * padded(block, self.stencil.width).cells();
        let parts: Bytes =
            ranks.clone().filter_map(|rank| layout.partition.parts.get(rank)).map(|&part| bytes(part)).sum();
        let borders: Bytes = ranks.filter_map(|rank| layout.loads.get(rank)).map(|load| load.sent).sum();
        let needed = parts + parts.max(bytes(self.stencil.whole()) * 2) + borders * BORDER_COPIES;
        memory::check(needed).map_err(|limit| HaloError::RunMemory { needed, limit })
    }

    /// Knows nothing of partitions or borders, so that it can judge them. It calls `stepped` after each step.
    pub fn serial<T: Real>(&self, mut stepped: impl FnMut()) -> Serial<T> {
        let (whole, width) = (self.stencil.whole(), i64::from(self.stencil.width));
        let (mut field, mut next) = self.start(whole);
        for _ in 0..self.steps {
            // The second axis takes the first one's halo along, which fills the corners.
            for axis in (0..2).filter(|&axis| self.stencil.periodic[axis]) {
                let band = |start: i64| padded(whole, self.stencil.width).with(axis, start, start + width);
                field.copy(band(0), band(whole.end[axis]));
                field.copy(band(whole.end[axis] - width), band(-width));
            }
            self.update(&field, &mut next, whole);
            swap(&mut field, &mut next);
            stepped();
        }
        let squares: f64 = field.beside(&next).map(|(new, old)| (new - old).powi(2)).sum();
        Serial { field, last_change: (squares / whole.cells() as f64).sqrt() }
    }

    /// Solves one rank's part. Each step calls `exchange` with the packed borders to send and the room for those to
    /// receive, while another thread updates the interior. Also returns the time that the steps took.
    pub fn part<T: Real, E>(
        &self,
        layout: &Parts,
        rank: usize,
        mut exchange: impl FnMut(&[T], &mut [T]) -> Result<(), E>,
    ) -> Result<(Field<T>, Duration), E> {
        let borders = |from_here: bool, to_here: bool| -> Vec<Border> {
            let wanted = |border: &Border| (border.from == rank, border.to == rank) == (from_here, to_here);
            layout.exchange.borders.iter().copied().filter(wanted).collect()
        };
        let (outgoing, incoming, wrapped) = (borders(true, false), borders(false, true), borders(true, true));
        let own = layout.partition.parts[rank];
        let (interior, (mut field, mut next)) = (self.stencil.interior(own), self.start(own));
        let arriving = incoming.iter().map(|border| border.cells.cells() as usize).sum();
        let (mut sent, mut received) = (Vec::new(), vec![T::default(); arriving]);
        let began = Instant::now();
        for _ in 0..self.steps {
            sent.clear();
            for Border { cells, .. } in &outgoing {
                rows(*cells).for_each(|y| sent.extend_from_slice(field.row(*cells, y)));
            }
            wrapped.iter().for_each(|border| field.copy(border.cells, border.halo));
            let overlapped = thread::scope(|scope| {
                let worker = thread::Builder::new().spawn_scoped(scope, || self.update(&field, &mut next, interior));
                exchange(&sent, &mut received).map(|()| worker.is_ok())
            })?;
            let mut packed = &received[..];
            for (halo, y) in incoming.iter().flat_map(|border| rows(border.halo).map(|y| (border.halo, y))) {
                let row;
                (row, packed) = packed.split_at(halo.length(0) as usize);
                field.row_mut(halo, y).copy_from_slice(row);
            }
            // If no thread could be started, the interior has not been updated yet.
            let rest = edges(own, interior).into_iter().chain((!overlapped).then_some(interior));
            rest.for_each(|block| self.update(&field, &mut next, block));
            swap(&mut field, &mut next);
        }
        Ok((field, began.elapsed()))
    }

    /// The first guess, and room for the next. It is noise, so that a cell in the wrong place shows at once.
    fn start<T: Real>(&self, own: Block) -> (Field<T>, Field<T>) {
        let mut field = Field::new(own, self.stencil.width);
        for y in rows(own) {
            for (cell, x) in field.row_mut(own, y).iter_mut().zip(own.start[0]..) {
                let mix = |bits: u64| (bits ^ (bits >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                *cell = T::nearest(mix(mix((y as u64) << 32 | x as u64)) as f64 / u64::MAX as f64);
            }
        }
        (field, Field::new(own, self.stencil.width))
    }

    /// The solution's factor along `axis`, and minus its second derivative.
    fn factor(&self, axis: usize) -> (impl Fn(i64) -> f64, f64) {
        let (span, flat) = (f64::from(self.stencil.grid.along[axis]) + 1.0, self.stencil.periodic[axis]);
        let scale = if flat { 0.0 } else { 4.0 / (span * span) };
        (move |at| if flat { 1.0 } else { scale * (at + 1) as f64 * (span - (at + 1) as f64) }, 2.0 * scale)
    }

    /// The offsets of the cells that an update reads.
    fn offsets(&self) -> impl Iterator<Item = (i64, i64)> {
        let (width, corners) = (i64::from(self.stencil.width), self.stencil.corners);
        let row = move |dy| {
            let reach = if corners || dy == 0 { width } else { 0 };
            (-reach..=reach).map(move |dx| (dx, dy))
        };
        (-width..=width).flat_map(row).filter(|&offset| offset != (0, 0))
    }

    /// One Jacobi step on `block`. It adds row to row, which vectorizes and keeps each cell's order of additions.
    fn update<T: Real>(&self, field: &Field<T>, next: &mut Field<T>, block: Block) {
        let share = T::nearest(1.0 / self.offsets().count() as f64);
        let spread = self.offsets().map(|(dx, _)| dx as f64 * dx as f64).sum::<f64>() / 2.0;
        let ((along_x, bend_x), (along_y, bend_y)) = (self.factor(0), self.factor(1));
        let by_column: Vec<_> =
            (block.start[0]..block.end[0]).map(|x| T::nearest(spread * bend_y * along_x(x))).collect();
        for y in rows(block).filter(|_| block.cells() > 0) {
            let (row, by_row) = (next.row_mut(block, y), T::nearest(spread * bend_x * along_y(y)));
            row.iter_mut().zip(&by_column).for_each(|(cell, &by_column)| *cell = by_column + by_row);
            for (dx, dy) in self.offsets() {
                let read = field.row(block.shifted([dx, 0, 0]), y + dy);
                row.iter_mut().zip(read).for_each(|(cell, &value)| *cell = *cell + value);
            }
            row.iter_mut().for_each(|cell| *cell = *cell * share);
        }
    }
}

/// All that ranks must agree on, but for the parts.
impl fmt::Display for Poisson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stencil { grid, width, element, periodic: [x, y, _], .. } = self.stencil;
        let (steps, shape) = (self.steps, self.stencil.shape());
        write!(f, "{steps} steps on {grid} cells of {element}, {shape} of width {width}, periodic {x} {y}")
    }
}

/// The cells of `own` outside `interior`: the bands above and below it, and the pieces to its left and right.
fn edges(own: Block, interior: Block) -> [Block; 4] {
    [
        own.with(1, own.start[1], interior.start[1]),
        own.with(1, interior.end[1], own.end[1]),
        interior.with(0, own.start[0], interior.start[0]),
        interior.with(0, interior.end[0], own.end[0]),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::halo::{Exchange, Partition};

    fn solved(corners: bool, periodic: &str, steps: u32) -> Field<f64> {
        let stencil = Stencil::new("9x7".parse().unwrap(), 1, corners, Bytes(8), periodic.parse().unwrap()).unwrap();
        Poisson::new(stencil, steps).unwrap().serial(|| {}).field
    }

    #[test]
    fn the_iteration_converges_to_the_known_solution() {
        let parabola = |at: i64, cells: f64| 4.0 * (at as f64 + 1.0) * (cells - at as f64) / (cells + 1.0).powi(2);
        // Differences are exact on parabolas, but for the box's mixed term.
        for (corners, periodic, tolerance) in [(false, "none", 1e-12), (true, "x", 1e-12), (true, "none", 0.02)] {
            let field = solved(corners, periodic, 2000);
            for y in 0..7 {
                for (x, value) in (0..).zip(field.row(field.own, y)) {
                    let exact = parabola(y, 7.0) * if periodic == "x" { 1.0 } else { parabola(x, 9.0) };
                    assert!((value - exact).abs() < tolerance, "{corners} {periodic}: {value} at {x},{y}");
                }
            }
        }
    }

    #[test]
    fn a_border_that_never_arrives_shows_in_one_step() {
        let stencil = Stencil::new("9x8".parse().unwrap(), 2, false, Bytes(8), "none".parse().unwrap()).unwrap();
        let partition = Partition::even(&stencil, "1x2".parse().unwrap()).unwrap();
        let layout = Parts { exchange: Exchange::new(&stencil, &partition), partition, loads: Vec::new() };
        let poisson = Poisson::new(stencil, 1).unwrap();
        let (part, _) = poisson.part::<f64, ()>(&layout, 0, |_, _| Ok(())).unwrap();
        assert_eq!(part.differences(&poisson.serial(|| {}).field), 2 * 9);
    }

    #[test]
    fn the_last_bit_of_one_cell_is_a_difference() {
        let (whole, mut part) = (solved(false, "none", 3), solved(false, "none", 3));
        assert_eq!(part.differences(&whole), 0);
        let cell = &mut part.row_mut(whole.own, 6)[8];
        *cell = cell.next_up();
        assert_eq!(part.differences(&whole), 1);
    }
}
