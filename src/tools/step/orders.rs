//! Every order of a step's axes over the ranks, best first by the library's time.

use super::{Library, LineError, Synthesis, Timing, Total};
use crate::model::step::Step;
use crate::support::parallel::in_parallel;
use crate::support::units::Picos;
use itertools::Itertools;

/// Of more than one rank. They have 720 orders.
pub const MOST_AXES: usize = 6;

/// Totals within this share of each other differ only by rounding.
const ROUNDING: f64 = 1e-6;

pub struct Order {
    /// The step's own, the fastest first.
    pub axes: Vec<usize>,
    /// With its axes in that order.
    pub step: Step,
    /// `None` if the library cannot run it.
    pub predicted: Option<Total>,
    /// An estimate but for the order as written, and for the best if the work lasts.
    pub synthesized: Option<Total>,
}

/// Of equals, the order as written comes first. An axis of one rank keeps its place.
pub fn rank(
    library: &Library<'_>,
    synthesis: &mut Synthesis<'_>,
    step: &Step,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Vec<Order>, LineError> {
    let wide = step.axes.iter().positions(|axis| axis.size > 1).collect_vec();
    let order = |moved: Vec<usize>| {
        let mut order = Vec::from_iter(0..step.axes.len());
        wide.iter().zip(moved).for_each(|(&place, axis)| order[place] = axis);
        order
    };
    // A line is taken to gain from synthesis what it gains as written.
    let gain = |(line, timing): (_, &Timing)| library.line(step, line).map_or(1.0, |time| timing.time.over(time));
    let (gains, written) =
        (step.traffic.iter().zip(synthesis.lines()).map(gain).collect_vec(), library.total(step).ok());
    let simulated = synthesis.total();
    let timed = |axes: &Vec<usize>| {
        let step = step.reordered(axes);
        let (mut predicted, mut estimate) = (library.total(&step).ok(), library.scaled_total(&step, &gains).ok());
        if let Some((own, written)) = predicted.as_mut().zip(written)
            && is_alike(own.communication, written.communication)
        {
            own.communication = written.communication;
            // As where a symmetry of the fabric exchanges the two.
            if is_alike(own.blocking, written.blocking) && is_alike(own.overlapped, written.overlapped) {
                (*own, estimate) = (written, Some(simulated));
            }
        }
        let synthesized = estimate.map(|total| Total { is_simulated: false, ..total });
        Ok::<_, LineError>(Order { axes: axes.clone(), step, predicted, synthesized })
    };
    let all = wide.iter().copied().permutations(wide.len()).map(order).collect_vec();
    let mut orders = in_parallel(&all, &|done| progress(done / 2.0), timed)?;
    orders[0].synthesized = Some(simulated);
    orders.sort_by_key(|Order { axes, predicted, .. }| {
        let [time, all] = predicted.map_or([None; 2], |it| [it.communication, it.blocking + it.overlapped].map(Some));
        (predicted.is_none(), time, !axes.is_sorted(), all)
    });
    if let Some(best) = orders.first_mut().filter(|best| !best.axes.is_sorted()) {
        best.synthesized = synthesis.total_of(&best.step, &|done| progress((1.0 + done) / 2.0))?.or(best.synthesized);
    }
    Ok(orders)
}

fn is_alike(own: Picos, written: Picos) -> bool {
    own.0.abs_diff(written.0) <= written.scaled(ROUNDING).0
}
