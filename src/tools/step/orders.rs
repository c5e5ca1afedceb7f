//! Every order of a step's axes over the ranks, best first.

use super::{Clock, LineError, Placed, Total, ranking};
use crate::model::step::{Pattern, Step};
use crate::model::topology::NodeId;
use crate::tools::colouring::{Colour, Graph, colour};
use itertools::Itertools;
use rayon::prelude::*;
use std::sync::Arc;

/// Of more than one rank. They have 720 orders.
pub const MOST_AXES: usize = 6;

pub struct Order {
    /// The fastest first.
    pub axes: Vec<usize>,
    pub total: Total,
}

/// Of equals, the order as written comes first. An axis of one rank keeps its place.
pub fn rank(
    clock: &mut Clock<'_>,
    step: &Arc<Step>,
    ranks: &[NodeId],
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Order>, LineError> {
    let wide: Vec<_> = (0..step.axes.len()).filter(|&axis| step.axes[axis].size > 1).collect();
    let order = |moved: Vec<usize>| {
        let mut order = Vec::from_iter(0..step.axes.len());
        wide.iter().zip(moved).for_each(|(&place, axis)| order[place] = axis);
        order
    };
    let orders: Vec<_> = wide.iter().copied().permutations(wide.len()).map(order).collect();
    let placed: Vec<_> = orders.iter().map(|order| clock.place(step, &step.dealt(order, ranks), |_| true)).collect();

    // A search's luck must not set orders apart that a symmetry exchanges, so one stands for them all.
    let (fabric, shared) = (Graph::new(clock.topology), &*clock);
    let shapes: Vec<_> = placed.par_iter().map(|placed| shape(fabric.clone(), shared, placed, ranks[0])).collect();
    let (kinds, unlike): (Vec<&Colour>, Vec<&Placed>) =
        shapes.iter().zip(&placed).unique_by(|(shape, _)| **shape).unzip();
    let totals = ranking::totals(clock, &unlike, &|_, total| total.communication, progress)?;
    let total = |shape| totals[kinds.iter().position(|&kind| kind == shape).expect("each shape has its kind")];
    let orders = orders.into_iter().zip(&shapes).map(|(axes, shape)| Order { axes, total: total(shape) });
    Ok(orders.sorted_by_key(|order| order.total.key()).collect())
}

/// The fabric and all groups, seen from the NPU that every order puts first.
fn shape(mut graph: Graph, clock: &Clock<'_>, placed: &Placed, first: NodeId) -> Colour {
    graph.add(colour("first"), [&[first][..]]);
    for (line, &key) in placed.lines.iter().enumerate() {
        let demand = clock.demand(key);
        for ranks in demand.groups.iter() {
            match demand.pattern {
                Pattern::Collective(kind) => graph.add(colour(line), [ranks, &ranks[..usize::from(kind.has_root())]]),
                _ => graph.add(colour(line), ranks.chunks(1)),
            }
        }
    }
    graph.refined().into_iter().fold(0, Colour::wrapping_add)
}
