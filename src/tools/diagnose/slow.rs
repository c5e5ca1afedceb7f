//! Turns the best explanation of the slow runs into suspects, and says how sure each is.

use super::fit::{Fit, Lags, MARGIN};
use super::groups;
use super::parts::{Candidate, Finder, Part};
use super::peers::{Norm, Peers, median};
use super::suspect::{Suspect, Symptom};
use itertools::Itertools;
use rayon::prelude::*;

/// Fits of the suspects, each to the norms that the last one left.
const REFITS: usize = 3;

/// A certain suspect is slow in this share of its runs at least.
const STEADY: f64 = 0.75;

pub struct Slowness {
    pub suspects: Vec<Suspect>,
    /// By class.
    pub norms: Vec<Norm>,
    /// By timed run.
    pub lags: Vec<f64>,
    /// In [`Sweep::runs`](super::sweep::Sweep::runs).
    pub unexplained: Vec<usize>,
}

pub fn explain(finder: &Finder<'_>, peers: &Peers, hardware: &[Candidate]) -> Slowness {
    let guesses = peers.first_norms();
    let groups = guesses.iter().flat_map(|norms| groups::find(finder.sweep, peers, hardware, norms)).unique();
    let groups = groups.map(|part| finder.candidate(part)).collect_vec();
    let fit = |norms| Fit::new(peers, hardware.iter().chain(&groups).collect(), norms, hardware.len());
    let refit = |last: Fit<'_>| fit(peers.better_norms(&last.norms, |at| last.expected(at) > 0.0));
    let fits: Vec<_> =
        guesses.into_par_iter().map(|norms| (1..REFITS).fold(fit(norms), |last, _| refit(last))).collect();
    let mut best = fits.into_iter().min_by(|a, b| a.cost().total_cmp(&b.cost())).expect("there are guesses");

    let mut suspects = Vec::new();
    for part in best.suspects.keys().copied().collect_vec() {
        let trials = best.in_place_of(part);
        let (own, found) = (&trials[0].1, &best.candidates[part].part);
        let is_other = |other: &Part| match (found, other) {
            (Part::Host(a) | Part::Nic(a, _), Part::Host(b)) | (Part::Host(a), Part::Nic(b, _)) => a != b,
            (Part::Group(_), Part::Group(_)) | (Part::Uplinks(_) | Part::Switch(_), Part::Rail(..)) => false,
            _ => true,
        };
        let rivals =
            trials[1..].iter().filter(|(_, trial)| !trial.lags.is_empty() && trial.saving > own.saving - MARGIN);
        let rivals = rivals.filter(|(other, _)| is_other(&best.candidates[*other].part)).collect_vec();
        let all = [(part, &best.suspects[&part])].into_iter().chain(rivals.iter().map(|it| (it.0, &it.1.lags)));
        let parts = all.clone().map(|(at, _)| best.candidates[at].part.clone()).collect_vec();
        for (at, lags) in all {
            let mut suspect = suspect(finder, peers, &best, at, lags);
            suspect.rivals = parts.iter().filter(|&other| *other != suspect.part).cloned().collect();
            suspect.is_certain &= rivals.is_empty() && own.saving >= MARGIN;
            suspects.push(suspect);
        }
    }
    suspects.extend(other_sides(finder, peers, &best));
    let unexplained =
        (0..peers.timed.len()).filter(|&at| best.is_unexplained(at)).map(|at| peers.timed[at].run).collect();
    Slowness { suspects, unexplained, norms: best.norms, lags: best.lags }
}

/// Of two groups that are slow with each other, one explains all the runs. Unless the other is far larger, it
/// is no less to blame.
fn other_sides(finder: &Finder<'_>, peers: &Peers, fit: &Fit<'_>) -> Vec<Suspect> {
    let hosts = |at: usize| if let Part::Group(hosts) = &fit.candidates[at].part { Some(hosts) } else { None };
    let Some((_, lags)) = fit.suspects.iter().find(|(at, _)| hosts(**at).is_some()) else { return Vec::new() };
    let mut taken = fit.suspects.keys().filter_map(|&at| hosts(at)).flatten().copied().collect_vec();
    let (mut sides, most) = (Vec::new(), 2 * taken.len());
    for (at, own) in (0..fit.candidates.len()).filter_map(|at| Some((at, hosts(at)?))).sorted_by_key(|it| !it.1.len()) {
        let runs = fit.evidence(at, lags);
        let is_apart = runs.len() >= own.len() && runs.iter().all(|&(run, _)| fit.expected(run) > 0.0);
        if is_apart && own.len() <= most && own.iter().all(|host| !taken.contains(host)) {
            taken.extend(own);
            sides.push(suspect(finder, peers, fit, at, lags));
        }
    }
    sides
}

/// It is certain if its slow runs have nothing else in common.
fn suspect(finder: &Finder<'_>, peers: &Peers, fit: &Fit<'_>, at: usize, lags: &Lags) -> Suspect {
    let (part, all) = (fit.candidates[at].part.clone(), fit.evidence(at, lags));
    let slow = all.iter().filter(|it| it.1).map(|it| it.0).collect_vec();
    let worst = lags.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(&series, _)| series);
    // A run that a slower suspect shares says nothing of this one's speed.
    let own = slow.iter().copied().filter(|&run| Some(fit.series(run)) == worst);
    let own = own.min_set_by(|&a, &b| fit.expected(a).total_cmp(&fit.expected(b)));
    let lag = if own.is_empty() { 0.0 } else { median(own.iter().map(|&run| fit.lags[run]).collect()) };
    let typical = own.iter().min_by(|&&a, &&b| (fit.lags[a] - lag).abs().total_cmp(&(fit.lags[b] - lag).abs()));
    let typical = typical.map(|&run| (peers.timed[run].run, peers.classes[peers.timed[run].class].size));
    let bad = slow.iter().map(|&run| peers.timed[run].run).collect_vec();
    let is_certain = slow.len() as f64 >= STEADY * all.len() as f64 && !finder.have_other_host_in_common(&part, &bad);
    let symptom = Symptom::Slow { typical };
    Suspect { part, symptom, share: (-lag).exp(), bad, runs: all.len(), is_certain, rivals: Vec::new() }
}
