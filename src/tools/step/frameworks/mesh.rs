//! The ranks as the arrays that PyTorch and JAX call meshes.

use crate::model::step::{Axis, Step};
use itertools::Itertools;

pub struct Mesh<'a> {
    /// The slowest first.
    pub axes: Vec<&'a Axis>,
    /// None if it holds the ranks in rising order.
    pub transposed: Option<Transposed>,
}

/// The ranks are given a shape, and its axes another order, before they get the mesh's shape.
pub struct Transposed {
    pub shape: Vec<u32>,
    pub order: Vec<usize>,
}

impl<'a> Mesh<'a> {
    pub fn dense(step: &'a Step) -> Self {
        Self { axes: step.axes.iter().rev().collect(), transposed: None }
    }

    /// None unless the step is folded. The fold's axes take the place of the fastest of those that it is over.
    pub fn experts(step: &'a Step) -> Option<Self> {
        let fold = step.fold.as_ref()?;
        let is_wide = |axis: &usize| step.axes[*axis].size > 1;
        let first = fold.over.iter().copied().find(is_wide).unwrap_or(0);
        let others = (0..step.axes.len()).filter(|axis| !fold.over.contains(axis));
        let (faster, slower): (Vec<_>, Vec<_>) = others.partition(|&axis| axis < first);
        let order = [&faster[..], &fold.over, &slower].concat();
        let transposed = (!order.iter().copied().filter(is_wide).is_sorted()).then(|| Transposed {
            shape: step.axes.iter().rev().map(|axis| axis.size).collect(),
            order: order.iter().rev().map(|axis| step.axes.len() - 1 - axis).collect(),
        });
        let named = |axes: Vec<usize>| axes.into_iter().map(|axis| &step.axes[axis]);
        Some(Self { axes: named(faster).chain(&fold.axes).chain(named(slower)).rev().collect_vec(), transposed })
    }
}
