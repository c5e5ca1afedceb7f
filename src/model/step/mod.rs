//! The communication of one training step: axes of ranks, and the traffic along them.
//!
//! A *position* numbers a rank by its coordinates on the axes, the first axis fastest.

pub mod axes;
mod roles;
mod router;

pub use axes::{Axis, AxisError, AxisList};
pub use roles::Role;
pub use router::Router;

use super::collective::{Collective, Kind, TrafficMatrix};
use super::topology::NodeId;
use crate::support::names::joined;
use crate::support::units::{Bytes, Picos};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub axes: Vec<Axis>,
    pub traffic: Vec<Traffic>,
    /// The computation of one step, behind which overlapped traffic hides.
    pub compute: Option<Picos>,
    /// Whether NPUs outside a group may forward its data.
    pub relay: bool,
}

/// One line of a step. All its groups run at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Traffic {
    /// What it carries; may be empty.
    pub name: String,
    /// A group is the ranks that differ only on these axes, the first fastest.
    pub axes: Vec<usize>,
    pub pattern: Pattern,
    /// For a matrix, the bytes of its hot rank.
    pub size: Bytes,
    pub count: u32,
    pub overlap: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// Never a custom one.
    Collective(Kind),
    /// Each rank sends to the next, and the last to the first.
    Shift,
    Matrix(Arc<TrafficMatrix>),
}

impl Pattern {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Collective(kind) => kind.name(),
            Self::Shift => "shift",
            Self::Matrix(_) => Kind::AllToAll.name(),
        }
    }

    /// Whether it matters which rank of a group is which.
    pub fn is_ordered(&self) -> bool {
        !matches!(self, Self::Collective(kind) if !kind.has_root())
    }

    /// The collective on `groups`, which have two ranks or more.
    pub fn on(&self, groups: Vec<Vec<NodeId>>, size: Bytes) -> Collective {
        let ranks = groups[0].len();
        let sends: Vec<_> = match self {
            Self::Collective(kind) => return Collective { groups, ..Collective::new(*kind, size) },
            Self::Shift => (0..ranks).map(|rank| (rank, (rank + 1) % ranks, size)).collect(),
            Self::Matrix(matrix) => matrix.sends().collect(),
        };
        Collective::of_sends(groups, &sends)
    }
}

impl Step {
    pub fn ranks(&self) -> u32 {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The ranks of a group on `axes`.
    pub fn group_size(&self, axes: &[usize]) -> u32 {
        axes.iter().map(|&axis| self.axes[axis].size).product()
    }

    /// Such as `cp,dp`.
    pub fn names(&self, axes: &[usize]) -> String {
        joined(axes.iter().map(|&axis| &self.axes[axis].name), ",")
    }

    /// The positions of one of the groups on `axes`.
    pub fn group(&self, axes: &[usize], group: u32) -> Vec<u32> {
        let others: Vec<_> = (0..self.axes.len()).filter(|axis| !axes.contains(axis)).collect();
        let first = self.position(&others, group);
        (0..self.group_size(axes)).map(|rank| first + self.position(axes, rank)).collect()
    }

    /// All groups on `axes`, when the positions are on `npus`.
    pub fn groups(&self, axes: &[usize], npus: &[NodeId]) -> Vec<Vec<NodeId>> {
        let group = |group| self.group(axes, group).into_iter().map(|at| npus[at as usize]).collect();
        (0..self.ranks() / self.group_size(axes)).map(group).collect()
    }

    /// The NPU of each position, when `ranks` are dealt out along all the axes in `order`, the first fastest.
    pub fn dealt(&self, order: &[usize], ranks: &[NodeId]) -> Vec<NodeId> {
        let mut npus = ranks.to_vec();
        (0..).zip(ranks).for_each(|(rank, &npu)| npus[self.position(order, rank) as usize] = npu);
        npus
    }

    /// The position whose coordinates on `axes` are the digits of `number`, and zero on the others.
    fn position(&self, axes: &[usize], mut number: u32) -> u32 {
        let part = |&axis: &usize| {
            let (size, stride) = (self.axes[axis].size, self.axes[..axis].iter().map(|it| it.size).product::<u32>());
            let digit = number % size;
            number /= size;
            digit * stride
        };
        axes.iter().map(part).sum()
    }
}
