//! The communication of one training step: axes of ranks, and the traffic along them.
//!
//! A *position* numbers a rank by its coordinates on the axes, the first axis fastest.

pub mod axes;
mod group_key;
mod pattern;
mod roles;
mod router;
mod split;

pub use axes::{Axis, AxisError, AxisList};
pub use group_key::GroupKey;
pub use pattern::Pattern;
pub use roles::{Parallelism, Role};
pub use router::{EvenShares, Router};
pub use split::{Degrees, Split, SplitError};

use super::topology::NodeId;
use crate::support::names::joined;
use crate::support::units::{Bytes, Picos};
use itertools::Itertools;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub axes: Vec<Axis>,
    pub fold: Option<Fold>,
    pub traffic: Vec<Traffic>,
    /// The computation of one step, behind which overlapped traffic hides.
    pub compute: Option<Picos>,
    /// The idle time of its pipeline, as a share of the computation and of the communication that does not hide.
    pub bubble: f64,
    /// Whether NPUs outside a group may forward its data.
    pub relay: bool,
}

/// A second cut of the ranks that some axes span, as experts lie over the tensor, context and data ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fold {
    /// In rising order.
    pub over: Vec<usize>,
    /// They multiply to the same ranks, the first fastest, and are numbered after the step's own.
    pub axes: Vec<Axis>,
}

/// One line of a step. All its groups run at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Traffic {
    /// What it carries; may be empty.
    pub name: String,
    /// A group is the ranks that differ only on these axes, the first fastest. A fold's axes exclude those that it is over.
    pub axes: Vec<usize>,
    pub pattern: Pattern,
    /// For a matrix, the bytes of its hot rank.
    pub size: Bytes,
    pub count: u32,
    pub overlap: Option<Overlap>,
    /// Whether it runs before or after the pipeline, so that no stage waits for another's.
    pub outside_pipeline: bool,
}

/// How a line hides behind the computation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overlap {
    /// The share of its time that can. The rest blocks.
    pub share: f64,
    /// The part of the computation that it can run beside, if not all. Lines with the same window run in it together.
    pub window: Option<Picos>,
}

impl Overlap {
    pub const WHOLE: Self = Self { share: 1.0, window: None };
}

impl Traffic {
    /// A blocking line that runs once.
    pub fn new(axes: Vec<usize>, pattern: Pattern, size: Bytes) -> Self {
        Self { name: String::new(), axes, pattern, size, count: 1, overlap: None, outside_pipeline: false }
    }

    pub fn hidden_share(&self) -> f64 {
        self.overlap.map_or(0.0, |overlap| overlap.share)
    }

    pub fn window(&self) -> Option<Picos> {
        self.overlap?.window
    }
}

impl Step {
    /// Without computation or a pipeline.
    pub fn new(axes: Vec<Axis>, traffic: Vec<Traffic>) -> Self {
        Self { axes, fold: None, traffic, compute: None, bubble: 0.0, relay: true }
    }

    pub fn ranks(&self) -> u32 {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// With another computation, if one is given. The windows are parts of it, so they keep their shares.
    pub fn computing(mut self, compute: Option<Picos>) -> Self {
        if let Some((new, old)) = compute.zip(self.compute).filter(|&(_, old)| old > Picos::ZERO) {
            let windows = self.traffic.iter_mut().filter_map(|line| line.overlap.as_mut()?.window.as_mut());
            windows.for_each(|window| *window = window.scaled(new.over(old)));
        }
        Self { compute: compute.or(self.compute), ..self }
    }

    /// The computation, and the bubble that it alone makes.
    pub fn without_communication(&self) -> Picos {
        self.compute.map_or(Picos::ZERO, |compute| compute + compute.scaled(self.bubble))
    }

    /// Its own, and then the fold's.
    pub fn all_axes(&self) -> impl Iterator<Item = &Axis> + Clone {
        self.axes.iter().chain(self.fold.iter().flat_map(|fold| &fold.axes))
    }

    pub fn axis(&self, axis: usize) -> &Axis {
        self.all_axes().nth(axis).expect("it is one of the step's")
    }

    /// As `--parallel` takes it: its own axes, and then the fold's but for `edp`, which has the ranks that are left.
    pub fn spelled(&self) -> String {
        let folded = self.fold.iter().flat_map(|fold| &fold.axes).filter(|axis| axis.name != "edp");
        axes::spelled(self.axes.iter().chain(folded))
    }

    /// The ranks of a group on `axes`.
    pub fn group_size(&self, axes: &[usize]) -> u32 {
        axes.iter().map(|&axis| self.axis(axis).size).product()
    }

    /// Such as `cp,dp`.
    pub fn names(&self, axes: &[usize]) -> String {
        joined(axes.iter().map(|&axis| &self.axis(axis).name), ",")
    }

    /// The positions of one of the groups on `axes`.
    pub fn group(&self, axes: &[usize], group: u32) -> Vec<u32> {
        let fold = self.fold.as_ref().filter(|_| axes.iter().any(|&axis| axis >= self.axes.len()));
        let grid = (0..self.all_axes().count()).filter(|axis| match fold {
            Some(fold) => !fold.over.contains(axis),
            None => *axis < self.axes.len(),
        });
        let first = self.offset(&Vec::from_iter(grid.filter(|axis| !axes.contains(axis))), group);
        let position = |rank| {
            let [own, folded] = self.offset(axes, rank);
            first[0] + own + fold.map_or(0, |fold| self.offset(&fold.over, first[1] + folded)[0])
        };
        (0..self.group_size(axes)).map(position).collect()
    }

    /// All groups on `axes`, when the positions are on `npus`.
    pub fn groups(&self, axes: &[usize], npus: &[NodeId]) -> Vec<Vec<NodeId>> {
        let group = |group| self.group(axes, group).into_iter().map(|at| npus[at as usize]).collect();
        (0..self.ranks() / self.group_size(axes)).map(group).collect()
    }

    /// The same step with its own axes in `order`, the first fastest. A line's groups then follow that order too, as a
    /// framework's do, unless it tells their ranks apart.
    pub fn reordered(&self, order: &[usize]) -> Self {
        let moved = |axes: &[usize], sorts: bool| {
            let moved = axes.iter().map(|&axis| order.iter().position(|&it| it == axis).unwrap_or(axis));
            if sorts { moved.sorted().collect() } else { moved.collect() }
        };
        let line = |line: &Traffic| Traffic {
            axes: moved(&line.axes, line.axes.is_sorted() && !line.pattern.is_ordered()),
            ..line.clone()
        };
        Self {
            axes: order.iter().map(|&axis| self.axes[axis].clone()).collect(),
            fold: self.fold.as_ref().map(|fold| Fold { over: moved(&fold.over, true), axes: fold.axes.clone() }),
            traffic: self.traffic.iter().map(line).collect(),
            ..*self
        }
    }

    /// How far the digits of `number` on `axes` move a rank: among the step's positions, and among the fold's.
    fn offset(&self, axes: &[usize], mut number: u32) -> [u32; 2] {
        let mut offset = [0; 2];
        for &axis in axes {
            let (cut, all, at) = match (&self.fold, axis.checked_sub(self.axes.len())) {
                (Some(fold), Some(at)) => (1, &fold.axes, at),
                _ => (0, &self.axes, axis),
            };
            offset[cut] += number % all[at].size * all[..at].iter().map(|it| it.size).product::<u32>();
            number /= all[at].size;
        }
        offset
    }
}
