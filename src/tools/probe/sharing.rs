//! Whether flows share a link, as those through a port or an uplink do.

use super::meter::Stop;
use super::noise::tolerance;
use super::speeds::{Pair, Speeds};
use itertools::Itertools;
use std::collections::VecDeque;

/// The most flows in one trial, different trials of one question, and runs of them.
const FLOWS: usize = 3;
const TRIALS: usize = 3;
const RUNS: usize = 9;
/// A trial tells nothing unless its flows add up to so many times the fastest.
const CONTRAST: f64 = 1.4;
/// Flows on separate links get this much of the way from the fastest one's speed to the sum of all.
const SEPARATE: f64 = 0.6;
/// A pair is slower than its ports by this much more than noise.
const MARGIN: f64 = 1.3;

/// Whether the flows of each trial slow each other, or `None` if no trial can tell.
///
/// Noise can only make flows seem to share, so a trial that says so is run again. One that denies it needs a second, since
/// its sender may just have a faster port than the others.
pub fn share_a_link(speeds: &mut Speeds<'_>, trials: impl Iterator<Item = Vec<Pair>>) -> Result<Option<bool>, Stop> {
    let most_and_sum = |speeds: &Speeds<'_>, flows: &[Pair]| {
        flows.iter().map(|&pair| speeds.of(pair)).fold((0.0, 0.0), |(most, sum), it| (it.max(most), sum + it))
    };
    let fastest = |flows: Vec<Pair>| {
        let flows = flows.into_iter().sorted_by(|&a, &b| speeds.of(b).total_cmp(&speeds.of(a)));
        let flows = Vec::from_iter(flows.take(FLOWS));
        let (most, sum) = most_and_sum(speeds, &flows);
        (sum / most, flows)
    };
    let telling = trials.map(fastest).filter(|trial| trial.0 >= CONTRAST).sorted_by(|a, b| b.0.total_cmp(&a.0));
    let mut trials = VecDeque::from_iter(telling.take(TRIALS).map(|trial| trial.1));
    let (mut denials_needed, mut matches_needed) = (trials.len().min(2), TRIALS);
    for _ in 0..RUNS {
        let Some(flows) = trials.pop_front() else { return Ok(None) };
        flows.iter().try_for_each(|&pair| speeds.confirm(pair).map(drop))?;
        let ((most, sum), total) = (most_and_sum(speeds, &flows), speeds.together(&flows)?);
        if total >= most + SEPARATE * (sum - most) {
            denials_needed -= 1;
        } else {
            matches_needed -= usize::from(total.max(most) <= total.min(most) * tolerance(most));
            trials.push_back(flows);
        }
        if denials_needed == 0 || matches_needed == 0 {
            break;
        }
    }
    Ok(Some(denials_needed > 0))
}

/// Whether two hosts of a rack reach each other much slower than each reaches others. No switch explains that.
pub fn has_slow_pair(speeds: &mut Speeds<'_>, racks: &[Vec<usize>]) -> Result<bool, Stop> {
    let mut suspects = Vec::new();
    for rack in racks {
        let best = |host: usize, pair: fn(usize, usize) -> Pair| {
            rack.iter().filter(|&&peer| peer != host).map(|&peer| speeds.of(pair(host, peer))).fold(0.0, f64::max)
        };
        let ports = Vec::from_iter(rack.iter().map(|&it| (it, best(it, |a, b| (a, b)), best(it, |a, b| (b, a)))));
        for (&(from, out, _), &(to, _, back)) in ports.iter().cartesian_product(&ports).filter(|(a, b)| a.0 != b.0) {
            let port = out.min(back);
            suspects.push(((from, to), port / tolerance(port) / MARGIN));
        }
    }
    let share = |&(pair, limit): &(Pair, f64)| speeds.of(pair) / limit;
    for (pair, limit) in suspects.into_iter().sorted_by(|a, b| share(a).total_cmp(&share(b))).take(TRIALS) {
        if speeds.stays_below(pair, limit)? {
            return Ok(true);
        }
    }
    Ok(false)
}
