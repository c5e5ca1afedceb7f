//! The search on a fabric with reducing switches.
//!
//! Such a switch is either passed through or used as a relay NPU, so the portfolio runs on two views of the fabric: a
//! *plain* one where all switches only forward, and a *lifted* one where the reducing ones are NPUs. Both keep the link
//! ids, so their schedules are the real fabric's. The plain one sees to it that such switches never make a job slower.

use super::algorithm::Algorithm;
use super::engines::{chosen, chosen_algorithm, replay};
use super::portfolio::{self, Found};
use super::problem::{Budget, Problem};
use super::tuning::reducing::{NEAR, PROMISING};
use super::{Search, SynthError};
use crate::model::collective::Job;
use crate::model::topology::{NodeId, Topology};
use crate::support::units::Picos;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
enum View {
    /// For the replay and the in-switch algorithm.
    Real,
    Plain,
    Lifted,
}

/// `budget` is what `real` was made with.
pub fn search(real: &Problem<'_>, budget: Budget, progress: &(dyn Fn(f64) + Sync)) -> Result<Found, SynthError> {
    let Problem { topology, job, chunking, options, .. } = *real;
    let forwarding = Arc::new(topology.with_reducing(&[]));
    let mut plain = Problem::new((&forwarding, job), chunking, options, budget);
    plain.solve_part = real.solve_part;
    // Every rank takes in or gives out all its bytes anyway, so the switches could only save a large job some latency.
    let gains_little = real.is_large() && !job.kind.reduces_and_spreads() && !job.kind.has_root();
    if gains_little {
        plain.share_bound(real);
    }
    let is_promising = || real.bound().time.0 as f64 <= PROMISING * plain.bound().time.0 as f64;
    let views: &[View] = match (chosen_algorithm(options), chosen(options)?) {
        (Some(Algorithm::InSwitch), _) | (_, Some(replay::NAME)) => &[View::Real],
        (Some(_), _) => &[View::Plain],
        (_, Some("textbook")) => &[View::Plain, View::Real],
        (_, Some(_)) => &[View::Plain, View::Lifted],
        _ if is_promising() || real.related.is_some() && !real.is_large() => &[View::Real, View::Lifted, View::Plain],
        _ => &[View::Plain, View::Real, View::Lifted],
    };

    let (mut best, mut candidates, mut work, mut refusal) = (None, 0, 0, None);
    let time = |best: &Option<(super::timed::Timed, Search)>| best.as_ref().map_or(Picos::NEVER, |best| best.0.time());
    for (turn, &view) in views.iter().enumerate() {
        let progress = |done: f64| progress((turn as f64 + done) / views.len() as f64);
        let is_near = |gap: f64| time(&best).0 as f64 <= gap * real.bound().time.0 as f64;
        let is_spared = turn > 0
            && (gains_little && best.is_some() || is_near(if real.is_large() { NEAR } else { 1.0 + budget.gap }));
        let found = match view {
            View::Plain if turn > 0 && time(&best) <= plain.bound().time => continue,
            View::Plain => portfolio::search(&plain, &progress),
            View::Real if is_spared && real.is_large() => match real.related {
                Some(_) => portfolio::search(&real.with_roster(|name| name == replay::NAME), &progress),
                None => continue,
            },
            View::Real => {
                portfolio::search(&real.with_roster(|name| [replay::NAME, "textbook"].contains(&name)), &progress)
            }
            View::Lifted => {
                let Some((fabric, job)) = lifted(topology, job).filter(|_| !is_spared) else { continue };
                let mut lifted = Problem::new((&fabric, &job), chunking, options, budget);
                lifted.solve_part = real.solve_part;
                lifted.roster = |name| name != "textbook";
                portfolio::search(&lifted, &progress)
            }
        };
        match found.map(|found| found.best) {
            Ok(Some((timed, search))) => {
                (candidates, work) = (candidates + search.candidates, work + search.work);
                // Of equals the plain one is kept, which more runtimes take.
                if timed.time() < time(&best) || view == View::Plain && timed.time() == time(&best) {
                    best = Some((timed.moved_to(topology, job), search));
                }
            }
            Ok(None) => {}
            Err(error @ SynthError::Internal(_)) => return Err(error),
            Err(error) => refusal = if view == View::Plain { Some(error) } else { refusal.or(Some(error)) },
        }
    }
    match (best, refusal) {
        (None, Some(error)) => Err(error),
        (best, _) => {
            let best = best.map(|(timed, search)| (timed, Search { candidates, work, ..search }));
            Ok(Found { best, bound: real.bound().clone() })
        }
    }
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
