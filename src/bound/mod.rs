//! Times that no schedule can beat, however it is chunked.
//!
//! Each bound rests on a certificate: a cut, a partition or link prices. The searches only propose
//! certificates, and each is valued on its own, so a search that stops early gives a weaker bound, never a wrong one.

mod budget;
mod clusters;
mod cut;
mod demand;
mod flow;
mod latency;
mod partition;
mod prices;
mod sweep;
mod words;

use crate::collective::{Job, Kind};
use crate::topology::{LinkId, Topology};
use crate::units::Picos;
use budget::Budget;
use cut::Cuts;
use demand::Demand;
use std::borrow::Cow;

/// Links that each of the searches may visit.
const WORK: usize = 20_000_000;

/// A lower bound and its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bound {
    /// No schedule is faster.
    pub time: Picos,
    /// What sets it, in words.
    pub bottleneck: String,
    /// Whether every search for a bound ran to its end. If not, the bound holds but a higher one may exist.
    pub exhaustive: bool,
    /// The bottleneck's links.
    #[doc(hidden)]
    pub links: Vec<LinkId>,
}

/// The larger of the bandwidth bound and the latency bound. Their sum is no bound.
pub fn lower_bound(topology: &Topology, job: &Job) -> Bound {
    let topology = &*usable(topology, job);
    let (bandwidth, exhaustive) = bandwidth_bound(topology, job, WORK);
    finish(topology, [bandwidth, latency::bound(topology, job)], exhaustive)
}

/// The bound from single NPUs' links and from latency alone, in time linear in the fabric.
pub fn quick_bound(topology: &Topology, job: &Job) -> Bound {
    let (topology, demands) = (&*usable(topology, job), Demand::all(job));
    let mut cuts = Cuts::new(topology, &demands);
    cuts.try_single_npus();
    finish(topology, [cuts.bound(), latency::bound(topology, job)], false)
}

/// Without relays, an NPU that is in no group is as good as failed. Links keep their ids.
fn usable<'a>(topology: &'a Topology, job: &Job) -> Cow<'a, Topology> {
    if job.relay {
        return Cow::Borrowed(topology);
    }
    let (mut parts, mut idle) = (topology.to_builder(), vec![true; topology.npus() as usize]);
    job.groups.iter().flatten().for_each(|rank| idle[rank.index()] = false);
    parts.failed_npus.extend(topology.healthy_npus().filter(|npu| idle[npu.index()]));
    parts.build().map_or(Cow::Borrowed(topology), Cow::Owned)
}

impl Bound {
    fn new(time: Picos, bottleneck: String, links: Vec<LinkId>) -> Self {
        Self { time, bottleneck, exhaustive: true, links }
    }
}

fn finish(topology: &Topology, bounds: [Option<Bound>; 2], exhaustive: bool) -> Bound {
    match highest(bounds) {
        Some(bound) => Bound { time: topology.startup() + bound.time, exhaustive, ..bound },
        None => Bound::new(Picos::ZERO, "nothing has to move".into(), Vec::new()),
    }
}

/// Ties go to the first, so the plainest reason comes first.
fn highest(bounds: impl IntoIterator<Item = Option<Bound>>) -> Option<Bound> {
    bounds.into_iter().flatten().reduce(|best, next| if next.time > best.time { next } else { best })
}

/// The best bound from bandwidth, and whether `work` sufficed for every search.
fn bandwidth_bound(topology: &Topology, job: &Job, work: usize) -> (Option<Bound>, bool) {
    let demands = Demand::all(job);
    let mut cuts = Cuts::new(topology, &demands);
    cuts.try_single_npus();

    let mut budget = Budget::new(work);
    flow::propose_cuts(topology, &demands, &mut cuts, &mut budget);
    let alone = job.groups.len() == 1;
    let flows_are_exact = alone && !matches!(job.kind, Kind::AllToAll | Kind::Custom);
    if !(flows_are_exact && budget.sufficed()) {
        budget.renew(work / 2);
        sweep::propose_cuts(topology, &demands, &mut cuts, &mut budget);
    }

    budget.renew(work);
    let shared = match job.kind {
        Kind::AllReduce => partition::bound(topology, job, 2, &mut budget),
        Kind::AllToAll | Kind::Custom => prices::bound(topology, &demands, &mut cuts, &mut budget),
        _ if alone => None,
        Kind::Scatter | Kind::Gather => prices::bound(topology, &demands, &mut cuts, &mut budget),
        _ => partition::bound(topology, job, 1, &mut budget),
    };
    let (mut best, mut exhaustive) = (highest([cuts.bound(), shared]), budget.sufficed());

    // The flows have tried each group's own cuts, but not its own partitions or prices.
    if !alone && matches!(job.kind, Kind::AllReduce | Kind::AllToAll) {
        let affordable = (work / 100 / (topology.links().len() + topology.nodes())).min(job.groups.len());
        exhaustive &= affordable == job.groups.len();
        for ranks in &job.groups[..affordable] {
            let own = Job { groups: vec![ranks.clone()], custom: Vec::new(), ..*job };
            let (bound, finished) = bandwidth_bound(topology, &own, work / affordable);
            (best, exhaustive) = (highest([best, bound]), exhaustive && finished);
        }
    }
    (best, exhaustive)
}
