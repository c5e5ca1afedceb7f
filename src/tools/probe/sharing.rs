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

/// Whether the flows of each trial slow each other, or `None` if no trial can tell.
///
/// Noise can only make flows seem to share, so a trial that says so is run again. One that denies it needs a second, since
/// its sender may just have a faster port than the others.
pub fn share_a_link(speeds: &mut Speeds<'_>, trials: impl Iterator<Item = Vec<Pair>>) -> Result<Option<bool>, Stop> {
    // Until it is confirmed, a pair may have a spoilt reading in one direction.
    let guess = |&(a, b): &Pair| speeds.of((a, b)).max(speeds.of((b, a)));
    let fastest = |flows: Vec<Pair>| {
        let flows = Vec::from_iter(flows.into_iter().sorted_by(|a, b| guess(b).total_cmp(&guess(a))).take(FLOWS));
        let (most, sum) = most_and_sum(flows.iter().map(guess));
        (sum / most, flows)
    };
    let telling = trials.map(fastest).filter(|trial| trial.0 >= CONTRAST).sorted_by(|a, b| b.0.total_cmp(&a.0));
    let mut trials = VecDeque::from_iter(telling.take(TRIALS).map(|trial| trial.1));
    let (mut denials_needed, mut matches_needed) = (trials.len().min(2), TRIALS);
    for _ in 0..RUNS {
        let Some(flows) = trials.pop_front() else { return Ok(None) };
        flows.iter().try_for_each(|&pair| speeds.confirm(pair).map(drop))?;
        let ((most, sum), total) = (most_and_sum(flows.iter().map(|&pair| speeds.of(pair))), speeds.together(&flows)?);
        if total >= most + SEPARATE * (sum.max(CONTRAST * most) - most) {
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

fn most_and_sum(speeds: impl Iterator<Item = f64>) -> (f64, f64) {
    speeds.fold((0.0, 0.0), |(most, sum), speed| (speed.max(most), sum + speed))
}
