//! The direct algorithm for chunks of any size, each from one rank to one other: a skewed all-to-all or a shift.

use super::choose::{BYTES_PER_MOVE, ROUTING_STEPS, STRETCH, fits};
use super::routes::{LinkLengths, Routes};
use super::{Algorithm, Allowance, Draft, Mismatch, Refusal};
use crate::model::collective::Layout;
use crate::model::schedule::{Body, Op, Schedule};
use crate::support::units::Picos;
use crate::synth::plan::{self, Plan};
use crate::synth::problem::Problem;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Every rank sends to the next one first, and so on, each chunk on a shortest route. `None` unless it beats `beat`.
pub fn direct(problem: &Problem<'_>, beat: Picos, allowance: Allowance) -> Result<Option<Draft>, Refusal> {
    let (topology, job, pieces) = (problem.topology, problem.job, problem.least_pieces());
    let ranks = job.groups.iter().map(Vec::len).sum::<usize>() as f64;
    let most = if matches!(allowance, Allowance::Within(_)) { ROUTING_STEPS } else { STRETCH * ROUTING_STEPS };
    if allowance != Allowance::Unlimited && ranks * topology.links().len() as f64 > most {
        return Err(Refusal::OverBudget);
    }
    let moves = problem.scale.moves * f64::from(pieces);
    fits(moves, moves * BYTES_PER_MOVE + 8.0 * ranks * topology.nodes() as f64)?;

    let (layout, lengths) = (Layout::cut(job, &vec![1; pieces as usize]), LinkLengths::new(topology));
    let routes: Vec<_> = job.groups.iter().map(|ranks| Routes::new(&lengths, ranks, job.relay)).collect();
    let places = (0..)
        .zip(&job.groups)
        .flat_map(|(group, ranks)| ranks.iter().zip(0..).map(move |(&npu, at)| ((group, npu), at)));
    let places: FxHashMap<(u32, _), usize> = places.collect();
    let send = |id| {
        let group = layout.chunk(id).group;
        let [from, to] = [layout.sources(id), layout.destinations(id)].map(|npus| places[&(group, npus[0])]);
        let ranks = job.groups[group as usize].len();
        ((to + ranks - from) % ranks, id, group as usize, from, to)
    };
    let mut sends: Vec<_> = layout.ids().map(send).collect();
    sends.sort_unstable();

    let (mut plan, mut loads, mut route) = (Plan::default(), vec![0; topology.links().len()], Vec::new());
    for (_, id, group, from, to) in sends {
        route.clear();
        if !routes[group].pick(from, to, &loads, &mut route) {
            return Err(Refusal::Mismatch(Mismatch::NoRoute));
        }
        route.iter().for_each(|link| loads[link.index()] += layout.chunk(id).bytes.0);
        for (index, leg) in route.split_inclusive(|&link| topology.is_npu(topology.link(link).to)).enumerate() {
            plan.waits.push((index > 0).then(|| plan.len() as u32 - 1));
            plan.push(Op::Copy, leg.iter().copied(), [id.0]);
        }
    }
    let timed = plan::time(topology, &[(&plan, &layout)], beat.min(Picos::LIMIT));
    Ok(timed.map(|(transfers, time)| Draft {
        schedule: Schedule {
            topology: topology.clone(),
            layout: Arc::new(layout),
            body: Body::Listed(transfers),
            time,
        },
        algorithm: Algorithm::Direct,
        pieces,
    }))
}
