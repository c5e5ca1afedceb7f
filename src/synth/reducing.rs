//! The search on a fabric with reducing switches.
//!
//! Such a switch is either passed through or used as a relay NPU, so the portfolio runs on two views of the fabric: a
//! *plain* one where all switches only forward, and a *lifted* one where the reducing ones are NPUs. Both keep the link
//! ids, so their schedules are the real fabric's.

use super::SynthError;
use super::algorithm::Algorithm;
use super::portfolio::{self, Choice, HeadStart};
use super::problem::{Problem, View};
use super::record::Record;
use crate::model::collective::Job;
use crate::model::topology::{NodeId, Topology};
use log::info;
use std::sync::Arc;

/// The lifted view comes before the plain one if the switches bring the bound under this share of the plain one. By hand.
const PROMISING: f64 = 0.95;

/// Within so many times the bound, a large job is spared it. By hand.
const NEAR: f64 = 1.1;

/// Where the plain view comes first, it leaves this share of the work to the lifted one. By hand.
const LIFTED_SHARE: f64 = 0.4;

/// A job on so few NPUs first gets the very search that it would get without such switches, which is quick.
const FEW_NPUS: u32 = 8;

/// Runs the portfolio in each view that could gain, all on one budget.
pub fn run_views(
    real: &Problem<'_>,
    choice: Choice,
    head_start: HeadStart,
    record: &mut Record,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<(), SynthError> {
    let Problem { topology, job, .. } = *real;
    if choice.rows(View::Plain).next().is_none() {
        return Ok(());
    } else if real.view == View::Plain {
        return portfolio::run(real, choice, head_start, record, progress);
    }
    let forwarding = Arc::new(topology.with_reducing(&[]));
    let mut plain = real.in_view(View::Plain, &forwarding, job);
    let is_tiny = choice == Choice::All && topology.npus() <= FEW_NPUS;
    if is_tiny {
        portfolio::run(&plain, choice, head_start, record, &|_| {})?;
        record.resize(&plain);
    } else if !job.kind.reduces_and_spreads() {
        // Only an all-reduce has fewer bytes to move with them.
        plain.share_bound(real);
    }
    // Every rank takes in or gives out all its bytes anyway, so the switches could only save a large job some latency.
    let gains_little =
        (real.is_large() || real.budget.is_sketch) && !job.kind.reduces_and_spreads() && !job.kind.has_root();
    let is_promising = || real.bound().time.0 as f64 <= PROMISING * plain.bound().time.0 as f64;
    let views: &[View] = match choice {
        Choice::Algorithm(Algorithm::InSwitch) => &[View::Real],
        Choice::Algorithm(_) => &[View::Plain],
        _ if is_tiny => &[View::Real, View::Lifted],
        _ if gains_little || job.kind.is_personal() => &[View::Plain],
        Choice::All if is_promising() => &[View::Real, View::Lifted, View::Plain],
        _ => &[View::Real, View::Plain, View::Lifted],
    };
    plain.follows_real_view = views[0] == View::Real;
    let spent_before = record.work();
    for (turn, &view) in views.iter().enumerate().filter(|&(_, &view)| choice.rows(view).next().is_some()) {
        let (best, progress) = (record.time(), |done: f64| progress((turn as f64 + done) / views.len() as f64));
        let is_near = |gap: f64| best.0 as f64 <= gap * real.bound().time.0 as f64;
        let mut work = head_start.work + (record.work() - spent_before);
        if view == View::Plain && views.get(turn + 1) == Some(&View::Lifted) && !real.is_large() {
            work += (LIFTED_SHARE * (real.budget.work - work as f64)).max(0.0) as u64;
        }
        let head_start =
            HeadStart { time: if turn == 0 && !is_tiny { head_start.time } else { best }, work, ..head_start };
        let mut run = |problem: &Problem<'_>| portfolio::run(problem, choice, head_start, record, &progress);
        match view {
            View::Plain if turn > 0 && best <= plain.bound().time => {
                info!("{real}: plain view skipped: its bound is beaten")
            }
            View::Plain => run(&plain)?,
            View::Real => run(real)?,
            View::Lifted => {
                let is_spared = is_near(if real.is_large() { NEAR } else { 1.0 + real.budget.gap });
                let Some((fabric, job)) = (!is_spared).then(|| lifted(topology, job)).flatten() else {
                    info!("{real}: lifted view skipped: it could gain little");
                    continue;
                };
                let lifted = real.in_view(view, &fabric, &job);
                lifted.share_bound(real);
                run(&lifted)?;
            }
        }
    }
    Ok(())
}

/// The fabric with its reducing switches as NPUs, numbered after the others, and the job that may relay through them.
/// There is none where they could not help, or where each group may use other NPUs.
fn lifted(topology: &Topology, job: &Job) -> Option<(Arc<Topology>, Job)> {
    if job.kind.is_personal() || !job.relay && job.groups.len() > 1 {
        return None;
    }
    let mut order: Vec<_> = (0..topology.nodes() as u32).map(NodeId).collect();
    order.sort_by_key(|&node| !topology.holds(node));
    let mut ids = order.clone();
    (0..).zip(&order).for_each(|(id, node)| ids[node.index()] = NodeId(id));

    let mut parts = topology.to_builder();
    parts.npus += std::mem::take(&mut parts.reducing_switches).len() as u32;
    parts.switches = order[parts.npus as usize..].iter().map(|&switch| topology.label(switch)).collect();
    (parts.hosts, parts.fallback_switches) = Default::default();
    parts.renumber(|node| ids[node.index()]);
    let mut is_barred = vec![!job.relay; topology.npus() as usize];
    job.groups[0].iter().for_each(|rank| is_barred[rank.index()] = false);
    parts.failed_npus.extend(topology.healthy_npus().filter(|npu| is_barred[npu.index()]));
    Some((Arc::new(parts.build().ok()?), Job { relay: true, ..job.clone() }))
}
