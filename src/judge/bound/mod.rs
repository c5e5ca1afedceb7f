//! Times that no schedule can beat, however it is chunked.
//!
//! Each bound rests on a certificate: a cut, a partition or link prices. The searches only propose
//! certificates, and each is valued on its own, so a search that stops early gives a weaker bound, never a wrong one.
//! They run on the links in sorted order, so that one graph has one bound.

mod apart;
mod budget;
mod clusters;
mod cut;
mod demand;
mod flow;
mod groups;
mod growth;
mod latency;
mod partition;
mod paths;
mod prices;
mod stored;
mod sweep;
mod transfers;
mod trips;
mod words;

use crate::model::collective::Job;
use crate::model::topology::{LinkId, NodeId, Topology};
use crate::support::units::Picos;
use budget::Budget;
use cut::Cuts;
use demand::Demand;
use groups::{Relays, usable};
use itertools::Itertools;
use prices::Traffic;
use transfers::{Count, Transfers};
use trips::Trips;

/// Links that each of the main searches may visit: so many for each node and link of the fabric, within these limits.
const WORK_PER_LINK: usize = 1000;
const WORK: std::ops::RangeInclusive<usize> = 12_000_000..=80_000_000;

/// The same for a sketch.
const SKETCH_WORK: usize = 1_500_000;

/// The same for all of a quick bound.
const QUICK_WORK: usize = 400_000;

/// The most ways to split the NPUs whose transfers are priced.
const SPLITS: usize = 3;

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
    pub(crate) links: Vec<LinkId>,
}

/// The highest of the bounds.
pub fn lower_bound(topology: &Topology, job: &Job) -> Bound {
    let work = (WORK_PER_LINK * (topology.nodes() + topology.links().len())).clamp(*WORK.start(), *WORK.end());
    bound_within(topology, job, work)
}

/// The highest bound that a fraction of a second finds on a fabric of any size.
pub fn brief_bound(topology: &Topology, job: &Job) -> Bound {
    bound_within(topology, job, *WORK.start())
}

/// The same in some hundredths of a second, for one of the many lines of a step.
pub fn sketch_bound(topology: &Topology, job: &Job) -> Bound {
    bound_within(topology, job, SKETCH_WORK)
}

fn bound_within(topology: &Topology, job: &Job, work: usize) -> Bound {
    let (sorted, ids) = sorted(topology);
    let topology = &*usable(&sorted, job);
    let (mut best, mut budget) = (search(topology, job, work), Budget::new(if job.relay { work / 4 } else { work }));
    if job.groups.len() > 1 {
        let own = groups::bound(topology, job, &mut budget, search);
        best = highest([best, own]);
    }
    let bound = finish(topology, best, &ids);
    Bound { exhaustive: bound.exhaustive && budget.sufficed(), ..bound }
}

/// The bound from single NPUs' links and from latency alone, in time linear in the fabric.
pub fn quick_bound(topology: &Topology, job: &Job) -> Bound {
    let glance = |topology: &Topology, job: &Job, work| {
        let demands = Demand::all(job);
        let mut cuts = Cuts::new(topology, &demands);
        cuts.try_single_npus();
        let best = highest([cuts.bound(), with_latency(topology, &demands, work)]);
        best.map(|bound| Bound { exhaustive: false, ..bound })
    };
    let (sorted, ids) = sorted(topology);
    let topology = &*usable(&sorted, job);
    let are_apart = !job.relay && job.groups.len() > 1;
    let own = are_apart.then(|| groups::bound(topology, job, &mut Budget::new(QUICK_WORK), glance)).flatten();
    finish(topology, highest([glance(topology, job, QUICK_WORK), own]), &ids)
}

/// The fabric with its links in a fixed order, and their ids in `topology`.
fn sorted(topology: &Topology) -> (Topology, Vec<LinkId>) {
    let (sorted, ids) = topology.with_sorted_links();
    (sorted.named_as(topology), ids)
}

impl Bound {
    fn new(time: Picos, bottleneck: String, links: Vec<LinkId>) -> Self {
        Self { time, bottleneck, exhaustive: true, links }
    }
}

/// `ids` are the caller's for the links of `topology`.
fn finish(topology: &Topology, best: Option<Bound>, ids: &[LinkId]) -> Bound {
    match best {
        Some(bound) => {
            let links = bound.links.iter().map(|id| ids[id.index()]).sorted_unstable().collect();
            Bound { time: topology.startup() + bound.time, links, ..bound }
        }
        None => Bound::new(Picos::ZERO, "nothing has to move".into(), Vec::new()),
    }
}

/// Ties go to the first, so the plainest reason comes first. The result is exhaustive if all are.
fn highest(bounds: impl IntoIterator<Item = Option<Bound>>) -> Option<Bound> {
    bounds.into_iter().flatten().reduce(|best, next| {
        let exhaustive = best.exhaustive && next.exhaustive;
        Bound { exhaustive, ..if next.time > best.time { next } else { best } }
    })
}

/// The best bound for all groups together.
fn search(topology: &Topology, job: &Job, work: usize) -> Option<Bound> {
    let (demands, relays) = (&Demand::all(job)[..], &Relays::new(topology, job));
    let (cuts, budget) = (Cuts::new(topology, demands), Budget::new(work));
    let mut search = Search { topology, demands, relays, cuts, best: None, work, budget };
    let is_one_flow = job.groups.len() == 1 && !job.kind.is_pairwise() && !job.kind.is_custom();
    search.try_cuts(is_one_flow);

    // Where every node can send as much as it receives, trees reach the tightest cut (Zhao and others, ForestColl).
    let cuts_suffice = is_one_flow && is_balanced(topology);
    let has_trees = !demands.iter().all(Demand::is_personal);
    if has_trees && (!cuts_suffice || job.kind.reduces_and_spreads()) {
        search.try_partitions();
    }
    if has_trees && !cuts_suffice {
        search.price_trips(if job.kind.is_custom() { work } else { work / 8 });
        search.price_transfers();
    } else if !is_one_flow {
        search.price_trips(work + work / 2);
    }
    let mut best = highest([search.cuts.bound(), search.best]);
    if has_trees && !cuts_suffice {
        let known = best.as_ref().map_or(&[][..], |best| &best.links);
        let apart = apart::bound(topology, (demands, relays), known, &mut Budget::new(work / 8));
        // What it gains by rounding alone is not worth a less plain reason.
        let known = best.as_ref().map_or(0, |best| best.time.0);
        best = highest([best, apart.filter(|apart| apart.time.0.saturating_sub(known) > known / 1_000_000)]);
    }
    let best = highest([best, with_latency(topology, demands, work / 16)]);
    best.map(|bound| Bound { exhaustive: search.budget.sufficed(), ..bound })
}

fn with_latency(topology: &Topology, demands: &[Demand<'_>], work: usize) -> Option<Bound> {
    highest([
        latency::bound(topology, demands, work),
        growth::bound(topology, demands),
        stored::bound(topology, demands),
    ])
}

struct Search<'a> {
    topology: &'a Topology,
    demands: &'a [Demand<'a>],
    relays: &'a Relays<'a>,
    cuts: Cuts<'a>,
    /// The best bound that is no cut.
    best: Option<Bound>,
    /// What a main search gets.
    work: usize,
    budget: Budget,
}

impl Search<'_> {
    fn try_cuts(&mut self, flows_are_exact: bool) {
        self.cuts.try_single_npus();
        flow::propose_cuts(self.topology, self.demands, &mut self.cuts, &mut self.budget);
        if !(flows_are_exact && self.budget.sufficed()) {
            self.budget.renew(self.work / 2);
            sweep::propose_cuts(self.topology, self.demands, &mut self.cuts, &mut self.budget);
        }
        // A sketch's work may not reach even these, which are the usual bottleneck.
        if self.work <= SKETCH_WORK && !self.budget.sufficed() {
            self.cuts.try_servers();
        }
    }

    fn try_partitions(&mut self) {
        self.budget.renew(self.work);
        self.best = highest([self.best.take(), partition::bound(self.topology, self.demands, &mut self.budget)]);
    }

    fn price_trips(&mut self, work: usize) {
        let mut trips = Trips::new(self.topology, self.demands, self.relays);
        self.budget.renew(work);
        if self.budget.affords(trips.searches() * (self.topology.nodes() + self.topology.working_links().len())) {
            self.price(&mut trips);
        }
    }

    fn price_transfers(&mut self) {
        let Self { topology, demands, relays, .. } = *self;
        self.budget.renew(self.work);
        if !self.budget.affords(32 * self.cuts.pass_work()) {
            return;
        }
        let is_two_way = |demand: &Demand<'_>| !demand.sources.is_separate() && !demand.destinations.is_separate();
        let counts: &[_] = if demands.iter().any(is_two_way) {
            &[Count::Both, Count::Leaving, Count::Entering]
        } else {
            &[Count::Both]
        };
        let (single, bonds) = ((0..topology.nodes() as u32).collect(), clusters::bonds(topology));
        for labels in std::iter::once(single).chain(clusters::by_threshold(topology.nodes(), &bonds)).take(SPLITS) {
            for &count in counts {
                self.budget.renew(self.work / 24);
                self.price(&mut Transfers::new(topology, demands, relays, &labels, count));
            }
        }
    }

    fn price(&mut self, traffic: &mut impl Traffic) {
        let known = self.cuts.best().max(self.best.as_ref().map_or(Picos::ZERO, |best| best.time));
        let priced = prices::bound(self.topology, traffic, known, &mut self.cuts, &mut self.budget);
        self.best = highest([self.best.take(), priced]);
    }
}

/// Whether each node has as much bandwidth in as out.
fn is_balanced(topology: &Topology) -> bool {
    let capacities = cut::capacities(topology);
    let sum = |links: &[LinkId]| links.iter().map(|id| capacities[id.index()]).sum::<u128>();
    (0..topology.nodes() as u32).map(NodeId).all(|node| sum(topology.incoming(node)) == sum(topology.outgoing(node)))
}
