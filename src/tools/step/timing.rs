//! One run of a line under a synthesized schedule, and the work that the searches of a step may take.

use super::Busy;
use crate::judge::bound::{Bound, brief_bound};
use crate::model::collective::{Collective, Job};
use crate::model::topology::Topology;
use crate::support::units::Picos;
use crate::synth::{self, Budget, Found, Options, Solution, SynthError};
use itertools::Itertools;

/// What a search takes beside its candidates: for each link, and to verify each move of the best. Measured.
const LINK_WORK: f64 = 6e3;
const MOVE_WORK: f64 = 50.0;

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
    pub work: f64,
}

impl Timing {
    /// Without a `budget`, the search is that of `synth`.
    pub fn search(
        topology: &Topology,
        collective: &Collective,
        options: &Options,
        budget: Option<Budget>,
    ) -> Result<Self, SynthError> {
        let fixed = LINK_WORK * topology.links().len() as f64;
        let solved = |Solution { report, search, schedule }| Self {
            time: report.time,
            busy: Some(Busy::of_links(&report.usage.busy)),
            bound: report.bound,
            basis: Basis::Simulated,
            work: fixed + search.work as f64 + MOVE_WORK * schedule.layout.job.least_moves(),
        };
        let bounded = |found: Found| {
            let bound = Self { work: fixed + found.work as f64, ..Self::of_bound(found.bound.clone()) };
            Ok(found.into_solution()?.map_or(bound, solved))
        };
        let timing = match budget {
            None => synth::synthesize(topology, collective, options).map(solved),
            Some(budget) => synth::search(topology, collective, options, budget, &|_| {}).and_then(bounded),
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
/// first, small groups before large ones, so that what they leave goes to those that need it.
pub fn share_work<E>(
    claims: &[Claim],
    work: &mut f64,
    mut search: impl FnMut(usize, Budget) -> Result<Timing, E>,
) -> Result<Vec<Granted>, E> {
    let by_bytes = (0..claims.len()).sorted_by(|&a, &b| claims[b].bytes.total_cmp(&claims[a].bytes)).collect_vec();
    let heads = by_bytes.iter().copied().unique_by(|&at| claims[at].family);
    let heads = heads.sorted_by_key(|&at| claims[at].ranks).collect_vec();
    let head = |claim: &Claim| heads.iter().copied().find(|&at| claims[at].family == claim.family);
    let mut granted = claims.iter().filter_map(head).map(Granted::Like).collect_vec();
    let mut budgets = vec![0.0; claims.len()];
    for (done, &at) in heads.iter().enumerate() {
        budgets[at] = work.max(0.0) / (heads.len() - done) as f64;
        let timing = search(at, Budget::sketch(budgets[at]))?;
        *work -= timing.work;
        granted[at] = Granted::Own(timing);
    }
    for at in by_bytes {
        let Granted::Like(head) = granted[at] else { continue };
        if matches!(&granted[head], Granted::Own(like) if like.basis == Basis::Simulated && like.work <= *work) {
            let timing = search(at, Budget::sketch(budgets[head]))?;
            *work -= timing.work;
            granted[at] = Granted::Own(timing);
        }
    }
    Ok(granted)
}
