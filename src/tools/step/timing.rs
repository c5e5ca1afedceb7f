//! One run of a line under a synthesized schedule, and the work that the searches of a step may take.

use super::Busy;
use crate::judge::bound::{Bound, brief_bound};
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::{self, Budget, Found, Options, Sketch, Solution, SynthError};
use itertools::Itertools;

/// A search without a schedule runs again if it can have so many times the work.
const WORTH_RETRYING: f64 = 1.3;

/// How much a search may take.
#[derive(Clone, Copy)]
pub enum Limit {
    /// As in `synth`.
    Effort,
    /// A quick search of no more work.
    Within(f64),
    /// The same for a sketch.
    Sketch(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Simulated,
    /// From the schedule of a like line.
    Estimated,
    /// A schedule would take too much work or memory.
    Bound,
}

#[derive(Clone)]
pub struct Timing {
    pub time: Picos,
    pub bound: Bound,
    /// How long it holds each link, unless its time is its bound's.
    pub busy: Option<Busy>,
    pub basis: Basis,
    /// What a sketch took.
    pub work: f64,
}

impl Timing {
    pub fn search(
        topology: &Topology,
        collective: &Collective,
        options: &Options,
        limit: Limit,
    ) -> Result<Self, SynthError> {
        let simulated = |time, busy: &[Picos], bound| Self {
            time,
            busy: Some(Busy::of_links(busy)),
            basis: Basis::Simulated,
            ..Self::of_bound(bound)
        };
        let solved = |Solution { report, .. }| simulated(report.time, &report.usage.busy, report.bound);
        let bounded = |found: Found| {
            let bound = Self::of_bound(found.bound.clone());
            Ok(found.into_solution()?.map_or(bound, solved))
        };
        let sketched = |Sketch { bound, found, work }| match found {
            Some((time, busy)) => Self { work, ..simulated(time, &busy, bound) },
            None => Self { work, ..Self::of_bound(bound) },
        };
        let timing = match limit {
            Limit::Effort => synth::synthesize(topology, collective, options).map(solved),
            Limit::Within(work) => {
                synth::search(topology, collective, options, Budget::within(work), &|_| {}).and_then(bounded)
            }
            Limit::Sketch(work) => synth::sketch(topology, collective, options, work).map(sketched),
        };
        match timing {
            Err(SynthError::TooLarge { .. }) => {
                Ok(Self::of_bound(brief_bound(topology, &Job::new(collective, topology)?)))
            }
            timing => timing,
        }
    }

    pub fn of_bound(bound: Bound) -> Self {
        Self { time: bound.time, bound, busy: None, basis: Basis::Bound, work: 0.0 }
    }

    /// An estimate for a like line that takes so many times as long.
    pub fn scaled(&self, factor: f64, bound: Bound) -> Self {
        match &self.busy {
            None => Self::of_bound(bound),
            Some(busy) => Self {
                time: self.time.scaled(factor).max(bound.time),
                busy: Some(busy.scaled(factor)),
                bound,
                basis: Basis::Estimated,
                work: 0.0,
            },
        }
    }
}

/// A line that may get a search.
pub struct Claim {
    /// Like lines have the same: they differ only in size, or as a gathering and a scattering.
    pub family: usize,
    /// Its bytes in a step.
    pub bytes: f64,
    /// Of a group.
    pub ranks: usize,
}

pub enum Granted {
    Own(Timing),
    /// The position of the like line that has the search.
    Like(usize),
}

/// Searches on no more than `work` in all, and takes from it what was spent. The heaviest line of each family comes
/// first, small groups before large ones, so that what they leave goes to those that need it. One whose share buys no
/// schedule tries again with all that is left, and the `reserve`.
pub fn share_work<E>(
    claims: &[Claim],
    (work, reserve): (&mut f64, f64),
    mut search: impl FnMut(usize, f64) -> Result<Timing, E>,
) -> Result<Vec<Granted>, E> {
    let by_bytes = (0..claims.len()).sorted_by(|&a, &b| claims[b].bytes.total_cmp(&claims[a].bytes)).collect_vec();
    let heads = by_bytes.iter().copied().unique_by(|&at| claims[at].family);
    let heads = heads.sorted_by_key(|&at| claims[at].ranks).collect_vec();
    let head = |claim: &Claim| heads.iter().copied().find(|&at| claims[at].family == claim.family);
    let mut granted = claims.iter().filter_map(head).map(Granted::Like).collect_vec();
    let mut budgets = vec![0.0; claims.len()];
    for (done, &at) in heads.iter().enumerate() {
        budgets[at] = work.max(0.0) / (heads.len() - done) as f64;
        let timing = search(at, budgets[at])?;
        *work -= timing.work;
        granted[at] = Granted::Own(timing);
    }
    for &at in by_bytes.iter().filter(|at| heads.contains(at)) {
        let has_none = matches!(&granted[at], Granted::Own(timing) if timing.basis == Basis::Bound);
        if has_none && *work + reserve > WORTH_RETRYING * budgets[at] {
            budgets[at] = *work + reserve;
            let timing = search(at, budgets[at])?;
            *work -= timing.work;
            granted[at] = Granted::Own(timing);
        }
    }
    for at in by_bytes {
        let Granted::Like(head) = granted[at] else { continue };
        if matches!(&granted[head], Granted::Own(like) if like.basis == Basis::Simulated && like.work <= *work) {
            let timing = search(at, budgets[head])?;
            *work -= timing.work;
            granted[at] = Granted::Own(timing);
        }
    }
    Ok(granted)
}
