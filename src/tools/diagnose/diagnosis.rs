//! The suspects of all symptoms, and what they leave open.

use super::error::DiagnoseError;
use super::fabric::Fabric;
use super::parts::{Candidate, Finder, Part};
use super::peers::{CLEAR_LAG, Class, Norm, Peers};
use super::suspect::{Suspect, Symptom};
use super::sweep::{Run, Sweep};
use super::{failures, next, slow};
use crate::formats::nccl_tests::Failure;
use crate::model::topology::HostId;
use crate::support::units::Bytes;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

/// A log that just stops counts as this much of a crash, since a time limit or a copy may have cut it.
const BROKE_OFF: f64 = 0.5;

#[derive(Clone, Copy, Debug)]
pub struct Measured {
    /// In [`Sweep::runs`].
    pub run: usize,
    pub micros: f64,
    /// Of the bandwidth that it should have.
    pub share: f64,
}

/// Runs that were compared with each other.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub runs: Vec<Measured>,
    pub size: Bytes,
    pub healthy_micros: f64,
    pub predicted_micros: Option<f64>,
    /// Whether anything could have shown one of them to be slow.
    pub is_judged: bool,
}

#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// The certain ones first, and the worst first.
    pub suspects: Vec<Suspect>,
    /// In [`Sweep::runs`]: failed or clearly slow, and no suspect explains it.
    pub unexplained: Vec<usize>,
    /// No suspects, but each of their runs is with one.
    pub hidden: Vec<HostId>,
    pub hidden_uplinks: Vec<Part>,
    pub next_tests: Vec<Vec<HostId>>,
    pub comparisons: Vec<Comparison>,
}

pub fn diagnose(sweep: &Sweep, fabric: Option<&Fabric<'_>>) -> Result<Diagnosis, DiagnoseError> {
    let (finder, peers) = (Finder::new(sweep, fabric), Peers::new(sweep, fabric));
    check(sweep, &peers)?;
    let hardware = finder.hardware();
    let slow::Slowness { mut suspects, norms, lags, unexplained } = slow::explain(&finder, &peers, &hardware);
    let lag_of: FxHashMap<_, _> = peers.timed.iter().map(|timed| timed.run).zip(lags.iter().copied()).collect();
    let loss = |run: usize| 1.0 - lag_of.get(&run).map_or(0.0, |lag| (-lag).exp());

    let weight = |failure| if failure == Failure::BrokeOff { BROKE_OFF } else { 1.0 };
    let failed = |run: usize| sweep.runs[run].failure.map_or((0.0, 0.0), |failure| (weight(failure), 1.0));
    let (failing, mut left) = failures::explain(&finder, &hardware, Symptom::Fails, failed);
    let unexplained = FxHashSet::from_iter(unexplained.into_iter().filter(|&run| sweep.runs[run].failure.is_none()));
    let slowed = |run: usize| if unexplained.contains(&run) { (1.0, loss(run)) } else { (0.0, 0.0) };
    let (unsteady, slow_left) = failures::explain(&finder, &hardware, Symptom::SlowAtTimes, slowed);
    suspects.extend(failing.into_iter().chain(unsteady));
    left.extend(slow_left);
    suspects.extend(behind_prediction(sweep, &peers, &norms));
    if suspects.is_empty() {
        suspects.extend(left.iter().map(|&run| lone_suspect(&finder, run, 1.0 - failed(run).1.max(slowed(run).1))));
    }
    suspects.sort_by(|a, b| b.is_certain.cmp(&a.is_certain).then(a.share.total_cmp(&b.share)));
    let suspects = suspects.into_iter().unique_by(|suspect| suspect.part.clone()).collect_vec();

    let blamed: FxHashSet<_> =
        suspects.iter().filter(|it| it.symptom != Symptom::SlowerThanPredicted).flat_map(|it| &it.bad).collect();
    let is_healthy = |run: usize| {
        sweep.runs[run].failure.is_none()
            && !blamed.contains(&run)
            && lag_of.get(&run).is_some_and(|&lag| lag < CLEAR_LAG)
    };
    let shown = shown(sweep, &peers, (&hardware, &suspects), is_healthy);
    let (next_tests, hidden) = next::tests(&finder, &suspects, &left, &shown);
    let hidden_uplinks = shown.hidden_uplinks.iter().map(|it| it.part.clone()).collect();
    let comparison = |(class, norm): (&Class, &Norm)| Comparison {
        runs: class
            .runs
            .clone()
            .map(|at| Measured {
                run: peers.timed[at].run,
                micros: peers.timed[at].time.exp(),
                share: (-lags[at]).exp(),
            })
            .collect(),
        size: class.size,
        healthy_micros: norm.time.exp(),
        predicted_micros: class.predicted.map(f64::exp),
        is_judged: class.runs.len() > 1 || class.predicted.is_some(),
    };
    let comparisons = peers.classes.iter().zip(&norms).map(comparison).collect();
    Ok(Diagnosis { suspects, unexplained: left, hidden, hidden_uplinks, next_tests, comparisons })
}

fn shown<'a>(
    sweep: &Sweep,
    peers: &Peers,
    (hardware, suspects): (&'a [Candidate], &[Suspect]),
    is_healthy: impl Fn(usize) -> bool,
) -> next::Shown<'a> {
    let healthy = || {
        peers
            .timed
            .iter()
            .filter(|timed| is_healthy(timed.run))
            .map(|it| (&sweep.runs[it.run], &peers.classes[it.class]))
    };
    let cleared = healthy()
        .flat_map(|(run, class)| run.hosts().filter(|host| class.predicted.is_some() || !class.in_all.contains(host)));
    let is_pair =
        |(run, class): (&Run, &Class)| run.members.len() == 2 && (class.predicted.is_some() || class.in_all.is_empty());
    let is_hidden = |it: &&Candidate| {
        let is_suspect = suspects.iter().any(|suspect| suspect.part == it.part || matches!(suspect.part, Part::All(_)));
        matches!(it.part, Part::Uplinks(_)) && !is_suspect && !it.runs.iter().any(|&run| is_healthy(run))
    };
    next::Shown {
        cleared: cleared.collect(),
        has_pairs: healthy().any(is_pair),
        hidden_uplinks: hardware.iter().filter(is_hidden).collect(),
    }
}

/// A failure is worth a report even if no two runs can be compared.
fn check(sweep: &Sweep, peers: &Peers) -> Result<(), DiagnoseError> {
    let test = |class: &Class| &sweep.runs[peers.timed[class.runs.start].run];
    let is_predicted = peers.classes.iter().any(|class| class.predicted.is_some());
    let share_a_test = sweep.logs.len() == 1 || !peers.classes.iter().map(|class| &test(class).test).all_unique();
    if sweep.runs.is_empty() {
        Err(DiagnoseError::NoRuns(sweep.skipped.first().cloned()))
    } else if sweep.runs.iter().any(|run| run.failure.is_some())
        || peers.classes.iter().any(|class| class.runs.len() > 1)
        || is_predicted && share_a_test
    {
        Ok(())
    } else if sweep.logs.len() == 1 {
        Err(DiagnoseError::OneRun)
    } else {
        let words = |class: &Class| {
            let run = test(class);
            format!("{} has {} on {} ranks up to {}", sweep.logs[run.log], run.test, run.ranks(), class.size)
        };
        Err(DiagnoseError::NoPeers(peers.classes.iter().take(2).map(words).join(", and ")))
    }
}

/// The classes whose healthy runs are all far slower than predicted, as one suspect.
fn behind_prediction(sweep: &Sweep, peers: &Peers, norms: &[Norm]) -> Option<Suspect> {
    let lagging = peers
        .classes
        .iter()
        .zip(norms)
        .filter_map(|(class, norm)| Some((class, class.lag_behind_prediction(norm.time)?)));
    let (class, lag) = lagging.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let bad = peers.timed[class.runs.clone()].iter().map(|timed| timed.run).collect_vec();
    let part = Part::All(bad.iter().flat_map(|&run| sweep.runs[run].hosts()).sorted().dedup().collect());
    let (symptom, runs) = (Symptom::SlowerThanPredicted, bad.len());
    Some(Suspect { part, symptom, share: (-lag).exp(), bad, runs, is_certain: false, rivals: Vec::new() })
}

/// The hosts of a bad run that did well in all their others. With no other suspect, they keep a gate from passing.
fn lone_suspect(finder: &Finder<'_>, run: usize, share: f64) -> Suspect {
    let hosts = finder.sweep.runs[run].hosts().sorted().collect_vec();
    let found = finder.candidate(if let [host] = hosts[..] { Part::Host(host) } else { Part::Together(hosts) });
    let symptom = if finder.sweep.runs[run].failure.is_some() { Symptom::Fails } else { Symptom::SlowAtTimes };
    Suspect {
        part: found.part,
        symptom,
        share,
        bad: vec![run],
        runs: found.runs.len(),
        is_certain: false,
        rivals: Vec::new(),
    }
}
